"""From an order of elimination to fronts that are large enough for BLAS."""

import numpy as np

from marfield._core.arrays import Ints
from marfield._core.jit import helper, kernel
from marfield.graph.fronts import SeparatorTree
from marfield.graph.pattern import Rows
from marfield.tree.layout import postorder

# In operations: what a front costs whatever its size, and what each entry that it passes on does.
_FRONT_COST = 2e4
_ENTRY_COST = 12.0
_UNCACHED_COST, _UNCACHED = 60.0, 1000.0  # More for each entry, in full from this many rows.


def group_variables(rows: Rows, order: Ints) -> SeparatorTree:
    """Find the elimination tree of `order`, and merge its nodes wherever that saves time."""
    size = order.size
    rank, parent = np.empty_like(order), np.full(size, -1)
    rank[order] = np.arange(size)
    _elimination_tree(rows, order, rank, parent, np.full(size, -1))
    place = postorder(parent)
    back = np.empty_like(place)
    back[place] = np.arange(size)
    order, rank, parent = order[back], place[rank], np.append(place, -1)[parent[back]]

    kept = np.zeros_like(order)
    _count_below(rows, order, rank, parent, np.arange(size), np.full(size, -1), kept)
    own, head = np.ones_like(order), np.arange(size)
    _merge(parent, kept, own, head)
    # A merged front stands where its last variable did, which keeps the postorder.
    heads = np.flatnonzero(own)
    front = np.append((np.cumsum(own > 0) - 1)[head], -1)
    return SeparatorTree(order[np.argsort(head, kind="stable")], own[heads], front[parent[heads]])


@kernel
def _elimination_tree(rows: Rows, order: Ints, rank: Ints, parent: Ints, top: Ints) -> None:
    for variable in range(order.size):
        row = order[variable]
        for index in range(rows.start[row], rows.start[row + 1]):
            node = rank[rows.column[index]]
            while 0 <= node < variable:
                above, top[node] = top[node], variable
                if above < 0:
                    parent[node] = variable
                node = above


@kernel
def _count_below(
    rows: Rows, order: Ints, rank: Ints, parent: Ints, leader: Ints, latest: Ints, count: Ints
) -> None:
    """Count each column's entries below the diagonal of the factor, without forming it.

    A row fills the paths from its earlier neighbours up to itself. Marks of +1 where a path starts
    and -1 where it meets the last one, or ends, sum over a subtree to the rows that cross its top.
    """
    for variable in range(order.size):
        row = order[variable]
        for index in range(rows.start[row], rows.start[row + 1]):
            later = rank[rows.column[index]]
            if later > variable:
                meeting = later if latest[later] < 0 else latest[later]
                while leader[meeting] != meeting:
                    leader[meeting] = leader[leader[meeting]]
                    meeting = leader[meeting]
                count[variable] += 1
                count[meeting] -= 1
                latest[later] = variable
        if parent[variable] >= 0:
            leader[variable] = parent[variable]
            count[parent[variable]] += count[variable]


@helper
def _cost(own: float, kept: float) -> float:
    size = own + kept
    entry = _ENTRY_COST + _UNCACHED_COST * min(size / _UNCACHED, 1.0)
    return _FRONT_COST + own * (own * own / 3 + size * kept) + entry * size**2


@kernel
def _merge(parent: Ints, kept: Ints, own: Ints, head: Ints) -> None:
    for node in range(parent.size):
        above = parent[node]
        if above >= 0:
            mine, theirs, outer = float(own[node]), float(own[above]), float(kept[above])
            if _cost(mine + theirs, outer) <= _cost(mine, float(kept[node])) + _cost(theirs, outer):
                own[above] += own[node]
                own[node] = 0
    for node in range(parent.size - 1, -1, -1):
        if own[node] == 0:
            head[node] = head[parent[node]]
