"""Data and targets of any support, placed on one set of sites."""

from dataclasses import replace

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.domain.grid import Grid
from marfield.domain.sites import Sites
from marfield.kriging.areas.cells import SNAP, Cells
from marfield.kriging.areas.nodes import Nodes
from marfield.kriging.problem import Problem

_LEAST_LATTICE_SHARE = 0.25  # With fewer cells in use, a lattice wastes more than it saves.


def posed(
    points: Floats,
    sums: Nodes | None,
    values: Floats,
    targets: Floats | Nodes,
    geographic: bool,
    cells: Cells | None = None,
) -> Problem:
    """Pose a problem whose `values` belong to the points, then to the sums.

    If everything lies on the centres of `cells`, the sites are a lattice.
    """
    known = points if sums is None else np.vstack([points, sums.points])
    wanted = targets.points if isinstance(targets, Nodes) else targets
    coords = np.vstack([known, wanted])
    found = None if cells is None else _on_lattice(coords, len(points) or len(known), cells)
    if found is None:
        scattered = Problem.at_points(
            coords[: len(known)], np.zeros(len(known)), coords[len(known) :], geographic
        )
        site = np.append(scattered.datum_site, scattered.target_site)
        found = scattered.sites, site, scattered.frame
    sites, site, frame = found
    datum_site, under_sums, target_site = np.split(site, [len(points), len(known)])
    none = np.empty((values.size, 0)), np.empty((len(targets), 0))
    problem = Problem(sites, datum_site, values, target_site, *none, np.arange(values.size), frame)
    if sums is not None:
        problem = replace(problem, functionals=sums.matrix(under_sums, len(sites)))
    if isinstance(targets, Nodes):
        matrix = targets.matrix(target_site, len(sites))
        problem = replace(problem, target_site=target_site[:0], target_functionals=matrix)
    return problem


def data_nodes(problem: Problem) -> Nodes:
    """Return every datum as nodes in the sites' coordinates."""
    points = problem.sites.points
    parts = [Nodes.at_points(points.take(problem.datum_site, axis=0))]
    if problem.functionals is not None:
        parts.append(Nodes.of_matrix(points, problem.functionals))
    return Nodes.joined(parts)


def _on_lattice(
    coords: Floats, central: int, cells: Cells
) -> tuple[Sites, Ints, Floats | None] | None:
    """Move `coords` that miss a cell's centre by rounding onto it. If all do, make a lattice."""
    index, _ = cells.holding(coords)
    centres = cells.centres(index)
    miss = np.abs(coords + cells.turns(coords) - centres)
    is_centred = np.asarray((miss <= SNAP / 2 * cells.steps).all(axis=1))
    np.copyto(coords, centres, where=is_centred[:, None])
    if index.shape[1] != 2 or not is_centred.all():
        return None
    low, high = (np.array([end(axis) for axis in index.T]) for end in (np.min, np.max))
    shape = high - low + 1
    if shape.prod(dtype=np.float64) * _LEAST_LATTICE_SHARE > len(coords):
        return None
    x, y = (cells.along(axis, np.arange(low[axis], high[axis] + 1))[0] for axis in range(2))
    site = (index[:, 1] - low[1]) * shape[0] + index[:, 0] - low[0]
    is_used = np.bincount(site, minlength=shape.prod()) > 0
    if is_used.mean() < _LEAST_LATTICE_SHARE or not (np.diff(y) > 0).all():
        return None
    grid = Grid((y, x), (1, 0), cells.geographic)
    if not grid.is_lattice:
        return None
    sites, frame = grid.sites(site[:central])
    return sites, site, frame
