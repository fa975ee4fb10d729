"""CF rasters, in NetCDF files or Zarr stores."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from marfield._core.arrays import Bools, Floats
from marfield.files.extras import require_extra
from marfield.files.names import find_name, listed
from marfield.files.suffixes import ZARR, has_suffix
from marfield.files.windows import FileArray, StoredRaster, Window, blank, check_claim
from marfield.kriging.capacity import check_fits
from marfield.kriging.georeference import grid_mapping

_AS_STORED: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}
_library = threading.Lock()  # The NetCDF library cannot be entered by two threads.


def open_netcdf(path: Path, variable: str | None, *, any_variable: bool = False) -> StoredRaster:
    """Open one variable, unpacked, with NaN for its gaps. Times stay as the file stores them."""
    with _reading(path):
        (_check_store if _is_zarr(path) else _check_header)(path)
        with _open(path, mask_and_scale=True) as dataset:
            name = _choose(dataset, variable, path, any_variable)
            raster = dataset[name]
            check_claim(raster.shape)
            for coord in raster.coords.values():
                check_fits(coord.shape)
            labels = raster.copy(deep=False, data=blank(raster.shape)).load()
    block = raster.encoding.get("chunksizes") or raster.encoding.get("chunks") or (1,) * raster.ndim
    return StoredRaster(
        labels, FileArray(partial(_read, path.absolute(), name), raster.shape), block
    )


def write_netcdf(layers: xr.Dataset, path: Path) -> None:
    """Write variables as compressed floats, on their coordinates as these were read."""
    source = f"marfield {version('marfield')}"
    dataset = layers.copy().assign_attrs(Conventions="CF-1.8", source=source)
    mapping = grid_mapping(dataset["mean"])
    for coord in dataset.coords.values():
        coord.encoding = {"_FillValue": None}
        coord.attrs.pop("bounds", None)
    for layer in dataset.data_vars.values():
        layer.encoding = {} if _is_zarr(path) else {"zlib": True, "complevel": 1}
        if layer.chunks and not _is_zarr(path):
            layer.encoding["chunksizes"] = layer.data.chunksize
        if mapping is not None:
            layer.encoding["grid_mapping"] = mapping.name
    if _is_zarr(path):
        dataset.to_zarr(path.absolute(), mode="w-", consolidated=False)
        return
    try:
        dataset.to_netcdf(path, engine="netcdf4")
    except RuntimeError as error:
        raise OSError(f"{path.name} could not be written; is the disk full? {error}") from error


def require_zarr(path: Path) -> None:
    if _is_zarr(path):
        require_extra("zarr", "zarr", path)


def _is_zarr(path: Path) -> bool:
    return has_suffix(path, ZARR)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with _library, warnings.catch_warnings():
            # xarray remarks on harmless things, such as cell bounds that a file no longer has.
            warnings.simplefilter("ignore")
            yield
    except (OSError, RuntimeError, KeyError, JSONDecodeError) as error:
        reason = getattr(error, "strerror", None) or error
        kind = "a Zarr store from xarray" if _is_zarr(path) else "NetCDF"
        raise ValueError(f"{path} cannot be read as {kind}: {reason}.") from error


def _read(path: Path, name: str, window: Window) -> Floats:
    with _reading(path), _open(path, mask_and_scale=False) as dataset:
        stored = dataset[name].variable[window].load()
        decoded = xr.decode_cf(xr.Dataset({name: stored}), decode_coords=False, **_AS_STORED)
        raster = decoded[name].load()
    return np.where(_invalid(raster, stored.to_numpy()), np.nan, raster.to_numpy())


def _open(path: Path, *, mask_and_scale: bool) -> xr.Dataset:
    engine = "zarr" if _is_zarr(path) else "netcdf4"
    return xr.open_dataset(
        path.absolute(),
        engine=engine,
        mask_and_scale=mask_and_scale,
        decode_coords="all",
        **_AS_STORED,
    )


def _check_store(path: Path) -> None:
    require_zarr(path)
    import zarr

    for _, array in zarr.open_group(path.absolute(), mode="r").arrays():
        check_claim(array.shape)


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
    unwritten = netCDF4.default_fillvals.get(stored.dtype.str[1:])
    if "_FillValue" not in raster.encoding and stored.dtype.itemsize > 1 and unwritten:
        invalid |= stored == stored.dtype.type(unwritten)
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
