"""Averages over polygons and lines, from their exact overlap with the cells of a lattice."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import cosdg

from marfield._core.arrays import Floats, Ints, offsets, ranges
from marfield.kriging.areas.cells import Cells
from marfield.kriging.areas.nodes import Nodes

_SLIVER = 1e-7  # Of a shape's largest overlap with a cell. Less is rounding.

Overlaps = tuple[Ints, Ints, Floats, Floats]  # The owner, the cell, the amount, its centre there.


@dataclass(frozen=True, eq=False)
class Outlines:
    """Shapes as straight edges, each of which has its polygon on its left.

    Shape i has `counts[i]` edges, and `kinds[i]` is 2 for a polygon, 1 for a line and 0 for
    points, which are edges without length.
    """

    tails: Floats
    heads: Floats
    counts: Ints
    kinds: Ints
    geographic: bool
    usual_divisions: ClassVar[float] = 8.0

    def __len__(self) -> int:
        return self.counts.size

    @cached_property
    def _owner(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, index: Ints) -> Outlines:
        rows = ranges(offsets(self.counts)[index], self.counts[index])
        ends = self.tails[rows], self.heads[rows]
        return Outlines(*ends, self.counts[index], self.kinds[index], self.geographic)

    def shifted(self, shift: Floats) -> Outlines:
        moved = shift[self._owner]
        return replace(self, tails=self.tails + moved, heads=self.heads + moved)

    def bounds(self) -> tuple[Floats, Floats]:
        first = offsets(self.counts)[:-1]
        return (
            np.minimum.reduceat(np.minimum(self.tails, self.heads), first),
            np.maximum.reduceat(np.maximum(self.tails, self.heads), first),
        )

    @cached_property
    def _areas(self) -> Floats:
        across = (self.tails[:, 0] + self.heads[:, 0]) / 2 - self.bounds()[0][self._owner, 0]
        swept = across * (self.heads[:, 1] - self.tails[:, 1])
        return np.where(self.kinds == 2, np.abs(np.bincount(self._owner, swept, len(self))), 0.0)

    def widths(self) -> Floats:
        """Return the lengths, along each axis, that `quadrature` divides."""
        low, high = self.bounds()
        unit = np.ones((len(self), 2))
        if self.geographic:
            unit[:, 0] = np.maximum(cosdg((low[:, 1] + high[:, 1]) / 2), 0.02)
        diagonal = np.linalg.norm((high - low) * unit, axis=1)
        # Shapes that are thin, or in far-flung parts, get their nodes along their length.
        length = np.bincount(
            self._owner, np.linalg.norm((self.heads - self.tails) * unit[self._owner], axis=1)
        )
        width = np.maximum(np.sqrt(self._areas * unit[:, 0]), np.minimum(diagonal, length) / 4)
        return np.asarray(width[:, None] / unit)

    def cell_counts(self, steps: Floats) -> Floats:
        """Return about how many cells each covers."""
        crossed = np.linalg.norm((self.heads - self.tails) / steps, axis=1)
        along = np.bincount(self._owner, crossed, len(self))
        return np.where(self.kinds == 2, self._areas / steps.prod(), along)

    def on_cells(self, cells: Cells) -> Nodes:
        """Weigh each cell by the area, or the length, of the shape inside it."""
        edges, position = self, cells.snapped_positions
        if not cells.is_even:  # Measured in positions, an edge is straight only within a cell.
            edges, position = self._divided(cells), cells.positions
        owner, index, amount, _ = edges._overlaps(position(edges.tails), position(edges.heads))
        amount *= np.where(self.kinds[owner] == 2, cells.measures(index), 1.0)
        return Nodes.averaging(cells.centres(index), amount, owner, len(self))

    def quadrature(self, divisions: Floats) -> Nodes:
        """Cut each shape by a lattice, and put a node at the centroid of each piece."""
        divisions = divisions * np.where(self.kinds == 1, 2, 1)[:, None]
        # With steps that are powers of two, shapes that overlap share their nodes.
        steps = 2.0 ** np.rint(np.log2(np.maximum(self.widths() / divisions, 1e-30)))
        is_point = self.kinds == 0
        steps[is_point] = 1.0
        scale = steps[self._owner]
        owner, index, amount, centre = self._overlaps(self.tails / scale, self.heads / scale)
        points = (index + centre) * steps[owner]
        if self.geographic:
            amount *= np.where(self.kinds[owner] == 2, cosdg(points[:, 1]) + 1e-12, 1.0)
        single = np.flatnonzero(is_point[self._owner])
        return Nodes.averaging(
            np.vstack([points, self.tails[single]]),
            np.append(amount, np.ones(single.size)),
            np.append(owner, self._owner[single]),
            len(self),
        )

    def _divided(self, cells: Cells) -> Outlines:
        tails, heads, edge = _cut(self.tails, self.heads, cells)
        counts = np.bincount(self._owner[edge], minlength=len(self))
        return replace(self, tails=tails, heads=heads, counts=counts)

    def _overlaps(self, tails: Floats, heads: Floats) -> Overlaps:
        """Overlay polygons and lines, whose edges are given again as positions, on unit cells."""
        starts, ends, edge = _cut(tails, heads)
        owner, index = self._owner[edge], np.floor((starts + ends) / 2).astype(np.int64)
        starts, ends = starts - index, ends - index
        is_ring, is_line = self.kinds[owner] == 2, self.kinds[owner] == 1
        enclosed = _enclosed(owner[is_ring], index[is_ring], starts[is_ring], ends[is_ring])

        owner, index, starts, ends, edge = (x[is_line] for x in (owner, index, starts, ends, edge))
        span = np.linalg.norm(heads[edge] - tails[edge], axis=1) + 1e-300
        share = np.linalg.norm(ends - starts, axis=1) / span
        step = self.heads[edge] - self.tails[edge]
        if self.geographic:
            before = np.linalg.norm(index + starts - tails[edge], axis=1) / span
            step[:, 0] *= cosdg(self.tails[edge, 1] + (before + share / 2) * step[:, 1])
        length = share * np.linalg.norm(step, axis=1)
        moments = np.column_stack([length, length[:, None] * (starts + ends) / 2])
        traced = _by_cell(owner, index, moments)

        owner, index, moments = (np.concatenate(x) for x in zip(enclosed, traced, strict=True))
        largest = np.zeros(len(self))
        np.maximum.at(largest, owner, moments[:, 0])
        kept = np.flatnonzero(moments[:, 0] > _SLIVER * largest[owner])
        centre = (moments[kept, 1:] / moments[kept, :1]).clip(0, 1).round(12)
        return owner[kept], index[kept], moments[kept, 0], centre


def _cut(tails: Floats, heads: Floats, cells: Cells | None = None) -> tuple[Floats, Floats, Ints]:
    """Cut edges between cells, by default unit ones. Return the pieces' ends, and their edges."""
    edge = np.arange(len(tails))
    for axis in range(2):
        ends = [(cells.positions(end) if cells else end)[:, axis] for end in (tails, heads)]
        first = np.floor(np.minimum(*ends)).astype(np.int64)
        counts = np.maximum(np.ceil(np.maximum(*ends)).astype(np.int64) - first, 1)
        strip, parent = ranges(first, counts), np.repeat(np.arange(len(tails)), counts)
        low, high = (cells.edge(axis, side) if cells else side for side in (strip, strip + 1))
        tails, heads, edge = tails[parent], heads[parent], edge[parent]
        step = heads - tails
        slope = step / np.where(step[:, axis] == 0, 1.0, step[:, axis])[:, None]
        tails, heads = (
            end + slope * (end[:, axis].clip(low, high) - end[:, axis])[:, None]
            for end in (tails, heads)
        )
    return tails, heads, edge


def _by_cell(owner: Ints, index: Ints, terms: Floats) -> tuple[Ints, Ints, Floats]:
    """Add up rows of terms for each owner and cell, in rows of cells from left to right."""
    order = np.lexsort([index[:, 0], index[:, 1], owner])
    keys = np.column_stack([owner, index])[order]
    first = np.flatnonzero(np.diff(keys, axis=0, prepend=keys[:1] - 1).any(axis=1))
    return keys[first, 0], keys[first, 1:], np.add.reduceat(terms[order], first)


def _enclosed(owner: Ints, index: Ints, starts: Floats, ends: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the area and first moments inside rings, cell by cell, by Green's theorem.

    A piece of a ring counts the strip to its left: in its own cell, and across every cell before.
    """
    (u, v), (du, dv) = ((starts + ends) / 2).T, (ends - starts).T
    within = [u, (u**2 + du**2 / 12) / 2, u * v + du * dv / 12]
    terms = dv[:, None] * np.column_stack([*within, np.ones_like(v), np.full_like(v, 0.5), v])
    owner, index, sums = _by_cell(owner, index, terms)
    # Each row of a closed ring sums to zero, so what lies to the right is minus the rest.
    from_right = -np.cumsum(sums[:, 3:], axis=0)
    is_inside = from_right[:, 0] > 0.5
    run = np.where(is_inside, np.diff(index[:, 0], append=0) - 1, 0).clip(0)
    run[:-1] *= (np.diff(owner) == 0) & (np.diff(index[:, 1]) == 0)
    whole = np.column_stack([ranges(index[:, 0] + 1, run), np.repeat(index[:, 1], run)])
    return (
        np.append(owner, np.repeat(owner, run)),
        np.vstack([index, whole]),
        np.vstack([sums[:, :3] + from_right, np.tile([1.0, 0.5, 0.5], (len(whole), 1))]),
    )
