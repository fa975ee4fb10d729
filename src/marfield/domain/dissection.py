"""Nested dissection of a point set by graded separators.

A region is cut across its widest axis. Its separator is thin for fine points and thick for coarse
ones, so it carries the field across the cut at every scale. Among scattered points it is the
coarser end of each link that crosses; on a lattice that comes to a slab, known in closed form.
A child keeps those points of its parent's state that lie within reach of its own.
"""

from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints, offsets, ranges
from marfield._core.jit import helper, kernel
from marfield.domain.levels import Levels
from marfield.domain.links import link_points

_MEDIAN_SAMPLE = 31


class Thickness(NamedTuple):
    """How much a separator holds. Distances are in units of a point's spacing."""

    links: int  # From each scattered point to its neighbours. Zero on a lattice.
    below: float  # A lattice's slab, on each side of the cut.
    above: float
    reach: float  # From a child's box to the points that it keeps.
    sight: float  # From a separator to the kept points on which it is regressed.
    leaf_size: int
    lines: float  # About how many rows of points a separator holds, which sets the cost.


class Dissection(NamedTuple):
    """A binary tree in postorder. Node i owns the next ``own[i]`` points of `order`."""

    parent: Ints
    order: Ints
    own: Ints
    kept: Ints
    kept_position: Ints  # In the parent's state: its own points, then those it keeps.
    in_sight: Bools  # For each kept point.


def dissect_lattice(
    cells: Ints, steps: Floats, spacing: Floats, thickness: Thickness
) -> Dissection:
    """Cut at multiples of powers of two, so that regions repeat."""
    links, counted = np.empty((len(cells), 0), dtype=np.int64), np.ones(len(cells), dtype=np.bool_)
    return _run(cells, steps, spacing, links, counted, thickness)


def dissect_scattered(
    points: Floats, levels: Levels, thickness: Thickness, workers: int | None
) -> Dissection:
    """Link each point to the nearest of its own level and the coarser ones, and cut at medians."""
    # Along the curve, near points are also near in memory.
    points, level = points[levels.curve], levels.level[levels.curve]
    links, longest = link_points(points, level, thickness.links, workers)
    # A row of passive points that lay right on a cut would all join the separator.
    passive = np.flatnonzero(level < 0)
    points[passive] += 1e-10 * (longest[passive] * np.sin(passive))[:, None]
    # The margin keeps rounding from dropping the far end of a longest link.
    cut = _run(points, np.ones(points.shape[1]), longest * (1 + 1e-9), links, level >= 0, thickness)
    return cut._replace(order=levels.curve[cut.order])


def _run(
    coords: Floats | Ints,
    scale: Floats,
    spacing: Floats,
    links: Ints,
    counted: Bools,
    thickness: Thickness,
) -> Dissection:
    """Only the `counted` points add to the size of a leaf."""
    count, dimension = coords.shape
    rows: Floats = np.column_stack([coords, spacing])
    room = 16 * count + 4096
    while True:
        order, taken = np.arange(count), np.zeros(count, dtype=np.bool_)
        nodes = np.empty((room // 16, 5), dtype=np.int64)
        kept, in_sight = np.empty((2, room), dtype=np.int64), np.empty(room, dtype=np.bool_)
        stack, spare = np.empty((count + 1, 3), dtype=np.int64), np.empty_like(order)
        boxes = np.empty((2, dimension + 1))
        total = _dissect(
            rows,
            scale,
            links,
            counted,
            thickness,
            order,
            taken,
            nodes,
            kept,
            in_sight,
            stack,
            spare,
            boxes,
        )
        if total > 0:
            break
        room *= 4
    # Nodes were met root first, and later children first.
    parent, start, stop, kept_start, kept_stop = nodes[:total][::-1].T
    entries = ranges(kept_start, kept_stop - kept_start)
    return Dissection(
        np.where(parent < 0, -1, total - 1 - parent),
        order,
        stop - start,
        kept_stop - kept_start,
        kept[0, entries],
        in_sight[entries],
    )


@helper
def _bound(rows: Floats, order: Ints, start: int, stop: int, box: Floats) -> None:
    for column in range(rows.shape[1]):
        low, high = np.inf, -np.inf
        for i in range(start, stop):
            value = rows[order[i], column]
            low = value if value < low else low
            high = value if value > high else high
        box[0, column], box[1, column] = low, high


@helper
def _squared_gap(rows: Floats, point: int, scale: Floats, box: Floats) -> float:
    total = 0.0
    for axis in range(scale.size):
        value = rows[point, axis]
        total += (max(box[0, axis] - value, value - box[1, axis], 0.0) * scale[axis]) ** 2
    return total


@helper
def _is_near_wall(rows: Floats, point: int, scale: Floats, box: Floats, reach: float) -> bool:
    nearest = np.inf
    for axis in range(scale.size):
        value = rows[point, axis]
        nearest = min(nearest, min(value - box[0, axis], box[1, axis] - value) * scale[axis])
    return bool(nearest <= reach * rows[point, scale.size])


@helper
def _dyadic_cut(low: float, high: float) -> float:
    """Return the roundest binary number in the middle half of the range."""
    first, last = int(np.ceil(low + (high - low) / 4)), int(high - (high - low) / 4)
    while last > 0 and last & (last - 1) >= first:
        last &= last - 1
    return float(last)


@helper
def _median_cut(rows: Floats, order: Ints, start: int, stop: int, axis: int, sample: Ints) -> float:
    count = min(_MEDIAN_SAMPLE, stop - start)
    for i in range(count):
        point = order[start + (2 * i + 1) * (stop - start) // (2 * count)]
        while i > 0 and rows[sample[i - 1], axis] > rows[point, axis]:
            sample[i] = sample[i - 1]
            i -= 1
        sample[i] = point
    return float(rows[sample[count // 2], axis])


@helper
def _take_crossing(
    rows: Floats,
    links: Ints,
    order: Ints,
    start: int,
    stop: int,
    axis: int,
    cut: float,
    taken: Bools,
) -> None:
    for i in range(start, stop):
        point = order[i]
        offset = rows[point, axis] - cut
        if abs(offset) <= rows[point, rows.shape[1] - 1] and not taken[point]:
            for link in range(links.shape[1]):
                other = links[point, link]
                if other >= 0 and offset * (rows[other, axis] - cut) < 0:
                    taken[other] = True


@kernel
def _dissect(
    rows: Floats,
    scale: Floats,
    links: Ints,
    counted: Bools,
    thickness: Thickness,
    order: Ints,
    taken: Bools,
    nodes: Ints,
    kept: Ints,
    in_sight: Bools,
    stack: Ints,
    spare: Ints,
    box: Floats,
) -> int:
    """Return the number of nodes, or 0 if they or the kept points do not fit.

    A row of `nodes` is the parent, a range of `order` and a range of `kept`. The two rows of
    `kept` are positions in the parent's state and points.
    """
    last = scale.size  # The column of spacings.
    stack[0, 0], stack[0, 1], stack[0, 2] = -1, 0, order.size
    top, total, used = 0, 0, 0
    while top >= 0:
        parent, start, stop = stack[top, 0], stack[top, 1], stack[top, 2]
        top -= 1
        if total == len(nodes):
            return 0
        _bound(rows, order, start, stop, box)
        kept_start = used
        if parent >= 0:
            own = nodes[parent, 2] - nodes[parent, 1]
            size = own + nodes[parent, 4] - nodes[parent, 3]
            if used + size > in_sight.size:
                return 0
            for position in range(size):
                if position < own:
                    point = order[nodes[parent, 1] + position]
                else:
                    point = kept[1, nodes[parent, 3] + position - own]
                reach = thickness.reach * min(rows[point, last], box[1, last])
                kept[0, used], kept[1, used] = position, point
                used += _squared_gap(rows, point, scale, box) <= reach**2

        separator, strays, weight = start, 0, 0
        for i in range(start, stop):
            weight += counted[order[i]]
            if weight > thickness.leaf_size:
                break
        if weight > thickness.leaf_size:
            axis = 0
            for k in range(last):
                if (box[1, k] - box[0, k]) * scale[k] > (box[1, axis] - box[0, axis]) * scale[axis]:
                    axis = k
            if thickness.links == 0:
                cut = _dyadic_cut(box[0, axis], box[1, axis])
            else:
                cut = _median_cut(rows, order, start, stop, axis, spare)
                _take_crossing(rows, links, order, start, stop, axis, cut, taken)
            # A stable partition into the low side, the high side and the slab.
            middle, high, slab = start, 0, stop - start
            for i in range(start, stop):
                point = order[i]
                offset = (rows[point, axis] - cut) * scale[axis]
                is_low = (offset < -thickness.below * rows[point, last]) & ~taken[point]
                is_high = (offset > thickness.above * rows[point, last]) & ~taken[point]
                order[middle] = spare[high] = spare[slab - 1] = point
                middle += is_low
                high += is_high
                slab -= not (is_low | is_high)
            separator = middle + high
            for i in range(high):
                order[middle + i] = spare[i]
            for i in range(stop - separator):
                order[separator + i] = spare[stop - start - 1 - i]
            if 3 * (stop - separator) > 2 * (stop - start):
                separator = start
            else:
                for first, after in ((start, middle), (middle, separator)):
                    if first < after:
                        top += 1
                        stack[top, 0], stack[top, 1], stack[top, 2] = total, first, after
                # Sight is measured from the cut, and from coarse points that stray near a wall.
                for i in range(separator, stop):
                    spare[strays] = order[i]
                    strays += _is_near_wall(rows, order[i], scale, box, thickness.reach)
                box[0, axis] = box[1, axis] = cut

        for entry in range(kept_start, used):
            point = kept[1, entry]
            nearest = _squared_gap(rows, point, scale, box)
            for i in range(strays):
                square = 0.0
                for k in range(last):
                    square += ((rows[point, k] - rows[spare[i], k]) * scale[k]) ** 2
                nearest = min(nearest, square)
            in_sight[entry] = nearest <= (thickness.sight * rows[point, last]) ** 2
        nodes[total, 0], nodes[total, 1], nodes[total, 2] = parent, separator, stop
        nodes[total, 3], nodes[total, 4] = kept_start, used
        total += 1
    return total


def alike(cells: Ints, anchored: Bools, members: Ints, own: Ints, size: Ints) -> Ints:
    """Return, for each group of lattice cells, the first group that is a translate of it.

    Groups are runs of `members`, `size` long, and must also agree in `own`. Along `anchored`
    axes they must not be shifted at all.
    """
    digests = np.empty_like(size)
    _digest(cells, anchored, members, offsets(size), own, digests)
    _, first, kind = np.unique(digests, return_index=True, return_inverse=True)
    return first[kind]


@kernel
def _digest(cells: Ints, anchored: Bools, members: Ints, start: Ints, own: Ints, out: Ints) -> None:
    for group in range(own.size):
        digest = np.uint64(own[group])
        for axis in range(cells.shape[1]):
            for i in range(start[group], start[group + 1]):
                origin = 0 if anchored[axis] else cells[members[start[group]], axis]
                digest += np.uint64(cells[members[i], axis] - origin + 0x5851F42D4C957F2D)
                digest *= np.uint64(0x2545F4914F6CDD1D)
                digest ^= digest >> np.uint64(29)
        out[group] = np.int64(digest)
