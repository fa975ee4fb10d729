"""Which cells of a raster take part in a fill."""

import numpy as np
from scipy.spatial import KDTree

from marfield._core.arrays import Bools
from marfield.domain.grid import Grid
from marfield.domain.sphere import on_sphere

# Clouds move, so a cell that so many layers all lack is land, sea or outside the survey.
LONG_STACK = 10


def always_missing(observed: Bools, level: Grid) -> Bools:
    """Mark the cells of a level that a long stack, of layers or time steps, never observes."""
    steps = observed.reshape(-1, *level.shape)
    steps_with_data = steps.reshape(len(steps), -1).any(axis=1).sum()
    return np.asarray(~steps.any(axis=0) & (steps_with_data >= LONG_STACK))


def within_reach(level: Grid, observed: Bools, max_distance: float) -> Bools:
    """Mark the cells no farther than `max_distance` from one that is observed at any time."""
    reached = np.asarray(observed.reshape(-1, *level.shape).any(axis=0))
    points = on_sphere(level.coords()) if level.geographic else level.coords()
    points = points.reshape(*level.shape, -1)
    # The margin keeps a cell at exactly that distance, whatever the rounding.
    distance, _ = KDTree(points[reached], balanced_tree=False).query(
        points[~reached], distance_upper_bound=max_distance * (1 + 1e-9)
    )
    reached[~reached] = np.isfinite(distance)
    return reached
