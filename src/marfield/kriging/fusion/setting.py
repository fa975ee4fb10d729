"""What the sources of a fusion share: coordinates, the targets, a fine grid and covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging.areas.cells import Cells, cell_edges, values_at
from marfield.kriging.areas.kinds import Areas, Blocks, Supports
from marfield.kriging.areas.nodes import Nodes
from marfield.kriging.areas.reference import Claim, agreed, check_near, overall_bounds
from marfield.kriging.areas.sampling import Sampling
from marfield.kriging.areas.targets import AreaTargets
from marfield.kriging.crs import disagree, length_unit
from marfield.kriging.fusion.source import Source, raster_claim, single_layer
from marfield.kriging.fusion.targets import cell_size, targets_of
from marfield.kriging.layers import Layers
from marfield.kriging.model import Space
from marfield.kriging.targets import Targets

# An area is the mean of cells if it covers so many. Data on cells resolve nothing finer anyway.
_LEAST_OBSERVED_CELLS, _LEAST_CELLS = 1.0, 4.0


@dataclass(frozen=True, eq=False)
class Setting:
    targets: Targets
    crs: pyproj.CRS | None
    space: Space
    fine: Grid | None  # Areas are means of its cells.
    least_cells: float
    covariates: list[tuple[Floats, Grid]]
    mask: tuple[Floats, Grid] | None

    @classmethod
    def of(
        cls,
        sources: Sequence[Source],
        at: Any,
        covariates: Any,
        mask: Any,
        stated: Claim,
        **where: Any,
    ) -> Setting:
        """`stated` is what the caller says of all coordinates. `where` is for `targets_of`."""
        extras = _rasters(covariates, mask)
        count = len(extras) - (mask is not None)
        claims = [source.claim for source in sources]
        others = [raster_claim(each, name) for name, (each, _) in extras.items() if each.labelled]
        crs, geographic = agreed([*claims, *others, stated])
        is_plane = any(claim.geographic is False for claim in (*claims, stated))
        reach = [source.reach(geographic) for source in sources]
        if len({each.shape[1] for each in reach}) > 1 or not any(s.is_loose for s in sources):
            known = [claim._replace(crs=claim.crs or stated.crs) for claim in claims]
            check_near(known, [overall_bounds(each, each) for each in reach])
        data, targets = targets_of(
            sources,
            np.vstack(reach),
            at,
            next((layers for layers, _ in list(extras.values())[:count]), None),
            crs=crs,
            geographic=geographic or (False if is_plane else None),
            **where,
        )

        observed = [source.grid for source in sources if source.grid and not source.is_averaged]
        is_plain = not isinstance(targets, AreaTargets) and not disagree(targets.crs, data.crs)
        grids = observed + ([targets.grid] if targets.grid and is_plain else [])
        fine = min((grid for grid in grids if min(grid.shape) > 1), key=cell_size, default=None)
        is_observed = any(fine is grid for grid in observed)
        located = [
            (
                values,
                replace(_grid_of(each, name, [targets.grid, fine]), geographic=data.geographic),
            )
            for name, (each, values) in extras.items()
        ]
        if fine is None and count:
            fine = located[0][1]
        units = {source.where.space.unit for source in sources if isinstance(source.where, Layers)}
        unit = length_unit(data.crs, data.geographic) or (units.pop() if len(units) == 1 else None)
        return cls(
            targets,
            data.crs,
            replace(data.space(count), unit=unit),
            fine and replace(fine, geographic=data.geographic),
            _LEAST_OBSERVED_CELLS if is_observed else _LEAST_CELLS,
            located[:count],
            None if mask is None else located[-1],
        )

    @property
    def cells(self) -> Cells | None:
        return None if self.fine is None else Cells.of(self.fine)

    def supports_of(self, source: Source) -> Supports:
        where = source.where
        if isinstance(where, Layers) and source.is_averaged:
            where = self._spanning(where, source.factor) if source.is_loose else Blocks(where.grid)
        if isinstance(where, Areas):
            return where.supports(self.space.geographic)
        return Nodes.at_points(where.grid.coords() if isinstance(where, Layers) else where)

    def sampling(self, supports: Supports) -> Sampling:
        return Sampling.of(supports, self.cells, self.least_cells)

    def unmasked(self, nodes: Nodes) -> tuple[Nodes, Floats]:
        """Restrict averages to the cells that are not masked. Also return the share that is left.

        One that is masked throughout stays as it is.
        """
        if self.mask is None:
            return nodes, np.ones(len(nodes))
        is_kept = np.nan_to_num(values_at(nodes.points, *self.mask)) == 0
        share = nodes.apply(is_kept.astype(np.float64))
        rows = np.flatnonzero(is_kept | (share == 0)[nodes.owner])
        parts = nodes.points[rows], nodes.weights[rows], nodes.owner[rows]
        return Nodes.averaging(*parts, len(nodes)), share

    def covariates_over(self, nodes: Nodes) -> Floats:
        """Return each functional of each covariate, or NaN if most of that is missing."""
        columns = np.empty((len(nodes), len(self.covariates)))
        for column, covariate in zip(columns.T, self.covariates, strict=True):
            column[:] = nodes.apply_over_gaps(values_at(nodes.points, *covariate))
        return columns

    def _spanning(self, coarse: Layers, factor: Any) -> Blocks:
        """Lay a plain array's cells over the fine grid, from its first cell on."""
        shape = np.array(coarse.grid.shape)
        fine = self.fine or Grid.of_shape(tuple(shape * (factor or 1)))
        counts = fine.shape // shape if factor is None else np.broadcast_to(factor, shape.shape)
        # Only the last row and column may be cut short by the grid's border.
        excess = shape * counts - fine.shape
        if (excess != 0 if factor is None else excess >= counts).any():
            raise ValueError(
                f"Cell averages of shape {coarse.grid.shape} do not tile the fine grid of shape "
                f"{fine.shape}. Give the right factor, or give both as DataArrays."
            )
        edges = [
            cell_edges(axis)[np.minimum(count * np.arange(size + 1), axis.size)]
            for axis, count, size in zip(fine.axes, counts, shape, strict=True)
        ]
        before = Grid(tuple(each[:-1] for each in edges), fine.order).coords()
        after = Grid(tuple(each[1:] for each in edges), fine.order).coords()
        return Blocks((before + after) / 2, np.abs(after - before))


def _rasters(covariates: Any, mask: Any) -> dict[str, tuple[Layers, Floats]]:
    """Return the covariates, then the mask, by the names that messages use."""
    if isinstance(covariates, Mapping):
        covariates = list(covariates.values())
    elif not isinstance(covariates, list | tuple):
        covariates = [] if covariates is None else [covariates]
    given = {f"covariate {number}": each for number, each in enumerate(covariates, 1)}
    given |= {} if mask is None else {"the mask": mask}
    found = {}
    for name, raster in given.items():
        raster = raster if isinstance(raster, xr.DataArray) else np.ma.asarray(raster)
        is_flags = raster.dtype == bool
        found[name] = single_layer(raster.astype(float) if is_flags else raster, name.capitalize())
    return found


def _grid_of(layers: Layers, name: str, candidates: list[Grid | None]) -> Grid:
    """Return a DataArray's own grid, or the one whose shape a plain array has."""
    grids = [] if layers.labelled else list(filter(None, candidates))
    for grid in grids or [layers.grid]:
        if grid.shape == layers.grid.shape and min(grid.shape) > 1:
            return grid
    raise ValueError(
        f"The shape of {name} is {layers.grid.shape}. It must be that of the targets' grid, "
        "or it must be a DataArray with at least two cells along each axis."
    )
