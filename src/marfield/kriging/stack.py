"""The result of filling several layers at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marfield.kriging.estimate import Estimate
from marfield.kriging.model import KrigingModel
from marfield.kriging.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StackResult(Estimate):
    """The filled layers of a stack, which are independent of one another.

    Attributes
    ----------
    mean, std, predictive_std, informed : array or DataArray
        As in `Result`, with the shape of the stack.
    layers : tuple
        Each layer's own `Result`, in plain arrays, or None for a layer without data.
    """

    layers: tuple[Result | None, ...]

    @property
    def log_likelihood(self) -> float:
        """The sum over the layers."""
        return sum(layer.log_likelihood for layer in self.layers if layer)

    @property
    def covariance(self) -> tuple[Any, ...]:
        """Each layer's covariance."""
        return tuple(layer and layer.covariance for layer in self.layers)

    @property
    def noise_variance(self) -> tuple[Any, ...]:
        """Each layer's noise variance."""
        return tuple(layer and layer.noise_variance for layer in self.layers)

    @property
    def has_one_model(self) -> bool:
        # A layer's own result may hold noise that was added for rounding's sake.
        models = [layer.parts[0].model if layer.parts else layer for layer in self.layers if layer]
        noises = {float(x.noise_variance) for x in models if np.ndim(x.noise_variance) == 0}
        return len({(each.covariance, each.trend) for each in models}) == 1 and len(noises) <= 1

    @property
    def model(self) -> KrigingModel:
        """The model that the layers share."""
        if not self.has_one_model:
            raise ValueError(
                "Each layer has a model of its own. Take one from .layers, or fit one to all "
                "with shared_fit (--shared-fit)."
            )
        return next(layer for layer in self.layers if layer).model
