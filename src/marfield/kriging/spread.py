"""A variance that changes over the map.

Scaling a covariance changes no kriging weight. So where the scale varies slowly the mean stays as
it is, and the errors take the local scale. That scale is itself kriged, as the logarithm of the
mean square of the standardised leave-one-out errors in small groups of data.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.spatial import cKDTree

from marfield._core.arrays import Floats, Ints
from marfield.covariance.radial import typical_metric
from marfield.kriging.fitting.choice import choose_model
from marfield.kriging.model import FieldModel
from marfield.kriging.patches import in_patches
from marfield.kriging.predict import leave_one_out, predict
from marfield.kriging.problem import Problem
from marfield.solvers.routes import EXACT_DATA

_LEAST_DATA = 30
_GROUP = 8  # The most data in a group, unless there would be too many groups.
_MOST_GROUPS, _MOST_DENSE_GROUPS = 8000, 400
_LEAST_SQUARE = 1e-4  # Of the mean square. Level ground must not get error bars of zero.
_TOLERANCE = 0.3  # An error bar's own error bar needs no precision.


@dataclass(frozen=True, eq=False)
class Spread:
    """Factors on standard deviations. Each of those at the data is blind to its own datum."""

    at_targets: Floats
    at_data: Floats


def local_spread(
    problem: Problem, model: FieldModel, tolerance: float, workers: int | None
) -> Spread:
    """Estimate how much larger than on average the errors are, at each datum and target."""
    count = problem.values.size
    if count < _LEAST_DATA:
        raise ValueError(f"A local variance needs at least {_LEAST_DATA} data; got {count}.")
    error, std = leave_one_out(problem, model, tolerance=tolerance, workers=workers)
    telling = np.flatnonzero(std > 0)  # It is NaN for a datum that the trend cannot do without.
    squares = (error[telling] / std[telling]) ** 2
    if telling.size < _LEAST_DATA or not squares.any():
        return Spread(np.ones(problem.target_site.size), np.ones(count))

    points = problem.sites.points[problem.datum_site[telling]]
    metric = typical_metric(problem.on_sites(model.covariance, "none"), points.shape[1])
    group, central = _groups(points @ metric.T)
    sizes = np.bincount(group)
    mean_squares = np.maximum(np.bincount(group, squares) / sizes, _LEAST_SQUARE * squares.mean())
    logs = np.log(mean_squares) - special.digamma(sizes / 2) + np.log(sizes / 2)
    groups = replace(
        problem.with_data(telling[central]),
        values=logs,
        covariates=np.empty((logs.size, 0)),
        target_covariates=problem.target_covariates[:, :0],
    )
    rough = choose_model(
        [in_patches(groups)], family="exponential", trend="constant", workers=workers
    )
    # Neighbours' errors are correlated, so a group is noisier than a chi-squared variable.
    chance = special.polygamma(1, sizes / 2)
    noise = chance * max(float(np.mean(rough.noise_variance)) / chance.mean(), 1.0)
    rough = replace(rough, noise_variance=noise)

    miss, doubt = leave_one_out(groups, rough, tolerance=_TOLERANCE, workers=workers)
    blind = np.exp(logs - miss + np.maximum(doubt**2 - noise, 0) / 2)[group]
    # Only the proportions count. The model's own variance also answers for the wide gaps, of which
    # leaving one out says nothing.
    level = np.mean(squares / blind) / squares.mean()
    at_data = np.ones(count)
    at_data[telling] = np.sqrt(level * blind)
    if not problem.target_site.size:
        return Spread(np.ones(0), at_data)
    kriged = predict(groups, rough, tolerance=_TOLERANCE, workers=workers)
    return Spread(np.sqrt(level * np.exp(kriged.mean + kriged.std**2 / 2)), at_data)


def _groups(points: Floats) -> tuple[Ints, Ints]:
    """Return the leaf of a k-d tree that holds each point, and each leaf's most central point."""
    count = len(points)
    # Few data are kriged by dense algebra, which is slow with many targets.
    most = _MOST_GROUPS if count > _GROUP * EXACT_DATA else _MOST_DENSE_GROUPS
    tree = cKDTree(points, leafsize=max(_GROUP, count // most))
    starts, pending = [], [tree.tree]
    while pending:
        node = pending.pop()
        if node.lesser is None:
            starts.append(node.start_idx)
        else:
            pending += [node.greater, node.lesser]
    sizes, ordered = np.diff([*starts, count]), points[tree.indices]
    leaf = np.repeat(np.arange(sizes.size), sizes)
    apart = ordered - (np.add.reduceat(ordered, starts) / sizes[:, None])[leaf]
    group = np.empty(count, dtype=np.int64)
    group[tree.indices] = leaf
    return group, tree.indices[np.lexsort([np.vecdot(apart, apart), leaf])[starts]]
