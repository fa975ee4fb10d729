"""Learning a SIM model (Choi, Chandrasekaran & Willsky 2010)."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse

from marfield._core.arrays import Floats, Ints, Seed, offsets
from marfield.covariance.base import positive
from marfield.learn.decomposition import decompose
from marfield.learn.definite import dense_threads, invert, is_definite
from marfield.learn.descent import minimize
from marfield.learn.gaussian import marginal_precision
from marfield.learn.gaussian_tree import TreeFit
from marfield.learn.hierarchy import given_levels, layered_tree, learned_levels
from marfield.learn.moments import Moments
from marfield.learn.samples import checked_number
from marfield.learn.shapes import correlation_signs, depths, spanning_tree
from marfield.learn.sim_model import SimModel, tree_links
from marfield.learn.spanning import MOST_ITERATIONS, TOLERANCE
from marfield.learn.validation import Fitter, cross_validate
from marfield.tree.model import whole_number

_STRONGEST = 0.99  # A group of one would otherwise merge with its member.
_FOLD_TOLERANCE = 1e-4
# The best fit may have a singular block on a hidden scale. A slight log barrier keeps clear of it.
_BARRIER = 1e-3


def sim(
    samples: Any = None,
    *,
    covariance: Any = None,
    hierarchy: Any = None,
    groups: Sequence[int] | None = None,
    gamma: float | None = None,
    tolerance: float = 1e-5,
    max_iterations: int = 10_000,
    folds: int = 5,
    rng: Seed = 0,
    workers: int | None = None,
) -> SimModel:
    """Learn a tree of scales, and a sparse conditional covariance within each scale.

    Fits a scalar tree by EM, selects edges within its scales by the graphical lasso, and refits
    their values by maximum likelihood. Each step costs O(p^3).

    Parameters
    ----------
    samples : (n, p) array or DataFrame
        NaN is a gap.
    covariance : (p, p) array or DataFrame
        In place of samples.
    hierarchy : DataFrame, dict or (p, levels) array, optional
        Each column's group at each level, found by the column's name or else by position.
        The levels must be nested. A root is added above them.
    groups : ints, optional
        Without a hierarchy, the columns are clustered into these numbers of groups.
        About ``p^(2/3)`` and ``p^(1/3)`` if left out.
    gamma : float, optional
        More gives fewer edges. If left out it is chosen by cross-validation, which needs samples.
    tolerance : float
        The refit stops when 20 steps add less than this to the log-likelihood of an entry.
    folds, rng
        The number of folds, and the seed that deals the rows into them.
    """
    if hierarchy is not None and groups is not None:
        raise ValueError("Give hierarchy or groups, not both.")
    gamma = None if gamma is None else checked_number("gamma", gamma, zero=True)
    tolerance = positive("tolerance", tolerance)
    max_iterations = whole_number("max_iterations", max_iterations)
    moments = Moments.given(samples, covariance, None)
    size = len(moments.names)
    levels = None if hierarchy is None else given_levels(hierarchy, moments.names)

    def tree_of(moments: Moments) -> tuple[Ints, list[str]]:
        found = learned_levels(moments.correlation, groups) if levels is None else levels
        return layered_tree(found, size)

    def prepare(training: Moments) -> Fitter:
        scales = Scales(training, tree_of(training)[0], 1)

        def fit(gamma: float) -> Floats:
            conditional = scales.refitted(scales.selected(gamma), _FOLD_TOLERANCE, max_iterations)
            return scales.precision(conditional)

        return fit

    parent, labels = tree_of(moments)
    validation = None
    if gamma is None:
        # About the largest partial correlation that noise alone would give.
        rows = 0.8 * (moments.count or 1)
        start = {"gamma": min(math.sqrt(2 * math.log(size) / max(rows - size, rows / 4)), 0.5)}
        chosen, validation = cross_validate(moments, prepare, start, 1.25, folds, rng, workers)
        gamma = chosen["gamma"]
    with dense_threads(size, workers):
        scales = Scales(moments, parent, workers)
        conditional = scales.refitted(scales.selected(gamma), tolerance, max_iterations)
    return SimModel(
        columns=moments.names,
        mean=moments.mean,
        scale=moments.scale,
        parent=parent,
        correlation=scales.correlation,
        conditional_covariance=sparse.csr_array(conditional),
        labels=tuple(labels),
        gamma=gamma,
        validation=validation,
    )


class Scales:
    """A scalar tree fitted to the columns, and the steps that add edges within its scales."""

    def __init__(self, moments: Moments, parent: Ints, workers: int | None) -> None:
        size = len(moments.names)
        signs = correlation_signs(moments.correlation, spanning_tree(moments.correlation))
        start = 0.7 * np.append(signs, np.ones(parent.size - size))
        fit = TreeFit(moments, parent, start, workers, _STRONGEST)
        self.correlation = fit.converge(TOLERANCE, MOST_ITERATIONS).tree().correlation
        self.links = tree_links(parent, self.correlation).toarray()
        odds = self.correlation**2 / (1 - self.correlation**2)
        self.diagonal = 1 + odds + np.bincount(parent.clip(0), odds, parent.size)
        depth = depths(parent)
        self.scales = [slice(*ends) for ends in pairwise(offsets(np.bincount(depth)[::-1]))]

        covariance = invert(self.links + np.diag(self.diagonal))[0]
        self.target = moments.consistent
        count = moments.count or math.inf
        if count < 1.2 * size or not is_definite(self.target - 1e-8 * np.eye(size)):
            # Targets get inverted. Let the tree stand in for as many rows as there are columns.
            share = size / (size + (moments.count or size))
            self.target = (1 - share) * self.target + share * covariance[:size, :size]
        self.targets = [self.target]
        for fine, coarse in pairwise(self.scales):
            gain = linalg.solve(covariance[fine, fine], covariance[fine, coarse], assume_a="pos").T
            residual = covariance[coarse, coarse] - gain @ covariance[fine, coarse]
            self.targets.append(gain @ self.targets[-1] @ gain.T + residual)

    def selected(self, gamma: float) -> Floats:
        """Match each scale's target from coarse to fine, with a sparse conditional covariance."""
        J = self.links + np.diag(self.diagonal)
        conditional = np.zeros(J.shape)
        for scale, target in zip(self.scales[::-1], self.targets[::-1], strict=True):
            rest = np.delete(np.arange(len(J)), scale)
            across = J[rest, scale]
            wanted = invert(target)[0] + across.T @ np.linalg.solve(J[np.ix_(rest, rest)], across)
            units = np.sqrt(np.outer(wanted.diagonal(), wanted.diagonal()))
            unit = (wanted + wanted.T) / (2 * units)
            conditional[scale, scale] = decompose(unit, gamma, np.inf, 1e-6, 2000).sparse / units
            J[scale, scale] = invert(conditional[scale, scale])[0]
        return conditional

    def refitted(self, pattern: Floats, tolerance: float, max_iterations: int) -> Floats:
        """Start from the tree, and minimise the divergence over the entries of `pattern`."""
        rows, columns = np.nonzero(np.triu(pattern))
        unit = 1 / np.sqrt(self.diagonal[rows] * self.diagonal[columns])
        size, copies = len(self.target), np.where(rows == columns, 1.0, 2.0)

        def matrix(point: Floats) -> Floats:
            conditional = np.zeros_like(pattern)
            conditional[rows, columns] = conditional[columns, rows] = point * unit
            return conditional

        def objective(point: Floats) -> tuple[float, Floats]:
            conditional, J, barrier = matrix(point), self.links.copy(), 0.0
            try:
                for scale in self.scales:
                    J[scale, scale], determinant = invert(conditional[scale, scale])
                    barrier -= _BARRIER * determinant if scale.start else 0.0
                gain = -invert(J[size:, size:])[0] @ J[size:, :size]
                precision = J[:size, :size] + J[:size, size:] @ gain
                fitted, determinant = invert(precision)
            except np.linalg.LinAlgError:
                return np.inf, point
            # With G = [I; gain], EM's second moment less the model's is G (target - fitted) G'.
            lift, slope = np.vstack([np.eye(size), gain]), np.zeros_like(J)
            for scale in self.scales:
                half = J[scale, scale] @ lift[scale] if scale.start else J[scale, scale]
                slope[scale, scale] = half @ (fitted - self.target) @ half.T
                slope[scale, scale] -= _BARRIER * J[scale, scale] if scale.start else 0.0
            value = np.vdot(precision, self.target) - determinant + barrier
            return float(value) / 2, slope[rows, columns] * unit * copies / 2

        return matrix(minimize(objective, 2.0 - copies, tolerance * size, max_iterations))

    def precision(self, conditional: Floats) -> Floats:
        """Return the precision of the columns."""
        return marginal_precision(self.links + invert(conditional)[0], len(self.target))
