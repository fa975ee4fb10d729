"""GeoTIFF rasters."""

import warnings
from pathlib import Path

import numpy as np
import rasterio
import xarray as xr
from rasterio.enums import ColorInterp

from marfield.files.geotransform import as_image, open_image, placed
from marfield.files.names import find_name
from marfield.kriging.labels import layer_labels
from marfield.kriging.layers import CATEGORICAL_MARKS


def read_geotiff(path: Path, band: str | None) -> xr.DataArray:
    """Read one band or all but alpha, unpacked, with NaN where nodata or the mask says so."""
    with open_image(path, "GTiff") as image:
        names = [name or str(number) for number, name in enumerate(image.descriptions, 1)]
        if band is None:
            chosen = [i for i, kind in enumerate(image.colorinterp) if kind != ColorInterp.alpha]
        else:
            chosen = [find_name(band, names, "band", path)]
        if image.dtypes[0].startswith("complex"):
            raise ValueError(f"{path} holds complex numbers. Take their modulus or a part first.")
        stored = image.read([index + 1 for index in chosen], masked=True)
        scale, offset = np.array([image.scales, image.offsets])[:, chosen, None, None]
        values = stored.astype(np.float64).filled(np.nan) * scale + offset
        raster = placed(values if len(chosen) > 1 else values[0], image)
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
    bands = np.concatenate([values for values, _, _ in images])
    _, transform, crs = images[0]
    labels = layer_labels(layers["mean"])
    units = layers["mean"].coords.get("band_units", [layers["mean"].attrs.get("units", "")])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(
            path,
            "w",
            driver="GTiff",
            count=len(bands),
            height=bands.shape[1],
            width=bands.shape[2],
            dtype="float64",
            nodata=np.nan,
            transform=transform,
            crs=crs and crs.to_wkt(),
            compress="deflate",
            predictor=3,
            interleave="band",
            bigtiff="if_safer",
        ) as image:
            image.write(bands)
            image.descriptions = [f"{name} {label}".strip() for name in layers for label in labels]
            image.units = [
                "" if str(name).startswith("exceedance") else str(unit)
                for name in layers
                for unit in np.resize(np.asarray(units), len(labels))
            ]
            image.update_tags(**layers.attrs)
