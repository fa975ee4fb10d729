"""Checking that positions from several places share one coordinate reference system."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from marfield._core.arrays import Floats
from marfield.kriging.crs import crs_name, disagree, parse_crs

if TYPE_CHECKING:
    import pyproj

_FAR = 10.0  # Times the larger extent.
_PROJECTED = 1e4  # Coordinates this large are never degrees.


class Claim(NamedTuple):
    """What one input says of its coordinates. `geographic` is None if it does not say."""

    name: str
    crs: Any
    geographic: bool | None


def agreed(claims: Sequence[Claim]) -> tuple["pyproj.CRS | None", bool]:
    """Return the one CRS that is named, if any, and whether coordinates are (lon, lat)."""
    named = [(claim.name, crs) for claim in claims if (crs := parse_crs(claim.crs))]
    for name, crs in named[1:]:
        if _differ(crs, named[0][1]):
            raise ValueError(
                f"The CRS of {name} is {crs_name(crs)}, but that of {named[0][0]} is "
                f"{crs_name(named[0][1])}. Reproject one of them to the other's."
            )
    kinds = {
        bool(each.geographic): each.name for each in claims[::-1] if each.geographic is not None
    }
    kinds |= {crs.is_geographic: f"{name}, with {crs_name(crs)}" for name, crs in named[:1]}
    if len(kinds) == 2:
        raise ValueError(
            f"The CRS differs: longitude and latitude in {kinds[True]}; plane coordinates in "
            f"{kinds[False]}. Reproject one, or if both are degrees, say that they are geographic."
        )
    return named[0][1] if named else None, True in kinds


def check_near(claims: Sequence[Claim], boxes: Sequence[tuple[Floats, Floats]]) -> None:
    """Refuse an input whose bounding box betrays a CRS other than the first input's."""
    (first, *others), (low, high) = claims, boxes[0]
    for claim, (its_low, its_high) in zip(others, boxes[1:], strict=True):
        if low.size != its_low.size:
            raise ValueError(
                f"Positions have {low.size} coordinates in {first.name}, "
                f"but {its_low.size} in {claim.name}."
            )
        gap = np.maximum(its_low - high, low - its_high).max()
        is_far = low.size == 2 and gap > _FAR * max(*(high - low), *(its_high - its_low))
        smaller, larger = sorted(np.abs(box).max() for box in ((low, high), (its_low, its_high)))
        named = (first.crs is not None) + (claim.crs is not None)
        if is_far and named < 2 and larger > _PROJECTED and (smaller <= 360 or named):
            raise ValueError(
                f"The positions of {claim.name}, near {_place(its_low, its_high)}, lie far from "
                f"those of {first.name}, near {_place(low, high)}: they seem to be in another CRS. "
                "Reproject one of them, or if they are right, give the CRS of both."
            )


def overall_bounds(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the box around many boxes."""
    return np.array([axis.min() for axis in low.T]), np.array([axis.max() for axis in high.T])


def _differ(one: "pyproj.CRS", other: "pyproj.CRS") -> bool:
    return disagree(one.to_2d(), other.to_2d())  # Heights play no part.


def _place(low: Floats, high: Floats) -> str:
    return f"({', '.join(f'{x:.7g}' for x in (low + high) / 2)})"
