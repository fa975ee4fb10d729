"""Sparse plus low-rank precisions, and the graphical lasso."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marfield._core.arrays import Floats, Ints, Seed, read_only
from marfield._core.memory import require_memory
from marfield.covariance.base import positive
from marfield.learn import drawing
from marfield.learn.decomposition import Split, decompose
from marfield.learn.definite import dense_threads, is_definite
from marfield.learn.gaussian import PrecisionModel
from marfield.learn.moments import Moments, is_matrix
from marfield.learn.samples import as_frame, checked_number
from marfield.learn.shapes import spanning_tree
from marfield.learn.validation import Fitter, cross_validate
from marfield.tree.model import whole_number

_FOLD_TOLERANCE = 1e-3
_WORKING_MATRICES = 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SparseLowRank(PrecisionModel):
    """A sparse graph plus hidden factors: ``(x - mean) / scale`` has precision S - L.

    The edges join columns, and their weights are partial correlations given the factors.

    Attributes
    ----------
    sparse : (p, p) floats
        S, whose zeros are exact.
    loadings : (p, rank) floats
        V, with ``L = V V'``. The strongest factor comes first.
    mean, scale : (p,) floats
        Those of the samples, or 0 and 1 if a matrix was given.
    alpha, beta : float
        The penalties. `beta` is infinite for the graphical lasso.
    objective, violation : float
        The penalised objective, and the largest error in an optimality condition.
    validation : DataFrame or None
        The penalties that cross-validation tried, with the held-out log-likelihood per row.
    """

    sparse: Floats
    loadings: Floats
    alpha: float
    beta: float
    objective: float
    violation: float
    validation: Any = None

    @cached_property
    def low_rank(self) -> Floats:
        """L, with shape (p, p)."""
        return read_only(self.loadings @ self.loadings.T)

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[1])

    @property
    def hidden_count(self) -> int:
        return self.rank

    @property
    def parameter_count(self) -> int:
        factors = self.loadings.size - self.rank * (self.rank - 1) // 2
        return 2 * len(self.columns) + self._links()[0].size + factors

    @property
    def _drawn(self) -> int:
        return len(self.columns)

    def _joint(self) -> Floats:
        return np.block([[self.sparse, -self.loadings], [-self.loadings.T, np.eye(self.rank)]])

    def _links(self) -> tuple[Ints, Ints, Floats]:
        first, second = np.nonzero(np.triu(self.sparse, 1))
        return first, second, self._partial_correlations()[first, second]

    def _layout(self) -> drawing.Layout:
        return drawing.ring(spanning_tree(self._partial_correlations()))

    def _partial_correlations(self) -> Floats:
        root = np.sqrt(self.sparse.diagonal())
        return np.asarray(-self.sparse / np.outer(root, root))


def sparse_low_rank(
    correlation: Any,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = 2000,
    folds: int = 5,
    rng: Seed = 0,
    workers: int | None = None,
) -> SparseLowRank:
    """Split a precision into a sparse graph S and a few hidden factors L.

    Minimises ``tr(C (S - L)) - logdet(S - L) + alpha sum_{i != j} |S_ij| + beta tr(L)`` over
    positive semidefinite L (Chandrasekaran, Parrilo & Willsky 2012). The split is identifiable
    only if each factor touches many columns.

    Parameters
    ----------
    correlation : (p, p) or (n, p) array or DataFrame
        C, which may be singular, and may be a covariance. A table that is not a symmetric
        square holds samples, with NaN for gaps, and C is their correlation matrix.
    alpha, beta : float, optional
        More `alpha` gives fewer edges, and more `beta` fewer factors. Those left out are
        chosen by cross-validation, which needs samples.
    tolerance : float
        The largest error allowed in an optimality condition, on the scale of correlations.
    folds, rng
        The number of folds, and the seed that deals the rows into them.

    Examples
    --------
    >>> import marfield as mf, numpy as np
    >>> correlation = np.full((20, 20), 0.5) + 0.5 * np.eye(20)
    >>> correlation[0, 1] = correlation[1, 0] = 0.8
    >>> fit = mf.learn.sparse_low_rank(correlation, alpha=0.1, beta=0.5)
    >>> fit.rank, fit.edges
    (1, [(0, 1)])
    """
    given = {
        "alpha": None if alpha is None else checked_number("alpha", alpha, zero=True),
        "beta": None if beta is None else checked_number("beta", beta, infinite=True),
    }
    tolerance = positive("tolerance", tolerance)
    max_iterations = whole_number("max_iterations", max_iterations)
    correlation = as_frame(correlation)
    size = correlation.shape[1]
    require_memory(8 * _WORKING_MATRICES * size**2, f"Learning on {size:,} columns")
    with dense_threads(size, workers):
        if is_matrix(correlation):
            moments = Moments.of_matrix(correlation, "correlation")
            matrix = moments.correlation * np.outer(moments.scale, moments.scale)
            scale = np.ones_like(moments.scale)
        else:
            moments = Moments.given(correlation, None, None)
            matrix, scale = moments.consistent, moments.scale
    if alpha == 0 and not is_definite(matrix - 1e-12 * np.diag(matrix.diagonal())):
        raise np.linalg.LinAlgError(
            "The correlation matrix is singular, as it is with fewer samples than columns. "
            "It needs a positive alpha."
        )

    penalties = {name: value for name, value in given.items() if value is not None}
    validation = None

    def solve(matrix: Floats, penalties: dict[str, float], tolerance: float) -> Split:
        return decompose(matrix, penalties["alpha"], penalties["beta"], tolerance, max_iterations)

    if len(penalties) < len(given):

        def prepare(training: Moments) -> Fitter:
            def fit(**tried: float) -> Floats:
                split = solve(training.consistent, penalties | tried, _FOLD_TOLERANCE)
                return np.asarray(split.sparse - split.loadings @ split.loadings.T)

            return fit

        # The sampling errors of the largest entry, and of the largest eigenvalue.
        count = moments.count or 1
        usual = {"alpha": math.sqrt(math.log(size) / count), "beta": 2 * math.sqrt(size / count)}
        start = {name: usual[name] for name in given if name not in penalties}
        chosen, validation = cross_validate(moments, prepare, start, 1.4, folds, rng, workers)
        penalties = penalties | chosen
    with dense_threads(size, workers):
        split = solve(matrix, penalties, tolerance)
    return SparseLowRank(
        columns=moments.names,
        mean=moments.mean,
        scale=scale,
        validation=validation,
        alpha=penalties["alpha"],
        beta=penalties["beta"],
        **vars(split),
    )


def graphical_lasso(
    correlation: Any, *, alpha: float | None = None, **options: Any
) -> SparseLowRank:
    """Learn a sparse precision: `sparse_low_rank` without factors. The `options` are its own."""
    return sparse_low_rank(correlation, alpha=alpha, beta=math.inf, **options)
