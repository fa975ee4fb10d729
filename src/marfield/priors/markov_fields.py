"""Markov random fields: membranes and thin plates on grids, and autoregressions on graphs."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Ints
from marfield.covariance.base import positive
from marfield.graph.checks import symmetric_matrix
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Matrix
from marfield.priors.builder import checked_shape


def membrane(
    shape: Sequence[int],
    weight: float = 1.0,
    *,
    ridge: float = 0.0,
    periodic: bool | Sequence[bool] = False,
) -> GraphModel:
    """Penalise first differences: ``J = weight L + ridge I``, with L the grid's Laplacian.

    Without a ridge the level is free until data or a constraint fix it. `periodic` joins the
    ends of every axis, or of chosen ones.

    Examples
    --------
    >>> import marfield as mf
    >>> mf.solve(mf.membrane([3]).observe([0.0, np.nan, 4.0], noise_variance=1e-9)).mean.round(6)
    array([0., 2., 4.])
    """
    sides = checked_shape(shape, 300)
    return _penalised(sides, laplacian(sides, periodic), weight, ridge)


def thin_plate(
    shape: Sequence[int],
    weight: float = 1.0,
    *,
    ridge: float = 0.0,
    periodic: bool | Sequence[bool] = False,
) -> GraphModel:
    """Penalise curvature: in 2-D, ``weight`` times the sum of ``x_ii^2 + 2 x_ij^2 + x_jj^2``.

    Planes cost nothing, so in 2-D three data off one line pin it. Arguments are as in `membrane`.
    """
    sides = checked_shape(shape, 300)
    unit = np.eye(len(sides), dtype=np.int64)
    terms = (
        (1 if a == b else 2) * _difference_penalty(sides, unit[a] + unit[b], periodic)
        for a, b in itertools.combinations_with_replacement(range(len(sides)), 2)
    )
    return _penalised(sides, sum(terms), weight, ridge)


def car(adjacency: Any, weight: float = 1.0, *, rho: float = 1.0, ridge: float = 0.0) -> GraphModel:
    """A conditional autoregression: ``J = weight (D - rho W) + ridge I``.

    W is the symmetric `adjacency`, whose diagonal is ignored, and D holds its row sums.
    ``rho = 1`` is the intrinsic model of Besag. A node without neighbours has precision `weight`.
    """
    if not -1 <= rho <= 1:
        raise ValueError(f"rho must be from -1 to 1; got {rho}.")
    links = symmetric_matrix(adjacency, "adjacency")
    links = links - sparse.diags_array(links.diagonal())
    if links.min() < 0:
        raise ValueError(f"adjacency must not be negative; it holds {links.min():g}.")
    degree = links.sum(axis=1)
    penalty = sparse.diags_array(np.where(degree > 0, degree, 1.0)) - rho * links
    return _penalised(None, penalty, weight, ridge)


def laplacian(shape: tuple[int, ...], periodic: bool | Sequence[bool] = False) -> Matrix:
    unit = np.eye(len(shape), dtype=np.int64)
    return sum(_difference_penalty(shape, orders, periodic) for orders in unit)


def _penalised(
    shape: tuple[int, ...] | None, penalty: Matrix, weight: float, ridge: float
) -> GraphModel:
    positive("weight", weight)
    if ridge != 0:
        positive("ridge", ridge)
    return GraphModel(weight * penalty + ridge * sparse.eye_array(penalty.shape[0]), shape=shape)


def _difference_penalty(
    shape: tuple[int, ...], orders: Ints, periodic: bool | Sequence[bool]
) -> Matrix:
    """Return D'D, where D takes differences of the given order along each axis."""
    if np.shape(periodic) not in ((), (len(shape),)):
        raise ValueError(f"periodic must be one flag, or one for each of the {len(shape)} axes.")
    factors = []
    for side, order, wraps in zip(shape, orders, np.resize(periodic, len(shape)), strict=True):
        difference = sparse.eye_array(side, format="csr")
        for _ in range(order):
            count = difference.shape[0]
            here = np.arange(count if wraps else count - 1)
            difference = difference[(here + 1) % max(count, 1)] - difference[here]
        factors.append((difference.T @ difference).tocoo())
    return functools.reduce(functools.partial(sparse.kron, format="coo"), factors).tocsr()
