"""Kriging in overlapping trees: one for each tile, with a graded halo of the data around it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.threads import run_all, worker_count
from marfield.domain.dissection import Thickness
from marfield.domain.sites import Geometry
from marfield.domain.tiles import Halo, bounds, split_into_tiles, squared_gaps
from marfield.solvers.interface import Design, Moments, Prior
from marfield.solvers.tree import TreeSolver

_LATTICE_GRAIN = 32  # Cells. Tiles that are cut at its multiples repeat more of their nodes.
_HALO_PRECISION = 0.3  # As a share of the tolerance.


class _Patch(NamedTuple):
    """A tile with its halo."""

    sites: Ints
    geometry: Geometry
    observed: Ints  # Among the patch's sites.
    data: Ints  # The same, among all data.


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
        self._design, self._geometry, self._thickness = design, geometry, thickness
        self._refined, self._workers, self._progress = refined, workers, progress
        grain = None if geometry.steps is None else _LATTICE_GRAIN * geometry.steps
        self._tiles = split_into_tiles(geometry.coords, tile_size, grain)
        boxes = [bounds(geometry.coords.take(tile, axis=0)) for tile in self._tiles]
        self._low, self._high = np.array(boxes).transpose(1, 0, 2)
        self._owner = np.empty(len(design.sites), dtype=np.int64)
        for index, tile in enumerate(self._tiles):
            self._owner[tile] = index
        self._datum = np.full(len(design.sites), -1)
        self._datum[design.observed] = np.arange(design.observed.size)
        self._precision = _HALO_PRECISION * tolerance
        self._halo = self._halo_of(design.observed, prior, float(np.median(prior.noise)))

    def _halo_of(self, sites: Ints, prior: Prior, noise: float) -> Halo:
        """Measure the variogram from one site outwards, and grade these sites by it."""
        centre = int(sites[sites.size // 2])
        squares = self._geometry.squared_distances(centre)
        ranks = np.unique(np.geomspace(1, squares.size - 1, 200).astype(np.int64))
        others = np.argsort(squares)[ranks]
        points = self._geometry.sites.points
        sill = prior.covariance.diagonal(points[np.append(others, centre)])
        cross = prior.covariance(points[[centre]], points[others])[0]
        distance = np.sqrt(np.append(0.0, squares[others]))
        rising = np.maximum.accumulate(np.append(0.0, (sill[:-1] + sill[-1]) / 2 - cross))
        falling = np.maximum.accumulate(np.append(1.0, np.abs(cross) / sill.max())[::-1])[::-1]
        return Halo(
            self._geometry.coords.take(sites, axis=0),
            noise,
            lambda h: np.interp(h, distance, rising),
            lambda h: np.interp(h, distance, falling),
            self._precision,
            max(self._thickness.lines / 2.5, 1.0),
        )

    def _patch(self, index: int, extra: Ints | None = None) -> _Patch:
        low, high, geometry = self._low[index], self._high[index], self._geometry
        data = self._halo.around(low, high)
        far, whole = self._design.observed[data], self._tiles[index]
        if geometry.steps is not None:
            # A lattice needs its unobserved cells too, wherever it is not thinned.
            low, high = low - self._halo.least_reach, high + self._halo.least_reach
            touching = np.flatnonzero(((self._low <= high) & (self._high >= low)).all(axis=1))
            whole = np.concatenate([self._tiles[other] for other in touching])
            whole = whole[squared_gaps(geometry.coords.take(whole, axis=0), low, high) == 0]
        sites = np.sort(np.concatenate([whole, far, far[:0] if extra is None else extra]))
        sites = sites[np.diff(sites, prepend=-1) > 0]
        spacing = None
        if geometry.steps is not None:
            # Beyond that, what is left lies about as far apart as the thinning allows.
            gap = np.sqrt(squared_gaps(geometry.coords.take(sites, axis=0), low, high))
            thinned = np.zeros(sites.size)
            thinned[np.searchsorted(sites, far)] = self._halo.spacing[data]
            spacing = np.where(
                gap > 0, np.maximum(thinned, geometry.spacing[sites]), geometry.spacing[sites]
            )
        observed = np.flatnonzero(self._datum[sites] >= 0)
        return _Patch(sites, geometry.take(sites, spacing), observed, self._datum[sites[observed]])

    def _solver(
        self, geometry: Geometry, observed: Ints, prior: Prior, workers: int | None
    ) -> TreeSolver:
        return TreeSolver(
            geometry, observed, self._thickness, prior.covariance, self._refined, workers
        )

    def likelihood(self, prior: Prior, columns: Floats) -> tuple[Floats, float]:
        return self._sweep(prior, columns, predict=False)[:2]

    def moments(self, prior: Prior, columns: Floats) -> Moments:
        return self._sweep(prior, columns, predict=True)

    def _sweep(self, prior: Prior, columns: Floats, predict: bool) -> Moments:
        size = len(self._design.sites) if predict else 0
        means, variances = np.zeros((size, columns.shape[1])), np.zeros(size)
        workers = max(worker_count(self._workers) // len(self._tiles), 1)
        finished = []

        def solve_tile(index: int) -> tuple[Floats, float]:
            patch = self._patch(index)
            owner = self._owner[patch.sites]
            solver = self._solver(patch.geometry, patch.observed, prior, workers)
            realized = solver.realize(prior.of(patch.data))
            gram, log_determinant = np.zeros(2 * columns.shape[1:]), 0.0
            if (owner[patch.observed] == index).any():
                so_far = owner[patch.observed] <= index
                data = patch.data[so_far]
                _, gram, log_determinant = solver.solve(
                    solver.condition(realized, patch.observed[so_far], prior.of(data)),
                    columns[data],
                )
                earlier = np.flatnonzero(owner < index)
                datum = self._datum[patch.sites[earlier]]
                seen = np.flatnonzero(datum >= 0)
                if seen.size:
                    halo = self._solver(patch.geometry.take(earlier), seen, prior, workers)
                    known = halo.likelihood(prior.of(datum[seen]), columns[datum[seen]])
                    gram, log_determinant = gram - known[0], log_determinant - known[1]
            if predict and self._design.wanted[self._tiles[index]].any():
                tree = solver.condition(realized, patch.observed, prior.of(patch.data))
                own = np.flatnonzero(owner == index)
                means[patch.sites[own]] = solver.solve(tree, columns[patch.data])[0][own]
                variances[patch.sites[own]] = tree.variances()[own]
            finished.append(index)
            if predict and self._progress:
                self._progress(len(finished) / len(self._tiles))
            return gram, log_determinant

        grams, log_determinants = zip(
            *run_all(solve_tile, range(len(self._tiles)), self._workers), strict=True
        )
        return Moments(np.sum(grams, axis=0), sum(log_determinants), means, variances)

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        """Draw tile by tile, each pinned to a halo of what was drawn before."""
        errors = np.zeros((len(self._design.sites), count))
        drawn = self._halo_of(np.arange(len(errors)), prior, 0.0)
        for index in range(len(self._tiles)):
            around = drawn.around(self._low[index], self._high[index])
            patch = self._patch(index, around[self._owner[around] < index])
            owner = self._owner[patch.sites]
            solver = self._solver(patch.geometry, patch.observed, prior, self._workers)
            noise = np.full(owner.size, np.inf)
            noise[patch.observed] = prior.noise[patch.data]
            noise[owner < index] = 0.0
            known = np.flatnonzero(np.isfinite(noise))
            tree = solver.condition(
                solver.realize(prior.of(patch.data)), known, replace(prior, noise=noise[known])
            )
            draws = tree.solve(errors[patch.sites[known]])[0] + tree.errors(count, rng)
            errors[patch.sites[owner == index]] = draws[owner == index]
        return errors
