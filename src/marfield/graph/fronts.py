"""A tree of dense fronts over a sparse matrix, which the tree engine then eliminates."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints, offsets
from marfield._core.jit import kernel
from marfield.graph.pattern import Index, Rows
from marfield.tree.factor import Dynamics, Factor, PivotError, factorize
from marfield.tree.layout import Layout

_LEAST_LINK, _MOST_LINKS = 500, 4


class SeparatorTree(NamedTuple):
    """Fronts in postorder. Each owns the next `own` variables of `order`."""

    order: Ints
    own: Ints
    parent: Ints

    def chained(self) -> SeparatorTree:
        """Cut the largest fronts into chains. A front's triangle costs as much as its square."""
        if self.own.max() < 2 * _LEAST_LINK:
            return self
        links = np.clip(self.own // _LEAST_LINK, 1, _MOST_LINKS)
        first = offsets(links)
        whole, count = self.own.repeat(links), links.repeat(links)
        link = np.arange(first[-1]) - first[:-1].repeat(links)
        parent = np.arange(1, first[-1] + 1)
        parent[first[1:] - 1] = np.where(self.parent < 0, -1, first[self.parent])
        return SeparatorTree(self.order, (whole + link) // count, parent)


@dataclass(frozen=True, eq=False)
class Fronts:
    """What elimination needs of a pattern. It serves any matrix with that pattern."""

    order: Ints
    rank: Ints
    layout: Layout
    column_start: Ints  # Of the reordered lower triangle. Each column starts at its diagonal.
    position: Ints
    entry: Index

    @classmethod
    def of(cls, rows: Rows, tree: SeparatorTree) -> Fronts:
        order, own, parent = tree.chained()
        rank = np.empty_like(order)
        rank[order] = np.arange(order.size)
        own_start, owner = offsets(own), np.repeat(np.arange(own.size), own)
        kept, below = np.zeros_like(own), np.ones_like(order)

        def trace(kept: Ints, below: Ints, out: tuple[Ints, Ints, Ints, Ints, Index]) -> None:
            seen = np.full(own.size, -1)
            _trace(rows, order, rank, owner, own_start, parent, seen, kept, below, out)

        nothing = np.empty(0, dtype=np.int64)
        trace(kept, below, (nothing, nothing, nothing, nothing, np.empty(0, dtype=np.uint32)))
        kept_start, column_start = offsets(kept), offsets(below)
        kept_position, kept_variable = np.empty((2, kept_start[-1]), dtype=np.int64)
        position, entry = (
            np.empty(column_start[-1], np.int64),
            np.zeros(column_start[-1], np.uint32),
        )
        position[column_start[:-1]] = np.arange(order.size) - own_start[owner]
        out = kept_start, kept_position, kept_variable, position, entry
        trace(kept_start[:-1].copy(), column_start[:-1] + 1, out)
        first = np.arange(own.size)
        _first_descendants(parent, first)
        layout = Layout(
            parent, first, own_start, own_start, kept_start, kept_position, kept_variable
        )
        return cls(order, rank, layout, column_start, position, entry)

    @property
    def operations(self) -> float:
        """The floating-point operations of the factorisation."""
        own, state = np.diff(self.layout.own_start), self.layout.state_size.astype(np.float64)
        return float((state**3 - (state - own) ** 3).sum() / 3)

    @cached_property
    def memory(self) -> float:
        """Bytes, roughly: the factor, and the fronts that are open at once."""
        state = self.layout.state_size.astype(np.float64)
        return 8 * float(np.diff(self.layout.own_start) @ state + 8 * state.max() ** 2)

    def factor(self, diagonal: Floats, entries: Floats, workers: int | None) -> FrontFactor:
        """Factorise the matrix with this diagonal, and off it these entries."""
        weight = entries[self.entry] if entries.size else np.empty(self.entry.size)
        weight[self.column_start[:-1]] = diagonal[self.order]
        information = self.column_start, self.position, weight
        try:
            factor = factorize(Dynamics.flat(self.layout), information, workers)
        except PivotError as error:
            error.variable = int(self.order[error.variable])
            raise
        return FrontFactor(self.order, self.rank, factor)


@dataclass(frozen=True, eq=False)
class FrontFactor:
    """The engine's factor, with variables in the caller's order."""

    order: Ints
    rank: Ints
    factor: Factor

    @property
    def log_determinant(self) -> float:
        return self.factor.log_determinant

    def solve(self, columns: Floats) -> Floats:
        return self.factor.solve(columns.take(self.order, axis=0))[0].take(self.rank, axis=0)

    def variances(self) -> Floats:
        return self.factor.variances()[self.rank]

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        return self.factor.errors(count, rng).take(self.rank, axis=0)


@kernel
def _trace(
    rows: Rows,
    order: Ints,
    rank: Ints,
    owner: Ints,
    own_start: Ints,
    parent: Ints,
    seen: Ints,
    kept: Ints,
    below: Ints,
    out: tuple[Ints, Ints, Ints, Ints, Index],
) -> None:
    """Add each variable to the fronts between its earlier neighbours and its owner.

    Variables come in rising order, so each front's list is sorted. With empty `out`, `kept` and
    `below` only count each front's variables and each column's entries. Otherwise they are cursors.
    """
    kept_start, kept_position, kept_variable, position, entry = out
    filling = kept_start.size > 0
    for variable in range(order.size):
        home, row = owner[variable], order[variable]
        at_home = variable - own_start[home]
        for index in range(rows.start[row], rows.start[row + 1]):
            earlier = rank[rows.column[index]]
            if earlier >= variable:
                continue
            front, waiting = owner[earlier], -1
            while True:
                fresh = front != home and seen[front] != variable
                if fresh:
                    seen[front] = variable
                    kept[front] += 1
                if filling:
                    place = at_home
                    if front != home:
                        own = own_start[front + 1] - own_start[front]
                        place = own + kept[front] - 1 - kept_start[front]
                    if waiting < 0:
                        position[below[earlier]], entry[below[earlier]] = place, index
                    else:
                        kept_position[waiting], kept_variable[waiting] = place, variable
                    waiting = kept[front] - 1
                if not fresh:
                    break
                front = parent[front]
            below[earlier] += 1


@kernel
def _first_descendants(parent: Ints, first: Ints) -> None:
    for node in range(parent.size):
        if parent[node] >= 0:
            first[parent[node]] = min(first[parent[node]], first[node])
