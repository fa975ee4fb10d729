"""Latent trees from information distances (Choi, Tan, Anandkumar & Willsky 2011).

Two nodes i and j are one family if ``phi = d(i, k) - d(j, k)`` is the same for every other node
k, a *witness*. Recursive grouping gives each family a parent and repeats. CLGrouping does that
to one neighbourhood of the spanning tree after another.
"""

import math
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import helper, kernel

_NEAREST = 32  # With noisy distances, each node brings this many witnesses at most.
_MOST_DESCENDANTS = 16  # The observed nodes through which a hidden one's distances are measured.


class Thresholds(NamedTuple):
    """How much noise the grouping allows for. All three are information distances."""

    epsilon: float  # A family's phi has a smaller range than this.
    tau: float  # Longer distances are not trusted.
    shortest: float  # Shorter edges at hidden nodes are contracted.


class Skeleton(NamedTuple):
    """The edges of a tree whose hidden nodes are numbered after the observed ones."""

    ends: Ints  # (edges, 2)
    lengths: Floats


def group(distance: Floats, spanning: Ints | None, thresholds: Thresholds) -> Skeleton:
    """Run CLGrouping on the tree with the parents `spanning`, or else recursive grouping."""
    size = len(distance)
    epsilon, tau, shortest = map(float, thresholds)
    nearest = _NEAREST if tau < np.inf else size
    ends, lengths = np.zeros((2 * size, 2), dtype=np.int64), np.zeros(2 * size)
    if spanning is None:
        count = _recursive_grouping(distance, epsilon, tau, nearest, ends, lengths)
    else:
        below = np.flatnonzero(spanning >= 0)
        ends[: size - 1] = np.stack([below, spanning[below]], axis=1)
        lengths[: size - 1] = distance[below, spanning[below]]
        inner = np.flatnonzero(np.bincount(ends[: size - 1].ravel()) > 1)
        count = _regroup(distance, inner, epsilon, tau, nearest, ends, lengths)
    return _contracted(distance, ends[:count], lengths[:count], shortest)


def _contracted(distance: Floats, ends: Ints, lengths: Floats, shortest: float) -> Skeleton:
    short = np.flatnonzero(lengths < shortest)
    owner, added = np.arange(len(ends) + 1), np.zeros(len(ends) + 1)
    _contract(short[np.argsort(lengths[short])], ends, lengths, len(distance), owner, added)
    lengths = lengths + added[ends].sum(axis=1)
    ends = np.unique(owner, return_inverse=True)[1][ends]
    kept = ends[:, 0] != ends[:, 1]
    ends, lengths = ends[kept], lengths[kept]
    direct = (ends < len(distance)).all(axis=1)
    lengths[direct] = distance[ends[direct, 0], ends[direct, 1]]
    return Skeleton(ends, lengths.clip(1e-12))


@kernel
def _contract(
    short: Ints, ends: Ints, lengths: Floats, observed: int, owner: Ints, added: Floats
) -> None:
    """Merge nodes into their `owner`. What an edge loses is `added` to those around it."""
    for edge in short:
        a, b = ends[edge, 0], ends[edge, 1]
        first, second = _find(owner, a), _find(owner, b)
        if max(first, second) >= observed:
            owner[max(first, second)] = min(first, second)
            share = max(lengths[edge], 0.0) * (1.0 if min(first, second) < observed else 0.5)
            added[a] += share * (first >= observed)
            added[b] += share * (second >= observed)
    for node in range(owner.size):
        owner[node] = _find(owner, node)


@helper
def _find(owner: Ints, node: int) -> int:
    while owner[node] != node:
        owner[node] = owner[owner[node]]
        node = owner[node]
    return node


@kernel
def _regroup(
    distance: Floats,
    inner: Ints,
    epsilon: float,
    tau: float,
    nearest: int,
    ends: Ints,
    lengths: Floats,
) -> int:
    """Regroup the closed neighbourhood of each inner node. Return the number of edges."""
    size = len(distance)
    # Half-edge 2e + s leaves ends[e, s]. Those that leave a node form a linked list.
    head, following = _integers(2 * size), _integers(4 * size)
    for edge in range(size - 1):
        _attach(ends, edge, head, following)
    count = size - 1
    node_of, slot, start = _integers(4 * size), _integers(2 * size), _integers(2 * size)
    member, offset = _integers(2 * size), np.empty(2 * size)
    queue, behind, depth = _integers(2 * size), _integers(2 * size), np.empty(2 * size)
    local_ends, local_lengths = ends.copy(), lengths.copy()
    for centre in inner:
        node_of[0], member[0], offset[0], start[0], start[1] = centre, centre, 0.0, 0, 1
        nodes, members = 1, 1
        while head[centre] >= 0:
            edge, side = head[centre] // 2, head[centre] % 2
            _detach(ends, edge, head, following)
            # A hidden neighbour is measured through the observed nodes just behind it.
            node_of[nodes] = queue[0] = ends[edge, 1 - side]
            slot[nodes - 1], behind[0], depth[0], waiting, done = edge, centre, 0.0, 1, 0
            while done < waiting and members - start[nodes] < _MOST_DESCENDANTS:
                half = head[queue[done]]
                if queue[done] < size:
                    member[members], offset[members], half = queue[done], depth[done], -1
                    members += 1
                while half >= 0:
                    queue[waiting], behind[waiting] = ends[half // 2, 1 - half % 2], queue[done]
                    depth[waiting] = depth[done] + lengths[half // 2]
                    waiting += queue[waiting] != behind[done]
                    half = following[half]
                done += 1
            nodes += 1
            start[nodes] = members
        local = _pooled(distance, nodes, start, member, offset)
        made = _recursive_grouping(local, epsilon, tau, nearest, local_ends, local_lengths)
        for new in range(nodes, made + 1):
            slot[new - 1], node_of[new] = count, count + 1
            count += 1
        for edge in range(made):
            for side in range(2):
                ends[slot[edge], side] = node_of[local_ends[edge, side]]
            lengths[slot[edge]] = local_lengths[edge]
            _attach(ends, slot[edge], head, following)
    return count


@kernel
def _integers(size: int) -> Ints:
    array = np.empty(size, dtype=np.int64)
    for index in range(size):
        array[index] = -1
    return array


@helper
def _attach(ends: Ints, edge: int, head: Ints, following: Ints) -> None:
    for side in range(2):
        following[2 * edge + side] = head[ends[edge, side]]
        head[ends[edge, side]] = 2 * edge + side


@helper
def _detach(ends: Ints, edge: int, head: Ints, following: Ints) -> None:
    for side in range(2):
        links, place = head, ends[edge, side]
        while links[place] != 2 * edge + side:
            links, place = following, links[place]
        links[place] = following[2 * edge + side]


@kernel
def _pooled(distance: Floats, groups: int, start: Ints, member: Ints, offset: Floats) -> Floats:
    """Return the distances between nodes that each lie at known offsets from some members.

    The error of a distance d grows like exp(d), and each estimate is weighted accordingly.
    """
    weight, pooled = np.empty(start[groups]), np.empty((groups, groups))
    for g in range(groups):
        total = 0.0
        for a in range(start[g], start[g + 1]):
            weight[a] = math.exp(-2 * min(max(offset[a], 0.0), 100.0))
            total += weight[a]
        for a in range(start[g], start[g + 1]):
            weight[a] /= total
        pooled[g, g] = 0.0
        for h in range(g):
            total = 0.0
            for a in range(start[g], start[g + 1]):
                for b in range(start[h], start[h + 1]):
                    gap = distance[member[a], member[b]] - offset[a] - offset[b]
                    total += weight[a] * weight[b] * gap
            pooled[g, h] = pooled[h, g] = total
    return pooled


@kernel
def _recursive_grouping(
    distance: Floats, epsilon: float, tau: float, nearest: int, ends: Ints, lengths: Floats
) -> int:
    """Write the edges of a latent tree on these nodes, and return their number."""
    size = len(distance)
    node, family, partner = _integers(size), _integers(size), _integers(size)
    start, member, offset = _integers(size + 1), _integers(size), np.empty(size)
    for i in range(size):
        node[i] = i
    count, hidden, misfit = 0, size, np.empty(size)
    while size > 2:
        witnesses = _integers(size * min(size, nearest)).reshape((size, min(size, nearest)))
        _choose_witnesses(distance, witnesses)
        _link(distance, witnesses, epsilon, tau, family, partner, misfit, member)
        groups, members, start[0] = 0, 0, 0
        for first in range(size):
            if family[first] != first:
                continue
            begin = closest = members
            for i in range(first, size):
                if family[i] == first:
                    member[members] = i
                    offset[members] = _to_parent(distance, witnesses, tau, family, partner[i], i)
                    closest = members if offset[members] < offset[closest] else closest
                    members += 1
            is_parent = members - begin == 1 or offset[closest] < epsilon / 2
            above = node[member[closest]] if is_parent else hidden
            hidden += not is_parent
            for a in range(begin, members):
                if node[member[a]] != above:
                    ends[count, 0], ends[count, 1] = node[member[a]], above
                    lengths[count] = (
                        distance[member[a], member[closest]] if is_parent else offset[a]
                    )
                    count += 1
            if is_parent:
                member[begin], offset[begin], members = member[closest], 0.0, begin + 1
            node[groups] = above  # Safe, as the families still to come lie beyond `first`.
            groups += 1
            start[groups] = members
        distance, size = _pooled(distance, groups, start, member, offset), groups
    if size == 2:
        ends[count, 0], ends[count, 1], lengths[count] = node[0], node[1], distance[0, 1]
    return count + size - 1


@helper
def _choose_witnesses(distance: Floats, witnesses: Ints) -> None:
    """List each node's nearest nodes, or all nodes if there is room."""
    size, room = witnesses.shape
    for i in range(size):
        row, chosen = distance[i], witnesses[i]
        for k in range(size):
            place = min(k, room - 1)
            if k < room or row[k] < row[chosen[place]]:
                while room < size and place and row[k] < row[chosen[place - 1]]:
                    chosen[place] = chosen[place - 1]
                    place -= 1
                chosen[place] = k


@helper
def _link(
    distance: Floats,
    witnesses: Ints,
    epsilon: float,
    tau: float,
    family: Ints,
    partner: Ints,
    misfit: Floats,
    closest: Ints,
) -> None:
    """Name each node's family by its first member, and note a relative, or -1, as its partner."""
    size, linked = len(distance), False
    for i in range(size):
        family[i], partner[i], misfit[i], closest[i] = i, -1, np.inf, (i + 1) % size
        for j in witnesses[i]:
            if j != i and distance[i, j] < distance[i, closest[i]]:
                closest[i] = j
    for i in range(size):
        for j in range(i):
            if distance[i, j] < tau or closest[i] == j or closest[j] == i:
                a, b = _find(family, i), _find(family, j)
                if a != b:
                    limit = epsilon if linked else max(misfit[i], misfit[j])
                    spread = _compare(distance, witnesses, tau, i, j, limit)[0]
                    if spread < epsilon:
                        family[max(a, b)], linked = min(a, b), True
                    if spread < misfit[i]:
                        misfit[i], partner[i] = spread, j
                    if spread < misfit[j]:
                        misfit[j], partner[j] = spread, i
    # Force the best pair. A large set forces several, or it would take too many rounds.
    for _ in range(0 if linked else 1 + size // _NEAREST):
        best = 0
        for i in range(size):
            best = i if misfit[i] < misfit[best] else best
        a, b = _find(family, best), _find(family, partner[best])
        family[max(a, b)] = min(a, b)
        misfit[best] = misfit[partner[best]] = np.inf
    for i in range(size):
        family[i] = _find(family, i)


@helper
def _compare(
    distance: Floats, witnesses: Ints, tau: float, i: int, j: int, limit: float
) -> tuple[float, float]:
    """Return the range and mean of phi. A range beyond `limit` may be given as infinite."""
    low, high, total, count = np.inf, -np.inf, 0.0, 0
    first, first_far, first_phi, second, second_far, second_phi = -1, np.inf, 0.0, -1, np.inf, 0.0
    for side in range(1 if witnesses.shape[1] == len(distance) else 2):
        for k in witnesses[j if side else i]:
            if k == i or k == j or k == first or k == second:  # noqa: SIM109
                continue
            far, phi = max(distance[i, k], distance[j, k]), distance[i, k] - distance[j, k]
            if far < tau:
                low, high, total, count = min(low, phi), max(high, phi), total + phi, count + 1
                if high - low > limit:
                    return np.inf, 0.0
            if far < first_far:
                second, second_far, second_phi = first, first_far, first_phi
                first, first_far, first_phi = k, far, phi
            elif far < second_far:
                second, second_far, second_phi = k, far, phi
    if second_far < tau:
        return high - low, total / count
    if second < 0:
        return 0.0, first_phi
    return abs(first_phi - second_phi), (first_phi + second_phi) / 2


@helper
def _to_parent(
    distance: Floats, witnesses: Ints, tau: float, family: Ints, partner: int, i: int
) -> float:
    """Return the distance from i to the point where its family meets, averaged over relatives."""
    total, count = 0.0, 0
    for place in range(-1, witnesses.shape[1]):
        j = partner if place < 0 else witnesses[i, place]
        fresh = place < 0 or (j != partner and distance[i, j] < tau and count < _NEAREST)
        if fresh and j >= 0 and j != i and family[j] == family[i]:
            total += distance[i, j] + _compare(distance, witnesses, tau, i, j, np.inf)[1]
            count += 1
    return total / (2 * max(count, 1))
