"""Trees whose leaves are the columns and lie at one depth."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from marfield._core.arrays import Floats, Ints, offsets
from marfield.learn.samples import Names, is_numbered
from marfield.tree.model import whole_number


class Level(NamedTuple):
    group: Ints  # Of each column.
    labels: list[str]  # Of each group.


def given_levels(hierarchy: Any, names: Names) -> list[Level]:
    """Return the levels in a table of labels, finest first."""
    if isinstance(hierarchy, Mapping):
        hierarchy = pd.DataFrame(list(hierarchy.values()), index=list(hierarchy))
    if np.ndim(hierarchy) not in (1, 2):
        raise ValueError("hierarchy must have a row of group labels for each column.")
    table = pd.DataFrame(hierarchy)
    labels = tuple(table.index.tolist())
    if not is_numbered(labels) and not (is_numbered(names) and set(names).isdisjoint(labels)):
        if table.index.has_duplicates:
            raise ValueError(
                f"hierarchy lists {labels[table.index.duplicated().argmax()]!r} twice."
            )
        table = table.reindex(list(names))
    if len(table) != len(names):
        raise ValueError(f"hierarchy has {len(table)} rows, for {len(names)} columns.")
    if (absent := table.isna().any(axis=1).to_numpy()).any():
        raise ValueError(f"hierarchy gives no group for column {names[absent.argmax()]!r}.")
    levels = [(pd.factorize(column), name) for name, column in table.items()]
    levels.sort(key=lambda level: -len(level[0][1]))
    for ((fine, groups), name), ((coarse, _), above) in pairwise(levels):
        straddling = pd.Series(coarse).groupby(fine).nunique().to_numpy() > 1
        if straddling.any():
            raise ValueError(
                f"The hierarchy is not nested: group {groups.tolist()[straddling.argmax()]!r} of "
                f"level {name!r} lies in several groups of level {above!r}."
            )
    return [
        Level(group, [f"{name or 'group'} {label}" for label in groups.tolist()])
        for (group, groups), name in levels
    ]


def learned_levels(correlation: Floats, counts: Sequence[int] | None) -> list[Level]:
    """Cluster the columns by Ward's method into these numbers of groups, finest first."""
    size = len(correlation)
    if counts is None:
        counts = [round(size ** (2 / 3)), round(size ** (1 / 3))] if size > 5 else []
    if any(whole_number("Each of groups", count) >= size for count in counts):
        raise ValueError(f"Each of groups must be less than the {size} columns; got {counts}.")
    distance = np.sqrt((1 - np.abs(correlation)).clip(0))
    merged = linkage(squareform(distance, checks=False), "ward")[:, :2].astype(np.int64)
    levels = []
    for count in sorted(set(counts), reverse=True):
        parts = merged[: size - count].ravel()
        wholes = size + np.arange(parts.size) // 2
        links = csr_array((np.ones(parts.size), (parts, wholes)), shape=(2 * size,) * 2)
        group = pd.factorize(connected_components(links, directed=False)[1][:size])[0]
        levels.append(Level(group, [f"group {k + 1} of {count}" for k in range(count)]))
    return levels


def layered_tree(levels: list[Level], size: int) -> tuple[Ints, list[str]]:
    """Return the parents of the columns and then of each level's groups, and the groups' labels."""
    levels = [*(each for each in levels if each.group.any()), Level(np.zeros(size, int), ["root"])]
    layers = [np.arange(size), *(level.group for level in levels)]
    start = offsets([layer.max() + 1 for layer in layers])
    parent = np.full(start[-1], -1)
    for index, (fine, coarse) in enumerate(pairwise(layers)):
        parent[start[index] + fine] = start[index + 1] + coarse
    return parent, [label for level in levels for label in level.labels]
