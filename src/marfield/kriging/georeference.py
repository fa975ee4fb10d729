"""Where the cells of a DataArray lie: its horizontal axes, its CRS and its grid."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from numpy.typing import NDArray

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging.axis_names import axis_role, is_angle
from marfield.kriging.times import in_days

LON_LAT = "EPSG:4326"
_IN_A_DAY = {"hour": 24, "minute": 1440, "second": 86_400, "millisecond": 86_400_000}
_SNAP = 1e-3  # Of a step. Coordinates this close to even were only rounded when stored.


def crs_of(raster: xr.DataArray) -> pyproj.CRS | None:
    """Return the coordinate reference system of a raster's CF grid mapping, if it has one."""
    mapping = grid_mapping(raster)
    if mapping is None or not {"crs_wkt", "spatial_ref", "grid_mapping_name"} & {*mapping.attrs}:
        return None
    try:
        return pyproj.CRS.from_cf(mapping.attrs)
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise ValueError(f"The grid mapping {mapping.name!r} is not valid: {error}") from error


def crs_or_lon_lat(raster: xr.DataArray, grid: Grid) -> pyproj.CRS | None:
    """Return a raster's own CRS, or WGS 84 if it has only longitudes and latitudes."""
    return crs_of(raster) or (pyproj.CRS(LON_LAT) if grid.geographic else None)


def with_crs(raster: xr.DataArray, crs: Any) -> xr.DataArray:
    """Attach a CRS, and the CF attributes by which other programs know x and y."""
    for dim, axis in zip(horizontal_dims(raster) or (), "XY", strict=False):
        raster = raster.assign_coords({dim: raster[dim].assign_attrs(axis=axis)})
    if crs and horizontal_dims(raster):
        import rioxarray  # noqa: F401  (it adds the `rio` accessor)

        raster = raster.rio.write_crs(crs).rio.write_coordinate_system()
    return raster


def grid_mapping(raster: xr.DataArray) -> xr.DataArray | None:
    """Return the scalar coordinate whose attributes hold the CRS and the geotransform."""
    marks = {"crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform"}
    return next((coord for coord in raster.coords.values() if marks & {*coord.attrs}), None)


def horizontal_dims(raster: xr.DataArray) -> tuple[Hashable, Hashable] | None:
    """Return the names of the x and y dimensions, if both can be recognised."""
    roles = {_role(_coordinate(raster, dim)): dim for dim in raster.dims}
    return (roles["x"], roles["y"]) if {"x", "y"} <= roles.keys() else None


def is_raster(array: xr.DataArray) -> bool:
    """Tell a raster from a DataArray that merely lists positions or their values."""
    numbered = sum(index.dtype.kind in "iuf" for index in array.indexes.values())
    return array.ndim > 2 or bool(horizontal_dims(array)) or numbered == 2


def blank_like(raster: xr.DataArray, grid: Grid) -> xr.DataArray:
    """Return one layer of a raster, without its values, name or units."""
    spanned = raster.dims if raster.ndim == len(grid.shape) else field_dims(raster)
    layer = raster.isel({dim: 0 for dim in raster.dims if dim not in spanned}, drop=True)
    layer = layer.drop_vars([name for name in layer.coords if _role(layer[name]) == "time"])
    blank = xr.DataArray(np.broadcast_to(0.0, layer.shape), layer.coords, layer.dims)
    if (mapping := grid_mapping(blank)) is not None:
        blank.encoding["grid_mapping"] = mapping.name
    return blank


def times_of(raster: xr.DataArray) -> NDArray[Any] | None:
    """Return the times of a raster's layers, if it has any."""
    found = [coord for coord in raster.coords.values() if _role(coord) == "time"]
    if len(found) != 1:
        return None
    times = with_dates(xr.Dataset({"times": found[0].variable.to_base_variable()}))["times"]
    return times.to_numpy().ravel()


def with_dates(dataset: xr.Dataset) -> xr.Dataset:
    """Turn stored times into dates, unless their units, like "months since", fix none."""
    try:
        return xr.decode_cf(dataset, mask_and_scale=False, decode_timedelta=False)
    except ValueError, OverflowError:
        return dataset


def field_dims(raster: xr.DataArray) -> tuple[Hashable, ...]:
    """Return the dimensions that one field spans, in array order. The rest count layers."""
    horizontal = horizontal_dims(raster) or ()
    if any(raster.sizes[dim] > 1 for dim in horizontal):
        return tuple(dim for dim in raster.dims if dim in horizontal)
    dims = [dim for dim in raster.dims if raster.sizes[dim] > 1] or [raster.dims[-1]]
    if len(dims) > 2:
        dims = [dim for dim in dims if _role(raster[dim]) != "time" and dim != "band"]
    if len(dims) not in (1, 2):
        raise ValueError(
            f"A raster has one or two dimensions, and it is unclear which of {raster.dims} "
            "they are. Name them with dims (--dims); the others then count layers."
        )
    return tuple(dims)


def grid_of(raster: xr.DataArray, dims: Sequence[Hashable]) -> Grid:
    """Return the grid that `dims` span, with x or longitude as the first coordinate."""
    _refuse_curved(raster, dims)
    coords = [_coordinate(raster, dim) for dim in dims]
    roles = [_role(coord) for coord in coords]
    if set(roles) != {"x", "y"}:
        return Grid(tuple(_axis(coord) for coord in coords))
    x, y = roles.index("x"), roles.index("y")
    geographic = _is_geographic(raster, coords)
    axes = [_axis(coord, wraps=geographic and coord is coords[x]) for coord in coords]
    if geographic:
        if (extreme := np.abs(axes[y]).max()) > 90 + 1e-4:
            raise ValueError(
                f"The latitude {coords[y].name!r} reaches {extreme:g}, beyond 90 degrees. "
                "If it is not in degrees, rename it or correct its units and CRS."
            )
        axes[y] = axes[y].clip(-90, 90)
    return Grid(tuple(axes), (x, y), geographic)


def time_dim(raster: xr.DataArray) -> Hashable:
    """Return the dimension that is time."""
    found = [dim for dim in raster.dims if _role(raster[dim]) == "time"]
    if len(found) != 1:
        raise ValueError(
            f"It is unclear which of {raster.dims} is time. Name it with time= (--time-dim)."
        )
    return found[0]


def time_axis(coord: xr.DataArray) -> Floats:
    """Return times in days if they are dates, be they decoded or not; else as they are."""
    unit, since, _ = str(coord.attrs.get("units", "")).lower().partition(" since ")
    return _axis(coord) / _IN_A_DAY.get(unit.strip().removesuffix("s") if since else "", 1)


def evened(axis: NDArray[Any], slack: float = _SNAP) -> Floats | None:
    """Return `axis` with exactly equal steps, or None if it strays by over `slack` steps."""
    # Through text, float32's 28.1 becomes 28.1 and not 28.100000381.
    first, last = float(str(axis[0])), float(str(axis[-1]))
    even = np.linspace(first, last, axis.size)
    rounding = 2 * float(np.spacing(np.abs(axis).max())) if axis.dtype.kind == "f" else 0.0
    allowed = max(slack * abs(last - first) / max(axis.size - 1, 1), rounding)
    return even if np.abs(even - axis).max() <= allowed else None


def _coordinate(raster: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """Return the positions along `dim`, which another coordinate's name may hide."""
    if dim not in raster.coords:
        for coord in raster.coords.values():
            if coord.dims == (dim,) and _role(coord):
                return raster[coord.name]
    return raster[dim]


def _role(coord: xr.DataArray) -> str | None:
    if coord.dtype.kind in "Mm" or " since " in str(coord.attrs.get("units")):
        return "time"
    by_axis = {"X": "x", "Y": "y", "T": "time"}.get(str(coord.attrs.get("axis")).upper())
    return by_axis or next(filter(None, map(axis_role, _labels(coord))), None)


def _labels(coord: xr.DataArray) -> list[str]:
    """Return what a coordinate is called, the most trustworthy first."""
    labels = [coord.attrs.get("units"), coord.attrs.get("standard_name"), coord.name]
    return [str(label) for label in labels if label]


def _is_geographic(raster: xr.DataArray, coords: list[xr.DataArray]) -> bool:
    if any(coord.name not in raster.coords for coord in coords):
        return False  # Bare dimensions count cells, whatever their names.
    units = [str(coord.attrs.get("units", "")).lower() for coord in coords]
    if all(unit.startswith("degree") for unit in units):
        return True
    if (crs := crs_of(raster)) is not None:
        return crs.is_geographic and crs.axis_info[0].unit_name.lower().startswith("degree")
    in_lengths = {"m", "km", "metre", "metres", "meter", "meters"} & {*units}
    return not in_lengths and all(any(map(is_angle, _labels(coord))) for coord in coords)


def _axis(coord: xr.DataArray, *, wraps: bool = False) -> Floats:
    values = coord.to_numpy()
    if isinstance(coord.to_index(), xr.CFTimeIndex):
        values = (values - values[0]).astype("timedelta64[us]")
    if values.dtype.kind == "M":
        values = in_days(values)
    elif values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    elif values.dtype.kind not in "iuf":
        raise ValueError(
            f"The coordinate {coord.name!r} holds labels, not positions. "
            "Name the dimensions that the field spans with dims (--dims)."
        )
    if wraps and not _is_monotonic(values):
        values = np.unwrap(values, period=360)
    if not _is_monotonic(values):
        raise ValueError(
            f"The coordinate {coord.name!r} must rise or fall strictly. "
            "Sort it, and remove repeats and missing values."
        )
    even = evened(values)
    return values.astype(np.float64) if even is None else even


def _is_monotonic(values: NDArray[Any]) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def _refuse_curved(raster: xr.DataArray, dims: Sequence[Hashable]) -> None:
    """Refuse a raster whose positions are known only cell by cell."""
    # Index coordinates beside 2-D ones are often mere cell numbers, which have no units.
    placed = all("units" in _coordinate(raster, dim).attrs for dim in dims)
    if len(dims) < 2 or placed:
        return
    for name, coord in raster.coords.items():
        curved = set(coord.dims) == set(dims) and _role(coord) in ("x", "y")
        if curved and any((np.abs(np.diff(raster[dim])) == 1).all() for dim in dims):
            raise ValueError(
                f"The raster is rotated or curvilinear: its coordinate {name!r} is 2-D. Resample "
                "it to a regular grid, krige its cells as points, or drop that coordinate "
                "to measure lengths in cells."
            )
