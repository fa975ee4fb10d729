"""Maximising a likelihood by Fisher scoring: first a composite one, then the full one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError
from marfield.covariance.base import Covariance
from marfield.covariance.fractional import is_intrinsic
from marfield.kriging.fitting.groups import Groups
from marfield.kriging.fitting.parameters import Form
from marfield.kriging.model import FieldModel
from marfield.kriging.problem import Problem
from marfield.kriging.system import System
from marfield.kriging.trend import Trend
from marfield.solvers.interface import Prior, Solver
from marfield.solvers.routes import choose_solver, with_least_noise

_DIFFERENCE = 1e-4
_LONGEST_STEP = 1.5
_MOST_STEPS = 200
_MEMORY = 0.8  # The share of a correction to the curvature that outlasts a step.
_AT_WALL = 1e-9  # Rounding moves a parameter this far off its bound.
_ROUGH = 0.05  # The gain in log-likelihood below which a search stops.
_NOISE_RANGE = (1e-10, 10.0)  # As shares of the data's variance.

Curvature = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Search:
    """The models to search: a form or a fixed covariance, with the noise fitted if it is None."""

    form: Form | Covariance
    trend: str
    noises: Sequence[float | Floats] | None  # One for each layer.
    variance: float

    def start(self, noise: float) -> tuple[Floats, Floats, Floats]:
        parts = self.form.start() if isinstance(self.form, Form) else (np.empty(0),) * 3
        if self.noises is not None:
            return parts
        low, high = np.log(np.multiply(_NOISE_RANGE, self.variance))
        noise = np.log(np.clip(noise, np.exp(low), np.exp(high)))
        return np.append(parts[0], noise), np.append(parts[1], low), np.append(parts[2], high)

    def models(self, vector: Floats, layers: int) -> list[FieldModel]:
        noises = self.noises or [float(np.exp(vector[-1]))] * layers
        covariance = self.form.covariance(vector) if isinstance(self.form, Form) else self.form
        return [FieldModel(covariance, noise, self.trend) for noise in noises]


class Innovations(NamedTuple):
    residual: Floats  # Prediction errors over their deviations, at the best trend.
    log_deviation: Floats
    weight: Floats
    trend_weights: list[Floats]  # For each layer.

    @property
    def deviance(self) -> float:
        """The negative log-likelihood, but for a constant."""
        return float(self.weight @ self.terms)

    @property
    def terms(self) -> Floats:
        return self.residual**2 / 2 + self.log_deviation


class Composite:
    """A sample of the factors ``p(a few data | near ones that are coarser)`` of each layer."""

    def __init__(
        self, problems: Sequence[Problem], samples: Sequence[tuple[Groups, Floats]]
    ) -> None:
        self.problems, self._samples = problems, samples
        self._columns: dict[str, list[Floats]] = {}
        weights = np.hstack([weight for _, weight in samples])
        self.count = weights.size
        self.share = weights.size / weights.sum()

    def columns(self, trend: str) -> list[Floats]:
        if trend not in self._columns:
            self._columns[trend] = [Trend.of(layer, trend).columns()[0] for layer in self.problems]
        return self._columns[trend]

    def innovations(self, models: Sequence[FieldModel], workers: int | None) -> Innovations:
        parts = []
        trends: list[Floats] = []
        layers = zip(
            self.problems, self._samples, models, self.columns(models[0].trend), strict=True
        )
        for problem, (groups, weight), model, columns in layers:
            covariance = problem.on_sites(model.covariance, model.trend)
            white, deviation = groups.innovations(
                covariance, model.noise_variance, columns, workers
            )
            gram = white.T @ (white * weight[:, None])
            trends.append(linalg.lstsq(gram[1:, 1:], gram[1:, 0], cond=1e-14)[0])
            if model.trend != "none" and is_intrinsic(model.covariance):
                deviation[0] *= np.sqrt(gram[1, 1])  # Only increments count.
            parts.append([white[:, 0] - white[:, 1:] @ trends[-1], np.log(deviation), weight])
        residual, log_deviation, weight = np.hstack(parts)
        return Innovations(residual, log_deviation, weight, trends)


class Fit(NamedTuple):
    search: Search
    vector: Floats
    low: Floats
    high: Floats
    models: list[FieldModel]
    innovations: Innovations
    information: Floats

    @property
    def covariance(self) -> Covariance:
        return self.models[0].covariance


def refit(
    fit: Fit,
    composite: Composite,
    workers: int | None,
    *,
    template: Covariance | None = None,
    trend: str | None = None,
    upright: bool | None = None,
    enough: float = _ROUGH,
) -> Fit:
    """Search on from a fit of a form, with another sample, starting point, trend or shape."""
    assert isinstance(fit.search.form, Form)
    form = replace(fit.search.form, template=template or fit.covariance)
    form = form if upright is None else replace(form, upright=upright)
    search = replace(fit.search, form=form, trend=trend or fit.search.trend)
    noise = float(np.mean(fit.models[0].noise_variance))
    return fit_composite(composite, search, noise, workers, enough)


def fit_composite(
    composite: Composite, search: Search, noise: float, workers: int | None, enough: float = _ROUGH
) -> Fit:
    """Maximise the composite likelihood, starting from the search's template and this noise."""
    vector, low, high = search.start(noise)
    latest: dict[bytes, Innovations] = {}

    def evaluate(point: Floats) -> Innovations:
        return composite.innovations(search.models(point, len(composite.problems)), workers)

    def deviance(point: Floats) -> float:
        latest[point.tobytes()] = evaluate(point)
        return latest[point.tobytes()].deviance

    def curvature(point: Floats) -> tuple[Floats, Floats]:
        base = latest[point.tobytes()]
        moved = [evaluate(point + step) for step in _DIFFERENCE * np.eye(point.size)]
        of_residual = (np.array([m.residual for m in moved]) - base.residual) / _DIFFERENCE
        of_spread = (np.array([m.log_deviation for m in moved]) - base.log_deviation) / _DIFFERENCE
        of_mean = of_residual + base.residual * of_spread
        gradient = (base.residual * of_residual + of_spread) @ base.weight
        return gradient, 2 * (of_spread * base.weight) @ of_spread.T + (
            of_mean * base.weight
        ) @ of_mean.T

    # A sample of the factors cannot place the optimum more finely than its own scatter.
    enough = max(enough, 0.1 * (1 / composite.share - 1), 1e-6 * composite.count)
    vector, information = _descend(deviance, curvature, vector, low, high, enough, _MOST_STEPS)
    models = search.models(vector, len(composite.problems))
    return Fit(search, vector, low, high, models, latest[vector.tobytes()], information)


def polish(fit: Fit, composite: Composite, steps: int, workers: int | None) -> list[FieldModel]:
    """Take a few Newton steps on the full likelihood, with the composite one's curvature."""
    problems = [problem.without_targets() for problem in composite.problems]
    layers = list(zip(problems, composite.columns(fit.search.trend), strict=True))
    solvers: list[tuple[Solver, float]] = []
    for (problem, columns), model in zip(layers, fit.models, strict=True):
        system = System.of(problem, model, columns)

        def frozen(prior: Prior, system: System = system) -> Solver:
            # Differences of a likelihood need less care than a map does.
            solver = choose_solver(system.design, prior, 0.1, workers)
            solver.likelihood(prior, system.columns)
            return solver

        solver, prior = with_least_noise(frozen, system.prior)
        solvers.append((solver, prior.floor))
    latest: dict[bytes, float] = {}

    def deviance(point: Floats) -> float:
        total = 0.0
        models = fit.search.models(point, len(layers))
        for (problem, columns), model, (solver, floor) in zip(layers, models, solvers, strict=True):
            system = System.of(problem, model, columns)
            total -= system.regress(
                *solver.likelihood(system.prior.with_floor(floor), system.columns)
            )[2]
        latest[point.tobytes()] = total
        return total

    def curvature(point: Floats) -> tuple[Floats, Floats]:
        moved = np.array([deviance(point + step) for step in _DIFFERENCE * np.eye(point.size)])
        gradient = (moved - latest[point.tobytes()]) / _DIFFERENCE
        return gradient - _DIFFERENCE / 2 * fit.information.diagonal(), fit.information

    vector, _ = _descend(deviance, curvature, fit.vector, fit.low, fit.high, 0.01, steps, False)
    return fit.search.models(vector, len(layers))


def _descend(
    deviance: Callable[[Floats], float],
    curvature: Curvature,
    vector: Floats,
    low: Floats,
    high: Floats,
    enough: float,
    most_steps: int,
    must_converge: bool = True,
) -> tuple[Floats, Floats]:
    """Minimise within bounds until a step gains less than `enough`. Also return the curvature."""
    value, radius = deviance(vector), _LONGEST_STEP
    step, gradient, unforeseen = 0 * vector, 0 * vector, np.zeros(2 * vector.shape)
    for _ in range(most_steps):
        before, (gradient, information) = gradient, curvature(vector)
        # Data that are unlike the model bend the deviance more than its information says.
        foreseen = (information + unforeseen) @ step
        surprise = gradient - before - foreseen
        unforeseen *= _MEMORY
        if surprise @ step > foreseen @ step / 2:
            unforeseen += np.outer(surprise, surprise) / (surprise @ step)
        bend = information + unforeseen
        while True:
            step = _step_in_box(gradient, bend, radius, low - vector, high - vector)
            promised = -(gradient + bend @ step / 2) @ step
            if not promised > enough:
                return vector, information
            trial = (vector + step).clip(low, high)
            try:
                gain = value - deviance(trial)
            except np.linalg.LinAlgError:
                gain = -np.inf
            if not gain > promised / 4:
                radius = float(np.abs(step).max()) / 3
            elif gain > promised / 2:
                radius = min(2 * radius, _LONGEST_STEP)
            if gain > 0:
                vector, value = trial, value - gain
                break
    if must_converge:
        raise ConvergenceError(
            "The fit did not converge. Try another family, or give the covariance or the noise."
        )
    return vector, information


def _step_in_box(
    gradient: Floats, information: Floats, radius: float, low: Floats, high: Floats
) -> Floats:
    """Walk to the first wall, hold that entry there, and go on with the others."""
    step = np.zeros_like(gradient)
    free = np.flatnonzero(np.where(gradient > 0, -low, high) > _AT_WALL)
    while free.size and (room := radius - np.abs(step[free]).max()) > 0:
        slope = (gradient + information @ step)[free]
        onward = _damped_step(slope, information[np.ix_(free, free)], room)
        to_wall = np.abs(np.where(onward < 0, low[free], high[free]) - step[free])
        share = np.minimum(to_wall / np.maximum(np.abs(onward), 1e-200), 1)
        step[free] += share.min() * onward
        free = np.delete(free, share.argmin()) if share.min() < 1 else free[:0]
    return step


def _damped_step(gradient: Floats, information: Floats, radius: float) -> Floats:
    """Return the Newton step with the least damping that keeps every entry within the radius."""
    strength, directions = np.linalg.eigh(information)
    damping = (np.abs(gradient).sum() / radius + 1e-300) * 2.0 ** np.arange(-45, 1)
    steps = -(gradient @ directions / (strength.clip(0) + damping[:, None])) @ directions.T
    step: Floats = steps[np.argmax(np.abs(steps).max(axis=1, initial=0) <= radius)]
    return step
