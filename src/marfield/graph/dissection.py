"""Nested dissection of a graph: by straight cuts on a grid, and otherwise by METIS."""

import itertools
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marfield._core.arrays import Ints
from marfield._core.jit import helper, kernel
from marfield.graph.dense import MOST_DENSE, Dense
from marfield.graph.fronts import Fronts, SeparatorTree
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Index, Matrix, Rows, entry_rows
from marfield.graph.supernodes import group_variables

Keys = NDArray[np.int32]

_LEAF = 32
_METIS_COST = 1e6  # Operations per variable, past which METIS may repay its own time.
_SAMPLED_ROWS = 60


def dissect(model: GraphModel) -> Dense | Fronts:
    if model.size <= MOST_DENSE:
        return Dense(model.J)
    rows, plans = Rows.of(model.J), []
    if model.shape is not None:
        plans.append(Fronts.of(rows, _cut_grid(rows, model.cells())))
        if plans[0].operations <= _METIS_COST * model.size:
            return plans[0]
    plans.append(Fronts.of(rows, group_variables(rows, _metis_order(model.J))))
    return min(plans, key=lambda plan: plan.operations)


def metis_graph(matrix: Matrix) -> Any:
    """Return the pattern without its diagonal, as PyMetis takes it."""
    import pymetis

    row = entry_rows(matrix)
    apart = row != matrix.indices
    start = np.searchsorted(row[apart], np.arange(matrix.shape[0] + 1))
    kind = pymetis.zero_copy_dtype()
    return pymetis.CSRAdjacency(start.astype(kind), matrix.indices[apart].astype(kind))


def _metis_order(matrix: Matrix) -> Ints:
    import pymetis

    return np.array(pymetis.nested_dissection(metis_graph(matrix))[0], dtype=np.int64)


def _cut_grid(rows: Rows, cells: Ints) -> SeparatorTree:
    size, last = cells.shape[1], cells.max(axis=1)
    if not last.all():  # Axes one cell long offer no cuts.
        kept = last > 0 if last.any() else slice(1)
        cells, last = cells[kept], last[kept]
    directions = _thinnest_directions(rows, cells)
    keys = np.empty((size, len(directions), 2), dtype=np.int32)
    _project(rows, cells, directions, keys)
    extent = int((np.abs(directions) @ last).max()) + 1
    order, spare = np.arange(size, dtype=np.uint32), np.empty(size, dtype=np.uint32)
    own, parent = np.empty((2, 2 * size), dtype=np.int64)
    regions = np.zeros((256, 3 + 2 * len(directions)), dtype=np.int64)
    regions[0, :3], regions[0, 4::2] = (0, size, -1), extent
    counts = np.zeros((len(directions), extent + 1, 2), dtype=np.int32)
    count = _bisect(keys, _LEAF, order, spare, regions, counts, own, parent)
    # Fronts came parents first and right to left, which is a postorder backwards.
    above = parent[:count][::-1]
    return SeparatorTree(
        order.astype(np.int64), own[:count][::-1].copy(), np.where(above < 0, -1, count - 1 - above)
    )


def _thinnest_directions(rows: Rows, cells: Ints) -> Ints:
    """Choose the normals of cuts. A five-point stencil's diagonal cuts hold fewer nodes."""
    reach = np.zeros((len(_normals(len(cells))), _SAMPLED_ROWS), dtype=np.int64)
    _sample_reach(rows, cells, _normals(len(cells)), reach)
    reach.sort()
    return _spanning(len(cells), tuple(reach[:, 2 * _SAMPLED_ROWS // 3].tolist()))


@cache
def _normals(axes: int) -> Ints:
    if axes > 3:
        return np.eye(axes, dtype=np.int64)
    return np.array([n for n in itertools.product((0, 1, -1), repeat=axes) if n > (0,) * axes])


@lru_cache
def _spanning(axes: int, reach: tuple[int, ...]) -> Ints:
    """Return the normals of the thinnest cuts, enough of them to span the grid."""
    normals = _normals(axes)
    thickness = reach / np.linalg.norm(normals, axis=1)
    thinnest = (normals[thickness <= limit * 1.01] for limit in np.sort(thickness))
    return np.asarray(next(each for each in thinnest if np.linalg.matrix_rank(each) == axes))


@kernel
def _sample_reach(rows: Rows, cells: Ints, normals: Ints, reach: Ints) -> None:
    """Find how far some variables' neighbours lie along each normal."""
    for sample in range(reach.shape[1]):
        # Multiples of the golden ratio spread evenly, whatever the grid's sides.
        node = int(sample * 0.6180339887 % 1 * cells.shape[1])
        for index in range(rows.start[node], rows.start[node + 1]):
            other = rows.column[index]
            for side in range(normals.shape[0]):
                height = 0
                for axis in range(cells.shape[0]):
                    height += normals[side, axis] * (cells[axis, other] - cells[axis, node])
                reach[side, sample] = max(reach[side, sample], height)


@kernel
def _project(rows: Rows, cells: Ints, directions: Ints, keys: Keys) -> None:
    """Find each variable's height along each direction, and that of its highest neighbour."""
    for side in range(directions.shape[0]):
        lowest = 0
        for node in range(cells.shape[1]):
            height = 0
            for axis in range(cells.shape[0]):
                height += directions[side, axis] * cells[axis, node]
            keys[node, side, 0] = height
            lowest = min(lowest, height)
        for node in range(cells.shape[1]):
            keys[node, side, 0] -= lowest
        for node in range(cells.shape[1]):
            highest = keys[node, side, 0]
            for index in range(rows.start[node], rows.start[node + 1]):
                highest = max(highest, keys[rows.column[index], side, 0])
            keys[node, side, 1] = highest


@helper
def _best_cut(keys: Keys, order: Index, region: Ints, counts: Keys) -> tuple[int, int]:
    """Return the direction and height of the best cut, or -1. Tighten the region's bounds."""
    start, stop = region[0], region[1]
    best, best_side, best_cut = np.inf, -1, 0
    for side in range(keys.shape[1]):
        low, high = region[3 + 2 * side], region[4 + 2 * side]
        for index in range(start, stop):
            node = order[np.uint32(index)]
            counts[side, np.uint32(keys[node, side, 0]), 0] += 1
            counts[side, np.uint32(min(keys[node, side, 1], high)), 1] += 1
        under, left = 0, 0
        for height in range(low, high + 1):
            if counts[side, height, 0] > 0:
                region[4 + 2 * side] = height + 1
                if under == 0:
                    region[3 + 2 * side] = height
            under += counts[side, height, 0]
            left += counts[side, height, 1]
            counts[side, height, 0] = counts[side, height, 1] = 0
            right = stop - start - under
            if 8 * min(left, right) > left + right:
                score = (under - left + 0.5) / (left * right)
                if score < best:
                    best, best_side, best_cut = score, side, height + 1
    return best_side, best_cut


@helper
def _middle_cut(region: Ints) -> tuple[int, int]:
    """Halve the region's bounds along their longest direction."""
    side = 0
    for other in range(1, (region.size - 3) // 2):
        if (
            region[4 + 2 * other] - region[3 + 2 * other]
            > region[4 + 2 * side] - region[3 + 2 * side]
        ):
            side = other
    return side, (region[3 + 2 * side] + region[4 + 2 * side] + 1) // 2


@helper
def _partition(
    keys: Keys, side: int, cut: int, order: Index, start: int, stop: int, spare: Index
) -> tuple[int, int]:
    """Arrange a region as left part, right part, separator. Return where the first two end."""
    left, right, middle = start, start, stop
    for index in range(start, stop):
        node = order[np.uint32(index)]
        if keys[node, side, 0] >= cut:
            spare[np.uint32(right)] = node
            right += 1
        elif keys[node, side, 1] >= cut:
            middle -= 1
            spare[np.uint32(middle)] = node
        else:
            order[np.uint32(left)] = node
            left += 1
    for index in range(right - start):
        order[np.uint32(left + index)] = spare[np.uint32(start + index)]
    for index in range(middle, stop):
        order[index] = spare[stop - 1 - (index - middle)]
    return left, middle


@kernel
def _bisect(
    keys: Keys,
    leaf: int,
    order: Index,
    spare: Index,
    regions: Ints,
    counts: Keys,
    own: Ints,
    parent: Ints,
) -> int:
    """Cut regions in turn, and count the fronts.

    `regions` is a stack of (start, stop, parent, then the bounds along each direction).
    """
    depth, count = 0, 0
    while depth >= 0:
        region = regions[depth]
        start, stop, parent[count] = region[0], region[1], region[2]
        size, side, cut, left, middle = stop - start, -1, 0, start, start
        if leaf < size < order.size // 16:  # Among small regions, any even cut will do.
            side, cut = _middle_cut(region)
            left, middle = _partition(keys, side, cut, order, start, stop, spare)
        if size > leaf and 4 * min(left - start, middle - left) < size:
            side, cut = _best_cut(keys, order, region, counts)
            if side >= 0:
                left, middle = _partition(keys, side, cut, order, start, stop, spare)
        if side < 0:
            own[count] = size
            depth -= 1
        else:
            own[count] = stop - middle
            depth += 1
            for index in range(region.size):
                regions[depth, index] = region[index]
            regions[depth, 0], regions[depth, 1], regions[depth, 2] = left, middle, count
            regions[depth, 3 + 2 * side] = cut
            region[1], region[2], region[4 + 2 * side] = left, count, cut
        count += 1
    return count
