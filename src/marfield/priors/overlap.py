"""Overlapping trees, after Irving, Fieguth and Willsky (1997), and averages over shifted trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from marfield._core.arrays import Floats, Ints, Seed, read_only
from marfield._core.threads import run_all
from marfield.covariance.base import Covariance
from marfield.priors.blocks import within
from marfield.priors.builder import Builder, as_raster, checked_shape, depth_of, project
from marfield.priors.correlation import standardise
from marfield.priors.msee import realize_matrix
from marfield.tree.model import TreeModel, whole_number
from marfield.tree.observations import Observations
from marfield.tree.posterior import Posterior, condition

ShapedPrior = Callable[[tuple[int, ...]], TreeModel]

_MOST_LIFTED_ROWS = 8192
_BATCH_ENTRIES = 2**19


@dataclass(frozen=True, eq=False)
class Estimate:
    """A field and its error bars, shaped like the data."""

    mean: Floats
    std: Floats


def average_shifts(
    prior: ShapedPrior,
    data: ArrayLike,
    noise_variance: ArrayLike,
    *,
    shifts: int = 8,
    workers: int | None = None,
) -> Estimate:
    """Smooth a raster on several shifted trees, and average the means to hide their seams.

    The variance is the trees' mean variance plus the spread of their means: a heuristic.

    Parameters
    ----------
    prior : callable
        Maps a shape, a little larger than the data's, to a `TreeModel`. A `Fractal` is one.
    data : array
        NaN is a gap.
    noise_variance : float or array
    """
    values, noise = _checked_data(data, noise_variance)
    corners = shift_corners(values.shape, shifts)
    larger = tuple((corners.max(axis=0) + values.shape).tolist())
    model, cells = _model_of(prior, larger), np.arange(np.prod(larger)).reshape(larger)

    def smooth(corner: Ints) -> Floats:
        index = cells[tuple(map(slice, corner, corner + values.shape, strict=True))].ravel()
        posterior = condition(model, Observations(values, noise, index=index), workers=1)
        return np.stack([posterior.mean[index], posterior.std[index] ** 2])

    means, variances = np.stack(run_all(smooth, corners, workers), axis=1)
    std = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    return Estimate(means.mean(axis=0).reshape(values.shape), std.reshape(values.shape))


def shift_corners(shape: Sequence[int], shifts: int) -> Ints:
    """Return offsets, the first of them zero, that spread a dyadic tree's seams at every scale."""
    whole_number("shifts", shifts)
    steps = np.arange(shifts)[:, None]
    period = 2 ** np.maximum([depth_of(side) - 2 for side in shape], 1)
    # Multiples of an odd stride differ modulo every power of two.
    stride = (period * np.resize([0.618, 0.414, 0.303], len(shape))).astype(np.int64) | 1
    return np.asarray(steps * stride % period)


class Overlap:
    """A tree on a raster whose sibling regions overlap, so that a cell has several leaves.

    The leaves form a larger raster, of `lifted_shape`. G copies cells to their leaves. H averages
    them back, with weights that taper linearly across each overlap, so that ``H G = I``.

    Parameters
    ----------
    shape : int or ints
    redundancy : float
        Leaves per cell along each axis, rounded to make their number a power of two.

    Examples
    --------
    >>> import marfield as mf
    >>> overlap = mf.Overlap(3, redundancy=1)
    >>> overlap.cell
    array([0, 1, 1, 2])
    >>> overlap.condition(overlap.realize(mf.Fractal()), [1.0, 2.0, 3.0], 0.0).mean.round(6)
    array([1., 2., 3.])
    """

    def __init__(self, shape: int | Sequence[int], redundancy: float = 2.0) -> None:
        if not 1 <= redundancy <= 64:
            raise ValueError(f"redundancy must lie from 1 to 64; got {redundancy}.")
        self.shape = checked_shape(shape, 0)
        self._sizes = [_region_sizes(side, redundancy) for side in self.shape]
        self.lifted_shape = checked_shape([2 ** (len(sizes) - 1) for sizes in self._sizes], 100)
        cells, weights = zip(*map(_leaves, self._sizes), strict=True)
        self.cell: Ints = read_only(np.ravel_multi_index(np.ix_(*cells), self.shape).ravel())
        self._weight = reduce(np.multiply.outer, weights).ravel()

    @cached_property
    def G(self) -> Any:
        return self._from_leaves(np.ones(self.cell.size)).T

    @cached_property
    def H(self) -> Any:
        return self._from_leaves(self._weight)

    def realize(
        self,
        prior: ShapedPrior | Covariance | ArrayLike,
        *,
        max_state_dim: int | None = None,
        workers: int | None = None,
    ) -> TreeModel:
        """Make a model of the leaves.

        Parameters
        ----------
        prior : callable, Covariance or matrix
            A function of a shape, such as a `Fractal`, is applied to `lifted_shape`.
            For a `Covariance`, with lengths in cells, each state is the field on an even lattice
            over the node's region. A matrix P over the cells is realized as ``G P G'`` by MSEE.
        max_state_dim : int, optional
            By default 16 for a `Covariance`, and for a matrix, whatever makes it exact.
        """
        if isinstance(prior, Covariance):
            return self._on_lattices(prior, 16 if max_state_dim is None else max_state_dim, workers)
        if callable(prior):
            if max_state_dim is not None:
                raise ValueError("max_state_dim is for a Covariance or a matrix.")
            return _model_of(prior, self.lifted_shape)
        if self.cell.size > _MOST_LIFTED_ROWS:
            raise ValueError(
                f"A matrix may have {_MOST_LIFTED_ROWS:,} leaves, not {self.cell.size:,}. "
                "Pass a Covariance, or lower the redundancy."
            )
        correlation, std = standardise(prior)
        if std.size != np.prod(self.shape):
            raise ValueError(f"The matrix has {std.size} rows, for a raster of {self.shape}.")
        lifted = (correlation * std * std[:, None])[np.ix_(self.cell, self.cell)]
        return realize_matrix(
            lifted, max_state_dim=max_state_dim, shape=self.lifted_shape, workers=workers
        )

    def condition(
        self,
        model: TreeModel,
        data: ArrayLike,
        noise_variance: ArrayLike,
        *,
        workers: int | None = None,
    ) -> OverlapPosterior:
        """Condition a model from `realize` on a raster with NaN for its gaps."""
        values, noise = _checked_data(data, noise_variance)
        if values.shape != self.shape or model.size != self.cell.size:
            raise ValueError(
                f"This overlap needs data of shape {self.shape} and a model of "
                f"{self.cell.size:,} leaves; got {values.shape} and {model.size:,}."
            )
        # A datum's k copies each get k times its noise, so that together they count once.
        lifted_noise = (noise * np.bincount(self.cell))[self.cell]
        observed = Observations(values.ravel()[self.cell], lifted_noise)
        return OverlapPosterior(self, condition(model, observed, workers=workers))

    def _from_leaves(self, weights: Floats) -> Any:
        entries = weights, self.cell.copy(), np.arange(self.cell.size + 1)
        return sparse.csc_array(entries, (np.prod(self.shape), self.cell.size))

    def _on_lattices(self, covariance: Covariance, most: int, workers: int | None) -> TreeModel:
        dimension, builder = len(self.shape), Builder()
        if not isinstance(most, int | np.integer) or most < 2**dimension:
            raise ValueError(f"max_state_dim must be at least {2**dimension}; got {most!r}.")
        side = int(most ** (1 / dimension) + 1e-9)
        checked_shape(self.lifted_shape, 40 * side**dimension)
        # Each axis splits until a lattice fills its regions, and those that need less wait.
        splits = [int(np.sum(sizes > side)) for sizes in self._sizes]
        nodes, above = np.full([1] * dimension, -1), np.empty((1, 0, dimension))
        for left in range(max(splits), -1, -1):
            levels = [max(count - left, 0) for count in splits]
            axes = [sizes[: level + 1] for sizes, level in zip(self._sizes, levels, strict=True)]
            marks = [np.linspace(0, a[-1] - 1, min(side, a[-1])).round() for a in axes]
            halves = np.ix_(*(np.arange(2**level) // 2 for level in levels))
            parent = nodes[halves]
            outer = _mesh([_leaves(sizes[:-1] if len(sizes) > 1 else sizes)[0] for sizes in axes])
            corner, lattice = _mesh([_leaves(sizes)[0] for sizes in axes]), _mesh(marks)
            outer = outer.reshape(*nodes.shape, dimension)[halves].reshape(corner.shape)
            which = np.arange(len(corner))
            if covariance.stationary:
                code = (corner > outer) @ 2 ** np.arange(dimension)
                _, first, which = np.unique(code, return_index=True, return_inverse=True)
                corner, outer = corner[first], outer[first]
            points = np.concatenate([outer[:, None] + above, corner[:, None] + lattice], axis=1)
            gains = _regress(covariance, points, above.shape[1], workers)
            nodes = builder.add(parent, np.arange(above.shape[1]), gains, which)
            nodes, above = nodes.reshape(parent.shape), lattice[None]
        inner = [_leaves(sizes[n:])[0] for sizes, n in zip(self._sizes, splits, strict=True)]
        pairs = list(zip(inner, nodes.shape, strict=True))
        node = nodes[np.ix_(*(np.arange(count).repeat(cells.size) for cells, count in pairs))]
        local = np.ix_(*(np.tile(cells, count) for cells, count in pairs))
        position = np.ravel_multi_index(local, [cells.max() + 1 for cells in inner])
        return builder.model(node.ravel(), position.ravel())


@dataclass(frozen=True, eq=False)
class OverlapPosterior:
    """The cells' estimate, averaged from the posterior of the `leaves`."""

    overlap: Overlap
    leaves: Posterior

    @cached_property
    def mean(self) -> Floats:
        return self._averaged(self.leaves.mean)

    @cached_property
    def std(self) -> Floats:
        """An upper bound on the model's error, reached where a cell's copies agree."""
        return self._averaged(self.leaves.std)

    def covariance(self, cells: ArrayLike | None = None) -> Floats:
        """Return the model's error covariance of some cells, numbered in C order, or of all."""
        rows = self.overlap.H.tocsr()
        return self.leaves.functionals(rows if cells is None else rows[np.ravel(cells)])[1]

    def sample(self, n: int, rng: Seed = None) -> Floats:
        drawn = self.overlap.H @ self.leaves.sample(n, rng).T
        return np.asarray(drawn.T.reshape(n, *self.overlap.shape))

    def _averaged(self, values: Floats) -> Floats:
        averaged: Floats = (self.overlap.H @ values).reshape(self.overlap.shape)
        return read_only(averaged)


def _checked_data(data: ArrayLike, noise_variance: ArrayLike) -> tuple[Floats, Floats]:
    values, noise = as_raster(data), np.asarray(noise_variance, dtype=np.float64)
    if noise.shape not in ((), values.shape):
        raise ValueError(f"noise_variance has shape {noise.shape}; the data have {values.shape}.")
    return values, np.where(np.isnan(values), 1.0, noise).ravel()


def _model_of(prior: ShapedPrior, shape: tuple[int, ...]) -> TreeModel:
    model = None if isinstance(prior, Covariance) or not callable(prior) else prior(shape)
    if not isinstance(model, TreeModel) or model.size != np.prod(shape):
        raise ValueError(
            "prior must map a shape to a TreeModel of its cells, as mf.Fractal() does, "
            "or lambda shape: mf.realize(covariance, shape)."
        )
    return model


def _region_sizes(side: int, redundancy: float) -> Ints:
    """Return the length of the regions at each scale, which falls geometrically to one."""
    depth = max(depth_of(side), round(np.log2(side * redundancy))) if side > 1 else 0
    sizes = np.geomspace(side, 1, depth + 1).round().astype(np.int64)
    for scale in range(1, depth):
        sizes[scale] = max(sizes[scale], -(-sizes[scale - 1] // 2))
    return sizes


def _leaves(sizes: Ints) -> tuple[Ints, Floats]:
    """Return where each of the finest regions starts, and the weight of its first cell."""
    start, weight = np.zeros(1, dtype=np.int64), np.ones(1)
    for outer, inner in zip(sizes[-2::-1], sizes[:0:-1], strict=True):
        from_edge = np.concatenate([inner - start, start + 1])
        weight = np.tile(weight, 2) * np.minimum(from_edge / (2 * inner - outer + 1), 1.0)
        start = np.concatenate([start, start + outer - inner])
    return start, weight


def _mesh(axes: Sequence[Floats | Ints]) -> Floats:
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1, dtype=np.float64)
    return points.reshape(-1, len(axes))


def _regress(covariance: Covariance, points: Floats, given: int, workers: int | None) -> Floats:
    step = max(_BATCH_ENTRIES // points.shape[1] ** 2, 1)
    parts = [points[start : start + step] for start in range(0, len(points), step)]
    return np.concatenate(
        run_all(lambda part: project(within(covariance, part), given), parts, workers)
    )
