"""The ways in which users describe averages and other linear functionals."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from marfield._core.arrays import Floats, Ints, as_points, finite
from marfield._core.errors import RowError
from marfield.domain.grid import Grid
from marfield.kriging import frames
from marfield.kriging.areas.boxes import Boxes
from marfield.kriging.areas.cells import cell_edges
from marfield.kriging.areas.nodes import Nodes
from marfield.kriging.areas.outlines import Outlines
from marfield.kriging.times import in_days, is_time

Supports = Boxes | Outlines | Nodes

_MOST_REPAIR = 1e-3  # The share by which mending an invalid polygon may change its area.


class Areas(ABC):
    """Averages of a field, or other linear functionals of it, as data or as targets."""

    shape: tuple[int, ...]
    crs: Any = None
    grid: Grid | None = None  # Whose cells they belong to.
    geographic: bool = False  # Known to be in longitude and latitude, even without a CRS.

    @abstractmethod
    def supports(self, geographic: bool) -> Supports: ...

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"


class Blocks(Areas):
    """Averages over boxes whose sides follow the axes.

    Parameters
    ----------
    centres : (m, d) floats, or Grid
        On a line they may have shape (m,), and may be dates. On a `Grid` the result has the
        grid's shape.
    size : float, (d,), (m,) or (m, d) floats, optional
        The sides, in coordinate units: degrees for longitude and latitude, days for dates.
        On a `Grid` they default to its cells.
    crs : optional
        Anything that pyproj reads, such as ``"EPSG:28992"``.

    Examples
    --------
    >>> import marfield as mf
    >>> week = mf.Blocks([3.5], size=7.0)
    >>> mf.krige([0, 7], [1.0, 3.0], week, covariance=mf.Matern(), noise_variance=0).mean.round(6)
    array([2.])
    """

    def __init__(self, centres: ArrayLike | Grid, size: Any = None, *, crs: Any = None) -> None:
        self.crs = crs
        if isinstance(centres, Grid):
            self.grid, self.geographic = centres, centres.geographic
            self.shape, points = centres.shape, centres.coords()
            if size is None:
                self.low, self.high = _cell_corners(centres)
                return
        else:
            points = as_points(in_days(centres) if is_time(centres) else centres, "Block centres")
            if np.shape(size) == (len(points),) != points.shape[1:]:
                size = np.reshape(np.asarray(size), (-1, 1))
            self.shape = points.shape[:1]
        if size is None:
            raise ValueError("Blocks need a size, unless they are the cells of a Grid.")
        sides = finite(size, "A block's size")
        if sides.shape not in ((), (1,), points.shape[1:], (len(points), 1), points.shape):
            raise ValueError(
                "size must be one number, one for each axis, or a row for each block; "
                f"got shape {sides.shape} for centres of shape {points.shape}."
            )
        sides = np.broadcast_to(sides, points.shape)
        if (bad := (sides < 0).any(axis=1) | (sides == 0).all(axis=1)).any():
            shown = " x ".join(f"{side:g}" for side in sides[bad.argmax()])
            raise ValueError(f"A block's size must be positive; got {shown}.")
        self.low, self.high = points - sides / 2, points + sides / 2

    def supports(self, geographic: bool) -> Boxes:
        low, high = self.low.copy(), self.high.copy()
        if geographic:
            _check_lon_lat((low + high) / 2, np.arange(len(low)))
            low[:, 1], high[:, 1] = low[:, 1].clip(-90), high[:, 1].clip(max=90)
        return Boxes(low, high, geographic)


class Shapes(Areas):
    """Averages over polygons, by area, and over lines, by length.

    Parameters
    ----------
    geometries
        A Shapely geometry or a sequence of them, a GeoSeries or GeoDataFrame, or GeoJSON as a
        dict. Holes and several parts are fine. Edges are straight in the given coordinates.
    crs : optional
        Anything that pyproj reads. By default, the one that `geometries` name.

    Examples
    --------
    >>> import marfield as mf
    >>> import shapely
    >>> field = mf.Shapes(shapely.box(0, 0, 2, 1))
    >>> data = [[0.5, 0.5], [1.5, 0.5]], [1.0, 3.0]
    >>> mf.krige(*data, field, covariance=mf.Matern(), noise_variance=0).mean.round(6)
    array([2.])
    """

    def __init__(self, geometries: Any, *, crs: Any = None) -> None:
        if isinstance(geometries, Mapping):
            crs = crs or geojson_crs(geometries)
            geometries = geometries.get("features", [geometries])
        self.crs = crs or getattr(geometries, "crs", None)
        self.geometries = _checked(_as_geometries(getattr(geometries, "geometry", geometries)))
        self.shape = self.geometries.shape

    def supports(self, geographic: bool) -> Outlines:
        import shapely

        kinds = shapely.get_dimensions(self.geometries).astype(np.int64)
        parts, owner = self.geometries, np.arange(len(self))
        while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
            parts, parent = shapely.get_parts(parts, return_index=True)
            owner = owner[parent]
        counts = (shapely.get_dimensions(parts) == kinds[owner]) & ~shapely.is_empty(parts)
        parts, owner = shapely.orient_polygons(parts[counts]), owner[counts]

        rings, ringed = shapely.get_rings(parts, return_index=True)
        part = np.append(ringed, np.flatnonzero(kinds[owner] < 2))
        order = np.argsort(part, kind="stable")
        paths = np.append(rings, parts[kinds[owner] < 2])[order]
        points, path = shapely.get_coordinates(paths, return_index=True)
        part = part[order][path]
        if geographic:
            _check_lon_lat(points, owner[part])
            # Parts on either side of the antimeridian are brought together.
            middle = shapely.bounds(parts)[:, ::2].mean(axis=1)
            turns = np.rint((middle[np.searchsorted(owner, owner)] - middle) / 360)
            points[:, 0] += 360 * turns[part]
        has_length = kinds[owner[part]] > 0
        tail = np.flatnonzero((np.diff(path, append=-1) == 0) | ~has_length)
        edges = np.bincount(owner[part[tail]])
        return Outlines(points[tail], points[tail + has_length[tail]], edges, kinds, geographic)


class Functionals(Areas):
    """Any weighted sums of the field at points, such as totals, differences or footprints.

    Parameters
    ----------
    points : (k, d) floats, or Grid
        A grid's cells count in C order.
    weights : (m, k) or (k,) floats, dense or sparse
        They are used as they are: they may be negative, and need not add up to one.
    crs : optional
        Anything that pyproj reads.

    Examples
    --------
    >>> import marfield as mf
    >>> rise = mf.Functionals([0.0, 2.0], weights=[-1, 1])
    >>> mf.krige([0, 2], [1.0, 4.0], rise, covariance=mf.Matern(), noise_variance=0).mean.round(6)
    array([3.])
    """

    def __init__(self, points: ArrayLike | Grid, weights: Any, *, crs: Any = None) -> None:
        self.crs = crs
        if isinstance(points, Grid):
            if not sparse.issparse(weights) and np.shape(weights)[-len(points.shape) :] == (
                points.shape
            ):
                weights = np.reshape(weights, (-1, np.prod(points.shape)))
            self.geographic, points = points.geographic, points.coords()
        self.points = as_points(in_days(points) if is_time(points) else points, "The points")
        given = weights if sparse.issparse(weights) else np.atleast_2d(weights)
        if given.ndim != 2 or given.shape[1] != len(self.points):
            raise ValueError(
                f"weights must have a column for each of the {len(self.points):,} points; "
                f"got shape {given.shape}."
            )
        self.weights = sparse.csr_array(given, dtype=np.float64, copy=True)
        self.weights.sum_duplicates()
        self.weights.eliminate_zeros()
        if not np.isfinite(self.weights.data).all():
            raise ValueError("weights must be finite.")
        _refuse(np.diff(self.weights.indptr) == 0, "all its weights are zero.", "functionals")
        self.shape = self.weights.shape[:1]

    def supports(self, geographic: bool) -> Nodes:
        nodes = Nodes.of_matrix(self.points, self.weights)
        if geographic:
            _check_lon_lat(nodes.points, nodes.owner)
        return nodes


def as_areas(given: Any) -> Areas | None:
    """Return `given` as areas if it is any, or is geometry of any kind. Otherwise return None."""
    if isinstance(given, Areas):
        return given
    if frames.has_geometry(given):
        return None if (given.geom_type == "Point").all() else Shapes(given)
    first = given
    if isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object):
        first = next((item for item in given if item is not None), None)
    is_geojson = isinstance(first, Mapping) and "type" in first
    return Shapes(given) if is_geojson or hasattr(first, "__geo_interface__") else None


def geojson_crs(document: Mapping[str, Any]) -> str | None:
    """Return what the `crs` member of GeoJSON names, if there is one."""
    match document.get("crs"):
        case None:
            return None
        case {"properties": {"name": str(name)}} | str(name):
            return name
        case {"type": str(authority), "properties": {"code": code}}:
            return f"{authority}:{code}"
    raise ValueError("The crs member of the GeoJSON does not name a reference system.")


def _cell_corners(grid: Grid) -> tuple[Floats, Floats]:
    if min(grid.shape) < 2:
        raise ValueError(
            f"A grid of shape {grid.shape} does not tell the size of its cells. "
            "Give them as mf.Blocks with a size."
        )
    edges = [cell_edges(axis) for axis in grid.axes]
    before = Grid(tuple(each[:-1] for each in edges), grid.order).coords()
    after = Grid(tuple(each[1:] for each in edges), grid.order).coords()
    return np.minimum(before, after), np.maximum(before, after)


def _as_geometries(given: Any) -> NDArray[Any]:
    import shapely

    if isinstance(given, shapely.Geometry | str) or not np.iterable(given):
        given = [given]
    geometries = np.fromiter(given, dtype=object)
    for row in np.flatnonzero(~shapely.is_valid_input(geometries)).tolist():
        item = getattr(geometries[row], "__geo_interface__", geometries[row])
        try:
            item = item["geometry"] if item["type"] == "Feature" else item
            geometries[row] = None if item is None else shapely.geometry.shape(item)
        except (
            TypeError,
            ValueError,
            LookupError,
            AttributeError,
            shapely.errors.ShapelyError,
        ) as e:
            raise RowError(f"it is not a geometry: {e}", (row,), "shapes") from e
    return geometries


def _checked(geometries: NDArray[Any]) -> NDArray[Any]:
    import shapely

    if geometries.size == 0:
        raise ValueError("There are no shapes.")
    _refuse(shapely.is_missing(geometries), "it has no geometry.")
    _refuse(shapely.is_empty(geometries), "its geometry is empty.")
    points, owner = shapely.get_coordinates(geometries, return_index=True)
    is_lost = np.bincount(owner, ~(np.abs(points) < 1e100).all(axis=1)) > 0
    _refuse(is_lost, "a coordinate is missing or infinite.")
    kinds = shapely.get_dimensions(geometries)
    _refuse(
        (kinds == 1) & (shapely.length(geometries) == 0), "the line is empty: it has no length."
    )
    invalid = np.flatnonzero((kinds == 2) & ~shapely.is_valid(geometries))
    mended = shapely.make_valid(geometries[invalid])
    area = shapely.area(geometries)
    before, area[invalid] = area[invalid], shapely.area(mended)
    _refuse((kinds == 2) & (area == 0), "the polygon is empty: it has no area.")
    for row in invalid[np.abs(area[invalid] - before) > _MOST_REPAIR * before][:1].tolist():
        reason = shapely.is_valid_reason(geometries[row])
        raise RowError(f"the polygon is not valid: {reason}.", (row,), "shapes")
    geometries[invalid] = mended
    return geometries


def _check_lon_lat(points: Floats, owner: Ints) -> None:
    if points.shape[1] < 2:
        raise ValueError("Longitude and latitude are two coordinates, and the areas have one.")
    beyond = np.flatnonzero((np.abs(points[:, :2]) > [720, 90 + 1e-6]).any(axis=1))
    if beyond.size:
        x, y = points[beyond[0], :2]
        reason = (
            f"({x:.8g}, {y:.8g}) is not a longitude and a latitude, as the data's positions are. "
            "Is it in another CRS?"
        )
        raise RowError(reason, (int(owner[beyond[0]]),), "areas")


def _refuse(bad: NDArray[Any], reason: str, table: str = "shapes") -> None:
    if bad.any():
        raise RowError(reason, (int(bad.argmax()),), table)
