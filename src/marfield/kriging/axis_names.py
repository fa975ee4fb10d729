"""The usual names of coordinates, for the axes of rasters and the columns of tables."""

import re
from collections.abc import Sequence

# Names are compared in lower case, without punctuation or a unit in brackets.
_LONGITUDE = r"(grid|decimal|nav|[rx])?(lon|long|lng|longitude)s?(deg|dd|degrees)?|degrees?e(ast)?"
_LATITUDE = r"(grid|decimal|nav|[rx])?(lat|latitude)s?(deg|dd|degrees)?|degrees?n(orth)?"
_CARTESIAN = r"(projection|coords?|utm|point|pos)?{}(c|coord|coordinate|loc|location|pos|utm)?"
_UNIT = r"(m|km|ft)?"
_ROLES = {
    "x": rf"{_LONGITUDE}|({_CARTESIAN.format('x')}|(utm)?east(ing)?s?){_UNIT}",
    "y": rf"{_LATITUDE}|({_CARTESIAN.format('y')}|(utm)?north(ing)?s?){_UNIT}",
    "z": rf"{_CARTESIAN.format('z')}{_UNIT}",
    "time": r"t|(valid)?time|date|datetime|timestamp|(decimal)?year|decimaldate|month|day",
}


def axis_role(name: str) -> str | None:
    """Return "x", "y", "z" or "time" for a usual name of that coordinate, else None.

    >>> [axis_role(name) for name in ("Longitude", "Northing (m)", "DATE", "zinc")]
    ['x', 'y', 'time', None]
    """
    plain = _plain(name)
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, plain)), None)


def is_angle(name: str) -> bool:
    """Tell whether a name or unit is that of a longitude or a latitude."""
    return re.fullmatch(f"{_LONGITUDE}|{_LATITUDE}", _plain(name)) is not None


def coordinate_columns(names: Sequence[str], geographic: bool | None) -> list[int] | None:
    """Return which of a table's columns are its coordinates, or None if that is unclear."""

    def having(role: str, angle: bool = False) -> list[int]:
        kinds = [(axis_role(name), is_angle(name)) for name in names]
        return [column for column, kind in enumerate(kinds) if kind == (role, angle)]

    planar, spherical = [having("x"), having("y")], [having("x", True), having("y", True)]
    choices = [spherical, planar] if geographic else [[*planar, having("z")], planar, spherical]
    line = [] if having("y") or having("y", True) else [[having("time")], [having("x")]]
    choice = next((each for each in (*choices, *line) if all(each)), None)
    if choice is None or any(len(candidates) > 1 for candidates in choice):
        return None
    return [candidates[0] for candidates in choice]


def counterpart(name: str, others: Sequence[str]) -> str:
    """Return the one other name for the same coordinate, such as "lon" for "Longitude"."""
    kind = axis_role(name), is_angle(name)
    alike = [each for each in others if kind[0] and (axis_role(each), is_angle(each)) == kind]
    return alike[0] if len(alike) == 1 else name


def _plain(name: str) -> str:
    return re.sub(r"[(\[].*|[\W_]", "", name.casefold())
