"""Array types, and the few array idioms that every layer needs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Seed = int | np.random.Generator | None


def read_only[Array: NDArray[Any]](array: Array) -> Array:
    """Return a view of `array` that cannot be written through."""
    view = array.view()
    view.flags.writeable = False
    return view


def offsets(sizes: ArrayLike) -> Ints:
    """Return where each of a run of pieces starts, and last, where the run ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Concatenate ``arange(start, start + size)`` over the pairs."""
    ends = offsets(sizes)
    return np.repeat(starts - ends[:-1], sizes) + np.arange(ends[-1])


def finite(values: ArrayLike, name: str) -> Floats:
    """Return a C-ordered float copy of `values`, refusing NaN and infinities."""
    array = np.array(values, dtype=np.float64, order="C")
    good = np.isfinite(array)
    if not good.all():
        row = np.argwhere(~np.atleast_1d(good))[0, 0]
        raise ValueError(f"{name} must be finite; row {row} is {np.atleast_1d(array)[row]}.")
    return array


def as_points(coords: ArrayLike, name: str) -> Floats:
    """Return finite coordinates with shape (n, d). Those on a line may come as (n,)."""
    points = finite(coords, name)
    if points.ndim > 2 or points.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape (n, d), or (n,) on a line; got {points.shape}.")
    return points if points.ndim == 2 else points.reshape(-1, 1)
