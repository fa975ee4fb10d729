"""What every iterative method owes its caller."""

import numpy as np
import pytest
from graph_models import (
    blocks_on,
    chord,
    dense,
    dominant,
    grid_adjacency,
    grid_precision,
    laplacian,
    random_pattern,
)
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import cg, gmres

import marfield as mf

METHODS = [
    ("bp", {}),
    ("bp", {"damping": 0.3}),
    *(
        ("embedded-trees", {"variant": variant})
        for variant in ("cg", "one", "cycle", "adaptive", "blocks", "tree-blocks")
    ),
    ("feedback", {}),
    ("feedback", {"size": 3}),
    ("feedback", {"size": 0}),
    ("feedback", {"size": 3, "rest": "embedded-trees"}),
    ("feedback", {"local": True}),
    ("cavity", {"leaf_size": 12, "width": 2}),
    ("cavity", {"leaf_size": 12, "width": None, "refinement": "richardson"}),
    ("multigrid", {}),
]
NAMES = ["bp", "embedded-trees", "feedback", "cavity", "multigrid"]
every_method = pytest.mark.parametrize(("method", "options"), METHODS, ids=str)


def example(kind):
    rng = np.random.default_rng(5)
    sizes = rng.integers(1, 4, 30)
    pattern, arguments = {
        "grid": (grid_adjacency(9, 8), {"shape": (9, 8)}),
        "scattered": (random_pattern(90, 2.5, rng), {}),  # With lone nodes and several parts.
        "vector": (blocks_on(grid_adjacency(6, 5), sizes), {"node_sizes": sizes, "shape": (6, 5)}),
        "diagonal": (sparse.eye_array(20), {}),
        "single": (sparse.eye_array(1), {}),
    }[kind]
    J = dominant(pattern, rng, slack=0.3).toarray()
    return J, rng.standard_normal(len(J)), arguments


@every_method
@pytest.mark.parametrize("kind", ["grid", "scattered", "vector", "diagonal", "single"])
def test_means_are_exact_and_variances_are_labelled(method, options, kind):
    J, h, arguments = example(kind)
    scale = 10 ** np.random.default_rng(0).uniform(-30, 30, len(J))
    model = mf.GraphModel(J * np.outer(scale, scale), h * scale, **arguments)
    solution, covariance = mf.solve(model, method, **options), np.linalg.inv(J)
    assert solution.method == method and solution.residuals[-1] <= 1e-10
    assert_allclose(solution.mean * scale, covariance @ h, atol=1e-8)
    error = np.abs(solution.variance * scale**2 / covariance.diagonal() - 1).max()
    assert error < (1e-8 if solution.exact_variances else 0.2)
    if solution.log_determinant is not None:
        expected = np.linalg.slogdet(J)[1] + 2 * np.log(scale).sum()
        assert_allclose(solution.log_determinant, expected, atol=1e-9)


@every_method
def test_no_potential_and_a_warm_start_need_no_steps(method, options):
    J, h, arguments = example("grid")
    assert not mf.solve(mf.GraphModel(J, **arguments), method, **options).mean.any()
    mean = np.linalg.solve(J, h)
    warm = mf.solve(mf.GraphModel(J, h, **arguments), method, initial=mean, **options)
    assert warm.iterations == 0
    assert_allclose(warm.mean, mean, atol=1e-12)


@pytest.mark.parametrize("method", ["auto", "tree", "nested-dissection", *NAMES])
@pytest.mark.parametrize(
    ("J", "fault"),
    [
        ([[1, 2], [2, 1]], "indefinite"),
        ([[1, -1], [-1, 1]], "singular"),
        ([[1, 0], [0, 0]], "singular"),
        ([[-1]], "indefinite"),
    ],
)
def test_every_method_refuses_a_bad_matrix(method, J, fault):
    with pytest.raises(np.linalg.LinAlgError, match=rf"J is {fault}.*node \d"):
        mf.solve(mf.GraphModel(J), method)


@pytest.mark.parametrize("side", [35, 150])
def test_large_bad_matrices_are_refused_even_where_an_iteration_would_converge(side):
    free = sparse.block_diag([sparse.eye_array(5), laplacian(grid_adjacency(side, side))])
    with pytest.raises(np.linalg.LinAlgError, match="singular") as caught:
        mf.solve(mf.GraphModel(free), "bp")
    assert caught.value.variable >= 5
    for J in (
        grid_precision(side, -0.05),
        abs(grid_precision(side, -0.05)),
        grid_precision(side, -1.9),
    ):
        with pytest.raises(np.linalg.LinAlgError, match="indefinite"):
            mf.solve(mf.GraphModel(J), "bp")
    assert not mf.solve(mf.thin_plate((side, side), ridge=0.1), "embedded-trees").mean.any()


@pytest.mark.parametrize("method", ["bp", "embedded-trees", "cavity", "multigrid"])
def test_the_iteration_limit_raises(method):
    model = mf.GraphModel(grid_precision(20, 0.01), np.arange(400.0), shape=(20, 20))
    with pytest.raises(mf.ConvergenceError, match=r"after 2 steps.*nested-dissection"):
        mf.solve(model, method, max_iterations=2)


def test_a_tolerance_below_rounding_is_reported_as_such():
    model = mf.GraphModel(grid_precision(10, 1e-4), np.arange(100.0))
    with pytest.raises(mf.ConvergenceError, match=r"stalled.*larger one"):
        mf.solve(model, "embedded-trees", tolerance=1e-16)


@pytest.mark.parametrize(
    ("method", "krylov"),
    [("embedded-trees", cg), ("multigrid", cg), ("feedback", cg), ("cavity", gmres), ("auto", cg)],
)
def test_preconditioners_speed_scipy_up(method, krylov):
    rng = np.random.default_rng(0)
    weights = sparse.triu(grid_adjacency(20, 20), format="csr")
    weights.data = rng.lognormal(sigma=2, size=weights.nnz)
    J, h = laplacian(weights + weights.T) + 0.1 * sparse.eye_array(400), rng.standard_normal(400)
    operator = mf.preconditioner(mf.GraphModel(J, shape=(20, 20)), method)
    x, unfinished = krylov(J, h, M=operator, rtol=1e-10, maxiter=80 if krylov is cg else 2)
    assert not unfinished and cg(J, h, rtol=1e-10, maxiter=160)[1]
    assert_allclose(x, np.linalg.solve(dense(J), h), atol=1e-7)


def test_auto_says_when_the_factor_does_not_fit():
    J = grid_precision(30, 0.5)
    model = mf.GraphModel(J, np.ones(900), shape=(30, 30))
    with pytest.warns(UserWarning, match="multigrid"):
        solution = mf.solve(model, memory=1e4)
    assert solution.method == "multigrid" and "approximate" in solution.notes[0]
    assert solution.log_determinant is None and solution.variance_method == "low-rank colouring"
    assert_allclose(solution.mean, 2, rtol=1e-8)
    error = np.sqrt(np.mean((solution.variance / np.linalg.inv(dense(J)).diagonal() - 1) ** 2))
    assert error < 0.005 and 0.7 < solution.variance_error / error < 1.4
    with pytest.raises(ValueError, match="Samples need"):
        solution.sample(1)


def test_threads_change_nothing():
    model = mf.membrane((460, 460), ridge=8.0).observe(np.arange(460**2) % 7)
    one, two = (mf.solve(model, "bp", workers=workers) for workers in (1, 2))
    assert (one.mean == two.mean).all() and (one.std == two.std).all()
    assert_allclose(model.J @ two.mean, model.h, atol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "lu"}, "method must be one of"),
        ({"method": "bp", "width": 3}, "no option width. It takes schedule, damping"),
        ({"width": 3}, "It takes none"),
        ({"method": "bp", "damping": 1}, "damping"),
        ({"method": "bp", "tolerance": np.nan}, "tolerance"),
        ({"method": "bp", "initial": [1]}, "initial"),
        ({"method": "feedback", "nodes": [4]}, "from 0 to 3"),
        ({"method": "feedback", "size": -1}, "size"),
        ({"method": "multigrid", "variant": "multipole"}, "needs a pyramid"),
        ({"workers": 0}, "workers"),
        ({"memory": -1}, "memory"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(ValueError, match=message):
        mf.solve(mf.GraphModel(chord(0.3)), **arguments)
