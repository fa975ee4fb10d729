"""Kriging a survey at its targets, in the terms of their files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.errors import RowError
from marfield.cli.outputs import MAPS
from marfield.cli.survey import Survey
from marfield.cli.targets import GridTargets, TableTargets
from marfield.kriging.krige import krige
from marfield.kriging.result import Result
from marfield.kriging.scores import score


def estimate(
    survey: Survey,
    targets: TableTargets | GridTargets,
    covariates: Sequence[tuple[Floats, Floats]],
    noise: float | str | None,
    **model: Any,
) -> tuple[Result, dict[str, Floats]]:
    """Return the result, and its maps flat over all targets: NaN where a covariate is missing."""
    at, known = targets.at, None
    if covariates:
        at_data, at_targets = (np.column_stack(side) for side in zip(*covariates, strict=True))
        known = np.isfinite(at_targets).all(axis=1)
        at = targets.points()[known]
        model |= {"covariates": at_data, "at_covariates": at_targets[known]}
    if isinstance(noise, str):
        model["at_noise_variance"] = _target_column(targets, noise, complete=True)
    try:
        result = krige(
            survey.coords,
            survey.values,
            at,
            noise_variance=survey.column(noise) if isinstance(noise, str) else noise,
            geographic=survey.positions.geographic,
            **model,
        )
    except RowError as error:
        if error.table == "data":
            raise survey.table.error(
                survey.rows[list(error.rows)].tolist(), error.reason
            ) from error
        if isinstance(targets, TableTargets):
            raise targets.positions.table.error(error.rows, error.reason) from error
        raise
    maps = {name: np.ravel(getattr(result, name)) for name in MAPS}
    if known is not None:
        for name, values in maps.items():
            maps[name] = np.full(known.size, np.nan)
            maps[name][known] = values
    return result, maps


def validation_lines(
    survey: Survey, targets: TableTargets | GridTargets, maps: Mapping[str, Floats]
) -> list[str]:
    """Score the estimates against the targets' own values, if they have the column."""
    truth = _target_column(targets, survey.value_name) if survey.table.has_header else None
    if truth is None or not (seen := np.isfinite(truth)).any():
        return []
    scores = score(truth[seen], maps["mean"][seen], maps["predictive_std"][seen])
    return [f"Against the targets' own {survey.value_name}: {scores}"]


def _target_column(
    targets: TableTargets | GridTargets, name: str, *, complete: bool = False
) -> Floats | None:
    """Return a column of numbers that the targets are free to lack."""
    if not isinstance(targets, TableTargets):
        return None
    table = targets.positions.table
    try:
        numbers = table.numbers(table.column(name))
    except ValueError:
        return None
    return None if complete and np.isnan(numbers).any() else numbers
