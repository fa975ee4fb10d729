"""Filling the gaps of a raster."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from marfield._core.arrays import Bools, Floats
from marfield._core.errors import RowError
from marfield._core.threads import run_all, worker_count
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import MatrixFunction
from marfield.kriging.display.raster_layout import RasterLayout
from marfield.kriging.estimate import blank
from marfield.kriging.exclusion import always_missing, within_reach
from marfield.kriging.layers import Layers
from marfield.kriging.method import Method
from marfield.kriging.model import Bounds, FieldModel, KrigingModel, checked_noise
from marfield.kriging.problem import Problem
from marfield.kriging.raster_covariates import piled_covariates
from marfield.kriging.result import Result
from marfield.kriging.stack import StackResult
from marfield.kriging.trend import UndeterminedTrend

if TYPE_CHECKING:
    from marfield.kriging.large.lazy import LazyResult

_SMALL_LAYER = 50_000  # Cells. Up to here a core for each layer beats all cores for one.


def fill(
    raster: ArrayLike | xr.DataArray,
    *,
    covariance: Covariance | MatrixFunction | None = None,
    family: str | Covariance | None = None,
    noise_variance: ArrayLike | xr.DataArray | None = None,
    trend: str | None = None,
    covariates: Any = None,
    transform: str | float | None = None,
    bounds: Bounds | None = None,
    local_variance: bool | None = None,
    model: KrigingModel | None = None,
    tolerance: float = 0.05,
    workers: int | None = None,
    mask: ArrayLike | xr.DataArray | None = None,
    max_distance: float | None = None,
    keep_observed: bool = False,
    dims: Sequence[Hashable] | None = None,
    time: Hashable = False,
    shared_fit: bool = False,
    fill_always_missing: bool = False,
    progress: Callable[[float], None] | None = None,
) -> "Result | StackResult | LazyResult":
    """Estimate the field behind a gappy, noisy raster. Whatever is left out is fitted.

    Parameters
    ----------
    raster : array, masked array, Series or DataArray
        One or two dimensions, or a stack of such layers. NaN is a gap. Lengths are in cells on
        a plain array; on a DataArray, in its coordinates' units, km for lon/lat, days for dates.
    covariance : Covariance or function, optional
        Used as it is. Its axes are (x, y) where a DataArray's are recognised, else the array's.
    family : str or Covariance, optional
        Fit only this family, or start the fit from this covariance.
    noise_variance : float or array, optional
        A number, a raster, or one for each cell that is not NaN, in C order.
    trend : {"none", "constant", "linear"}, optional
        Left out, it is constant if the covariance is given, and otherwise chosen.
    covariates : raster, or a list, dict or Dataset of them, optional
        Further terms of the trend. A DataArray may have another grid or CRS: each cell then takes
        the value under its centre. Cells that lack a covariate are excluded.
    transform, bounds, local_variance, model : optional
        As for `krige`. The layers of a stack share one transform.
    tolerance : float
        The RMS error allowed in the mean, in posterior standard deviations.
    workers : int, optional
        Threads to use. The default is every core.
    mask : array or DataArray, optional
        True, or not zero, at the cells to exclude. They are not data, and come back as NaN.
    max_distance : float, optional
        Exclude the gaps that lie farther than this from every observed cell.
    keep_observed : bool
        Return observed cells as they were in `mean`, instead of smoothed.
    dims : sequence of names or axis numbers, optional
        The dimensions that one layer spans. A DataArray's x and y are found without it.
    time : bool, name or axis number
        Make time a further axis with a length of its own, in days for dates, so that a gap borrows
        from the steps around it. True finds the dimension; on a plain array it is the first.
    shared_fit : bool
        Fit one covariance and noise variance to all the layers of a stack.
    fill_always_missing : bool
        Also fill the cells that a stack of ten or more layers never observes.
    progress : callable, optional
        Called with the fraction done.

    Returns
    -------
    Result, or StackResult for more than one layer
        Its maps have the raster's shape, and are DataArrays or Series if the raster is one.

    Examples
    --------
    >>> import marfield as mf
    >>> covariance = mf.Matern(variance=1.0, length=1.0, smoothness=0.5)
    >>> result = mf.fill([1, np.nan, 3], covariance=covariance, noise_variance=0, trend="none")
    >>> result.mean.round(3)
    array([1.   , 1.296, 3.   ])
    """
    if max_distance is not None and not max_distance >= 0:
        raise ValueError(f"max_distance must not be negative; got {max_distance}.")
    layers = Layers.of(raster, dims, time)
    choices: dict[str, Any] = {
        "model": model,
        "covariance": covariance,
        "family": family,
        "trend": trend,
        "transform": transform,
        "bounds": bounds,
        "local_variance": local_variance,
        "tolerance": tolerance,
    }
    if layers.raster.chunks:
        from marfield.kriging.large.lazy import fill_lazily

        if progress is not None:
            raise ValueError("A raster on Dask takes no progress. Use Dask's own progress bar.")
        return fill_lazily(
            layers,
            **choices,
            noise_variance=noise_variance,
            covariates=covariates,
            workers=workers,
            mask=mask,
            max_distance=max_distance,
            keep_observed=keep_observed,
            shared_fit=shared_fit,
            fill_always_missing=fill_always_missing,
        )
    values = layers.pile(layers.raster, "The raster").astype(np.float64)
    keep = _unmasked_cells(layers, values, mask)
    terms = piled_covariates(layers, covariates)
    method = Method.of(replace(layers.space, covariates=terms.shape[-1]), **choices)
    keep &= ~np.isnan(terms).any(axis=-1)
    observed = keep & ~np.isnan(values)
    _check_data(layers, values, observed, method)
    if not fill_always_missing:
        keep &= ~always_missing(~np.isnan(values), layers.level)
    noise = _noise_by_cell(layers, noise_variance, observed)
    occupied = [index for index, seen in enumerate(observed) if seen.any()]
    if max_distance is not None:
        for index in occupied:
            keep[index] &= within_reach(layers.level, observed[index], max_distance)
    problems = {i: _problem(layers, values[i], keep[i], terms[i]) for i in occupied}
    method = method.with_power(list(problems.values()), noise, workers)

    def model_of(indices: list[int], threads: int | None) -> FieldModel:
        own_noise = noise[indices][observed[indices]] if np.ndim(noise) else noise
        return method.fit([problems[index] for index in indices], own_noise, threads)

    shared = model_of(occupied, workers) if shared_fit else None
    side_by_side = values[0].size <= _SMALL_LAYER and len(occupied) >= worker_count(workers)
    threads = 1 if side_by_side else workers
    done = np.zeros(len(values))

    def fill_layer(index: int) -> Result:
        def report(fraction: float) -> None:
            done[index] = fraction
            if progress:
                progress(float(done.sum()) / len(occupied))

        prefix = f"Layer {index + 1} of {len(values)}. " if len(values) > 1 else ""
        try:
            fitted = shared or model_of([index], threads)
            if shared and np.ndim(noise):
                fitted = replace(shared, noise_variance=noise[index][observed[index]])
            flat = method.solve(problems[index], fitted, threads, report)
        except RowError as error:  # Its rows count this layer's kept cells.
            cells = np.argwhere(keep[index])[list(error.rows)].tolist()
            named = " and ".join(str(tuple(cell)) for cell in cells)
            raise ValueError(f"{prefix}At index {named}: {error.reason}") from error
        except (UndeterminedTrend, np.linalg.LinAlgError) as error:
            raise type(error)(f"{prefix}{error}") from error
        report(1.0)
        result = flat.scattered(keep[index])
        if keep_observed:
            return result.with_mean(np.where(observed[index], values[index], result.mean))
        return result

    results = run_all(fill_layer, occupied, workers) if side_by_side else map(fill_layer, occupied)
    by_layer = dict(zip(occupied, results, strict=True))
    whole = _assembled(layers, tuple(map(by_layer.get, range(len(values)))))
    return replace(whole, layout=RasterLayout(layers, observed), workers=workers)


def _problem(layers: Layers, values: Floats, keep: Bools, covariates: Floats) -> Problem:
    problem, at_targets = Problem.on_grid(layers.grid, values, keep), covariates[keep]
    return replace(problem, covariates=at_targets[problem.rows], target_covariates=at_targets)


def _unmasked_cells(layers: Layers, values: Floats, mask: ArrayLike | xr.DataArray | None) -> Bools:
    if mask is None:
        return np.ones(values.shape, dtype=bool)
    keep = np.nan_to_num(layers.pile(mask, "The mask").astype(np.float32)) == 0
    if not (keep & ~np.isnan(values)).any() and not np.isnan(values).all():
        raise ValueError("The mask excludes every observed cell. It marks the cells to leave out.")
    return np.asarray(keep)


def _check_data(layers: Layers, values: Floats, observed: Bools, method: Method) -> None:
    if np.isnan(values).all():
        raise ValueError("The raster has no data: every cell is missing.")
    if not observed.any():
        raise ValueError("No observed cell has a value of every covariate.")
    if (infinite := observed & np.isinf(values)).any():
        raise ValueError(
            f"The raster is infinite at index {_first(layers, infinite)}. "
            "Mark such cells as missing."
        )
    try:
        method.warp.check(layers.unpile(np.where(observed, values, np.nan)).ravel())
    except RowError as error:
        index = tuple(map(int, np.unravel_index(error.rows[0], layers.raster.shape)))
        raise ValueError(f"At index {index}: {error.reason}") from error


def _noise_by_cell(layers: Layers, given: ArrayLike | xr.DataArray | None, observed: Bools) -> Any:
    """Return None, a number, or an array like `observed`."""
    if given is None:
        return None
    if np.ndim(given) == 0:
        return checked_noise(given)
    present = layers.raster.notnull().to_numpy()
    if not isinstance(given, xr.DataArray) and np.shape(given) == (present.sum(),):
        per_datum, given = given, np.full(present.shape, np.nan)
        given[present] = per_datum
    noise = layers.pile(given, "noise_variance").astype(np.float64)
    if (bad := observed & ~(np.isfinite(noise) & (noise >= 0))).any():
        raise ValueError(
            "noise_variance must be finite and not negative at every observed cell; "
            f"it is {layers.unpile(noise)[_first(layers, bad)]} at index {_first(layers, bad)}."
        )
    return noise


def _first(layers: Layers, marked: Bools) -> tuple[int, ...]:
    return tuple(np.argwhere(layers.unpile(marked))[0].tolist())


def _assembled(layers: Layers, results: tuple[Result | None, ...]) -> Result | StackResult:
    shape = layers.grid.shape
    first = next(result for result in results if result)

    def gathered(name: str) -> Any:
        empty = blank(shape, getattr(first, name).dtype)
        piled = np.stack([getattr(result, name) if result else empty for result in results])
        return layers.like_input(piled, name)

    def draw(n: int, rng: np.random.Generator) -> Floats:
        if len(results) == 1:
            return layers.unpile(first.draw(n, rng)[:, None])
        empty = blank((n, *shape), np.dtype(float))
        drawn = [result.draw(n, rng) if result else empty for result in results]
        return layers.unpile(np.stack(drawn, axis=1))

    maps = {name: gathered(name) for name in first.maps()}
    if len(results) == 1:
        return replace(first, **maps, draw=draw)
    parts = tuple(part for result in results if result for part in result.parts)
    return StackResult(**maps, layers=results, draw=draw, warp=first.warp, parts=parts)
