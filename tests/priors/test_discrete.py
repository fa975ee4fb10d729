"""Discrete trees against enumeration."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import marfield as mf


def random_tree(rng, size, states):
    label = rng.permutation(size)
    parent = np.empty(size, dtype=int)
    for node in range(size):
        above = rng.integers(-1, node) if node else -1
        parent[label[node]] = -1 if above < 0 else label[above]
    prior = rng.dirichlet(np.ones(states), (parent < 0).sum())
    return parent, prior, rng.dirichlet(np.ones(states), (size, states))


def enumerate_joint(parent, prior, tables):
    labellings = np.array(list(itertools.product(range(prior.shape[1]), repeat=parent.size)))
    joint, roots = np.ones(len(labellings)), iter(prior)
    for node, above in enumerate(parent):
        own = labellings[:, node]
        joint *= next(roots)[own] if above < 0 else tables[node, labellings[:, above], own]
    return labellings, joint


@pytest.mark.parametrize(("seed", "states"), [(0, 2), (1, 3), (2, 3), (3, 1)])
@pytest.mark.parametrize("soft", [False, True])
def test_everything_matches_enumeration(seed, states, soft):
    rng = np.random.default_rng(seed)
    parent, prior, tables = random_tree(rng, 7, states)
    labellings, joint = enumerate_joint(parent, prior, tables)
    count, nodes = 300, rng.permutation(7)[:5]
    weights = rng.random(count)
    if soft:
        logs = 3 * rng.standard_normal((count, 5, states))
        evidence = mf.Evidence(log_likelihood=logs, nodes=nodes, weights=weights)
        likelihood = np.exp(logs)
    else:
        seen = rng.integers(-1, states, (count, 5))
        evidence = mf.Evidence(seen, nodes=nodes, weights=weights)
        likelihood = (seen[..., None] == np.arange(states)) | (seen[..., None] < 0)
    full = joint * likelihood[:, np.arange(5), labellings[:, nodes]].prod(axis=2)
    chance = full / full.sum(axis=1, keepdims=True)
    hot = np.eye(states)[labellings]

    tree = mf.DiscreteTree(parent, prior, tables)
    posterior = tree.infer(evidence)

    assert_allclose(posterior.log_likelihood, np.log(full.sum(axis=1)), atol=1e-12)
    assert_allclose(tree.log_likelihood(evidence), posterior.log_likelihood)
    assert_allclose(posterior.marginals, np.einsum("sl,lnk->snk", chance, hot), atol=1e-12)
    pairs = np.einsum("l,lni,lnk->nik", weights @ chance, hot[:, parent], hot)
    assert_allclose(posterior.pair_counts[parent >= 0], pairs[parent >= 0], atol=1e-10)
    assert_allclose(posterior.root_counts, pairs[parent < 0].sum(axis=1), atol=1e-10)
    assert_array_equal(tree.most_likely(evidence), labellings[full.argmax(axis=1)])


def test_samples_follow_the_posterior():
    parent, prior, tables = random_tree(np.random.default_rng(5), 4, 2)
    labellings, joint = enumerate_joint(parent, prior, tables)
    tree = mf.DiscreteTree(parent, prior, tables)
    for given, exact in [(None, joint), ([-1, 1, -1, -1], joint * labellings[:, 1])]:
        drawn = tree.sample(40_000, rng=0, given=given)
        share = np.bincount(drawn @ [8, 4, 2, 1], minlength=16) / len(drawn)
        assert_allclose(share, exact / exact.sum(), atol=0.01)  # Four standard errors.


def test_a_star_whose_leaves_disagree_does_not_underflow():
    table = np.array([[0.9, 0.1], [0.1, 0.9]])
    seen = np.r_[-1, np.zeros(2000), np.ones(2001)]
    tree = mf.DiscreteTree(np.r_[-1, np.zeros(4001, dtype=int)], [0.5, 0.5], table)
    exact = logsumexp(np.log(0.5) + np.log(table) @ [2000, 2001])
    assert_allclose(tree.log_likelihood(seen), exact)
    assert_allclose(tree.marginals(seen)[0], [0.1, 0.9])


def test_a_long_chain_keeps_its_likelihood():
    table = np.array([[0.7, 0.3], [0.4, 0.6]])
    tree = mf.DiscreteTree(np.arange(50_000) - 1, [0.5, 0.5], table)
    seen = tree.sample(1, rng=0)[0]
    assert_allclose(tree.log_likelihood(seen), np.log(table[seen[:-1], seen[1:]]).sum() - np.log(2))


def test_em_never_lowers_the_likelihood_and_finds_tied_tables():
    parent = (np.arange(15) - 1) // 2
    table = [[0.9, 0.1], [0.2, 0.8]]
    seen = mf.DiscreteTree(parent, [0.3, 0.7], table).sample(4000, rng=0)
    seen[:, 1:7] = -1
    tree = start = mf.DiscreteTree(parent, [0.5, 0.5], [[0.6, 0.4], [0.4, 0.6]])
    reached = []
    for _ in range(10):
        posterior = tree.infer(seen, marginals=False)
        reached.append(posterior.total_log_likelihood)
        tree = tree.updated(posterior)
    assert (np.diff(reached) >= 0).all()
    assert_allclose(start.fit(seen).transition[0], table, atol=0.02)
    with pytest.raises(mf.ConvergenceError, match="still improving"):
        start.fit(seen, max_iterations=2)
    with pytest.raises(ValueError, match="tolerance"):
        start.fit(seen, tolerance=np.nan)


def test_impossible_evidence():
    tree = mf.DiscreteTree([-1, 0], [0.5, 0.5], np.eye(2))
    assert_allclose(tree.log_likelihood([[0, 0], [0, 1]]), [np.log(0.5), -np.inf])
    assert_allclose(tree.marginals([np.nan, 1]), [[0, 1], [0, 1]])
    for method in (tree.infer, tree.most_likely):
        with pytest.raises(ValueError, match="Sample 1 has probability zero"):
            method([[0, 0], [0, 1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 0], [1.0], [[1.0]]), "cycle"),
        (([-1, 0], [0.5, 0.6], np.eye(2)), "sum to one.*prior"),
        (([-1, 0], [0.5, 0.5], [[1, 0], [0.5, 0.4]]), r"transition\[0, 1\] sum to 0.9"),
        (([-1, 0], [1.5, -0.5], np.eye(2)), "negative"),
        (([-1, 0], [0.5, 0.5], np.eye(3)), "2 x 2"),
        (([-1, 0], [0.5, 0.5], np.eye(2), [0, 1]), "group"),
    ],
)
def test_bad_models(arguments, message):
    with pytest.raises(ValueError, match=message):
        mf.DiscreteTree(*arguments)


@pytest.mark.parametrize(
    ("seen", "message"), [([0, 2], "state 2"), ([0.5, 1], "whole"), ([0, 1, 1], "3 columns")]
)
def test_bad_evidence(seen, message):
    with pytest.raises(ValueError, match=message):
        mf.DiscreteTree([-1, 0], [0.5, 0.5], np.eye(2)).infer(seen)
