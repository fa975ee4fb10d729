"""Choosing how thick the separators must be, by trials against dense algebra.

A trial takes a window of the real sites, with a thinned view of the rest, and draws data for it
from the model. Thicknesses are tried from thin to thick until its errors leave a safe margin.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.threads import run_all
from marfield.domain.dissection import Thickness
from marfield.domain.sites import Geometry
from marfield.solvers.dense import dense_solver
from marfield.solvers.interface import Design, Prior, Sums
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
        observed, rng = _data_sites(self._design), np.random.default_rng(0)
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


def _data_sites(design: Design) -> Ints:
    """Return the site of each datum, or one of a sum's."""
    if design.sums is None:
        return design.observed
    measured = design.sums.measured
    return np.append(design.observed, measured.indices[measured.indptr[:-1]])


def _within(weights: Any, window: Ints) -> tuple[Any, Ints]:
    """Move each sum's weight to its sites in a window. Return those that have any, and which."""
    part = weights[:, window]
    left = abs(part).sum(axis=1)
    rows = np.flatnonzero(left)
    if rows.size > window.size:
        rows = np.sort(rows[np.argsort(-left[rows], kind="stable")[: window.size]])
    return (part[rows] * (abs(weights[rows]).sum(axis=1) / left[rows])[:, None]).tocsr(), rows


class _Trial:
    def __init__(
        self, design: Design, whole: Geometry, prior: Prior, centre: int, size: int
    ) -> None:
        # More than half the window is at full density, and the rest thins out with distance.
        squares, rng = whole.squared_distances(centre), np.random.default_rng(centre)
        remoteness = squares / whole.spacing
        if whole.passive is not None:
            remoteness[whole.passive] = np.inf
        window = np.argpartition(remoteness, min(size, remoteness.size - 1))[:size]
        data_sites = _data_sites(design)
        nearest = data_sites[remoteness[data_sites].argmin()]
        window = np.append(window[remoteness[window] < np.inf], nearest)
        if whole.passive is not None:
            core = np.flatnonzero(whole.passive & (squares <= np.median(squares[window])))
            window = np.append(window, rng.permutation(core)[: size // 3])
        window = np.unique(window)
        is_seen = (rng.random(window.size) > _HIDDEN) | (window == nearest)
        datum, after = (np.searchsorted(design.observed, window + step) for step in (0, 1))
        self._observed = np.flatnonzero(is_seen & (after > datum))
        data, self._sums = datum[self._observed], None
        if design.sums:
            measured, rows = _within(design.sums.measured, window)
            data = np.append(data, design.observed.size + rows)
            self._sums = Sums(measured, _within(design.sums.wanted, window)[0])
        self._geometry, self._prior = whole.take(window), prior.of(data)

        everywhere = np.ones(window.size, dtype=np.bool_)
        part = Design(
            self._geometry.sites, self._observed, everywhere, design.dimension, self._sums
        )
        dense = dense_solver(part, 1)
        root = dense.root(self._prior)
        self._draws = root @ rng.standard_normal((len(root), _DRAWS))
        self._exact = dense.moments_from(root, self._prior, self._draws)

    def errors(self, thickness: Thickness) -> Floats:
        covariance, sums = self._prior.covariance, self._sums
        solver = TreeSolver(self._geometry, self._observed, thickness, covariance, False, 1, sums)
        exact, found = self._exact, solver.moments(self._prior, self._draws)
        passive = self._geometry.passive
        floor = _STD_FLOOR**2 * self._prior.scale
        std = np.sqrt(np.maximum(exact.variances, floor))
        of_mean = np.abs(found.means - exact.means) / std[:, None]
        of_std = np.abs(np.sqrt(np.maximum(found.variances, floor)) / std - 1)
        of_misfit = np.trace(found.gram - exact.gram) / _DRAWS
        of_likelihood = abs(of_misfit + found.log_determinant - exact.log_determinant) / 2

        def rms(errors: Floats) -> float:
            """Of the sites, or of the sums or the passive sites if theirs is larger."""
            parts = np.split(errors, [len(self._geometry.sites)])
            parts.append(errors[:0] if passive is None else errors[passive])
            return max(float(np.sqrt(np.mean(part**2))) for part in parts if part.size)

        return np.array(
            [
                rms(of_mean),
                of_mean.max(),
                rms(of_std),
                of_std.max(),
                of_likelihood / max(self._prior.noise.size, 500),
            ]
        )
