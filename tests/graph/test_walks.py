"""Walk sums and belief propagation, on the example of Willsky (2010)."""

import numpy as np
import pytest
from graph_models import (
    blocks_on,
    chord,
    dominant,
    forest_pattern,
    grid_adjacency,
    walk_summable_grid,
)
from numpy.testing import assert_allclose

import marfield as mf

H = [1.0, 2.0, 3.0, 4.0]


@pytest.mark.parametrize(
    ("r", "radius", "variances", "means_converge"),
    [
        (0.39, 0.9990, [3.3130, 2.4276], True),
        (0.395, 1.0118, [4.0720, 2.8877], True),
        (0.39867, 1.0212, [6.7430, 4.5087], False),
        (0.4, 1.0246, None, False),
    ],
)
def test_the_published_table(r, radius, variances, means_converge):
    model = mf.GraphModel(chord(r), H)
    assert_allclose(mf.walk_sum_radius(model), radius, atol=5e-5)
    assert (mf.computation_tree_radius(model) < 1) == (variances is not None)
    if variances is None:
        with pytest.raises(mf.ConvergenceError, match=r"precision at node.*not walk-summable"):
            mf.solve(mf.GraphModel(chord(r)), "bp")
    else:
        solution = mf.solve(mf.GraphModel(chord(r)), "bp")
        assert solution.variance_method == "bp"
        assert_allclose(solution.variance[:2], variances, atol=5e-5)
    if means_converge:
        assert_allclose(mf.solve(model, "bp").mean, np.linalg.solve(chord(r), H), rtol=1e-8)
    else:
        with pytest.raises(mf.ConvergenceError, match=r"not walk-summable.*nested-dissection"):
            mf.solve(model, "bp")


def test_the_true_marginals():
    solution = mf.solve(mf.GraphModel(chord(0.39), H))
    assert_allclose(solution.variance[:2], [2.0955, 1.2802], atol=5e-5)
    assert_allclose(solution.mean, [10.0023, 3.2787, 13.2809, 13.0804], atol=5e-5)


@pytest.mark.parametrize("sizes", [[1] * 9, [2, 1, 3] * 3])
@pytest.mark.parametrize("depth", [0, 1, 4])
def test_the_computation_tree_is_what_bp_solves(sizes, depth):
    rng = np.random.default_rng(0)
    J = dominant(blocks_on(grid_adjacency(3, 3), sizes), rng)
    model = mf.GraphModel(J, rng.standard_normal(sum(sizes)), node_sizes=sizes)
    tree, origin = mf.computation_tree(model, 0, depth)
    assert origin[0] == 0 and origin.size == {0: 1, 1: 3, 4: 1 + 2 + 4 + 8 + 16}[depth]
    covariance, beliefs, root = np.linalg.inv(tree.J.toarray()), mf.bp_sweeps(model, 4), sizes[0]
    assert_allclose(beliefs.mean[depth, :root], (covariance @ tree.h)[:root], rtol=1e-12)
    assert_allclose(beliefs.variance[depth, :root], covariance.diagonal()[:root], rtol=1e-12)


def test_the_radius_of_a_computation_tree():
    model = mf.GraphModel(chord(0.4))
    trees = [mf.computation_tree(model, node, 6)[0].J.toarray() for node in range(4)]
    expected = max(1 - np.linalg.eigvalsh(tree)[0] for tree in trees)
    assert_allclose(mf.computation_tree_radius(model, 6), expected, rtol=1e-8)
    with pytest.raises(ValueError, match="too large"):
        mf.computation_tree(model, 0, 1000)


def test_walks_add_up_to_covariances():
    J = chord(0.3) * np.outer(H, H)
    sums = mf.walk_sums(mf.GraphModel(J), 1, 200)
    assert_allclose(sums.sum(axis=0), np.linalg.inv(J)[1], atol=1e-12)
    # From node 1 to node 3 in two steps, by node 0 and by node 2, the walks cancel.
    assert sums[2, 3] == pytest.approx(0)
    assert_allclose(mf.walk_sums(mf.GraphModel(J), 1, 2, absolute=True)[2, 3], 2 * 0.09 / 8)


@pytest.mark.parametrize("schedule", ["parallel", "serial"])
def test_bp_is_exact_on_trees_and_low_on_attractive_grids(schedule):
    rng = np.random.default_rng(0)
    J, h = dominant(forest_pattern(50, rng), rng).toarray(), rng.standard_normal(50)
    solution = mf.solve(mf.GraphModel(J, h), "bp", schedule=schedule)
    assert solution.exact_variances
    assert_allclose(solution.variance, np.linalg.inv(J).diagonal(), rtol=1e-9)
    J = walk_summable_grid(15, rng, low=0)
    solution = mf.solve(mf.GraphModel(J, np.ones(225)), "bp", schedule=schedule)
    assert_allclose(mf.walk_sum_radius(solution.model), 0.99, atol=1e-9)
    assert_allclose(solution.mean, np.linalg.solve(J, np.ones(225)), rtol=1e-7)
    assert (solution.variance < np.linalg.inv(J).diagonal()).all()


def test_bp_variances_ignore_signs():
    J = walk_summable_grid(6, np.random.default_rng(0))
    signed, attractive = (mf.solve(mf.GraphModel(K), "bp") for K in (J, 2 * np.eye(36) - abs(J)))
    assert_allclose(signed.variance, attractive.variance, rtol=1e-12)


def test_the_radius_of_vector_nodes_uses_whitened_blocks():
    block = np.array([[2.0, 1.9], [1.9, 2.0]])
    model = mf.GraphModel(np.kron(chord(0.39), block), node_sizes=2)
    assert_allclose(mf.walk_sum_radius(model), 0.9990, atol=5e-5)
    assert_allclose(
        mf.solve(model, "bp").variance[0], 3.3130 * np.linalg.inv(block)[0, 0], rtol=1e-4
    )
