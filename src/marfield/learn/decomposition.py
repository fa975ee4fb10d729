"""The solver behind the graphical lasso and the sparse plus low-rank split.

Given the covariance M that the factors explain, the conditions on the sparse part are those of
the graphical lasso of ``C - M``; given the sparse part, M has a closed form. Alternating between
the two takes about ten cheap steps if the split is well determined. If it stalls, ADMM takes
over (Ma, Xue & Zou 2013). Either way, an answer counts only if it meets the optimality conditions.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError
from marfield.learn.definite import invert, is_definite
from marfield.learn.factors import Factors
from marfield.learn.lasso import Regressions

_MEMORY = 5  # Steps that Anderson's extrapolation looks back on.
_ROUNDING = 1e-14
_PATIENCE = 6  # Steps in which the alternation must halve its change.


@dataclass(frozen=True)
class Split:
    """A precision ``sparse - loadings @ loadings.T``, and its worst optimality condition."""

    sparse: Floats
    loadings: Floats
    objective: float
    violation: float


def decompose(
    covariance: Floats, alpha: float, beta: float, tolerance: float, max_iterations: int
) -> Split:
    """Minimise the penalised likelihood. An infinite `beta` gives the graphical lasso."""
    # On the scale of correlations, one tolerance suits every entry.
    scale = np.sqrt(covariance.diagonal())
    units = np.outer(scale, scale)
    problem = _Problem(covariance / units, alpha / units, beta / scale**2, tolerance)
    steps = chain(problem.alternate(), problem.admm()) if alpha else iter([problem.inverse()])
    for split in filter(None, islice(steps, max_iterations)):
        if split.violation <= tolerance:
            objective = split.objective + 2 * float(np.log(scale).sum())
            loadings = split.loadings / scale[:, None]
            return Split(split.sparse / units, loadings, objective, split.violation)
    raise ConvergenceError(
        f"The optimality conditions did not come within {tolerance:g} in {max_iterations:,} "
        f"iterations, at alpha={alpha:g}. Raise max_iterations, the tolerance or alpha."
    )


class _Problem:
    """The two methods yield once per iteration: a candidate, or None."""

    def __init__(self, correlation: Floats, penalty: Floats, beta: Floats, tolerance: float):
        np.fill_diagonal(penalty, 0.0)
        self.correlation, self.penalty = correlation, penalty
        self.beta, self.tolerance = beta, tolerance
        self.factors = Factors(correlation, beta)

    def inverse(self) -> Split:
        return self.judged(invert(self.correlation)[0])

    def alternate(self) -> Iterator[Split | None]:
        correlation, factors = self.correlation, self.factors
        # Shrinking toward the identity gives a feasible start, even if the input is singular.
        off_diagonal = correlation - np.eye(len(correlation))
        room = np.divide(np.abs(off_diagonal), self.penalty + np.eye(len(correlation))).max()
        lasso = Regressions(correlation - off_diagonal / max(room, 1.0), self.penalty)
        target = correlation
        if factors.bound and not is_definite(lasso.covariance - factors.excess):
            target = correlation - factors.explained()
        extrapolation, goal, changes = _Anderson(), self.tolerance, [1.0]
        finest = 0.1 * self.penalty.max()
        with suppress(np.linalg.LinAlgError):  # An iterate became singular.
            while not factors.bound or len(changes) <= _PATIENCE or _is_halving(changes):
                level = max(changes[-1], goal)
                for _ in range(3 if factors.bound else 1):
                    change = lasso.sweep(target, min(0.01 * level, finest))
                    if change < 0.3 * level:
                        break
                if not change < 1e3:
                    return
                if factors.bound:
                    factors.follow(lasso.covariance, lasso.precision(), level)
                    residual = correlation - factors.explained() - target
                    change = max(change, np.abs(residual).max())
                    target = extrapolation.next(target + residual, residual)
                changes.append(change)
                split = self.judged(lasso.precision()) if change < goal else None
                yield split
                if split:
                    # The regressions lag a sweep behind a covariance that has stopped changing.
                    shortfall = np.clip(0.5 * self.tolerance / split.violation, 0.01, 0.5)
                    goal = max(change * shortfall, _ROUNDING)

    def admm(self) -> Iterator[Split | None]:
        sparse = np.eye(len(self.correlation))
        low_rank, dual = np.zeros_like(sparse), np.zeros_like(sparse)
        weight = min(1.0, float(self.penalty.max())) or 1.0
        for step in count(1):
            before = sparse - low_rank
            values, vectors = np.linalg.eigh(weight * (before - dual) - self.correlation)
            precision = _rebuilt((values + np.sqrt(values**2 + 4 * weight)) / (2 * weight), vectors)
            sparse = precision + low_rank + dual
            sparse -= sparse.clip(-self.penalty / weight, self.penalty / weight)
            if self.factors.bound:
                shifted = sparse - precision - dual - np.diag(self.beta / weight)
                low_rank = _rebuilt(*np.linalg.eigh(shifted))
            mismatch = precision - sparse + low_rank
            dual += mismatch
            yield None if step % 10 else self.judged(sparse)
            if step % 10 == 0 and step < 500:
                # Balancing relative residuals, not absolute ones, copes with any conditioning.
                primal = np.linalg.norm(mismatch) * np.linalg.norm(dual)
                moved = np.linalg.norm(sparse - low_rank - before) * np.linalg.norm(precision)
                ratio = float(np.clip(np.sqrt(20 * primal / max(moved, 1e-300)), 0.2, 5))
                if not 0.5 < ratio < 2:
                    weight, dual = weight * ratio, dual / ratio

    def judged(self, sparse: Floats) -> Split:
        """Complete a sparse part with its best factors, and test the optimality conditions."""
        factors, penalty = self.factors, self.penalty
        try:
            fitted, log_determinant = invert(sparse)
            if factors.bound:
                factors.update(fitted, sparse, 1e-3 * self.tolerance)
                fitted += factors.explained()
        except np.linalg.LinAlgError:
            return Split(sparse, sparse[:, :0], np.inf, np.inf)
        gap = fitted - self.correlation
        violation = float((np.abs(gap - penalty * np.sign(sparse)) - penalty * (sparse == 0)).max())
        if factors.bound and not is_definite(gap + np.diag(self.beta + self.tolerance)):
            violation = np.inf  # A factor was missed.
        objective = np.vdot(self.correlation, sparse) + np.vdot(penalty, np.abs(sparse))
        objective -= log_determinant + factors.gain
        return Split(sparse, factors.loadings, float(objective), violation)


def _is_halving(changes: list[float]) -> bool:
    return min(changes[-_PATIENCE:]) < 0.5 * min(changes[:-_PATIENCE])


def _rebuilt(values: Floats, vectors: Floats) -> Floats:
    """Return the symmetric matrix with the positive ones among these eigenvalues."""
    half = vectors[:, values > 0] * np.sqrt(values[values > 0])
    return np.asarray(half @ half.T)


class _Anderson:
    """Extrapolates a fixed-point iteration, and starts afresh when the residual grows."""

    def __init__(self) -> None:
        self._images: list[Floats] = []
        self._residuals: list[Floats] = []
        self._gram = np.zeros((0, 0))

    def next(self, image: Floats, residual: Floats) -> Floats:
        size = float(np.vdot(residual, residual))
        old = len(self._gram)
        first = max(old + 1 - _MEMORY, 0) if old and 0 < size < self._gram[-1, -1] else old
        self._images = [*self._images[first:], image]
        self._residuals = [*self._residuals[first:], residual]
        gram = np.empty((old + 1 - first,) * 2)
        gram[:-1, :-1] = self._gram[first:, first:]
        gram[-1] = gram[:, -1] = [np.vdot(residual, each) for each in self._residuals]
        self._gram = gram
        if len(gram) == 1:
            return image
        weights = np.linalg.solve(gram / gram.max() + 1e-10 * np.eye(len(gram)), np.ones(len(gram)))
        weights /= weights.sum()
        return np.asarray(sum(w * each for w, each in zip(weights, self._images, strict=True)))
