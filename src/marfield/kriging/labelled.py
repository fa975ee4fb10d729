"""Maps as plain arrays, Series or DataArrays. Neither library is loaded until it is needed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def labelled_like(template: Any, values: NDArray[Any], name: str, *, unitless: bool = False) -> Any:
    """Give values the labels of a Series or DataArray: its coordinates and units, no packing."""
    if hasattr(template, "dims"):
        unitless = (
            unitless or values.dtype == bool or name.startswith("transformed_") or name == "z"
        )
        kept = ("grid_mapping",) if unitless else ("grid_mapping", "units")
        attrs = {key: template.attrs[key] for key in kept if key in template.attrs}
        array = type(template)(values, template.coords, template.dims, name, attrs)
        if "grid_mapping" in template.encoding:
            array.encoding["grid_mapping"] = template.encoding["grid_mapping"]
        return array
    if hasattr(template, "iloc"):
        import pandas as pd

        return pd.Series(values, template.index, name=name)
    return values


def as_dataset(maps: Mapping[str, Any]) -> "xr.Dataset":
    import xarray as xr

    return xr.Dataset({name: xr.DataArray(values) for name, values in maps.items()})


def as_table(maps: Mapping[str, Any]) -> "pd.DataFrame":
    """Return a column for each map, indexed as the maps are."""
    import pandas as pd

    first = next(iter(maps.values()))
    if hasattr(first, "dims") or np.ndim(first) > 1:
        return as_dataset(maps).reset_coords(drop=True).to_dataframe(getattr(first, "dims", None))
    return pd.DataFrame(
        {name: np.asarray(maps[name]) for name in maps}, getattr(first, "index", None)
    )
