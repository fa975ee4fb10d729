"""What every kriging solver is asked, and what it answers."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield.covariance.base import Covariance
from marfield.domain.sites import Sites

ROUNDING_FLOOR = 1e-6  # The most noise, as a share of the variance, that rounding can excuse.


class NearlySingular(np.linalg.LinAlgError):
    """The problem needs a higher `Prior.floor` to be solved to working precision."""


@dataclass(frozen=True, eq=False)
class Design:
    """Where the data and the targets are."""

    sites: Sites
    observed: Ints  # Distinct and rising.
    wanted: Bools  # For each site.
    dimension: int  # That the sites fill: 2 on the sphere, though its points have 3 coordinates.


@dataclass(frozen=True, eq=False)
class Prior:
    """A zero-mean field, and the noise of each observed site."""

    covariance: Covariance
    noise: Floats
    scale: float  # The field's typical variance.
    floor: float = 0.0  # No noise is below this share of `scale`.

    def with_floor(self, floor: float) -> "Prior":
        return replace(self, noise=np.maximum(self.noise, floor * self.scale), floor=floor)

    def of(self, data: Ints | Bools) -> "Prior":
        return replace(self, noise=self.noise[data])


class Moments(NamedTuple):
    """Simple kriging of columns Y, of shape (n, r), whose covariance is K plus the noise N."""

    gram: Floats  # Y' (K + N)^-1 Y
    log_determinant: float  # Of K + N.
    means: Floats  # (sites, r), valid at wanted sites.
    variances: Floats  # (sites,), likewise.


class Solver(Protocol):
    """A solver holds only structure, so the prior may change a little between calls."""

    def likelihood(self, prior: Prior, columns: Floats) -> tuple[Floats, float]:
        """Return the first two `Moments`."""

    def moments(self, prior: Prior, columns: Floats) -> Moments: ...

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        """Draw zero-mean fields with the posterior covariance, with shape (sites, count)."""
