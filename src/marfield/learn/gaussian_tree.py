"""Gaussian trees with a scalar at each node, and their fit by EM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints
from marfield.learn.counts import distances_from
from marfield.learn.gaussian import GaussianModel
from marfield.learn.model import LearnedTree
from marfield.learn.moments import Moments
from marfield.learn.row_sweeps import Chain, sweep
from marfield.learn.shapes import upward
from marfield.tree.discrete import em_steps
from marfield.tree.model import TreeModel

STRONGEST = 1 - 1e-12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianTree(GaussianModel, LearnedTree):
    """A Gaussian Markov tree. The weight of an edge is the correlation of its ends.

    Attributes
    ----------
    mean, scale : (p,) floats
        The columns' means and standard deviations. Hidden nodes have 0 and 1.
    correlation : (nodes,) floats
        Each node's correlation with its parent; zero at the root.
    """

    correlation: Floats

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.correlation.shape != self.parent.shape or not np.all(
            np.abs(self.correlation) <= STRONGEST * (self.parent >= 0)
        ):
            raise ValueError("Each node needs a correlation between -1 and 1, and the root zero.")

    @classmethod
    def of(cls, parent: ArrayLike, correlation: ArrayLike, columns: int) -> GaussianTree:
        """Make a tree of standard normal nodes, of which the first so many are its columns."""
        links = np.array(parent)
        return cls(
            columns=tuple(range(columns)),
            mean=np.zeros(columns),
            scale=np.ones(columns),
            parent=links,
            correlation=np.where(links < 0, 0.0, correlation),
        )

    @property
    def parameter_count(self) -> int:
        return 2 * len(self.columns) + self.parent.size - 1

    @property
    def distances(self) -> Floats:
        return distances_from(self.correlation) * (self.parent >= 0)

    @cached_property
    def model(self) -> TreeModel:
        """The tree for `marfield.condition`. Its field is the columns less their `mean`."""
        return self._tree_model(np.append(self.scale, np.ones(self.hidden_count)))

    def _tree_model(self, scale: Floats) -> TreeModel:
        A = self.correlation * scale / scale[self.parent]
        Q = (1 - self.correlation**2) * scale**2
        return TreeModel.from_dynamics(self.parent, A, Q, field=np.arange(len(self.columns)))

    def _strengths(self) -> Floats:
        return self.correlation

    def _covariance(self) -> Floats:
        return self._tree_model(np.ones(self.parent.size)).covariance()

    def _draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self._tree_model(np.ones(self.parent.size)).sample(count, rng)

    def _chain(self) -> Chain:
        ones = np.ones(len(self.columns))
        return Chain(upward(self.parent), self.parent, self.correlation, 0 * ones, ones)

    def _score(self, rows: Floats, workers: int | None) -> Floats:
        return sweep(self._chain(), rows.T, workers, down=False).log_density

    def _estimate(self, rows: Floats, hidden: bool, workers: int | None) -> tuple[Floats, Floats]:
        size = len(self.columns)
        moments = sweep(self._chain(), rows.T, workers, keep=True).moments
        mean, variance = moments[:, size:] if hidden else moments[:, :size]
        return mean.T, variance.T


class TreeFit:
    """EM for the correlations on a given tree, and with gaps, the means and scales too."""

    def __init__(
        self,
        moments: Moments,
        parent: Ints,
        correlation: Floats,
        workers: int | None,
        strongest: float = STRONGEST,
    ) -> None:
        self._moments, self._workers, self._strongest = moments, workers, strongest
        self._order, self._parent = upward(parent), parent
        self._size = len(moments.names)
        # One vector, so that it can be extrapolated: atanh(rho), the shifts, log(stretch).
        rho = np.where(parent < 0, 0.0, correlation.clip(-strongest, strongest))
        self._point = np.concatenate([np.arctanh(rho), np.zeros(2 * self._size)])

    def tree(self) -> GaussianTree:
        chain, moments = self._chain(self._point), self._moments
        return GaussianTree(
            columns=moments.names,
            mean=moments.mean + moments.scale * chain.shift,
            scale=moments.scale * chain.stretch,
            parent=self._parent,
            correlation=chain.rho,
        )

    def score(self) -> float:
        """Return the mean log-density of the standardised samples."""
        swept = sweep(self._chain(self._point), self._moments.stand_ins, self._workers, down=False)
        return float(swept.log_density.mean())

    def advance(self) -> float:
        """Take a plain step, and return the score before it."""
        self._point, score = self._step(self._point)
        return score

    def converge(self, tolerance: float, max_iterations: int) -> TreeFit:
        """Stop when a cycle of steps adds less than `tolerance` to the score of each column."""
        before = -np.inf
        for _, score in zip(em_steps(tolerance, max_iterations), self.cycles(), strict=True):
            if score - before <= tolerance * self._size:
                break
            before = score
        return self

    def cycles(self) -> Iterator[float]:
        """Yield scores that never fall, by SQUAREM (Varadhan & Roland 2008): two steps, a leap."""
        reach = 4.0
        while True:
            start = self._point
            once, score = self._step(start)
            yield score
            self._point, score = self._step(once)
            slope, bend = once - start, self._point - 2 * once + start
            leap = min(reach, float(np.linalg.norm(slope) / (np.linalg.norm(bend) + 1e-300)))
            if leap > 1:
                landed, trial = self._step(start + 2 * leap * slope + leap**2 * bend)
                if trial >= score:
                    self._point, reach = landed, max(reach, 2 * leap)
                else:
                    reach = max(2.0, leap / 2)

    def _chain(self, point: Floats) -> Chain:
        rho = np.tanh(point[: self._parent.size]).clip(-self._strongest, self._strongest)
        shift, log_stretch = point[self._parent.size :].reshape(2, -1)
        return Chain(self._order, self._parent, rho, shift, np.exp(log_stretch.clip(-20, 20)))

    def _step(self, point: Floats) -> tuple[Floats, float]:
        """Return where EM goes from a point, and the score at that point."""
        chain, size, above = self._chain(point), self._size, self._parent
        swept = sweep(chain, self._moments.stand_ins, self._workers)
        mean, square, cross = swept.sums / swept.log_density.size
        mean *= self._moments.has_gaps  # Otherwise it is zero, but not in the stand-ins.
        spread = np.sqrt(square - mean**2)
        rho = (above >= 0) * (cross - mean * mean[above]) / (spread * spread[above])
        parts = [
            np.arctanh(rho.clip(-self._strongest, self._strongest)),
            chain.shift + chain.stretch * mean[:size],
            np.log(chain.stretch * spread[:size]),
        ]
        return np.concatenate(parts), float(swept.log_density.mean())
