"""Covariance selection: the maximum-likelihood precision matrix on a given graph.

Sweeps of regressions on each variable's neighbours settle most fits quickly. Where they crawl,
or the covariance is too singular for them, damped Newton steps take over.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import lapack

from marfield._core.arrays import Bools, Floats, Ints, finite, offsets
from marfield._core.errors import ConvergenceError
from marfield._core.jit import kernel
from marfield._core.lapack import LOWER, NON_UNIT, PLAIN, RIGHT, TRANSPOSED, at, potrf, trsm
from marfield._core.threads import blas_threads
from marfield.covariance.base import positive
from marfield.graph.checks import symmetric_matrix
from marfield.graph.model import GraphModel

_MOST_UNKNOWNS = 8000  # For Newton's method, which forms the Hessian.
_MOST_STEPS = 200
_MOST_SWEEPS = 5000
_LEAST_PIVOT = 1e-12  # Of a correlation matrix.


def fit_graph(
    covariance: ArrayLike, graph: Any, *, mean: ArrayLike | None = None, tolerance: float = 1e-10
) -> GraphModel:
    """Fit a model whose J is zero off `graph`, by maximum likelihood (Dempster 1972).

    The fitted covariance equals the given one on the diagonal and on every edge.

    Parameters
    ----------
    covariance : array, shape (p, p)
        The sample covariance, with divisor n. It may be singular if the graph is sparse enough.
    graph : array
        Pairs of variables, shape (m, 2), or a (p, p) adjacency matrix, dense or sparse.
    mean : array, shape (p,), optional
        The fitted model's mean. Zero if left out.
    tolerance : float
        The error allowed in the fitted variances and covariances, in units of correlation.

    Examples
    --------
    >>> import marfield as mf
    >>> chain = mf.fit_graph([[1, 0.5, 0.4], [0.5, 1, 0.5], [0.4, 0.5, 1]], [(0, 1), (1, 2)])
    >>> np.linalg.inv(chain.J.toarray())[0].round(6)
    array([1.  , 0.5 , 0.25])
    """
    target = symmetric_matrix(covariance, "covariance").toarray()
    if not target.diagonal().min() > 0:
        raise ValueError(f"Variable {target.diagonal().argmin()} has no positive variance.")
    linked = _adjacency(graph, len(target))
    with blas_threads(1):
        J = fit_precision(target, linked, positive("tolerance", tolerance))
    centre = np.zeros(len(J)) if mean is None else finite(mean, "mean")
    if centre.shape != (len(J),):
        raise ValueError(f"mean must have shape ({len(J)},); got {centre.shape}.")
    return GraphModel(J, J @ centre)


def _adjacency(graph: Any, size: int) -> Bools:
    given = graph.toarray() if sparse.issparse(graph) else np.asarray(graph)
    if given.shape == (size, size):
        linked = finite(given, "graph") != 0
    else:
        linked = np.zeros((size, size), dtype=np.bool_)
        if given.size:
            pairs = given.ndim == 2 and given.shape[1] == 2 and given.dtype.kind in "iu"
            if not pairs or given.min() < 0 or given.max() >= size:
                raise ValueError(
                    f"graph must be a {size} x {size} adjacency matrix, "
                    f"or pairs of whole numbers from 0 to {size - 1}."
                )
            linked[given[:, 0], given[:, 1]] = True
    return np.asarray(linked | linked.T)


def fit_precision(covariance: Floats, linked: Bools, tolerance: float) -> Floats:
    """Minimise ``tr(K covariance) - log det K`` over dense K that are zero off `linked`."""
    scale = np.outer(*[covariance.diagonal() ** -0.5] * 2)
    fit = _Fit(covariance * scale, linked | np.eye(len(linked), dtype=np.bool_), tolerance)
    unknowns = (fit.linked.sum() + len(linked)) / 2
    if unknowns > _MOST_UNKNOWNS:
        solved = fit.sweep(_MOST_SWEEPS)
    else:
        solved = fit.sweep(int(min(50 + unknowns**2 / len(linked) ** 2 * 50, _MOST_SWEEPS)))
        solved = solved or fit.newton()
    if not solved:
        raise ConvergenceError(
            "The fit on this graph did not converge. "
            "The covariance may be too nearly singular: add a little to its diagonal."
        )
    return fit.precision * scale


class _Fit:
    """The best precision so far for a correlation matrix, with its objective and inverse."""

    def __init__(self, target: Floats, linked: Bools, tolerance: float) -> None:
        self.target, self.linked, self.tolerance = target, linked, tolerance
        self.precision = self.fitted = np.eye(len(target))
        self.objective = float(len(target))

    def accept(self, precision: Floats, ceiling: float) -> bool:
        """Move to `precision` if it is positive definite with an objective under `ceiling`."""
        root, failed = lapack.dpotrf(precision.T, lower=True)
        if failed:
            return False
        objective = np.vdot(precision, self.target) - 2 * np.log(root.diagonal()).sum()
        if not objective <= ceiling:
            return False
        half = lapack.dpotri(root, lower=True, overwrite_c=True)[0].T
        self.precision, self.objective, self.fitted = precision, objective, half + half.T
        np.fill_diagonal(self.fitted, half.diagonal())
        return True

    def solved(self) -> bool:
        size, misfit = len(self.target), (self.fitted - self.target)[self.linked]
        rounding = min(1e-15 * size * self.precision.diagonal().max(), 1e-5)
        # This is zero at a maximum, but whole where the precision grows without bound.
        excess = abs(self.precision[self.linked] @ misfit)
        return bool(np.abs(misfit).max() < max(self.tolerance, rounding) and excess < 0.01)

    def sweep(self, limit: int) -> bool:
        size = len(self.target)
        row, neighbour = (
            part.copy() for part in np.nonzero(self.linked & ~np.eye(size, dtype=bool))
        )
        degree = np.bincount(row, minlength=size)
        # Few neighbours first: their regressions mend a singular covariance for the rest.
        order, start = np.argsort(degree, kind="stable"), offsets(degree)
        completed, precision = self.target.copy(), np.zeros_like(self.target)
        scratch = np.empty(degree.max() ** 2), np.empty(degree.max()), np.empty(size)
        goal = self.tolerance
        for count in range(1, limit + 1):
            change, stuck = _regress(order, start, neighbour, completed, precision, scratch)
            if stuck >= 0 and count > 3:
                if self.linked.sum() + size > 2 * _MOST_UNKNOWNS:
                    raise _unbounded(stuck)
                return False
            if stuck < 0 and (change < goal or count == limit):
                self.accept((precision + precision.T) / 2, self.objective + 1e-6)
                if self.solved():
                    return True
                goal /= 10
        return False

    def newton(self) -> bool:
        i, j = np.nonzero(np.triu(self.linked))
        for _ in range(_MOST_STEPS):
            if self.solved():
                return True
            fitted, step = self.fitted, np.zeros_like(self.target)
            descent, cross = (fitted - self.target)[i, j], fitted[i][:, j]
            hessian = fitted[i][:, i] * fitted[j][:, j] + cross * cross.T
            _, step[i, j], failed = lapack.dposv(hessian.T, descent, overwrite_a=True)
            gain, step = 2 * descent @ step[i, j], step + step.T
            # Near the optimum a full step is safe, and rounding would hide its gain.
            ceiling = self.objective + (gain < 0.01)
            if failed or not any(
                self.accept(self.precision + length * step, ceiling - 0.1 * length * gain)
                for length in 0.5 ** np.arange(50)
            ):
                raise _unbounded(int(self.precision.diagonal().argmax()))
        return False


def _unbounded(variable: int) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        "The likelihood has no maximum on this graph, to working precision: the covariance is "
        f"singular or indefinite around variable {variable}. Use more samples or fewer edges."
    )


@kernel
def _regress(
    order: Ints,
    start: Ints,
    neighbour: Ints,
    completed: Floats,
    precision: Floats,
    scratch: tuple[Floats, Floats, Floats],
) -> tuple[float, int]:
    """Make each variable in turn independent of the others, given its neighbours.

    Return the largest change in `completed`, and a variable that had to be skipped, or -1.
    """
    block, weights, implied = scratch
    change, stuck = 0.0, -1
    for node in order:
        first, count = start[node], start[node + 1] - start[node]
        for a in range(count):
            weights[a] = completed[node, neighbour[first + a]]
            for b in range(a, count):
                block[a * count + b] = completed[neighbour[first + a], neighbour[first + b]]
        root, step, row = at(block, 0), max(count, 1), at(weights, 0)
        failed = potrf(LOWER, count, root, step) != 0
        trsm(RIGHT, LOWER, TRANSPOSED, NON_UNIT, 1, count, 1.0, root, step, row, 1)
        unexplained = 1.0
        for a in range(count):
            unexplained -= weights[a] ** 2
        if failed or not unexplained > _LEAST_PIVOT:
            stuck = node
            continue
        trsm(RIGHT, LOWER, PLAIN, NON_UNIT, 1, count, 1.0, root, step, row, 1)
        precision[node, node] = 1 / unexplained
        for k in range(implied.size):
            implied[k] = 0.0
        for a in range(count):
            other, weight = neighbour[first + a], weights[a]
            precision[node, other] = -weight / unexplained
            for k in range(implied.size):
                implied[k] += weight * completed[other, k]
        implied[node] = 1.0
        for a in range(count):  # Equal already, but for rounding, which must not build up.
            implied[neighbour[first + a]] = completed[node, neighbour[first + a]]
        for k in range(implied.size):
            change = max(change, abs(implied[k] - completed[node, k]))
            completed[node, k] = completed[k, node] = implied[k]
    return change, stuck
