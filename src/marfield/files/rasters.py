"""Raster files of any format, chosen by suffix."""

from pathlib import Path

import xarray as xr

from marfield.files.esri_ascii import esri_ascii_paths, read_esri_ascii, write_esri_ascii
from marfield.files.geotiff import open_geotiff, write_geotiff
from marfield.files.geotransform import as_image
from marfield.files.names import find_name
from marfield.files.netcdf import open_netcdf, require_zarr, write_netcdf
from marfield.files.paths import check_readable
from marfield.files.sentinels import check_sentinels
from marfield.files.suffixes import ESRI_ASCII, GEOTIFF, NETCDF, RASTER_FORMATS, has_suffix
from marfield.files.windows import StoredRaster


def read_raster(
    path: Path,
    variable: str | None = None,
    *,
    nodata: tuple[float, ...] = (),
    any_variable: bool = False,
) -> xr.DataArray:
    """Read a variable or band as floats on its coordinates, with NaN for its gaps.

    `nodata` adds values that mean a gap. `any_variable` is for callers that want only the grid.
    """
    return open_raster(path, variable, nodata=nodata, any_variable=any_variable).loaded()


def read_measured(path: Path, variable: str | None, nodata: tuple[float, ...]) -> xr.DataArray:
    """Do as `read_raster`, but refuse what looks like an undeclared code for a gap."""
    raster = read_raster(path, variable, nodata=nodata)
    check_sentinels(raster.to_numpy(), nodata, path)
    return raster


def open_raster(
    path: Path,
    variable: str | None = None,
    *,
    nodata: tuple[float, ...] = (),
    any_variable: bool = False,
) -> StoredRaster:
    """Like `read_raster`, but leave the cells in the file, where its format allows."""
    check_readable(path)
    if has_suffix(path, NETCDF):
        raster = open_netcdf(path, variable, any_variable=any_variable)
    elif has_suffix(path, GEOTIFF):
        raster = open_geotiff(path, variable)
    elif has_suffix(path, (*ESRI_ASCII, ".txt")):  # ArcGIS also saves these grids as .txt.
        find_name(variable or "1", ["1"], "band", path)
        raster = StoredRaster.in_memory(read_esri_ascii(path))
    else:
        raise ValueError(f"The suffix of {path} names no raster format. Use {RASTER_FORMATS}.")
    return raster.with_nodata(nodata)


def raster_paths(like: xr.DataArray, names: list[str], path: Path) -> list[Path]:
    """Return the files that variables on this grid would take, if the format can hold it."""
    require_zarr(path)
    if has_suffix(path, NETCDF):
        return [path]
    crs = as_image(like)[2]
    if has_suffix(path, GEOTIFF):
        return [path]
    paths = esri_ascii_paths(like, names, path)
    for prj in (each.with_suffix(".prj") for each in paths):
        if crs is None and prj.exists():
            raise ValueError(
                f"{prj} would give the output a CRS that it lacks. Choose another name."
            )
    return paths


def write_raster(layers: xr.Dataset, path: Path) -> None:
    """Write variables that share one grid."""
    if has_suffix(path, NETCDF):
        write_netcdf(layers, path)
    elif has_suffix(path, GEOTIFF):
        write_geotiff(layers, path)
    else:
        write_esri_ascii(layers, path)
