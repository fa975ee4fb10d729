"""The values of a raster at positions that are not its own cells."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyproj
import xarray as xr

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging.crs import crs_name, reprojected
from marfield.kriging.georeference import crs_or_lon_lat, field_dims, grid_of, horizontal_dims


def first_layer(raster: xr.DataArray) -> tuple[xr.DataArray, Grid]:
    """Return the first layer of a 2-D raster or stack, and its grid."""
    dims = field_dims(raster)
    if len(dims) != 2:
        raise ValueError(f"A raster for kriging must be 2-D; this one spans only {dims[0]!r}.")
    layer = raster.isel({dim: 0 for dim in raster.dims if dim not in dims}, drop=True)
    grid = grid_of(layer, dims)
    # Axes with unknown names are taken as (y, x), as in CF files and images.
    return layer, grid if horizontal_dims(layer) else replace(grid, order=(1, 0))


def sampled(
    raster: xr.DataArray, points: Floats, crs: pyproj.CRS | None, name: str, what: str = "data"
) -> Floats:
    """Return the value of the cell that holds each point, or NaN outside the raster."""
    layer, grid = first_layer(raster)
    if layer.size != raster.size:
        raise ValueError(f"{name} has several layers. Off its own grid, it may have only one.")
    own = crs_or_lon_lat(layer, grid)
    points, cells = reprojected(points, crs, own), {}
    for coordinate, axis in enumerate(grid.order):
        centres, wanted = grid.axes[axis], points[:, coordinate]
        reach = np.abs(np.diff(centres)).max(initial=0) * (0.5 + 1e-9)
        if grid.geographic and coordinate == 0:
            wanted = (wanted - (west := centres.min() - reach)) % 360 + west
        cells[axis] = pd.Index(centres).get_indexer(wanted, method="nearest", tolerance=reach)
    inside = (cells[0] >= 0) & (cells[1] >= 0)
    if inside.size and not inside.any():
        theirs, ours = (crs_name(each) if each else "no stated CRS" for each in (own, crs))
        raise ValueError(
            f"{name} covers none of the {what}. It has {theirs}, and the data have {ours}. "
            "Check both reference systems."
        )
    return np.where(inside, layer.to_numpy()[cells[0], cells[1]], np.nan)
