"""Models and data that the entries on graphs share."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter

import marfield as mf
from marfield._core.arrays import Bools, Floats


def random_couplings(side: int, rng: np.random.Generator) -> Any:
    """Return a symmetric matrix with a uniform weight from -1 to 1 on each edge of a grid."""
    upper = sparse.triu(mf.membrane((side, side)).J, 1, format="csr")
    upper.data = rng.uniform(-1, 1, upper.nnz)
    return upper + upper.T


def tracks(shape: tuple[int, ...], spacing: int) -> Bools:
    """Mark two families of slanting lines, like the ground tracks of a satellite."""
    row, column = np.indices(shape)
    return np.asarray(((column + row // 2) % spacing == 0) | ((column - row // 2) % spacing == 0))


def landscape(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Draw a field of unit variance with features of several sizes."""
    widths = min(shape) / 10, min(shape) / 30
    field = np.sum(
        [w**2 * gaussian_filter(rng.standard_normal(shape), w, mode="wrap") for w in widths], axis=0
    )
    return np.asarray((field - field.mean()) / field.std())


def relative_error(estimate: Floats, exact: Floats) -> float:
    """Return the RMS relative error, in per cent."""
    return 100 * float(np.sqrt(np.mean((estimate / exact - 1) ** 2)))
