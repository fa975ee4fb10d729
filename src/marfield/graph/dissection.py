"""Nested dissection of a graph: by straight cuts on a grid, and otherwise by METIS."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marfield._core.arrays import Ints
from marfield._core.jit import helper, kernel
from marfield.graph.fronts import Fronts, SeparatorTree
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Index, Matrix, Rows, entries_in, entry_rows
from marfield.graph.supernodes import group_variables

Keys = NDArray[np.int32]

_LEAF = 32
_ONE_FRONT = 128  # Up to this many variables, a dense factor is the quickest.
_METIS_COST = 1e6  # Operations per variable, past which METIS may repay its own time.
_SAMPLED_ROWS = 60


def dissect(model: GraphModel) -> Fronts:
    rows, size = Rows.of(model.J), model.size
    if size <= _ONE_FRONT:
        return Fronts.of(rows, SeparatorTree(np.arange(size), np.array([size]), np.array([-1])))
    plans = []
    if model.shape is not None:
        plans.append(Fronts.of(rows, _cut_grid(model.J, model.cells())))
    if not plans or plans[0].operations > _METIS_COST * size:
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


def _cut_grid(matrix: Matrix, cells: Ints) -> SeparatorTree:
    size = matrix.shape[0]
    cells = cells[np.ptp(cells, axis=1) > 0] if cells.any() else cells[:1]
    directions = _thinnest_directions(matrix, cells)
    keys = np.empty((size, len(directions), 2), dtype=np.int32)
    _project(Rows.of(matrix), cells, directions, keys)
    extent = int((np.abs(directions) @ cells.max(axis=1)).max()) + 1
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


def _thinnest_directions(matrix: Matrix, cells: Ints) -> Ints:
    """Choose the normals of cuts. A five-point stencil's diagonal cuts hold fewer nodes."""
    axes = len(cells)
    normals = np.eye(axes, dtype=np.int64)
    if axes <= 3:
        normals = np.array(
            [n for n in itertools.product((0, 1, -1), repeat=axes) if n > (0,) * axes]
        )
    # Multiples of the golden ratio spread evenly, whatever the grid's sides.
    sampled = (np.arange(_SAMPLED_ROWS) * 0.6180339887 % 1 * matrix.shape[0]).astype(np.int64)
    row, column, _ = entries_in(matrix, sampled)
    reach = np.zeros((_SAMPLED_ROWS, len(normals)), dtype=np.int64)
    np.maximum.at(reach, row, (normals @ (cells[:, column] - cells[:, sampled[row]])).T)
    thickness = np.sort(reach, axis=0)[2 * _SAMPLED_ROWS // 3] / np.linalg.norm(normals, axis=1)
    spanning = (normals[thickness <= limit * 1.01] for limit in np.sort(thickness))
    return np.asarray(next(each for each in spanning if np.linalg.matrix_rank(each) == axes))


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
