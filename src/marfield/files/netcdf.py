"""CF NetCDF rasters."""

import math
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from marfield._core.arrays import Bools
from marfield.files.names import find_name, listed
from marfield.kriging.capacity import check_fits
from marfield.kriging.georeference import grid_mapping


def read_netcdf(path: Path, variable: str | None, *, any_variable: bool = False) -> xr.DataArray:
    """Read one variable, unpacked, with NaN for its gaps. Times stay as the file stores them."""
    try:
        _check_header(path)
        with warnings.catch_warnings():
            # xarray remarks on harmless things, such as cell bounds that a file no longer has.
            warnings.simplefilter("ignore")
            with _open(path, mask_and_scale=True) as dataset:
                name = _choose(dataset, variable, path, any_variable)
                check_fits(dataset[name].shape)
                raster = dataset[name].load()
            with _open(path, mask_and_scale=False) as dataset:
                stored = dataset[name].to_numpy()
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"{path} cannot be read as NetCDF: {reason}.") from error
    return raster.copy(data=np.where(_invalid(raster, stored), np.nan, raster.to_numpy()))


def write_netcdf(layers: xr.Dataset, path: Path) -> None:
    """Write variables as compressed floats, on their coordinates as these were read."""
    source = f"marfield {version('marfield')}"
    dataset = layers.copy().assign_attrs(Conventions="CF-1.8", source=source)
    mapping = grid_mapping(dataset["mean"])
    for coord in dataset.coords.values():
        coord.encoding = {"_FillValue": None}
        coord.attrs.pop("bounds", None)
    for layer in dataset.data_vars.values():
        layer.encoding = {"zlib": True, "complevel": 1}
        if mapping is not None:
            layer.encoding["grid_mapping"] = mapping.name
    dataset.to_netcdf(path, engine="netcdf4")


def _open(path: Path, *, mask_and_scale: bool) -> xr.Dataset:
    return xr.open_dataset(
        path,
        engine="netcdf4",
        mask_and_scale=mask_and_scale,
        decode_coords="all",
        decode_times=False,
        decode_timedelta=False,
    )


def _check_header(path: Path) -> None:
    with netCDF4.Dataset(path) as dataset:
        # xarray reads coordinates as it opens a file.
        for name in dataset.dimensions.keys() & dataset.variables.keys():
            check_fits(dataset[name].shape)
        # The classic format reads a file that was cut short as if it went on with zeros.
        if dataset.data_model.startswith("NETCDF3"):
            variables = dataset.variables.values()
            promised = sum(math.prod(each.shape) * each.dtype.itemsize for each in variables)
            if promised > path.stat().st_size:
                raise ValueError(f"{path} is cut short: its header promises {promised:,} bytes.")
        if dataset.groups and not dataset.variables:
            raise ValueError(
                f"{path} keeps its variables in groups ({listed([*dataset.groups])}), "
                "which are not read. Save the group as a file of its own."
            )


def _choose(dataset: xr.Dataset, variable: str | None, path: Path, any_variable: bool) -> str:
    ranks = {
        str(name): each.ndim
        for name, each in dataset.data_vars.items()
        if each.ndim and each.dtype.kind in "iufb"
    }
    names = list(ranks)
    if not names:
        raise ValueError(f"{path} has no variable that holds an array of numbers.")
    if variable is not None:
        return names[find_name(variable, names, "variable", path)]
    rasters = [name for name in names if ranks[name] > 1] or names
    if len(rasters) > 1 and not any_variable:
        raise ValueError(f"{path} has several variables: {listed(rasters)}. Choose one by name.")
    return max(rasters, key=ranks.__getitem__)


def _invalid(raster: xr.DataArray, stored: NDArray[Any]) -> Bools:
    """Mark the gaps that xarray leaves: cells never written, and those out of the valid range."""
    invalid = np.zeros(stored.shape, dtype=bool)
    if "_FillValue" not in raster.encoding and stored.dtype.itemsize > 1:
        invalid |= stored == stored.dtype.type(netCDF4.default_fillvals[stored.dtype.str[1:]])
    attrs = raster.attrs
    limits = np.ravel(attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")]))
    for limit, beyond in zip(limits, (np.less, np.greater), strict=False):
        if not isinstance(limit, np.number | int | float):
            continue
        # CF puts the range in stored units, but files that give it as floats mean real ones.
        if stored.dtype.kind != "f" and isinstance(limit, float | np.floating):
            invalid |= beyond(raster.to_numpy(), limit)
        elif raster.encoding.get("_Unsigned") == "true":
            unsigned = f"u{stored.dtype.itemsize}"
            invalid |= beyond(stored.astype(unsigned), np.array(limit).astype(unsigned))
        else:
            invalid |= beyond(
                stored, np.array(limit, stored.dtype if stored.dtype.kind == "f" else None)
            )
    return invalid
