"""A covariance in the words of geostatistics, on whose meaning programs disagree."""

import math
from bisect import bisect_left

import numpy as np

from marfield.covariance.base import Covariance, Product, Sum, terms_of
from marfield.covariance.families import DampedSinusoid, Periodic
from marfield.covariance.radial import Radial

_PRACTICAL = 0.05  # The correlation at the practical range.
_STEPS = 10**12  # In each unit of the distance's logarithm.


def range_in_lengths(leaf: Radial) -> float:
    """Return the practical range over the length, or infinity for long memory.

    It is where the correlation, or its envelope, falls to 0.05; or to zero, if it ever does.

    >>> import marfield as mf
    >>> [round(range_in_lengths(each), 3) for each in (mf.Matern(), mf.Spherical())]
    [2.996, 1.0]
    """
    if leaf.support < math.inf:
        return leaf.support / float(np.max(leaf.length))
    if isinstance(leaf, DampedSinusoid):
        return -math.log(_PRACTICAL)

    def excess(log_distance: float) -> float:
        return float(leaf.correlation(np.exp([log_distance]))[0]) - _PRACTICAL

    if hasattr(leaf, "hurst") or excess(30) > 0 or excess(-200) < 0:
        return math.inf
    # SciPy's root finders take longer to import than a small survey takes to krige.
    steps = range(-200 * _STEPS, 30 * _STEPS)
    root = bisect_left(steps, True, key=lambda step: excess(step / _STEPS) <= 0)
    return math.exp(steps[root] / _STEPS)


def sill_facts(covariance: Covariance, noise: float, unit: str | None) -> list[tuple[str, str]]:
    """Return labels and values. A sum has a partial sill, a length and a range for each term."""
    sills = [_sill(term) for term in terms_of(covariance)]
    facts = [
        ("Partial sill", " + ".join(map(_number, sills))),
        ("Total sill", _number(sum(sills) + noise)),
    ]
    if radial := [leaf for leaf in covariance.leaves() if isinstance(leaf, Radial)]:
        lengths = [np.ravel(leaf.length) for leaf in radial]
        ranges = [np.ravel(leaf.length) * range_in_lengths(leaf) for leaf in radial]
        for label, terms in (("Length", lengths), ("Practical range", ranges)):
            text = " and ".join(" by ".join(map(_number, axes)) for axes in terms)
            facts.append((label, f"{text} ({unit})" if unit else text))
    return facts


def _sill(term: Covariance) -> float:
    """Return the variance, or infinity where it differs from place to place or is unknown."""
    if isinstance(term, Sum | Product):
        sills = [_sill(part) for part in term.parts]
        return sum(sills) if isinstance(term, Sum) else math.prod(sills)
    return term.variance if isinstance(term, Radial | Periodic) else math.inf


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "none"
    return f"{float(f'{value:.4g}'):.10g}"
