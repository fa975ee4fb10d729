"""What `fill` and `krige` share: from the user's choices to a model, and on to a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance, positive
from marfield.covariance.pairs import MatrixFunction
from marfield.covariance.radial import Radial
from marfield.kriging.fitting.choice import choose_model
from marfield.kriging.model import FieldModel, KrigingModel, Space, checked_bounds, checked_power
from marfield.kriging.power import likeliest_power
from marfield.kriging.predict import predict
from marfield.kriging.problem import Problem
from marfield.kriging.result import Result
from marfield.kriging.spread import Spread, local_spread
from marfield.kriging.warp import Warp

_POWERS = {"none": None, "log": 0.0, "sqrt": 0.5, "box-cox": 1.0}  # The last is yet to be fitted.


@dataclass(frozen=True, eq=False, kw_only=True)
class Method:
    """The user's choices, checked. Problems come in the data's units, and are transformed here."""

    space: Space
    covariance: Covariance | MatrixFunction | None
    family: str | Covariance | None
    noise_variance: float | None  # That of a saved model.
    trend: str | None
    warp: Warp
    fits_power: bool
    local_variance: bool
    tolerance: float

    @classmethod
    def of(
        cls,
        space: Space,
        *,
        model: KrigingModel | None = None,
        covariance: Covariance | MatrixFunction | None = None,
        family: str | Covariance | None = None,
        trend: str | None = None,
        transform: str | float | None = None,
        bounds: Any = None,
        local_variance: bool | None = None,
        tolerance: float = 0.05,
    ) -> Method:
        noise_variance = None
        if model is not None:
            _check_saved(model, space, covariance=covariance, family=family, transform=transform)
            covariance, noise_variance = model.covariance, model.noise_variance
            trend, transform = trend or model.trend, model.power
            bounds = model.bounds if bounds is None else bounds
            local_variance = model.local_variance if local_variance is None else local_variance
        if space.time:
            _check_time(space, covariance)
        limits = checked_bounds((None, None) if bounds is None else bounds)
        return cls(
            space=space,
            covariance=covariance,
            family=family,
            noise_variance=noise_variance,
            trend=trend,
            warp=Warp(_power(transform), limits),
            fits_power=transform == "box-cox",
            local_variance=bool(local_variance),
            tolerance=positive("tolerance", tolerance),
        )

    def with_power(self, problems: Sequence[Problem], noise: Any, workers: int | None) -> Method:
        """Fit the power of the transform, if that was left open, to the largest problem."""
        if not self.fits_power:
            return self
        if self.covariance is not None or np.any(noise):
            raise ValueError(
                "A given covariance or noise variance holds for one transform only. "
                "Give its power as the transform, such as 0.5."
            )
        power = likeliest_power(max(problems, key=lambda problem: problem.values.size), workers)
        if power == 0 and not all(problem.values.all() for problem in problems):
            power = 0.05
        return replace(self, warp=replace(self.warp, power=power), fits_power=False)

    def fit(self, problems: Sequence[Problem], noise: Any, workers: int | None) -> FieldModel:
        """Fit what is left out. `noise` is None, a number, or one for each datum."""
        return choose_model(
            [self.transformed(problem) for problem in problems],
            covariance=self.covariance,
            family=self.family,
            noise_variance=self.noise_variance if noise is None else noise,
            trend=self.trend,
            workers=workers,
        )

    def transformed(self, problem: Problem) -> Problem:
        if self.warp.power is None:
            return problem
        return replace(problem, values=self.warp.forward(problem.values))

    def solve(
        self,
        problem: Problem,
        model: FieldModel,
        workers: int | None,
        progress: Callable[[float], None] | None = None,
        target_noise: float | Floats | None = None,
    ) -> Result:
        """Estimate the quantity at the problem's targets. The result's maps are flat."""
        transformed = self.transformed(problem)
        plain = predict(
            transformed, model, tolerance=self.tolerance, workers=workers, progress=progress
        )
        result, spread = plain, None
        if target_noise is not None:
            result = replace(result, predictive_std=np.sqrt(plain.std**2 + target_noise))
        if self.local_variance:
            spread = local_spread(transformed, model, self.tolerance, workers)
            result = _rescaled(result, spread.at_targets)
        return replace(
            result.warped(self.warp, workers),
            local_variance=self.local_variance,
            space=self.space,
            parts=(Part(self, problem, model, plain, spread),),
            workers=workers,
        )


@dataclass(frozen=True, eq=False)
class Part:
    """One solved problem, kept for checking. `plain` precedes any rescaling and back-transform."""

    method: Method
    problem: Problem
    model: FieldModel
    plain: Result
    spread: Spread | None


def _check_saved(model: KrigingModel, space: Space, **others: Any) -> None:
    if not isinstance(model, KrigingModel):
        raise ValueError(
            "model must be the .model of a result, or what mf.load_model returns for one; "
            f"got {type(model).__name__}."
        )
    for name, given in others.items():
        if given is not None:
            raise ValueError(f"A model fixes its {name}. Give the model or the {name}, not both.")
    if model.space is not None:
        model.space.check_serves(space)


def _check_time(space: Space, covariance: Covariance | MatrixFunction | None) -> None:
    if space.dimension != 2:
        raise ValueError(
            f"Time goes with two coordinates, and these data have {space.dimension}. "
            "Along a line, give time as the second coordinate."
        )
    for leaf in covariance.leaves() if isinstance(covariance, Covariance) else ():
        if isinstance(leaf, Radial) and np.size(leaf.length) != 3:
            raise ValueError(
                "With time, a covariance needs three lengths, of which the last is in time, "
                f"as in length=(50, 50, 3). Got {leaf!r}."
            )


def _power(transform: str | float | None) -> float | None:
    if not isinstance(transform, str):
        return None if transform is None else checked_power(transform)
    if transform not in _POWERS:
        raise ValueError(
            f"transform must be {', '.join(_POWERS)} or a Box-Cox power; got {transform!r}."
        )
    return _POWERS[transform]


def _rescaled(result: Result, factor: Floats) -> Result:
    return replace(
        result,
        std=factor * result.std,
        predictive_std=factor * result.predictive_std,
        draw=lambda count, rng: result.mean + factor * (result.draw(count, rng) - result.mean),
    )
