"""Choosing how thick the separators must be, by trials against dense algebra.

A trial takes a window of the real sites, with a thinned view of the rest, and draws data for it
from the model. Thicknesses are tried from thin to thick until its errors leave a safe margin.
"""

from collections.abc import Iterator

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.threads import run_all
from marfield.domain.dissection import Thickness
from marfield.domain.sites import Geometry
from marfield.solvers.dense import DenseSolver
from marfield.solvers.interface import Design, Prior
from marfield.solvers.tree import TreeSolver

_DRAWS = 8
_HIDDEN = 0.1  # The share of a window's data that become targets, so that it has small gaps.
_LEAST_WINDOW, _LARGEST_WINDOW = 1400, 8000
_STD_FLOOR = 1e-4  # Of the prior's. Errors are measured against no smaller a deviation.

# The promise at tolerance 0.05: the RMS and the worst of the mean's error, the same of the
# standard deviation's, and the likelihood's error per datum.
_PROMISE = np.array([0.05, 0.5, 0.01, 0.1, 0.002])
# The shares of it that a trial may use. A trial foretells the RMS errors well, but not the worst.
# Those take up to twice the share of the mean's RMS on a lattice, and three times among 60,000
# scattered points, so that share is kept low, and lower still as the points grow in number.
_LATTICE_SHARES = np.array([0.42, 0.9, 0.45, 0.6, 0.5])
_SCATTERED_SHARES = np.array([0.3, 0.8, 0.35, 0.5, 0.5])
_MANY_SITES = 30_000
# Refinement corrects the mean and the likelihood, but only from a fair start.
_REFINED_SHARES = np.array([4.0, 4.0, 0.35, 0.4, np.inf])

# Each slab takes in one more line of cells, or more, at every scale; last comes their number.
_SLABS = [
    (0.1, 0.1, 1),
    (0.1, 0.75, 2),
    (0.1, 1.05, 3),
    (0.75, 1.05, 4),
    (1.05, 1.05, 5),
    (1.05, 2.2, 7),
    (2.2, 2.2, 9),
    (3.1, 3.1, 13),
    (4.3, 4.3, 19),
]
_LINKS = [4, 6, 8, 10, 13, 17, 22, 30, 42, 60, 90, 140, 220]


def ladder(geometry: Geometry) -> Iterator[Thickness]:
    """Yield thicknesses from thin to thick."""
    if geometry.steps is not None:
        for below, above, lines in _SLABS:
            reach = max(2.0, 1.5 * (below + above))
            yield Thickness(0, below, above, reach, 3 * reach, max(64, 20 * lines), lines)
    else:
        for links in _LINKS:
            yield Thickness(links, 0.0, 0.0, 1.0, 4.0, max(56, 4 * links), 0.7 * links**0.55)


class Pilot:
    def __init__(
        self,
        design: Design,
        geometry: Geometry,
        prior: Prior,
        tolerance: float,
        refined: bool,
        workers: int | None,
    ) -> None:
        self._design, self._geometry, self._prior, self._workers = design, geometry, prior, workers
        shares = _REFINED_SHARES if refined else _LATTICE_SHARES
        if geometry.steps is None and not refined:
            shares = _SCATTERED_SHARES.copy()
            shares[0] *= min(_MANY_SITES / len(design.sites), 1) ** 0.13
        self._limits = shares * _PROMISE * tolerance / 0.05
        self._trials: list[_Trial] = []
        self._size = 0

    def excess(self, thickness: Thickness) -> float:
        """Return the trials' largest error as a multiple of its limit."""
        # A window that is not much larger than a node's state would flatter the tree.
        size = int(np.clip(90 * thickness.lines**2, _LEAST_WINDOW, _LARGEST_WINDOW))
        if size > 1.3 * self._size:
            self._size = size
            self._trials = run_all(
                lambda centre: _Trial(self._design, self._geometry, self._prior, centre, size),
                self._centres(),
                self._workers,
            )
        errors = run_all(lambda trial: trial.errors(thickness), self._trials, self._workers)
        return float(np.max(np.array(errors) / self._limits))

    def _centres(self) -> list[int]:
        """Return data where they are dense or precise, and where sparse or noisy, and a target."""
        observed, rng = self._design.observed, np.random.default_rng(0)
        sample = rng.choice(observed.size, min(observed.size, 200), replace=False)
        crowding = self._prior.noise[sample]
        if self._geometry.steps is None:
            crowding = (crowding + 1e-6 * self._prior.scale) * self._geometry.spacing[
                observed[sample]
            ]
        ranked = observed[sample[np.argsort(crowding, kind="stable")]]
        centres = [int(ranked[ranked.size // 20]), int(ranked[ranked.size * 4 // 5])]
        is_gap = self._design.wanted.copy()
        is_gap[observed] = False
        if self._geometry.steps is None and is_gap.any():
            centres.append(int(rng.choice(np.flatnonzero(is_gap))))
        return centres


class _Trial:
    def __init__(
        self, design: Design, whole: Geometry, prior: Prior, centre: int, size: int
    ) -> None:
        # More than half the window is at full density, and the rest thins out with distance.
        remoteness = whole.squared_distances(centre) / whole.spacing
        window = np.argpartition(remoteness, min(size, remoteness.size - 1))[:size]
        nearest = design.observed[remoteness[design.observed].argmin()]
        window = np.union1d(window, nearest)
        rng = np.random.default_rng(centre)
        datum = np.searchsorted(design.observed, window).clip(max=design.observed.size - 1)
        is_seen = (design.observed[datum] == window) & (rng.random(window.size) > _HIDDEN)
        self._observed = np.flatnonzero(is_seen | (window == nearest))
        self._geometry, self._prior = whole.take(window), prior.of(datum[self._observed])

        everywhere = np.ones(window.size, dtype=np.bool_)
        part = Design(self._geometry.sites, self._observed, everywhere, design.dimension)
        dense = DenseSolver(part, 1)
        root = dense.root(self._prior)
        self._draws = root @ rng.standard_normal((len(root), _DRAWS))
        self._exact = dense.moments_from(root, self._prior, self._draws)

    def errors(self, thickness: Thickness) -> Floats:
        covariance = self._prior.covariance
        solver = TreeSolver(self._geometry, self._observed, thickness, covariance, False, 1)
        exact, found = self._exact, solver.moments(self._prior, self._draws)
        floor = _STD_FLOOR**2 * self._prior.scale
        std = np.sqrt(np.maximum(exact.variances, floor))
        of_mean = np.abs(found.means - exact.means) / std[:, None]
        of_std = np.abs(np.sqrt(np.maximum(found.variances, floor)) / std - 1)
        of_misfit = np.trace(found.gram - exact.gram) / _DRAWS
        of_likelihood = abs(of_misfit + found.log_determinant - exact.log_determinant) / 2
        return np.array(
            [
                np.sqrt(np.mean(of_mean**2)),
                of_mean.max(),
                np.sqrt(np.mean(of_std**2)),
                of_std.max(),
                of_likelihood / max(self._observed.size, 500),
            ]
        )
