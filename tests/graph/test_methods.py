"""The behaviour that sets each iterative method apart."""

import numpy as np
import pytest
from graph_models import assert_exact, grid_adjacency, grid_precision, walk_summable_grid
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import splu

import marfield as mf


def test_more_and_better_trees_take_fewer_steps():
    rng, steps = np.random.default_rng(0), {"one": [], "cycle": [], "adaptive": [], "cg": []}
    for _ in range(20):
        J = walk_summable_grid(15, rng)
        model, exact = (
            mf.GraphModel(J, np.ones(225), shape=(15, 15)),
            np.linalg.solve(J, np.ones(225)),
        )
        for variant, counts in steps.items():
            solution = mf.solve(model, "embedded-trees", variant=variant)
            assert_allclose(solution.mean, exact, atol=1e-7)
            counts.append(solution.iterations)
    one, two, adaptive, conjugate = (np.mean(counts) for counts in steps.values())
    assert one > two > adaptive > conjugate and 18 <= conjugate <= 24
    blocks = mf.solve(model, "embedded-trees", variant="blocks", block_size=15)
    assert 15 <= blocks.iterations / 15 <= 40
    assert_allclose(blocks.mean, exact, atol=1e-7)


def test_the_fixed_trees_on_a_grid_are_combs():
    J, cell = walk_summable_grid(5, np.random.default_rng(0)), np.arange(25)
    x, residuals = np.zeros(25), []
    for line, across in (cell // 5, cell % 5), (cell % 5, cell // 5):
        comb = (line == line[:, None]) | ((across == 0) & (across[:, None] == 0))
        x += np.linalg.solve(J * comb, 1 - J @ x)
        residuals.append(np.linalg.norm(1 - J @ x) / 5)
    solution = mf.solve(
        mf.GraphModel(J, np.ones(25), shape=(5, 5)), "embedded-trees", variant="cycle"
    )
    assert_allclose(solution.residuals[:3], [1, *residuals], rtol=1e-12)


def test_an_indefinite_tree_gives_way_to_the_diagonal():
    J = 0.1 * np.eye(6) + 0.9
    solution = mf.solve(mf.GraphModel(J, np.arange(6.0)), "embedded-trees")
    assert "diagonal" in solution.notes[0]
    assert_allclose(solution.mean, np.linalg.solve(J, np.arange(6.0)), atol=1e-8)
    with pytest.raises(mf.ConvergenceError, match="not walk-summable"):
        mf.solve(mf.GraphModel(J, np.arange(6.0)), "embedded-trees", variant="one")


def test_feedback_variances_rise_from_bp_to_the_truth():
    J, h = walk_summable_grid(10, np.random.default_rng(0), low=0), np.ones(100)
    model, truth = mf.GraphModel(J, h), np.linalg.inv(J).diagonal()
    below = mf.solve(model, "bp").variance
    for size in 0, 5, 10:
        solution = mf.solve(model, "feedback", size=size)
        nodes = solution.details["feedback_nodes"]
        assert len(nodes) == size and not solution.exact_variances
        assert (below < solution.variance + 1e-8).all() and (solution.variance < truth + 1e-8).all()
        assert_allclose(solution.variance[nodes], truth[nodes], rtol=1e-8)
        below = solution.variance
    assert np.mean(truth - below) < np.mean(truth - mf.solve(model, "bp").variance) / 5
    full = mf.solve(model, "feedback", size="full")
    assert 27 <= len(full.details["feedback_nodes"]) <= 40
    assert_exact(full, J, h)


def test_local_feedback_equals_the_central_form_and_counts_its_messages():
    ring = np.eye(5) - 0.4 * (np.roll(np.eye(5), 1, 0) + np.roll(np.eye(5), -1, 0))
    local = mf.solve(mf.GraphModel(ring, np.arange(5.0)), "feedback", nodes=[0], local=True)
    sweeps = local.details["rounds"]["sweeps"]
    assert local.exact_variances and sweeps in (4, 5)  # A chain of four, and seeing it settle.
    assert local.details["rounds"] == {"sweeps": sweeps, "gather": 1, "flood": 2}
    assert local.details["messages"] == {"sweeps": sweeps * 6 * 3, "gather": 4, "flood": 6}
    model = mf.GraphModel(walk_summable_grid(8, np.random.default_rng(0)), np.ones(64))
    for size in 0, 4, "full":
        central, local = (
            mf.solve(model, "feedback", size=size, local=flag) for flag in (False, True)
        )
        assert_allclose(local.mean, central.mean, atol=1e-8)
        assert_allclose(local.variance, central.variance, rtol=1e-9)


def test_a_full_set_that_cannot_fit_is_refused_at_once():
    with pytest.raises(MemoryError, match="feedback nodes"):
        mf.solve(mf.membrane((900, 900), ridge=1), "feedback", size="full")


@pytest.fixture(scope="module")
def grid32():
    h = np.random.default_rng(0).standard_normal(1024)
    covariance = np.linalg.inv(grid_precision(32, 0.1).toarray())
    return mf.GraphModel(grid_precision(32, 0.1), h, shape=(32, 32)), covariance


@pytest.mark.parametrize(
    ("width", "variance_error", "mean_error", "steps"),
    [(2, 0.029, 0.15, 16), (4, 0.003, 0.029, 8), (8, 0.00007, 0.0006, 3)],
)
def test_cavity_errors_fall_with_width(grid32, width, variance_error, mean_error, steps):
    model, covariance = grid32
    options = {"width": width, "leaf_size": 16}
    solution = mf.solve(model, "cavity", refinement="richardson", **options)
    assert solution.variance_method == "cavity" and abs(solution.iterations - steps - 1) <= 2
    worst = np.abs(solution.variance / covariance.diagonal() - 1).max()
    assert_allclose(worst, variance_error, rtol=0.15)
    exact, unrefined = covariance @ model.h, mf.preconditioner(model, "cavity", **options) @ model.h
    assert 0.3 < np.linalg.norm(unrefined - exact) / np.linalg.norm(exact) / mean_error < 2
    assert_allclose(solution.mean, exact, atol=1e-8)


def test_cavity_is_exact_without_thinning_and_poor_at_long_range(grid32):
    model, covariance = grid32
    solution = mf.solve(model, "cavity", width=None, leaf_size=16)
    assert solution.exact_variances and solution.iterations == 1
    assert_allclose(solution.variance, covariance.diagonal(), rtol=1e-10)
    J = grid_precision(32, 0.01)
    loose = mf.solve(mf.GraphModel(J, shape=(32, 32)), "cavity", width=4, leaf_size=16)
    assert_allclose(
        np.abs(loose.variance / np.linalg.inv(J.toarray()).diagonal() - 1).max(), 0.13, rtol=0.1
    )


def test_cavity_measures_distance_round_a_periodic_axis():
    model = mf.membrane((16, 32), ridge=0.1, periodic=(False, True))
    variance = model.image(mf.solve(model, "cavity", leaf_size=16).variance)
    assert_allclose(variance.ravel(), np.linalg.inv(model.J.toarray()).diagonal(), rtol=0.005)


def variance_error(estimate, model):
    return np.sqrt(np.mean((estimate.variance / mf.solve(model).variance - 1) ** 2))


@pytest.mark.parametrize(
    ("ridge", "options", "solves", "published"),
    [
        (0.5, {"probes": "colouring", "spacing": 8}, 64, 0.002),
        (0.001, {"probes": "colouring", "spacing": 16}, 256, 0.84),
        (0.001, {"probes": "wavelets", "spacing": 4, "levels": 4}, 208, 0.13),
    ],
)
def test_low_rank_errors(ridge, options, solves, published):
    model = mf.GraphModel(grid_precision(64, ridge), shape=(64, 64))
    estimate = mf.low_rank_variances(model, "auto", repeats=1, rng=0, **options)
    assert estimate.solves == solves and estimate.error is None
    assert 0.6 < variance_error(estimate, model) / published < 1.5  # The signs are random.


@pytest.mark.parametrize("kind", ["long", "odd", "graph", "pyramid", "vector"])
def test_low_rank_variances_know_their_error(kind):
    J = grid_precision(40, 0.2)
    model = {
        "long": lambda: mf.membrane((64, 64), ridge=0.001),
        "odd": lambda: mf.membrane((1, 37, 51), ridge=0.003),
        "graph": lambda: mf.GraphModel(J),
        "pyramid": lambda: mf.pyramid((30, 21)).observe(np.zeros((30, 21)), noise_variance=5),
        "vector": lambda: mf.GraphModel(
            sparse.kron(J, [[2, 1], [1, 2]]), shape=(40, 40), node_sizes=2
        ),
    }[kind]()
    estimate = mf.low_rank_variances(model, "auto", repeats=4, rng=0)
    assert estimate.probes == ("wavelets" if kind in ("long", "odd") else "colouring")
    error = variance_error(estimate, model)
    assert error < 0.1 and 0.7 < estimate.relative_error / error < 1.4


def test_one_colour_per_node_is_exact_over_any_solver():
    import pyamg

    J = sparse.csr_array(grid_precision(7, 0.1))
    model, exact = mf.GraphModel(J, shape=(7, 7)), np.linalg.inv(J.toarray()).diagonal()
    for solver in "bp", "multigrid", splu(J.tocsc()), pyamg.ruge_stuben_solver(model.J.copy()):
        estimate = mf.low_rank_variances(model, solver, spacing=7)
        assert estimate.probes == "exact" and estimate.solves == 49
        assert_allclose(estimate.variance, exact, rtol=1e-4)
    with pytest.raises(mf.ConvergenceError, match="residual"):
        mf.low_rank_variances(model, lambda b: b)
    with pytest.raises(ValueError, match="orthogonal"):
        mf.low_rank_variances(model, probes="wavelets", wavelet="bior2.2")
    with pytest.raises(ValueError, match="shape"):
        mf.low_rank_variances(mf.car(grid_adjacency(3, 3), ridge=1), probes="wavelets")


def test_the_cavity_example_maps_the_real_ocean(data, tmp_path):
    from marfield.gallery.page import run_entry

    lines = []
    run_entry("cavity", tmp_path, file=data / "rasters/oisst_19811231_2deg.nc", echo=lines.append)
    assert "of 11,752 ocean cells" in lines[0] and (tmp_path / "cavity-map.png").exists()
    worst_variance_error = float(lines[3].split()[-1])
    cavity, exact = next(line for line in lines if line.startswith("RMS")).split()[-2:]
    assert worst_variance_error < 1 and cavity == exact and float(exact) < 1.5
