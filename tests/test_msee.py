"""Realizing a covariance matrix: the claims of Frakt and Willsky, and every kind of tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import marfield as mf
from marfield.priors.msee import realize_matrix

TIMES = np.arange(1, 65) / 64
LAGS = np.abs(np.subtract.outer(np.arange(64), np.arange(64)))
METHODS = pytest.mark.parametrize("method", ["msee", "cca"])


def fbm(hurst, times=TIMES):
    power = np.abs(times) ** (2 * hurst)
    return (np.add.outer(power, power) - np.abs(np.subtract.outer(times, times)) ** (2 * hurst)) / 2


def fractional_noise(hurst):
    return np.diff(np.diff(fbm(hurst, np.arange(65.0)), axis=0), axis=1)


def differenced_noise(d):
    lag = np.arange(1, 64)
    return np.cumprod([1.0, *((lag - 1 + d) / (lag - d))])[LAGS]


def wishart(size, rank, seed=0):
    factor = np.random.default_rng(seed).standard_normal((size, rank))
    return factor @ factor.T / rank


def on_grid(shape):
    cells = np.indices(shape).reshape(len(shape), -1).T
    return np.exp(-np.linalg.norm(cells[:, None] - cells, axis=2) / 5)


def largest_error(matrix, **options):
    return np.abs(realize_matrix(matrix, **options).covariance() - matrix).max()


CASES = {
    **{f"fbm {hurst}": fbm(hurst) for hurst in (0.05, 0.3, 0.5, 0.7, 0.95, 1.0)},
    **{f"fractional noise {hurst}": fractional_noise(hurst) for hurst in (0.1, 0.9)},
    **{f"differenced noise {d}": differenced_noise(d) for d in (-0.4, 0.4)},
    "bridge": np.minimum.outer(TIMES, TIMES) - np.outer(TIMES, TIMES),
    "cyclic reciprocal": np.cosh(3 * (LAGS / 64 - 0.5)) / np.cosh(1.5),
    "damped sinusoid": np.exp(-LAGS / 40) * np.cos(LAGS / 2),
    "squared exponential": np.exp(-((LAGS / 12) ** 2)),
    "random": wishart(64, 100),
    "random singular": wishart(64, 20),
}


@pytest.mark.parametrize(("dimension", "bound"), [(4, 0.010), (6, 0.004), (8, 0.001)])
def test_first_example_of_the_paper(dimension, bound):
    model = realize_matrix(fbm(0.3), max_state_dim=dimension)
    assert model.state_dims.max() == dimension
    assert np.abs(model.covariance() - fbm(0.3)).max() <= bound


@pytest.mark.parametrize("noise", [(0.1, 0.1), (0.5, 0.5), (0.1, 0.5), (0.5, 0.1)])
def test_second_example_of_the_paper(noise):
    matrix, rng = fbm(0.3), np.random.default_rng(0)
    seen = np.flatnonzero((TIMES <= 1 / 3) | (TIMES > 2 / 3))
    variance = np.where(TIMES[seen] < 0.5, *noise)
    data_covariance = matrix[np.ix_(seen, seen)] + np.diag(variance)
    gain = np.linalg.solve(data_covariance, matrix[seen]).T
    std = np.sqrt(np.diag(matrix - gain @ matrix[seen]))
    model = realize_matrix(matrix, max_state_dim=4)
    for values in rng.multivariate_normal(np.zeros(seen.size), data_covariance, 10):
        posterior = mf.condition(model, mf.Observations(values, variance, index=seen))
        assert np.sqrt(np.mean(((posterior.mean - gain @ values) / std) ** 2)) <= 0.05


@METHODS
@pytest.mark.parametrize("name", CASES)
def test_becomes_exact_as_the_cap_is_lifted(name, method):
    errors = [largest_error(CASES[name], max_state_dim=cap, method=method) for cap in (4, 16, 64)]
    assert errors[1] <= max(errors[0], 1e-11)
    assert errors[2] <= 1e-11
    assert largest_error(CASES[name], method=method) <= 1e-11


@pytest.mark.parametrize(
    ("name", "dimension"),
    [("fbm 0.5", 4), ("bridge", 4), ("cyclic reciprocal", 4), ("damped sinusoid", 8)],
)
def test_markov_and_reciprocal_processes_get_small_exact_states(name, dimension):
    assert realize_matrix(CASES[name]).state_dims.max() <= dimension


def test_a_low_rank_matrix_gets_small_exact_states():
    matrix = wishart(300, 3)
    model = realize_matrix(matrix)
    assert model.state_dims.max() <= 6
    assert_allclose(model.covariance(), matrix, atol=1e-11)


def test_msee_beats_canonical_correlations_on_the_first_example():
    errors = [largest_error(fbm(0.3), max_state_dim=4, method=name) for name in ("msee", "cca")]
    assert errors[0] < errors[1]


@METHODS
def test_two_leaves_pass_on_the_textbook_functions(method):
    matrix = wishart(12, 30)
    halves = slice(0, 6), slice(6, 12)
    stack = np.zeros((4, 12))
    for rows, own, other in ((slice(0, 2), *halves), (slice(2, 4), *halves[::-1])):
        metric = np.linalg.inv(matrix[other, other]) if method == "cca" else np.eye(6)
        explained = matrix[own, other] @ metric @ matrix[other, own]
        values, vectors = np.linalg.eig(np.linalg.solve(matrix[own, own], explained))
        stack[rows, own] = vectors.real[:, np.argsort(-values.real)[:2]].T
    expected = matrix @ stack.T @ np.linalg.solve(stack @ matrix @ stack.T, stack @ matrix)
    for own in halves:
        expected[own, own] = matrix[own, own]
    model = realize_matrix(matrix, max_state_dim=4, leaf_size=6, method=method)
    assert_allclose(model.covariance(), expected, atol=1e-11)


@METHODS
def test_a_capped_model_is_internal_and_consistent(method):
    matrix = wishart(32, 60)
    model = realize_matrix(matrix, max_state_dim=4, method=method)
    for leaf in np.arange(32).reshape(8, 4):
        block = np.ix_(leaf, leaf)
        assert_allclose(model.covariance()[block], matrix[block], atol=1e-12)
    # Internal: the field fixes every state, whose prior variance is one.
    posterior = mf.condition(model, mf.Observations(np.zeros(32), 1e-9))
    assert max(posterior.node_covariance(node).max() for node in range(15)) < 1e-7


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("tolerance", [0.1, 1e-3, 1e-6])
def test_tolerance_bounds_the_error_of_correlations(name, tolerance):
    matrix = CASES[name]
    error = np.abs(realize_matrix(matrix, tolerance=tolerance).covariance() - matrix)
    assert (error <= tolerance * np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))).all()


def test_a_looser_tolerance_gives_smaller_states():
    loose, tight = (realize_matrix(fbm(0.3), tolerance=value) for value in (1e-2, 1e-6))
    assert loose.state_dims.max() < tight.state_dims.max() < 64


@METHODS
@pytest.mark.parametrize(("size", "leaf_size"), [(1, 4), (2, 1), (5, 4), (37, 1), (100, 7)])
def test_any_size(size, leaf_size, method):
    assert largest_error(wishart(size, 2 * size), leaf_size=leaf_size, method=method) <= 1e-11


@pytest.mark.parametrize("shape", [(8, 8), (7, 11), (1, 9), (2, 40), (13, 3), (3, 4, 5)])
def test_grids(shape):
    assert largest_error(on_grid(shape), shape=shape) <= 1e-11
    assert realize_matrix(on_grid(shape), shape=shape, max_state_dim=6).state_dims.max() <= 6


def test_a_square_grid_gets_a_quadtree():
    model = realize_matrix(on_grid((8, 8)), shape=(8, 8), max_state_dim=16)
    assert np.bincount(model.parent[1:]).tolist() == [4] * 5


@METHODS
@pytest.mark.parametrize("seed", range(5))
def test_irregular_trees(seed, method):
    rng = np.random.default_rng(seed)

    def nest(rows):
        if rows.size < rng.integers(4, 9):
            return rows.tolist() if rows.size > 1 else int(rows[0])
        cuts = np.sort(rng.choice(np.arange(1, rows.size), rng.integers(4), replace=False))
        return [nest(part) for part in np.split(rows, cuts)]

    partition, matrix = nest(rng.permutation(50)), wishart(50, 80, seed)
    assert largest_error(matrix, partition=partition, method=method) <= 1e-11
    capped = realize_matrix(matrix, partition=partition, method=method, max_state_dim=3)
    assert capped.state_dims[capped.parent[1:]].max() <= 3


@METHODS
def test_degenerate_matrices(method):
    for matrix in (np.zeros((9, 9)), np.eye(9), np.ones((9, 9)), np.kron(np.eye(2), fbm(0.3))):
        assert largest_error(matrix, method=method) <= 1e-11


def test_units_may_differ_widely():
    unit = np.random.default_rng(0).permutation(np.logspace(-8, 8, 64))
    model = realize_matrix(fbm(0.3) * np.outer(unit, unit))
    assert_allclose(model.covariance() / np.outer(unit, unit), fbm(0.3), atol=1e-11)


def test_a_matrix_that_rounding_made_indefinite_is_accepted():
    assert largest_error(wishart(40, 5) - 1e-11 * np.eye(40)) <= 1e-8


@pytest.mark.parametrize("size", [40, 1600])
def test_an_indefinite_matrix_is_refused(size):
    matrix = np.eye(size)
    matrix[0, -1] = matrix[-1, 0] = 1.1
    with pytest.raises(np.linalg.LinAlgError, match="not positive semidefinite"):
        realize_matrix(matrix, max_state_dim=2)


@pytest.mark.parametrize("matrix", [[[-1.0]], [[0.0, 1.0], [1.0, 1.0]]])
def test_impossible_variances_are_refused(matrix):
    with pytest.raises(np.linalg.LinAlgError, match="not positive semidefinite"):
        realize_matrix(matrix)


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[1.0, 0.5], [0.4, 1.0]], {}, "symmetric"),
        ([[1.0, np.nan], [np.nan, 1.0]], {}, "finite"),
        (np.ones((2, 3)), {}, "square"),
        (np.ones((0, 0)), {}, "square"),
        (np.eye(4), {"max_state_dim": 0}, "max_state_dim"),
        (np.eye(4), {"leaf_size": 1.5}, "leaf_size"),
        (np.eye(4), {"tolerance": -1}, "tolerance"),
        (np.eye(4), {"method": "pca"}, "method"),
        (np.eye(4), {"shape": (2, 3)}, "shape"),
        (np.eye(4), {"shape": (2, 2), "partition": [0, 1, 2, 3]}, "not both"),
        (np.eye(4), {"partition": [[0, 1], [1, 3]]}, "exactly once"),
        (np.eye(4), {"partition": [[0, 1, 2, 3], []]}, "non-empty"),
        (np.eye(4), {"partition": [[0, 1], [2.5, 3]]}, "row numbers"),
    ],
)
def test_bad_input_is_named(matrix, options, message):
    with pytest.raises(ValueError, match=message):
        realize_matrix(matrix, **options)
