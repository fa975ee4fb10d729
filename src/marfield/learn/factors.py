"""The best low-rank part for a given sparse part S.

With the solutions of ``(C - beta I) v = mu S^-1 v`` that have ``mu > 1``, scaled so that
``v' S^-1 v = 1``, it is ``L = sum (1 - 1/mu) v v'``. Its factors explain the covariance
``(S - L)^-1 - S^-1 = sum (mu - 1) z z'``, where ``z = S^-1 v``.
"""

import numpy as np
from scipy import linalg

from marfield._core.arrays import Floats

_MOST_BLOCK_STEPS = 30
_NEARLY = 0.95  # Solutions this close to being factors are tracked too.
_SMALL_CHANGE = 0.03
_SOLVED_WHOLE = 200  # Up to this size, finding all solutions is quicker than finding some.


class Factors:
    """Tracks the leading solutions as S changes, each time starting from the last.

    There are at most as many factors as ``C - beta I`` has positive eigenvalues: `bound`.
    """

    def __init__(self, correlation: Floats, beta: Floats) -> None:
        self._values, self._vectors = np.empty(0), correlation[:, :0]
        if np.isfinite(beta).all():
            self.excess = correlation - np.diag(beta)
            self._values, self._vectors = _solutions(self.excess, None, 0.0, len(correlation))
        self._images = self._vectors  # So far, S is the identity.
        self.bound = self._values.size

    @property
    def loadings(self) -> Floats:
        """V with ``L = V V'``, the strongest factor first."""
        kept = self._values > 1
        return np.asarray(self._vectors[:, kept] * np.sqrt(1 - 1 / self._values[kept]))[:, ::-1]

    @property
    def gain(self) -> float:
        """How much the factors lower the objective."""
        values = self._values.clip(1)
        return float(np.sum(values - 1 - np.log(values)))

    def explained(self) -> Floats:
        half = self._images * np.sqrt((self._values - 1).clip(0))
        return np.asarray(half @ half.T)

    def update(self, covariance: Floats, precision: Floats, accuracy: float) -> None:
        """Solve for ``S^-1 = covariance``. `precision` need only be close to S."""
        size = len(covariance)
        if 6 * self.bound >= size:
            self._solve(covariance, _NEARLY, size)
        elif not self._refine(covariance, precision, accuracy, _MOST_BLOCK_STEPS):
            self._solve(covariance, -np.inf, self.bound)

    def follow(self, covariance: Floats, precision: Floats, change: float) -> None:
        """Keep up, roughly, with a covariance whose entries moved by about `change`."""
        size, tracked = len(covariance), self._values.size
        if change < _SMALL_CHANGE and 0 < 4 * tracked < size <= 6 * self.bound:
            self._refine(covariance, precision, 0.0, 1)
        else:
            self.update(covariance, precision, 0.03 * change)

    def _solve(self, covariance: Floats, least: float, most: int) -> None:
        self._values, self._vectors = _solutions(self.excess, covariance, least, most)
        self._images = covariance @ self._vectors

    def _refine(self, covariance: Floats, precision: Floats, accuracy: float, steps: int) -> bool:
        """Take locally optimal block steps (Knyazev 2001). Tell whether they converged."""
        basis, residual, last = self._vectors, self._vectors[:, :0], self._vectors[:, :0]
        count = self._values.size
        for step in range(steps + 1):
            if step:
                basis = np.linalg.qr(np.hstack([self._vectors, precision @ residual, last]))[0]
                last = self._vectors
            excess, spread = self.excess @ basis, covariance @ basis
            values, mixing = linalg.eigh(basis.T @ excess, basis.T @ spread, check_finite=False)
            self._values, mixing = values[-count:], mixing[:, -count:]
            self._vectors, self._images = basis @ mixing, spread @ mixing
            residual = excess @ mixing - self._images * self._values
            relevant = self._values + 3 * np.linalg.norm(residual, axis=0) > 1
            error = np.abs(residual[:, relevant]).max(initial=0) * np.abs(self._images).max()
            if step and error < accuracy:
                return True
        return False


def _solutions(
    matrix: Floats, metric: Floats | None, least: float, most: int
) -> tuple[Floats, Floats]:
    """Return the `most` largest eigenvalues, or else those above `least`, with their vectors."""
    size = len(matrix)
    options: dict[str, object] = {"subset_by_value": (least, np.inf)}
    if size <= _SOLVED_WHOLE:
        options = {"driver": "evd" if metric is None else "gvd"}
    elif most < size:
        options = {"subset_by_index": (size - most, size - 1)}
    values, vectors = linalg.eigh(matrix, metric, **options)
    kept = np.flatnonzero(values > least)[-most:]
    return values[kept], vectors[:, kept]
