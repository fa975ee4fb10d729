"""The tree engine against dense algebra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import marfield as mf


def random_tree(rng, n, largest=4, chain=False):
    """Shuffled nodes, several roots, empty states and singular Q."""
    earlier = [-1] + [i - 1 if chain else rng.integers(-(i % 7 == 0), i) for i in range(1, n)]
    label = rng.permutation(n)
    parent = np.empty(n, dtype=int)
    parent[label] = [label[p] if p >= 0 else -1 for p in earlier]
    dims = rng.integers(0 if n > 3 else 1, largest + 1, n)
    dims[label[-1]] = max(dims[label[-1]], 1)
    A = [
        rng.normal(size=(d, dims[p])) / np.sqrt(2 * largest)
        for d, p in zip(dims, parent, strict=True)
    ]
    roots = [rng.normal(size=(d, rng.integers(0, d + 1))) for d in dims]
    return parent, A, [root @ root.T for root in roots]


def dense_covariance(parent, A, Q):
    start = np.cumsum([0] + [len(q) for q in Q])
    span = [slice(start[i], start[i + 1]) for i in range(len(Q))]
    coupling, noise = np.eye(start[-1]), np.zeros((start[-1], start[-1]))
    for node, above in enumerate(parent):
        noise[span[node], span[node]] = Q[node]
        if above >= 0:
            coupling[span[node], span[above]] = -A[node]
    spread = np.linalg.inv(coupling)
    return spread @ noise @ spread.T, span


def measure(rng, span, size):
    """Measurements at every scale, some with correlated noise."""
    observations, rows, values, noises = [], [], [], []
    for node, where in enumerate(span):
        dim = where.stop - where.start
        if dim and (rng.random() < 0.5 or not rows):
            count = rng.integers(1, 4)
            C, y = rng.normal(size=(count, dim)), rng.normal(size=count)
            R = np.diag(rng.uniform(0.05, 2, count))
            correlated = rng.random() < 0.3
            R += 0.4 * correlated
            observations.append(mf.Observations(y, R if correlated else np.diag(R), node=node, C=C))
            rows.append(np.zeros((count, size)))
            rows[-1][:, where] = C
            values.append(y)
            noises.append(R)
    return observations, np.vstack(rows), np.concatenate(values), block_diag(*noises)


def check_against_dense(rng, parent, A, Q, workers=None):
    P, span = dense_covariance(parent, A, Q)
    observations, H, y, R = measure(rng, span, len(P))
    model = mf.TreeModel.from_dynamics(parent, A, Q)
    posterior = mf.condition(model, *observations, workers=workers)

    innovation = H @ P @ H.T + R
    gain = np.linalg.solve(innovation, H @ P).T
    mean, covariance = gain @ y, P - gain @ H @ P
    for node, where in enumerate(span):
        assert_allclose(posterior.node_mean(node), mean[where], atol=1e-9)
        assert_allclose(posterior.node_covariance(node), covariance[where, where], atol=1e-9)
    leaves = np.concatenate([np.arange(len(P))[span[i]] for i in range(len(Q)) if i not in parent])
    assert_allclose(model.covariance(), P[np.ix_(leaves, leaves)], atol=1e-9)
    assert_allclose(posterior.mean, mean[leaves], atol=1e-9)
    assert_allclose(posterior.std**2, np.diag(covariance)[leaves], atol=1e-9)
    assert_allclose(posterior.log_likelihood, multivariate_normal(cov=innovation).logpdf(y), 1e-9)
    assert_array_equal(model.parent, parent)
    return model, posterior, P[np.ix_(leaves, leaves)], covariance[np.ix_(leaves, leaves)]


@given(n=st.integers(1, 40), seed=st.integers(0, 2**32 - 1), chain=st.booleans())
def test_random_trees_match_dense(n, seed, chain):
    rng = np.random.default_rng(seed)
    check_against_dense(rng, *random_tree(rng, n, chain=chain))


@pytest.mark.parametrize(
    ("n", "largest", "chain"), [(80, 40, False), (900, 2, False), (900, 2, True)]
)
def test_threaded_sweeps_match_dense(n, largest, chain):
    rng = np.random.default_rng(n)
    check_against_dense(rng, *random_tree(rng, n, largest, chain), workers=5)


def test_samples_have_the_right_moments():
    rng = np.random.default_rng(3)
    model, posterior, prior, error = check_against_dense(rng, *random_tree(rng, 14))
    count = 40_000
    for draws, mean, covariance in [
        (model.sample(count, rng=0), 0, prior),
        (posterior.sample(count, rng=1), posterior.mean, error),
    ]:
        # Five standard errors of a mean and of a covariance.
        sd = np.sqrt(np.diag(covariance).clip(0)) + 1e-6
        assert np.all(np.abs(draws.mean(axis=0) - mean) < 5 * sd / np.sqrt(count))
        limit = 5 * np.outer(sd, sd) * np.sqrt(2 / count)
        assert np.all(np.abs(np.cov(draws.T) - covariance) < limit)
    assert_array_equal(posterior.sample(2, rng=7), posterior.sample(2, rng=7))


def star():
    return mf.TreeModel.from_dynamics([-1, 0, 0], A=np.ones(3), Q=np.array([1.0, 0.5, 0.5]))


def test_missing_values_are_skipped_and_zero_noise_interpolates():
    posterior = mf.condition(star(), mf.Observations([3.0, np.nan], noise_variance=0.0))
    assert_allclose(posterior.mean, [3, 2], atol=1e-5)
    assert_allclose(posterior.std**2, [0, 1.5 - 1 / 1.5], atol=1e-5)


def test_no_measurements_give_the_prior():
    posterior = mf.condition(star())
    assert posterior.log_likelihood == pytest.approx(0, abs=1e-12)
    assert_allclose(posterior.std**2, 1.5)


@pytest.mark.parametrize(
    ("parent", "A", "Q", "error", "message"),
    [
        ([-1, 2, 1], [1, 1, 1], [1, 1, 1], ValueError, "cycle"),
        ([-1, 5], [1, 1], [1, 1], ValueError, "parent 5"),
        ([-1, 0], [None, np.ones((1, 2))], [1, 1], ValueError, "Node 1 needs"),
        ([-1, 0], [1, np.nan], [1, 1], ValueError, "A must be finite"),
        ([-1, 0], [1], [1, 1], ValueError, "each of the 2 nodes"),
        ([-1, 0], [1, 1], [1, -1], np.linalg.LinAlgError, "node 1"),
        ([-1], [None], [[[1, 2], [2, 1]]], np.linalg.LinAlgError, "semidefinite"),
    ],
)
def test_bad_models_are_refused(parent, A, Q, error, message):
    with pytest.raises(error, match=message):
        mf.TreeModel.from_dynamics(parent, A, Q)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        (mf.Observations([1.0], -1.0, index=[0]), "negative"),
        (mf.Observations([np.inf], 1.0, index=[0]), "infinite"),
        (mf.Observations([1.0], 1.0, index=[2]), "from 0 to 1"),
        (mf.Observations([1.0], 1.0), "1 values for 2"),
        (mf.Observations([1.0], 1.0, node=0, C=[[1, 1]]), "longer"),
        (mf.Observations([1.0, 1.0], [[1, 0.5], [0.5, 1]]), "single node"),
    ],
)
def test_bad_measurements_are_refused(observations, message):
    with pytest.raises(ValueError, match=message):
        mf.condition(star(), observations)
