"""Trees as arrays of parents: finding, rooting and writing them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import kernel
from marfield.tree.layout import postorder


def spanning_tree(weights: Floats) -> Ints:
    """Return the spanning tree with the largest weights in magnitude, rooted at its centre."""
    size = len(weights)
    parent = np.zeros(size, dtype=np.int64)
    _prim(np.ascontiguousarray(weights), parent, np.full(size, -1.0))
    return rooted(np.arange(1, size), parent[1:])


@kernel
def _prim(weights: Floats, parent: Ints, best: Floats) -> None:
    newest = 0
    for _ in range(parent.size - 1):
        best[newest] = np.inf  # It has joined the tree.
        row, joined, top = weights[newest], newest, -1.0
        for node in range(parent.size):
            if abs(row[node]) > best[node]:
                best[node], parent[node] = abs(row[node]), joined
            if top < best[node] < np.inf:
                top, newest = best[node], node


def adjacency(first: Ints, second: Ints, weights: Floats | None = None) -> Any:
    """Return the sparse matrix of a tree with these edges."""
    entries = np.ones(first.size) if weights is None else weights
    return sparse.csr_array((entries, (first, second)), shape=(first.size + 1,) * 2)


def rooted(first: Ints, second: Ints) -> Ints:
    """Return each node's parent in a tree with these edges. The root halves its longest path."""
    graph = adjacency(first, second)
    end = breadth_first_order(graph, 0, directed=False)[0][-1]
    order, before = breadth_first_order(graph, end, directed=False)
    path = [order[-1]]
    while path[-1] != end:
        path.append(before[path[-1]])
    parent = breadth_first_order(graph, path[len(path) // 2], directed=False)[1]
    return np.asarray(parent, dtype=np.int64).clip(-1)


def upward(parent: Ints) -> Ints:
    """Return the nodes with children before their parents, and each subtree in one run."""
    return np.argsort(postorder(parent))


def along_paths(parent: Ints, values: Floats, combine: np.ufunc) -> Floats:
    """Combine `values` over the path from each node to the root, by pointer doubling."""
    total, above = np.append(values, combine.identity), np.append(parent, -1)
    while (above >= 0).any():
        total, above = combine(total, total[above]), above[above]
    return total[:-1]


def depths(parent: Ints) -> Ints:
    return along_paths(parent, np.ones(parent.size), np.add).astype(np.int64) - 1


def correlation_signs(correlation: Floats, parent: Ints) -> Floats:
    """Give each node a sign, so that those of an edge's ends multiply to its correlation's."""
    flips = np.where(correlation[np.arange(parent.size), parent] < 0, -1.0, 1.0)
    return along_paths(parent, flips, np.multiply)


def newick(parent: Ints, labels: Sequence[object], lengths: Floats) -> str:
    below: list[list[str]] = [[] for _ in range(parent.size + 1)]
    for node in upward(parent):
        label = str(labels[node])
        if not re.fullmatch(r"[A-Za-z0-9.\-]+", label):  # A bare underscore would mean a space.
            label = "'" + re.sub(r"\s", " ", label).replace("'", "''") + "'"
        branches = f"({','.join(below[node])})" if below[node] else ""
        below[node] = []
        length = f":{lengths[node]:.6g}" if parent[node] >= 0 else ""
        below[parent[node]].append(branches + label + length)
    return below[-1][0] + ";"
