"""Everything that is assumed about a field."""

import math
from dataclasses import dataclass
from typing import Any

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance, as_covariance
from marfield.kriging.scores import Scores
from marfield.kriging.trend import TRENDS

Bounds = tuple[float | None, float | None]


@dataclass(frozen=True, eq=False)
class FieldModel:
    covariance: Covariance
    noise_variance: float | Floats
    trend: str
    validation: Scores | None = None  # Cross-validated, if the covariance was fitted.


@dataclass(frozen=True, kw_only=True)
class Space:
    """The coordinates and covariates that a model's numbers refer to.

    `dimension` counts the axes other than a time axis of their own. `unit` is that of lengths,
    where it is known: "km" on the sphere, "day" for dates, "cell" on a plain array, or a CRS's.
    """

    dimension: int
    geographic: bool = False
    time: bool = False
    unit: str | None = None
    covariates: int = 0

    def check_serves(self, data: Space) -> None:
        """Refuse data on which the model's numbers would mean something else."""
        if str(self) != str(data):
            raise ValueError(f"The model was made for {self}, but these data have {data}.")
        if self.unit and data.unit and self.unit != data.unit:
            raise ValueError(
                f"The model's unit of length is the {self.unit}, "
                f"but that of these data is the {data.unit}."
            )

    def __str__(self) -> str:
        axes = "longitude and latitude" if self.geographic else f"{self.dimension}-D coordinates"
        axes += " and depth" * (self.geographic and self.dimension > 2)
        covariates = f"{self.covariates or 'no'} covariate{'s' * (self.covariates != 1)}"
        return f"{axes}{' and time' * self.time} with {covariates}"


@dataclass(frozen=True, kw_only=True)
class KrigingModel:
    """A fitted or chosen model, without data: ``result.model``, and what ``model=`` takes.

    Parameters
    ----------
    covariance : Covariance
        Like the noise and the trend, it describes the transformed values.
    noise_variance : float or None
        None if each datum had its own. It must then be given again, or it is fitted.
    trend : {"none", "constant", "linear"}
        Its coefficients are estimated from the data at hand.
    power : float or None
        That of the Box-Cox transform. Zero is the logarithm, and None no transform.
    bounds : (float or None, float or None)
        The least and the greatest value that the field can take.
    local_variance : bool
        Error bars follow the local size of the errors, as the data at hand show it.
    space : Space or None
        If given, the model is refused for data with other coordinates or covariates.
    """

    covariance: Covariance
    noise_variance: float | None = None
    trend: str = "constant"
    power: float | None = None
    bounds: Bounds = (None, None)
    local_variance: bool = False
    space: Space | None = None

    def __post_init__(self) -> None:
        if self.trend not in TRENDS:
            raise ValueError(f"trend must be one of {', '.join(TRENDS)}; got {self.trend!r}.")
        object.__setattr__(self, "covariance", as_covariance(self.covariance))
        object.__setattr__(self, "bounds", checked_bounds(self.bounds))
        if self.noise_variance is not None:
            object.__setattr__(self, "noise_variance", checked_noise(self.noise_variance))
        if self.power is not None:
            object.__setattr__(self, "power", checked_power(self.power))


def checked_noise(given: Any, name: str = "noise_variance") -> float:
    variance = float(given)
    if not 0 <= variance < math.inf:
        raise ValueError(f"{name} must be finite and not negative; got {variance}.")
    return variance


def checked_power(given: Any) -> float:
    # Under a negative power the back-transformed field has no mean.
    if not 0 <= (power := float(given)) <= 2:
        raise ValueError(f"The power of a Box-Cox transform must lie from 0 to 2; got {given}.")
    return power


def checked_bounds(given: Any) -> Bounds:
    """Return (lower, upper), with None for an open end."""
    try:
        lower, upper = (
            end if bound is None else float(bound)
            for bound, end in zip(given, (-math.inf, math.inf), strict=True)
        )
    except TypeError, ValueError:
        raise ValueError(
            f"bounds must be (lower, upper), such as (0, None); got {given!r}."
        ) from None
    if not lower < upper:
        raise ValueError(f"The lower bound must be below the upper one; got {lower} and {upper}.")
    return (lower if math.isfinite(lower) else None, upper if math.isfinite(upper) else None)
