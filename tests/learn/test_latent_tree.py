from itertools import islice

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learn_oracle import random_latent_tree, splits, tree_covariance
from numpy.testing import assert_allclose
from scipy.stats import wishart

import marfield as mf
from marfield.learn.gaussian_tree import TreeFit
from marfield.learn.moments import Moments

METHODS = pytest.mark.parametrize("method", ["recursive", "clgrouping"])


def is_minimal(tree):
    graph = tree.to_networkx()
    hidden = tree.nodes[len(tree.columns) :]
    return nx.is_tree(graph) and all(graph.degree[node] >= 3 for node in hidden)


@METHODS
def test_exact_distances_recover_100_random_trees(method):
    rng = np.random.default_rng(0)
    for _ in range(100):
        graph, P = random_latent_tree(24, rng, signed=True)
        tree = mf.learn.latent_tree(covariance=P, method=method, em=False)
        assert splits(tree.to_networkx(), len(P)) == splits(graph, len(P))
        assert_allclose(tree.covariance(), P, atol=1e-9)


@pytest.mark.parametrize(("method", "reference"), [("recursive", 0.98), ("clgrouping", 0.99)])
def test_10000_samples_recover_nearly_all_random_trees(method, reference):
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        graph, P = random_latent_tree(24, rng, signed=True)
        S = wishart.rvs(10_000, P, random_state=rng)
        tree = mf.learn.latent_tree(covariance=S, method=method, epsilon=0.2, tau=2.5, em=False)
        found.append(splits(tree.to_networkx(), len(P)) == splits(graph, len(P)))
    # The reference rate comes from 100 other trees. Two standard errors of the difference:
    assert np.mean(found) >= reference - 2 * np.sqrt(reference * (1 - reference) * 0.015)


@METHODS
def test_recovers_a_large_tree_and_a_large_star(method):
    rng = np.random.default_rng(1)
    graph, P = random_latent_tree(120, rng)
    tree = mf.learn.latent_tree(covariance=P, method=method, em=False)
    assert splits(tree.to_networkx(), len(P)) == splits(graph, len(P))
    samples = rng.normal(size=(3000, 1)) * rng.uniform(0.7, 1.5, 150) + rng.normal(size=(3000, 150))
    assert mf.learn.latent_tree(samples, method=method).edges == [(k, 150) for k in range(150)]


def test_bic_keeps_strong_hidden_nodes_and_invents_none():
    rng = np.random.default_rng(2)
    indicators = rng.normal(size=(2000, 1)) + 0.25 * rng.normal(size=(2000, 6))
    assert mf.learn.latent_tree(indicators).hidden_count == 1
    chain = rng.normal(size=(2000, 8)).cumsum(axis=1)
    assert mf.learn.latent_tree(chain).edges == [(k, k + 1) for k in range(7)]


@settings(max_examples=40)
@given(
    rows=st.integers(4, 60),
    size=st.integers(2, 70),
    seed=st.integers(0, 2**32 - 1),
    method=st.sampled_from(["recursive", "clgrouping"]),
    epsilon=st.sampled_from([1e-4, 0.2, 5.0]),
    tau=st.sampled_from([0.1, 2.0, np.inf]),
)
def test_any_data_give_a_minimal_tree(rows, size, seed, method, epsilon, tau):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, size)) + rng.normal(
        size=(rows, size)
    )
    tree = mf.learn.latent_tree(samples, method=method, epsilon=epsilon, tau=tau, em=False)
    assert is_minimal(tree) and np.isfinite(tree.log_likelihood(samples))


@pytest.mark.parametrize("rows", [6, 200])  # Fewer and more than the stand-ins need.
def test_an_em_step_matches_dense_algebra(rows):
    rng = np.random.default_rng(3)
    parent, rho = np.array([5, 5, 6, 6, 3, 6, -1]), np.append(rng.uniform(-0.9, 0.9, 6), 0)
    samples = rng.normal(size=(rows, 5)) @ rng.normal(size=(5, 5))
    J = np.linalg.inv(tree_covariance(parent, rho))
    G = np.vstack([np.eye(5), -np.linalg.solve(J[5:, 5:], J[5:, :5])])
    E = G @ np.corrcoef(samples.T) @ G.T
    E[5:, 5:] += np.linalg.inv(J[5:, 5:])
    fit = TreeFit(Moments.given(samples, None, None), parent, rho, None)
    fit.advance()
    below, above = np.arange(6), parent[:6]
    expected = E[below, above] / np.sqrt(E[below, below] * E[above, above])
    assert_allclose(fit.tree().correlation[:6], expected, atol=1e-10)
    assert np.diff(list(islice(fit.cycles(), 30))).min() > -1e-9


def test_em_with_gaps_finds_the_model():
    rng = np.random.default_rng(4)
    graph, P = random_latent_tree(14, rng, signed=True)
    samples = rng.multivariate_normal(np.zeros(len(P)), P, 20_000)
    samples[rng.random(samples.shape) < 0.2] = np.nan
    tree, rough = mf.learn.latent_tree(samples), mf.learn.latent_tree(samples, em=False)
    assert splits(tree.to_networkx(), len(P)) == splits(graph, len(P))
    assert tree.divergence(P) < 0.003  # Expected: parameters / (2 rows), about 0.001.
    assert tree.log_likelihood(samples) > rough.log_likelihood(samples)


@METHODS
@pytest.mark.parametrize("states", [2, 3])
def test_recovers_a_discrete_tree(method, states):
    parent = [8, 8, 8, 9, 9, 4, 7, 9, 9, -1]
    stay = 0.75 * np.eye(states) + 0.25 / states
    truth = mf.DiscreteTree(parent, np.full(states, 1 / states), stay)
    drawn = truth.sample(20_000, rng=0)
    tree = mf.learn.latent_tree(drawn[:, :8], method=method, restarts=1)
    assert splits(tree.to_networkx(), 8) == splits(nx.Graph(list(enumerate(parent[:-1]))), 8)
    drawn[:, 8:] = -1
    assert 0 < tree.log_likelihood(drawn[:, :8]) - truth.log_likelihood(drawn).sum() < 60


def test_columns_may_have_different_numbers_of_categories():
    rng = np.random.default_rng(5)
    noisy = 1.5 * rng.choice([-1, 1], (5000, 1)) + 1.5 * rng.normal(size=(5000, 4))
    samples = np.stack([np.digitize(x, [[0], [-1, 1]][k % 2]) for k, x in enumerate(noisy.T)], 1)
    assert mf.learn.latent_tree(samples).edges == [(k, 4) for k in range(4)]


def test_hidden_nodes_pay_on_the_real_data(stocks, newsgroups):
    for table, options in ((stocks, {}), (newsgroups, {"restarts": 0, "tolerance": 1e-6})):
        training, held = table[::2], table[1::2]
        tree = mf.learn.latent_tree(training, **options)
        assert is_minimal(tree)
        assert tree.log_likelihood(held) > mf.learn.chow_liu(training).log_likelihood(held)


@pytest.mark.parametrize("discrete", [False, True])
def test_unconverged_em_raises(discrete):
    rng = np.random.default_rng(6)
    samples = rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 5))
    with pytest.raises(mf.ConvergenceError, match="EM"):
        mf.learn.latent_tree(samples > 0 if discrete else samples, max_iterations=1)
