"""Kriging scattered points and series."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import RowError
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import MatrixFunction
from marfield.domain.grid import Grid
from marfield.kriging.fitting.choice import choose_model
from marfield.kriging.model import checked_noise
from marfield.kriging.predict import predict
from marfield.kriging.problem import Problem
from marfield.kriging.result import MAPS, Result
from marfield.kriging.times import in_days, is_time


def krige(
    coords: ArrayLike,
    values: ArrayLike,
    at: ArrayLike | Grid,
    *,
    covariance: Covariance | MatrixFunction | None = None,
    family: str | Covariance | None = None,
    noise_variance: ArrayLike | None = None,
    trend: str | None = None,
    covariates: ArrayLike | None = None,
    at_covariates: ArrayLike | None = None,
    at_noise_variance: ArrayLike | None = None,
    geographic: bool = False,
    tolerance: float = 0.05,
    workers: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Result:
    """Estimate a field at targets from scattered data. Whatever is left out is fitted.

    Parameters
    ----------
    coords : (n, d) floats
        On a line they may have shape (n,), and may be dates, whose unit is then the day.
        Any order and repeated positions are fine.
    values : (n,) floats
        A row whose value is NaN or masked is dropped, and counted in ``result.dropped``.
    at : (m, d) floats, or Grid
        The targets. On a `Grid` the result has the grid's shape.
    covariance : Covariance or function, optional
        Used as it is.
    family : str or Covariance, optional
        Fit only this family, or a covariance of this form.
    noise_variance : float or (n,) floats, optional
        Zero gives exact interpolation.
    trend : {"none", "constant", "linear"}, optional
        Simple, ordinary or universal kriging. Left out, it is constant if the covariance is
        given, and otherwise chosen.
    covariates, at_covariates : (n, p) and (m, p) floats, optional
        Further terms of the trend, at the data and at the targets.
    at_noise_variance : float or (m,) floats, optional
        The noise in ``predictive_std``. By default, the median of the data's.
    geographic : bool
        Coordinates are (longitude, latitude) in degrees, and lengths are in km.
    tolerance : float
        The RMS error allowed in the mean, in posterior standard deviations.
    workers : int, optional
        Threads to use. The default is every core.
    progress : callable, optional
        Called with the fraction done.

    Examples
    --------
    >>> import marfield as mf
    >>> result = mf.krige(
    ...     [0.0, 2.0], [1.0, 3.0], at=[1.0], covariance=mf.Matern(), noise_variance=0, trend="none"
    ... )
    >>> result.mean.round(6), (result.std**2).round(6)
    (array([1.296109]), array([0.761594]))
    """
    observed = _numbers(values, "values", "data")
    if observed.ndim == 2 and observed.shape[1] == 1:
        observed = observed[:, 0]
    if observed.ndim != 1:
        raise ValueError(f"values must have shape (n,); got {observed.shape}.")
    present = np.flatnonzero(~np.isnan(observed))
    points = _table(coords, "coords", "data", observed.size, present)
    if isinstance(at, Grid):
        shape, targets, geographic = at.shape, at.coords(), geographic or at.geographic
    else:
        if is_time(coords) != is_time(at):
            raise ValueError("coords and at must both be dates, or both be numbers.")
        if np.shape(at) == points.shape[1:] != (1,):  # A single target.
            at = np.reshape(at, (1, -1))
        targets = _table(at, "at", "targets")
        shape = targets.shape[:1]
    if targets.shape[1] != points.shape[1]:
        raise ValueError(
            f"The data have {points.shape[1]} coordinates and the targets {targets.shape[1]}."
        )
    problem = Problem.at_points(points, observed, targets, geographic)

    if (covariates is None) != (at_covariates is None):
        raise ValueError("Covariates are needed at both ends: give covariates and at_covariates.")
    if covariates is not None and at_covariates is not None:
        known = _table(covariates, "covariates", "data", observed.size, present)[present]
        wanted = _numbers(at_covariates, "at_covariates", "targets")
        if wanted.shape[: len(shape)] == shape and wanted.size:
            wanted = wanted.reshape(len(targets), -1)
        wanted = _table(wanted, "at_covariates", "targets", len(targets))
        if known.shape[1] != wanted.shape[1]:
            raise ValueError(
                f"The data have {known.shape[1]} covariates and the targets {wanted.shape[1]}."
            )
        problem = replace(problem, covariates=known, target_covariates=wanted)

    noise = _variances(noise_variance, "noise_variance", "data", observed.size, present)
    target_noise = _variances(at_noise_variance, "at_noise_variance", "targets", len(targets))
    model = choose_model(
        [problem],
        covariance=covariance,
        family=family,
        noise_variance=noise[present] if np.ndim(noise) else noise,
        trend=trend,
        workers=workers,
    )
    result = predict(problem, model, tolerance=tolerance, workers=workers, progress=progress)
    maps = {name: getattr(result, name) for name in MAPS}
    if target_noise is not None:
        maps["predictive_std"] = np.sqrt(result.std**2 + target_noise)
    return replace(
        result,
        **{name: flat.reshape(shape) for name, flat in maps.items()},
        dropped=observed.size - present.size,
        draw=lambda count, rng: result.draw(count, rng).reshape(count, *shape),
    )


def _numbers(given: ArrayLike, name: str, table: str) -> Floats:
    """Return floats, with NaN for whatever is masked or missing."""
    if is_time(given):
        return in_days(given)
    if np.iscomplexobj(given):
        raise ValueError(f"{name} must be real numbers. Krige real and imaginary parts apart.")
    try:
        return np.ma.filled(np.ma.asarray(given, dtype=np.float64), np.nan)
    except (TypeError, ValueError):
        import pandas as pd

        cells = pd.DataFrame(np.asarray(given, dtype=object))
        numbers = cells.apply(pd.to_numeric, errors="coerce")
        text = np.argwhere((numbers.isna() & cells.notna()).to_numpy())
        if text.size:
            row, column = text[0].tolist()
            reason = f"{name} holds {cells.iat[row, column]!r}, which is not a number."
            raise RowError(reason, (row,), table) from None
        return np.reshape(numbers.to_numpy(np.float64, na_value=np.nan), np.shape(given))


def _table(
    given: ArrayLike, name: str, table: str, rows: int | None = None, used: Ints | None = None
) -> Floats:
    """Return a matrix with the right number of rows, finite in those that are used."""
    array = _numbers(given, name, table)
    if array.ndim < 2:
        array = array.reshape(-1, 1)
    if array.ndim != 2 or array.shape[1] == 0 or rows not in (None, len(array)):
        expected = "for each target" if rows is None else f"for each of the {rows:,} {table}"
        raise ValueError(f"{name} must have a row {expected}; got shape {np.shape(given)}.")
    if not np.isfinite(array).all():
        bad = np.flatnonzero(~np.isfinite(array).all(axis=1))
        bad = bad if used is None else np.intersect1d(bad, used)
        if bad.size:
            what = (
                "covariate" if "covariates" in name else "noise" if "noise" in name else "position"
            )
            raise RowError(f"its {what} is missing or infinite.", (int(bad[0]),), table)
    return np.ascontiguousarray(array)


def _variances(
    given: ArrayLike | None, name: str, table: str, rows: int, used: Ints | None = None
) -> Any:
    """Return None, a number, or one number for each row."""
    if given is None:
        return None
    if np.ndim(given) == 0:
        return checked_noise(given, name)
    noise = _table(np.ma.ravel(given), name, table, rows, used)[:, 0]
    negative = np.flatnonzero(noise < 0)
    negative = negative if used is None else np.intersect1d(negative, used)
    if negative.size:
        reason = f"its noise variance, {noise[negative[0]]:g}, is negative."
        raise RowError(reason, (int(negative[0]),), table)
    return noise
