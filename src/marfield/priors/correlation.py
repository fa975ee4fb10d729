"""Checking that a matrix is a covariance, in time proportional to its number of entries."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from marfield._core.arrays import Floats, finite

ROUNDING_LIMIT = 1e-8  # Larger flaws in a correlation matrix are not put down to rounding.

_MOST_FACTORED = 1500
_LANCZOS_STEPS = 24
_TILE = 256


def not_a_covariance() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        "The matrix is not positive semidefinite, so it is not a covariance. "
        "If it was estimated or stored in single precision, raise its diagonal a little."
    )


def standardise(matrix: ArrayLike) -> tuple[Floats, Floats]:
    """Return a covariance matrix's correlations, with a unit diagonal, and standard deviations."""
    correlation = finite(matrix, "The matrix")
    size = len(correlation) if correlation.ndim else 0
    if size == 0 or correlation.shape != (size, size):
        raise ValueError(f"The matrix must be square and not empty; got shape {correlation.shape}.")
    variance = correlation.diagonal().copy()
    # A variance at rounding level sets no scale, or its rounding errors would be magnified.
    largest = np.abs(variance).max()
    std = np.sqrt(np.where(variance > 0, variance, 1e-6 * largest or 1.0))
    correlation /= std
    correlation /= std[:, None]
    _symmetrise(correlation)
    if not _looks_semidefinite(correlation):
        raise not_a_covariance()
    pinned = np.flatnonzero(variance <= 0)
    correlation[pinned] = correlation[:, pinned] = std[pinned] = 0.0
    np.fill_diagonal(correlation, 1.0)
    return correlation, std


def _symmetrise(correlation: Floats) -> None:
    for start in range(0, len(correlation), _TILE):
        band = slice(start, start + _TILE)
        upper, lower = correlation[band, start:], correlation[start:, band].T
        difference = upper - lower
        row, column = np.unravel_index(np.abs(difference).argmax(), difference.shape)
        if abs(difference[row, column]) > ROUNDING_LIMIT:
            raise ValueError(
                f"The matrix must be symmetric; entries ({start + row}, {start + column}) and "
                f"({start + column}, {start + row}) differ."
            )
        upper -= difference / 2
        lower[:] = upper


def _looks_semidefinite(correlation: Floats) -> bool:
    """Decide by Cholesky where that is cheap, and otherwise search a Krylov space."""
    size = len(correlation)
    if size <= _MOST_FACTORED:
        _, info = linalg.lapack.dpotrf(correlation + ROUNDING_LIMIT * np.eye(size))
        return bool(info == 0)
    basis, image = np.empty((2, _LANCZOS_STEPS, size))
    rng = np.random.default_rng(0)
    vector = np.zeros(size)
    for step in range(_LANCZOS_STEPS):
        vector = vector + 1e-9 * rng.standard_normal(size)  # The space never runs out.
        for _ in range(2):
            vector -= basis[:step] @ vector @ basis[:step]
        basis[step] = vector / np.linalg.norm(vector)
        vector = image[step] = linalg.blas.dsymv(1.0, correlation.T, basis[step])
    return bool(np.linalg.eigvalsh(basis @ image.T)[0] > -ROUNDING_LIMIT)
