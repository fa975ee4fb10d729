"""From a covariance to a tree model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import as_points
from marfield.covariance.base import Covariance, as_covariance, positive
from marfield.covariance.pairs import MatrixFunction
from marfield.covariance.radial import typical_metric
from marfield.domain.grid import Grid
from marfield.domain.sites import Geometry
from marfield.kriging.model import FieldModel, checked_noise
from marfield.kriging.problem import Problem
from marfield.kriging.system import System
from marfield.priors.line import realize_line
from marfield.priors.msee import realize_matrix
from marfield.solvers.interface import Prior
from marfield.solvers.routes import thinnest, with_least_noise
from marfield.solvers.tree import TreeSolver
from marfield.tree.model import TreeModel
from marfield.tree.posterior import LEAST_NOISE

_USUAL_NOISE = 1e-4  # As a share of the field's variance.


def realize(
    covariance: Covariance | MatrixFunction | ArrayLike,
    domain: Grid | tuple[int, ...] | ArrayLike | None = None,
    *,
    tolerance: float | None = None,
    noise_variance: float | None = None,
    geographic: bool = False,
    workers: int | None = None,
    max_state_dim: int | None = None,
    leaf_size: int = 4,
    method: Literal["msee", "cca"] = "msee",
    shape: tuple[int, int] | None = None,
    partition: Sequence[Any] | None = None,
) -> TreeModel:
    """Turn a covariance function on a domain, or a covariance matrix, into a tree model.

    Parameters
    ----------
    covariance : Covariance, function or (N, N) matrix
    domain : Grid, a raster's shape as a tuple, or (n, d) points
        For a function. The model's field lists the cells in C order, or the points in theirs.
    tolerance : float
        For a function, the RMS error allowed in a posterior mean, in posterior standard
        deviations; by default 0.05. For a matrix, see `marfield.priors.msee.realize_matrix`.
    noise_variance : float, optional
        For a function, the least noise with which the tolerance must hold. Precise data need a
        larger model. The default is 1e-4 of the field's variance.
    geographic : bool
        The points are (longitude, latitude) in degrees.
    max_state_dim, leaf_size, method, shape, partition
        For a matrix; see `marfield.priors.msee.realize_matrix`.

    Examples
    --------
    >>> import marfield as mf
    >>> model = mf.realize(mf.Matern(length=10.0), (40, 50))
    >>> posterior = mf.condition(model, mf.Observations([1.0], noise_variance=1.0, index=[0]))
    >>> posterior.mean[:2].round(2)
    array([0.5 , 0.45])
    """
    if not callable(covariance):
        if domain is not None:
            raise ValueError("A matrix takes no domain. Give shape= if it belongs to a raster.")
        return realize_matrix(
            np.asarray(covariance),
            max_state_dim=max_state_dim,
            tolerance=tolerance,
            leaf_size=leaf_size,
            method=method,
            shape=shape,
            partition=partition,
        )
    if domain is None:
        raise ValueError("A covariance function needs a domain: a Grid, a shape or points.")
    if (max_state_dim, leaf_size, method, shape, partition) != (None, 4, "msee", None, None):
        raise ValueError("Those options are for a matrix. Pass covariance(points) to use them.")

    if isinstance(domain, tuple) and all(isinstance(size, int | np.integer) for size in domain):
        domain = Grid.of_shape(domain)
    if isinstance(domain, Grid):
        problem = Problem.on_grid(domain, np.zeros(domain.shape))
    else:
        points = as_points(domain, "domain")
        problem = Problem.at_points(points, np.zeros(len(points)), points, geographic)
    model = FieldModel(as_covariance(covariance), 0.0, "none")
    system = System.of(problem, model, problem.values[:, None])
    design, prior = system.design, system.prior
    noise = _USUAL_NOISE * prior.scale if noise_variance is None else checked_noise(noise_variance)
    allowed = 0.05 if tolerance is None else positive("tolerance", tolerance)

    def build(prior: Prior) -> TreeModel:
        points = design.sites.points
        if points.shape[1] == 1 and not prior.covariance.screens:
            least = max(noise, LEAST_NOISE * prior.scale)
            return realize_line(
                prior.covariance,
                points[:, 0],
                noise_variance=least,
                tolerance=allowed,
                workers=workers,
            )
        geometry = Geometry.of(design.sites, typical_metric(prior.covariance, points.shape[1]))
        thickness = thinnest(design, geometry, prior, allowed, False, workers)
        assert thickness is not None
        solver = TreeSolver(geometry, design.observed, thickness, prior.covariance, False, workers)
        return solver.realize(prior)[0]

    tree, _ = with_least_noise(build, replace(prior, noise=prior.noise + noise))
    return replace(tree, field=tree.field[problem.target_site])
