"""Everything that is assumed about a field."""

import math
from dataclasses import dataclass
from typing import Any

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance
from marfield.kriging.scores import Scores


@dataclass(frozen=True, eq=False)
class FieldModel:
    covariance: Covariance
    noise_variance: float | Floats
    trend: str
    validation: Scores | None = None  # Cross-validated, if the covariance was fitted.


def checked_noise(given: Any, name: str = "noise_variance") -> float:
    variance = float(given)
    if not 0 <= variance < math.inf:
        raise ValueError(f"{name} must be finite and not negative; got {variance}.")
    return variance
