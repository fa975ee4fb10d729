"""Fitting a fractal prior by its likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError
from marfield.priors.builder import as_raster, depth_of
from marfield.priors.fractal import Fractal
from marfield.tree.observations import Observations
from marfield.tree.posterior import Posterior, condition

_MU_RANGE = (-1.0, 6.0)
_LOG_RANGE = (-16.0, 4.0)  # Of a standard deviation, in units of the data's.


@dataclass(frozen=True, eq=False)
class FractalFit:
    """A fitted prior, and the field that it estimates, shaped like the data."""

    prior: Fractal
    noise_variance: float
    posterior: Posterior
    shape: tuple[int, ...]

    @property
    def log_likelihood(self) -> float:
        return self.posterior.log_likelihood

    @cached_property
    def mean(self) -> Floats:
        return self.posterior.mean.reshape(self.shape)

    @cached_property
    def std(self) -> Floats:
        return self.posterior.std.reshape(self.shape)


def fit_fractal(
    data: ArrayLike, *, noise_variance: float | None = None, mu: float | None = None
) -> FractalFit:
    """Fit a `Fractal` to a series or a raster with NaN for its gaps, by maximum likelihood.

    Whichever of the noise and `mu` is left out is fitted with the gain. The root's variance is the
    data's mean square. On true fractional Brownian motion this `mu` is too low: use `hurst`.

    Examples
    --------
    >>> import marfield as mf
    >>> series = mf.Fractal(mu=2.0)(4096).sample(1, rng=0)[0]
    >>> round(mf.fit_fractal(series, noise_variance=0.0).prior.mu, 1)
    2.0
    """
    values = as_raster(data)
    index = np.flatnonzero(~np.isnan(values))
    seen = values.ravel()[index]
    if seen.size < 4 or np.ptp(seen) == 0:
        raise ValueError("A fit needs at least four data, and not all of them equal.")
    if noise_variance is not None and not 0 <= noise_variance < np.inf:
        raise ValueError(f"noise_variance must not be negative; got {noise_variance}.")
    tree = Fractal(mu=2.0 if mu is None else mu)(values.shape)
    spread, level, depth = seen.std(), float(np.mean(seen**2)), depth_of(max(values.shape))
    # The gain is searched at the scale that the data fix best, so that it hardly depends on mu.
    pivot = depth - 1 - np.log2(values.size / seen.size) / values.ndim
    rough = np.log(np.mean(np.diff(seen) ** 2) / spread**2 / 4) / 2
    start = np.array([rough, 2.0 if mu is None else mu, rough - 0.5])
    free = np.array([True, mu is None, noise_variance is None])

    def fitted(moved: Floats) -> FractalFit:
        log_step, slope, log_noise = np.where(free, np.eye(3)[:, free] @ moved, start).tolist()
        step = spread * np.exp(log_step)
        gain = float(step * 2 ** ((slope - 1) * pivot / 2))
        prior = Fractal(gain=gain, mu=slope, root_variance=level, depth=depth)
        noise = float(spread * np.exp(log_noise)) ** 2 if noise_variance is None else noise_variance
        # The engine's own floor on noise follows the root's variance, which may dwarf the steps.
        least = 1e-10 * (gain * 2 ** ((1 - slope) * depth / 2)) ** 2 + 1e-22 * level
        observed = Observations(seen, max(noise, least), index=index)
        return FractalFit(prior, noise, condition(prior.on_tree_of(tree), observed), values.shape)

    found = optimize.minimize(
        lambda moved: -fitted(moved).log_likelihood / seen.size - np.log(spread),
        start[free],
        method="SLSQP",
        bounds=np.array([_LOG_RANGE, _MU_RANGE, _LOG_RANGE])[free],
        options={"eps": 1e-5, "ftol": min(1e-3 / seen.size, 1e-7), "maxiter": 200},
    )
    if not found.success:
        raise ConvergenceError(f"The fit of a fractal prior failed: {found.message}.")
    return fitted(found.x)
