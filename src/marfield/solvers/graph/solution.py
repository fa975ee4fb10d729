"""What `solve` returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Seed, read_only
from marfield.graph.exact import Factor
from marfield.graph.model import GraphModel
from marfield.tree.model import checked_count


class Variances(NamedTuple):
    values: Floats
    method: str  # "exact", or the name of the approximation.
    relative_error: float | None = None  # RMS, where the method can estimate it.


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """Means and error bars, with one entry per variable. Variances are found on first use.

    Attributes
    ----------
    mean : array, shape (n,)
    method : str
        The method that ran, which ``"auto"`` chooses.
    log_determinant : float or None
        Of J, where the method has it.
    residuals : array
        For an iterative method, the relative residual at the start and after each step.
    notes : tuple of str
        Choices that the method made.
    details : dict
        Figures particular to the method.
    """

    model: GraphModel
    method: str
    mean: Floats
    _find_variances: Callable[[], Variances]
    log_determinant: float | None = None
    residuals: Floats = field(default_factory=lambda: np.empty(0))
    notes: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    _factor: Factor | None = None

    def __repr__(self) -> str:
        steps = f" in {self.iterations:,} steps" if self.residuals.size else ""
        return f"<Solution: {self.mean.size:,} variables by {self.method}{steps}>"

    @cached_property
    def _variances(self) -> Variances:
        return self._find_variances()

    @property
    def variance(self) -> Floats:
        return read_only(self._variances.values)

    @cached_property
    def std(self) -> Floats:
        return read_only(np.sqrt(self.variance))

    @property
    def variance_method(self) -> str:
        """``"exact"``, or the approximation behind `variance` and `std`."""
        return self._variances.method

    @property
    def exact_variances(self) -> bool:
        return self.variance_method == "exact"

    @property
    def variance_error(self) -> float | None:
        """The estimated RMS relative error of low-rank variances. None for the other kinds."""
        return self._variances.relative_error

    @property
    def iterations(self) -> int:
        return max(self.residuals.size - 1, 0)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw exact samples, shape (n, variables)."""
        if self._factor is None:
            raise ValueError(f'Samples need "tree" or "nested-dissection", not "{self.method}".')
        return self.mean + self._factor.errors(checked_count(n), np.random.default_rng(rng)).T
