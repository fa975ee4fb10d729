"""Where a fusion estimates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging.areas.cells import SNAP, cell_edges
from marfield.kriging.areas.targets import placed_with_areas
from marfield.kriging.capacity import check_fits
from marfield.kriging.fusion.source import Source
from marfield.kriging.georeference import blank_like
from marfield.kriging.layers import Layers
from marfield.kriging.point_data import PointData
from marfield.kriging.targets import Targets
from marfield.kriging.times import in_days, is_time

_SPLIT = 4  # Fine cells along a coarse one, where nothing says how many.
_MOST_SPLIT_CELLS = 1_100_000


def targets_of(
    sources: Sequence[Source],
    reach: Floats,
    at: Any,
    covariate: Layers | None,
    *,
    spacing: Any,
    **where: Any,
) -> tuple[PointData, Targets]:
    """Place the targets among positions that stand for the sources."""
    cells = None
    if at is None:
        cells = _own_cells(sources, covariate, spacing)
    elif isinstance(at, xr.DataArray) and at.ndim == 1 and at.dims[0] in at.coords:
        cells = Layers.of(at.copy(data=np.zeros(at.size)), None)
    if cells is not None:
        at, spacing = cells.grid, None
    elif (isinstance(at, list) or getattr(at, "ndim", 0) == 1) and is_time(at):
        at = in_days(at)
    data, targets = placed_with_areas(reach, np.zeros(len(reach)), at, spacing=spacing, **where)
    if cells is not None and cells.labelled:
        blank = blank_like(cells.raster, cells.grid)
        kept = {dim: cells.raster[dim] for dim in cells.dims if dim in cells.raster.coords}
        targets = replace(targets, template=blank.assign_coords(kept))
    elif targets.grid is None and len(targets.shape) == 1 and at is None:  # A new line.
        targets = replace(targets, grid=Grid((targets.points[:, 0],)))
    units = {s.where.raster.attrs.get("units") for s in sources if isinstance(s.where, Layers)}
    if hasattr(targets.template, "dims") and len(units - {None}) == 1:
        template = targets.template.assign_attrs(units=next(filter(None, units)))
        targets = replace(targets, template=template)
    return data, targets


def cell_size(grid: Any) -> float:
    """Return a cell's area, rounded so that ties go to the first grid."""
    steps = [np.ptp(axis) / (axis.size - 1) if axis.size > 1 else np.inf for axis in grid.axes]
    return float(f"{np.prod(steps):.4g}")


def _own_cells(sources: Sequence[Source], covariate: Layers | None, spacing: Any) -> Layers | None:
    """Return the cells that the sources' rasters suggest, if there are any."""
    gridded = [source for source in sources if isinstance(source.where, Layers)]
    finest = min(gridded, key=lambda s: (s.is_averaged, cell_size(s.grid)), default=None)
    raster: Any = finest and finest.where
    if spacing is None:
        if finest and not finest.is_averaged:
            return raster  # type: ignore[no-any-return]
        if covariate and (covariate.labelled or not (raster and raster.labelled)):
            return covariate
    return None if finest is None else _divided(raster, finest.factor, spacing)


def _divided(coarse: Layers, factor: Any, spacing: Any) -> Layers:
    """Return finer cells over the same extent: so many to a side, or of this size."""
    sizes = np.array(coarse.grid.shape)
    if factor is None:
        factor = int(np.clip((_MOST_SPLIT_CELLS / sizes.prod()) ** (1 / sizes.size), 2, _SPLIT))
    counts = np.broadcast_to(factor, sizes.shape)
    if not coarse.labelled and spacing is None:
        check_fits(counts * sizes, "Use a smaller factor.")
        return Layers.of(np.zeros(counts * sizes), None)
    raster = blank_like(coarse.raster, coarse.grid)
    has_positions = all(
        dim in raster.coords and raster[dim].dtype.kind in "iuf" for dim in coarse.dims
    )
    if sizes.min() < 2 or not has_positions:
        raise ValueError("These cells cannot be divided. Say where to estimate, with at.")
    edges = [cell_edges(axis) for axis in coarse.grid.axes]
    if spacing is None:
        check_fits(counts * sizes, "Use a smaller factor.")
        axes = [
            np.interp((np.arange(size * count) + 0.5) / count, np.arange(size + 1), each)
            for each, size, count in zip(edges, sizes, counts, strict=True)
        ]
    else:
        axes = _stepped(edges, np.ravel(spacing), coarse.grid.order)
    coords = {name: coord.copy() for name, coord in raster.coords.items() if coord.ndim == 0}
    for coord in coords.values():
        coord.attrs.pop("GeoTransform", None)
    for dim, axis in zip(coarse.dims, axes, strict=True):
        kept = {"units", "standard_name", "long_name", "axis"} & {*raster[dim].attrs}
        coords[dim] = xr.DataArray(
            axis, dims=[dim], attrs={key: raster[dim].attrs[key] for key in kept}
        )
    fine = Layers.of(
        xr.DataArray(np.zeros([axis.size for axis in axes]), coords, coarse.dims), None
    )
    return replace(fine, grid=replace(fine.grid, order=coarse.grid.order))


def _stepped(edges: list[Floats], spacing: Floats, order: tuple[int, ...]) -> list[Floats]:
    if spacing.size not in (1, len(edges)) or not ((spacing > 0) & (spacing < np.inf)).all():
        raise ValueError(f"The spacing must be a positive number, or one an axis; got {spacing}.")
    steps = np.broadcast_to(spacing, len(edges))[np.argsort(order)]
    extents = np.array([each[-1] - each[0] for each in edges])
    counts = np.ceil(np.abs(extents) / steps - SNAP).clip(1, 1e18)
    check_fits(counts.astype(int).tolist(), "Use a larger spacing.")
    return [
        each[0] + step * (np.arange(count) + 0.5)
        for each, step, count in zip(edges, steps * np.sign(extents), counts, strict=True)
    ]
