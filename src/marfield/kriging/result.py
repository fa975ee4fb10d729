"""What `fill` and `krige` return."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance
from marfield.kriging.estimate import MAPS, Estimate
from marfield.kriging.model import KrigingModel, Space
from marfield.kriging.scores import Scores

__all__ = ["MAPS", "Result"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Estimate):
    """An estimated field. Its maps are shaped and labelled like the raster or the targets.

    With a transform, the model, the likelihood and `validation` are those of transformed values.

    Attributes
    ----------
    mean, std : array, Series or DataArray
        The field itself and its standard deviation, the trend's uncertainty included.
    predictive_std : likewise
        The standard deviation of a new measurement: the field's and the noise's.
    informed : likewise, of bool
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

    log_likelihood: float
    covariance: Covariance
    noise_variance: float | Floats
    trend: str
    coefficients: Floats
    validation: Scores | None
    dropped: int
    local_variance: bool = False
    space: Space | None = None

    @property
    def model(self) -> KrigingModel:
        """All that was given or fitted, for ``model=`` and `save_model`."""
        return KrigingModel(
            covariance=self.covariance,
            noise_variance=None if np.ndim(self.noise_variance) else float(self.noise_variance),
            trend=self.trend,
            power=self.warp.power,
            bounds=self.warp.bounds,
            local_variance=self.local_variance,
            space=self.space,
        )
