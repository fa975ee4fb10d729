"""Trees over the rows of a matrix: dyadic, quad, or from nested lists."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from marfield._core.arrays import Ints


class Nesting(NamedTuple):
    """A tree whose root is node 0 and whose parents come before their children."""

    parent: Ints
    height: Ints  # Zero at a leaf.
    leaf: Ints  # Of each row.
    order: Ints  # The rows, leaf by leaf.


def halving_tree(shape: Sequence[int], leaf_size: int) -> Nesting:
    """Halve the longer axes of a grid, stored by rows, until the cells fit in leaves."""
    sides = np.array(shape)[:, None]
    cells = np.indices(tuple(shape)).reshape(len(shape), -1)
    wait = np.log2(sides.max() / sides).round().astype(np.int64)
    parents = [np.array([-1])]
    leaf = np.zeros(cells.shape[1], dtype=np.int64)
    while np.bincount(leaf).max() > leaf_size:
        pieces = 2 ** np.maximum(len(parents) - wait, 0)
        code = np.ravel_multi_index(tuple(cells * pieces // sides), pieces.ravel())
        _, first, piece = np.unique(code, return_index=True, return_inverse=True)
        above, leaf = leaf[first], piece + leaf.max() + 1
        parents.append(above)
    height = np.repeat(np.arange(len(parents))[::-1], [level.size for level in parents])
    return Nesting(np.concatenate(parents), height, leaf, np.argsort(leaf, kind="stable"))


def listed_tree(partition: Sequence[Any], size: int) -> Nesting:
    """Read nested lists of row numbers. A number that stands beside lists is a leaf."""
    pending: list[Any] = [partition]
    parent = [-1]
    rows: list[int] = []
    leaves: list[int] = []
    for node, part in enumerate(pending):
        members = [part] if isinstance(part, int | np.integer) else part
        listed = isinstance(members, list | tuple | range) or np.ndim(members) > 0
        if not listed or len(members) == 0:
            raise ValueError(f"partition must nest non-empty lists of row numbers; found {part!r}.")
        if all(isinstance(member, int | np.integer) for member in members):
            rows.extend(map(int, members))
            leaves.extend([node] * len(members))
        else:
            pending.extend(members)
            parent.extend([node] * len(members))
    if sorted(rows) != list(range(size)):
        raise ValueError(f"partition must hold each row number from 0 to {size - 1} exactly once.")
    height = [0] * len(parent)
    for node in range(len(parent) - 1, 0, -1):
        height[parent[node]] = max(height[parent[node]], height[node] + 1)
    order = np.array(rows, dtype=np.int64)
    return Nesting(np.array(parent), np.array(height), np.array(leaves)[np.argsort(order)], order)
