"""Where `krige` estimates: at rows of positions, on a grid, or on the cells of a raster."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging import frames
from marfield.kriging.axis_names import counterpart
from marfield.kriging.capacity import check_fits
from marfield.kriging.columns import matrix_of
from marfield.kriging.covering import covering_axes
from marfield.kriging.crs import crs_name, disagree, parse_crs, reprojected
from marfield.kriging.point_data import PointData
from marfield.kriging.times import as_dates, is_time

if TYPE_CHECKING:
    import pyproj

_MOST_OWN_TIMES = 1000  # With more, a map at each of the data's times is hardly what was meant.


@dataclass(frozen=True, eq=False)
class Targets:
    """`points` are in the data's coordinates, in the C order of `shape`.

    `template` is what the maps take their labels from. `grid` and `crs` are the cells' own, and
    `steps` the times at each of which the grid is repeated.
    """

    points: Floats
    shape: tuple[int, ...]
    template: Any = None
    table: Any = None
    grid: Grid | None = None
    crs: "pyproj.CRS | None" = None
    steps: Floats | None = None


def placed(
    coords: Any,
    values: Any,
    at: Any,
    *,
    spacing: Any = None,
    times: Any = None,
    at_times: Any = None,
    crs: Any = None,
    at_crs: Any = None,
    geographic: bool | None = None,
    taken: tuple[Any, ...] = (),
) -> tuple[PointData, Targets]:
    """Bring the arguments of `krige` that say where things are to one set of coordinates."""
    if spacing is not None and at is not None:
        raise ValueError("spacing lays a new grid. Give it or at, not both.")
    crs, at_crs = frames.crs_of_table(coords, crs, "crs"), frames.crs_of_table(at, at_crs, "at_crs")
    shared_dates = [name for name in frames.date_columns(coords) if name in frames.date_columns(at)]
    if times is None and isinstance(values, str) and len(shared_dates) == 1:
        others = frames.recognised(coords, (values, *taken), geographic, "data")
        times = shared_dates[0] if others.shape[1] == 2 else None
    grid = at if isinstance(at, Grid) else None
    if _is_raster(at):
        at, grid, at_crs = _raster(at, at_crs)
    if grid is not None and grid.geographic and crs is None and geographic is None:
        geographic = True  # Data without a CRS of their own share the raster's.
    data = PointData.of(coords, values, times=times, crs=crs, geographic=geographic, taken=taken)
    if at_times is not None and not data.time:
        raise ValueError("The targets have times, but the data have none. Give times (--time).")
    if not data.present.size:
        raise ValueError("There are no data: every value is missing.")
    if at is None:
        at, grid = _covering(data, spacing)
    if grid is None:
        targets = _rows(at, data, at_times, at_crs)
    else:
        data = replace(data, crs=data.crs or at_crs)
        targets = _cells(None if at is grid else at, grid, data, at_times, at_crs)
    if targets.points.shape[1] != data.points.shape[1]:
        raise ValueError(
            f"The data have {data.dimension} coordinates and the targets "
            f"{targets.points.shape[1] - data.time}."
        )
    return data, targets


def _rows(at: Any, data: PointData, at_times: Any, at_crs: "pyproj.CRS | None") -> Targets:
    table, template = at, at if np.ndim(at) == 1 and hasattr(at, "name") else None
    if frames.is_frame(at) or frames.has_geometry(at):
        template = at.index.to_series()
        if isinstance(at_times, str) and at_times in getattr(at, "columns", ()):
            at_times = at[at_times]
        elif data.time and at_times is None:
            dates = frames.date_columns(at)
            at_times = frames.column_of(
                at, dates[0] if len(dates) == 1 else data.time_name, "targets"
            )
        at = _coordinates(at, data, at_crs, getattr(at_times, "name", None))
        if (
            at_crs is None
            and frames.is_lon_lat(at.columns)
            and not frames.is_lon_lat(data.names or ())
        ):
            at_crs = parse_crs("EPSG:4326") if data.crs or data.names else None
    if not data.time and is_time(at) != data.has_dates:
        raise ValueError("coords and at must both be dates, or both be numbers.")
    if np.shape(at) == (data.dimension,) != (1,):  # A single target.
        at, template = np.reshape(np.asarray(at), (1, -1)), None
    points = matrix_of(at, "at", "targets")
    if (
        at_crs is not None
        and data.crs is None
        and (at_crs.is_geographic or not frames.has_geometry(table))
    ):
        raise ValueError(
            f"The targets are in {crs_name(at_crs)}, and the data in no stated CRS. "
            "Give the data's as crs (--crs)."
        )
    if disagree(at_crs, data.crs):
        data.check_is_map()
        points = reprojected(points, at_crs, data.crs)
    if data.time:
        if at_times is None:
            raise ValueError("The data have times, so the targets need them: at_times (--at-time).")
        moments = _moments(at_times, data, len(points) if np.ndim(at_times) else 1)
        points = np.column_stack([points, np.broadcast_to(moments, len(points))])
    return Targets(points, points.shape[:1], template, table)


def _coordinates(table: Any, data: PointData, at_crs: "pyproj.CRS | None", time_name: Any) -> Any:
    """Return the targets' columns that match the data's: by name, by role, or as all there are."""
    if not frames.has_geometry(table):
        table = table.drop(columns=[] if time_name is None else time_name, errors="ignore")
        names = [
            name if name in table.columns else counterpart(str(name), list(map(str, table.columns)))
            for name in data.names or ()
        ]
        if (
            names
            and not disagree(at_crs, data.crs)
            and all(name in table.columns for name in names)
        ):
            return table[names]
        if table.shape[1] == data.dimension and not set(names) & set(table.columns):
            return frames.x_first(table)
    geographic = at_crs.is_geographic if at_crs else data.geographic
    return frames.recognised(table, (), geographic, "targets")


def _cells(
    raster: Any, grid: Grid, data: PointData, at_times: Any, at_crs: "pyproj.CRS | None"
) -> Targets:
    template = None
    if raster is not None:
        from marfield.kriging.georeference import blank_like, times_of, with_crs

        if len(grid.shape) == 2:
            data.check_is_map()
        template = blank_like(raster, grid)
        template = template if at_crs else with_crs(template, data.crs)
        if data.time and at_times is None:
            at_times = times_of(raster)
    points = reprojected(grid.coords(), at_crs, data.crs)
    if not data.time or len(grid.shape) == 3:
        return Targets(points, grid.shape, template, None, grid, at_crs)

    steps = _own_times(data) if at_times is None else _moments(at_times, data, None)
    if (np.diff(steps) <= 0).any():
        raise ValueError("The times of a grid must rise. Sort them, and remove repeats.")
    check_fits((steps.size, *grid.shape), "Ask for fewer times or fewer cells.")
    points = np.column_stack([np.tile(points, (steps.size, 1)), np.repeat(steps, len(points))])
    if template is not None:
        template = template.expand_dims(time=as_dates(steps) if data.has_dates else steps)
    return Targets(points, (steps.size, *grid.shape), template, None, grid, at_crs, steps)


def _moments(given: Any, data: PointData, rows: int | None) -> Floats:
    if data.has_dates and np.size(given) and isinstance(np.ravel(given)[0], str):
        given = np.asarray(given, dtype=str).astype("datetime64[ms]")
    if is_time(given) != data.has_dates:
        raise ValueError("The times of the data and the targets must both be dates or numbers.")
    return matrix_of(np.ravel(given), "at_times", "targets", rows)[:, 0]


def _own_times(data: PointData) -> Floats:
    steps = np.unique(data.points[data.present, -1])
    if steps.size > _MOST_OWN_TIMES:
        raise ValueError(
            f"The data have {steps.size:,} different times. Say which to map: at_times (--at-time)."
        )
    return steps


def _is_raster(at: Any) -> bool:
    """Tell a raster from a DataArray that lists positions."""
    if not hasattr(at, "dims"):
        return False
    if hasattr(at, "data_vars"):
        raise ValueError(f"Pass one variable of the Dataset: {', '.join(map(str, at))}.")
    from marfield.kriging.georeference import is_raster

    return is_raster(at)


def _raster(raster: Any, stated: "pyproj.CRS | None") -> tuple[Any, Grid, "pyproj.CRS | None"]:
    from marfield.kriging.georeference import crs_or_lon_lat, with_crs
    from marfield.kriging.lookup import first_layer

    layer, grid = first_layer(raster)
    own = crs_or_lon_lat(layer, grid)
    if stated and own and disagree(stated, own):
        raise ValueError(f"at_crs is {crs_name(stated)}, but the raster has {crs_name(own)}.")
    return raster if own else with_crs(raster, stated), grid, own or stated


def _covering(data: PointData, spacing: Any) -> tuple[Any, Grid | None]:
    """Lay a new grid over the data. On a line it is a list of positions."""
    import xarray as xr

    if data.dimension > 3:
        raise ValueError("A grid has at most three coordinates. Give the targets as at.")
    points = data.points[data.present, : data.dimension]
    if data.time:  # Stations measure again and again, which makes no map finer.
        points = np.unique(points, axis=0)
    steps = None if spacing is None else np.ravel(spacing).tolist()
    axes = covering_axes(points, steps, geographic=data.geographic)
    if len(axes) == 1:
        name, at = (
            ("time", as_dates(axes[0])) if data.has_dates and not data.time else ("x", axes[0])
        )
        return xr.DataArray(at, {name: at}, (name,)), None
    names = (("lon", "lat", "z") if data.geographic else "xyz")[: len(axes)]
    coords = dict(reversed(list(zip(names, axes, strict=True))))
    grid = Grid(tuple(coords.values()), tuple(reversed(range(len(axes)))), data.geographic)
    blank: NDArray[Any] = np.broadcast_to(0.0, grid.shape)
    return xr.DataArray(blank, coords, [*coords]), grid
