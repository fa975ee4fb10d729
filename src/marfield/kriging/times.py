"""Dates and durations as coordinates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marfield._core.arrays import Floats


def is_time(values: Any) -> bool:
    array = np.asarray(values)
    if array.dtype == object and array.size:
        return hasattr(array.flat[0], "timetuple") or hasattr(array.flat[0], "total_seconds")
    return array.dtype.kind in "mM"


def in_days(times: ArrayLike) -> Floats:
    """Return durations in days, and dates in days since 1970. Missing ones become NaN."""
    array = np.asarray(times)
    if array.dtype == object:
        import pandas as pd

        convert = pd.to_timedelta if hasattr(array.flat[0], "total_seconds") else None
        flat = array.ravel()
        parsed = convert(flat) if convert else pd.to_datetime(flat, utc=True).tz_localize(None)
        array = parsed.to_numpy().reshape(array.shape)
    if array.dtype.kind == "M":
        array = array - np.datetime64("1970-01-01")
    days: Floats = array / np.timedelta64(1, "D")
    return days


def as_dates(days: ArrayLike) -> NDArray[np.datetime64]:
    """Undo `in_days`, to the millisecond."""
    return np.rint(np.multiply(days, 86_400_000)).astype(np.int64).astype("datetime64[ms]")
