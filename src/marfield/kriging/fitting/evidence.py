"""The data of one or several layers, prepared for fitting and for validation."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.threads import run_all
from marfield.covariance.base import Covariance
from marfield.covariance.families import Matern
from marfield.covariance.radial import is_anisotropic, typical_metric
from marfield.domain.tiles import bounds
from marfield.kriging.fitting.families import strongest_period
from marfield.kriging.fitting.groups import Groups
from marfield.kriging.fitting.likelihood import Composite
from marfield.kriging.fitting.parameters import Scales
from marfield.kriging.fitting.strata import Strata
from marfield.kriging.model import FieldModel
from marfield.kriging.problem import Problem
from marfield.kriging.system import check_repeats
from marfield.kriging.trend import Trend, UndeterminedTrend

_MOST_LAYERS = 16  # A shared fit looks at no more, spread evenly through the stack.
_SCREENING_GROUPS, _FINAL_GROUPS = 48, 4096  # For each stratum.
_HIDDEN = 2000


class Evidence:
    """`noise` is None, a number, or one for each datum. Near means near under `guide`."""

    def __init__(
        self,
        problems: Sequence[Problem],
        noise: Any,
        trend: str | None,
        guide: Covariance | None,
        workers: int,
    ) -> None:
        self.trend, self.workers, self._guide = trend, workers, guide
        ends = np.cumsum([problem.values.size for problem in problems])
        noises = np.split(noise, ends[:-1]) if np.ndim(noise) else [noise] * len(problems)
        used = np.unique(np.linspace(0, len(problems) - 1, _MOST_LAYERS).round().astype(int))
        layers = [_without_copies(problems[index], noises[index]) for index in used]
        layers.sort(key=lambda layer: -layer[0].values.size)
        self.problems = [problem for problem, _ in layers]
        self.noises = None if noise is None else [given for _, given in layers]
        self.largest = self.problems[0]
        if guide is None and self.is_layered:
            self._guide = Matern(
                length=(*[1.0] * (self.largest.dimension - 1), self.largest.aspect)
            )
        self.count = sum(problem.values.size for problem in self.problems)
        self.magnitude = max(float(np.abs(problem.values).max()) for problem in self.problems)
        columns = [Trend.of(layer, trend or "constant").columns()[0] for layer in self.problems]
        self.variance = float(np.mean(np.hstack([table[:, 0] for table in columns]) ** 2))
        # What the trend leaves of the data to tell about the covariance.
        self.freedom = self.count - sum(table.shape[1] - 1 for table in columns)

    @property
    def is_layered(self) -> bool:
        """Whether the last coordinate is time or depth, and so needs a length of its own."""
        return self.largest.dimension >= 3

    @property
    def shape(self) -> Floats | None:
        """The proportions of lengths from which to start."""
        return np.array(getattr(self._guide, "length", 1.0)) if self.is_layered else None

    @property
    def is_flat(self) -> bool:
        """Whether the trend leaves nothing but rounding."""
        return self.variance <= (1e-14 * self.magnitude) ** 2

    def _ranked(self, guide: Covariance | None) -> list[Strata]:
        def rank(problem: Problem) -> Strata:
            dimension = problem.sites.points.shape[1]
            if guide is None:
                return Strata(problem, np.eye(dimension))
            return Strata(problem, typical_metric(problem.on_sites(guide, "none"), dimension))

        return run_all(rank, self.problems, self.workers)

    @cached_property
    def _strata(self) -> list[Strata]:
        return self._ranked(self._guide)

    def _composite(self, strata: list[Strata], groups: int) -> Composite:
        each = max(groups // len(strata), 8)
        samples = run_all(lambda layer: layer.composite(each), strata, self.workers)
        return Composite(self.problems, samples)

    @cached_property
    def screening(self) -> Composite:
        """A small sample of the likelihood, for comparing models."""
        return self._composite(self._strata, _SCREENING_GROUPS)

    def final(self, covariance: Covariance) -> Composite:
        """A large one, whose neighbours are those of this covariance."""
        has_turned = is_anisotropic(covariance) and covariance != self._guide
        strata = self._ranked(covariance) if has_turned else self._strata
        return self._composite(strata, _FINAL_GROUPS)

    @cached_property
    def hidden(self) -> list[Groups]:
        each = max(_HIDDEN // len(self.problems), 200)
        return run_all(lambda layer: layer.hidden_like_targets(each), self._strata, self.workers)

    def validate(
        self, models: Sequence[FieldModel], trend_weights: list[Floats], workers: int
    ) -> tuple[Floats, Floats]:
        """Return the errors and the predictive deviations at the hidden data."""
        parts = []
        for index, columns in enumerate(self.screening.columns(models[0].trend)):
            model, residual = models[index], columns @ np.append(1.0, -trend_weights[index])
            covariance = self.problems[index].on_sites(model.covariance, model.trend)
            white, deviation = self.hidden[index].innovations(
                covariance, model.noise_variance, residual[:, None], workers
            )
            parts.append([white[:, 0] * deviation, deviation])
        error, deviation = np.hstack(parts)
        return error, deviation

    @cached_property
    def scales(self) -> Scales:
        strata = self._strata[0]
        low, high = bounds(strata.points)
        sides = high - low
        sides[-1] /= self.largest.aspect
        sides[sides == 0] = sides.max() or self.largest.diameter
        return Scales(min(strata.spacing, sides.max()), tuple(sides), self.largest.aspect)

    @cached_property
    def _steps(self) -> Floats:
        return np.diff(np.unique(self._strata[0].points[:, 0]))

    @cached_property
    def step(self) -> float:
        """The usual distance from one datum to the next."""
        if self.largest.dimension > 1 or self._steps.size == 0:
            return self.scales.spacing
        return float(np.quantile(self._steps, 0.5, method="lower"))

    @property
    def is_even_series(self) -> bool:
        """Whether the data lie whole steps apart, give or take the lengths of months."""
        if self.largest.dimension > 1:
            return False
        multiples = self._steps / self.step
        return bool(np.allclose(multiples, multiples.round().clip(1), atol=0.11))

    @cached_property
    def period(self) -> float:
        """That of a series' clearest cycle, or 0."""
        if self.largest.dimension > 1:
            return 0.0
        return strongest_period(self._strata[0].points[:, 0], self.largest.values, self.step)

    @cached_property
    def allows_slopes(self) -> bool:
        try:
            for problem in self.problems:
                Trend.of(problem, "linear").at_targets()
        except UndeterminedTrend:
            return False
        return True


def _without_copies(problem: Problem, noise: Any) -> tuple[Problem, Any]:
    """Drop repeats of the very same record, which would argue that there is no noise at all."""
    if not problem.has_repeats:
        return problem, noise
    if noise is not None:
        check_repeats(problem, noise)
    order = np.lexsort([problem.values, problem.datum_site])
    is_copy = (np.diff(problem.datum_site[order]) == 0) & (np.diff(problem.values[order]) == 0)
    kept = np.sort(order[np.append(True, ~is_copy)])
    return problem.with_data(kept), noise[kept] if np.ndim(noise) else noise
