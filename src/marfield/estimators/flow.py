"""Dense optical flow with a fractal regularizer, after Luettgen, Karl and Willsky (1994)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, optimize, sparse

from marfield._core.arrays import Floats, Ints
from marfield._core.threads import run_all
from marfield.priors.builder import as_raster, depth_of
from marfield.priors.fractal import Fractal
from marfield.priors.overlap import shift_corners
from marfield.tree.model import whole_number
from marfield.tree.observations import Observations
from marfield.tree.posterior import Posterior, condition

_BLUR = 0.8  # Pixels. It makes the images smooth enough to be linearised.
_AREA = 4 * np.pi * _BLUR**2  # The pixels that share one independent error, after the blur.
_WINDOW = 3.0  # Pixels, over which the noise is measured.
_REACH = 4.0  # Pixels. Longer shifts explain nothing, since the linearisation fails.
_LEAST_SIDE = 16
_MOST_FITTED_LEAVES = 2**12
_GAIN_RANGE = (1e-3, 1e3)


@dataclass(frozen=True, eq=False)
class Flow:
    """``second[p + mean[p]]`` matches ``first[p]``. The last axis is (rows, columns), in pixels."""

    mean: Floats
    std: Floats
    prior: Fractal


def optical_flow(
    first: ArrayLike,
    second: ArrayLike,
    *,
    prior: Fractal | None = None,
    cell: int = 4,
    warps: int = 3,
    shifts: int = 4,
    workers: int | None = None,
) -> Flow:
    """Estimate the motion between two grey images, with error bars.

    Each pixel measures the motion along its gradient. The images are matched from a coarse copy
    to the finest, so that motions of many pixels are found. A pixel's noise follows the mismatch
    that remains around it, which discounts occlusions.

    Parameters
    ----------
    first, second : (rows, columns) arrays
        NaN is a gap.
    prior : Fractal, optional
        Of each component, in pixels. By default mu is 2, and the gain is fitted on coarse copies.
    cell : int
        The side of a leaf of the tree, in pixels. The flow is interpolated between leaves.
    warps : int
        How often each copy is linearised anew.
    shifts : int
        The flow is averaged over this many shifted trees.
    """
    images = [as_raster(first, "first"), as_raster(second, "second")]
    shape = images[0].shape
    if len(shape) != 2 or images[1].shape != shape or min(shape) < 2:
        raise ValueError(
            f"Give two grey images of one shape, at least 2 x 2; got {shape} and {images[1].shape}."
        )
    if not isinstance(prior, Fractal | None):
        raise ValueError(f"prior must be a Fractal; got {prior!r}.")
    cell, warps = whole_number("cell", cell), whole_number("warps", warps)
    if any(np.isnan(image).all() or np.nanstd(image) == 0 for image in images):
        raise ValueError("An image without contrast shows no motion.")
    pyramid = [(np.stack(images) - np.nanmean(images[0])) / np.nanstd(images[0])]
    while min(pyramid[-1].shape[1:]) >= 2 * _LEAST_SIDE:
        pyramid.append(_blurred(pyramid[-1], 1.0)[:, ::2, ::2])

    chosen = prior or Fractal(root_variance=(max(shape) / 4) ** 2)
    finest = depth_of(max(shape)) if chosen.depth is None else chosen.depth
    for level in range(len(pyramid) - 1, -1, -1):
        coarsest = level == len(pyramid) - 1
        # Small copies can afford small leaves.
        side = cell if pyramid[level][0].size > _MOST_FITTED_LEAVES else min(cell, 2)
        pair = _Pair(pyramid[level], 2**level, side, workers)
        if coarsest:
            flow = np.zeros((2, *pair.shape))
        else:
            flow = _interpolated(flow, *(np.arange(size) / 2 for size in pair.shape))
        trees = _Trees(pair.cells, shifts, workers)
        scaled = replace(chosen, depth=max(finest - level - depth_of(side), 0))
        for warp in range(warps):
            measured = pair.linearised(flow)
            affordable = coarsest or np.prod(pair.cells) <= _MOST_FITTED_LEAVES
            if prior is None and affordable and warp == min(1, warps - 1):
                scaled = trees.with_fitted_gain(scaled, measured)
                chosen = replace(chosen, gain=scaled.gain)
            # Until the last step, the trees take turns in pairs.
            last = level == 0 and warp == warps - 1
            turn = np.arange(shifts) if last else np.unique((2 * warp + np.arange(2)) % shifts)
            means, posteriors = trees.smooth(scaled, measured, turn)
            flow = pair.on_pixels(means.mean(axis=0))
    variances = trees.cropped([posterior.std**2 for posterior in posteriors], turn)
    std = pair.on_pixels(np.sqrt(variances.mean(axis=0) + means.var(axis=0)))
    return Flow(np.stack(list(flow), axis=-1), np.stack(list(std), axis=-1), chosen)


def _interpolated(values: Floats, rows: Floats, columns: Floats) -> Floats:
    """Interpolate linearly along the last two axes."""
    for axis, where in ((-1, columns), (-2, rows)):
        last = values.shape[axis] - 1
        share, low = np.modf(where.clip(0, last))
        below, above = (
            values.take((low + up).astype(np.int64), axis, mode="clip") for up in (0, 1)
        )
        values = below + (above - below) * (share if axis == -1 else share[:, None])
    return values


def _blurred(images: Floats, width: float) -> Floats:
    """Blur over the last two axes. Gaps close, unless they outweigh the data around them."""
    gaps = np.isnan(images)
    if not gaps.any():
        return np.asarray(ndimage.gaussian_filter(images, width, mode="nearest", axes=(-2, -1)))
    total, weight = (_blurred(each, width) for each in (np.where(gaps, 0.0, images), 1.0 - gaps))
    return np.asarray(total / np.where(weight > 0.5, weight, np.nan))


class _Measured(NamedTuple):
    """Two measurements of each leaf's flow with unit noise, which say all that its pixels do."""

    C: Floats  # (rows, columns, 2, 2)
    values: Floats


class _Pair:
    """The two images at one level of the pyramid, whose pixels are `step` of the finest."""

    def __init__(self, images: Floats, step: int, side: int, workers: int | None) -> None:
        self.shape, self._step, self._side, self._workers = images.shape[1:], step, side, workers
        self.cells = tuple(-(-size // side) for size in self.shape)
        self._first, second = _blurred(images, _BLUR)
        gaps = np.isnan(second)
        self._spoiled = ndimage.maximum_filter(gaps, 5) if gaps.any() else None
        self._spline = ndimage.spline_filter(np.where(gaps, 0.0, second), mode="mirror")
        self._rows, self._columns = (
            sparse.csr_array((np.ones(size), (np.arange(size) // side, np.arange(size))))
            for size in self.shape
        )

    def on_pixels(self, values: Floats) -> Floats:
        return _interpolated(values, *((np.arange(n) + 0.5) / self._side - 0.5 for n in self.shape))

    def linearised(self, flow: Floats) -> _Measured:
        where = np.indices(self.shape) + flow / self._step
        bands = np.array_split(where, min(-(-self._first.size // 2**15), self.shape[0]), axis=1)
        warped = np.concatenate(run_all(self._second_at, bands, self._workers))
        terms = np.stack([*np.gradient((warped + self._first) / 2), warped - self._first])
        unseen = np.isnan(terms.sum(axis=0))
        terms[:, unseen] = 0.0
        products = [terms[i] * terms[j] for i, j in zip(*np.triu_indices(3), strict=True)]
        sums = np.stack([self._summed(product) for product in [*products, 1.0 - unseen]])
        if not sums[6].any():
            raise ValueError("The images have no part in common that is free of gaps.")
        local = _unexplained(_blurred(sums, _WINDOW / self._side))
        noise = _AREA * (max(np.median(local[sums[6] > 0]), 1e-8) + local)
        yy, xy, yt, xx, xt = sums[:5] / noise
        # The Cholesky factor of each leaf's information.
        ridge = 1e-9 * (yy + xx) + 1e-30
        a = np.sqrt(yy + ridge)
        b = xy / a
        c = np.sqrt(xx + ridge - b**2)
        C = np.stack([a, b, 0 * a, c], axis=-1).reshape(*a.shape, 2, 2) / self._step
        level = np.stack([self._summed(part) for part in flow], axis=-1)
        level /= np.outer(self._rows.sum(axis=1), self._columns.sum(axis=1))[:, :, None]
        mismatch = np.stack([yt / a, (xt - b * yt / a) / c], axis=-1)
        return _Measured(C, np.einsum("ijab,ijb->ija", C, level) - mismatch)

    def _summed(self, values: Floats) -> Floats:
        return np.asarray(self._rows @ values @ self._columns.T)

    def _second_at(self, where: Floats) -> Floats:
        # Beyond the frame there is nothing to match.
        values = ndimage.map_coordinates(self._spline, where, cval=np.nan, prefilter=False)
        if self._spoiled is not None:
            values[ndimage.map_coordinates(self._spoiled, where, order=0)] = np.nan
        return np.asarray(values)


def _unexplained(sums: Floats) -> Floats:
    """Return the mean square of the mismatch that no small shift removes."""
    yy, xy, yt, xx, xt, tt, count = sums
    ridge = tt / _REACH**2 + 1e-12 * (1 + yy + xx)
    yy, xx = yy + ridge, xx + ridge
    explained = (xx * yt**2 - 2 * xy * xt * yt + yy * xt**2) / (xx * yy - xy**2)
    return np.asarray((tt - explained).clip(0) / count.clip(1e-9))


class _Trees:
    """Shifted trees over the leaves of one level."""

    def __init__(self, cells: tuple[int, ...], shifts: int, workers: int | None) -> None:
        corners = shift_corners(cells, shifts)
        self._shape, self._workers = corners.max(axis=0) + cells, workers
        self._tree = Fractal()(self._shape.tolist(), components=2)
        self._windows = [
            tuple(map(slice, corner, corner + cells, strict=True)) for corner in corners
        ]

    def smooth(
        self, prior: Fractal, measured: _Measured, trees: Ints
    ) -> tuple[Floats, list[Posterior]]:
        task = partial(self._condition, prior, measured)
        posteriors = run_all(task, [self._windows[tree] for tree in trees], self._workers)
        return self.cropped([posterior.mean for posterior in posteriors], trees), posteriors

    def cropped(self, fields: list[Floats], trees: Ints) -> Floats:
        """Return some trees' fields on the image, with shape (trees, 2, rows, columns)."""
        pairs = zip(fields, (self._windows[tree] for tree in trees), strict=True)
        stack = np.stack([field.reshape(*self._shape, 2)[cut] for field, cut in pairs])
        return np.moveaxis(stack, 3, 1)

    def with_fitted_gain(self, prior: Fractal, measured: _Measured) -> Fractal:
        def cost(log_gain: float) -> float:
            trial = replace(prior, gain=float(np.exp(log_gain)))
            return -self._condition(trial, measured, self._windows[0]).log_likelihood

        found = optimize.minimize_scalar(cost, bounds=np.log(_GAIN_RANGE), options={"xatol": 0.3})
        return replace(prior, gain=float(np.exp(found.x)))

    def _condition(self, prior: Fractal, measured: _Measured, cut: tuple[slice, ...]) -> Posterior:
        leaves = np.arange(self._tree.place.size)[-self._shape.prod() :].reshape(self._shape)
        node, C = leaves[cut].repeat(2), measured.C.reshape(-1, 2)
        observed = Observations(measured.values, 1.0, node=node, C=C)
        return condition(prior.on_tree_of(self._tree), observed, workers=1)
