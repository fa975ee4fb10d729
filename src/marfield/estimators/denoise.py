"""Wavelet denoising with hidden Markov trees."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pywt
from numpy.typing import ArrayLike
from scipy import fft, ndimage, special

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.threads import run_all, worker_count
from marfield.estimators.hidden_markov import HiddenMarkovTree
from marfield.estimators.wavelet_trees import Bands, WaveletTrees
from marfield.priors.builder import as_raster, checked_shape, depth_of
from marfield.priors.overlap import shift_corners
from marfield.priors.wavelet import orthogonal_wavelet

_MOST_LEVELS = {1: 7, 2: 5}
_MOST_FITTED = 2**16  # Details of one orientation. More would hardly move the parameters.
_MARGIN = 8  # Mirrored samples on each side, which keep the far edge from wrapping around.
_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Denoised:
    """A signal or an image without its noise. Gaps stay NaN."""

    mean: Floats
    noise_variance: float
    _variance: Callable[[], Floats]

    @cached_property
    def std(self) -> Floats:
        """The error that the model expects, taking its coefficients' errors as uncorrelated."""
        return np.sqrt(self._variance())


def denoise(
    data: ArrayLike,
    *,
    noise_variance: float | None = None,
    wavelet: str = "sym4",
    levels: int | None = None,
    states: int = 3,
    shifts: int = 8,
    channel_axis: int | None = None,
    workers: int | None = None,
) -> Denoised:
    """Remove white noise from a signal or an image, keeping its edges.

    A hidden Markov tree is fitted to the wavelet details of each orientation. Each detail shrinks
    by its states' Wiener factors, weighted by how probable the states are.

    Parameters
    ----------
    data : 1-D or 2-D array, or one with a `channel_axis` besides
        Of any size. NaN is a gap, and stays one.
    noise_variance : float, optional
        By default it is estimated from the median of the finest details.
    wavelet : str
        An orthogonal wavelet of PyWavelets.
    levels : int, optional
        By default up to 7 for a signal and 5 for an image.
    states : int
        Hidden states per detail.
    shifts : int
        The result is averaged over this many shifted transforms.
    channel_axis : int, optional
        Of colours with the same noise. They are rotated to brightness and differences first.

    Examples
    --------
    >>> import numpy as np
    >>> import marfield as mf
    >>> steps = np.repeat([0.0, 5.0, -3.0], 300)
    >>> result = mf.denoise(steps + np.random.default_rng(0).standard_normal(900))
    >>> bool(np.mean((result.mean - steps) ** 2) < 0.1)
    True
    """
    given, basis = as_raster(data), orthogonal_wavelet(wavelet)
    channels = given[None] if channel_axis is None else np.moveaxis(given, channel_axis, 0)
    if channels.ndim - 1 not in _MOST_LEVELS:
        raise ValueError(
            f"data must be a signal or an image; got shape {given.shape}. Give channel_axis "
            "for colours."
        )
    stacked = channels.shape
    if 1 in stacked[1:]:  # An image of one row or column is a signal.
        channels = channels.reshape(len(channels), -1)
    shape, gaps = channels.shape[1:], np.isnan(channels)
    most = max(depth_of(min(shape)), 1)
    if levels is None:
        levels = int(np.clip(most - 2, 1, _MOST_LEVELS[len(shape)]))
    if not isinstance(levels, int | np.integer) or not 1 <= levels <= most:
        raise ValueError(f"levels must be from 1 to {most} for this size; got {levels!r}.")
    if gaps.reshape(len(gaps), -1).all(axis=1).any():
        raise ValueError("There are no data to denoise: every value is missing.")
    checked_shape(given.shape, 60 + 100 * min(worker_count(workers), 8) / len(channels))
    noise = _estimated_noise(channels) if noise_variance is None else noise_variance
    if np.ndim(noise) or not 0 <= noise < np.inf:
        raise ValueError(f"noise_variance must be one number, not negative; got {noise}.")
    if noise <= 1e-28 * np.nanmax(channels**2):
        return Denoised(given, float(noise), lambda: given * 0)

    corners = shift_corners([4 << levels] * len(shape), shifts)
    mixing = fft.dct(np.eye(len(channels)), norm="ortho", axis=0)
    filled = np.stack([_bridged(*pair) for pair in zip(channels, gaps, strict=True)])
    planes = np.tensordot(mixing / np.sqrt(noise), filled, 1)
    fits = [_Shrinker(plane, gaps.max(axis=0), basis, levels, states, workers) for plane in planes]

    def restored(weights: Floats, results: list[Floats]) -> Floats:
        mixed = np.where(gaps, np.nan, np.tensordot(weights.T, np.stack(results), 1))
        mixed = mixed.reshape(stacked)
        return mixed[0] if channel_axis is None else np.moveaxis(mixed, 0, channel_axis)

    mean = restored(mixing * np.sqrt(noise), [fit.mean(corners, workers) for fit in fits])
    return Denoised(
        mean, float(noise), lambda: restored(mixing**2 * noise, [fit.variance() for fit in fits])
    )


def _estimated_noise(channels: Floats) -> float:
    """Take the median size of the finest diagonal details, where they touch no gap or edge."""
    axes = [axis for axis in range(1, channels.ndim) if channels.shape[axis] > 1]
    for name in ("db2", "haar") if axes else ():
        finest = pywt.dwtn(channels, name, "zero", axes)["d" * len(axes)]
        inner = tuple(slice(1, -1) if a in axes else slice(None) for a in range(channels.ndim))
        sizes = np.abs(finest[inner])
        if not np.isnan(sizes).all():
            # Flat or saturated areas, and their rims, say nothing about the noise in the rest.
            flat = sizes <= 1e-12 * np.nanmax(np.abs(channels))
            near = ndimage.maximum_filter(flat, 5, axes=axes) if flat.any() else flat
            sizes = sizes[~(near | np.isnan(sizes))]
            return float(np.median(sizes) / special.ndtri(0.75)) ** 2 if sizes.size else 0.0
    raise ValueError(
        "There are too few neighbouring data to estimate the noise. Give its variance."
    )


def _bridged(values: Floats, gaps: Bools) -> Floats:
    """Put the local mean at the nearest datum into each gap, so that its rim makes no edge."""
    if not gaps.any():
        return values
    nearest = ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
    total, weight = (ndimage.gaussian_filter(a, 1.0) for a in (np.nan_to_num(values), 1.0 - gaps))
    return np.where(gaps, total[tuple(nearest)] / weight[tuple(nearest)], values)


class _Shrinker:
    """The trees of one plane, whose noise has unit variance."""

    def __init__(
        self,
        plane: Floats,
        gaps: Bools,
        wavelet: Any,
        levels: int,
        states: int,
        workers: int | None,
    ) -> None:
        block = 2**levels
        shape = tuple(-(-(side + 2 * _MARGIN) // block) * block for side in plane.shape)
        padding = [(_MARGIN, a - b - _MARGIN) for a, b in zip(shape, plane.shape, strict=True)]
        self._padded, self._trees = (
            np.pad(plane, padding, "symmetric"),
            WaveletTrees(shape, wavelet, levels),
        )
        self._inner = tuple(slice(_MARGIN, _MARGIN + side) for side in plane.shape)
        trees, bands = self._trees, self._trees.analyse(self._padded)[1]
        count = trees.parent.size
        chosen = np.arange(self._padded.size // block**plane.ndim)
        if gaps.any():  # Trees that lie mostly in gaps are left out of the fit.
            sides = [n for side in shape for n in (side // block, block)]
            blocks = np.pad(gaps, padding, "symmetric").reshape(sides)
            missing = blocks.mean(axis=tuple(range(1, len(sides), 2))).ravel()
            chosen = chosen[missing <= max(0.5, np.quantile(missing, 0.1))]
        chosen = np.random.default_rng(0).permutation(chosen)[: max(_MOST_FITTED // count, 256)]

        def fit(band: Floats) -> HiddenMarkovTree:
            return HiddenMarkovTree.fit(
                trees.parent,
                trees.scale,
                band[:, chosen].T,
                states=states,
                least_variance=1.0,
                tolerance=_TOLERANCE,
                workers=1,
            )

        self._models = dict(zip(bands, run_all(fit, bands.values(), workers), strict=True))

    def mean(self, corners: Ints, workers: int | None) -> Floats:
        axes = tuple(range(self._padded.ndim))

        def total(some: Ints) -> Floats:
            found = np.zeros_like(self._padded)
            for corner in some:
                smooth, bands = self._trees.analyse(np.roll(self._padded, corner, axes))
                shrunk = {key: band * self._factors(key, band)[0] for key, band in bands.items()}
                found += np.roll(self._trees.synthesise(smooth, shrunk), -corner, axes)
            return found[self._inner]

        shares = np.array_split(corners, min(worker_count(workers), len(corners), 8))
        return np.asarray(sum(run_all(total, shares, workers)) / len(corners))

    def variance(self) -> Floats:
        errors: Bands = {}
        for key, band in self._trees.analyse(self._padded)[1].items():
            factor, square = self._factors(key, band, powers=2)
            errors[key] = factor + band**2 * (square - factor**2).clip(0)
        return self._trees.variances(1.0, errors)[self._inner]

    def _factors(self, key: str, band: Floats, powers: int = 1) -> Floats:
        """Return the posterior mean of each detail's Wiener factor, and of its powers."""
        model = self._models[key]
        wiener = (1 - 1 / model.variances)[model.group, None] ** np.c_[1 : powers + 1]
        chances = np.moveaxis(model.marginals(band.T, workers=1), 0, 2)
        return np.asarray(wiener @ chances).swapaxes(0, 1)
