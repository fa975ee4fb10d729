"""What `fuse` returns."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield.kriging.areas.result import AreaResult
from marfield.kriging.checks.validation import Validation
from marfield.kriging.checks.variogram import Variogram
from marfield.kriging.method import Part
from marfield.kriging.model import KrigingModel
from marfield.kriging.predict import leave_one_out
from marfield.kriging.result import Result
from marfield.kriging.scores import warped_score


@dataclass(frozen=True, eq=False)
class SourceFit:
    """What was used of one source, and what was found about it.

    Attributes
    ----------
    name : str
    count : int
        The values that were used.
    dropped : int
        Those that were left out, being masked or lacking a covariate. Gaps do not count.
    noise_variance : float or array
        Given or fitted. An array has an entry for each value that was used.
    bias, bias_std : float or None
        By how much the source reads too high, and the standard deviation of that.
    """

    name: str
    count: int
    dropped: int
    noise_variance: float | Floats
    bias: float | None
    bias_std: float | None

    def __str__(self) -> str:
        noise = (
            f"{'median ' * bool(np.ndim(self.noise_variance))}{np.median(self.noise_variance):.4g}"
        )
        parts = [f"{self.count:,} value{'s' * (self.count != 1)}", f"noise variance {noise}"]
        if self.bias is not None:
            parts.append(f"bias {self.bias:.4g} with standard deviation {self.bias_std:.2g}")
        if self.dropped:
            parts.append(f"{self.dropped:,} more masked or lacking a covariate")
        return f"{self.name}: {', '.join(parts)}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FusedResult(AreaResult):
    """A `Result`, with a `SourceFit` for each source in `sources`.

    `noise_variance` is that in `predictive_std`: the noise of the largest source of points or fine
    cells, or zero if there is none or the targets are areas. `validation` scores that source alone.
    """

    sources: tuple[SourceFit, ...]

    def cross_validate(self, method: str = "leave-one-out", **options: Any) -> Validation:
        """Predict each point or fine cell from all other data, the averages included."""
        part = self.checkable_parts()[0]
        if part.problem.functionals is None:
            return super().cross_validate(method, **options)
        if method != "leave-one-out":
            raise ValueError("With averages among the data, the validation must be leave-one-out.")
        observed = self._of_points().problem.values
        error, std = leave_one_out(
            part.problem, part.model, tolerance=part.method.tolerance, workers=self.workers
        )
        scores = warped_score(observed, observed - error, std, self.warp)
        mean, deviation = self.warp.moments(observed - error, std, self.workers)
        return Validation(
            **asdict(scores),
            method="Leave-one-out of points and fine cells",
            observed=observed,
            mean=mean,
            predictive_std=deviation,
            z=error / std,
        )

    def variogram(self, *arguments: Any, **options: Any) -> Variogram:
        """Compare the semivariance of the points and fine cells with the model's."""
        return Result.variogram(replace(self, parts=(self._of_points(),)), *arguments, **options)

    @property
    def model(self) -> KrigingModel:
        """The covariance and the trend. A noise belongs to its source, and is left out."""
        return replace(super().model, noise_variance=None)

    def __repr__(self) -> str:
        return "\n  ".join([super().__repr__(), *map(str, self.sources)])

    def _of_points(self) -> Part:
        part = self.checkable_parts()[0]
        count = part.problem.datum_site.size
        if count < 2:
            raise ValueError(
                "This check needs data at points or on fine cells, and there are none."
            )
        noise = np.asarray(part.plain.noise_variance)[:count]
        return replace(
            part,
            problem=replace(part.problem.with_data(np.arange(count)), functionals=None),
            plain=replace(part.plain, noise_variance=noise),
        )
