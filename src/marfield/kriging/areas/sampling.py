"""Choosing the nodes of areas: the cells of a grid where that serves, or their own."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield.kriging.areas.boxes import Boxes
from marfield.kriging.areas.cells import SNAP, Cells
from marfield.kriging.areas.kinds import Supports
from marfield.kriging.areas.nodes import Nodes
from marfield.kriging.areas.outlines import Outlines
from marfield.kriging.areas.resolution import Resolution
from marfield.kriging.capacity import check_fits

# A grid may grow by this factor, or to this many cells, to hold areas that reach beyond it.
_MOST_GROWTH, _FEW_CELLS = 2.0, 100_000


@dataclass(frozen=True, eq=False)
class Sampling:
    """Functionals whose nodes are `fixed`, and `free` ones, whose nodes await the covariance."""

    fixed: Nodes | None
    free: Boxes | Outlines | None
    order: Ints | None = None  # Puts the fixed and the free ones back in place.

    @classmethod
    def of(cls, areas: Supports, cells: Cells | None = None, least: float = 1.0) -> Sampling:
        """An area that covers at least `least` of the `cells` is their mean."""
        if isinstance(areas, Nodes):
            return cls(areas, None)
        if cells is None:
            return cls(None, areas)
        low, high = areas.bounds()
        areas = areas.shifted(cells.turns((low + high) / 2))
        covered = areas.cell_counts(cells.steps)
        is_fixed = _within_reach(areas, cells, covered >= least * (1 - 4 * SNAP))
        fixed, free = np.flatnonzero(is_fixed), np.flatnonzero(~is_fixed)
        if fixed.size == 0:
            return cls(None, areas)
        check_fits([int(covered[fixed].sum() / 2)], "The areas overlap too many cells.")
        nodes = areas.take(fixed).on_cells(cells)
        if free.size == 0:
            return cls(nodes, None)
        return cls(nodes, areas.take(free), np.argsort(np.append(fixed, free)))

    def take(self, index: Ints) -> Sampling:
        stored = index if self.order is None else self.order[index]
        count = 0 if self.fixed is None else len(self.fixed)
        fixed, free = np.flatnonzero(stored < count), np.flatnonzero(stored >= count)
        return Sampling(
            self.fixed.take(stored[fixed]) if self.fixed and fixed.size else None,
            self.free.take(stored[free] - count) if self.free and free.size else None,
            np.argsort(np.append(fixed, free)),
        )

    def nodes(self, resolution: Resolution | float) -> Nodes:
        """Return all nodes. A number stands for so many divisions of every free area."""
        parts = [] if self.fixed is None else [self.fixed]
        if self.free is not None:
            if isinstance(resolution, Resolution):
                divisions = resolution.divisions(self.free)
            else:
                divisions = np.full(self.free.widths().shape, resolution)
            _check_count(divisions)
            parts.append(self.free.quadrature(divisions))
        joined = Nodes.joined(parts)
        return joined if self.order is None else joined.take(self.order)


def _within_reach(areas: Boxes | Outlines, cells: Cells, wanted: Bools) -> Bools:
    """Return the wanted areas, or if the grid would grow too much, those on it."""
    low, high = map(cells.snapped_positions, areas.bounds())
    touches = ((high > 0) & (low < cells.shape)).all(axis=1)
    for chosen in (wanted, wanted & touches):
        first = low[chosen].min(axis=0, initial=0)
        last = np.maximum(high[chosen].max(axis=0, initial=0), cells.shape)
        if np.prod(last - first) <= max(_MOST_GROWTH * cells.shape.prod(), _FEW_CELLS):
            return chosen
    return np.asarray(wanted & ((low >= 0) & (high <= cells.shape)).all(axis=1))


def _check_count(divisions: Floats) -> None:
    count = np.ceil(divisions).prod(axis=1).sum()
    try:
        check_fits([count])
    except ValueError:
        raise ValueError(
            f"The areas need {count:.3g} nodes, which is too many for memory. They are many, or "
            "far larger than the covariance's length. Split them up, or allow a larger tolerance."
        ) from None
