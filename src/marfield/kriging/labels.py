"""Names for the layers of a stack."""

import itertools
from collections.abc import Hashable, Sequence

import xarray as xr

from marfield.kriging.georeference import field_dims, with_dates


def layer_labels(raster: xr.DataArray, dims: Sequence[Hashable] | None = None) -> list[str]:
    """Label each layer, in order, by its date or coordinate. A lone layer's label is empty."""
    spanned = dims or field_dims(raster)
    stacked = [dim for dim in raster.dims if dim not in spanned and raster.sizes[dim] > 1]
    return [" ".join(parts) for parts in itertools.product(*(_along(raster, d) for d in stacked))]


def _along(raster: xr.DataArray, dim: Hashable) -> list[str]:
    if dim == "band" and "band_name" in raster.coords:
        return [str(name) for name in raster["band_name"].to_numpy()]
    coord = with_dates(raster[dim].to_dataset(name="coord"))["coord"]
    if coord.dtype.kind in "iuf":
        return [f"{dim} {value}" for value in coord.to_numpy()]
    return [str(value).removesuffix(" 00:00:00") for value in coord.to_index()]
