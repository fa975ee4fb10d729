"""Orders from coarse to fine, in which every prefix covers the region evenly.

A point's *spacing* is the size of the cells at the level where it first appears: about its
distance to the coarser points.
"""

from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.jit import kernel

_HALVINGS_PER_AXIS = 48  # Cells smaller than this are below the coordinates' precision.


def lattice_spacing(cells: Ints, steps: Floats) -> Floats:
    """Return the spacing of cells (n, d) of a lattice whose steps are powers of two.

    Each level halves the count, along whichever axes are then the finest. Where two axes are
    equally fine, a chequerboard comes first, which keeps the level isotropic.
    """
    strides, sizes = np.ones(len(steps), dtype=np.int64), steps.copy()
    extent = cells.max(axis=0)
    spacing = np.empty(len(cells))
    remaining = np.arange(len(cells))
    while (strides <= extent).any():
        finest = np.flatnonzero(sizes == sizes.min())
        size = float(np.sqrt(sizes.min() * sizes.max()))
        odd = sum((cells[remaining, axis] & strides[axis] != 0).view(np.int8) for axis in finest)
        spacing[remaining] = np.where(odd & 1, size, size * np.sqrt(2))
        remaining = remaining[odd == 0]
        strides[finest] *= 2
        sizes[finest] *= 2
    spacing[remaining] = sizes.max()
    return spacing


class Levels(NamedTuple):
    level: Ints  # Zero is the coarsest.
    spacing: Floats
    curve: Ints  # The points along a space-filling curve.


def scattered_levels(points: Floats, passive: Bools | None = None) -> Levels:
    """Rank any points (n, d) from coarse to fine.

    Cells are halved axis by axis. Each that no coarser point represents takes the point nearest
    to its centre. `passive` points represent none, and have the level -1.
    """
    count, dimension = points.shape
    side = float(np.ptp(points, axis=0).max()) or 1.0
    rows = np.column_stack([(points - points.min(axis=0)) / side, np.arange(count)])
    depth = _HALVINGS_PER_AXIS * dimension
    level = np.full(count, depth)
    passive = np.zeros(count, dtype=np.bool_) if passive is None else passive
    stack = np.empty((depth + 1, 4), dtype=np.int64)
    _pick(rows, passive, stack, np.empty((depth + 1, dimension)), level)
    level[passive] = -1
    sizes = side * 2.0 ** (-np.arange(depth + 1) / dimension)
    return Levels(level, sizes[level], rows[:, -1].astype(np.int64))


@kernel
def _pick(rows: Floats, passive: Bools, stack: Ints, centres: Floats, level: Ints) -> None:
    """`rows` holds coordinates in the unit cube, then the point's number. It is reordered."""
    dimension = centres.shape[1]
    for axis in range(dimension):
        centres[0, axis] = 0.5
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, len(rows), 0, -1
    top = 0
    while top >= 0:
        start, stop, depth, chosen = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        if chosen < 0 and start < stop:
            least = np.inf
            for i in range(start, stop):
                distance = 0.0
                for axis in range(dimension):
                    distance += (rows[i, axis] - centres[top, axis]) ** 2
                if distance < least and not passive[int(rows[i, dimension])]:
                    least, chosen = distance, int(rows[i, dimension])
            if chosen >= 0:
                level[chosen] = depth
        if chosen < 0 or stop - start <= 2 or depth + 1 == len(stack):
            for i in range(start, stop):
                point = int(rows[i, dimension])
                level[point] = min(level[point], depth + 1)
            top -= 1
            continue

        axis = depth % dimension
        middle, cut, chosen_is_low = start, centres[top, axis], False
        for i in range(start, stop):
            is_low = rows[i, axis] < cut
            chosen_is_low |= is_low & (rows[i, dimension] == chosen)
            for k in range(dimension + 1):
                rows[i, k], rows[middle, k] = rows[middle, k], rows[i, k]
            middle += is_low
        for k in range(dimension):
            centres[top + 1, k] = centres[top, k]
        shift = 0.25 / (1 << (depth // dimension))
        centres[top, axis] += shift
        centres[top + 1, axis] -= shift
        stack[top, 0], stack[top, 2], stack[top, 3] = middle, depth + 1, chosen
        stack[top + 1, 0], stack[top + 1, 1], stack[top + 1, 2] = start, middle, depth + 1
        stack[top + 1, 3] = -1
        if chosen_is_low:
            stack[top, 3], stack[top + 1, 3] = -1, chosen
        top += 1
