"""Sets of pairs of points. A covariance that can evaluate one kind can evaluate all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from marfield._core.arrays import Floats, Ints, offsets
from marfield._core.jit import helper, kernel
from marfield._core.lapack import Pointer, at

MatrixFunction = Callable[[Floats, Floats], Floats]


class Pairs(Protocol):
    @property
    def dimension(self) -> int: ...

    def squared_distances(self, metric: Floats) -> Floats:
        """Return ``|metric @ (a - b)|^2`` for each pair, in a new array."""

    def apply(self, function: MatrixFunction) -> Floats:
        """Return each pair's entry of a function from two sets of points to a matrix."""


@dataclass(frozen=True, eq=False)
class Rectangle:
    """Every row with every column, as a matrix."""

    rows: Floats
    columns: Floats

    @property
    def dimension(self) -> int:
        return int(self.rows.shape[1])

    def squared_distances(self, metric: Floats) -> Floats:
        out = np.empty((len(self.rows), len(self.columns)))
        if out.size:
            # Subtracting first keeps the digits of coordinates with a large offset.
            origin = self.rows[0]
            _rectangle(metric @ (self.rows - origin).T, metric @ (self.columns - origin).T, out)
        return out

    def apply(self, function: MatrixFunction) -> Floats:
        return function(self.rows, self.columns)


@dataclass(frozen=True, eq=False)
class Diagonal:
    """Each point with itself."""

    points: Floats

    @property
    def dimension(self) -> int:
        return int(self.points.shape[1])

    def squared_distances(self, metric: Floats) -> Floats:
        return np.zeros(len(self.points))

    def apply(self, function: MatrixFunction) -> Floats:
        blocks = np.array_split(self.points, len(self.points) // 64 + 1)
        return np.concatenate([function(block, block).diagonal() for block in blocks])


@dataclass(frozen=True, eq=False)
class Triangles:
    """The pairs within each group ``points[start[i]:start[i + 1]]``.

    Groups follow one another, each as a lower triangle packed by columns.
    """

    points: Floats
    start: Ints

    @property
    def dimension(self) -> int:
        return int(self.points.shape[1])

    def squared_distances(self, metric: Floats) -> Floats:
        size = np.diff(self.start)
        out = np.empty(offsets(size * (size + 1) // 2)[-1])
        _triangles(self.points, self.start, metric, np.empty((len(metric), size.max())), out)
        return out

    def apply(self, function: MatrixFunction) -> Floats:
        groups = np.split(self.points, self.start[1:-1])
        return np.concatenate(
            [function(group, group)[~np.tri(len(group), k=-1, dtype=np.bool_)] for group in groups]
        )


@helper
def unpack_triangle(size: int, packed: Pointer, square: Pointer, step: int) -> Pointer:
    """Copy one group of `Triangles` into a matrix, and return where the next group starts."""
    for j in range(size):
        column = at(square, j * step + j)
        for i in range(size - j):
            column[i] = packed[i]
        packed = at(packed, size - j)
    return packed


@helper
def _add_squares(count: int, centre: float, coordinate: Pointer, first: bool, out: Pointer) -> None:
    for i in range(count):
        out[i] = (coordinate[i] - centre) ** 2 + (0.0 if first else out[i])


@kernel
def _rectangle(rows: Floats, columns: Floats, out: Floats) -> None:
    count = columns.shape[1]
    for j in range(rows.shape[1]):
        for axis in range(rows.shape[0]):
            along = at(columns, axis * count)
            _add_squares(count, rows[axis, j], along, axis == 0, at(out, j * count))


@kernel
def _triangles(points: Floats, start: Ints, metric: Floats, mapped: Floats, out: Floats) -> None:
    column = at(out, 0)
    for group in range(start.size - 1):
        first, size = start[group], start[group + 1] - start[group]
        for i in range(size):
            for axis in range(metric.shape[0]):
                total = 0.0
                for k in range(metric.shape[1]):
                    total += metric[axis, k] * (points[first + i, k] - points[first, k])
                mapped[axis, i] = total
        for j in range(size):
            for axis in range(metric.shape[0]):
                along = at(mapped, axis * mapped.shape[1] + j)
                _add_squares(size - j, along[0], along, axis == 0, column)
            column = at(column, size - j)
