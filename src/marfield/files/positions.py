"""Which columns of a table hold positions, and the positions in them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marfield._core.arrays import Bools
from marfield.files.names import listed
from marfield.files.sentinels import undeclared_sentinel
from marfield.files.table import Table
from marfield.kriging.axis_names import axis_role, coordinate_columns, counterpart, is_angle

_PLAUSIBLE = 360  # A code for a gap such as 0 or -99 is also an ordinary coordinate.


@dataclass(frozen=True, eq=False)
class Positions:
    """The coordinate columns of a table, x or longitude first."""

    table: Table
    columns: tuple[int, ...]
    geographic: bool

    @classmethod
    def find(
        cls,
        table: Table,
        given: Sequence[str] | None,
        *,
        taken: Collection[int] = (),
        geographic: bool | None = None,
    ) -> Positions:
        """Take the `given` columns, or recognise some among those not `taken`.

        Left as None, `geographic` is true for columns called longitude and latitude.
        """
        columns = [table.column(name) for name in given or ()]
        columns = columns or _recognised(table, taken, geographic)
        if not 1 <= len(set(columns)) == len(columns) <= 3:
            raise ValueError(f"Coordinates are one to three different columns; got {given}.")
        names = [table.names[column] for column in columns]
        if [axis_role(name) for name in names[:2]] == ["y", "x"]:
            columns[:2] = columns[1::-1]
        if geographic is None:
            geographic = sum(map(is_angle, names)) == 2
        if geographic and len(columns) != 2:
            raise ValueError(
                f"The sphere takes two coordinates, longitude and latitude; got {listed(names)}."
            )
        return cls(table, tuple(columns), geographic)

    @property
    def names(self) -> list[str]:
        return [self.table.names[column] for column in self.columns]

    def matched_in(self, other: Table, given: Sequence[str] | None) -> Positions:
        """Find the same coordinates in another table: by name, by role, or as its first columns."""
        count = len(self.columns)
        if given is None and not other.has_header:
            given = other.names[:count]
        elif given is None and self.table.has_header:
            given = [_counterpart(name, other) for name in self.names]
        matched = Positions.find(other, given, geographic=self.geographic)
        if len(matched.columns) != count:
            raise ValueError(
                f"The data's coordinates are {listed(self.names)}, but those of {other.path} "
                f"are {listed(matched.names)}. Give as many with --at-coords."
            )
        return matched

    def read(self, needed: Bools | None = None) -> NDArray[Any]:
        """Return floats (n, d), or dates (n,), refusing gaps in the `needed` rows (all if None)."""
        codes = tuple(code for code in self.table.dialect.nodata if not abs(code) <= _PLAUSIBLE)
        table = replace(self.table, dialect=replace(self.table.dialect, nodata=codes))
        read = table.dates_or_numbers if len(self.columns) == 1 else table.numbers
        axes = [table.angles(each) if self.geographic else read(each) for each in self.columns]
        for column, axis in zip(self.columns, axes, strict=True):
            table.refuse(
                ~np.isfinite(axis), "the coordinate is missing or infinite.", column, needed
            )
            found = undeclared_sentinel(axis, codes) if axis.dtype.kind == "f" else None
            if found and abs(found.value) > _PLAUSIBLE:
                table.refuse(axis == found.value, found.reason, column, needed)
        if self.geographic:
            reason = "a latitude lies between -90 and 90. Are the columns swapped?"
            table.refuse(np.abs(axes[1]) > 90, reason, self.columns[1], needed)
        return axes[0] if axes[0].dtype.kind == "M" else np.column_stack(axes)


def _recognised(table: Table, taken: Collection[int], geographic: bool | None) -> list[int]:
    free = [column for column in range(len(table.names)) if column not in taken]
    if (not table.has_header and 1 <= len(free) <= 3) or len(free) == 1:
        return free
    if found := coordinate_columns([table.names[column] for column in free], geographic):
        return [free[index] for index in found]
    raise ValueError(
        f"It is unclear which columns of {table.path} are coordinates. "
        f"Name them with --coords, from: {listed(table.names)}."
    )


def _counterpart(name: str, other: Table) -> str:
    try:
        return other.names[other.column(counterpart(name, other.names))]
    except ValueError as error:
        raise ValueError(f"{error} Name its coordinates with --at-coords.") from error
