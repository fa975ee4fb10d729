"""What every kriging solver is asked, and what it answers."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from marfield._core.arrays import Bools, Floats, Ints
from marfield.covariance.base import Covariance
from marfield.domain.sites import Sites

ROUNDING_FLOOR = 1e-6  # The most noise, as a share of the variance, that rounding can excuse.


class NearlySingular(np.linalg.LinAlgError):
    """The problem needs a higher `Prior.floor` to be solved to working precision."""


class Sums(NamedTuple):
    """Linear functionals of the field, as CSR matrices with a column per site and no empty row.

    The measured ones follow the observed sites among the data. The wanted ones follow the sites
    in the results.
    """

    measured: Any
    wanted: Any

    @staticmethod
    def after_sites(sites: Ints, weights: Any) -> Any:
        """Return a row that picks each of these sites, then the rows of `weights`."""
        picks = np.ones(sites.size), sites, np.arange(sites.size + 1)
        shape = (sites.size, weights.shape[1])
        return sparse.vstack([sparse.csr_array(picks, shape), weights], format="csr")


@dataclass(frozen=True, eq=False)
class Design:
    """Where the data and the targets are."""

    sites: Sites
    observed: Ints  # Distinct and rising.
    wanted: Bools  # For each site.
    dimension: int  # That the sites fill: 2 on the sphere, though its points have 3 coordinates.
    sums: Sums | None = None


@dataclass(frozen=True, eq=False)
class Prior:
    """A zero-mean field, and the noise of each datum."""

    covariance: Covariance
    noise: Floats
    scale: float  # The field's typical variance.
    floor: float = 0.0  # No noise is below this share of `scale`.

    def with_floor(self, floor: float) -> Prior:
        return replace(self, noise=np.maximum(self.noise, floor * self.scale), floor=floor)

    def of(self, data: Ints | Bools) -> Prior:
        return replace(self, noise=self.noise[data])


class Moments(NamedTuple):
    """Simple kriging of columns Y, of shape (n, r), whose covariance is K plus the noise N."""

    gram: Floats  # Y' (K + N)^-1 Y
    log_determinant: float  # Of K + N.
    means: Floats  # (sites and wanted sums, r), valid where wanted.
    variances: Floats  # Likewise.


class Solver(Protocol):
    """A solver holds only structure, so the prior may change a little between calls."""

    def likelihood(self, prior: Prior, columns: Floats) -> tuple[Floats, float]:
        """Return the first two `Moments`."""

    def moments(self, prior: Prior, columns: Floats) -> Moments: ...

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        """Draw zero-mean fields with the posterior covariance, laid out like the means."""
