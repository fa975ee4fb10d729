"""Fractal (1/f) priors, after Chou, Willsky and Benveniste (1994)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from marfield._core.arrays import Floats
from marfield.covariance.base import positive
from marfield.priors.builder import Builder, checked_shape, depth_of
from marfield.tree.layout import Blocks
from marfield.tree.model import TreeModel, whole_number


@dataclass(frozen=True, kw_only=True)
class Fractal:
    """A prior for rough fields: ``x(s) = x(parent) + gain * 2^((1 - mu) m / 2) w`` at scale m.

    Call it on a shape, of any size and dimension, for a `TreeModel` whose field lists the cells
    in C order. Each node halves every axis of its parent's block.

    Parameters
    ----------
    gain : float
        In data units.
    mu : float
        The spectrum of a profile falls like ``1 / f^mu``. The Hurst exponent is ``(mu - 1) / 2``.
    root_variance : float
        The variance of the field's overall level, whose mean is zero.
    depth : int, optional
        The scale m of single cells. By default the root is scale 0, so that the same parameters
        give less detail per cell on a larger raster.

    Examples
    --------
    >>> import marfield as mf
    >>> mf.Fractal(gain=2.0, mu=2.0, root_variance=1.0)(3).covariance()
    array([[4., 3., 1.],
           [3., 4., 1.],
           [1., 1., 4.]])
    """

    gain: float = 1.0
    mu: float = 2.0
    root_variance: float = 100.0
    depth: int | None = None

    def __post_init__(self) -> None:
        positive("gain", self.gain)
        if not 0 <= self.root_variance < np.inf:
            raise ValueError(f"root_variance must not be negative; got {self.root_variance}.")
        if not -10 <= self.mu <= 10:
            raise ValueError(f"mu must lie between -10 and 10; got {self.mu}.")
        if self.depth is not None and self.depth not in range(64):
            raise ValueError(f"depth must be a whole number from 0 to 63; got {self.depth}.")

    @property
    def hurst(self) -> float:
        return (self.mu - 1) / 2

    def __call__(self, shape: int | Sequence[int], components: int = 1) -> TreeModel:
        """Make the model. A cell may hold several independent `components`, as a last axis."""
        whole_number("components", components)
        sides = checked_shape(shape, 400 * components**2)
        levels = depth_of(max(sides))
        root, *steps = self._gains(levels, components)
        builder, kept = Builder(), np.arange(components)
        nodes = builder.add([-1], [], root[None]).reshape([1] * len(sides))
        for below, gains in zip(range(levels - 1, -1, -1), steps, strict=True):
            for axis, side in enumerate(sides):
                nodes = nodes.take(np.arange(((side - 1) >> below) + 1) // 2, axis=axis)
            nodes = builder.add(nodes, kept, gains[None]).reshape(nodes.shape)
        return builder.model(nodes.repeat(components), np.tile(kept, nodes.size))

    def on_tree_of(self, model: TreeModel) -> TreeModel:
        """Give these parameters to another `Fractal`'s model, without laying its tree out anew."""
        dynamics, components = model.dynamics, int(model.dynamics.layout.own_start[1])
        levels = dynamics.matrices.entries.size // (2 * components**2)
        entries = np.concatenate([gain.ravel() for gain in self._gains(levels, components)])
        if entries.size != dynamics.matrices.entries.size:
            raise ValueError("That model was not made by a Fractal.")
        matrices = Blocks(entries, dynamics.matrices.start)
        return replace(model, dynamics=replace(dynamics, matrices=matrices))

    def _gains(self, levels: int, components: int) -> list[Floats]:
        finest = levels if self.depth is None else self.depth
        scales = np.arange(finest - levels, finest) + 1
        unit = np.eye(components)
        steps = self.gain * 2.0 ** ((1 - self.mu) * scales / 2)
        return [np.sqrt(self.root_variance) * unit, *(np.hstack([b * unit, unit]) for b in steps)]
