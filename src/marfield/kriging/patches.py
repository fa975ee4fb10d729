"""A small part of the data that still has both near and far pairs, for a quick fit."""

import numpy as np
from scipy.spatial import KDTree

from marfield.kriging.problem import Problem

_PATCHES, _PATCH = 40, 20


def in_patches(problem: Problem) -> Problem:
    """Keep the data nearest to a few random ones, and no targets."""
    count = problem.values.size
    if count > _PATCHES * _PATCH:
        points = problem.sites.points[problem.datum_site]
        centres = np.random.default_rng(0).choice(count, _PATCHES, replace=False)
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        problem = problem.with_data(np.unique(tree.query(points[centres], _PATCH)[1]))
    return problem.without_targets()
