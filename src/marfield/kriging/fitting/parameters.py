"""A covariance's free parameters as a vector without units or constraints."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance
from marfield.covariance.families import DampedSinusoid
from marfield.covariance.fractional import DifferencedNoise, FractionalNoise

_MOST_STRETCH = np.log(30.0) / 2  # Along each of the two components of an anisotropy.
_PLAIN_BOUNDS = {"smoothness": (0.05, 8.0), "alpha": (0.02, 200.0), "width": (0.1, 20.0)}


@dataclass(frozen=True)
class Scales:
    """What the data say of sensible values."""

    spacing: float  # The distance between near data.
    sides: tuple[float, ...]  # Of the box around the data, with the last divided by `aspect`.
    aspect: float = 1.0  # See `Problem.aspect`.

    @property
    def extent(self) -> float:
        return float(np.linalg.norm(self.sides))


@dataclass(frozen=True)
class Form:
    """The covariances that differ from `template` only in their parameters.

    Matérn smoothness is part of the form, unless `any_smoothness`. Lengths per axis keep the
    first two equal if `upright`.
    """

    template: Covariance
    scales: Scales
    any_smoothness: bool = False
    upright: bool = False

    def _free(self, leaf: Covariance) -> list[str]:
        names = ["variance", "length", "period", "hurst", "alpha", "width"]
        if isinstance(leaf, FractionalNoise | DifferencedNoise):
            names.remove("length")  # It is the series' step.
        return [
            name for name in names + ["smoothness"] * self.any_smoothness if hasattr(leaf, name)
        ]

    def start(self) -> tuple[Floats, Floats, Floats]:
        """Return the template's vector, and the least and greatest that it may become."""
        rows = [
            row
            for leaf in self.template.leaves()
            for name in self._free(leaf)
            for row in self._encoded(leaf, name)
        ]
        value, low, high = np.array(rows).T
        return value.clip(low, high), low, high

    def _encoded(self, leaf: Any, name: str) -> Iterator[tuple[float, float, float]]:
        value, scales = getattr(leaf, name), self.scales
        if name == "hurst":
            yield logit(value), logit(0.01), logit(0.99)
        elif name == "variance":
            # Wide, since that of a factor or of a Brownian term is not the data's.
            yield np.log(value), np.log(value) - 25, np.log(value) + 14
        elif name == "period":
            # The likelihood is as sharp in the period as there are cycles in the data.
            cycles = self._cycles(leaf)
            yield 0.0, -np.log(4) * cycles, np.log(4) * cycles
        elif name == "length":
            low, high = np.log(scales.spacing / 5), np.log(scales.extent * 50)
            logs = np.log(np.ravel(value))
            if logs.size == 1:
                yield logs[0], low, high
                return
            # Unlike an angle, these two components pass smoothly through isotropy.
            yield logs[:2].mean(), low, high
            stretch, turn = (logs[0] - logs[1]) / 2, np.radians(2 * leaf.angle)
            # Axes may be in different units, which only the sides of the box reveal.
            limit = _MOST_STRETCH + max(abs(np.log(scales.sides[0] / scales.sides[1])) / 2 - 0.5, 0)
            if not self.upright:
                yield stretch * np.cos(turn), -limit, limit
                yield stretch * np.sin(turn), -_MOST_STRETCH, _MOST_STRETCH
            sides = [*scales.sides[:-1], scales.sides[-1] * scales.aspect]
            for log, side in zip(logs[2:], sides[len(sides) + 2 - logs.size :], strict=True):
                yield log, np.log(side / 1e7), np.log(side * 50)
        else:
            yield np.log(value), np.log(_PLAIN_BOUNDS[name][0]), np.log(_PLAIN_BOUNDS[name][1])

    def _cycles(self, leaf: Any) -> float:
        coherent = self.scales.extent if not hasattr(leaf, "length") else np.max(leaf.length)
        return float(max(min(coherent, self.scales.extent) / leaf.period, 1.0))

    def covariance(self, vector: Floats) -> Covariance:
        entries = iter(vector.tolist())

        def decoded(leaf: Any) -> Covariance:
            values: dict[str, Any] = {}
            for name in self._free(leaf):
                entry = next(entries)
                if name == "hurst":
                    values[name] = expit(entry)
                elif name == "period":
                    values[name] = leaf.period * np.exp(entry / self._cycles(leaf))
                elif name == "length" and isinstance(leaf.length, tuple):
                    cos, sin = (0.0, 0.0) if self.upright else (next(entries), next(entries))
                    stretch, rest = np.hypot(cos, sin), [next(entries) for _ in leaf.length[2:]]
                    values[name] = tuple(np.exp([entry + stretch, entry - stretch, *rest]))
                    values["angle"] = np.degrees(np.arctan2(sin, cos)) / 2
                else:
                    values[name] = np.exp(entry)
            if isinstance(leaf, DampedSinusoid):
                shortest = 2 * np.pi * np.ravel(values["length"])[0]
                shortest /= np.tan(np.pi / (2 * len(self.scales.sides)))
                values["period"] = max(values["period"], shortest)
            changed: Covariance = replace(leaf, **values)
            return changed

        return self.template.map_leaves(decoded)
