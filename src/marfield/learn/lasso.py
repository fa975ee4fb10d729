"""The graphical lasso's inner loop: block coordinate ascent on the covariance.

Each variable in turn is regressed on the others by a lasso (Friedman, Hastie & Tibshirani
2008). The work is done on the few coefficients that are not zero, so a sweep costs
O(p nonzeros) and not O(p^3).
"""

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import helper, kernel
from marfield._core.lapack import LEFT, LOWER, NON_UNIT, PLAIN, TRANSPOSED, at, potrf, trsm

_MOST_ROUNDS = 30


class Regressions:
    """The state of the ascent.

    Attributes
    ----------
    covariance : (p, p) floats
        Always positive definite. It must start so.
    """

    def __init__(self, covariance: Floats, penalty: Floats) -> None:
        size = len(covariance)
        self.covariance, self._penalty = covariance, penalty
        self._slopes = np.zeros((size, size))  # Row j regresses variable j on the others.
        self._residuals = np.full(size, 1e-3)
        self._work = np.empty((2, size * size)), np.empty((5, size)), np.empty(size, np.int64)

    def sweep(self, target: Floats, accuracy: float) -> float:
        """Bring each row within the penalty of `target`. Return the largest change."""
        state = self.covariance, self._slopes, self._residuals
        return _sweep(target, self._penalty, *state, accuracy, *self._work)

    def precision(self) -> Floats:
        """Return the sparse inverse of the covariance that the regressions imply."""
        half = self._slopes * (-0.5 / self._residuals)[:, None]
        precision: Floats = half + half.T + 0.0  # Adding zero turns -0.0 into 0.0.
        np.fill_diagonal(precision, 1 / self._residuals)
        return precision


@kernel
def _sweep(
    target: Floats,
    penalty: Floats,
    covariance: Floats,
    slopes: Floats,
    residuals: Floats,
    accuracy: float,
    squares: Floats,
    vectors: Floats,
    active: Ints,
) -> float:
    size, largest = len(target), 0.0
    gram, fitted, slope = squares[0], vectors[0], vectors[1]
    gradient, bound = vectors[2], vectors[3]
    for j in range(size):
        row, wanted, allowed = slopes[j], target[j], penalty[j]
        for _ in range(_MOST_ROUNDS):
            count = 0
            for i in range(size):
                fitted[i] = 0.0
                if row[i] != 0.0:
                    active[count] = i
                    count += 1
            for a in range(count):
                source, total = covariance[active[a]], 0.0
                for b in range(count):
                    gram[a * count + b] = source[active[b]]
                    total += source[active[b]] * row[active[b]]
                slope[a], bound[a] = row[active[a]], allowed[active[a]]
                gradient[a] = wanted[active[a]] - total
            _lasso(count, gram, slope, gradient, bound, accuracy, squares[1], vectors[4])
            for a in range(count):
                row[active[a]] = slope[a]
                _add(fitted, slope[a], covariance[active[a]], size)

            entered = False
            for i in range(size):
                pull = wanted[i] - fitted[i]
                if abs(pull) > allowed[i] + accuracy and row[i] == 0.0 and i != j:
                    row[i] = (pull - np.copysign(allowed[i], pull)) / covariance[i, i]
                    _add(fitted, row[i], covariance[i], size)
                    entered = True
            if not entered:
                break
        explained = 0.0
        for i in range(size):
            explained += row[i] * fitted[i]
        # If the target has moved, it may be out of reach for now. The floor keeps definiteness.
        residuals[j] = max(wanted[j] - explained, 0.3 * residuals[j])
        fitted[j] = explained + residuals[j]
        for i in range(size):
            largest = max(largest, abs(fitted[i] - covariance[j, i]))
            covariance[j, i] = covariance[i, j] = fitted[i]
    return largest


@helper
def _add(total: Floats, weight: float, term: Floats, count: int) -> None:
    for i in range(count):
        total[i] += weight * term[i]


@helper
def _lasso(
    count: int,
    gram: Floats,
    slope: Floats,
    gradient: Floats,
    bound: Floats,
    accuracy: float,
    factor: Floats,
    step: Floats,
) -> None:
    """Coordinate descent, with a Newton step whenever it has cost as much as one."""
    for _ in range(_MOST_ROUNDS):
        for _ in range(6 + count // 8):
            moved = 0.0
            for a in range(count):
                curvature = gram[a * count + a]
                pull = gradient[a] + curvature * slope[a]
                new = np.copysign(max(abs(pull) - bound[a], 0.0), pull) / curvature
                if new != slope[a]:
                    moved += abs(new - slope[a]) * curvature
                    _add(gradient, slope[a] - new, gram[a * count :], count)
                    slope[a] = new
            if moved <= accuracy:
                return

        for a in range(count):
            step[a] = gradient[a] - np.copysign(bound[a], slope[a]) if slope[a] != 0.0 else 0.0
            for b in range(count):
                free = slope[a] != 0.0 and slope[b] != 0.0
                factor[a * count + b] = gram[a * count + b] if free or a == b else 0.0
        if potrf(LOWER, count, at(factor, 0), count) != 0:
            return
        for side in (PLAIN, TRANSPOSED):
            trsm(
                LEFT, LOWER, side, NON_UNIT, count, 1, 1.0, at(factor, 0), count, at(step, 0), count
            )
        length = 1.0  # Stop where the first slope would change its sign.
        for a in range(count):
            if slope[a] * (slope[a] + step[a]) < 0.0:
                length = min(length, -slope[a] / step[a])
        for a in range(count):
            slope[a] += length * step[a]
            _add(gradient, -length * step[a], gram[a * count :], count)
