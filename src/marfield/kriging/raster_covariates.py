"""Covariates of a raster: on its own cells, or looked up in other rasters."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from marfield._core.arrays import Floats
from marfield.kriging.georeference import horizontal_dims
from marfield.kriging.layers import Layers, OffGrid, check_quantity
from marfield.kriging.lookup import sampled


def piled_covariates(layers: Layers, given: Any) -> Floats:
    """Return shape (layer, *grid.shape, p) for None, a raster, or a list, dict or Dataset."""
    if given is None:
        rasters = []
    elif isinstance(given, Mapping):
        rasters = list(given.values())
    elif isinstance(given, list | tuple) and (
        not given or np.ndim(given[0]) >= layers.space.dimension
    ):
        rasters = list(given)
    else:
        rasters = [given]
    shape = (layers.raster.size // math.prod(layers.grid.shape), *layers.grid.shape)
    piled = np.empty((*shape, len(rasters)))
    for index, raster in enumerate(rasters):
        name = covariate_name(raster, index)
        piled[..., index] = _piled(layers, raster, name)
        if np.isinf(piled[..., index]).any():
            raise ValueError(f"{name} is infinite in places. Mark such cells as missing.")
    return piled


def covariate_name(covariate: Any, index: int) -> str:
    name = getattr(covariate, "name", None)
    return f"Covariate {index + 1}" if name is None else f"The covariate {name!r}"


def check_covariate(raster: xr.DataArray, name: str) -> None:
    if raster.dtype != bool:  # True and false are a fair covariate, though no field.
        check_quantity(raster, name)


def _piled(layers: Layers, raster: Any, name: str) -> Floats:
    if isinstance(raster, xr.DataArray):
        check_covariate(raster, name)
    try:
        return layers.pile(raster, name)
    except OffGrid:
        if not horizontal_dims(raster) or not horizontal_dims(layers.raster):
            raise
    level = layers.level
    return sampled(raster, level.coords(), layers.crs, name).reshape(level.shape)
