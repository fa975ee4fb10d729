"""Rasters as domains."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Floats, finite, read_only


@dataclass(frozen=True, eq=False)
class Grid:
    """The cell centres of a raster.

    Parameters
    ----------
    axes : tuple of arrays
        The coordinate along each array axis, strictly rising or falling. Steps may be uneven.
    order : tuple of int, optional
        The array axis of each coordinate. ``(1, 0)`` reads a (y, x) raster as (x, y).
        Lengths per axis, angles and trends refer to coordinates in this order.
    geographic : bool
        The coordinates, in `order`, are longitude and latitude in degrees.
    """

    axes: tuple[Floats, ...]
    order: tuple[int, ...] = ()
    geographic: bool = False

    def __post_init__(self) -> None:
        axes = tuple(read_only(finite(axis, "A grid's coordinates")) for axis in self.axes)
        for axis in axes:
            if axis.ndim != 1 or not ((np.diff(axis) > 0).all() or (np.diff(axis) < 0).all()):
                raise ValueError("A grid's coordinates must rise or fall strictly along each axis.")
        order = self.order or tuple(range(len(axes)))
        if sorted(order) != list(range(len(axes))):
            raise ValueError(f"order must name each of the {len(axes)} axes once; got {order}.")
        object.__setattr__(self, "axes", axes)
        object.__setattr__(self, "order", order)

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> "Grid":
        """Return the grid of a plain array, whose coordinates are its indices."""
        return cls(tuple(np.arange(size, dtype=np.float64) for size in shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)
