"""Rasters as domains."""

from dataclasses import dataclass, replace

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints, finite, read_only
from marfield.domain.sites import Lattice, Sites
from marfield.domain.sphere import local_frame, on_sphere

_MOST_TAPER = 1.3  # The widest cell over the narrowest, on a lattice of longitude and latitude.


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
    def of_shape(cls, shape: tuple[int, ...]) -> Grid:
        """Return the grid of a plain array, whose coordinates are its indices."""
        return cls(tuple(np.arange(size, dtype=np.float64) for size in shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    def coords(self) -> Floats:
        """Return the coordinates of every cell, in C order, with shape (cells, d)."""
        mesh = np.meshgrid(*self.axes, indexing="ij", copy=False)
        return np.stack([mesh[axis] for axis in self.order], axis=-1).reshape(-1, len(mesh))

    def window(self, marked: Bools) -> tuple[slice, ...]:
        """Return the smallest box that holds the marked cells."""
        others = [tuple(set(range(marked.ndim)) - {axis}) for axis in range(marked.ndim)]
        used = [np.flatnonzero(marked.any(axis=axes)) for axes in others]
        return tuple(
            slice(index[0], index[-1] + 1) if index.size else slice(None) for index in used
        )

    def part(self, window: tuple[slice, ...]) -> Grid:
        return replace(self, axes=tuple(a[cut] for a, cut in zip(self.axes, window, strict=True)))

    @property
    def is_lattice(self) -> bool:
        """Whether the cells form a plane with even steps, or a patch of the sphere close to one."""
        if len(self.axes) != 2 or min(self.shape) < 2:
            return False
        for axis in self.axes:
            rounding = 1e-9 * abs(axis[1] - axis[0]) + 4 * np.spacing(np.abs(axis).max())
            if np.abs(axis - np.linspace(axis[0], axis[-1], axis.size)).max() > rounding:
                return False
        if not self.geographic:
            return True
        lon, lat = (self.axes[axis] for axis in self.order)
        width = np.cos(np.radians(lat))
        return bool(np.ptp(lon) <= 90 and 0 < width.max() < _MOST_TAPER * width.min())

    def sites(self, central: Ints | None = None) -> tuple[Sites, Floats | None]:
        """Return a lattice's cells as sites and, on the sphere, the frame of the `central` ones."""
        points, frame = self.coords(), None
        anchored = np.zeros(2, dtype=np.bool_)
        if self.geographic:
            points = on_sphere(points)
            frame = local_frame(points if central is None else points[central])
            points = points @ frame.T
            anchored[self.order[1]] = True
        image = points.reshape(*self.shape, -1)
        rows, columns = self.shape
        across = [
            image[-1, columns // 2] - image[0, columns // 2],
            image[rows // 2, -1] - image[rows // 2, 0],
        ]
        basis = np.column_stack(across) / [rows - 1, columns - 1]
        cells = np.indices(self.shape).reshape(2, -1).T.copy()
        return Sites(points, Lattice(cells, basis, anchored)), frame
