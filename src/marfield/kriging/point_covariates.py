"""Covariates of scattered data and their targets: columns, or rasters to look up."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.errors import RowError
from marfield.kriging import frames
from marfield.kriging.columns import matrix_of, numbers_of
from marfield.kriging.point_data import PointData
from marfield.kriging.targets import Targets


def listed_terms(given: Any) -> list[Any]:
    """Split what is given into names, rasters and arrays of one or more columns."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        return list(given.values())
    is_list = isinstance(given, list | tuple)
    if is_list and all(isinstance(each, str) or hasattr(each, "name") for each in given):
        return list(given)
    return [given]


def covariates_of(
    data: PointData, targets: Targets, given: Any, at_targets: Any
) -> tuple[Floats, Floats]:
    """Return shapes (n, p) and (m, p). Only the cells of a grid may lack a covariate."""
    terms, partners = listed_terms(given), listed_terms(at_targets)
    if frames.is_frame(given) and frames.is_frame(at_targets) and set(given) <= set(at_targets):
        partners = [at_targets[list(given)]]
    unpaired = sum(not isinstance(term, str) and not _is_raster(term) for term in terms)
    if bool(unpaired) != bool(partners):
        raise ValueError("Covariates are needed at both ends: give covariates and at_covariates.")

    count = len(targets.points)
    known, wanted = [np.empty((data.values.size, 0))], [np.empty((count, 0))]
    supplied = np.hstack([*wanted, *(_at_targets(each, targets) for each in partners)])
    used = 0
    for index, term in enumerate(terms):
        if _is_raster(term):
            here, there = _looked_up(term, index, data, targets)
        elif isinstance(term, str):
            here = frames.column_of(data.table, term, "data")
            there = _at_targets(frames.column_of(targets.table, term, "targets"), targets)
        else:
            here, there = term, None
        known.append(matrix_of(here, "covariates", "data", data.values.size, data.present))
        if there is None:
            there, used = supplied[:, used : used + known[-1].shape[1]], used + known[-1].shape[1]
        wanted.append(there)
    if used != supplied.shape[1]:
        raise ValueError(f"The data have {used} covariates and the targets {supplied.shape[1]}.")
    return np.hstack(known), np.hstack(wanted)


def _is_raster(term: Any) -> bool:
    if not hasattr(term, "dims"):
        return False
    from marfield.kriging.georeference import is_raster

    return is_raster(term)


def _at_targets(given: Any, targets: Targets) -> Floats:
    numbers, count = numbers_of(given, "at_covariates", "targets"), len(targets.points)
    if numbers.shape[: len(targets.shape)] == targets.shape and numbers.size:
        numbers = numbers.reshape(count, -1)
    excused = (
        None
        if targets.grid is None
        else np.flatnonzero(np.isinf(numbers).reshape(len(numbers), -1).any(axis=1))
    )
    return matrix_of(numbers, "at_covariates", "targets", count, excused)


def _looked_up(raster: Any, index: int, data: PointData, targets: Targets) -> tuple[Floats, Floats]:
    from marfield.kriging.lookup import sampled
    from marfield.kriging.raster_covariates import check_covariate, covariate_name

    name = covariate_name(raster, index)
    check_covariate(raster, name)
    data.check_is_map()
    here = np.full(data.values.size, np.nan)
    here[data.present] = sampled(raster, data.points[data.present, :2], data.crs, name)
    there = sampled(raster, targets.points[:, :2], data.crs, name, "targets")
    there[np.isinf(there)] = np.nan
    lacking = {"data": data.present[~np.isfinite(here[data.present])]}
    if targets.grid is None:
        lacking["targets"] = np.flatnonzero(np.isnan(there))
    for table, rows in lacking.items():
        if rows.size:
            reason = f"{name[0].lower()}{name[1:]} has no value at this position."
            raise RowError(reason, (int(rows[0]),), table)
    return here, there[:, None]
