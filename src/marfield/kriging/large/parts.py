"""Data and targets in parts, whose layout depends on the input alone."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import RowError
from marfield.domain.grid import Grid

PART_SIDE = 256  # Cells.
LARGEST_WHOLE = 2**18  # A layer of up to so many cells is solved in one piece.

Places = NDArray[Any]  # The numbers of a raster's cells in C order, or coordinates (n, d).
# A part as it is stored: "values" and perhaps "noise". A raster adds "keep", and points add
# "coords", "rows" and "targets".
Piece = Mapping[str, NDArray[Any]]


class Data(NamedTuple):
    places: Places
    values: Floats
    noise: Floats  # Zero, unless each datum has its own.
    rows: Ints  # What to call each datum in a message.

    def take(self, chosen: NDArray[Any]) -> Data:
        return Data(*(column[chosen] for column in self))

    @classmethod
    def joined(cls, several: Iterable[Data]) -> Data:
        return cls(*map(np.concatenate, zip(*several, strict=True)))


@dataclass(frozen=True, eq=False)
class Cells:
    """A raster's cells, in windows of shape `side`. `level` is the grid without any time axis."""

    grid: Grid
    level: Grid
    side: tuple[int, ...]

    @classmethod
    def of(cls, grid: Grid, level: Grid) -> Cells:
        is_cut = len(grid.shape) == len(level.shape) == 2 and math.prod(grid.shape) > LARGEST_WHOLE
        return cls(grid, level, (PART_SIDE, PART_SIDE) if is_cut else grid.shape)

    @property
    def geographic(self) -> bool:
        return self.grid.geographic

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of windows along each axis."""
        return tuple(-(-n // side) for n, side in zip(self.grid.shape, self.side, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def window(self, part: int) -> tuple[slice, ...]:
        corner = np.multiply(np.unravel_index(part, self.counts), self.side)
        end = np.minimum(corner + self.side, self.grid.shape)
        return tuple(map(slice, corner.tolist(), end.tolist(), strict=True))

    def shape_of(self, part: int) -> tuple[int, ...]:
        return tuple(cut.stop - cut.start for cut in self.window(part))

    def all_in(self, part: int) -> Ints:
        return np.ravel(np.ravel_multi_index(np.ogrid[self.window(part)], self.grid.shape))

    def unpack(self, part: int, piece: Piece) -> tuple[Data, Places]:
        """Return a part's data and targets."""
        cells, keep, values = self.all_in(part), piece["keep"].ravel(), piece["values"].ravel()
        seen = keep & ~np.isnan(values)
        noise = piece["noise"].ravel()[seen] if "noise" in piece else np.zeros(seen.sum())
        return Data(cells[seen], values[seen], noise, cells[seen]), cells[keep]

    def positions(self, places: Places) -> Floats:
        index = np.unravel_index(places, self.grid.shape)
        return np.column_stack([self.grid.axes[axis][index[axis]] for axis in self.grid.order])

    def explained(self, error: RowError) -> ValueError:
        """Name the cells that an error gives by number."""
        cells = np.column_stack(np.unravel_index(error.rows, self.grid.shape)).tolist()
        named = " and ".join(str(tuple(cell)) for cell in cells)
        return ValueError(f"At index {named}: {error.reason}")


@dataclass(frozen=True, eq=False)
class Points:
    """Scattered data and targets, in `count` compact groups."""

    count: int
    geographic: bool

    def __len__(self) -> int:
        return self.count

    def unpack(self, part: int, piece: Piece) -> tuple[Data, Places]:
        noise = piece.get("noise", np.zeros(piece["values"].size))
        return Data(piece["coords"], piece["values"], noise, piece["rows"]), piece["targets"]

    def positions(self, places: Places) -> Floats:
        return places

    def explained(self, error: RowError) -> ValueError:
        return error


Ground = Cells | Points
