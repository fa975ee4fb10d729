"""The Hurst exponent from details with exact variances, after Fieguth and Willsky (1996).

A detail is a second difference of three neighbouring blocks. Unlike Haar's first difference, it
stays nearly independent of its neighbours as H nears one. Where there are gaps, its weights are
made blind to a level and a slope again, and its variance follows from them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy import fft, optimize

from marfield._core.arrays import Bools, Floats, Ints, offsets
from marfield._core.errors import ConvergenceError
from marfield._core.threads import run_all
from marfield.priors.builder import as_raster

_RANGE = (0.001, 0.999)
_KNOTS = chebyshev.chebpts1(9)  # Of 2H - 1. Variances are interpolated between them.
_LEAST_DETAILS = 8
_REGIONS = 32
_MOST_BLOCK = 2**12  # Longer blocks give too few details to matter.


@dataclass(frozen=True)
class HurstEstimate:
    hurst: float
    std: float  # The standard error of `hurst`.
    variance: float  # Of an increment over one cell, as in `FractionalBrownian`.
    noise_variance: float


class _Details(NamedTuple):
    """Classes of details with the same weights, which have unit length."""

    members: Floats
    squares: Floats  # Summed.
    shape: Floats  # (classes, knots): the variance under unit fBm, over 1 - H.
    kind: Ints  # The class of each single detail,
    square: Floats  # its square,
    region: Ints  # and the part of the data in which it lies.


def hurst(
    data: ArrayLike, *, noise_variance: float | None = None, workers: int | None = None
) -> HurstEstimate:
    """Estimate the Hurst exponent of fractional Brownian motion on an even grid, in white noise.

    Parameters
    ----------
    data : array
        A series, or a raster, whose rows and columns are taken as profiles. NaN is a gap.
        A level and a linear trend do not matter.
    noise_variance : float, optional
        Fitted if left out. Knowing it, or that it is zero, narrows the error bar.

    Examples
    --------
    >>> import numpy as np
    >>> import marfield as mf
    >>> walk = np.random.default_rng(0).standard_normal(100_000).cumsum()
    >>> round(mf.hurst(walk).hurst, 1)
    0.5
    """
    values = as_raster(data)
    if noise_variance is not None and not 0 <= noise_variance < np.inf:
        raise ValueError(f"noise_variance must not be negative; got {noise_variance}.")
    tasks = [
        (axis, 2**scale)
        for axis, side in enumerate(values.shape)
        for scale in range(min(side // 3, _MOST_BLOCK).bit_length())
    ]
    regions = _regions(values.shape)
    parts = run_all(lambda task: _details(values, regions, *task), tasks, workers)
    scales = {block for (_, block), part in zip(tasks, parts, strict=True) if part.kind.size}
    if len(scales) < 3 or sum(part.kind.size for part in parts) < _LEAST_DETAILS:
        raise ValueError("There are too few data to estimate a Hurst exponent.")
    details = _Details._make(map(np.concatenate, zip(*parts, strict=True)))
    first = offsets([part.members.size for part in parts])[:-1]
    details.kind[:] += first.repeat([part.kind.size for part in parts])
    unit = np.sum(details.squares / details.shape[:, _KNOTS.size // 2]) / details.kind.size
    if not unit > 1e-28 * np.nanmax(values**2):
        raise ValueError("The data lie on a straight line, so they have no Hurst exponent.")
    details = details._replace(squares=details.squares / unit, square=details.square / unit)
    known = None if noise_variance is None else float(noise_variance / unit)
    exponent, error, variance, noise = _maximise(details, known)
    fitted = float(max(noise, 0.0) * unit) if noise_variance is None else noise_variance
    return HurstEstimate(exponent, error, float(variance * unit), fitted)


def _regions(shape: tuple[int, ...]) -> Ints:
    """Number the cells by compact regions of about equal size."""
    pieces = np.ones(len(shape), dtype=np.int64)
    while pieces.prod() < _REGIONS:
        pieces[np.argmax(shape / pieces)] *= 2
    axes = (np.arange(side) * count // side for side, count in zip(shape, pieces, strict=True))
    return np.asarray(np.ravel_multi_index(np.ix_(*axes), tuple(pieces)))


def _details(values: Floats, regions: Ints, axis: int, block: int) -> _Details:
    size = 3 * block
    # Profiles less than a block apart would repeat one another.
    cut = tuple(slice(None, None, block * (1 + (a == axis))) for a in range(values.ndim))
    windows = sliding_window_view(values, size, axis)[cut].reshape(-1, size)
    region = sliding_window_view(regions, size, axis)[cut][..., size // 2].ravel()
    seen = ~np.isnan(windows)
    if seen.all():
        patterns, kind = seen[:1], np.zeros(len(seen), dtype=np.int64)
    else:
        packed = np.packbits(seen, axis=1)
        hashes = packed @ np.random.default_rng(0).integers(2**63, size=packed.shape[1])
        _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
        patterns, windows = seen[first], np.where(seen, windows, 0.0)
    weights = _weights(patterns, block)
    details = np.einsum("ij,ij->i", windows, weights[kind])

    length = fft.next_fast_len(2 * size - 1, real=True)
    lags = np.minimum(np.arange(length), length - np.arange(length))
    spectra = fft.rfft(lags ** (_KNOTS[:, None] + 1)).real / (_KNOTS[:, None] - 1)
    spectra[:, 1 : (length + 1) // 2] *= 2
    used = np.count_nonzero(weights, axis=1) > 0
    shape = np.abs(fft.rfft(weights[used], length)) ** 2 @ spectra.T / length
    kept = used[kind]
    kind, square = (np.cumsum(used) - 1)[kind[kept]], details[kept] ** 2
    count, squares = (np.bincount(kind, w).astype(np.float64) for w in (None, square))
    return _Details(count, squares, shape, kind, square, region[kept])


def _weights(seen: Bools, block: int) -> Floats:
    """Return the second difference on the cells that are seen, less its level and slope."""
    count = seen.sum(axis=1, keepdims=True).clip(1)
    weights, ramp = (
        seen * (row - (seen @ row)[:, None] / count)
        for row in (np.repeat([1.0, -2.0, 1.0], block), np.arange(3.0 * block))
    )
    slope = np.sum(weights * ramp, axis=1) / np.sum(ramp**2, axis=1).clip(0.1)
    weights -= slope[:, None] * ramp
    length = np.linalg.norm(weights, axis=1, keepdims=True)
    # A window that lacks a whole block would only repeat the details of finer scales.
    whole = seen.reshape(-1, 3, block).max(axis=2).min(axis=1, keepdims=True)
    return np.asarray(weights * whole / length.clip(1e-9))


def _maximise(details: _Details, known_noise: float | None) -> tuple[float, float, float, float]:
    """Return H, its standard error, the variance and the noise that are most likely.

    A fitted noise may go below zero. Stopping it there would bias H upwards on clean data.
    """
    count, mean_square = details.members, details.squares / details.members
    series = np.log(details.shape) @ np.linalg.inv(chebyshev.chebvander(_KNOTS, _KNOTS.size - 1)).T
    slopes = 2 * chebyshev.chebder(series, axis=1)
    start = np.array([1.0, 0.0 if known_noise is None else known_noise])
    free = np.array([True, known_noise is None])

    def profile(exponent: float) -> tuple[float, Floats, Floats, Floats]:
        """Fit the variances by scoring. Return the cost, them, V and the derivatives of log V."""
        basis = chebyshev.chebvander(2 * exponent - 1, _KNOTS.size - 1)[0]
        parts = np.stack([np.exp(series @ basis), np.ones(count.size)])
        levels = start * [count @ (mean_square / parts[0]) / count.sum(), 1]
        for _ in range(200):
            variance = levels @ parts
            rows = parts[free] / variance
            step = np.zeros(2)
            score = rows @ (count * (mean_square / variance - 1))
            step[free] = np.linalg.lstsq((rows * count) @ rows.T, score)[0]
            shrink = max(np.max(-(step @ parts) / variance), 0.0)
            levels = levels + step / max(2 * shrink, -2 * step[0] / levels[0], 1.0)
            if step[free] @ score < 1e-7 or levels[0] < 1e-12:
                break
        variance = levels @ parts
        by_exponent = levels[0] * parts[0] * (slopes @ basis[:-1])
        cost = count @ (np.log(variance) + mean_square / variance) / 2
        return float(cost), levels, variance, np.vstack([by_exponent, parts[free]]) / variance

    found = optimize.minimize_scalar(
        lambda h: profile(h)[0], bounds=_RANGE, options={"xatol": 1e-4}
    )
    if not found.success:
        raise ConvergenceError(f"The fit of a Hurst exponent failed: {found.message}")
    _, levels, variance, rows = profile(found.x)
    weighted = rows * np.sqrt(count)
    telling = rows[0] - np.linalg.lstsq(weighted[1:].T, weighted[0])[0] @ rows[1:]
    information = max(count @ telling**2 / 2, 1.0)
    # Neighbouring details are correlated, which the scatter of the score between regions shows.
    score = telling[details.kind] * (details.square / variance[details.kind] - 1) / 2
    scatter = np.sum(np.bincount(details.region, score) ** 2) * _REGIONS / (_REGIONS - 3)
    error = float(np.sqrt(max(scatter, information)) / information)
    return float(found.x), error, levels[0] / (1 - found.x), levels[1]
