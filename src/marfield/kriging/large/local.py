"""Solving one part, from its neighbours' data and the pyramid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from marfield._core.arrays import Bools, Floats, Ints
from marfield.domain.dissection import Thickness
from marfield.domain.sites import Geometry
from marfield.domain.tiles import bounds, squared_gaps
from marfield.kriging.estimate import Estimate
from marfield.kriging.large.job import Share, Solved, no_samples
from marfield.kriging.large.parts import Cells, Data, Piece, Places
from marfield.kriging.large.plan import Field, Plan
from marfield.kriging.large.pyramid import spacing_in_part
from marfield.kriging.predict import estimated
from marfield.kriging.problem import Problem
from marfield.kriging.system import System
from marfield.solvers.dense import DenseSolver
from marfield.solvers.interface import Moments, Prior
from marfield.solvers.routes import thinnest, with_least_noise
from marfield.solvers.tiled import Tiles

_TILE_SEPARATOR, _TILE_SITES = 384, (4096, 16384)


def tile_size(thickness: Thickness, dimension: int) -> int:
    """Return the most sites of a tile, so that its memory hardly depends on the model."""
    sites = (_TILE_SEPARATOR / thickness.lines) ** (dimension / (dimension - 1))
    return int(np.clip(2 ** int(np.log2(sites)), *_TILE_SITES))


def pilot(field: Field, part: int, piece: Piece) -> tuple[Thickness | None, float]:
    """Return the thickness that one part needs, and the least noise as a share of the variance."""
    data, targets = field.job.ground.unpack(part, piece)
    problem, geometry, _ = field.chart.problem(data, targets, field.chart.filler(part))
    with field.job.about(field.layer):
        system = field.system(problem, data, np.empty((data.values.size, 0)))
        tolerance, refined = field.job.method.tolerance, _is_refined(system.prior)
        thickness, prior = with_least_noise(
            lambda prior: thinnest(system.design, geometry, prior, tolerance, refined, 1),
            system.prior,
        )
    return thickness, prior.floor


def _is_refined(prior: Prior) -> bool:
    """Only compact support makes exact products cheap on a patch."""
    return not prior.covariance.screens and prior.covariance.support < np.inf


def solve_part(plan: Plan, part: int, near: Sequence[int], *pieces: Piece) -> Solved:
    """Return a part's maps, given the pieces of those `near` it."""
    job, area = plan.field.job, _Area.of(plan, part, near, pieces)
    targets = area.targets
    if job.max_distance is not None:
        targets = targets[_within(plan, targets, [*area.around.values()], job.max_distance)]
    with job.about(plan.field.layer):
        posed = area.posed(targets)
        moments, prior = posed.solved(likelihood=False)
        trend, site = plan.trend, posed.problem.target_site
        basis, no_more = trend.at_targets(posed.problem), np.zeros_like(trend.weights)
        found = estimated(posed.system, prior, moments, site, basis, trend.root, no_more)
    plain = Estimate(
        mean=basis @ trend.weights + found.residual,
        std=np.sqrt(found.variance),
        predictive_std=np.sqrt(found.variance + plan.prior.noise[0]),
        informed=found.informed,
        draw=no_samples,
    )
    return Solved(_arranged(plan, part, plain, area.around[part], targets))


def weigh_part(plan: Plan, part: int, near: Sequence[int], *pieces: Piece) -> Share:
    """Return the likelihood of a part's data, given those of the parts before it."""
    area = _Area.of(plan, part, near, pieces)
    with plan.field.job.about(plan.field.layer):
        posed = area.posed(area.targets[:0])
        # A place that several parts share, such as a pole, counts in the first of them.
        posed.side[posed.problem.datum_site[posed.datum_side < 0]] = -1
        mine = np.flatnonzero(posed.side[posed.problem.datum_site] == 0)
        if not mine.size:
            return Share(np.zeros(2 * posed.system.columns.shape[1:]), 0.0)
        moments, problem = posed.solved(likelihood=True)[0], posed.problem.with_data(mine)
        own = plan.field.system(problem, posed.data.take(mine), plan.trend.columns(problem))
    normaliser = own.log_normaliser + own.intrinsic * np.log(2 * np.pi)
    return Share(moments.gram + own.scatter, moments.log_determinant + normaliser)


class _Area(NamedTuple):
    """A part's targets, and the data of it and its neighbours."""

    plan: Plan
    part: int
    targets: Places
    around: dict[int, Data]

    @classmethod
    def of(cls, plan: Plan, part: int, near: Sequence[int], pieces: Sequence[Piece]) -> _Area:
        unpacked = dict(
            zip(near, map(plan.field.job.ground.unpack, near, pieces, strict=True), strict=True)
        )
        return cls(plan, part, unpacked[part][1], {i: data for i, (data, _) in unpacked.items()})

    def posed(self, targets: Places) -> _Posed:
        plan, part, field, chart = self.plan, self.part, self.plan.field, self.plan.field.chart
        places = np.concatenate([self.around[part].places, targets, chart.filler(part)])
        data, spacing, datum_side = _informing(
            plan, part, bounds(chart.coords(places)), self.around
        )
        skeleton = chart.skeleton(part, plan.grading)
        problem, geometry, (inside, _) = field.problem(data, targets, places, skeleton)
        system = field.system(problem, data, plan.trend.columns(problem))
        side, by_site = np.ones(len(problem.sites), dtype=np.int64), np.zeros(len(problem.sites))
        side[problem.datum_site], by_site[problem.datum_site] = datum_side, spacing
        side[inside] = 0
        spacing = by_site[system.design.observed]
        return _Posed(plan, data, datum_side, problem, system, geometry, side, spacing)


class _Posed(NamedTuple):
    """A part with its halo. `side` and `spacing` are as `Tiles` takes them."""

    plan: Plan
    data: Data
    datum_side: Ints
    problem: Problem
    system: System
    geometry: Geometry
    side: Ints
    spacing: Floats

    def solved(self, *, likelihood: bool) -> tuple[Moments, Prior]:
        design, columns, thickness = self.system.design, self.system.columns, self.plan.thickness

        def solve(prior: Prior) -> Moments:
            if thickness is None:
                return DenseSolver(design, 1).moments(prior, columns)
            size, refined = tile_size(thickness, design.dimension), _is_refined(prior)
            halo = self.side, self.spacing, self.plan.grading
            tiles = Tiles(design, self.geometry, *halo, thickness, size, refined)
            return tiles.sweep(prior, columns, 1, likelihood=likelihood, predict=not likelihood)

        return with_least_noise(solve, replace(self.plan.prior, noise=self.system.prior.noise))


def _informing(
    plan: Plan, part: int, box: tuple[Floats, Floats], around: dict[int, Data]
) -> tuple[Data, Floats, Ints]:
    """Return the data that reach a part's box, their spacing, and on which side they come."""
    pyramid, chart, grading = plan.pyramid, plan.field.chart, plan.grading
    far = np.union1d(plan.far_halo.around(*box), 0)  # So that there is always a datum.
    found = [(pyramid.data.take(far), pyramid.spacing[far], np.sign(pyramid.part[far] - part))]
    for other, data in around.items():
        if not pyramid.unsent[other]:
            continue
        spacing = spacing_in_part(chart, other, data)
        reach = grading.reach_of(np.maximum(spacing, grading.typical))
        reaches = squared_gaps(chart.coords(data.places), *box) <= reach**2
        used = np.flatnonzero(reaches & (spacing <= pyramid.unsent[other]))
        found.append((data.take(used), spacing[used], np.full(used.size, np.sign(other - part))))
    several, spacings, sides = zip(*found, strict=True)
    return Data.joined(several), np.concatenate(spacings), np.concatenate(sides)


def _within(plan: Plan, targets: Places, around: list[Data], distance: float) -> Bools:
    chart = plan.field.chart
    if not len(targets):
        return np.zeros(0, dtype=np.bool_)
    there = chart.points(targets)
    points = chart.points(np.concatenate([data.places for data in (plan.pyramid.data, *around)]))
    limit = distance * (1 + 1e-9)  # A cell at exactly that distance stays, whatever the rounding.
    tree = KDTree(points[squared_gaps(points, *bounds(there)) <= limit**2], balanced_tree=False)
    return np.asarray(np.isfinite(tree.query(there, distance_upper_bound=limit)[0]))


def _arranged(
    plan: Plan, part: int, plain: Estimate, own: Data, targets: Places
) -> dict[str, NDArray[Any]]:
    job = plan.field.job
    estimate = plain.warped(job.method.warp, 1)
    if job.keep_observed:  # A datum is always among the targets.
        mean = estimate.mean.copy()
        mean[np.searchsorted(targets, own.places)] = own.values
        estimate = estimate.with_mean(mean)
    if isinstance(job.ground, Cells):
        cells, keep = job.ground.all_in(part), np.zeros(job.ground.shape_of(part), dtype=np.bool_)
        keep.flat[np.searchsorted(cells, targets)] = True
        estimate = estimate.scattered(keep)
    return estimate.maps()
