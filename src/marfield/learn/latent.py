"""Latent trees: the search over thresholds, and the fit of the tree that wins it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from scipy.sparse.csgraph import dijkstra

from marfield._core.arrays import Floats, Ints, Seed
from marfield._core.threads import run_all
from marfield.covariance.base import positive
from marfield.learn import discrete_tree
from marfield.learn.counts import Counts, distances_from
from marfield.learn.discrete_tree import CategoricalTree
from marfield.learn.gaussian_tree import GaussianTree, TreeFit
from marfield.learn.grouping import Skeleton, Thresholds, group
from marfield.learn.moments import Moments
from marfield.learn.samples import checked_number
from marfield.learn.shapes import adjacency, correlation_signs, rooted, spanning_tree
from marfield.learn.spanning import MOST_ITERATIONS, TOLERANCE, statistics
from marfield.tree.discrete import DiscreteTree
from marfield.tree.model import whole_number

_EXACT = 1e-6
_SHORTEST = -math.log(0.9)
_EPSILONS = (0.2, 0.008, 0.02, 0.05, 0.1, 0.4, 0.8)
_NOISES = (0.12, 0.06, 0.25, 0.5)  # The error of a distance tau is about exp(tau) / sqrt(n).
_SHORTESTS = (_SHORTEST, 0.04, 0.01)
_HOPE = 2  # A trial ends when so many times its last gain would not give it the lead.
_GAUSSIAN_TRIAL_STEPS, _DISCRETE_TRIAL_STEPS = 4, 9  # Of EM, to score a candidate.


def latent_tree(
    samples: Any = None,
    *,
    covariance: Any = None,
    sample_count: int | None = None,
    discrete: bool | None = None,
    method: Literal["clgrouping", "recursive"] = "clgrouping",
    epsilon: float | None = None,
    tau: float | None = None,
    shortest: float | None = None,
    em: bool = True,
    restarts: int = 2,
    pseudocount: float = 0.5,
    tolerance: float = TOLERANCE,
    max_iterations: int = MOST_ITERATIONS,
    rng: Seed = 0,
    workers: int | None = None,
) -> GaussianTree | CategoricalTree:
    """Learn a tree with hidden nodes, each of which has at least three neighbours.

    The method is that of Choi, Tan, Anandkumar & Willsky (2011). Thresholds that are left out
    are chosen by BIC. If all three are, the Chow-Liu tree competes too.

    Parameters
    ----------
    samples, discrete, pseudocount
        As for `chow_liu`.
    covariance, sample_count
        In place of Gaussian samples. Without a count, the covariance is taken to be exact.
    method : "clgrouping" or "recursive"
        Recursive grouping works on all columns at once. CLGrouping applies it to the
        neighbourhoods of a spanning tree, which is faster and usually more accurate.
    epsilon : float, optional
        Two nodes are relatives if their distances to the others differ by a constant, to
        within this. A distance is ``-log |correlation|``, or its discrete counterpart.
    tau : float, optional
        Longer distances are too noisy to use.
    shortest : float, optional
        Shorter edges at hidden nodes are contracted. ``-log 0.9`` if the other two are given.
    em : bool
        Fit the parameters by maximum likelihood. Otherwise they come from the distances, or
        for a discrete tree from the few steps of EM that score it.
    restarts, rng
        Further runs of EM from random starts, for a discrete tree. The best run is kept.
    tolerance, max_iterations
        EM stops when an iteration adds less than `tolerance` to the log-likelihood of an entry.

    Examples
    --------
    >>> import marfield as mf, numpy as np
    >>> noise = np.random.default_rng(0).standard_normal((2000, 5))
    >>> mf.learn.latent_tree(noise[:, :4] + noise[:, 4:]).edges
    [(0, 4), (1, 4), (2, 4), (3, 4)]
    """
    if method not in ("clgrouping", "recursive"):
        raise ValueError(f"method must be 'clgrouping' or 'recursive'; got {method!r}.")
    given = (
        None if epsilon is None else positive("epsilon", epsilon),
        None if tau is None else checked_number("tau", tau, infinite=True),
        None if shortest is None else checked_number("shortest", shortest, zero=True),
    )
    pseudocount = checked_number("pseudocount", pseudocount, zero=True)
    limits = positive("tolerance", tolerance), whole_number("max_iterations", max_iterations)
    restarts = whole_number("restarts", restarts, 0)
    found = statistics(samples, covariance, sample_count, discrete, workers)
    if isinstance(found, Counts):
        learner = _DiscreteLearner(found, pseudocount, workers)
        model = learner.search(method, given)
        if em:
            model = learner.converge(model, restarts, *limits, np.random.default_rng(rng))
        return discrete_tree.categorical_tree(found, model)
    fit = _gaussian_search(found, method, given, em, workers)
    return (fit.converge(*limits) if em else fit).tree()


class _Contest[Fit]:
    """Keeps the tree with the best BIC. The judge yields a BIC and a fit for each EM step."""

    winner: Fit

    def __init__(self, judge: Callable[[Skeleton], Iterator[tuple[float, Fit]]]) -> None:
        self._judge, self._best = judge, -np.inf
        self._seen: set[bytes] = set()

    def enter(self, skeleton: Skeleton) -> bool:
        """Tell whether this tree takes the lead."""
        if (key := skeleton.ends.tobytes()) in self._seen:
            return False
        self._seen.add(key)
        before, leads = -np.inf, False
        for bic, fit in self._judge(skeleton):
            if bic > self._best or not hasattr(self, "winner"):
                self._best, self.winner, leads = bic, fit, True
            elif bic + _HOPE * (bic - before) < self._best:
                break
            before = bic
        return leads


_Given = tuple[float | None, float | None, float | None]


def _search[Fit](
    distance: Floats,
    spanning: Ints | None,
    observed_tree: Ints,
    given: _Given,
    count: int | None,
    judge: Callable[[Skeleton], Iterator[tuple[float, Fit]]],
    workers: int | None,
) -> Fit:
    """Return the best candidate, varying one threshold at a time."""
    epsilon, tau, shortest = given
    if count is None:
        loose = epsilon is not None
        exact = Thresholds(_EXACT, np.inf, _SHORTEST if loose else _EXACT)
        usual: list[tuple[float, ...]] = [(each,) for each in exact]
    else:
        taus = tuple(max(math.log(noise * math.sqrt(count)), noise) for noise in _NOISES)
        usual = [_EPSILONS, taus, _SHORTESTS if None in (epsilon, tau) else _SHORTESTS[:1]]
    options = [each if own is None else (own,) for own, each in zip(given, usual, strict=True)]
    best = Thresholds(*(each[0] for each in options))
    tried: set[Thresholds] = set()
    contest = _Contest(judge)
    for name, values in zip(Thresholds._fields, options, strict=True):
        new = [best._replace(**{name: value}) for value in values]
        if name == "epsilon" and epsilon is None and shortest is None:
            # A small slack is for finding short edges, which must then survive.
            new = [each._replace(shortest=min(each.shortest, each.epsilon)) for each in new]
        new = [each for each in new if each not in tried]
        skeletons = run_all(lambda thresholds: group(distance, spanning, thresholds), new, workers)
        for thresholds, skeleton in zip(new, skeletons, strict=True):
            tried.add(thresholds)
            best = thresholds if contest.enter(skeleton) else best
    if count is not None and given == (None, None, None):
        below = np.flatnonzero(observed_tree >= 0)
        above = observed_tree[below]
        contest.enter(Skeleton(np.stack([below, above], axis=1), distance[below, above]))
    return contest.winner


def _gaussian_search(
    moments: Moments, method: str, given: _Given, em: bool, workers: int | None
) -> TreeFit:
    size, count = len(moments.names), moments.count
    distance, spanning = distances_from(moments.correlation), spanning_tree(moments.correlation)
    signs = correlation_signs(moments.correlation, spanning)  # The distances lose them.

    def judge(skeleton: Skeleton) -> Iterator[tuple[float, TreeFit]]:
        first, second = skeleton.ends.T
        parent = rooted(first, second)
        sign = np.append(signs, np.ones(parent.size - size))
        correlation = np.zeros(parent.size)
        below = np.where(parent[first] == second, first, second)
        correlation[below] = sign[first] * sign[second] * np.exp(-skeleton.lengths)
        fit = TreeFit(moments, parent, correlation, workers)
        if count is None:
            yield 0.0, fit
        else:
            for score in [fit.advance] * _GAUSSIAN_TRIAL_STEPS if em else [fit.score]:
                yield count * score() - parent.size / 2 * math.log(count), fit

    start = spanning if method == "clgrouping" else None
    return _search(distance, start, spanning, given, count, judge, workers)


class _DiscreteLearner:
    def __init__(self, counts: Counts, pseudocount: float, workers: int | None) -> None:
        self.counts, self.pseudocount, self.workers = counts, pseudocount, workers
        self.evidence = discrete_tree.evidence_of(counts)

    def search(self, method: str, given: _Given) -> DiscreteTree:
        distance, rows = self.counts.distances(), len(self.counts.codes)
        start = spanning_tree(np.exp(-distance)) if method == "clgrouping" else None
        observed_tree = spanning_tree(self.counts.information)
        return _search(distance, start, observed_tree, given, rows, self._judge, self.workers)

    def converge(
        self,
        start: DiscreteTree,
        restarts: int,
        tolerance: float,
        max_iterations: int,
        rng: np.random.Generator,
    ) -> DiscreteTree:
        """Run EM from `start` and from shaken copies of it, and keep the best."""
        starts = [start]
        for _ in range(restarts if start.size > len(self.counts.names) else 0):
            tables = np.sqrt(start.transition) * rng.gamma(4.0, size=start.transition.shape)
            tables /= tables.sum(axis=2, keepdims=True)
            starts.append(DiscreteTree(start.parent, start.prior, tables))
        # The tree's own tolerance is a share of the log-likelihood.
        share = tolerance * self.counts.codes.size / -self._log_likelihood(start)
        fits = [
            each.fit(
                self.evidence,
                pseudocount=self.pseudocount,
                tolerance=share,
                max_iterations=max_iterations,
                workers=self.workers,
            )
            for each in starts
        ]
        return max(fits, key=self._log_likelihood)

    def _log_likelihood(self, tree: DiscreteTree) -> float:
        densities = tree.log_likelihood(self.evidence, workers=self.workers)
        return float(densities @ self.evidence.weights)

    def _judge(self, skeleton: Skeleton) -> Iterator[tuple[float, DiscreteTree]]:
        first, second = skeleton.ends.T
        parent, columns = rooted(first, second), np.arange(len(self.counts.names))
        graph = adjacency(first, second, skeleton.lengths.clip(1e-12))
        nearest = dijkstra(graph, False, columns, return_predecessors=True, min_only=True)[2]
        tree = discrete_tree.counted_tree(self.counts, parent, nearest, self.pseudocount)
        parameters = discrete_tree.parameter_count(parent, self.counts.sizes[nearest])
        penalty = parameters / 2 * math.log(len(self.counts.codes))
        for _ in range(_DISCRETE_TRIAL_STEPS):
            posterior = tree.infer(self.evidence, marginals=False, workers=self.workers)
            tree = tree.updated(posterior, self.pseudocount)
            yield posterior.total_log_likelihood - penalty, tree
