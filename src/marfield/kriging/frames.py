"""Positions in a DataFrame or a GeoDataFrame, which are known by their methods, not imported."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from marfield.kriging.axis_names import axis_role, coordinate_columns, is_angle
from marfield.kriging.crs import crs_name, disagree, parse_crs
from marfield.kriging.times import is_time

if TYPE_CHECKING:
    import pyproj


def is_frame(given: Any) -> bool:
    return hasattr(given, "columns") and hasattr(given, "iloc")


def has_geometry(given: Any) -> bool:
    return hasattr(given, "set_crs") and hasattr(given, "iloc")


def column_of(table: Any, name: str, whose: str) -> Any:
    if not is_frame(table):
        raise ValueError(f"{name!r} names a column, but the {whose} are not a DataFrame.")
    if list(table.columns).count(name) != 1:
        have = ", ".join(map(str, table.columns))
        raise ValueError(f"The {whose} need one column {name!r}. Their columns are: {have}.")
    return table[name]


def crs_of_table(table: Any, given: Any, option: str) -> "pyproj.CRS | None":
    """Return the CRS that is given or that the geometry has, which must agree."""
    stated, own = parse_crs(given), table.crs if has_geometry(table) else None
    if stated and own and disagree(stated, own):
        raise ValueError(f"{option} is {crs_name(stated)}, but the geometry has {crs_name(own)}.")
    return stated or own


def date_columns(table: Any) -> list[Any]:
    if not is_frame(table):
        return []
    return [name for index, name in enumerate(table.columns) if is_time(table.iloc[:1, index])]


def recognised(table: Any, taken: Collection[Any], geographic: bool | None, whose: str) -> Any:
    """Return the coordinates in a table that has other columns too."""
    if has_geometry(table):
        return table.geometry.x.to_frame("x").assign(y=table.geometry.y.to_numpy())
    free = [name for name in table.columns if name not in taken]
    found = [0] if len(free) == 1 else coordinate_columns(list(map(str, free)), geographic)
    if not found:
        raise ValueError(
            f"It is unclear which of {', '.join(map(str, free))} are the coordinates of the "
            f"{whose}. Pass those columns alone, as table[['a', 'b']], and the rest as Series."
        )
    return table[[free[index] for index in found]]


def x_first(table: Any) -> Any:
    """Swap the first two columns if their names say that y comes first."""
    if [axis_role(str(name)) for name in table.columns[:2]] == ["y", "x"]:
        return table.iloc[:, [1, 0, *range(2, table.shape[1])]]
    return table


def is_lon_lat(names: Sequence[Any]) -> bool:
    return sum(is_angle(str(name)) for name in names[:2]) == 2
