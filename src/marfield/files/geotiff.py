"""GeoTIFF rasters."""

import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import xarray as xr
from rasterio.enums import ColorInterp

from marfield._core.arrays import Floats, Ints
from marfield.files.geotransform import as_image, open_image, placed
from marfield.files.names import find_name
from marfield.files.windows import FileArray, StoredRaster, Window, blank
from marfield.kriging.labels import layer_labels
from marfield.kriging.layers import CATEGORICAL_MARKS

_CACHE_BYTES = 2**25  # Left alone, GDAL would take a twentieth of the machine's memory.
_TILE = 256


def open_geotiff(path: Path, band: str | None) -> StoredRaster:
    """Open one band or all but alpha, unpacked, with NaN where nodata or the mask says so."""
    with open_image(path, "GTiff") as image:
        names = [name or str(number) for number, name in enumerate(image.descriptions, 1)]
        if band is None:
            chosen = [i for i, kind in enumerate(image.colorinterp) if kind != ColorInterp.alpha]
        else:
            chosen = [find_name(band, names, "band", path)]
        if image.dtypes[0].startswith("complex"):
            raise ValueError(f"{path} holds complex numbers. Take their modulus or a part first.")
        shape = (len(chosen), *image.shape)[len(chosen) == 1 :]
        cells = FileArray(partial(_read, path.absolute(), np.array(chosen)), shape)
        block = (1, *image.block_shapes[0])[-len(shape) :]
        return StoredRaster(
            _labelled(placed(blank(shape), image), image, chosen, names), cells, block
        )


def _read(path: Path, chosen: Ints, window: Window) -> Floats:
    bands = chosen[window[0]] if len(window) == 3 else chosen
    with open_image(path, "GTiff") as image, rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
        area = rasterio.windows.Window.from_slices(*window[-2:], *image.shape)
        stored = image.read((bands + 1).tolist(), window=area, masked=True)
        scale, offset = np.array([image.scales, image.offsets])[:, bands, None, None]
    values: Floats = stored.astype(np.float64).filled(np.nan) * scale + offset
    return values if len(window) == 3 else values[0]


def _labelled(
    raster: xr.DataArray, image: Any, chosen: list[int], names: list[str]
) -> xr.DataArray:
    tags = image.tags() | image.tags(chosen[0] + 1)
    raster.attrs = {key: tags[key] for key in CATEGORICAL_MARKS if key in tags}
    if image.colorinterp[chosen[0]] == ColorInterp.palette:
        raster.attrs["color_table"] = "palette"
    units = [image.units[index] or tags.get("units", "") for index in chosen]
    if len(set(units)) == 1 and units[0]:
        raster.attrs["units"] = units[0]
    if len(chosen) == 1:
        return raster.rename(image.descriptions[chosen[0]])
    raster = raster.assign_coords(band=np.array(chosen) + 1)
    if any(image.descriptions):
        raster = raster.assign_coords(band_name=("band", [names[index] for index in chosen]))
    if len(set(units)) > 1:
        raster = raster.assign_coords(band_units=("band", units))
    return raster


def write_geotiff(layers: xr.Dataset, path: Path) -> None:
    """Write each variable as a named band, or for a stack, as a run of bands."""
    images = [as_image(layer) for layer in layers.data_vars.values()]
    bands = [band for values, _, _ in images for band in values]
    height, width = bands[0].shape
    _, transform, crs = images[0]
    labels = layer_labels(layers["mean"])
    units = layers["mean"].coords.get("band_units", [layers["mean"].attrs.get("units", "")])
    with warnings.catch_warnings(), rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(
            path,
            "w",
            driver="GTiff",
            count=len(bands),
            height=height,
            width=width,
            dtype="float64",
            nodata=np.nan,
            transform=transform,
            crs=crs and crs.to_wkt(),
            compress="deflate",
            zlevel=1,
            predictor=3,
            tiled=min(height, width) > 2 * _TILE,
            interleave="band",
            bigtiff="if_safer",
        ) as image:
            image.descriptions = [f"{name} {label}".strip() for name in layers for label in labels]
            image.units = [
                "" if str(name).startswith("exceedance") else str(unit)
                for name in layers
                for unit in np.resize(np.asarray(units), len(labels))
            ]
            image.update_tags(**layers.attrs)
            gaps = {}
            for number, band in enumerate(bands, 1):
                for top in range(0, height, _TILE):  # A band on Dask is read strip by strip.
                    strip = np.asarray(band[top : top + _TILE], dtype=np.float64)
                    window = (top, top + len(strip)), (0, width)
                    image.write(strip, number, window=window)
                    gaps[number, window] = np.isnan(strip).sum()
        # rasterio ignores a failure while the file is closed, and lost blocks read as gaps.
        with suppress(OSError), rasterio.open(path) as image:
            if all(np.isnan(image.read(n, window=w)).sum() == gaps[n, w] for n, w in gaps):
                return
    raise OSError(f"Cannot write all of {path.name}. Is the disk full?")
