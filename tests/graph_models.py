"""Precision matrices for the tests, built without the product."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse


def grid_adjacency(rows, columns):
    def chain(n):
        return sparse.eye_array(n, k=1) + sparse.eye_array(n, k=-1)

    return sparse.kronsum(chain(columns), chain(rows), format="csr")


def laplacian(adjacency):
    return sparse.csr_array(sparse.diags_array(adjacency.sum(axis=1)) - adjacency)


def grid_precision(side, ridge):
    return laplacian(grid_adjacency(side, side)) + ridge * sparse.eye_array(side * side)


def dominant(pattern, rng, slack=0.1):
    """Random weights on a pattern, under a diagonal that outweighs them."""
    upper = sparse.triu(pattern, 1, format="csr").astype(float)
    upper.data = rng.uniform(-1, 1, upper.nnz)
    weights = upper + upper.T
    return sparse.csr_array(weights + sparse.diags_array(abs(weights).sum(axis=1) + slack))


def random_pattern(n, degree, rng):
    i, j = rng.integers(n, size=(2, int(n * degree / 2)))
    half = sparse.csr_array((np.ones(i.size), (i, j)), shape=(n, n))
    return half + half.T


def forest_pattern(n, rng):
    child = np.flatnonzero(rng.random(n) < 0.9 * (np.arange(n) > 0))
    label = rng.permutation(n)
    ends = label[child], label[rng.integers(np.maximum(child, 1))]
    half = sparse.csr_array((np.ones(child.size), ends), shape=(n, n))
    return half + half.T


def blocks_on(pattern, sizes):
    """Blow a pattern of nodes up into one of variables."""
    node = np.repeat(np.arange(len(sizes)), sizes)
    return sparse.csr_array(pattern + sparse.eye_array(len(sizes)))[node][:, node]


def walk_summable_grid(side, rng, low=-1.0, radius=0.99):
    upper = sparse.triu(grid_adjacency(side, side), format="csr")
    upper.data = rng.uniform(low, 1, upper.nnz)
    R = (upper + upper.T).toarray()
    return np.eye(side * side) - R * radius / np.linalg.eigvalsh(np.abs(R))[-1]


def chord(r):
    """The 4-cycle with a chord of Willsky (2010)."""
    return np.array([[1, r, -r, -r], [r, 1, -r, 0], [-r, -r, 1, -r], [-r, 0, -r, 1]])


def dense(J):
    return J.toarray() if sparse.issparse(J) else np.asarray(J, dtype=float)


def assert_exact(solution, J, h):
    # The models' condition numbers are below 1e5, so only rounding remains.
    covariance = np.linalg.inv(dense(J))
    assert solution.exact_variances
    assert_allclose(solution.mean, covariance @ h, rtol=1e-9, atol=1e-9)
    assert_allclose(solution.std**2, covariance.diagonal(), rtol=1e-9)
    assert_allclose(solution.log_determinant, np.linalg.slogdet(dense(J))[1], atol=1e-8)
