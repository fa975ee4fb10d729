"""A covariance function on many small sets of points at once."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import MatrixFunction

_POINTS_PER_CALL = 64


def within(covariance: Covariance, points: Floats) -> Floats:
    """Return the (n, m, m) covariances of n sets of m points, given with shape (n, m, d)."""
    return covariance.evaluate(_Squares(points))


@dataclass(frozen=True, eq=False)
class _Squares:
    points: Floats

    @property
    def dimension(self) -> int:
        return int(self.points.shape[2])

    def squared_distances(self, metric: Floats) -> Floats:
        mapped = np.moveaxis((self.points - self.points[:, :1]) @ metric.T, 2, 0)
        return np.asarray(sum((along[:, :, None] - along[:, None, :]) ** 2 for along in mapped))

    def apply(self, function: MatrixFunction) -> Floats:
        count, size, _ = self.points.shape
        out, step = np.empty((count, size, size)), max(_POINTS_PER_CALL // size, 1)
        # A call costs more than the entries between sets that it wastes.
        for start in range(0, count, step):
            sets = self.points[start : start + step]
            flat = sets.reshape(-1, self.dimension)
            matrix = function(flat, flat).reshape(len(sets), size, len(sets), size)
            out[start : start + step] = np.einsum("iaib->iab", matrix)
        return out
