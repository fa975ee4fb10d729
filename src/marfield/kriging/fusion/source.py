"""One set of measurements, with its support, its noise and perhaps a bias."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import RowError
from marfield.domain.grid import Grid
from marfield.kriging import frames
from marfield.kriging.areas.kinds import Areas, as_areas
from marfield.kriging.areas.reference import Claim
from marfield.kriging.columns import numbers_of, variances_of
from marfield.kriging.fill import _noise_by_cell
from marfield.kriging.georeference import crs_of, horizontal_dims
from marfield.kriging.layers import Layers
from marfield.kriging.point_data import PointData


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Data for `fuse`. Make it with `points`, `raster`, `cell_averages` or `averages`.

    All four take these arguments. A value that is NaN or masked is left out.

    Parameters
    ----------
    noise_variance : float or array, optional
        One number, or one for each value. Left out, it is fitted.
    bias : bool
        The source reads too high or too low by an unknown constant, which is estimated.
    name : str, optional
        What results and messages call it.
    """

    values: Floats  # Flat, with NaN for gaps.
    where: Floats | Areas | Layers
    noise_variance: float | Floats | None
    bias: bool
    name: str | None
    crs: Any = None
    geographic: bool | None = None
    is_averaged: bool = False
    factor: Any = None

    @classmethod
    def points(
        cls,
        coords: ArrayLike,
        values: ArrayLike | str,
        *,
        noise_variance: ArrayLike | None = None,
        bias: bool = False,
        name: str | None = None,
        crs: Any = None,
        geographic: bool | None = None,
    ) -> Source:
        """Values at positions, given as for `krige`: arrays, or a table and its columns' names."""
        named = [noise_variance] if isinstance(noise_variance, str) else []
        crs = frames.crs_of_table(coords, crs, "crs")
        data = PointData.of(coords, values, times=None, crs=crs, geographic=geographic, taken=named)
        if data.time:
            raise ValueError("A fusion has no time axis. Give the values of one time.")
        observed, present = _checked_values(data.values)
        noise = _noise(noise_variance, coords, observed.size, present)
        return cls(observed, data.points, noise, bias, name, crs, data.geographic or geographic)

    @classmethod
    def raster(
        cls,
        raster: ArrayLike | xr.DataArray,
        *,
        noise_variance: ArrayLike | xr.DataArray | None = None,
        bias: bool = False,
        name: str | None = None,
    ) -> Source:
        """A fine raster, whose cells are the field at their centres, as in `fill`."""
        return cls(*_checked_raster(raster, noise_variance), bias, name)

    @classmethod
    def cell_averages(
        cls,
        raster: ArrayLike | xr.DataArray,
        *,
        factor: int | tuple[int, ...] | None = None,
        noise_variance: ArrayLike | xr.DataArray | None = None,
        bias: bool = False,
        name: str | None = None,
    ) -> Source:
        """A coarse raster, whose cells are the field's averages over them.

        `factor` is the number of fine cells along a side of a coarse one. It places a plain
        array, which otherwise spans the fine grid. Where there is no fine grid, it makes one.
        """
        counts = np.ravel(1 if factor is None else factor)
        values, layers, noise = _checked_raster(raster, noise_variance)
        if (
            counts.dtype.kind not in "iu"
            or counts.min() < 1
            or counts.size not in (1, len(layers.dims))
        ):
            raise ValueError(
                f"factor must be a positive whole number, or one an axis; got {factor}."
            )
        return cls(values, layers, noise, bias, name, is_averaged=True, factor=factor)

    @classmethod
    def averages(
        cls,
        areas: Any,
        values: ArrayLike | str,
        *,
        noise_variance: ArrayLike | None = None,
        bias: bool = False,
        name: str | None = None,
    ) -> Source:
        """A value for each of some `Blocks`, `Shapes` or `Functionals`, or for each geometry."""
        where = as_areas(areas)
        if where is None:
            raise ValueError(
                "areas must be mf.Blocks, mf.Shapes, mf.Functionals or Shapely geometries; "
                f"got {type(areas).__name__}."
            )
        given = frames.column_of(areas, values, "data") if isinstance(values, str) else values
        observed, present = _checked_values(np.ravel(numbers_of(given, "values", "data")))
        if observed.size != len(where):
            raise ValueError(f"There are {len(where):,} areas, but {observed.size:,} values.")
        noise = _noise(noise_variance, areas, observed.size, present)
        return cls(observed, where, noise, bias, name, is_averaged=True)

    @property
    def grid(self) -> Grid | None:
        return self.where.grid if isinstance(self.where, Layers) else None

    @property
    def is_loose(self) -> bool:
        """Whether it is a plain array of averages, which the fine grid is yet to place."""
        return self.is_averaged and isinstance(self.where, Layers) and not self.where.labelled

    @property
    def claim(self) -> Claim:
        where, name = self.where, str(self.name)
        if isinstance(where, Areas):
            return Claim(name, where.crs, where.geographic or None)
        if isinstance(where, Layers) and not self.is_loose:
            return raster_claim(where, name)
        return Claim(name, self.crs, self.geographic)

    def reach(self, geographic: bool) -> Floats:
        """Return positions that span its data."""
        if isinstance(self.where, Layers):
            grid = self.where.grid
            return Grid(tuple(np.unique(axis[[0, -1]]) for axis in grid.axes), grid.order).coords()
        present = np.flatnonzero(~np.isnan(self.values))
        if not isinstance(self.where, Areas):
            return self.where[present]
        try:
            return np.vstack(self.where.supports(geographic).take(present).bounds())
        except RowError as error:
            raise ValueError(f"At row {error.rows[0]} of {self.name}: {error.reason}") from error

    def __repr__(self) -> str:
        kind = "averages" if self.is_averaged else "cells" if self.grid else "points"
        named = "" if self.name is None else f"{self.name!r}, "
        return f"Source({named}{np.count_nonzero(~np.isnan(self.values)):,} {kind})"


def raster_claim(layers: Layers, name: str) -> Claim:
    """Return what a raster says of its coordinates. Those of a plain array count cells."""
    geographic = (layers.grid.geographic or None) if layers.labelled else False
    return Claim(name, crs_of(layers.raster), geographic)


def single_layer(raster: ArrayLike | xr.DataArray, name: str) -> tuple[Layers, Floats]:
    """Return a raster's grid, and its values laid out on that."""
    is_plain_stack = not isinstance(raster, xr.DataArray | xr.Dataset) and np.ndim(raster) > 2
    layers = Layers.of(raster, (-2, -1) if is_plain_stack else None)
    if layers.labelled and len(layers.dims) == 2 and not horizontal_dims(layers.raster):
        # Axes with unknown names are taken as (y, x), as `krige` takes them.
        layers = replace(layers, grid=replace(layers.grid, order=(1, 0)))
    piled = layers.pile(layers.raster, name).astype(np.float64)
    if len(piled) > 1:
        raise ValueError(f"{name} has {len(piled):,} layers, and fusion takes one. Select it.")
    if np.isinf(piled).any():
        index = tuple(np.argwhere(np.isinf(piled[0]))[0].tolist())
        raise ValueError(f"{name} is infinite at index {index}. Mark such cells as missing.")
    return layers, piled[0]


def _checked_raster(raster: Any, noise_variance: Any) -> tuple[Floats, Layers, Any]:
    layers, values = single_layer(raster, "The raster")
    if np.isnan(values).all():
        raise ValueError("The raster has no data: every cell is missing.")
    noise = _noise_by_cell(layers, noise_variance, ~np.isnan(values[None]))
    return values.ravel(), layers, noise.ravel() if np.ndim(noise) else noise


def _noise(given: Any, table: Any, count: int, present: Ints) -> Any:
    given = frames.column_of(table, given, "data") if isinstance(given, str) else given
    return variances_of(given, "noise_variance", "data", count, present)


def _checked_values(observed: Floats) -> tuple[Floats, Ints]:
    if np.isinf(observed).any():
        row = int(np.isinf(observed).argmax())
        raise RowError("the value is infinite. Mark it as missing.", (row,))
    if np.isnan(observed).all():
        raise ValueError("There are no data: every value is missing.")
    return observed, np.flatnonzero(~np.isnan(observed))
