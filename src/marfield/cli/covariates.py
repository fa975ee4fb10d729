"""Covariates at the data and the targets, from columns or from rasters."""

from pathlib import Path

import numpy as np
import pandas as pd

from marfield._core.arrays import Floats
from marfield.cli.inputs import is_raster_source, raster_source
from marfield.cli.survey import Survey
from marfield.cli.targets import GridTargets, TableTargets, first_layer, reprojected
from marfield.files.rasters import read_raster
from marfield.kriging.georeference import crs_or_lon_lat


def covariate(
    name: str, survey: Survey, targets: TableTargets | GridTargets, inputs: list[Path]
) -> tuple[Floats, Floats]:
    """Return one covariate at the data and at the targets. Only a grid's cells may lack it."""
    if is_raster_source(name):
        survey.check_is_map()
        path, variable = raster_source(name)
        inputs.append(path)
        both = _sampled(path, variable, survey, np.concatenate([survey.coords, targets.points()]))
        at_data, at_targets = np.split(both, [survey.values.size])
        reason = f"{name} has no value at this position."
        if (lacking := np.flatnonzero(np.isnan(at_data))).size:
            raise survey.table.error([survey.rows[lacking[0]]], reason)
        column = None
    elif isinstance(targets, TableTargets):
        column = targets.positions.table.column(name)
        at_data, at_targets = survey.column(name), targets.positions.table.numbers(column)
        reason = "the target lacks its covariate."
    else:
        raise ValueError(
            f"The grid's cells lack the covariate {name!r}. Give it as a raster file, "
            "or give --at a table with that column."
        )
    if isinstance(targets, TableTargets):
        targets.positions.table.refuse(~np.isfinite(at_targets), reason, column)
    return at_data, at_targets


def _sampled(path: Path, variable: str | None, survey: Survey, points: Floats) -> Floats:
    """Return the value of the cell that holds each point, or NaN outside the raster."""
    raster = read_raster(path, variable)
    layer, grid = first_layer(raster)
    if layer.size != raster.size:
        raise ValueError(f"{path} has several layers, and a covariate needs one.")
    if (crs := crs_or_lon_lat(layer, grid)) and survey.crs:
        points = reprojected(points, survey.crs, crs)
    cells = {}
    for coordinate, axis in enumerate(grid.order):
        centres, wanted = grid.axes[axis], points[:, coordinate]
        reach = np.abs(np.diff(centres)).max(initial=0) * (0.5 + 1e-9)
        if grid.geographic and coordinate == 0:
            wanted = (wanted - (west := centres.min() - reach)) % 360 + west
        cells[axis] = pd.Index(centres).get_indexer(wanted, method="nearest", tolerance=reach)
    inside = (cells[0] >= 0) & (cells[1] >= 0)
    return np.where(inside, layer.to_numpy()[cells[0], cells[1]], np.nan)
