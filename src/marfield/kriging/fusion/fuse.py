"""Estimating one field from several sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marfield._core.errors import RowError
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import MatrixFunction
from marfield.kriging.areas.reference import Claim
from marfield.kriging.areas.resolution import Resolution
from marfield.kriging.areas.targets import AreaTargets
from marfield.kriging.fusion.assembly import Assembly
from marfield.kriging.fusion.fitting import fit_sources
from marfield.kriging.fusion.layout import FusionLayout
from marfield.kriging.fusion.result import FusedResult, SourceFit
from marfield.kriging.fusion.setting import Setting
from marfield.kriging.fusion.source import Source
from marfield.kriging.labelled import labelled_like
from marfield.kriging.method import Method
from marfield.kriging.model import Bounds, FieldModel, KrigingModel
from marfield.kriging.problem import Problem
from marfield.kriging.result import Result
from marfield.kriging.system import typical_variance

_PROBE = 1e6
_MOST_SURPRISE = 100.0  # Minus the log-likelihood of a datum. Plausible ones have under 2.


def fuse(
    sources: Source | Sequence[Source],
    at: Any = None,
    *,
    covariance: Covariance | MatrixFunction | None = None,
    family: str | Covariance | None = None,
    trend: str | None = None,
    covariates: Any = None,
    mask: Any = None,
    bounds: Bounds | None = None,
    model: KrigingModel | None = None,
    spacing: Any = None,
    block: Any = None,
    geographic: bool | None = None,
    crs: Any = None,
    tolerance: float = 0.05,
    workers: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> FusedResult:
    """Estimate one field from points, rasters and averages. Whatever is left out is fitted.

    Parameters
    ----------
    sources : Source, or a sequence of them
        They must share one coordinate reference system.
    at : optional
        The targets, as for `krige`. By default, the cells of the finest `Source.raster`, else
        those of the first covariate, else the parts of the finest `Source.cell_averages`, else a
        new grid over the data.
    covariance, family, trend, bounds, spacing, block, tolerance, workers, progress
        As for `krige`. The covariance is that of the field itself, not of its averages.
    model : KrigingModel, optional
        Use its covariance and trend. Each source keeps its own noise, given or fitted.
    covariates : raster, or a list or Dataset of them, optional
        Further terms of the trend: DataArrays on any grid, or arrays shaped like the targets'.
        Data that lack one are left out, and such targets come back as NaN.
    mask : raster, optional
        True, or not zero, at the cells to exclude from data, from averages and from targets.
    geographic : bool, optional
        Coordinates are (longitude, latitude), and lengths km. By default, if any input says so.
    crs : what `pyproj.CRS` takes, optional
        The reference system of all inputs, which those that name their own must agree with.

    Examples
    --------
    >>> import marfield as mf
    >>> fine = mf.Source.raster([1.0, np.nan, 4.0, 5.0], noise_variance=0)
    >>> coarse = mf.Source.cell_averages([2.0, np.nan], noise_variance=0)
    >>> mf.fuse([fine, coarse], covariance=mf.Matern(length=3)).mean.round(6)
    array([1., 3., 4., 5.])
    """
    return Fusion.of(
        sources,
        at,
        covariates=covariates,
        mask=mask,
        spacing=spacing,
        block=block,
        geographic=geographic,
        crs=crs,
        workers=workers,
        model=model,
        covariance=covariance,
        family=family,
        trend=trend,
        bounds=bounds,
        tolerance=tolerance,
    ).result(progress)


@dataclass(frozen=True, eq=False)
class Fusion:
    """Sources, targets and choices, checked but not yet fitted."""

    assembly: Assembly
    method: Method
    workers: int | None

    @classmethod
    def of(
        cls,
        sources: Source | Sequence[Source],
        at: Any,
        *,
        covariates: Any,
        mask: Any,
        spacing: Any,
        block: Any,
        geographic: bool | None,
        crs: Any,
        workers: int | None,
        **choices: Any,
    ) -> Fusion:
        """`choices` are those of `Method`."""
        sources, stated = _named(sources), Claim("the arguments", crs, geographic)
        setting = Setting.of(sources, at, covariates, mask, stated, spacing=spacing, block=block)
        method = Method.of(setting.space, **choices)
        _check(method, sources, setting)
        return cls(Assembly.of(sources, setting), method, workers)

    def result(self, progress: Callable[[float], None] | None = None) -> FusedResult:
        assembly, method = self.assembly, self.method
        problem = assembly.problem()
        try:
            fitted = fit_sources(
                problem,
                assembly.source,
                assembly.per_datum([source.noise_variance for source in assembly.sources]),
                covariance=method.covariance,
                family=method.family,
                trend=method.trend,
                workers=self.workers,
            )
            if assembly.awaits_covariance:
                problem = assembly.problem(Resolution.of(problem, fitted, method.tolerance))
            noise = _new_noise(assembly, fitted)
            probed = _with_probes(problem, len(assembly.biased))
            flat = method.solve(probed, fitted, self.workers, progress, noise)
        except RowError as error:
            raise assembly.located(error) from error
        _check_consistent(flat, problem, fitted)
        return _finished(flat, assembly, noise)


def _named(given: Source | Sequence[Source]) -> list[Source]:
    sources: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not sources or not all(isinstance(source, Source) for source in sources):
        raise ValueError(
            "sources must be a list of mf.Source, such as "
            "[mf.Source.raster(fine), mf.Source.cell_averages(coarse)]."
        )
    return [replace(each, name=each.name or f"source {n}") for n, each in enumerate(sources, 1)]


def _check(method: Method, sources: Sequence[Source], setting: Setting) -> None:
    if method.trend != "none" and all(source.bias for source in sources):
        raise ValueError(
            "Every source has a bias, so nothing fixes the field's level. Leave one without."
        )
    if method.warp.power is not None or method.local_variance:
        raise ValueError(
            "A fusion cannot have a transform or a local variance: they change what an average is."
        )
    if isinstance(setting.targets, AreaTargets):
        setting.targets.check_linear(method)
    if len(setting.targets.points) == 0:
        raise ValueError("There are no targets.")


def _check_consistent(flat: Result, problem: Problem, model: FieldModel) -> None:
    """Refuse noise-free data that determine one another, as cells do their mean, yet disagree."""
    was_singular = np.any(flat.noise_variance > model.noise_variance)
    surprise = -flat.log_likelihood / problem.values.size
    surprise -= np.log(typical_variance(problem, model)) / 2
    if problem.functionals is not None and was_singular and surprise > _MOST_SURPRISE:
        raise ValueError(
            "The averages contradict other data, which is impossible without noise. "
            "Give them a noise variance above zero or a bias, or leave the noise to be fitted."
        )


def _new_noise(assembly: Assembly, model: FieldModel) -> float:
    """Return the noise of a new measurement: at a point, that of the largest source of points."""
    counts = np.bincount(assembly.source) * [not each.is_averaged for each in assembly.sources]
    if isinstance(assembly.setting.targets, AreaTargets) or not counts.any():
        return 0.0
    return float(np.median(np.asarray(model.noise_variance)[assembly.source == counts.argmax()]))


def _finished(flat: Result, assembly: Assembly, noise: float) -> FusedResult:
    """Take the probes off the maps, and give these the shape and the labels of the targets."""
    probes, targets = len(assembly.biased), assembly.setting.targets
    coefficients, biases = np.split(flat.coefficients, [flat.coefficients.size - probes])
    deviations = flat.gaussian(predictive=False)[1][:probes] / _PROBE
    found = dict(zip(assembly.biased, np.column_stack([biases, deviations]).tolist(), strict=True))
    fits = []
    for index, (source, piece) in enumerate(zip(assembly.sources, assembly.pieces, strict=True)):
        noises = np.asarray(flat.noise_variance)[assembly.source == index]
        fits.append(
            SourceFit(
                str(source.name),
                piece.rows.size,
                int(np.count_nonzero(~np.isnan(source.values))) - piece.rows.size,
                noises if isinstance(source.noise_variance, np.ndarray) else float(noises[0]),
                *found.get(index, (None, None)),
            )
        )

    reached = np.zeros(targets.shape, dtype=np.bool_)
    reached.flat[assembly.targets.rows] = True
    maps: dict[str, Any] = {name: values[probes:] for name, values in flat.maps().items()}
    result = replace(flat, **maps, draw=lambda n, rng: flat.draw(n, rng)[:, probes:])
    result = result.scattered(reached)
    maps = {name: labelled_like(targets.template, x, name) for name, x in result.maps().items()}
    changes: dict[str, Any] = {
        "noise_variance": noise,
        "coefficients": coefficients,
        "dropped": sum(fit.dropped for fit in fits),
        "layout": FusionLayout(assembly),
    }
    return FusedResult(**vars(result) | maps | changes, sources=tuple(fits))


def _with_probes(problem: Problem, count: int) -> Problem:
    """Put first a target for each bias, which holds so much of it that nothing else shows."""
    if count == 0:
        return problem
    probes = np.repeat(problem.target_covariates[:1], count, axis=0)
    probes[:, -count:] = _PROBE * np.eye(count)
    site = problem.target_site[:1] if problem.target_site.size else [0]
    return replace(
        problem,
        target_site=np.append(np.repeat(site, count), problem.target_site),
        target_covariates=np.vstack([probes, problem.target_covariates]),
    )
