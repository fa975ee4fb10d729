"""Columns of numbers as users pass them, checked row by row."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import RowError
from marfield.kriging.model import checked_noise
from marfield.kriging.times import in_days, is_time


def numbers_of(given: ArrayLike, name: str, table: str) -> Floats:
    """Return floats, with NaN for whatever is masked or missing."""
    if is_time(given):
        return in_days(given)
    if np.iscomplexobj(given):
        raise ValueError(f"{name} must be real numbers. Krige real and imaginary parts apart.")
    try:
        return np.ma.filled(np.ma.asarray(given, dtype=np.float64), np.nan)
    except TypeError, ValueError:
        import pandas as pd

        cells = pd.DataFrame(np.asarray(given, dtype=object))
        numbers = cells.apply(pd.to_numeric, errors="coerce")
        text = np.argwhere((numbers.isna() & cells.notna()).to_numpy())
        if text.size:
            row, column = text[0].tolist()
            reason = f"{name} holds {cells.iat[row, column]!r}, which is not a number."
            raise RowError(reason, (row,), table) from None
        return np.reshape(numbers.to_numpy(np.float64, na_value=np.nan), np.shape(given))


def matrix_of(
    given: ArrayLike, name: str, table: str, rows: int | None = None, used: Ints | None = None
) -> Floats:
    """Return a matrix with the right number of rows, finite in those that are used."""
    array = numbers_of(given, name, table)
    if array.ndim < 2:
        array = array.reshape(-1, 1)
    if array.ndim != 2 or array.shape[1] == 0 or rows not in (None, len(array)):
        expected = "for each target" if rows is None else f"for each of the {rows:,} {table}"
        raise ValueError(f"{name} must have a row {expected}; got shape {np.shape(given)}.")
    if not np.isfinite(array).all():
        bad = np.flatnonzero(~np.isfinite(array).all(axis=1))
        bad = bad if used is None else np.intersect1d(bad, used)
        if bad.size:
            what = next(
                (each for each in ("covariate", "noise", "time") if each in name), "position"
            )
            raise RowError(f"its {what} is missing or infinite.", (int(bad[0]),), table)
    return np.ascontiguousarray(array)


def variances_of(
    given: ArrayLike | None, name: str, table: str, rows: int, used: Ints | None = None
) -> Any:
    """Return None, a number, or one number for each row."""
    if given is None:
        return None
    if np.ndim(given) == 0:
        return checked_noise(given, name)
    noise = matrix_of(np.ma.ravel(given), name, table, rows, used)[:, 0]
    negative = np.flatnonzero(noise < 0)
    negative = negative if used is None else np.intersect1d(negative, used)
    if negative.size:
        reason = f"its noise variance, {noise[negative[0]]:g}, is negative."
        raise RowError(reason, (int(negative[0]),), table)
    return noise
