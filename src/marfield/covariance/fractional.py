"""Covariances with long memory."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance, Leaf, Sum, terms_of
from marfield.covariance.families import require_line
from marfield.covariance.pairs import Pairs, Rectangle
from marfield.covariance.radial import Radial


@dataclass(frozen=True, kw_only=True, repr=False)
class FractionalBrownian(Leaf):
    """Fractional Brownian motion: ``variance / 2 * (|s|^2H + |t|^2H - |s - t|^2H)``.

    `hurst`, H, lies between 0 and 1, and `variance` is that of an increment over unit distance.
    It serves in any number of dimensions. With a trend, only its increments count.

    Examples
    --------
    >>> import marfield as mf
    >>> mf.FractionalBrownian(hurst=0.5)([1.0, 3.0])
    array([[1., 1.],
           [1., 3.]])
    """

    hurst: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between("hurst", 0, 1)

    @property
    def screens(self) -> bool:
        return True

    def evaluate(self, pairs: Pairs) -> Floats:
        return pairs.apply(self._matrix)

    def _matrix(self, a: Floats, b: Floats) -> Floats:
        apart = Rectangle(a, b).squared_distances(np.eye(a.shape[1])) ** self.hurst
        from_a, from_b = (np.sum(points**2, axis=1) ** self.hurst for points in (a, b))
        matrix: Floats = self.variance / 2 * (from_a[:, None] + from_b - apart)
        return matrix


@dataclass(frozen=True, kw_only=True, repr=False)
class _PowerLaw(Radial):
    """``variance * (1 - r^2H)``: a covariance only over distances well below `length`."""

    hurst: float

    def correlation(self, scaled: Floats) -> Floats:
        return 1 - scaled ** (2 * self.hurst)


def is_intrinsic(covariance: Covariance) -> bool:
    """Whether a term is Brownian, so that with a trend only increments have a meaning."""
    return any(isinstance(term, FractionalBrownian) for term in terms_of(covariance))


def with_same_increments(covariance: Covariance, diameter: float, dimension: int) -> Covariance:
    """Replace Brownian terms by ones that are stationary within a ball of this diameter."""

    def stationary(term: Covariance) -> Covariance:
        if not isinstance(term, FractionalBrownian):
            return term
        # A constant minus |h|^2H is positive definite in a ball from this constant up.
        hurst, half = term.hurst, dimension / 2
        least = special.gamma(1 - hurst) * special.poch(half, hurst) * (diameter / 2) ** (2 * hurst)
        level = 2 * least
        return _PowerLaw(
            variance=term.variance * level / 2, length=level ** (0.5 / hurst), hurst=hurst
        )

    terms = tuple(map(stationary, terms_of(covariance)))
    return Sum(terms) if len(terms) > 1 else terms[0]


@dataclass(frozen=True, kw_only=True, repr=False)
class _LongMemoryNoise(Radial):
    hurst: float
    tabulated: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between("hurst", 0, 1)

    def check_dimension(self, dimension: int) -> None:
        require_line(self, dimension)


@dataclass(frozen=True, kw_only=True, repr=False)
class FractionalNoise(_LongMemoryNoise):
    """Fractional Gaussian noise: increments of fractional Brownian motion over steps of `length`.

    At k steps it is ``variance / 2 * (|k + 1|^2H - 2 |k|^2H + |k - 1|^2H)``. For series only.
    """

    def correlation(self, scaled: Floats) -> Floats:
        power = 2 * self.hurst
        steps = _snapped(scaled)
        near = steps < 2
        # Far out, the three powers nearly cancel.
        far = np.where(near, 2.0, steps)
        value = far**power * (
            np.expm1(power * np.log1p(1 / far)) + np.expm1(power * np.log1p(-1 / far))
        )
        k = steps[near]
        value[near] = (k + 1) ** power - 2 * k**power + np.abs(k - 1) ** power
        return np.asarray(value / 2)


@dataclass(frozen=True, kw_only=True, repr=False)
class DifferencedNoise(_LongMemoryNoise):
    """Fractionally differenced noise, ARFIMA(0, d, 0) with ``d = hurst - 1/2``, for series.

    At k steps of `length` the correlation is ``G(k + d) G(1 - d) / (G(k + 1 - d) G(d))``, with G
    the gamma function. For `hurst` below 1/2 it exists at whole steps only.
    """

    def correlation(self, scaled: Floats) -> Floats:
        d, steps = self.hurst - 0.5, _snapped(scaled)
        if d < 0 and (steps != np.rint(steps)).any():
            raise ValueError(
                f"With hurst below 0.5, DifferencedNoise needs times that are whole steps of "
                f"length={self.length} apart."
            )
        ratio = special.poch(np.where(steps > 0, steps, 1.0) + 1 - d, 2 * d - 1)
        return np.where(steps > 0, ratio * special.gamma(1 - d) * special.rgamma(d), 1.0)


def _snapped(steps: Floats) -> Floats:
    """Undo rounding near whole steps, where these correlations have cusps."""
    whole = np.rint(steps)
    return np.where((np.abs(steps - whole) < 1e-7) & (whole > 0), whole, steps)
