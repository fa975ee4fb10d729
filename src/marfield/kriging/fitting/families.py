"""The families that can be fitted by name, and where each search starts."""

from collections.abc import Callable

import numpy as np
import scipy  # It loads fft and ndimage, which are slow, only on first use.

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance
from marfield.covariance.families import (
    DampedSinusoid,
    Matern,
    Periodic,
    RationalQuadratic,
    Spherical,
    SquaredExponential,
)
from marfield.covariance.fractional import DifferencedNoise, FractionalBrownian, FractionalNoise

_PEAK = 25.0  # A cycle's power over the median nearby. Chance gives that once in 2^25 frequencies.
_LEAST_CYCLES = 4


def _two_scales(length: float, step: float, period: float) -> Covariance:
    return Matern(length=length, variance=0.8) + Matern(
        length=np.sqrt(length * step), smoothness=1.5, variance=0.2
    )


def _periodic(length: float, step: float, period: float) -> Covariance:
    cycle = Periodic(period=period, width=1.5, variance=0.5) * Matern(
        length=50 * period, smoothness=1.5
    )
    return Matern(length=length, variance=0.5) + cycle


# Each takes a length to try, the typical step between data, and their strongest period.
FAMILIES: dict[str, Callable[[float, float, float], Covariance]] = {
    "exponential": lambda length, *_: Matern(length=length, smoothness=0.5),
    "whittle": lambda length, *_: Matern(length=length, smoothness=1.0),
    "matern32": lambda length, *_: Matern(length=length, smoothness=1.5),
    "matern52": lambda length, *_: Matern(length=length, smoothness=2.5),
    "matern": lambda length, *_: Matern(length=length, smoothness=1.0),  # Its smoothness is fitted.
    "two-scale": _two_scales,
    "squared-exponential": lambda length, *_: SquaredExponential(length=length),
    "spherical": lambda length, *_: Spherical(length=length),
    "rational-quadratic": lambda length, *_: RationalQuadratic(length=length),
    "damped-sinusoid": lambda length, _, period: DampedSinusoid(
        length=length, period=period or 12 * length
    ),
    "periodic": _periodic,
    "fractional-brownian": lambda *_: FractionalBrownian(hurst=0.5),
    "fractional-noise": lambda _, step, __: FractionalNoise(hurst=0.7, length=step),
    "differenced-noise": lambda _, step, __: DifferencedNoise(hurst=0.7, length=step),
}


def strongest_period(times: Floats, values: Floats, step: float) -> float:
    """Return the period of the strongest sharp peak in a series' spectrum, or 0 if it has none."""
    span = float(np.ptp(times))
    if times.size < 8 * _LEAST_CYCLES or span == 0:
        return 0.0
    step = max(step, span / (8 * times.size))
    place = (times - times.min()) / span
    # A taper and a smooth fit keep the slow drift from leaking over the cycles.
    residual = values - np.polynomial.Chebyshev.fit(place, values, 2, full=True)[0](place)
    residual *= np.sin(np.pi * place) ** 2
    binned = np.bincount(np.rint(place * span / step).astype(np.int64), residual)
    size = scipy.fft.next_fast_len(4 * binned.size)
    power = np.abs(scipy.fft.rfft(binned, size)) ** 2
    around = np.repeat(scipy.ndimage.median_filter(power[::4], 31, mode="reflect"), 4)[: power.size]
    peaks = np.where(power > _PEAK * around, power, 0.0)
    peaks[: int(_LEAST_CYCLES * size / binned.size)] = peaks[-1] = 0.0
    best = int(peaks.argmax())
    if peaks[best] <= 0 or power[best - 1] > power[best]:
        return 0.0
    below, top, above = np.log(power[best - 1 : best + 2] + 1e-300)
    return float(size * step / (best + (above - below) / (4 * top - 2 * below - 2 * above)))
