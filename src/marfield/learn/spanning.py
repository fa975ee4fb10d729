"""Chow-Liu trees."""

from typing import Any

import numpy as np

from marfield._core.threads import blas_threads, worker_count
from marfield.learn import discrete_tree
from marfield.learn import samples as tables
from marfield.learn.counts import Counts
from marfield.learn.discrete_tree import CategoricalTree
from marfield.learn.gaussian_tree import GaussianTree, TreeFit
from marfield.learn.moments import Moments
from marfield.learn.shapes import spanning_tree

TOLERANCE, MOST_ITERATIONS = 1e-7, 5000


def chow_liu(
    samples: Any = None,
    *,
    covariance: Any = None,
    discrete: bool | None = None,
    pseudocount: float = 0.5,
    workers: int | None = None,
) -> GaussianTree | CategoricalTree:
    """Learn the most likely tree on the columns (Chow & Liu 1968), in O(n p^2).

    Parameters
    ----------
    samples : (n, p) array or DataFrame
        NaN is a gap. The tree then comes from the rows that each pair of columns shares, and its
        parameters from all entries, by EM.
    covariance : (p, p) array or DataFrame
        In place of Gaussian samples.
    discrete : bool, optional
        Whether the columns hold categories. If left out, they do when all of them are text, or
        all are boolean, categorical or whole numbers with at most 10 values.
    pseudocount : float
        Added to each cell of a discrete table, so that no new row is impossible.
        Zero gives the maximum-likelihood tables.

    Examples
    --------
    >>> import marfield as mf, numpy as np
    >>> walks = np.random.default_rng(0).standard_normal((500, 4)).cumsum(axis=1)
    >>> mf.learn.chow_liu(walks).edges
    [(0, 1), (1, 2), (2, 3)]
    """
    pseudocount = tables.checked_number("pseudocount", pseudocount, zero=True)
    found = statistics(samples, covariance, None, discrete, workers)
    if isinstance(found, Moments):
        parent = spanning_tree(found.correlation)
        fit = TreeFit(found, parent, found.correlation[np.arange(parent.size), parent], workers)
        return (fit.converge(1e-3 * TOLERANCE, MOST_ITERATIONS) if found.has_gaps else fit).tree()
    parent = spanning_tree(found.information)
    model = discrete_tree.counted_tree(found, parent, np.arange(parent.size), pseudocount)
    if (found.codes < 0).any():
        evidence = discrete_tree.evidence_of(found)
        model = model.fit(evidence, pseudocount=pseudocount, tolerance=TOLERANCE, workers=workers)
    return discrete_tree.categorical_tree(found, model)


def statistics(
    samples: Any,
    covariance: Any,
    sample_count: int | None,
    discrete: bool | None,
    workers: int | None,
) -> Moments | Counts:
    """Return what a tree learner needs to know about each pair of columns."""
    with blas_threads(worker_count(workers)):
        if samples is not None and covariance is None and sample_count is None:
            samples = tables.training_frame(samples)
            if tables.looks_discrete(samples) if discrete is None else discrete:
                return Counts.of(samples)
        elif discrete:
            raise ValueError("A discrete tree needs samples, and takes no covariance or count.")
        return Moments.given(samples, covariance, sample_count)
