"""Pyramids: a quadtree with a membrane in every scale (Choi and Willsky 2007)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse

from marfield._core.arrays import Floats, finite, offsets
from marfield._core.errors import ConvergenceError
from marfield.covariance.base import positive
from marfield.graph.dissection import dissect
from marfield.graph.exact import factor_and_mean
from marfield.graph.model import GraphModel, pyramid_scales
from marfield.graph.pattern import Matrix, with_values
from marfield.priors.builder import checked_shape

# The search's limits. The first is phi times the noise variance.
_LIMITS = {"phi": (1e-6, 1e6), "coupling": (1e-4, 1e3), "decay": (0.5, 16.0)}


def pyramid(
    shape: Sequence[int],
    phi: float = 1.0,
    *,
    coupling: float = 0.5,
    decay: float = 4.0,
    alpha: ArrayLike | None = None,
    beta: ArrayLike | None = None,
) -> GraphModel:
    """A prior with long correlations and weak seams. It is singular until it has data.

    ``x'Jx`` sums ``alpha_m (x_s - x_t)^2`` over the grid edges of each scale m, and
    ``beta_m (x_s - x_parent)^2`` over its nodes. Each scale halves the next, rounding up.

    Parameters
    ----------
    shape : tuple of int
        The finest scale.
    phi, coupling, decay : float
        ``alpha`` is `phi` at the finest scale, and `decay` times less at each coarser one.
        ``beta`` is `coupling` times ``alpha``.
    alpha, beta : array, optional
        The weights themselves, for each scale below the root, coarsest first.

    Examples
    --------
    >>> import marfield as mf
    >>> mf.pyramid((3, 4)).scales
    [(1, 1), (2, 2), (3, 4)]
    """
    sides = checked_shape(shape, 300)
    for name, value in ("phi", phi), ("coupling", coupling), ("decay", decay):
        positive(name, value)
    count = len(pyramid_scales(sides)) - 1
    within = _by_scale(phi, decay, count) if alpha is None else _given("alpha", alpha, count)
    between = coupling * within if beta is None else _given("beta", beta, count)
    terms = _Terms(sides)
    return GraphModel(terms.matrix(np.append(within, between)), shape=sides, pyramid=True)


@dataclass(frozen=True, eq=False)
class PyramidFit:
    """The likeliest weights. `model` is the pyramid with them, given the data.

    `log_likelihood` is that of the data's differences, since the prior leaves the level free.
    """

    phi: float
    coupling: float
    decay: float
    noise_variance: float
    log_likelihood: float
    model: GraphModel


def fit_pyramid(
    raster: ArrayLike,
    *,
    noise_variance: float | None = None,
    coupling: float | None = 0.5,
    decay: float | None = 4.0,
    workers: int | None = None,
) -> PyramidFit:
    """Fit `phi`, and whichever of the others is None, by maximum likelihood. NaN is a gap.

    Each evaluation is an exact factorisation, so fit a large raster on a part of it.
    """
    shape = np.shape(raster)
    prior = pyramid(
        shape, coupling=0.5 if coupling is None else coupling, decay=4.0 if decay is None else decay
    )
    C, data, _ = prior.measurements(raster, None, 1.0 if noise_variance is None else noise_variance)
    if data.size < 3 or np.ptp(data) == 0:
        raise ValueError("Fitting needs at least three data that are not all equal.")
    terms, plan, observed = _Terms(shape), dissect(prior), C.sum(axis=0)
    centred, scales = data - data.mean(), len(prior.scales) - 1
    given = {"phi": None, "coupling": coupling, "decay": decay}
    free = [name for name, value in given.items() if value is None]
    prior_determinants: dict[tuple[float, float], float] = {}

    def weights(logs: Floats) -> list[float]:
        chosen = dict(zip(free, np.exp(logs).tolist(), strict=True))
        return [chosen[name] if value is None else value for name, value in given.items()]

    def evaluate(logs: Floats) -> tuple[float, float]:
        """Return the log-likelihood and the noise variance. J is in units of the noise."""
        stiffness, ratio, fall = weights(logs)
        within = _by_scale(1.0, fall, scales)
        J = terms.matrix(np.append(within, ratio * within))
        if (ratio, fall) not in prior_determinants:
            # With the level free, the determinant is that of the differences from one node.
            pinned = J.diagonal() + (np.arange(prior.size) == prior.size - 1)
            prior_determinants[ratio, fall] = plan.factor(pinned, J.data, workers).log_determinant
        model = prior.replaced(J=stiffness * J, h=C.T @ centred)
        factor, mean = factor_and_mean(model, plan, workers, model.J.diagonal() + observed)
        misfit = float(np.sum((centred - C @ mean) ** 2) + mean @ (model.J @ mean))
        noise = misfit / (data.size - 1) if noise_variance is None else noise_variance
        before = prior_determinants[ratio, fall] + (prior.size - 1) * math.log(stiffness)
        spread = factor.log_determinant - before - math.log(data.size)
        spread += (data.size - 1) * math.log(2 * math.pi * noise)
        return -(spread + misfit / noise) / 2, noise

    limits = np.log([_LIMITS[name] for name in free])
    found = optimize.minimize(
        lambda logs: -evaluate(logs)[0] / data.size,
        np.log([1.0, *(0.5 if name == "coupling" else 4.0 for name in free[1:])]),
        method="COBYQA",
        bounds=limits,
        options={"final_tr_radius": 1e-3},
    )
    if not found.success:
        raise ConvergenceError(
            f"The pyramid's fit did not converge: {found.message}. Fix a weight."
        )
    (stiffness, ratio, fall), (log_likelihood, noise) = weights(found.x), evaluate(found.x)
    model = pyramid(shape, stiffness / noise, coupling=ratio, decay=fall)
    return PyramidFit(
        stiffness / noise,
        ratio,
        fall,
        noise,
        log_likelihood,
        model.observe(raster, noise_variance=noise),
    )


class _Terms:
    """A pyramid's pattern, with the number of the weight that each edge takes."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        scales = pyramid_scales(shape)
        starts = offsets([math.prod(scale) for scale in scales])
        nodes = [
            np.arange(start, stop, dtype=np.int32).reshape(scale)
            for start, stop, scale in zip(starts[:-1], starts[1:], scales, strict=True)
        ]
        everyone = np.arange(starts[-1], dtype=np.int32)
        pairs = [(everyone, everyone, 0)]
        for number, (above, grid) in enumerate(itertools.pairwise(nodes), start=1):
            parents = above[np.ix_(*(np.arange(side) // 2 for side in grid.shape))]
            edges = [(grid, parents, number + len(scales) - 1)]
            edges += [
                (lines[:-1], lines[1:], number)
                for lines in (np.moveaxis(grid, axis, 0) for axis in range(grid.ndim))
            ]
            pairs += [*edges, *((b, a, term) for a, b, term in edges)]
        row, column = (np.concatenate([np.ravel(pair[end]) for pair in pairs]) for end in (0, 1))
        term = np.repeat(
            np.array([pair[2] for pair in pairs], dtype=np.int8), [pair[0].size for pair in pairs]
        )
        self.terms = sparse.csr_array((term, (row, column)))

    def matrix(self, weights: Floats) -> Matrix:
        """Take alpha for each scale below the root, and then beta."""
        J = with_values(self.terms, -np.append(0.0, weights)[self.terms.data])
        J.data[self.terms.data == 0] = -J.sum(axis=1)
        return J


def _by_scale(phi: float, decay: float, count: int) -> Floats:
    return phi * float(decay) ** np.arange(1 - count, 1)


def _given(name: str, weights: ArrayLike, count: int) -> Floats:
    values = finite(weights, name)
    if values.shape not in ((), (count,)) or (values < 0).any():
        raise ValueError(
            f"{name} needs {count} weights, one per scale below the root, none negative."
        )
    return np.broadcast_to(values, count)
