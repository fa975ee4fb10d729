"""The stationary families. Below, r is distance over `length`; see `Radial` for the rest."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from marfield._core.arrays import Floats
from marfield.covariance.base import Leaf
from marfield.covariance.pairs import Pairs
from marfield.covariance.radial import Radial


@dataclass(frozen=True, kw_only=True, repr=False)
class Matern(Radial):
    """Matérn covariance, with argument ``sqrt(2 * smoothness) * r`` as in scikit-learn.

    `smoothness` is unitless, from 0 to 1000. The default, 0.5, gives the exponential covariance.

    Examples
    --------
    >>> import marfield as mf
    >>> mf.Matern(variance=4.0, length=10.0, smoothness=0.5).at_distance([0.0, 10.0]).round(3)
    array([4.   , 1.472])
    """

    smoothness: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between("smoothness", 0, 1001)

    def correlation(self, scaled: Floats) -> Floats:
        x = np.minimum(np.sqrt(2 * self.smoothness) * scaled, 1e4)
        # Bessel functions of high order overflow, so climb to it by a recurrence of positive terms.
        steps = int(np.ceil(self.smoothness)) - 1
        order = self.smoothness - steps
        lower = _matern(order, x)
        if steps == 0:
            return lower
        upper = _matern(order + 1, x)
        for below in order + np.arange(steps - 1):
            lower, upper = upper, upper + x**2 / (4 * below * (below + 1)) * lower
        return upper


def _matern(order: float, x: Floats) -> Floats:
    if order in (0.5, 1.5):
        return np.exp(-x) * (1 + (order - 0.5) * x)
    safe = np.maximum(x, 1e-100)
    value = 2 * (safe / 2) ** order * special.kv(order, safe) / special.gamma(order)
    return np.where(x > 0, value, 1.0)


@dataclass(frozen=True, kw_only=True, repr=False)
class SquaredExponential(Radial):
    """The covariance ``variance * exp(-r^2 / 2)``, of an infinitely smooth field."""

    def correlation(self, scaled: Floats) -> Floats:
        return np.exp(-(scaled**2) / 2)


@dataclass(frozen=True, kw_only=True, repr=False)
class Spherical(Radial):
    """The covariance ``variance * (1 - 1.5 r + 0.5 r^3)``, and zero beyond `length`."""

    @property
    def screens(self) -> bool:
        return False

    @property
    def support(self) -> float:
        return float(np.max(self.length))

    def check_dimension(self, dimension: int) -> None:
        if dimension > 3:
            raise ValueError("Spherical is a covariance in at most 3 dimensions.")

    def correlation(self, scaled: Floats) -> Floats:
        r = np.minimum(scaled, 1.0)
        return np.asarray((1 - r) ** 2 * (1 + r / 2))


@dataclass(frozen=True, kw_only=True, repr=False)
class RationalQuadratic(Radial):
    """The covariance ``variance * (1 + r^2 / (2 alpha))^-alpha``, as in scikit-learn."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("alpha")

    def correlation(self, scaled: Floats) -> Floats:
        return np.exp(-self.alpha * np.log1p(scaled**2 / (2 * self.alpha)))


@dataclass(frozen=True, kw_only=True, repr=False)
class DampedSinusoid(Radial):
    """The covariance ``variance * exp(-r) * cos(2 pi distance / period)``.

    On a line any period is allowed. In d dimensions it must be at least
    ``2 pi length / tan(pi / 2d)``. With a length per axis, `period` is that along the first.
    """

    period: float
    tabulated: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("period")

    @property
    def _frequency(self) -> float:
        return float(2 * np.pi * np.ravel(self.length)[0] / self.period)

    def check_dimension(self, dimension: int) -> None:
        excess = self._frequency / np.tan(np.pi / (2 * dimension))
        if excess > 1 + 1e-12:
            raise ValueError(
                f"In {dimension} dimensions this damped sinusoid is a covariance only with a "
                f"period of at least {self.period * excess:.6g}; got {self.period:.6g}."
            )

    def correlation(self, scaled: Floats) -> Floats:
        return np.exp(-scaled) * np.cos(self._frequency * scaled)


@dataclass(frozen=True, kw_only=True, repr=False)
class Periodic(Leaf):
    """The covariance ``variance * exp(-2 sin(pi distance / period)^2 / width^2)``, on a line.

    `width` is unitless; it is the length scale of scikit-learn's ``ExpSineSquared``.
    Multiply by a slow covariance for a cycle that changes its shape.
    """

    period: float
    width: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("period")
        self._require_positive("width")

    @property
    def stationary(self) -> bool:
        return True

    def evaluate(self, pairs: Pairs) -> Floats:
        require_line(self, pairs.dimension)
        phase = np.sqrt(pairs.squared_distances(np.array([[np.pi / self.period]])))
        return self.variance * np.exp(-2 * (np.sin(phase) / self.width) ** 2)


def require_line(covariance: Leaf, dimension: int) -> None:
    if dimension != 1:
        raise ValueError(
            f"{type(covariance).__name__} is a covariance of series only, "
            f"and these points have {dimension} coordinates."
        )
