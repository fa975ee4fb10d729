"""Kriging scattered points and series."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Bools
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import MatrixFunction
from marfield.kriging import frames
from marfield.kriging.areas.result import AreaResult
from marfield.kriging.areas.targets import AreaTargets, placed_with_areas
from marfield.kriging.columns import variances_of
from marfield.kriging.display.point_layout import PointLayout
from marfield.kriging.labelled import labelled_like
from marfield.kriging.method import Method
from marfield.kriging.model import Bounds, FieldModel, KrigingModel
from marfield.kriging.point_covariates import covariates_of, listed_terms
from marfield.kriging.point_data import PointData
from marfield.kriging.problem import Problem
from marfield.kriging.result import Result
from marfield.kriging.targets import Targets


def krige(
    coords: ArrayLike,
    values: ArrayLike | str,
    at: Any = None,
    *,
    covariance: Covariance | MatrixFunction | None = None,
    family: str | Covariance | None = None,
    noise_variance: ArrayLike | str | None = None,
    trend: str | None = None,
    covariates: Any = None,
    at_covariates: Any = None,
    at_noise_variance: ArrayLike | str | None = None,
    transform: str | float | None = None,
    bounds: Bounds | None = None,
    local_variance: bool | None = None,
    model: KrigingModel | None = None,
    times: ArrayLike | str | None = None,
    at_times: Any = None,
    spacing: ArrayLike | None = None,
    block: ArrayLike | None = None,
    geographic: bool | None = None,
    crs: Any = None,
    at_crs: Any = None,
    tolerance: float = 0.05,
    workers: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Result:
    """Estimate a field at targets from scattered data. Whatever is left out is fitted.

    Parameters
    ----------
    coords : (n, d) floats, or DataFrame
        On a line they may have shape (n,), and may be dates, whose unit is then the day.
        Any order and repeated positions are fine.
    values : (n,) floats, or the name of a column
        A row whose value is NaN or masked is dropped, and counted in ``result.dropped``.
        With a name, `coords` is the whole table, and its coordinates are found by their names.
    at : (m, d) floats, DataFrame, Grid, DataArray or areas, optional
        The targets. A DataFrame gives Series, and a raster gives DataArrays on its cells.
        `Blocks`, `Shapes`, `Functionals` and Shapely geometries give averages.
        Left out, they are a new grid over the data.
    covariance : Covariance or function, optional
        Used as it is.
    family : str or Covariance, optional
        Fit only this family, or a covariance of this form.
    noise_variance : float, (n,) floats or the name of a column, optional
        Zero gives exact interpolation.
    trend : {"none", "constant", "linear"}, optional
        Simple, ordinary or universal kriging. Left out, it is constant if the covariance is
        given, and otherwise chosen.
    covariates, at_covariates : (n, p) and (m, p) floats, optional
        Further terms of the trend, at the data and at the targets. `covariates` may also list
        rasters and names of columns, which serve both. A grid's cells that lack one stay NaN.
    at_noise_variance : float, (m,) floats or the name of a column, optional
        The noise in ``predictive_std``. By default, the median of the data's.
    transform : {"log", "sqrt", "box-cox"} or float, optional
        Krige a Box-Cox transform of the values: one with a fitted power, or with this one.
        The covariance and the noise describe the transform. The maps are in the values' units.
    bounds : (lower, upper), optional
        Cut the field off at these values. Either may be None.
    local_variance : bool
        Let the error bars follow the local size of the leave-one-out errors.
    model : KrigingModel, optional
        Use the ``model`` of an earlier result, or one from `load_model`, instead of fitting.
    times, at_times : dates or numbers, or names of columns, optional
        Time as a further axis with a length of its own, in days for dates. A grid is mapped at
        each of `at_times`; by default at a raster's own times, or else at the data's.
    spacing : float or one for each axis, optional
        The step of the new grid, if `at` is left out.
    block : float or one for each axis, optional
        Estimate the average over a block of this size around each target.
    geographic : bool, optional
        Coordinates are (longitude, latitude) in degrees, and lengths are in km. Left out, it
        follows from the columns' names or the CRS.
    crs, at_crs : what `pyproj.CRS` takes, optional
        The reference systems of the data and the targets. Targets and covariate rasters that are
        in another one are transformed to the data's.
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
    named = [name for name in (*listed_terms(covariates), noise_variance) if isinstance(name, str)]
    data, targets = placed_with_areas(
        coords,
        values,
        at,
        spacing=spacing,
        block=block,
        times=times,
        at_times=at_times,
        crs=crs,
        at_crs=at_crs,
        geographic=geographic,
        taken=tuple(named),
    )
    return Kriging.of(
        data,
        targets,
        covariates=covariates,
        at_covariates=at_covariates,
        noise_variance=noise_variance,
        at_noise_variance=at_noise_variance,
        workers=workers,
        model=model,
        covariance=covariance,
        family=family,
        trend=trend,
        transform=transform,
        bounds=bounds,
        local_variance=local_variance,
        tolerance=tolerance,
    ).result(progress)


@dataclass(frozen=True, eq=False)
class Kriging:
    """Data, targets and a complete model. `reached` marks the targets that have every covariate."""

    layout: PointLayout
    problem: Problem
    method: Method
    fitted: FieldModel
    reached: Bools
    target_noise: Any
    workers: int | None

    @classmethod
    def of(
        cls,
        data: PointData,
        targets: Targets,
        *,
        covariates: Any = None,
        at_covariates: Any = None,
        noise_variance: Any = None,
        at_noise_variance: Any = None,
        workers: int | None = None,
        **choices: Any,
    ) -> Kriging:
        """Check everything, and fit what is left out. `choices` are those of `Method`."""
        areas = targets if isinstance(targets, AreaTargets) else None
        if areas:
            known, wanted = areas.covariates(data, covariates, at_covariates)
        else:
            known, wanted = covariates_of(data, targets, covariates, at_covariates)
        method = Method.of(data.space(known.shape[1]), **choices)
        if areas:
            areas.check_linear(method)
        reached = np.asarray(~np.isnan(wanted).any(axis=1))
        there = targets.points if reached.all() else targets.points[reached]
        problem = replace(
            Problem.at_points(data.points, data.values, there, data.geographic),
            covariates=known[data.present],
            target_covariates=wanted[reached],
        )
        method.warp.check(data.values)

        if isinstance(noise_variance, str):
            noise_variance = frames.column_of(data.table, noise_variance, "data")
        if isinstance(at_noise_variance, str):
            at_noise_variance = frames.column_of(targets.table, at_noise_variance, "targets")
        noise = variances_of(noise_variance, "noise_variance", "data", len(known), data.present)
        noise = noise[data.present] if np.ndim(noise) else noise
        at_noise = variances_of(at_noise_variance, "at_noise_variance", "targets", reached.size)
        at_noise = at_noise[reached] if np.ndim(at_noise) else at_noise
        method = method.with_power([problem], noise, workers)
        fitted = method.fit([problem], noise, workers)
        if areas:
            problem = areas.pose(problem, data, reached, fitted, method.tolerance)
            at_noise = 0.0 if at_noise is None else at_noise
        return cls(PointLayout(data, targets), problem, method, fitted, reached, at_noise, workers)

    def result(self, progress: Callable[[float], None] | None = None) -> Result:
        data, targets = self.layout.data, self.layout.targets
        flat = self.method.solve(
            self.problem, self.fitted, self.workers, progress, self.target_noise
        )
        result = flat.scattered(self.reached.reshape(targets.shape))
        maps: dict[str, Any] = {
            name: labelled_like(targets.template, values, name)
            for name, values in result.maps().items()
        }
        dropped = data.values.size - data.present.size
        result = replace(result, **maps, dropped=dropped, layout=self.layout)
        return AreaResult(**vars(result)) if isinstance(targets, AreaTargets) else result
