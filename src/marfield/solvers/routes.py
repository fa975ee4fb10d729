"""Picking the cheapest solver that keeps the accuracy promise."""

from collections.abc import Callable

import numpy as np

from marfield._core.errors import ConvergenceError
from marfield._core.memory import machine_memory
from marfield.covariance.radial import typical_metric
from marfield.domain.dissection import Thickness
from marfield.domain.sites import Geometry
from marfield.solvers.dense import dense_solver
from marfield.solvers.interface import ROUNDING_FLOOR, Design, NearlySingular, Prior, Solver
from marfield.solvers.line import LineSolver, MarkovRoute
from marfield.solvers.markov import is_markov
from marfield.solvers.pilot import Pilot, ladder
from marfield.solvers.refinement import has_fast_product
from marfield.solvers.tiled import TiledSolver
from marfield.solvers.tree import TreeSolver

EXACT_DATA = 2000  # Up to here every answer is exact.
_MOST_EXACT_PAIRS = 2e9  # Of the points under sums, which may be a million under a few data.
_LEAST_MARKOV_SITES = 1000  # Fewer are solved sooner than its kernels load.
_MOST_DENSE_DATA = 16_000
_MOST_JOINT_TARGETS = 3000  # For samples by dense algebra.
_MOST_PRODUCT_PAIRS = 5e8  # For refinement, where neither FFT nor compact support helps.
# The noise that may be added, as shares of the field's variance.
_FLOORS = (0.0, 1e-10, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_AFFORDABLE_LINES = 7  # Where noise must be added anyway, more is preferred to a thicker tree.

LARGEST_TREE = 1.6e9  # Bytes. One tree is faster than tiles for as long as it takes no more.
_LARGEST_IN_A_VOLUME = 8e9  # There a halo holds several times its tile.
_TILE_SEPARATOR = 640
_LEAST_TILE = 12_000
_PASSIVE_FROM = 3  # Targets per datum. Fewer screen as well in separators as data would.


class _TooSmooth(NearlySingular):
    """With so little noise no tree keeps the tolerance."""


def with_least_noise[Answer](
    attempt: Callable[[Prior], Answer], prior: Prior
) -> tuple[Answer, Prior]:
    """Run `attempt`, raising the least noise until the problem is no longer singular."""
    for floor in (floor for floor in _FLOORS if floor >= prior.floor):
        raised = prior.with_floor(floor)
        try:
            return attempt(raised), raised
        except NearlySingular as error:
            cause = error
        if floor >= ROUNDING_FLOOR and not isinstance(cause, _TooSmooth):
            break
    raise np.linalg.LinAlgError(
        f"{cause} Noise of {floor:g} times its variance does not mend that. "
        "Check that it is a valid covariance, or allow more noise."
    )


def choose_solver(
    design: Design,
    prior: Prior,
    tolerance: float,
    workers: int | None,
    *,
    joint: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Solver:
    """Return a solver for this design. With `joint` it must draw samples of the targets."""
    data, targets = prior.noise.size, int(design.wanted.sum())
    covariance, dimension = prior.covariance, design.sites.points.shape[1]
    is_series = dimension == 1 and not design.sums
    if is_series and len(design.sites) > _LEAST_MARKOV_SITES and is_markov(covariance):
        return MarkovRoute(design, workers)

    sources, pairs, sum_pairs = data, float(data) * targets, 0.0
    if design.sums:
        measured, wanted = design.sums
        sources = design.observed.size + measured.nnz
        sum_pairs = float(measured.nnz) * (sources + targets + wanted.nnz)
        sum_pairs += np.sum(np.diff(wanted.indptr) ** 2.0)
        pairs += float(data) * wanted.nnz + sum_pairs
        targets += wanted.shape[0]
    dense_work = data**2 * (data / 2 + targets) + 200.0 * pairs
    if data > _MOST_DENSE_DATA or (joint and targets > _MOST_JOINT_TARGETS):
        dense_work = np.inf
    elif data <= EXACT_DATA and sum_pairs <= _MOST_EXACT_PAIRS:
        return dense_solver(design, workers)
    if is_series and not covariance.screens:
        is_small = dense_work < 3e10
        return dense_solver(design, workers) if is_small else LineSolver(design, tolerance, workers)

    geometry = Geometry.of(design.sites, typical_metric(covariance, dimension))
    refined = not covariance.screens and (
        covariance.support < np.inf
        or has_fast_product(covariance, geometry)
        or sources * len(design.sites) < _MOST_PRODUCT_PAIRS
    )
    if targets > _PASSIVE_FROM * data and not (joint or refined or design.sums or dimension == 1):
        geometry = geometry.with_passive(design.observed, workers)
    thickness = thinnest(design, geometry, prior, tolerance, refined, workers, dense_work)
    if thickness is None:
        return dense_solver(design, workers)
    separator = _separator(design, geometry, thickness)
    # Nodes on a lattice share their prior matrices.
    per_site = thickness.lines * (1600 if geometry.steps is None else 1000)
    memory = per_site * geometry.effective_count + 150 * separator**2
    largest = LARGEST_TREE
    if design.dimension > 2:
        largest = max(largest, min(_LARGEST_IN_A_VOLUME, machine_memory() / 2))
    if memory > largest and len(design.sites) > 4 * _LEAST_TILE and not design.sums:
        shrink = (_TILE_SEPARATOR / separator) ** 2
        size = max(int(len(design.sites) * shrink), _LEAST_TILE)
        return TiledSolver(
            design, geometry, prior, thickness, size, tolerance, refined, workers, progress
        )
    return TreeSolver(
        geometry, design.observed, thickness, covariance, refined, workers, design.sums
    )


def thinnest(
    design: Design,
    geometry: Geometry,
    prior: Prior,
    tolerance: float,
    refined: bool,
    workers: int | None,
    work_limit: float = np.inf,
) -> Thickness | None:
    """Return the first thickness that passes its trials, or None once a tree costs too much."""
    pilot = Pilot(design, geometry, prior, tolerance, refined, workers)
    rungs, skip_to = list(ladder(geometry)), 0.0
    if design.dimension > 1 and tolerance < 0.1:
        del rungs[0]  # It would all but surely fail.
    if prior.floor > 0 and work_limit == np.inf:
        rungs = [thickness for thickness in rungs if thickness.lines <= _AFFORDABLE_LINES]
    for thickness in rungs:
        work = 30 * _separator(design, geometry, thickness) ** 3
        work += 2e5 * (thickness.lines**2 * geometry.effective_count + len(design.sites))
        if work * (3 if refined else 1) + 1e10 > work_limit:
            return None
        if thickness.lines < skip_to and thickness is not rungs[-1]:
            continue
        excess = pilot.excess(thickness)
        if excess <= 1:
            return thickness
        skip_to = thickness.lines * min(excess, 1000) ** 0.2
    if work_limit < np.inf:
        return None
    if prior.floor > 0 or prior.noise.min() == 0:
        raise _TooSmooth(f"No tree keeps the tolerance for {prior.covariance!r}.")
    raise ConvergenceError(
        f"No tree keeps the tolerance {tolerance:g} for {prior.covariance!r} at these points. "
        "Allow more noise or a larger tolerance, or use a rougher covariance."
    )


def _separator(design: Design, geometry: Geometry, thickness: Thickness) -> float:
    """Estimate the size of the top separator. Sites on the sphere do not fill their box."""
    as_for_a_cube = geometry.effective_count ** (1 - 1 / design.dimension)
    return float(thickness.lines * min(geometry.cross_section, as_for_a_cube))
