"""The trend from thinned data, which mostly tell the map as much about it as all the data do."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marfield.kriging.large.parts import Data, Places
from marfield.kriging.large.plan import Field, FittedTrend
from marfield.kriging.system import System
from marfield.kriging.trend import Trend
from marfield.solvers.interface import Moments, Prior
from marfield.solvers.routes import EXACT_DATA, choose_solver, with_least_noise

_SIZES = EXACT_DATA * 4 ** np.arange(4) // 4
MOST_DATA = int(_SIZES[-1])
_TARGETS = 600
_ERROR = 0.4  # What thinning may cost the mean, as a share of the tolerance.


class CoarseTrend(NamedTuple):
    trend: FittedTrend
    prior: Prior
    is_enough: bool
    log_likelihood: float | None  # If nothing was left out.


def coarse_trend(
    field: Field, data: Data, count: int, targets: Places, workers: int
) -> CoarseTrend:
    """Use ever more of `data`, which run from coarse to fine, until the targets stop gaining."""
    tolerance, targets = field.job.method.tolerance, targets[:: len(targets) // _TARGETS + 1]
    with field.job.about(field.layer):
        basis = Trend.of(field.problem(data, targets)[0], field.model.trend)
        at_targets, (columns, rough_weights) = basis.at_targets(), basis.columns()
        rougher = None
        for size in np.unique(np.minimum(_SIZES[int(count <= EXACT_DATA) :], len(columns))):
            some = data.take(np.arange(size))
            problem = field.problem(some, targets)[0]
            system = field.system(problem, some, columns[:size])
            moments, prior = _moments(system, tolerance, workers)
            weights, root, log_likelihood = system.regress(moments.gram, moments.log_determinant)
            is_enough = size == count or not root.size
            if rougher is not None and not is_enough:
                # All the other data gain at most half of what the last step did. Among all of
                # them, a target leans on the trend less than it does here.
                unexplained = at_targets - moments.means[problem.target_site, 1:]
                before, now = (np.sum((unexplained @ r) ** 2, axis=1) for r in (rougher, root))
                variance = moments.variances[problem.target_site] + now + 1e-8 * prior.scale
                left = np.sum((before - now) / variance) / max(2 * variance.size, 1)
                is_enough = left <= (_ERROR * tolerance) ** 2
            if is_enough:
                break
            rougher = root
    small = replace(basis, problem=field.problem(data.take(np.arange(1)), targets[:0])[0])
    trend = FittedTrend(small, rough_weights + weights, root)
    return CoarseTrend(trend, prior, bool(is_enough), log_likelihood if size == count else None)


def _moments(system: System, tolerance: float, workers: int) -> tuple[Moments, Prior]:
    def attempt(prior: Prior) -> Moments:
        solver = choose_solver(system.design, prior, tolerance, workers)
        return solver.moments(prior, system.columns)

    return with_least_noise(attempt, system.prior)
