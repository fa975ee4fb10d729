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


class Factors:
    """Tracks the leading solutions as S changes, each time starting from the last.

    There are at most as many factors as ``C - beta I`` has positive eigenvalues: `bound`.
    """

    def __init__(self, correlation: Floats, beta: Floats) -> None:
        self._values, self._vectors = np.empty(0), correlation[:, :0]
        if np.isfinite(beta).all():
            self.excess = correlation - np.diag(beta)
            self._values, self._vectors = linalg.eigh(self.excess, subset_by_value=(0, np.inf))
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
            self._solve(covariance, subset_by_value=(_NEARLY, np.inf))
        elif not self._refine(covariance, precision, accuracy, _MOST_BLOCK_STEPS):
            self._solve(covariance, subset_by_index=(size - self.bound, size - 1))

    def follow(self, covariance: Floats, precision: Floats, change: float) -> None:
        """Keep up, roughly, with a covariance whose entries moved by about `change`."""
        size, tracked = len(covariance), self._values.size
        if change < _SMALL_CHANGE and 0 < 4 * tracked < size <= 6 * self.bound:
            self._refine(covariance, precision, 0.0, 1)
        else:
            self.update(covariance, precision, 0.03 * change)

    def _solve(self, covariance: Floats, **subset: tuple[float, float]) -> None:
        self._values, self._vectors = linalg.eigh(self.excess, covariance, **subset)
        self._images = covariance @ self._vectors

    def _refine(self, covariance: Floats, precision: Floats, accuracy: float, steps: int) -> bool:
        """Take locally optimal block steps (Knyazev 2001). Tell whether they converged."""
        basis, last = self._vectors, self._vectors[:, :0]
        count = self._values.size
        for step in range(steps + 1):
            if step:
                basis = np.linalg.qr(basis)[0]
            excess, spread = self.excess @ basis, covariance @ basis
            values, mixing = linalg.eigh(basis.T @ excess, basis.T @ spread, check_finite=False)
            self._values, mixing = values[-count:], mixing[:, -count:]
            self._vectors, self._images = basis @ mixing, spread @ mixing
            residual = excess @ mixing - self._images * self._values
            relevant = self._values + 3 * np.linalg.norm(residual, axis=0) > 1
            error = np.abs(residual[:, relevant]).max(initial=0) * np.abs(self._images).max()
            if step and error < accuracy:
                return True
            basis = np.hstack([self._vectors, precision @ residual, last])
            last = self._vectors
        return False
