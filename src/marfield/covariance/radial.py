"""Covariances that depend on a scaled and rotated distance."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance, Leaf, positive
from marfield.covariance.pairs import Pairs
from marfield.covariance.table import look_up, tabulate

_FEW_PAIRS = 6000  # Fewer are computed sooner than a table is.


@dataclass(frozen=True, kw_only=True, repr=False)
class Radial(Leaf):
    """A covariance ``variance * correlation(distance / length)``.

    Parameters
    ----------
    variance : float
        Covariance at distance zero, in squared data units.
    length : float or tuple of floats
        In coordinate units. One per axis makes the covariance anisotropic.
    angle : float
        Degrees by which the axes of `length` are turned from the first coordinate towards the
        second.
    """

    length: float | tuple[float, ...] = 1.0
    angle: float = 0.0

    # Only a correlation that is smooth away from distances 0 and 1, and does not oscillate.
    tabulated: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        lengths = tuple(positive("length", value) for value in np.ravel(self.length))
        if not lengths:
            raise ValueError("length must be a number, or one number per axis.")
        object.__setattr__(self, "length", lengths if len(lengths) > 1 else lengths[0])
        self._require_between("angle", -np.inf, np.inf)

    @abstractmethod
    def correlation(self, scaled: Floats) -> Floats:
        """Return the correlation at distances measured in lengths."""

    def check_dimension(self, dimension: int) -> None:
        """Refuse a number of dimensions in which this is not a covariance."""

    @property
    def stationary(self) -> bool:
        return True

    @property
    def screens(self) -> bool:
        return self.tabulated

    def metric(self, dimension: int) -> Floats:
        """Return the matrix that maps a difference of points to one measured in lengths."""
        self.check_dimension(dimension)
        if not isinstance(self.length, tuple):
            return np.eye(dimension) / self.length
        if len(self.length) != dimension:
            raise ValueError(f"length has {len(self.length)} entries, for {dimension} coordinates.")
        cos, sin = np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle))
        rotation = np.eye(dimension)
        rotation[:2, :2] = [[cos, sin], [-sin, cos]]
        return np.asarray(rotation / np.array(self.length)[:, None])

    def at_distance(self, distance: ArrayLike) -> Floats:
        """Return the covariance at distances along the axis of the first length."""
        scaled = np.abs(np.asarray(distance, dtype=np.float64)) / np.ravel(self.length)[0]
        return self.variance * self.correlation(scaled.ravel()).reshape(scaled.shape)

    def evaluate(self, pairs: Pairs) -> Floats:
        squares = pairs.squared_distances(self.metric(pairs.dimension))
        if self.tabulated and squares.size > _FEW_PAIRS:
            return look_up(self._table, squares, self.variance)
        return self.variance * self.correlation(np.sqrt(squares))

    @cached_property
    def _table(self) -> Floats:
        return _table_of(replace(self, variance=1.0, length=1.0, angle=0.0))


def is_anisotropic(covariance: Covariance) -> bool:
    return any(isinstance(getattr(leaf, "length", 0), tuple) for leaf in covariance.leaves())


def typical_metric(covariance: Covariance, dimension: int) -> Floats:
    """Return a map under which the covariance is about isotropic at short distances."""
    if not is_anisotropic(covariance):
        return np.eye(dimension)
    radial = [leaf for leaf in covariance.leaves() if isinstance(leaf, Radial)]
    steepest = max(radial, key=lambda leaf: leaf.variance * np.sum(leaf.metric(dimension) ** 2))
    return steepest.metric(dimension)


@lru_cache(maxsize=16)
def _table_of(shape: Radial) -> Floats:
    return tabulate(shape.correlation)
