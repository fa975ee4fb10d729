"""Covariances between the scaling coefficients of a periodic wavelet transform, at any scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Bools, Floats, Ints


def taps_matrix(taps: Floats, rows: Ints, size: int) -> Any:
    """Return some rows of the sparse map ``a(n) = sum_p taps(p) x(2n + p)``, for periodic x."""
    columns = (2 * rows[:, None] + np.arange(taps.size) + 1 - taps.size // 2) % size
    start = np.arange(rows.size + 1) * taps.size
    return sparse.csr_array((np.tile(taps, rows.size), columns.ravel(), start), (rows.size, size))


def coarser(taps: Floats, values: Floats) -> Floats:
    """Take the rows of `values` one scale up."""
    return np.asarray(taps_matrix(taps, np.arange(len(values) // 2), len(values)) @ values)


@dataclass(frozen=True)
class Axis:
    """The coefficients of one scale. Those within `border` of either end may wrap around."""

    size: int
    border: int

    @property
    def listed(self) -> Ints:
        low = min(self.border, self.size)
        return np.append(np.arange(low), np.arange(max(self.size - self.border, low), self.size))

    def is_listed(self, index: Ints) -> Bools:
        return (index < self.border) | (index >= self.size - self.border)

    def slot(self, index: Ints) -> Ints:
        return np.where(index < self.border, index, index - max(self.size - 2 * self.border, 0))


@dataclass(frozen=True, eq=False)
class Cross:
    """The covariance of one scale with another. Away from their borders only the lag matters.

    A dense matrix is the case in which everything is border.
    """

    rows: Axis
    columns: Axis
    lags: Floats  # In steps of the finer scale, with zero in the middle.
    listed_rows: Floats
    listed_columns: Floats  # Transposed.

    @classmethod
    def of_matrix(cls, matrix: Floats) -> Cross:
        axis = Axis(len(matrix), len(matrix))
        return cls(axis, axis, np.zeros(1), matrix, matrix)

    @classmethod
    def of_lags(cls, values: Floats, border: int) -> Cross:
        axis = Axis(values.size, border)
        rows = values[np.abs(axis.listed[:, None] - np.arange(values.size))]
        return cls(axis, axis, np.r_[0.0, values[:0:-1], values, 0.0], rows, rows)

    @property
    def transposed(self) -> Cross:
        return Cross(
            self.columns, self.rows, self.lags[::-1], self.listed_columns, self.listed_rows
        )

    def entries(self, row: Ints, column: Ints) -> Floats:
        """Return the entries at indices that broadcast."""
        if self.rows.is_listed(row).all():
            return self.listed_rows[self.rows.slot(row), column]
        fine = max(self.rows.size, self.columns.size)
        lag = column * (fine // self.columns.size) - row * (fine // self.rows.size)
        out = self.lags[lag + fine]
        for axis, stored, own, other in (
            (self.rows, self.listed_rows, row, column),
            (self.columns, self.listed_columns, column, row),
        ):
            listed = axis.is_listed(own)
            out = np.where(listed, stored[axis.slot(own) * listed, other], out)
        return out

    def with_coarser_rows(self, taps: Floats) -> Cross:
        rows = Axis(self.rows.size // 2, self.rows.border)
        step = taps_matrix(taps, rows.listed, self.rows.size)
        needed = np.unique(step.indices)
        listed_rows = step[:, needed] @ self._whole_rows(needed)
        if rows.listed.size == rows.size:  # Nothing else is read while the rows are all listed.
            listed_columns = listed_rows.T[self.columns.listed]
            return Cross(rows, self.columns, self._coarser_lags(taps), listed_rows, listed_columns)
        listed_columns = coarser(taps, self.listed_columns.T).T
        return Cross(rows, self.columns, self._coarser_lags(taps), listed_rows, listed_columns)

    def _whole_rows(self, index: Ints) -> Floats:
        listed = self.rows.is_listed(index)
        if listed.all():
            return self.listed_rows[self.rows.slot(index)]
        fine, out = self.lags.size // 2, np.empty((index.size, self.columns.size))
        out[listed] = self.listed_rows[self.rows.slot(index[listed])]
        for place in np.flatnonzero(~listed):
            start = fine - index[place] * (fine // self.rows.size)
            out[place] = self.lags[start : start + fine : fine // self.columns.size]
        out[:, self.columns.listed] = self.listed_columns[:, index].T
        return out

    def _coarser_lags(self, taps: Floats) -> Floats:
        stride = max(self.columns.size // self.rows.size, 1)
        lags = np.zeros(self.lags.size)
        # Lags that roll around the ends belong to listed coefficients, and are never read.
        for shift, tap in enumerate(taps, 1 - taps.size // 2):
            lags += tap * np.roll(self.lags, shift * stride)
        return lags[::2] if self.rows.size > self.columns.size else lags
