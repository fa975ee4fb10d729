"""The graph that a separator must cut: links from each point to near ones that are no finer."""

import numpy as np
from scipy.spatial import cKDTree

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.jit import kernel
from marfield._core.threads import run_all, worker_count

_TAIL_SHARE = 0.03
_QUERIES_PER_TASK = 8192
_LOPSIDED = 0.55  # The length of the mean direction of the links. A half plane gives 0.64.
_SURROUNDED, _CLOSE = 0.6, 0.75  # The same; and the nearest datum's distance over the farthest's.


def search_tree(points: Floats) -> cKDTree:
    return cKDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)


def link_points(
    points: Floats, level: Ints, count: int, workers: int | None
) -> tuple[Ints, Floats]:
    """Return each point's links, padded with -1, and the longest link that touches it.

    A point links to itself and its `count` nearest. If those lie to one side, as on the rim of the
    data, it links to twice as many, because extrapolation needs the wider view. Points of level -1
    link to the nearest of any other level, and none links to them.
    """
    links, longest = np.full((level.size, 2 * count + 1), -1), np.zeros(level.size)

    def prepare(rank: int, among: Ints) -> list[tuple[cKDTree, Ints, Ints]]:
        eligible = among[level[among] <= rank] if rank >= 0 else among
        new = among[level[among] == rank] if rank >= 0 else np.flatnonzero(level < 0)
        tree, names = search_tree(points.take(eligible, axis=0)), np.append(eligible, -1)
        parts = np.array_split(new, new.size // _QUERIES_PER_TASK + 1)
        return [(tree, names, part) for part in parts]

    def search(task: tuple[cKDTree, Ints, Ints]) -> None:
        tree, names, part = task
        links[part, : count + 1] = near = names[tree.query(points.take(part, axis=0), count + 1)[1]]
        lean = np.zeros((part.size, points.shape[1]))
        _add_directions(points, near, part, lean)
        part = part[np.einsum("ij,ij->i", lean, lean) > (_LOPSIDED * count) ** 2]
        links[part] = names[tree.query(points[part], 2 * count + 1)[1]]

    everywhere = np.flatnonzero(level >= 0)
    counts = np.bincount(level[everywhere])
    ranks = np.flatnonzero(counts)
    bulk = np.searchsorted(counts.cumsum(), (1 - _TAIL_SHARE) * everywhere.size)
    main = [*ranks[ranks <= bulk][::-1], *[-1] * (everywhere.size < level.size)]
    prepared = run_all(lambda rank: prepare(rank, everywhere), main, workers)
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


def amid(data: Floats, targets: Floats, workers: int | None) -> tuple[Bools, Floats]:
    """Return which targets have data close by and on every side, and how far the nearest is."""
    tree, count = search_tree(data), min(4 * data.shape[1], len(data))
    points = np.vstack([data, targets])

    def classify(part: Ints) -> tuple[Bools, Floats]:
        distance, near = tree.query(points[part], np.arange(1, count + 1))
        lean = np.zeros((part.size, points.shape[1]))
        _add_directions(points, near, part, lean)
        is_close = distance[:, 0] < _CLOSE * distance[:, -1]
        return is_close & (np.linalg.norm(lean, axis=1) < _SURROUNDED * count), distance[:, 0]

    parts = np.array_split(np.arange(len(data), len(points)), len(targets) // _QUERIES_PER_TASK + 1)
    is_amid, depth = map(np.concatenate, zip(*run_all(classify, parts, workers), strict=True))
    return is_amid, depth


@kernel
def _add_directions(points: Floats, links: Ints, part: Ints, lean: Floats) -> None:
    """`links` has a row for each point of `part`."""
    for index in range(part.size):
        point = part[index]
        for link in range(links.shape[1]):
            other, square = links[index, link], 1e-300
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
