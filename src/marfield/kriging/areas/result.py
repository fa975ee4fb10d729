"""A result with areas among its data or its targets."""

from dataclasses import dataclass, replace

import numpy as np

from marfield.kriging.checks.approximation import Approximation
from marfield.kriging.predict import predict
from marfield.kriging.result import Result
from marfield.kriging.system import typical_variance

_TIGHTER = 10
_FLOOR = 1e-4  # Of the field's standard deviation. Smaller ones count as this.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AreaResult(Result):
    def approximation_error(self) -> Approximation:
        """Compare with a far more precise solve, in which the areas keep their nodes."""
        part = self.checkable_parts()[0]
        problem, ours, finer = part.problem, part.plain, part.method.tolerance / _TIGHTER
        if problem.functionals is None and problem.target_functionals is None:
            return super().approximation_error()
        model = replace(part.model, noise_variance=ours.noise_variance)
        precise = predict(problem, model, tolerance=finer, workers=self.workers)
        floor = _FLOOR * np.sqrt(typical_variance(problem, model))
        std = precise.std.clip(floor)
        errors = np.abs([(ours.mean - precise.mean) / std, ours.std.clip(floor) / std - 1])
        rms, worst = np.sqrt(np.mean(errors**2, axis=1)).tolist(), errors.max(axis=1).tolist()
        return Approximation(
            mean_rms=rms[0],
            mean_worst=worst[0],
            std_rms=rms[1],
            std_worst=worst[1],
            log_likelihood=abs(ours.log_likelihood - precise.log_likelihood) / problem.values.size,
            count=int(np.isfinite(self.mean).sum()),
            reference=f"a solve with tolerance {finer:g}",
            tolerance=part.method.tolerance,
        )
