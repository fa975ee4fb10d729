"""Multiscale autoregressive models on trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from marfield._core.arrays import Floats, Ints, Seed, finite, offsets, ranges, read_only
from marfield.tree.factor import Dynamics
from marfield.tree.layout import Blocks, make_layout, postorder
from marfield.tree.scalar import AnyFactor, factor_of

MOST_DENSE_ENTRIES = 20_000**2


@dataclass(frozen=True, eq=False, repr=False)
class TreeModel:
    """A zero-mean Gaussian model ``x(s) = A(s) x(parent) + w(s)``, with ``cov w(s) = Q(s)``.

    Make one with `from_dynamics` or `marfield.realize`. Its *field* is the vector that it
    models at the finest scale.

    Examples
    --------
    >>> import marfield as mf
    >>> model = mf.TreeModel.from_dynamics([-1, 0, 0], A=[0.0, 1.0, 1.0], Q=[1.0, 0.5, 0.5])
    >>> model.covariance().round(6)
    array([[1.5, 1. ],
           [1. , 1.5]])
    """

    dynamics: Dynamics
    field: Ints  # The variable that holds each entry of the field.
    place: Ints  # Each node's position in the layout.

    def __post_init__(self) -> None:
        object.__setattr__(self, "field", read_only(self.field))
        object.__setattr__(self, "place", read_only(self.place))

    @classmethod
    def from_dynamics(
        cls,
        parent: ArrayLike,
        A: ArrayLike | Sequence[ArrayLike | None],
        Q: ArrayLike | Sequence[ArrayLike],
        *,
        field: ArrayLike | None = None,
    ) -> TreeModel:
        """Build a model on any tree or forest.

        Parameters
        ----------
        parent : (n,) ints
            Each node's parent, or -1 for a root. Nodes may come in any order.
        A, Q : a matrix per node
            Lists of matrices, stacks of shape (n, d, d), or shape (n,) for scalar states.
            Q may be singular. At a root, Q is the state's covariance and A is ignored.
        field : ints, optional
            The field, as indices into all nodes' states laid end to end.
            By default it is the leaves' states, in node order.
        """
        place = postorder(parent)
        links = np.asarray(parent).astype(np.int64)
        a, a_start, a_shape = _flatten(A, "A", links.size)
        q, q_start, (size, q_columns) = _flatten(Q, "Q", links.size)
        kept = np.where(links < 0, 0, size[links])
        wrong = (size != q_columns) | ((links >= 0) & (a_shape != [size, kept]).any(axis=0))
        if wrong.any():
            node = wrong.argmax()
            raise ValueError(
                f"Node {node} needs a square Q and an A of shape ({size[node]}, {kept[node]}); "
                f"got Q {size[node]} x {q_columns[node]} and A {a_shape[0, node]} x "
                f"{a_shape[1, node]}."
            )

        gains = Blocks.empty(size * (size + kept))
        shape_code = size * (kept.max() + 1) + kept
        for code in np.unique(shape_code[size > 0]):
            nodes = np.flatnonzero(shape_code == code)
            d, b = size[nodes[0]], kept[nodes[0]]
            noise = q[q_start[nodes, None] + np.arange(d * d)].reshape(nodes.size, d, d)
            transition = a[a_start[nodes, None] + np.arange(d * b)].reshape(nodes.size, d, b)
            gain = np.concatenate([square_roots(noise, nodes), transition], axis=2)
            where = gains.start[nodes, None] + np.arange(d * (d + b))
            gains.entries[where] = gain.reshape(where.shape)

        order = np.argsort(place)
        layout = make_layout(
            np.append(place, -1)[links[order]],
            size[order],
            size[order],
            kept[order],
            ranges(np.zeros_like(kept), kept[order]),
        )
        variables = ranges(layout.own_start[place], size)
        if field is None:
            chosen = variables[np.repeat(layout.first[place] == place, size)]
        else:
            chosen = variables[checked_indices(field, variables.size, "field")]
        return cls(Dynamics(layout, Blocks(gains.entries, gains.start[order])), chosen, place)

    @property
    def size(self) -> int:
        """The number of entries in the field."""
        return self.field.size

    @property
    def parent(self) -> Ints:
        return np.append(np.argsort(self.place), -1)[self.dynamics.layout.parent[self.place]]

    @property
    def state_dims(self) -> Ints:
        """The number of variables that each node adds."""
        return np.diff(self.dynamics.layout.own_start)[self.place]

    def covariance(self) -> Floats:
        """Return the field's covariance as a dense matrix. For small models."""
        return field_covariance(self, factor_of(self.dynamics))

    def sample(self, n: int, rng: Seed = None, *, workers: int | None = None) -> Floats:
        """Draw the field from the prior, with shape (n, size)."""
        factor = factor_of(self.dynamics, workers=workers)
        return factor.errors(checked_count(n), np.random.default_rng(rng))[self.field].T

    def __repr__(self) -> str:
        return (
            f"TreeModel(field of {self.size:,}, {self.place.size:,} nodes, "
            f"at most {self.state_dims.max()} new variables in a node)"
        )


def field_covariance(model: TreeModel, factor: AnyFactor) -> Floats:
    """Return the dense covariance that a factor of the model gives its field."""
    if model.size**2 > MOST_DENSE_ENTRIES:
        raise ValueError(f"A field of {model.size:,} entries is too large for a dense matrix.")
    dense = np.empty((model.size, model.size))
    for start in range(0, model.size, 256):
        columns = model.field[start : start + 256]
        unit = np.zeros((model.dynamics.layout.own_start[-1], columns.size))
        unit[columns, np.arange(columns.size)] = 1.0
        dense[start : start + 256] = factor.solve(unit)[0][model.field].T
    return (dense + dense.T) / 2


def on_variables(model: TreeModel, weights: Any) -> Any:
    """Turn rows of weights on the field, dense or sparse, into sparse rows on the variables."""
    rows = sparse.csr_array(weights if sparse.issparse(weights) else np.atleast_2d(weights))
    if rows.ndim != 2 or rows.shape[1] != model.size or rows.shape[0] == 0:
        raise ValueError(f"weights must have shape (m, {model.size}); got {rows.shape}.")
    shape = (rows.shape[0], model.dynamics.layout.own_start[-1])
    entries = finite(rows.data, "weights"), model.field[rows.indices], rows.indptr.copy()
    moved = sparse.csr_array(entries, shape)
    moved.sum_duplicates()
    moved.eliminate_zeros()
    return moved


def whole_number(name: str, value: int, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")
    return int(value)


def checked_count(n: int) -> int:
    return whole_number("The number of samples", n)


def checked_indices(indices: ArrayLike, size: int, name: str) -> Ints:
    array = np.atleast_1d(indices)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= size):
        raise ValueError(f"{name} must hold whole numbers from 0 to {size - 1}.")
    return array.astype(np.int64).ravel()


def _flatten(matrices: object, name: str, count: int) -> tuple[Floats, Ints, Ints]:
    """Return the matrices' entries end to end, where each starts, and their (2, n) shapes."""
    if isinstance(matrices, np.ndarray) and matrices.ndim in (1, 3) and matrices.dtype != object:
        entries = matrices.ravel()
        shapes = np.tile(matrices.shape[1:] or (1, 1), (len(matrices), 1))
    elif isinstance(matrices, Sequence):
        listed = [np.atleast_2d(0.0 if matrix is None else matrix) for matrix in matrices]
        entries = np.concatenate([matrix.ravel() for matrix in listed] or [np.empty(0)])
        shapes = np.array([matrix.shape for matrix in listed if matrix.ndim == 2])
    else:
        shapes = np.empty((0, 2))
    if shapes.shape != (count, 2):
        raise ValueError(f"{name} must hold one matrix for each of the {count} nodes.")
    return finite(entries, name), offsets(shapes.prod(axis=1)), shapes.T


def square_roots(noise: Floats, nodes: Ints) -> Floats:
    """Return B with ``B B' = Q`` for a stack of Q, whose variables may have any units."""
    diagonal = np.abs(np.diagonal(noise, axis1=1, axis2=2))
    # A variance at rounding level sets no scale, or its rounding errors would be magnified.
    floor = 1e-12 * diagonal.max(axis=1, keepdims=True)
    scale = np.sqrt(np.where(diagonal > floor, diagonal, np.where(floor > 0, floor * 1e6, 1.0)))
    scaled = noise / scale[:, :, None] / scale[:, None, :]
    eigenvalues, vectors = np.linalg.eigh(scaled)
    asymmetry = np.abs(scaled - scaled.transpose(0, 2, 1)).max(axis=(1, 2))
    bad = np.maximum(-eigenvalues[:, 0], asymmetry) > 1e-7
    if bad.any():
        raise np.linalg.LinAlgError(
            f"Q is not symmetric positive semidefinite at node {nodes[bad.argmax()]}."
        )
    roots: Floats = scale[:, :, None] * vectors * np.sqrt(eigenvalues.clip(0))[:, None, :]
    return roots
