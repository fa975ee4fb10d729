"""Kriging a survey at its targets, in the terms of their files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marfield._core.errors import RowError
from marfield.cli.inputs import is_raster_source, raster_source
from marfield.cli.survey import Survey
from marfield.cli.targets import TableTargets
from marfield.kriging.result import Result


@contextmanager
def rows_as_lines(survey: Survey, targets: TableTargets | None) -> Iterator[None]:
    """Make an error about rows point to their lines in the files."""
    try:
        yield
    except RowError as error:
        source = survey if error.table == "data" else targets
        if source is None:
            raise
        raise source.table.error(source.rows[list(error.rows)].tolist(), error.reason) from error


def column_arguments(
    covariates: Sequence[str],
    noise: float | str | None,
    survey: Survey,
    targets: TableTargets | None,
    inputs: list[Path],
) -> dict[str, Any]:
    """Read the covariates and the noise, as arguments of `krige`. Rasters join `inputs`."""
    terms, partners = [], []
    for name in covariates:
        if is_raster_source(name):
            from marfield.files.rasters import read_measured

            path, variable = raster_source(name)
            inputs.append(path)
            terms.append(read_measured(path, variable, survey.table.dialect.nodata).rename(name))
        elif targets is None:
            raise ValueError(
                f"The grid's cells lack the covariate {name!r}. Give it as a raster file, "
                "or give --at a table with that column."
            )
        else:
            terms.append(pd.Series(survey.column(name)))
            partners.append(pd.Series(targets.covariate(name)))
    arguments: dict[str, Any] = {
        "covariates": terms,
        "at_covariates": partners,
        "noise_variance": noise,
    }
    if isinstance(noise, str):
        arguments["noise_variance"] = survey.column(noise)
        own = targets.optional_column(noise) if targets else None
        arguments["at_noise_variance"] = None if own is None or np.isnan(own).any() else own
    return arguments


def score_lines(result: Result, survey: Survey, targets: TableTargets | None) -> list[str]:
    """Score the estimates against the targets' own values, if they have the column."""
    has_names = targets is not None and survey.table.has_header
    truth = targets.optional_column(survey.value_name) if targets and has_names else None
    if truth is None or not np.isfinite(truth).any():
        return []
    return [f"Against the targets' own {survey.value_name}: {result.score(truth)}"]
