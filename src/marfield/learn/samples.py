"""Tables of samples, as arrays or DataFrames, turned into checked numbers or category codes."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from marfield._core.arrays import Floats, Ints

Name = Hashable
Names = tuple[Name, ...]

MOST_CATEGORIES = 64
_FEW_VALUES = 10  # Whole numbers with no more values than this are taken for categories.
_LEAST_ROWS = 3


def as_frame(samples: Any) -> pd.DataFrame:
    """Return a table with a row per sample. An array's columns are named by their numbers."""
    if not isinstance(samples, pd.DataFrame | dict):
        if sparse.issparse(samples):
            samples = samples.toarray()
        if np.ndim(samples) != 2:
            raise ValueError(f"samples must have shape (rows, columns); got {np.shape(samples)}.")
        samples = pd.DataFrame(samples, copy=False)
    frame = pd.DataFrame(samples).infer_objects()
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame


def training_frame(samples: Any) -> pd.DataFrame:
    """Return the samples to learn from, less the rows that are wholly missing."""
    frame = as_frame(samples)
    if frame.iloc[:, :1].isna().any(axis=None):
        frame = frame.dropna(how="all")
    if len(frame) < _LEAST_ROWS or frame.shape[1] < 2:
        raise ValueError(
            f"Learning needs at least {_LEAST_ROWS} rows and 2 columns; "
            f"got {len(frame)} and {frame.shape[1]}."
        )
    return frame


def names_of(frame: pd.DataFrame) -> Names:
    return tuple(frame.columns.tolist())


def is_numbered(names: Names) -> bool:
    """Tell whether these are an array's columns."""
    return names == tuple(range(len(names)))


def aligned(samples: Any, names: Names) -> pd.DataFrame:
    """Return new samples with a model's columns: by name if both have names, else by position."""
    if isinstance(samples, pd.Series):
        samples = samples.to_frame().T
    elif not isinstance(samples, pd.DataFrame | dict) and np.ndim(samples) == 1:
        samples = samples[None] if isinstance(samples, np.ndarray) else [samples]
    frame = as_frame(samples)
    if not len(frame):
        raise ValueError("The samples have no rows.")
    absent = pd.Index(names).difference(frame.columns, sort=False)
    by_position = is_numbered(names_of(frame)) or (is_numbered(names) and len(absent) > 0)
    if by_position:
        if frame.shape[1] != len(names):
            raise ValueError(f"The model has {len(names)} columns; got {frame.shape[1]}.")
        return frame
    if len(absent):
        raise ValueError(f"The samples lack the column {absent.tolist()[0]!r}.")
    return frame[list(names)]


def looks_discrete(frame: pd.DataFrame) -> bool:
    """Tell categories from measurements: all columns text, or all with a few whole values."""
    kinds = {"c" if dtype.name == "category" else dtype.kind for dtype in set(frame.dtypes)}
    if kinds <= set("cbOU"):
        # Numbers that were read as text are still numbers, and may have a stray word among them.
        text = frame.select_dtypes(exclude=["category", "bool"]).head(50).to_numpy().ravel()
        if pd.to_numeric(pd.Series(text), errors="coerce").isna().all():
            return True
    top = frame.head(200).select_dtypes("number").to_numpy(np.float64, na_value=np.nan)
    if (np.floor(top) < top).any():
        return False
    most = min(_FEW_VALUES, max(2, len(frame) // 2))
    for _, column in frame.items():
        if column.dtype.name != "category":
            values = pd.unique(_numeric(column).to_numpy(np.float64, na_value=np.nan))
            if np.count_nonzero(~np.isnan(values)) > most or (np.floor(values) < values).any():
                return False
    return True


def numbers(frame: pd.DataFrame) -> Floats:
    """Return the table as floats, with NaN for gaps. It may share the table's memory."""
    if any(dtype.kind not in "biuf" for dtype in set(frame.dtypes)):
        frame = frame.apply(_numeric)
    values: Floats = frame.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(f"Column {names_of(frame)[column]!r} is infinite in row {row}.")
    return values


def _numeric(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biuf":
        return column
    if column.dtype.kind in "cmM":
        raise ValueError(f"Column {column.name!r} holds {column.dtype} values, not real numbers.")
    parsed = pd.to_numeric(column.astype(object), errors="coerce")
    text = column[parsed.isna() & column.notna()]
    if len(text):
        raise ValueError(
            f"Column {column.name!r} has the text {str(text.iloc[0])[:40]!r} in row "
            f"{text.index[0]}. Mend or drop it, or if every column holds categories, "
            "give discrete=True to a tree learner."
        )
    return parsed


def categories_of(frame: pd.DataFrame) -> tuple[Names, ...]:
    """Return each column's values, in order. Declared categories count even if they are unused."""
    found = []
    for name, column in frame.items():
        values = pd.factorize(column)[1].tolist()
        if len(values) < 2:
            raise uninformative(name, len(values))
        if column.dtype.name == "category":
            values = column.cat.categories.tolist()
        else:
            values.sort(key=lambda value: (isinstance(value, str), value))
        if len(values) > MOST_CATEGORIES:
            raise ValueError(
                f"Column {name!r} has {len(values):,} categories; the limit is {MOST_CATEGORIES}."
            )
        found.append(tuple(int(v) if isinstance(v, float) and v % 1 == 0 else v for v in values))
    return tuple(found)


def codes(frame: pd.DataFrame, categories: Sequence[Names]) -> Ints:
    """Return the position of each entry among its column's categories, or -1 for a gap."""
    coded = np.empty(frame.shape[::-1], dtype=np.int64)
    for row, known, (name, column) in zip(coded, categories, frame.items(), strict=True):
        found, values = pd.factorize(column)
        position = {value: index for index, value in enumerate(known)}
        try:
            row[:] = np.array([*(position[value] for value in values.tolist()), -1])[found]
        except KeyError as error:
            raise ValueError(
                f"Column {name!r} has the value {error}, which is not among its categories: "
                f"{', '.join(map(str, known))}."
            ) from None
    return coded.T


def uninformative(name: Name, values: int) -> ValueError:
    state = "is constant" if values else "has no values"
    return ValueError(f"Column {name!r} {state}, so it says nothing about the others. Drop it.")


def duplicated(first: Name, second: Name) -> ValueError:
    return ValueError(
        f"Columns {first!r} and {second!r} are duplicates: each determines the other. Drop one."
    )


def checked_number(name: str, value: float, *, zero: bool = False, infinite: bool = False) -> float:
    """Return a positive number. Zero or infinity may be allowed too."""
    if isinstance(value, int | float | np.integer | np.floating) and (
        0 < value < np.inf or (zero and value == 0) or (infinite and value == np.inf)
    ):
        return float(value)
    wanted = ("zero or more" if zero else "positive") + ("" if infinite else " and finite")
    raise ValueError(f"{name} must be {wanted}; got {value!r}.")
