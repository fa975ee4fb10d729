"""Coordinate reference systems. pyproj is slow to load, so it waits until there is one."""

from typing import TYPE_CHECKING, Any

import numpy as np

from marfield._core.arrays import Floats

if TYPE_CHECKING:
    import pyproj


def parse_crs(given: Any) -> "pyproj.CRS | None":
    """Read a code such as EPSG:28992, WKT, a PROJ string or a CRS object."""
    if given is None:
        return None
    import pyproj

    try:
        return pyproj.CRS(given)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"{given!r} is no known reference system, such as EPSG:28992.") from error


def disagree(one: "pyproj.CRS | None", other: "pyproj.CRS | None") -> bool:
    """Tell whether both are known, and put the same coordinates in different places."""
    if one is None or other is None or one.equals(other, ignore_axis_order=True):
        return False
    # Files spell one system in many ways, and ESRI's own drops its code.
    return one.to_epsg() is None or one.to_epsg() != other.to_epsg()


def crs_name(crs: "pyproj.CRS") -> str:
    code = crs.to_authority()
    return f"{crs.name} ({':'.join(code)})" if code else crs.name


def reprojected(points: Floats, source: "pyproj.CRS | None", target: "pyproj.CRS | None") -> Floats:
    """Move points, shape (n, 2) with x first, to another CRS if the two disagree."""
    if source is None or target is None or not disagree(source, target):
        return points
    import pyproj

    try:
        transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
        return np.column_stack(transformer.transform(points[:, 0], points[:, 1], errcheck=True))
    except pyproj.exceptions.ProjError as error:
        raise ValueError(
            f"Cannot go from {crs_name(source)} to {crs_name(target)}: {error}"
        ) from error


def length_unit(crs: "pyproj.CRS | None", geographic: bool) -> str | None:
    """Return the unit in which lengths are measured, if it is known."""
    if geographic:
        return "km"
    if crs is None or not crs.axis_info:
        return None
    return {"kilometre": "km", "meter": "metre"}.get(
        name := crs.axis_info[0].unit_name.lower(), name
    )
