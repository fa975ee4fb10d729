"""Skewed and bounded quantities, as functions of a Gaussian field."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from marfield._core.arrays import Floats
from marfield._core.errors import RowError
from marfield._core.threads import run_all
from marfield.kriging.model import Bounds

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_TAIL = 6.5  # Standard deviations, beyond which a Gaussian holds 4e-11.
_CHUNK = 2048  # Targets whose nodes fit in the cache.


@dataclass(frozen=True)
class Warp:
    """The quantity is the inverse Box-Cox transform of a Gaussian one, cut off at the bounds.

    Below, `mean` and `std` are always those of the Gaussian one.
    """

    power: float | None = None
    bounds: Bounds = (None, None)

    def __bool__(self) -> bool:
        return self.power is not None or self.bounds != (None, None)

    @property
    def limits(self) -> tuple[float, float]:
        lower, upper = self.bounds
        least = -math.inf if self.power is None else 0.0
        return least if lower is None else max(lower, least), math.inf if upper is None else upper

    def check(self, values: Floats) -> None:
        """Refuse values, shape (n,), that the quantity cannot take."""
        lower, upper = self.limits
        rules = []
        if self.power == 0:
            remedy = "Box-Cox with a power above 0, or a lower bound, allows zeros."
            rules.append((values <= 0, f"is not positive, so it has no logarithm. {remedy}"))
        elif self.power is not None:
            rules.append((values < 0, "is negative, so it has no Box-Cox transform."))
        remedy = "Correct it, or mark it as missing."
        rules.append((values < lower, f"is below the lower bound, {lower:g}. {remedy}"))
        rules.append((values > upper, f"is above the upper bound, {upper:g}. {remedy}"))
        for bad, reason in rules:
            if bad.any():
                raise RowError(f"the value {values[bad.argmax()]:g} {reason}", (int(bad.argmax()),))

    def forward(self, values: Floats) -> Floats:
        return values if self.power is None else special.boxcox(values, self.power)

    def inverse(self, gaussian: Floats) -> Floats:
        if not self:
            return gaussian
        with np.errstate(over="ignore"):
            if self.power == 0:
                gaussian = np.exp(gaussian)
            elif self.power is not None:
                gaussian = np.maximum(1 + self.power * gaussian, 0) ** (1 / self.power)
        return gaussian.clip(*self.limits)

    def exceedance(self, mean: Floats, std: Floats, threshold: Floats) -> Floats:
        """Return the probability of a value above the threshold."""
        lower, upper = self.limits
        excess = mean - self.forward(threshold.clip(lower, upper))
        # A noise-free datum that equals the threshold does not exceed it, whatever the rounding.
        certain = excess > 1e-12 * np.nanmax(np.abs(mean), initial=0)
        chance = np.where(std > 0, special.ndtr(excess / np.where(std > 0, std, 1)), certain)
        chance = np.where(threshold < lower, 1.0, np.where(threshold >= upper, 0.0, chance))
        return np.where(np.isnan(excess), np.nan, chance)

    def moments(self, mean: Floats, std: Floats, workers: int | None = None) -> Floats:
        """Return the quantity's mean and standard deviation, shape (2, n)."""
        if not self:
            return np.array([mean, std])

        def of_chunk(start: int) -> Floats:
            with np.errstate(over="ignore", invalid="ignore"):
                return self._moments(mean[start : start + _CHUNK], std[start : start + _CHUNK])

        moments = np.hstack(run_all(of_chunk, range(0, mean.size or 1, _CHUNK), workers))
        if not np.isfinite(moments).all():
            raise ValueError(
                "The back-transformed estimate overflowed. A covariance or a noise variance that "
                "is given must be that of the transformed values."
            )
        return moments

    def _moments(self, mean: Floats, std: Floats) -> Floats:
        if self == Warp(0.0):
            level = np.exp(mean + std**2 / 2)
            return np.array([level, level * np.sqrt(np.expm1(std**2))])
        # Between the bounds the integrand is smooth. What lies beyond them sits on them.
        start, stop = self._between_bounds(mean, std)
        half = (stop - start)[:, None] / 2
        z = np.column_stack([start[:, None] + half * (1 + _NODES), start, stop])
        weight = half * _WEIGHTS * _density(z[:, :-2])
        weight = np.column_stack([weight, special.ndtr(start), special.ndtr(-stop)])
        weight /= weight.sum(axis=1, keepdims=True)
        median = self.inverse(mean)
        apart = self.inverse(mean[:, None] + std[:, None] * z) - median[:, None]
        shift = np.vecdot(weight, apart)
        variance = np.vecdot(weight, (apart - shift[:, None]) ** 2)
        return np.array([(median + shift).clip(*self.limits), np.sqrt(variance)])

    def _between_bounds(self, mean: Floats, std: Floats) -> tuple[Floats, Floats]:
        """Return the range of standard scores that matters and that no bound cuts off."""
        reach = np.full(mean.shape, _TAIL)
        if self.power is not None:
            # The skew moves the weight of the second moment up, to the root of a quadratic.
            level, slope = np.maximum(1 + self.power * mean, 1e-9), self.power * std
            reach += 4 * std / (level + np.sqrt(level**2 + 8 * slope * std))
        ends = (self.forward(np.array(self.limits))[:, None] - mean) / np.where(std > 0, std, 1)
        start, stop = ends.clip(-_TAIL, reach)
        return start, stop

    def crps(self, truth: Floats, mean: Floats, std: Floats) -> Floats:
        """Return each continuous ranked probability score, as the mean loss of the quantiles."""

        def of_chunk(first: int) -> Floats:
            y, m, s = (each[first : first + _CHUNK, None] for each in (truth, mean, std))
            turn = (self.forward(y.clip(*self.limits)) - m) / np.where(s > 0, s, 1)
            total = np.zeros(len(y))
            for end in (-_TAIL, _TAIL):  # The loss has a kink at the truth.
                half = (end - turn.clip(-_TAIL, _TAIL)) / 2
                z = end - half * (1 + _NODES)
                miss = self.inverse(m + s * z) - y
                loss = miss * ((miss > 0) - special.ndtr(z))
                total += 2 * (np.abs(half) * loss * _density(z)) @ _WEIGHTS
            return total

        return np.concatenate(run_all(of_chunk, range(0, truth.size, _CHUNK), None))


def _density(z: Floats) -> Floats:
    density: Floats = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return density
