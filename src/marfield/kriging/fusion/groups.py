"""Small groups of data of any support, for a composite likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from marfield._core.arrays import Floats, Ints, offsets
from marfield._core.jit import kernel
from marfield._core.lapack import at
from marfield._core.threads import batches, run_all
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import Pairs, Triangles
from marfield.domain.levels import scattered_levels
from marfield.domain.links import search_tree
from marfield.kriging.areas.nodes import Nodes
from marfield.kriging.fitting.groups import Groups

HALVINGS = 4  # Areas keep 16 nodes. With 4 they would look markedly rougher than they are.
_MEMBERS, _COARSEST = 24, 48
_WHOLE_NODES, _WHOLE_DATA = 1600, 300  # Up to here one group holds all, and is exact.
_MOST_GROUPS = 400  # For each level.
_BATCH_PAIRS = 300_000


@dataclass(frozen=True, eq=False)
class _OfSums(Covariance):
    """The covariance within groups of functionals, whose nodes are known beforehand."""

    field: Covariance
    nodes: Nodes
    first: Ints  # The first functional of each group, and the end.

    def evaluate(self, pairs: Pairs) -> Floats:
        start, size = offsets(self.nodes.counts), np.diff(self.first)
        packed = self.field.evaluate(Triangles(self.nodes.points, start[self.first]))
        out = np.zeros(np.sum(size * (size + 1) // 2))
        _contract(packed, self.nodes.weights, start, self.first, out)
        return out

    def scaled(self, factor: float) -> Covariance:
        return _OfSums(self.field.scaled(factor), self.nodes, self.first)

    def __repr__(self) -> str:
        return repr(self.field)


class MixedGroups:
    """Groups whose members are predicted from nearby coarser ones.

    Its noise is one number or one for each source, and stands in where `given_noise` is NaN.
    """

    def __init__(self, data: Nodes, source: Ints, given_noise: Floats, pairs: float) -> None:
        """`pairs` is the number of pairs of nodes to spend on the finest level."""
        groups = list(_groups(data, source, pairs))
        members, size, scored = (np.concatenate(part) for part in zip(*groups, strict=True))
        self.scored_count = int(scored.sum())
        self._members, self._given, self._source = members, given_noise[members], source[members]
        nodes, first = data.take(members).thinned(HALVINGS), offsets(size)
        self._parts = []
        for start, stop in batches(np.diff(offsets(nodes.counts)[first]) ** 2 / 2, _BATCH_PAIRS):
            rows = np.arange(first[start], first[stop])
            unused = np.zeros((rows.size, 1))
            part = Groups(np.arange(rows.size), size[start:stop], scored[start:stop], unused)
            self._parts.append((rows, part, nodes.take(rows)))

    def innovations(
        self, covariance: Covariance, noise: float | Floats, columns: Floats, workers: int | None
    ) -> tuple[Floats, Floats]:
        fitted = np.asarray(noise)[self._source] if np.ndim(noise) else noise
        noises = np.where(np.isnan(self._given), fitted, self._given)
        values = columns.take(self._members, axis=0)

        def whiten(part: tuple[Ints, Groups, Nodes]) -> tuple[Floats, Floats]:
            rows, groups, nodes = part
            of_sums = _OfSums(covariance, nodes, offsets(groups.size))
            return groups.innovations(of_sums, noises[rows], values[rows], 1)

        white, deviation = zip(*run_all(whiten, self._parts, workers), strict=True)
        return np.vstack(white), np.concatenate(deviation)


def spread_evenly(items: Ints, most: int) -> Ints:
    """Return at most so many of the items, from all along them."""
    kept = min(items.size, most)
    return items[(2 * np.arange(kept) + 1) * items.size // (2 * max(kept, 1))]


def _groups(data: Nodes, source: Ints, pairs: float) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield members, sizes and scored counts for each level, which holds four times the last."""
    centres, nodes = data.centres(), np.minimum(data.counts, 1 << HALVINGS)
    levels = scattered_levels(centres)
    # Each place in `ranked` is one along the space-filling curve.
    ranked = np.argsort(levels.level[levels.curve] + np.random.default_rng(0).random(len(data)))
    ends = [len(data)]
    if nodes.sum() > _WHOLE_NODES or len(data) > _WHOLE_DATA:
        while ends[0] > _COARSEST:
            ends.insert(0, max(ends[0] // 4, _MEMBERS))
    yield levels.curve[ranked[: ends[0]]], np.array(ends[:1]), np.array(ends[:1])

    ranked_data = levels.curve[ranked]
    for depth, stop, start in zip(count(), ends[::-1], ends[-2::-1], strict=False):
        new = start + np.argsort(ranked[start:stop])
        seeds = []
        for its in (new[source[ranked_data[new]] == index] for index in np.unique(source)):
            cost = (_MEMBERS * nodes[ranked_data[its]].sum() / max(its.size, 1)) ** 2 / 2 + 1
            affordable = np.clip(pairs / cost / (1 + 2 * depth), 4, _MOST_GROUPS)
            seeds.append(spread_evenly(its, min(int(affordable), its.size // 12 + 1)))
        tree = search_tree(centres[ranked_data[:stop]])
        near = tree.query(tree.data[np.concatenate(seeds)], _MEMBERS)[1]
        # A datum is scored once, in the first group that holds it.
        is_scored = np.zeros(near.shape, dtype=np.bool_)
        is_scored.flat[np.unique(near, return_index=True)[1]] = True
        is_scored &= near >= start
        near = np.take_along_axis(near, np.argsort(is_scored, axis=1, kind="stable"), axis=1)
        useful = is_scored.any(axis=1)
        scored = is_scored[useful].sum(axis=1)
        yield ranked_data[near[useful].ravel()], np.full(scored.size, _MEMBERS), scored


@kernel
def _contract(packed: Floats, weights: Floats, start: Ints, first: Ints, out: Floats) -> None:
    """Turn the triangles of groups of nodes into those of the functionals."""
    column, result = at(packed, 0), at(out, 0)
    for group in range(first.size - 1):
        stop = first[group + 1]
        for one in range(first[group], stop):
            for node in range(start[one], start[one + 1]):
                for other in range(one, stop):
                    low = max(start[other], node + 1)
                    entry, weight, total = at(column, low - node), at(weights, low), 0.0
                    for i in range(start[other + 1] - low):
                        total += entry[i] * weight[i]
                    if other == one:
                        total = 2 * total + column[0] * weights[node]
                    result[other - one] += weights[node] * total
                column = at(column, start[stop] - node)
            result = at(result, stop - one)
