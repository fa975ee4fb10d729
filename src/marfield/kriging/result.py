"""What `fill` and `krige` return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from marfield._core.arrays import Floats, Seed
from marfield.covariance.base import Covariance
from marfield.kriging.scores import Scores
from marfield.tree.model import checked_count

MAPS = ("mean", "std", "predictive_std", "informed")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """An estimated field. Its maps are shaped like the raster or the targets.

    Attributes
    ----------
    mean, std : array or DataArray
        The field itself and its standard deviation, the trend's uncertainty included.
    predictive_std : array or DataArray
        The standard deviation of a new measurement: the field's and the noise's.
    informed : array or DataArray of bool
        False where the data explain under 5 % of the field's variance, leaving the trend alone.
    log_likelihood : float
        The full Gaussian one, at the generalised least-squares trend.
    covariance, noise_variance, trend
        The model that was used, whether given or fitted.
    coefficients : array
        The trend's constant, its slope along each coordinate, then one for each covariate.
    validation : Scores or None
        For a fitted covariance, its score on data hidden in gaps shaped like the real ones.
    dropped : int
        The number of rows left out because their value was missing.
    """

    mean: Any
    std: Any
    predictive_std: Any
    informed: Any
    log_likelihood: float
    covariance: Covariance
    noise_variance: float | Floats
    trend: str
    coefficients: Floats
    validation: Scores | None
    dropped: int
    draw: Callable[[int, np.random.Generator], Floats]

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw the field given the data, with shape ``(n, *mean.shape)``."""
        return self.draw(checked_count(n), np.random.default_rng(rng))

    def __repr__(self) -> str:
        noise = "per datum" if np.ndim(self.noise_variance) else f"{self.noise_variance:.6g}"
        return (
            f"Result(shape={self.mean.shape}, covariance={self.covariance!r}, "
            f"noise_variance={noise}, trend={self.trend!r}, "
            f"log_likelihood={self.log_likelihood:.8g})"
        )
