"""The exact solvers against dense algebra."""

import numpy as np
import pytest
from graph_models import (
    assert_exact,
    blocks_on,
    dominant,
    forest_pattern,
    grid_adjacency,
    grid_precision,
    laplacian,
    random_pattern,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import marfield as mf

seeds = st.integers(0, 2**32 - 1)


@settings(max_examples=40)
@given(n=st.integers(1, 60), seed=seeds, largest=st.sampled_from([1, 3]))
def test_forests(n, seed, largest):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, largest + 1, n)
    J = dominant(blocks_on(forest_pattern(n, rng), sizes), rng)
    h = rng.standard_normal(J.shape[0])
    solution = mf.solve(mf.GraphModel(J, h, node_sizes=sizes))
    assert solution.method == "tree"
    assert_exact(solution, J, h)


@settings(max_examples=30)
@given(n=st.integers(1, 400), degree=st.sampled_from([0, 1, 2, 3, 8]), seed=seeds)
def test_any_graph(n, degree, seed):
    rng = np.random.default_rng(seed)
    J, h = dominant(random_pattern(n, degree, rng), rng), rng.standard_normal(n)
    assert_exact(mf.solve(mf.GraphModel(J, h), "nested-dissection"), J, h)


@pytest.mark.parametrize(
    "shape", [(9, 9), (23, 17), (300,), (1, 200), (2, 90), (7, 8, 6), (4,) * 4]
)
@pytest.mark.parametrize("builder", [mf.membrane, mf.thin_plate])
@pytest.mark.parametrize("periodic", [False, True])
def test_grids_of_any_shape_and_stencil(shape, builder, periodic):
    rng = np.random.default_rng(0)
    J = dominant(builder(shape, periodic=periodic).J, rng)
    h = rng.standard_normal(J.shape[0])
    assert_exact(mf.solve(mf.GraphModel(J, h, shape=shape), "nested-dissection"), J, h)


@pytest.mark.parametrize("side", [9, 15])
def test_the_whole_covariance_is_the_inverse(side):
    J = grid_precision(side, 0.1)
    inverse = mf.preconditioner(mf.GraphModel(J, shape=(side, side)), "nested-dissection")
    assert_allclose(inverse @ np.eye(side**2), np.linalg.inv(J.toarray()), rtol=1e-9)


@pytest.mark.parametrize("degree", [0, 1, 4])
def test_a_shape_that_misleads_costs_only_time(degree):
    rng = np.random.default_rng(degree)
    J, h = dominant(random_pattern(400, degree, rng), rng), rng.standard_normal(400)
    assert_exact(mf.solve(mf.GraphModel(J, h, shape=(20, 20)), "nested-dissection"), J, h)


def test_a_front_too_large_for_one_piece():
    rng = np.random.default_rng(0)
    hubs = sparse.block_diag([np.ones((1001, 1001)), grid_adjacency(10, 10)])
    J = dominant(hubs + random_pattern(1101, 1, rng), rng)
    h = rng.standard_normal(1101)
    assert_exact(mf.solve(mf.GraphModel(J, h)), J, h)


def test_vector_nodes_on_a_grid():
    rng = np.random.default_rng(0)
    J = dominant(blocks_on(grid_adjacency(12, 11), [2] * 132), rng)
    h = rng.standard_normal(264)
    model = mf.GraphModel(J, h, shape=(12, 11), node_sizes=2)
    assert_exact(mf.solve(model), J, h)
    assert model.image(h)[1, 0, 1] == h[23]


def test_threads_change_nothing():
    model = mf.GraphModel(grid_precision(150, 0.1), np.ones(22500), shape=(150, 150))
    one, three = (mf.solve(model, workers=workers) for workers in (1, 3))
    assert_allclose(one.mean, 10, rtol=1e-10)
    assert_allclose(three.std, one.std, rtol=1e-12)
    # The grid's eigenvalues are known.
    waves = 2 - 2 * np.cos(np.pi * np.arange(150) / 150)
    spectrum = waves + waves[:, None] + 0.1
    assert_allclose(three.log_determinant, np.log(spectrum).sum(), rtol=1e-12)
    assert_allclose(three.variance.sum(), (1 / spectrum).sum(), rtol=1e-11)


@pytest.mark.parametrize("kind", ["forest", "grid", "small", "constrained"])
def test_samples_have_the_right_moments(kind):
    rng, side = np.random.default_rng(1), 4 if kind == "small" else 12
    J = dominant(forest_pattern(144, rng) if kind == "forest" else grid_adjacency(side, side), rng)
    model, free = mf.GraphModel(J, rng.standard_normal(side**2)), np.eye(side**2)
    if kind == "constrained":
        J = laplacian(grid_adjacency(12, 12))
        model, free = mf.GraphModel(J, model.h).sum_to_zero(), linalg.null_space(np.ones((1, 144)))
    solution = mf.solve(model)
    samples = solution.sample(20_000, rng=0)
    white = (samples - solution.mean) @ free @ np.linalg.cholesky(free.T @ J @ free)
    # Five standard errors, of a mean and of a variance.
    assert np.abs(white.mean(axis=0)).max() < 5 / np.sqrt(20_000)
    assert np.abs(np.cov(white.T) - np.eye(free.shape[1])).max() < 5 * np.sqrt(2 / 20_000)


@pytest.mark.parametrize("case", ["sum", "plane", "elsewhere", "proper", "forest"])
def test_constraints_match_the_model_on_their_null_space(case):
    rng = np.random.default_rng(2)
    J = {
        "sum": sparse.block_diag([laplacian(grid_adjacency(10, 9))] * 2),
        "plane": mf.thin_plate((15, 12)).J,
        "elsewhere": sparse.block_diag([sparse.eye_array(90), laplacian(grid_adjacency(10, 9))]),
        "proper": dominant(grid_adjacency(15, 12), rng),
        "forest": laplacian(grid_adjacency(180, 1)),
    }[case]
    A = {
        "sum": np.kron(np.eye(2), np.ones(90)),
        "elsewhere": np.linspace(2, 1, 180)[None],
        "forest": np.eye(180)[[7]],
    }.get(case, rng.standard_normal((3, 180)))
    h, b = rng.standard_normal(180), rng.standard_normal(len(A))
    solution = mf.solve(mf.GraphModel(J, h).constrain(A, b))
    free, feasible = linalg.null_space(A), np.linalg.pinv(A) @ b
    covariance = free @ np.linalg.inv(free.T @ J @ free) @ free.T
    assert_allclose(solution.mean, feasible + covariance @ (h - J @ feasible), rtol=1e-7, atol=1e-7)
    assert_allclose(solution.variance, covariance.diagonal(), rtol=1e-7, atol=1e-10)
    assert_allclose(solution.log_determinant, np.linalg.slogdet(free.T @ J @ free)[1], atol=1e-7)


def test_constraints_that_pin_too_little_or_repeat_are_refused():
    plate = mf.thin_plate((12, 12))
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        mf.solve(plate.sum_to_zero())
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        mf.solve(mf.membrane((5, 5)).constrain(np.eye(25)[[0]] - np.eye(25)[[9]]))
    with pytest.raises(ValueError, match="Constraint 1 "):
        mf.solve(mf.membrane((5, 5)).sum_to_zero().sum_to_zero())


@pytest.mark.parametrize("pattern", [forest_pattern, lambda n, rng: random_pattern(n, 3, rng)])
def test_wildly_scaled_rows(pattern):
    rng = np.random.default_rng(3)
    J, scale = dominant(pattern(200, rng), rng).toarray(), 10 ** rng.uniform(-100, 100, 200)
    solution = mf.solve(mf.GraphModel(J * np.outer(scale, scale), scale))
    assert_allclose(solution.mean * scale, np.linalg.solve(J, np.ones(200)), atol=1e-10)
    assert_allclose(solution.std * scale, np.sqrt(np.linalg.inv(J).diagonal()), rtol=1e-10)


@pytest.mark.parametrize("side", [3, 7, 20, 101])
@pytest.mark.parametrize("builder", [mf.membrane, mf.thin_plate])
@pytest.mark.parametrize("weight", [1.0, 0.3, 1e7 / 3])
def test_an_intrinsic_prior_is_singular_however_it_rounds(side, builder, weight):
    for shape in (side, side), (side * side,):
        with pytest.raises(np.linalg.LinAlgError, match=r"singular.*node \d+"):
            mf.solve(builder(shape, weight))


def test_the_fault_is_placed_in_the_right_part():
    loose = sparse.block_diag([grid_precision(12, 1), grid_precision(3, 0), grid_precision(9, 1)])
    with pytest.raises(np.linalg.LinAlgError, match="singular") as caught:
        mf.solve(mf.GraphModel(loose))
    assert 144 <= caught.value.variable < 153
    J = grid_precision(20, 0.1).tolil()
    J[207, 208] = J[208, 207] = 9
    with pytest.raises(np.linalg.LinAlgError, match=r"indefinite.*node 20[78] "):
        mf.solve(mf.GraphModel(J, shape=(20, 20)))


def test_tree_refuses_a_cycle():
    with pytest.raises(ValueError, match=r"not a forest.*nested-dissection"):
        mf.solve(mf.GraphModel(grid_precision(3, 1)), "tree")


@pytest.mark.parametrize("J", [np.eye(3), np.eye(3) + 0.1, grid_precision(12, 1)])
def test_a_mean_that_overflows_is_refused(J):
    with pytest.raises(ValueError, match="overflows"):
        mf.solve(mf.GraphModel(1e-300 * J, np.full(J.shape[0], 1e300)))
