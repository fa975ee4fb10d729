"""The views of a sparse symmetric matrix that kernels take."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marfield._core.arrays import Floats, Ints, ranges, read_only

Matrix = Any  # A SciPy ``csr_array`` with sorted rows and no repeated entries.
Index = NDArray[np.uint32]  # Unsigned, so that kernels need not test for negative indices.

MOST_ENTRIES = 2**31 - 1


def as_index(numbers: NDArray[Any]) -> Index:
    signed = np.ascontiguousarray(numbers, dtype=np.int32)
    return read_only(signed.view(np.uint32))


class Rows(NamedTuple):
    """Compressed rows, in the one form for which kernels are compiled."""

    start: Index
    column: Index
    value: Floats

    @classmethod
    def of(cls, matrix: Matrix) -> Rows:
        values = read_only(np.ascontiguousarray(matrix.data))
        return cls(as_index(matrix.indptr), as_index(matrix.indices), values)


class Edges(NamedTuple):
    """Pairs of nodes, each with the place of its value among the matrix's entries."""

    first: Index
    second: Index
    entry: Index

    @classmethod
    def of(cls, matrix: Matrix) -> Edges:
        row = entry_rows(matrix)
        entry = np.flatnonzero(row < matrix.indices)
        return cls(as_index(row[entry]), as_index(matrix.indices[entry]), as_index(entry))

    def take(self, chosen: NDArray[Any] | slice) -> Edges:
        return Edges(*(read_only(part[chosen]) for part in self))


def entry_rows(matrix: Matrix) -> NDArray[np.int32]:
    """Return the row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def entries_in(matrix: Matrix, rows: Ints) -> tuple[Ints, Ints, Floats]:
    """Return the entries of some rows, as (place among `rows`, column, value)."""
    start = matrix.indptr[rows]
    counts = matrix.indptr[rows + 1] - start
    entry = ranges(start, counts)
    return np.repeat(np.arange(rows.size), counts), matrix.indices[entry], matrix.data[entry]


def with_values(matrix: Matrix, values: NDArray[Any]) -> Matrix:
    """Return a matrix with the same pattern and other entries."""
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)
