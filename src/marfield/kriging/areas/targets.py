"""Areas as the targets of scattered data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marfield._core.arrays import Bools, Floats
from marfield._core.errors import RowError
from marfield.kriging import frames
from marfield.kriging.areas.cells import Cells
from marfield.kriging.areas.kinds import Areas, Blocks, Supports, as_areas
from marfield.kriging.areas.placement import posed
from marfield.kriging.areas.reference import Claim, agreed, check_near, overall_bounds
from marfield.kriging.areas.resolution import Resolution
from marfield.kriging.areas.sampling import Sampling
from marfield.kriging.crs import disagree
from marfield.kriging.method import Method
from marfield.kriging.model import FieldModel
from marfield.kriging.point_covariates import covariates_of, listed_terms
from marfield.kriging.point_data import PointData
from marfield.kriging.problem import Problem
from marfield.kriging.targets import Targets, placed

_COVARIATE_DIVISIONS = 4.0  # Of an area that is not the mean of the covariate's cells.


@dataclass(frozen=True, eq=False, kw_only=True)
class AreaTargets(Targets):
    """Targets whose `points` are only their centres."""

    areas: Areas
    supports: Supports

    def check_linear(self, method: Method) -> None:
        if method.warp or method.local_variance:
            raise ValueError(
                "Averages over areas cannot have a transform, bounds or a local variance. "
                "Estimate a grid with these, and average its samples."
            )

    def covariates(self, data: PointData, given: Any, at_targets: Any) -> tuple[Floats, Floats]:
        """Do as `covariates_of`, but average rasters over the areas."""
        from marfield.kriging.georeference import is_raster

        terms = listed_terms(given)
        is_map = [hasattr(term, "dims") and is_raster(term) for term in terms]
        others = [term for term, mapped in zip(terms, is_map, strict=True) if not mapped]
        rest = dict(enumerate(others)) if any(is_map) else given
        known, wanted = covariates_of(data, self, rest, at_targets)
        for index in np.flatnonzero(is_map).tolist():
            here = covariates_of(data, Targets(self.points[:0], (0,)), terms[index], None)[0]
            known = np.insert(known, index, here[:, 0], axis=1)
            wanted = np.insert(wanted, index, self._means_of(terms[index], index, data), axis=1)
        return known, wanted

    def pose(
        self, centred: Problem, data: PointData, reached: Bools, model: FieldModel, tolerance: float
    ) -> Problem:
        """Turn the problem at the centres of the `reached` areas into that of the areas."""
        sampling = Sampling.of(self.supports.take(np.flatnonzero(reached)))
        nodes = sampling.nodes(Resolution.of(centred, model, tolerance))
        return replace(
            posed(data.points[data.present], None, centred.values, nodes, data.geographic),
            covariates=centred.covariates,
            target_covariates=centred.target_covariates,
            rows=centred.rows,
        )

    def _means_of(self, raster: Any, index: int, data: PointData) -> Floats:
        from marfield.kriging.georeference import crs_or_lon_lat
        from marfield.kriging.lookup import first_layer, sampled
        from marfield.kriging.raster_covariates import covariate_name

        (layer, grid), name = first_layer(raster), covariate_name(raster, index)
        is_apart = disagree(crs_or_lon_lat(layer, grid), data.crs) or min(grid.shape) < 2
        cells = None if is_apart or data.time else Cells.of(grid)
        nodes = Sampling.of(self.supports, cells).nodes(_COVARIATE_DIVISIONS)
        means = nodes.apply_over_gaps(
            sampled(raster, nodes.points[:, :2], data.crs, name, "targets")
        )
        if self.grid is None and np.isnan(means).any():
            reason = f"{name[0].lower()}{name[1:]} is missing over most of this area."
            raise RowError(reason, (int(np.isnan(means).argmax()),), "targets")
        return means


def placed_with_areas(
    coords: Any, values: Any, at: Any, *, block: Any = None, **where: Any
) -> tuple[PointData, Targets]:
    """Do as `placed`, also if `at` is areas, or if there is a `block` around each target."""
    areas = as_areas(at)
    if areas is None:
        data, targets = placed(coords, values, at, **where)
        if block is None:
            return data, targets
        if data.time and np.size(block) in (1, data.dimension):  # The block lasts an instant.
            block = np.append(np.broadcast_to(block, data.dimension), 0.0)
        areas = Blocks(targets.points, block)
        return data, AreaTargets(
            **vars(targets), areas=areas, supports=areas.supports(data.geographic)
        )
    if any(each is not None for each in (block, where.get("spacing"), where.get("at_times"))):
        raise ValueError("Areas have their own extent. Give no block, spacing or times for them.")

    data = _data_for(areas, coords, values, where)
    claims = [
        Claim("the data", data.crs, data.geographic),
        Claim("the targets", areas.crs or where.get("at_crs"), areas.geographic or None),
    ]
    crs, _ = agreed([*claims, Claim("at_crs", where.get("at_crs"), None)])
    try:
        supports = areas.supports(data.geographic)
    except RowError as error:
        raise RowError(error.reason, error.rows, "targets") from None
    points = data.points[data.present]
    check_near(claims, [overall_bounds(points, points), overall_bounds(*supports.bounds())])
    has_rows = frames.has_geometry(at)
    return replace(data, crs=crs), AreaTargets(
        points=np.mean(supports.bounds(), axis=0),
        shape=areas.shape,
        template=at.index.to_series() if has_rows else None,
        table=at if has_rows else None,
        grid=areas.grid,
        areas=areas,
        supports=supports,
    )


def _data_for(areas: Areas, coords: Any, values: Any, where: dict[str, Any]) -> PointData:
    """Read the data. If they say nothing of a CRS and could be in degrees, the areas decide."""
    data = PointData.of(
        coords,
        values,
        times=where.get("times"),
        crs=frames.crs_of_table(coords, where.get("crs"), "crs"),
        geographic=where.get("geographic"),
        taken=where.get("taken", ()),
    )
    if not data.present.size:
        raise ValueError("There are no data: every value is missing.")
    crs, geographic = agreed([Claim("the targets", areas.crs, areas.geographic or None)])
    is_silent = data.crs is None and where.get("geographic") is None and data.dimension == 2
    if geographic and is_silent and (np.abs(data.points[data.present, :2]) <= [360, 90]).all():
        return replace(data, geographic=True, crs=crs)
    return data
