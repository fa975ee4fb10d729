"""Between a DataArray's coordinates and the affine transform of an image format."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
import rioxarray  # noqa: F401  (it adds the `rio` accessor)
import xarray as xr
from rasterio.transform import Affine

from marfield._core.arrays import Floats
from marfield.files.windows import check_claim
from marfield.kriging.georeference import (
    crs_or_lon_lat,
    evened,
    field_dims,
    grid_mapping,
    grid_of,
    horizontal_dims,
    with_crs,
)

_SLACK = 0.02  # Of a cell: how far a rounded coordinate may lie from where an image puts it.


@contextmanager
def open_image(path: Path, driver: str, **options: str) -> Iterator[Any]:
    """Open a file with one GDAL driver, once its header shows that it can be used."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            with rasterio.open(path, driver=driver, **options) as image:
                check_claim((image.count, *image.shape) if image.count > 1 else image.shape)
                unplaced = image.transform.is_identity and (image.gcps[0] or image.rpcs)
                if image.transform.b or image.transform.d or unplaced:
                    raise ValueError(
                        f"{path} is rotated, or placed by control points. "
                        "Resample it to a north-up grid first, as gdalwarp does."
                    )
                yield image
    except rasterio.errors.RasterioError as error:
        kind = {"GTiff": "a GeoTIFF", "AAIGrid": "an ESRI ASCII grid"}[driver]
        raise ValueError(f"{path} cannot be read as {kind}: {error.__cause__ or error}") from error


def placed(values: Floats, image: Any) -> xr.DataArray:
    """Put values, shape (y, x) or (band, y, x), on the cell centres of an open image."""
    x, y = _centres(image.transform, values.shape)
    raster = xr.DataArray(values, {"y": y, "x": x}, ("band", "y", "x")[-values.ndim :])
    return with_crs(raster, image.crs).rio.write_transform(image.transform)


def as_image(raster: xr.DataArray) -> tuple[Floats, Affine, pyproj.CRS | None]:
    """Return a raster's values as (layer, row, column), with their transform and CRS.

    North is up, unless the raster came with a transform that says otherwise.
    """
    dims = field_dims(raster)
    if len(dims) != 2:
        raise ValueError("This format holds only 2-D rasters. Write NetCDF (.nc) or a table.")
    rows_first = (horizontal_dims(raster) or dims[::-1])[::-1]
    grid = grid_of(raster, rows_first)
    y, x = (evened(axis, _SLACK) for axis in grid.axes)
    if x is None or y is None:
        raise ValueError("This format needs evenly spaced coordinates. Write NetCDF (.nc).")
    values = raster.transpose(..., *rows_first).data.reshape(-1, *grid.shape)
    crs = crs_or_lon_lat(raster, grid)
    stored = _stored_transform(raster)
    if stored and _describes(stored, x, y):
        return values, stored, crs
    if min(grid.shape) < 2:
        raise ValueError("One row or column gives no cell size. Write NetCDF (.nc) or a table.")
    width, height = np.ptp(x) / (x.size - 1), np.ptp(y) / (y.size - 1)
    transform = Affine(width, 0, x.min() - width / 2, 0, -height, y.max() + height / 2)
    return values[:, :: -1 if y[0] < y[-1] else 1, :: -1 if x[0] > x[-1] else 1], transform, crs


def _centres(transform: Affine, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    rows, columns = (np.arange(size) + 0.5 for size in shape[-2:])
    return transform.c + transform.a * columns, transform.f + transform.e * rows


def _stored_transform(raster: xr.DataArray) -> Affine | None:
    mapping = grid_mapping(raster)
    if mapping is None or "GeoTransform" not in mapping.attrs:
        return None
    numbers = mapping.attrs["GeoTransform"]
    return Affine.from_gdal(*map(float, numbers.split() if isinstance(numbers, str) else numbers))


def _describes(transform: Affine, x: Floats, y: Floats) -> bool:
    """Tell whether a transform still fits the coordinates, which cropping may have changed."""
    columns, rows = _centres(transform, (y.size, x.size))
    strays = np.abs(columns - x).max() / transform.a, np.abs(rows - y).max() / transform.e
    return bool(np.abs(strays).max() <= _SLACK)
