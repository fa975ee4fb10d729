"""Numbers, such as -9999, that stand for a gap."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats

_HUGE = 1e20
_USUAL = r"-?(999+(\.9+|\.25)?|99\.9+|3276[78])|-99|65535"


class Suspect(NamedTuple):
    value: float
    reason: str


def blanked(values: Floats, sentinels: Sequence[float]) -> Floats:
    """Put NaN for the sentinels, also where they once passed through float32."""
    for sentinel in sentinels:
        if abs(sentinel) >= _HUGE:  # Such as -3.4028235e38, which is printed to any length.
            gaps = np.isclose(values, sentinel, rtol=0.01)
        else:
            gaps = (values == sentinel) | (values == np.float32(sentinel))
        values = np.where(gaps, np.nan, values)
    return values


def undeclared_sentinel(values: Floats, declared: Sequence[float]) -> Suspect | None:
    """Find a usual sentinel that lies farther from all other values than they do from each other.

    To declare NaN is to say that there is none.
    """
    present = values[np.isfinite(values)]
    if not present.size or np.isnan(declared).any():
        return None
    for extreme in (present.min(), present.max()):
        if abs(extreme) >= _HUGE or re.fullmatch(_USUAL, f"{extreme:.7g}"):
            others = present[present != extreme]
            if others.size and 0 < np.ptp(others) < np.abs(others - extreme).min():
                return Suspect(
                    float(extreme),
                    f"{extreme:.7g} looks like a code for a gap. If it is, give "
                    f"--nodata {extreme:.7g}; if it is data, --nodata nan.",
                )
    return None


def check_sentinels(values: Floats, declared: Sequence[float], source: object) -> None:
    if found := undeclared_sentinel(values, declared):
        raise ValueError(f"{source}: {found.reason}")
