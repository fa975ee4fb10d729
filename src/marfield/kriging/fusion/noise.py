"""The noise of one source, given the covariance and the sources whose noise is known."""

import numpy as np
from scipy import linalg

from marfield._core.arrays import Floats, Ints
from marfield._core.threads import run_all
from marfield.covariance.averages import between
from marfield.covariance.base import Covariance
from marfield.domain.levels import scattered_levels
from marfield.domain.links import search_tree
from marfield.kriging.areas.nodes import Nodes
from marfield.kriging.fusion.groups import spread_evenly

_HALVINGS = 6  # Areas keep 64 nodes.
_OWN_DATA, _OWN_NODES, _OTHER_DATA, _OTHER_NODES = 32, 400, 400, 1200  # In one group.
_SCORED, _MOST_GROUPS = 2000, 64
_SHARES = np.geomspace(1e-9, 30, 700)  # Of the data's variance: the noises that are tried.


def source_noise(
    covariance: Covariance, data: Nodes, columns: Floats, noise: Floats, own: Ints, workers: int
) -> float:
    """Estimate the noise variance of the data `own`. Those whose `noise` is not NaN help.

    Groups of them are predicted from the helpers around them, and what the covariance leaves
    unexplained is noise. The estimate is the posterior median under a flat prior on the
    deviation, since the likeliest noise of a few data is often zero.
    """
    centres, helpers = data.centres(), np.flatnonzero(~np.isnan(noise))
    tree = search_tree(centres[helpers]) if helpers.size else None

    def whitened(group: Ints) -> tuple[Floats, Floats, Floats]:
        """Return independent combinations of the group, their variances, and the helpers' gram."""
        nodes, given = data.take(group).thinned(_HALVINGS), helpers[:0]
        if tree is not None:
            ranks = np.arange(min(_OTHER_DATA // len(nodes.points) + 1, helpers.size)) + 1
            near = tree.query(nodes.points, ranks)[1].T.ravel()
            given = helpers[near[np.sort(np.unique(near, return_index=True)[1])]][:_OTHER_DATA]
            cost = np.minimum(data.counts[given], 1 << _HALVINGS).cumsum()
            given = given[cost <= _OTHER_NODES]
            nodes = Nodes.joined([data.take(given).thinned(_HALVINGS), nodes])
        weights = nodes.matrix(np.arange(len(nodes.points)), len(nodes.points))
        matrix, size = between(covariance, nodes.points, weights, weights), given.size
        diagonal = np.maximum(noise[given], 1e-9 * matrix.diagonal()[:size])
        root = linalg.cholesky(matrix[:size, :size] + np.diag(diagonal), lower=True)
        cross, white = (
            linalg.solve_triangular(root, block, lower=True)
            for block in (matrix[:size, size:], columns[given])
        )
        variance, directions = linalg.eigh(matrix[size:, size:] - cross.T @ cross)
        return directions.T @ (columns[group] - cross.T @ white), variance.clip(0), white.T @ white

    groups = _groups(centres, own, float(np.minimum(data.counts[own], 1 << _HALVINGS).mean()))
    combinations, variances, grams = zip(*run_all(whitened, groups, workers), strict=True)
    rows, variance = np.vstack(combinations), np.concatenate(variances)
    tried = _SHARES * max(np.mean(columns[own, 0] ** 2), variance.mean(), 1e-290)
    total = variance + tried[:, None]
    products = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
    gram = sum(grams) + ((1 / total) @ products).reshape(tried.size, *grams[0].shape)
    # The trend is integrated out, under a prior that is all but flat.
    terms = gram[:, 1:, 1:] + np.eye(len(gram[0]) - 1) * (1e-6 / tried[-1])
    terms *= 1 + 1e-12 * np.eye(terms.shape[1])
    explained = gram[:, :1, 1:] @ np.linalg.solve(terms, gram[:, 1:, :1])
    deviance = np.log(total).sum(axis=1) + np.linalg.slogdet(terms)[1]
    deviance += gram[:, 0, 0] - explained[:, 0, 0]
    mass = np.exp((deviance.min() - deviance) / 2) * np.sqrt(tried)
    return float(np.exp(np.interp(mass.sum() / 2, mass.cumsum() - mass / 2, np.log(tried))))


def _groups(centres: Floats, own: Ints, nodes_each: float) -> list[Ints]:
    """Return runs of data along a space-filling curve, spread over the source."""
    ordered = own[scattered_levels(centres[own]).curve]
    size = min(_OWN_DATA, int(_OWN_NODES / nodes_each))
    firsts = spread_evenly(np.arange(0, own.size, size), min(_SCORED // size, _MOST_GROUPS))
    return [ordered[first : first + size] for first in firsts]
