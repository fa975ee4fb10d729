"""Averages over boxes whose sides follow the axes, in any number of dimensions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import cosdg

from marfield._core.arrays import Floats, Ints, ranges
from marfield.kriging.areas.cells import Cells
from marfield.kriging.areas.nodes import Nodes

_ORDER = 4  # Of the Gauss-Legendre rule in each panel.


@dataclass(frozen=True, eq=False)
class Boxes:
    low: Floats
    high: Floats
    geographic: bool

    def __len__(self) -> int:
        return len(self.low)

    def take(self, index: Ints) -> Boxes:
        return replace(self, low=self.low[index], high=self.high[index])

    def shifted(self, shift: Floats) -> Boxes:
        return replace(self, low=self.low + shift, high=self.high + shift)

    def bounds(self) -> tuple[Floats, Floats]:
        return self.low, self.high

    def widths(self) -> Floats:
        """Return the lengths, along each axis, that `quadrature` divides."""
        return self.high - self.low

    @property
    def usual_divisions(self) -> float:
        return 16.0 if self.low.shape[1] == 1 else 4.0

    def cell_counts(self, steps: Floats) -> Floats:
        """Return about how many cells each covers, or 0 if it is much thinner than they are."""
        across = self.widths() / steps
        return np.where(across.min(axis=1) >= 0.5, across.prod(axis=1), 0.0)

    def on_cells(self, cells: Cells) -> Nodes:
        """Weigh each cell by its overlap with the box."""
        low, high = cells.snapped_positions(self.low), cells.snapped_positions(self.high)
        first = np.floor(low).astype(np.int64)
        counts = np.maximum(np.ceil(high).astype(np.int64) - first, 1)
        owner = np.repeat(np.arange(len(self)), counts.prod(axis=1))
        index, share = np.empty((owner.size, low.shape[1]), dtype=np.int64), np.ones(owner.size)
        for axis, place in _places(counts, owner):
            index[:, axis] = cell = first[owner, axis] + place
            overlap = np.minimum(high[owner, axis], cell + 1) - np.maximum(low[owner, axis], cell)
            share *= np.maximum(overlap, 1e-12)
        return Nodes.averaging(
            cells.centres(index), share * cells.measures(index), owner, len(self)
        )

    def quadrature(self, divisions: Floats) -> Nodes:
        """Use Gauss-Legendre rules, with at least so many nodes along each axis."""
        wanted = np.where(self.widths() > 0, np.ceil(divisions - 1e-9), 1).clip(1).astype(np.int64)
        order = np.minimum(wanted, _ORDER)
        panels = -(-wanted // order)
        counts = order * panels
        rules = [np.polynomial.legendre.leggauss(size) for size in range(1, _ORDER + 1)]
        abscissa, weight = np.hstack(rules)
        owner = np.repeat(np.arange(len(self)), counts.prod(axis=1))
        points, measure = np.empty((owner.size, counts.shape[1])), np.ones(owner.size)
        for axis, place in _places(counts, owner):
            size = order[owner, axis]
            panel, node = np.divmod(place, size)
            node += size * (size - 1) // 2
            fraction = (panel + (1 + abscissa[node]) / 2) / panels[owner, axis]
            points[:, axis] = self.low[owner, axis] + fraction * self.widths()[owner, axis]
            measure *= weight[node]
        if self.geographic:
            measure *= cosdg(points[:, 1]) + 1e-12
        return Nodes.averaging(points, measure, owner, len(self))


def _places(counts: Ints, owner: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each axis, and every node's place along it, in boxes with `counts` nodes a side."""
    totals = counts.prod(axis=1)
    rest = ranges(np.zeros_like(totals), totals)
    for axis in range(counts.shape[1]):
        rest, place = np.divmod(rest, counts[owner, axis])
        yield axis, place
