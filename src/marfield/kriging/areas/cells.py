"""The cells of a grid, continued without end beyond its border."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield.domain.grid import Grid

SNAP = 2e-3  # Of a step. Positions this close differ only by how they were stored.


@dataclass(frozen=True, eq=False)
class Cells:
    """Axes are in the order of the coordinates, and rise. Cell i spans positions i to i + 1."""

    axes: tuple[Floats, ...]
    geographic: bool

    @classmethod
    def of(cls, grid: Grid) -> Cells:
        return cls(tuple(np.sort(grid.axes[axis]) for axis in grid.order), grid.geographic)

    @property
    def shape(self) -> Ints:
        return np.array([axis.size for axis in self.axes])

    @cached_property
    def edges(self) -> tuple[Floats, ...]:
        return tuple(map(cell_edges, self.axes))

    @cached_property
    def steps(self) -> Floats:
        return np.array([np.ptp(edges) / (edges.size - 1) for edges in self.edges])

    @property
    def is_even(self) -> bool:
        pairs = zip(self.edges, self.steps, strict=True)
        return all(np.ptp(np.diff(edges)) <= 1e-6 * step for edges, step in pairs)

    def turns(self, points: Floats) -> Floats:
        """Return the shifts, by whole turns of longitude, that bring points nearest to the grid."""
        shift = np.zeros(points.shape)
        if self.geographic:
            shift[:, 0] = 360 * np.ceil((self.edges[0][[0, -1]].mean() - 180 - points[:, 0]) / 360)
        return shift

    def positions(self, points: Floats) -> Floats:
        columns = []
        for edges, x in zip(self.edges, points.T, strict=True):
            below = np.minimum(x - edges[0], 0) / (edges[1] - edges[0])
            above = np.maximum(x - edges[-1], 0) / (edges[-1] - edges[-2])
            columns.append(np.interp(x, edges, np.arange(edges.size)) + below + above)
        return np.column_stack(columns)

    def snapped_positions(self, points: Floats) -> Floats:
        """Move positions that miss an edge by rounding onto it."""
        positions = self.positions(points)
        nearest = positions.round()
        return np.where(np.abs(positions - nearest) < SNAP, nearest, positions)

    def along(self, axis: int, index: Ints) -> tuple[Floats, Floats]:
        """Return the centres and the widths of cells along one axis."""
        inside = index.clip(0, self.axes[axis].size - 1)
        width = np.diff(self.edges[axis])[inside]
        centre = self.axes[axis][inside] + (index - inside) * width
        if self.geographic and axis == 1:
            centre = centre.clip(-90, 90)
        return centre, width

    def edge(self, axis: int, index: Ints) -> Floats:
        """Return where cells start along one axis."""
        inside = index.clip(0, self.axes[axis].size - 1)
        return np.asarray(self.edges[axis][inside] + (index - inside) * self.along(axis, index)[1])

    def centres(self, index: Ints) -> Floats:
        return np.column_stack([self.along(*each)[0] for each in enumerate(index.T)])

    def measures(self, index: Ints) -> Floats:
        """Return numbers in proportion to the cells' areas."""
        measure = np.ones(len(index))
        for axis, column in enumerate(index.T):
            centre, width = self.along(axis, column)
            if self.geographic and axis == 1:
                south, north = np.radians([centre - width / 2, centre + width / 2])
                width = np.sin(north.clip(max=np.pi / 2)) - np.sin(south.clip(min=-np.pi / 2))
            measure *= width
        return measure

    def holding(self, points: Floats) -> tuple[Ints, Bools]:
        """Return the cell that holds each point, and whether it is one of the grid's own."""
        positions = self.positions(points + self.turns(points)).clip(-1e15, 1e15)
        is_inside = np.asarray(((positions > -SNAP) & (positions < self.shape + SNAP)).all(axis=1))
        index = np.floor(positions).astype(np.int64)
        return np.where(is_inside[:, None], index.clip(0, self.shape - 1), index), is_inside


def cell_edges(centres: Floats) -> Floats:
    """Return the edges of the cells along an axis with at least two."""
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([2 * centres[:1] - middles[:1], middles, 2 * centres[-1:] - middles[-1:]])


def values_at(points: Floats, values: Floats, grid: Grid) -> Floats:
    """Return the value of the cell that holds each point, or NaN outside the grid."""
    cells = Cells.of(grid)
    falling = [axis for axis, centres in enumerate(grid.axes) if centres[0] > centres[-1]]
    index, is_inside = cells.holding(points)
    image = np.flip(values, tuple(falling)).transpose(grid.order)
    return np.where(is_inside, image[tuple(index.clip(0, cells.shape - 1).T)], np.nan)
