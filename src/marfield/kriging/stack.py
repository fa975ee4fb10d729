"""The result of filling several layers at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from marfield._core.arrays import Floats, Seed
from marfield.kriging.result import Result
from marfield.tree.model import checked_count


@dataclass(frozen=True, eq=False, kw_only=True)
class StackResult:
    """The filled layers of a stack, which are independent of one another.

    Attributes
    ----------
    mean, std, predictive_std, informed : array or DataArray
        As in `Result`, with the shape of the stack.
    layers : tuple
        Each layer's own `Result`, in plain arrays, or None for a layer without data.
    """

    mean: Any
    std: Any
    predictive_std: Any
    informed: Any
    layers: tuple[Result | None, ...]
    draw: Callable[[int, np.random.Generator], Floats]

    def __repr__(self) -> str:
        return f"StackResult(shape={self.mean.shape}, layers={len(self.layers)})"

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

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw conditional samples, shape (n, *mean.shape)."""
        return self.draw(checked_count(n), np.random.default_rng(rng))
