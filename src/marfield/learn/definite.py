"""Dense positive definite matrices."""

from contextlib import AbstractContextManager

import numpy as np
from scipy.linalg import lapack

from marfield._core.arrays import Floats
from marfield._core.threads import blas_threads, worker_count

_LEAST_THREADED = 300  # Rows. Below this, BLAS threads cost more than they save.


def dense_threads(size: int, workers: int | None) -> AbstractContextManager[None]:
    """Give BLAS the threads that pay on matrices of this size."""
    threads = worker_count(workers)
    return blas_threads(threads if size >= _LEAST_THREADED else 1)


def is_definite(matrix: Floats) -> bool:
    return bool(lapack.dpotrf(matrix.T, lower=True, clean=False)[1] == 0)


def invert(matrix: Floats) -> tuple[Floats, float]:
    """Return the inverse and the log-determinant, or raise ``LinAlgError``."""
    root, failed = lapack.dpotrf(matrix.T, lower=True)
    if failed:
        raise np.linalg.LinAlgError(f"The matrix is not positive definite, at row {failed - 1}.")
    log_determinant = 2 * float(np.log(root.diagonal()).sum())
    half = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
    inverse = np.add(half, half.T, order="C")
    np.fill_diagonal(inverse, half.diagonal())
    return inverse, log_determinant
