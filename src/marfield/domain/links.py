"""The graph that a separator must cut: links from each point to near ones that are no finer."""

import numpy as np
from scipy.spatial import cKDTree

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import kernel
from marfield._core.threads import run_all, worker_count

_TAIL_SHARE = 0.03
_QUERIES_PER_TASK = 8192
_LOPSIDED = 0.55  # The length of the mean direction of the links. A half plane gives 0.64.


def search_tree(points: Floats) -> cKDTree:
    return cKDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)


def link_points(
    points: Floats, level: Ints, count: int, workers: int | None
) -> tuple[Ints, Floats]:
    """Return each point's links, padded with -1, and the longest link that touches it.

    A point links to itself and its `count` nearest. If those lie to one side, as on the rim of the
    data, it links to twice as many, because extrapolation needs the wider view.
    """
    links, longest = np.full((level.size, 2 * count + 1), -1), np.zeros(level.size)

    def prepare(rank: int, among: Ints) -> list[tuple[cKDTree, Ints, Ints]]:
        eligible, new = among[level[among] <= rank], among[level[among] == rank]
        tree, names = search_tree(points.take(eligible, axis=0)), np.append(eligible, -1)
        parts = np.array_split(new, new.size // _QUERIES_PER_TASK + 1)
        return [(tree, names, part) for part in parts]

    def search(task: tuple[cKDTree, Ints, Ints]) -> None:
        tree, names, part = task
        links[part, : count + 1] = names[tree.query(points.take(part, axis=0), count + 1)[1]]
        lean = np.zeros((part.size, points.shape[1]))
        _add_directions(points, links, part, lean)
        part = part[np.einsum("ij,ij->i", lean, lean) > (_LOPSIDED * count) ** 2]
        links[part] = names[tree.query(points[part], 2 * count + 1)[1]]

    counts = np.bincount(level)
    ranks = np.flatnonzero(counts)
    bulk = np.searchsorted(counts.cumsum(), (1 - _TAIL_SHARE) * level.size)
    everywhere = np.arange(level.size)
    prepared = run_all(lambda rank: prepare(rank, everywhere), ranks[ranks <= bulk][::-1], workers)
    # The finest levels are many and small, so their trees hold only the points that can matter.
    tree, names, _ = prepared[0][0]
    in_tail = np.append(level > bulk, False)
    near = tree.query(points[in_tail[:-1]], 2 * count + 1, workers=worker_count(workers))[1]
    in_tail[names[near]] = True
    around = np.flatnonzero(in_tail[:-1])
    prepared += run_all(lambda rank: prepare(rank, around), ranks[ranks > bulk], workers)
    run_all(search, [task for tasks in prepared for task in tasks], workers)
    _longest_squares(points, links, longest)
    return links, np.sqrt(longest)


@kernel
def _add_directions(points: Floats, links: Ints, part: Ints, lean: Floats) -> None:
    for index in range(part.size):
        point = part[index]
        for link in range(links.shape[1]):
            other, square = links[point, link], 1e-300
            if other < 0:
                break
            for axis in range(points.shape[1]):
                square += (points[other, axis] - points[point, axis]) ** 2
            for axis in range(points.shape[1]):
                lean[index, axis] += (points[other, axis] - points[point, axis]) / np.sqrt(square)


@kernel
def _longest_squares(points: Floats, links: Ints, longest: Floats) -> None:
    for point in range(len(links)):
        for link in range(links.shape[1]):
            other, square = links[point, link], 0.0
            if other < 0:
                break
            for axis in range(points.shape[1]):
                square += (points[other, axis] - points[point, axis]) ** 2
            longest[point], longest[other] = (
                max(longest[point], square),
                max(longest[other], square),
            )
