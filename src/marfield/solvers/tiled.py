"""Kriging in overlapping trees: one for each tile, with a graded halo of the data around it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.threads import run_all, worker_count
from marfield.domain.dissection import Thickness
from marfield.domain.levels import scattered_levels
from marfield.domain.sites import Geometry
from marfield.domain.tiles import (
    Grading,
    Halo,
    bounds,
    find_gaps,
    split_into_tiles,
    stand_in_spacing,
)
from marfield.solvers.interface import Design, Moments, Prior
from marfield.solvers.tree import TreeSolver

_LATTICE_GRAIN = 32  # Cells. Tiles that are cut at its multiples repeat more of their nodes.
_HALO_PRECISION = 0.75  # As a share of the tolerance.
_OCTAVES = 30  # Of distances, at which the covariance is probed.
_COARSE = 4  # In typical spacings.


def _ranked(geometry: Geometry, chosen: Ints) -> Floats:
    """Return the spacing of the chosen sites among themselves."""
    lattice = geometry.sites.lattice
    if lattice is None or geometry.steps is None:
        return scattered_levels(geometry.coords.take(chosen, axis=0)).spacing
    return stand_in_spacing(lattice.cells, geometry.spacing, chosen, geometry.steps)


def graded(
    geometry: Geometry, census: tuple[Floats, Ints], prior: Prior, lines: float, tolerance: float
) -> Grading:
    """Grade a census of spacings by the covariance, as it is between the outermost sites."""
    coords, points = geometry.coords, geometry.sites.points
    ends = np.array([coords.argmin(axis=0), coords.argmax(axis=0)])
    lengths = np.linalg.norm(coords[ends[1]] - coords[ends[0]], axis=1)
    start, stop = points[ends[:, lengths.argmax()]]
    shares = 2.0 ** (np.arange(-_OCTAVES * 4, 1) / 4)
    matrix = prior.covariance(start + np.append(0.0, shares)[:, None] * (stop - start))
    # The error in a midpoint's value, when it is taken for the mean of the two ends.
    sill, middle, end = matrix.diagonal(), np.arange(1, shares.size - 3), np.arange(5, len(matrix))
    bend = sill[middle] + (sill[0] + sill[end]) / 4 + matrix[0, end] / 2
    bend -= matrix[0, middle] + matrix[middle, end]
    distance = shares * lengths.max()
    rising = np.maximum.accumulate(bend.clip(0))
    falling = np.maximum.accumulate(np.abs(matrix[0, :0:-1]) / sill.max())[::-1]
    return Grading.of(
        *census,
        float(np.median(prior.noise)),
        lambda h: np.interp(h, distance[:-4], rising),
        lambda h: np.interp(h, distance, falling),
        _HALO_PRECISION * tolerance,
        max(lines / 2.5, 1.0),
    )


class Patch(NamedTuple):
    """A tile with its halo."""

    sites: Ints
    geometry: Geometry
    observed: Ints  # Among the patch's sites.
    data: Ints  # The same, among all data.
    turn: Ints  # For each site: -1 if its tile comes earlier, 0 if it is this one, or 1.


class Tiles:
    """Some or all sites of a design, shared among tiles that can be solved one by one.

    `side` is 0 for the sites to share out. The rest only serve as halo, and are -1 or 1 as they
    come before or after in the likelihood. `spacing` is that of each datum, among all data.
    """

    def __init__(
        self,
        design: Design,
        geometry: Geometry,
        side: Ints,
        spacing: Floats,
        grading: Grading,
        thickness: Thickness,
        tile_size: int,
        refined: bool,
    ) -> None:
        self._design, self._geometry, self._grading = design, geometry, grading
        self._thickness, self._refined = thickness, refined
        coords, own = geometry.coords, np.flatnonzero(side == 0)
        grain = None if geometry.steps is None else _LATTICE_GRAIN * geometry.steps
        parts = split_into_tiles(coords.take(own, axis=0), tile_size, grain)
        self.members = [own[part] for part in parts]
        self.boxes = [bounds(coords.take(tile, axis=0)) for tile in self.members]
        self.owner = side * len(parts)
        for index, tile in enumerate(self.members):
            self.owner[tile] = index
        self._datum = np.full(len(design.sites), -1)
        self._datum[design.observed] = np.arange(design.observed.size)
        # A lattice needs its unobserved cells too, to keep its cuts whole.
        self._spacing = np.zeros(len(coords)) if geometry.steps is None else geometry.spacing.copy()
        self._spacing[design.observed] = np.maximum(spacing, grading.typical)
        self._halo = Halo(coords, grading.reach_of(self._spacing))

    def __len__(self) -> int:
        return len(self.members)

    def patch(self, index: int, extra: Ints | None = None) -> Patch:
        box, own, coords = self.boxes[index], self.members[index], self._geometry.coords
        near = self._halo.around(*box)
        gaps = find_gaps(
            coords.take(own[self._design.wanted[own] & (self._datum[own] < 0)], axis=0),
            coords.take(near[self._datum[near] >= 0], axis=0),
            self._grading.typical,
        )
        near = near[(self.owner[near] != index) & (self._spacing[near] > 0)]
        near = near[
            self._grading.informs(coords.take(near, axis=0), self._spacing[near], box, gaps)
        ]
        sites = np.sort(np.concatenate([own, near, near[:0] if extra is None else extra]))
        sites = sites[np.diff(sites, prepend=-1) > 0]
        observed = np.flatnonzero(self._datum[sites] >= 0)
        return Patch(
            sites,
            self._geometry.take(sites),
            observed,
            self._datum[sites[observed]],
            np.sign(self.owner[sites] - index),
        )

    def solver(self, geometry: Geometry, observed: Ints, prior: Prior, workers: int) -> TreeSolver:
        return TreeSolver(
            geometry, observed, self._thickness, prior.covariance, self._refined, workers
        )

    def sweep(
        self,
        prior: Prior,
        columns: Floats,
        workers: int | None,
        *,
        likelihood: bool,
        predict: bool,
        progress: Callable[[float], None] | None = None,
    ) -> Moments:
        """Solve every tile. The likelihood is that of their data, given the earlier ones."""
        size = len(self._design.sites) if predict else 0
        means, variances = np.zeros((size, columns.shape[1])), np.zeros(size)
        threads = max(worker_count(workers) // len(self), 1)
        finished = []

        def solve_tile(index: int) -> tuple[Floats, float]:
            own = self.members[index]
            weigh = likelihood and bool((self._datum[own] >= 0).any())
            estimate = predict and bool(self._design.wanted[own].any())
            found = Moments(np.zeros(2 * columns.shape[1:]), 0.0, means[:0], variances[:0])
            if weigh or estimate:
                patch = self.patch(index)
                found = self._solve(
                    patch, prior.of(patch.data), columns[patch.data], threads, weigh, estimate
                )
                if estimate:
                    sites = patch.sites[patch.turn == 0]
                    means[sites], variances[sites] = found.means, found.variances
            finished.append(index)
            if progress:
                progress(len(finished) / len(self))
            return found.gram, found.log_determinant

        grams, log_determinants = zip(*run_all(solve_tile, range(len(self)), workers), strict=True)
        return Moments(np.sum(grams, axis=0), sum(log_determinants), means, variances)

    def _solve(
        self, patch: Patch, prior: Prior, columns: Floats, workers: int, weigh: bool, estimate: bool
    ) -> Moments:
        """Return a tile's factor of the likelihood if `weigh`, and its moments if `estimate`."""
        solver = self.solver(patch.geometry, patch.observed, prior, workers)
        realized, turn = solver.realize(prior), patch.turn[patch.observed]
        gram, log_determinant = np.zeros(2 * columns.shape[1:]), 0.0
        means, variances = np.empty((0, columns.shape[1])), np.empty(0)
        if weigh:
            _, gram, log_determinant = solver.solve(
                solver.condition(realized, patch.observed[turn <= 0], prior.of(turn <= 0)),
                columns[turn <= 0],
            )
        if weigh and (turn < 0).any():
            # With the same coarse sites, the two trees err alike on the long waves.
            is_coarse = patch.geometry.spacing >= _COARSE * self._grading.typical
            earlier = np.flatnonzero((patch.turn < 0) | is_coarse)
            seen = np.searchsorted(earlier, patch.observed[turn < 0])
            halo = self.solver(patch.geometry.take(earlier), seen, prior, workers)
            known = halo.likelihood(prior.of(turn < 0), columns[turn < 0])
            gram, log_determinant = gram - known[0], log_determinant - known[1]
        if estimate:
            found = solver.estimate(solver.condition(realized, patch.observed, prior), columns)
            means, variances = found.means[patch.turn == 0], found.variances[patch.turn == 0]
        return Moments(gram, log_determinant, means, variances)


class TiledSolver:
    """The likelihood is a product over tiles, each given the halo of those before it."""

    def __init__(
        self,
        design: Design,
        geometry: Geometry,
        prior: Prior,
        thickness: Thickness,
        tile_size: int,
        tolerance: float,
        refined: bool,
        workers: int | None,
        progress: Callable[[float], None] | None,
    ) -> None:
        self._geometry, self._thickness, self._tolerance = geometry, thickness, tolerance
        self._workers, self._progress = workers, progress
        spacing, grading = self._graded(design.observed, prior)
        side = np.zeros(len(design.sites), dtype=np.int64)
        self._tiles = Tiles(design, geometry, side, spacing, grading, thickness, tile_size, refined)

    def _graded(self, sites: Ints, prior: Prior) -> tuple[Floats, Grading]:
        spacing = _ranked(self._geometry, sites)
        census, lines = np.unique(spacing, return_counts=True), self._thickness.lines
        return spacing, graded(self._geometry, census, prior, lines, self._tolerance)

    def likelihood(self, prior: Prior, columns: Floats) -> tuple[Floats, float]:
        return self._tiles.sweep(prior, columns, self._workers, likelihood=True, predict=False)[:2]

    def moments(self, prior: Prior, columns: Floats) -> Moments:
        return self._tiles.sweep(
            prior, columns, self._workers, likelihood=True, predict=True, progress=self._progress
        )

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        """Draw tile by tile, each pinned to a halo of what was drawn before."""
        tiles, coords = self._tiles, self._geometry.coords
        errors = np.zeros((len(coords), count))
        spacing, grading = self._graded(np.arange(len(coords)), replace(prior, noise=np.zeros(1)))
        drawn = Halo(coords, grading.reach_of(np.maximum(spacing, grading.typical)))
        for index, box in enumerate(tiles.boxes):
            around = drawn.around(*box)
            patch = tiles.patch(index, around[tiles.owner[around] < index])
            solver = tiles.solver(
                patch.geometry, patch.observed, prior, worker_count(self._workers)
            )
            noise = np.full(patch.sites.size, np.inf)
            noise[patch.observed] = prior.noise[patch.data]
            noise[patch.turn < 0] = 0.0
            known = np.flatnonzero(np.isfinite(noise))
            tree = solver.condition(
                solver.realize(prior.of(patch.data)), known, replace(prior, noise=noise[known])
            )
            draws = tree.solve(errors[patch.sites[known]])[0] + tree.errors(count, rng)
            errors[patch.sites[patch.turn == 0]] = draws[patch.turn == 0]
        return errors
