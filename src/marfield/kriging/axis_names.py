"""The usual names of coordinates, for the axes of rasters and the columns of tables."""

import re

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


def _plain(name: str) -> str:
    return re.sub(r"[(\[].*|[\W_]", "", name.casefold())
