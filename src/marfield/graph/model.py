"""A Gaussian model in information form."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from marfield._core.arrays import Floats, Ints, finite, offsets, read_only
from marfield.graph.checks import finite_matrix, real, symmetric_matrix
from marfield.graph.pattern import Matrix, entry_rows


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GraphModel:
    """The density proportional to ``exp(h'x - x'Jx/2)``, whose mean is ``J^-1 h``.

    J may be singular, as an intrinsic prior is, until data or a constraint pin it.
    Definiteness is tested when the model is solved.

    Parameters
    ----------
    J : sparse matrix or array, shape (n, n)
        The symmetric precision matrix, with both triangles.
    h : array, shape (n,), optional
        The potential, ``J @ mean``. Zero if left out.
    shape : tuple of int, optional
        Marks the nodes as the cells of a grid, in C order.
    node_sizes : int or array, optional
        The number of consecutive variables in each node. One if left out.
    pyramid : bool
        The grid's coarser scales, down to a single root, come before it, coarsest first.

    Examples
    --------
    >>> import marfield as mf
    >>> model = mf.GraphModel([[2, -1], [-1, 2]], [1, 1])
    >>> mf.solve(model).mean
    array([1., 1.])
    """

    J: Matrix
    h: Floats
    shape: tuple[int, ...] | None
    node_start: Ints  # Each node's first variable, and last, the number of variables.
    pyramid: bool
    constraints: tuple[Matrix, Floats] | None  # (A, b), meaning A x = b exactly.

    def __init__(
        self,
        J: Any,
        h: ArrayLike | None = None,
        *,
        shape: Sequence[int] | None = None,
        node_sizes: ArrayLike = 1,
        pyramid: bool = False,
    ) -> None:
        matrix = symmetric_matrix(J, "J")
        size = matrix.shape[0]
        if pyramid and shape is None:
            raise ValueError("A pyramid needs the shape of its finest scale.")
        self._set(
            J=matrix,
            shape=None if shape is None else grid_shape(shape),
            node_start=read_only(_node_start(node_sizes, size)),
            pyramid=pyramid,
            constraints=None,
        )
        cells = sum(map(math.prod, self.scales))
        if shape is not None and cells != self.node_count:
            raise ValueError(
                f"shape {self.shape} has {cells:,} nodes, but J has {self.node_count:,}."
            )
        potential = np.zeros(size) if h is None else real(h, "h")
        if potential.size != size or potential.shape not in ((size,), (size, 1), self.shape):
            raise ValueError(f"h must have shape ({size},), as J does; got {potential.shape}.")
        self._set(h=read_only(finite(potential.ravel(), "h")))

    def _set(self, **fields: object) -> GraphModel:
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        return self

    def replaced(self, **fields: object) -> GraphModel:
        """Return a copy with other fields, which are taken unchecked."""
        return copy.copy(self)._set(**fields)

    def __repr__(self) -> str:
        kind = "pyramid" if self.pyramid else "grid"
        where = "" if self.shape is None else f", {kind} {self.shape}"
        return f"<GraphModel: {self.node_count:,} nodes, {self.J.nnz:,} entries{where}>"

    @property
    def size(self) -> int:
        """The number of variables."""
        return int(self.J.shape[0])

    @property
    def node_count(self) -> int:
        return self.node_start.size - 1

    @property
    def scalar(self) -> bool:
        """Whether every node is one variable."""
        return self.node_count == self.size

    @property
    def node_of(self) -> Ints:
        """The node of each variable."""
        return np.repeat(np.arange(self.node_count), np.diff(self.node_start))

    @property
    def scales(self) -> list[tuple[int, ...]]:
        """The shapes of the grids that the nodes fill, coarsest first."""
        if self.shape is None:
            return []
        return pyramid_scales(self.shape) if self.pyramid else [self.shape]

    def node_graph(self) -> Matrix:
        """Return a matrix with an entry for each pair of nodes that J couples."""
        if self.scalar:
            return self.J
        node = self.node_of
        pairs = node[entry_rows(self.J)], node[self.J.indices]
        return sparse.csr_array((np.ones(self.J.nnz), pairs), shape=(self.node_count,) * 2)

    def cells(self) -> Ints:
        """Return the first cell of the finest grid under each variable, shape (axes, n)."""
        coarsening = range(len(self.scales) - 1, -1, -1)
        corners = [
            np.indices(shape).reshape(len(shape), -1) << steps
            for shape, steps in zip(self.scales, coarsening, strict=True)
        ]
        cells = np.hstack(corners) if self.pyramid else corners[0]
        return cells if self.scalar else cells[:, self.node_of]

    def image(self, values: ArrayLike, scale: int = -1) -> Floats:
        """Arrange a value per variable on the grid, or on one scale of a pyramid (0 is the root).

        Vector nodes of equal size get a last axis.
        """
        if self.shape is None:
            raise ValueError("Only a model with a shape has images.")
        ends = self.node_start[offsets([math.prod(shape) for shape in self.scales])]
        part = np.asarray(values, dtype=np.float64)[ends[:-1][scale] : ends[1:][scale]]
        return part.reshape(self.scales[scale] + (() if self.scalar else (-1,)))

    def observe(
        self, values: ArrayLike, at: Any = None, *, noise_variance: ArrayLike = 1.0
    ) -> GraphModel:
        """Return the model given measurements ``values = C x + noise``. NaN is a gap.

        `at` lists variables, or is a tuple of index arrays into the grid, or is the matrix C.
        Without it there is a value for each variable, or for each cell of the finest grid.
        """
        C, data, weight = self.measurements(values, at, noise_variance)
        information = C.T.multiply(weight).tocsr()
        J = symmetric_matrix(self.J + information @ C, "J with the data")
        return self.replaced(J=J, h=read_only(finite(self.h + information @ data, "h")))

    def measurements(
        self, values: ArrayLike, at: Any, noise_variance: ArrayLike
    ) -> tuple[Matrix, Floats, Floats]:
        """Check the arguments of `observe`. Return C, the values and their precisions."""
        data, noise = real(values, "values"), real(noise_variance, "noise_variance")
        if noise.ndim and noise.shape != data.shape:
            raise ValueError(
                f"noise_variance must be one number or shaped like values, {data.shape}; "
                f"got {noise.shape}."
            )
        C = self._functionals(self._whole_field(data.shape) if at is None else at, "at")
        if C.shape[0] != data.size:
            raise ValueError(f"There are {data.size:,} values for {C.shape[0]:,} measurements.")
        if np.isinf(data).any():
            raise ValueError(
                f"values must be finite or NaN; value {np.isinf(data).argmax()} is not."
            )
        seen = np.flatnonzero(~np.isnan(data))
        noise = np.broadcast_to(noise, data.shape).ravel()[seen]
        if not (noise > 0).all():
            raise ValueError(
                f"noise_variance must be positive; got {noise[(noise > 0).argmin()]}. "
                "For data without noise, use constrain()."
            )
        return C[seen], data.ravel()[seen], 1 / noise

    def constrain(self, at: Any, values: ArrayLike = 0.0) -> GraphModel:
        """Return the model given ``A x = values`` exactly. `at` is A, or as in `observe`."""
        A, b = self._functionals(at, "at"), finite(values, "values").ravel()
        if b.size not in (1, A.shape[0]):
            raise ValueError(f"There are {b.size:,} values for {A.shape[0]:,} constraints.")
        if A.shape[0] == 0:
            return self
        b = np.resize(b, A.shape[0])
        if self.constraints is not None:
            A = sparse.vstack([self.constraints[0], A], format="csr")
            b = np.concatenate([self.constraints[1], b])
        return self.replaced(constraints=(A, read_only(b)))

    def sum_to_zero(self) -> GraphModel:
        """Constrain each connected part, other than a lone variable, to sum to zero."""
        count, part = connected_components(self.J, directed=False)
        sums = sparse.csr_array(
            (np.ones(self.size), (part, np.arange(self.size))), (count, self.size)
        )
        return self.constrain(sums[np.flatnonzero(np.bincount(part) > 1)])

    def _finest_start(self) -> int:
        return int(self.node_start[-1 - math.prod(self.shape)]) if self.shape else 0

    def _whole_field(self, shape: tuple[int, ...]) -> Ints:
        start = 0 if shape == (self.size,) else self._finest_start()
        on_grid = self.shape is not None and shape[: len(self.shape)] == self.shape
        if math.prod(shape) != self.size - start or not (len(shape) == 1 or on_grid):
            raise ValueError(
                f"Without at, values must have shape {self.shape or (self.size,)}; got {shape}."
            )
        return np.arange(start, self.size)

    def _functionals(self, at: Any, name: str) -> Matrix:
        if isinstance(at, tuple) and self.shape is not None and self.scalar:
            try:
                at = np.ravel(np.ravel_multi_index(at, self.shape)) + self._finest_start()
            except (ValueError, TypeError) as error:
                raise ValueError(
                    f"{name} must hold whole-number indices into the grid {self.shape}."
                ) from error
        if sparse.issparse(at) or np.ndim(at) == 2:
            matrix = finite_matrix(at, name)
            if matrix.shape[1] != self.size:
                raise ValueError(
                    f"{name} must have {self.size:,} columns; got {matrix.shape[1]:,}."
                )
            return matrix
        index = np.atleast_1d(at)
        if index.ndim != 1 or (index.size and index.dtype.kind not in "iu"):
            raise ValueError(f"{name} must list variables by number, or be a matrix.")
        if (stray := index[(index < 0) | (index >= self.size)]).size:
            raise ValueError(
                f"{name} names variable {stray[0]}; they run from 0 to {self.size - 1}."
            )
        rows = (
            np.ones(index.size),
            index.astype(np.int32),
            np.arange(index.size + 1, dtype=np.int32),
        )
        return sparse.csr_array(rows, shape=(index.size, self.size))


def check_model(model: object) -> None:
    if not isinstance(model, GraphModel):
        raise TypeError(f"Give a GraphModel(J, h), not {type(model).__name__}.")


def grid_shape(shape: Sequence[int] | int) -> tuple[int, ...]:
    sides = np.atleast_1d(shape)
    if sides.ndim != 1 or sides.size == 0 or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(f"shape must be positive whole numbers; got {shape!r}.")
    return tuple(sides.tolist())


def pyramid_scales(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Halve a grid, rounding up, until one cell is left. The coarsest scale comes first."""
    halvings = (max(shape) - 1).bit_length()
    return [tuple(-(-side >> steps) for side in shape) for steps in range(halvings, -1, -1)]


def _node_start(node_sizes: ArrayLike, size: int) -> Ints:
    sizes = np.asarray(node_sizes)
    if sizes.ndim > 1 or sizes.size == 0 or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise ValueError("node_sizes must be a positive whole number, or one for each node.")
    start = offsets(sizes) if sizes.ndim else np.arange(0, size + 1, int(sizes))
    if start[-1] != size:
        raise ValueError(f"node_sizes do not add up to the {size:,} rows of J.")
    return start
