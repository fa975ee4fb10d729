import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learn_oracle import enumerate_tree, random_latent_tree, tree_covariance
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import mutual_info_score

import marfield as mf
from marfield.gallery.error_exponents import error_rate

SEEDS = st.integers(0, 2**32 - 1)


def best_tree(weights):
    edges = nx.maximum_spanning_tree(
        nx.from_numpy_array(weights - np.diag(weights.diagonal()))
    ).edges
    return sorted(tuple(sorted(edge)) for edge in edges)


@settings(max_examples=25)
@given(rows=st.integers(4, 40), size=st.integers(2, 25), seed=SEEDS)
def test_gaussian_tree_is_the_maximum_spanning_tree(rows, size, seed):
    rng = np.random.default_rng(seed)
    samples = rng.standard_normal((rows, size)) @ rng.standard_normal((size, size)) + 5
    tree = mf.learn.chow_liu(samples)
    assert tree.edges == best_tree(np.corrcoef(samples.T) ** 2)
    first, second = np.transpose([*tree.edges, *zip(range(size), range(size), strict=True)])
    assert_allclose(
        tree.covariance()[first, second], np.cov(samples.T, ddof=0)[first, second], 1e-7
    )


@settings(max_examples=10)
@given(seed=SEEDS, gaps=st.booleans())
def test_discrete_tree_is_the_maximum_spanning_tree(seed, gaps):
    rng = np.random.default_rng(seed)
    hidden = rng.standard_normal((400, 6)) @ rng.standard_normal((6, 6))
    samples = np.stack(
        [np.digitize(x, np.arange(1 + k % 3) - 0.5) for k, x in enumerate(hidden.T)], 1
    )
    samples = np.where(rng.random(samples.shape) < 0.1 * gaps, np.nan, samples)
    information = np.zeros((6, 6))
    for i, j in itertools.combinations(range(6), 2):
        both = samples[~np.isnan(samples[:, [i, j]]).any(axis=1)].astype(str)
        information[i, j] = information[j, i] = mutual_info_score(both[:, i], both[:, j])
    tree = mf.learn.chow_liu(samples, pseudocount=0)
    assert isinstance(tree, mf.learn.CategoricalTree) and tree.edges == best_tree(information)
    if not gaps:
        assert_allclose(tree.edge_table()["weight"], [information[edge] for edge in tree.edges])


def test_gaps_that_depend_on_seen_values_do_not_bias_the_fit():
    rng = np.random.default_rng(0)
    truth = tree_covariance([-1, 0, 1], [0, 0.8, -0.6])
    samples = rng.multivariate_normal([1, 2, 3], truth, 20_000)
    samples[samples[:, 0] > 1.3, 1] = np.nan
    tree = mf.learn.chow_liu(samples)
    assert np.nanmean(samples[:, 1]) < 1.6
    assert_allclose(tree.mean, [1, 2, 3], atol=0.03)  # About three standard errors.
    assert_allclose(tree.covariance(), truth, atol=0.05)


def test_stock_tree_has_the_reference_divergence(stocks):
    tree = mf.learn.chow_liu(stocks)
    assert tree.divergence(stocks.cov(ddof=0)) == pytest.approx(16.79, abs=0.005)
    assert {"SLB", "BHI"} in map(set, tree.edges)
    assert mf.learn.chow_liu(covariance=stocks.cov()).edges == tree.edges


def test_newsgroup_tree_has_the_reference_likelihood(newsgroups):
    tree = mf.learn.chow_liu(newsgroups, pseudocount=0)
    assert tree.log_likelihood(newsgroups) == pytest.approx(-238_712.6, abs=0.05)


def test_a_sparse_table_gives_the_tree_of_its_dense_form():
    marks = np.random.default_rng(0).normal(size=(200, 5)).cumsum(axis=1) > 1
    assert mf.learn.chow_liu(sparse.csr_array(marks)).edges == mf.learn.chow_liu(marks).edges


def test_marks_deviance_on_the_butterfly_graph(data):
    marks = pd.read_csv(data / "graphs/marks.csv")
    S = marks.cov(ddof=0).to_numpy()
    butterfly = [(0, 1), (0, 2), (1, 2), (2, 3), (2, 4), (3, 4)]
    K = mf.fit_graph(S, butterfly).J.toarray()
    assert -88 * np.linalg.slogdet(K @ S)[1] == pytest.approx(0.895712, abs=1e-6)
    assert set(mf.learn.chow_liu(marks.to_numpy()).edges) < set(butterfly)
    assert mf.learn.graphical_lasso(marks.to_numpy(), alpha=0.5).edges == butterfly


@pytest.mark.parametrize(
    ("parent", "expected"), [([-1, 0, 0, 0, 0], 0.007910), ([-1, 0, 1, 2, 3], 0.010379)]
)
def test_star_and_chain_have_the_reference_exponents(parent, expected):
    covariance = 9 * tree_covariance(parent, [0, 0.6, 0.5, 0.4, 0.3])
    assert mf.learn.error_exponent(covariance) == pytest.approx(expected, abs=5e-7)


@settings(max_examples=15)
@given(size=st.integers(3, 12), seed=SEEDS)
def test_each_exponent_is_the_least_over_all_rivals(size, seed):
    graph, P = random_latent_tree(size, np.random.default_rng(seed), hide=0, signed=True)

    def information_and_form(pair):
        M, block = np.zeros_like(P), np.ix_(pair, pair)
        M[block] = np.linalg.inv(P[block]) - np.eye(2)
        return -np.log(1 - P[pair] ** 2) / 2, M

    rates = {}
    for rival in nx.non_edges(graph):
        for edge in itertools.pairwise(nx.shortest_path(graph, *rival)):
            (I_e, M_e), (I_f, M_f) = information_and_form(edge), information_and_form(rival)
            rate = (I_e - I_f) ** 2 / np.trace(np.linalg.matrix_power((M_e - M_f) @ P, 2))
            rates.setdefault(tuple(sorted(edge)), []).append((rate, *sorted(rival)))
    table = mf.learn.edge_exponents(P)
    assert len(table) == size - 1 and table["exponent"].is_monotonic_increasing
    for row in table.itertuples():
        rate, *rival = min(rates[row.source, row.target])
        assert row.exponent == pytest.approx(rate) and [row.rival_source, row.rival_target] == rival


def test_discrete_exponents_match_enumeration():
    rng = np.random.default_rng(1)
    tree = mf.learn.chow_liu(np.digitize(rng.normal(size=(500, 3)).cumsum(axis=1), [-1, 1]))
    states, chance = enumerate_tree(tree.model)

    def density(i, j):
        same_i, same_j = (states[:, k] == states[:, k, None] for k in (i, j))
        return np.log((same_i & same_j) @ chance / (same_i @ chance) / (same_j @ chance))

    for row in mf.learn.edge_exponents(tree).itertuples():
        lead = density(row.source, row.target) - density(0, 2)
        variance = chance @ lead**2 - (chance @ lead) ** 2
        assert row.exponent == pytest.approx((chance @ lead) ** 2 / (2 * variance))


def test_two_columns_have_no_rival_and_hidden_nodes_no_exponent():
    assert mf.learn.error_exponent([[1, 0.5], [0.5, 1]]) == np.inf
    with pytest.raises(ValueError, match="Chow-Liu tree"):
        mf.learn.error_exponent(mf.learn.GaussianTree.of([3, 3, 3, -1], [0.7] * 4, 3))


def test_the_gallery_simulates_the_errors_of_the_learner():
    rng = np.random.default_rng(0)
    star = mf.learn.GaussianTree.of([-1, 0, 0, 0, 0], [0, 0.6, 0.5, 0.4, 0.3], 5)
    wrong = [
        mf.learn.chow_liu(rows).edges != star.edges
        for rows in np.split(star.sample(24_000, rng), 400)
    ]
    assert np.mean(wrong) == pytest.approx(error_rate(star, 60, 20_000, rng), abs=0.08)  # 3 sigma.
