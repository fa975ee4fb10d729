"""Log conductivity from point and head measurements, after Daniel and Willsky (1997)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from marfield._core.arrays import Floats, Ints, Seed
from marfield._core.errors import ConvergenceError
from marfield._core.threads import run_all
from marfield.estimators.aquifer import Aquifer, SteadyFlow
from marfield.priors.builder import as_raster
from marfield.tree.designation import designate
from marfield.tree.model import TreeModel
from marfield.tree.observations import Observations
from marfield.tree.posterior import Posterior, condition

_LARGEST_STEP = 3.0  # In log conductivity.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class TravelTime:
    """A travel time, whose logarithm is linearised at the estimate and so is Gaussian."""

    median: float
    log_std: float
    path: Floats  # (n, 2) rows and columns, through the estimated field.

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1; got {level}.")
        factor = float(np.exp(special.ndtri((1 + level) / 2) * self.log_std))
        return self.median / factor, self.median * factor


@dataclass(frozen=True, eq=False)
class ConductivityEstimate:
    """The most probable log conductivity, with the errors of the problem linearised there."""

    aquifer: Aquifer
    mean: Floats
    flow: SteadyFlow  # Through `mean`.
    iterations: int
    _posterior: Posterior

    @cached_property
    def std(self) -> Floats:
        return self._posterior.std[: self.mean.size].reshape(self.mean.shape)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        errors = (self._posterior.sample(n, rng) - self._posterior.mean)[:, : self.mean.size]
        return self.mean + errors.reshape(n, *self.mean.shape)

    def travel_time(self, start: tuple[int, int]) -> TravelTime:
        """Estimate the time that water takes from a cell to a fixed head or a pump."""
        line = self.flow.streamline(start)
        weights = np.zeros(self._posterior.model.size)
        weights[: self.mean.size] = line.sensitivity.ravel() / line.time
        variance = self._posterior.functionals(weights)[1].item()
        return TravelTime(line.time, float(np.sqrt(variance)), line.path)

    def sample_travel_times(
        self, start: tuple[int, int], n: int, rng: Seed = None, *, workers: int | None = None
    ) -> Floats:
        """Track a particle through each of n sampled fields: the way for a large log variance."""
        fields = self.sample(n, rng)
        return np.array(
            run_all(lambda field: self.aquifer.flow(field).streamline(start).time, fields, workers)
        )


class _Data(NamedTuple):
    cells: Ints
    values: Floats
    noise: Floats

    @classmethod
    def of(cls, raster: ArrayLike | None, noise: ArrayLike, aquifer: Aquifer, name: str) -> _Data:
        values = np.full(aquifer.shape, np.nan) if raster is None else as_raster(raster, name)
        variance = np.asarray(noise, dtype=np.float64)
        if values.shape != aquifer.shape or variance.shape not in ((), aquifer.shape):
            raise ValueError(f"{name} and its noise must have the shape {aquifer.shape}.")
        seen = ~np.isnan(values)
        variance = np.broadcast_to(variance, seen.shape)[seen]
        if not ((variance > 0) & (variance < np.inf)).all():
            raise ValueError(f"Give the noise variance of {name}, above zero.")
        return cls(np.flatnonzero(seen), values[seen], variance)

    def misfit(self, field: Floats) -> float:
        return float(np.sum((self.values - field.ravel()[self.cells]) ** 2 / self.noise))


def estimate_conductivity(
    aquifer: Aquifer,
    prior: TreeModel,
    *,
    prior_mean: ArrayLike = 0.0,
    log_conductivity: ArrayLike | None = None,
    log_conductivity_noise: ArrayLike = np.nan,
    head: ArrayLike | None = None,
    head_noise: ArrayLike = np.nan,
    tolerance: float = 1e-3,
    max_iterations: int = 100,
    workers: int | None = None,
) -> ConductivityEstimate:
    """Fuse measurements of log conductivity and of head.

    Each head is linearised at the estimate and designated in the tree. That is repeated, with the
    prior fixed, until no cell's estimate moves by more than `tolerance`.

    Parameters
    ----------
    prior : TreeModel
        Of log conductivity less `prior_mean`, on the aquifer's cells.
    log_conductivity, head : (rows, columns) floats
        NaN where there is no measurement.
    log_conductivity_noise, head_noise : float or (rows, columns) floats
        Their noise variances.
    """
    level, size = aquifer.on_cells(prior_mean, "prior_mean"), aquifer.active.size
    if not isinstance(prior, TreeModel) or prior.size != size:
        raise ValueError(f"prior must be a TreeModel of the aquifer's {aquifer.shape} cells.")
    points = _Data.of(log_conductivity, log_conductivity_noise, aquifer, "log_conductivity")
    wells = _Data.of(head, head_noise, aquifer, "head")
    if not aquifer.active.ravel()[wells.cells].all():
        raise ValueError("A head is measured in a cell that is not active.")
    points = points._replace(values=points.values - level.ravel()[points.cells])

    # The field is the prior covariance times `dual`, so the prior's penalty is their product.
    field, dual = np.zeros((2, size))
    flow = aquifer.flow(level)
    cost = points.misfit(field) + wells.misfit(flow.head)
    for iteration in range(1, max_iterations + 1):
        rows = flow.head_sensitivity(wells.cells)
        linear = wells.values - flow.head.ravel()[wells.cells] + rows @ field
        posterior = condition(
            designate(prior, rows, workers=workers) if len(rows) else prior,
            Observations(points.values, points.noise, index=points.cells),
            Observations(linear, wells.noise, index=size + np.arange(len(rows))),
            workers=workers,
        )
        goal = posterior.mean[:size]
        distance = np.abs(goal - field).max()
        if distance <= tolerance:
            mean = level + field.reshape(aquifer.shape)
            return ConductivityEstimate(aquifer, mean, flow, iteration, posterior)
        goal_dual = (linear - posterior.mean[size:]) / wells.noise @ rows
        goal_dual[points.cells] += (points.values - goal[points.cells]) / points.noise

        share = min(1.0, _LARGEST_STEP / distance)
        while share > _LEAST_SHARE:
            trial, trial_dual = field + share * (goal - field), dual + share * (goal_dual - dual)
            flow = aquifer.flow(level + trial.reshape(aquifer.shape))
            reached = points.misfit(trial) + wells.misfit(flow.head) + trial @ trial_dual
            if reached < cost:
                break
            share /= 2
        else:
            break
        field, dual, cost = trial, trial_dual, reached
    raise ConvergenceError(
        "The estimate of conductivity did not settle. Check that the heads agree with the fixed "
        "heads and sources, or raise head_noise, tolerance or max_iterations."
    )
