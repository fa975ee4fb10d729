"""Checking the matrices that a caller gives, and copying them into one form."""

from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats
from marfield._core.jit import kernel
from marfield.graph.pattern import MOST_ENTRIES, Index, Matrix, Rows, entry_rows

_ASYMMETRY = 1e-10  # Relative to the diagonal. Products such as A' W A differ by less.


def symmetric_matrix(given: Any, name: str) -> Matrix:
    """Return a read-only CSR copy of a finite, symmetric matrix, without stored zeros."""
    matrix = _copy_if_clean(given)
    if matrix is None:
        matrix = finite_matrix(given, name)
        if matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
            raise ValueError(f"{name} must be square and not empty; got shape {matrix.shape}.")
        if not _is_clean(matrix):
            mirror = matrix.T.tocsr()
            _refuse_asymmetry(matrix, mirror, name)
            matrix = finite_matrix(matrix / 2 + mirror / 2, name)
    for part in matrix.indptr, matrix.indices, matrix.data:
        part.flags.writeable = False
    return matrix


def _copy_if_clean(given: Any) -> Matrix | None:
    """Spare the usual input SciPy's conversions, which outlast a small model's solve."""
    if not sparse.issparse(given) or given.format not in ("csr", "csc"):
        return None
    size, arrays = given.shape[0], (given.data, given.indices, given.indptr)
    plain = [part.dtype for part in arrays] == [np.float64, np.int32, np.int32]
    if not (plain and size > 0 and given.shape == (size, size) and _is_clean(given)):
        return None
    # A symmetric matrix's columns are its rows.
    return sparse.csr_array(arrays, shape=given.shape, copy=True)


def _is_clean(matrix: Matrix) -> bool:
    start, count = matrix.indptr, matrix.indices.size
    if not (start[0] == 0 and start[-1] == count == matrix.data.size):
        return False
    rows = Rows.of(matrix)
    return _is_mirrored(rows, rows.start[:-1].copy())


@kernel
def _is_mirrored(rows: Rows, cursor: Index) -> bool:
    """Tell whether rows are sorted, finite, without zeros or repeats, and exactly symmetric.

    Read in order, such a matrix mirrors each row's entries in turn, which `cursor` follows.
    """
    start, column, value = rows
    for row in range(cursor.size):
        if start[row] > start[row + 1]:
            return False
    for row in range(cursor.size):
        before = -1
        for entry in range(start[row], start[row + 1]):
            other = column[entry]
            if not (before < other < cursor.size and 0.0 < abs(value[entry]) < np.inf):
                return False
            before, mirror = other, cursor[other]
            if mirror == start[other + 1] or column[mirror] != row or value[mirror] != value[entry]:
                return False
            cursor[other] += 1
    return True


def _refuse_asymmetry(matrix: Matrix, mirror: Matrix, name: str) -> None:
    gap = abs(matrix - mirror).tocoo()
    root = np.sqrt(np.abs(matrix.diagonal()))
    entry_size = np.abs(matrix[gap.row, gap.col])
    wrong = gap.data > _ASYMMETRY * np.maximum(root[gap.row] * root[gap.col], entry_size)
    if wrong.any():
        i, j = gap.row[wrong.argmax()], gap.col[wrong.argmax()]
        one_sided = 0 in (sparse.tril(matrix, -1).nnz, sparse.triu(matrix, 1).nnz)
        raise ValueError(
            f"{name} is asymmetric: entry ({i}, {j}) is {matrix[i, j]:.12g} "
            f"but entry ({j}, {i}) is {matrix[j, i]:.12g}."
            + (" Give both triangles." if one_sided else "")
        )


def finite_matrix(given: Any, name: str) -> Matrix:
    entries = given if sparse.issparse(given) else real(given, name)
    if entries.ndim != 2 or entries.dtype.kind == "c":
        raise ValueError(f"{name} must be a real matrix; got {entries.dtype} {entries.shape}.")
    matrix = sparse.csr_array(entries, dtype=np.float64, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if max(matrix.nnz, *matrix.shape) > MOST_ENTRIES:
        raise ValueError(f"{name} may have at most {MOST_ENTRIES:,} rows and entries.")
    good = np.isfinite(matrix.data)
    if not good.all():
        bad = good.argmin()
        where = f"({entry_rows(matrix)[bad]}, {matrix.indices[bad]})"
        raise ValueError(f"{name} must be finite; entry {where} is {matrix.data[bad]}.")
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix


def real(values: Any, name: str) -> Floats:
    if np.iscomplexobj(values):
        raise ValueError(f"{name} must be real.")
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    return np.asarray(values, dtype=np.float64)
