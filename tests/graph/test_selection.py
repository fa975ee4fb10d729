"""The maximum-likelihood fit on a given graph."""

import itertools

import numpy as np
import pytest
from graph_models import grid_adjacency, grid_precision, random_pattern
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import marfield as mf


def assert_optimal(model, covariance, adjacency, tolerance=1e-9):
    """The likelihood is concave, so these conditions single out its maximum."""
    linked = (adjacency != 0) | np.eye(len(covariance), dtype=bool)
    J, scale = model.J.toarray(), np.outer(*[covariance.diagonal() ** 0.5] * 2)
    assert not J[~linked].any() and np.linalg.eigvalsh(J * scale)[0] > 0
    assert_allclose(np.linalg.inv(J * scale)[linked], (covariance / scale)[linked], atol=tolerance)


@settings(max_examples=30)
@given(p=st.integers(1, 40), degree=st.sampled_from([0, 2, 5, 60]), seed=st.integers(0, 2**32 - 1))
def test_the_fit_matches_the_covariance_on_the_graph(p, degree, seed):
    rng = np.random.default_rng(seed)
    samples = (rng.standard_normal((80, p)) + rng.standard_normal((80, 1))) * 10.0 ** rng.integers(
        -5, 5, p
    )
    covariance, graph = samples.T @ samples / 80, random_pattern(p, degree, rng)
    assert_optimal(mf.fit_graph(covariance, graph), covariance, graph.toarray())


def test_a_dense_graph():
    rng = np.random.default_rng(0)
    covariance, graph = np.cov(rng.standard_normal((250, 600))), random_pattern(250, 500, rng)
    assert_optimal(mf.fit_graph(covariance, graph), covariance, graph.toarray())


def test_strong_correlations_recover_their_own_model():
    J = grid_precision(12, 1e-4).toarray()
    model = mf.fit_graph(np.linalg.inv(J), grid_adjacency(12, 12), mean=np.arange(144))
    assert_allclose(model.J.toarray(), J, atol=1e-8)
    assert_allclose(mf.solve(model).mean, np.arange(144), atol=1e-6)


def test_few_samples_suffice_for_a_sparse_graph_only():
    samples = np.random.default_rng(0).standard_normal((5, 36))
    covariance, grid = samples.T @ samples / 5, grid_adjacency(6, 6).toarray()
    assert_optimal(mf.fit_graph(covariance, grid), covariance, grid)
    with pytest.raises(np.linalg.LinAlgError, match="no maximum"):
        mf.fit_graph(covariance, np.ones((36, 36)))


def test_marks_deviance(data):
    marks = np.loadtxt(data / "graphs/marks.csv", delimiter=",", skiprows=1)
    covariance = np.cov(marks.T, bias=True)
    butterfly = [*itertools.combinations([0, 1, 2], 2), *itertools.combinations([2, 3, 4], 2)]
    J = mf.fit_graph(covariance, butterfly).J
    assert_allclose(-88 * np.linalg.slogdet(J @ covariance)[1], 0.895712, atol=1e-6)


@pytest.mark.parametrize(
    ("covariance", "graph", "message"),
    [
        (np.eye(3), [(0, 3)], "from 0 to 2"),
        (np.diag([1.0, 0, 1]), [(0, 1)], "Variable 1"),
        ([[1, 2], [2, 1]], [(0, 1)], "no maximum"),
        ([[1, np.nan], [np.nan, 1]], [], "finite"),
    ],
)
def test_bad_input(covariance, graph, message):
    with pytest.raises(ValueError, match=message):
        mf.fit_graph(covariance, graph)
