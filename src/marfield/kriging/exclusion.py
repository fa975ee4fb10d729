"""Which cells of a raster take part in a fill."""

import numpy as np
from scipy.spatial import KDTree

from marfield._core.arrays import Bools
from marfield.domain.grid import Grid
from marfield.domain.sphere import on_sphere

# Clouds move, so a cell that so many layers all lack is land, sea or outside the survey.
LONG_STACK = 10


def always_missing(observed: Bools) -> Bools:
    """Mark the cells that a long stack, shape (layer, ...), never observes."""
    layers_with_data = observed.reshape(len(observed), -1).any(axis=1).sum()
    return np.asarray(~observed.any(axis=0) & (layers_with_data >= LONG_STACK))


def within_reach(grid: Grid, observed: Bools, max_distance: float) -> Bools:
    """Mark the cells no farther than `max_distance` from an observed one."""
    points = on_sphere(grid.coords()) if grid.geographic else grid.coords()
    points = points.reshape(*grid.shape, -1)
    # The margin keeps a cell at exactly that distance, whatever the rounding.
    distance, _ = KDTree(points[observed], balanced_tree=False).query(
        points[~observed], distance_upper_bound=max_distance * (1 + 1e-9)
    )
    reached = observed.copy()
    reached[~observed] = np.isfinite(distance)
    return reached
