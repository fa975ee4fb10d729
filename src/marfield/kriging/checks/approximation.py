"""The solver's own error on the data at hand, apart from any error of the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from marfield._core.arrays import Floats
from marfield.kriging.method import Part
from marfield.kriging.predict import predict

_MOST_DENSE_DATA, _MOST_DENSE_TARGETS = 8000, 5000
_EXACT, _TIGHTER = 1e-9, 10  # No tree passes the first tolerance, so dense algebra answers.
_MOST_PARTS = 8
_FLOOR = 1e-4  # Of the field's standard deviation. Smaller ones count as this.
# The promise at a tolerance of 0.05. It scales with the tolerance.
_PROMISE = {"mean_rms": 0.05, "mean_worst": 0.5, "std_rms": 0.01, "std_worst": 0.1}
_PROMISE["log_likelihood"] = 0.002


@dataclass(frozen=True, repr=False)
class Approximation:
    """How far a result lies from a far more precise solve of the same model.

    Attributes
    ----------
    mean_rms, mean_worst : float
        The error of the mean, in posterior standard deviations.
    std_rms, std_worst : float
        The relative error of the standard deviation.
    log_likelihood : float
        Its error for each datum.
    count : int
        The targets that were compared.
    reference : str
        What they were compared with.
    tolerance : float
        The one that was asked for.
    """

    mean_rms: float
    mean_worst: float
    std_rms: float
    std_worst: float
    log_likelihood: float
    count: int
    reference: str
    tolerance: float

    @property
    def within_tolerance(self) -> bool:
        scale = self.tolerance / 0.05
        return all(getattr(self, name) <= scale * limit for name, limit in _PROMISE.items())

    def __repr__(self) -> str:
        return (
            f"Against {self.reference} at {self.count:,} targets, the mean errs by "
            f"{self.mean_rms:.2g} standard deviations (at worst {self.mean_worst:.2g}) and the "
            f"standard deviation by {self.std_rms:.2%} (at worst {self.std_worst:.2%}): "
            f"{'within' if self.within_tolerance else 'NOT within'} the tolerance "
            f"{self.tolerance:g}."
        )


def approximation_error(parts: Sequence[Part], workers: int | None) -> Approximation:
    parts = parts[:: -(-len(parts) // _MOST_PARTS)]
    is_dense = max(part.problem.values.size for part in parts) <= _MOST_DENSE_DATA
    tolerance = parts[0].method.tolerance
    finer = _EXACT if is_dense else tolerance / _TIGHTER
    errors, of_likelihood = zip(*(_errors(part, finer, workers) for part in parts), strict=True)
    of_mean, of_std = np.abs(np.hstack(errors))
    return Approximation(
        mean_rms=float(np.sqrt(np.mean(of_mean**2))),
        mean_worst=float(of_mean.max()),
        std_rms=float(np.sqrt(np.mean(of_std**2))),
        std_worst=float(of_std.max()),
        log_likelihood=max(of_likelihood),
        count=of_mean.size,
        reference="exact algebra" if is_dense else f"a solve with tolerance {finer:g}",
        tolerance=tolerance,
    )


def _errors(part: Part, tolerance: float, workers: int | None) -> tuple[Floats, float]:
    problem, ours = part.method.transformed(part.problem), part.plain
    chosen = np.arange(problem.target_site.size)
    if tolerance == _EXACT:
        chosen = np.random.default_rng(0).permutation(chosen)[:_MOST_DENSE_TARGETS]
    problem = replace(
        problem,
        target_site=problem.target_site[chosen],
        target_covariates=problem.target_covariates[chosen],
    )
    model = replace(part.model, noise_variance=ours.noise_variance)  # With any that was added.
    precise = predict(problem, model, tolerance=tolerance, workers=workers)
    variances = problem.on_sites(model.covariance, model.trend).diagonal(problem.sites.points[:500])
    floor = _FLOOR * np.sqrt(variances.mean())
    std = np.maximum(precise.std, floor)
    errors = [(ours.mean[chosen] - precise.mean) / std, ours.std[chosen].clip(floor) / std - 1]
    return np.array(errors), abs(ours.log_likelihood - precise.log_likelihood) / problem.values.size
