"""What was found out about a result, for the files that show it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from marfield.kriging.checks.approximation import Approximation
from marfield.kriging.checks.validation import Validation
from marfield.kriging.checks.variogram import Variogram


@dataclass(frozen=True, eq=False)
class Findings:
    """Further maps of a result, by name, and the checks that were made of it."""

    quantiles: dict[str, Any] = field(default_factory=dict)
    exceedances: dict[str, Any] = field(default_factory=dict)
    samples: dict[str, Any] = field(default_factory=dict)
    validations: Sequence[Validation] = ()
    variogram: Variogram | None = None
    approximation: Approximation | None = None

    @property
    def maps(self) -> dict[str, Any]:
        return self.quantiles | self.exceedances | self.samples
