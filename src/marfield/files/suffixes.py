"""The suffixes that choose a format. Asking about one loads no format's library."""

from pathlib import Path

ZARR = ".zarr"
NETCDF = (".nc", ".nc4", ".cdf", ".netcdf", ZARR)  # One data model, in either container.
GEOTIFF = (".tif", ".tiff", ".gtiff")
ESRI_ASCII = (".asc",)
RASTERS = (*NETCDF, *GEOTIFF, *ESRI_ASCII)
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
GEOJSON = (".geojson", ".json")
PICTURES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")

RASTER_FORMATS = "NetCDF (.nc), GeoTIFF (.tif), Zarr (.zarr) or ESRI ASCII (.asc)"
TABLE_FORMATS = "a table (.csv, .tsv, .csv.gz, .xlsx, .parquet)"


def has_suffix(path: Path | None, suffixes: str | tuple[str, ...]) -> bool:
    return path is not None and path.name.lower().endswith(suffixes)


def check_picture_format(path: Path) -> None:
    if not has_suffix(path, PICTURES):
        raise ValueError(f"Cannot draw {path}: its suffix must be one of {', '.join(PICTURES)}.")
