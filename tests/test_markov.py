"""The Markov route equals dense algebra, even where that needs a hundred digits."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

import marfield as mf
from marfield.solvers.markov import MarkovSolver, is_markov

# Each term's variance, length and smoothness.
MODELS = {
    "1/2": [(2.0, 3.0, 0.5)],
    "3/2": [(0.7, 3.0, 1.5)],
    "5/2": [(1.3, 3.0, 2.5)],
    "sum": [(0.5, 1.0, 0.5), (1.0, 9.0, 1.5)],
    "sum, smooth first": [(1.0, 9.0, 1.5), (0.2, 1.0, 0.5)],
}
EACH_MODEL = pytest.mark.parametrize("name", MODELS)


def covariance_of(name):
    first, *rest = (mf.Matern(variance=v, length=d, smoothness=s) for v, d, s in MODELS[name])
    return sum(rest, first)


def dense(name, positions, observed, noise, columns, number=float):
    """Return the log-determinant, Gram matrix, means and covariance, by Gaussian elimination."""
    convert = np.vectorize(number, otypes=[float if number is float else object])
    points, columns = convert(positions), convert(columns)
    prior = 0
    for variance, length, smoothness in MODELS[name]:
        x = np.abs(points[:, None] - points) * np.sqrt(number(2 * smoothness)) / number(length)
        polynomial = sum([x * 0 + 1, x, x * x / 3][: round(smoothness + 0.5)])
        prior = prior + number(variance) * polynomial * np.exp(-x)
    count = columns.shape[1]
    means, gram = convert(np.zeros((len(points), count))), convert(np.zeros((count, count)))
    log_determinant = 0.0
    for point, variance, row in zip(observed, convert(noise), columns, strict=True):
        total, innovation = prior[point, point] + variance, row - means[point]
        means = means + np.outer(prior[point], innovation) / total
        gram = gram + np.outer(innovation, innovation) / total
        prior = prior - np.outer(prior[point], prior[point]) / total
        log_determinant += np.log(float(total))
    return log_determinant, gram.astype(float), means.astype(float), prior.astype(float)


def problem(size, count=2):
    rng = np.random.default_rng(size)
    positions = np.cumsum(rng.uniform(0.3, 3, size))
    observed = np.flatnonzero(rng.random(size) < 0.6)
    noise = rng.uniform(0, 1, observed.size) * (rng.random(observed.size) < 0.7)
    return positions, observed, noise, rng.standard_normal((observed.size, count))


@EACH_MODEL
@pytest.mark.parametrize(("size", "count"), [(1, 1), (2, 1), (7, 2), (200, 3), (50, 17)])
def test_equals_dense_algebra(name, size, count):
    *design, columns = problem(size, count)
    log_determinant, gram, means, posterior = dense(name, *design, columns)
    solver = MarkovSolver(covariance_of(name), *design, workers=2)
    assert_allclose(solver.log_determinant, log_determinant, atol=1e-9)
    assert_allclose(solver.gram(columns), gram, atol=1e-9)
    for found, expected in zip(solver.solve(columns), (means, gram), strict=True):
        assert_allclose(found, expected, atol=1e-9)
    assert_allclose(solver.variances(), posterior.diagonal(), atol=1e-9)
    assert (solver.variances()[design[1][design[2] == 0]] == 0).all()


@EACH_MODEL
@pytest.mark.parametrize("noise", [0.0, 1e-12, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_gaps_from_a_billionth_of_a_length_to_a_million(name, noise, seed):
    rng = np.random.default_rng(seed)
    gaps = 3 * rng.choice([1e-9, 1e-9, 1e-6, 1e-3, 0.3, 2.0], 30)
    gaps[-2] = 3e6
    positions, observed = np.cumsum(gaps), np.flatnonzero(rng.random(30) < 0.7)
    design = positions, observed, np.full(observed.size, noise)
    # Across such gaps the rounding of any other noise-free values would be a huge outlier.
    columns = np.ones((observed.size, 1))
    with localcontext(prec=120):
        log_determinant, gram, means, posterior = dense(name, *design, columns, Decimal)
    solver = MarkovSolver(covariance_of(name), *design)
    assert_allclose(solver.log_determinant, log_determinant, rtol=1e-9)
    assert_allclose(solver.variances(), posterior.diagonal(), rtol=1e-9, atol=1e-30)
    # A smooth field without noise has innovations as small as the last bit of its values.
    if noise or name not in ("3/2", "5/2"):
        assert_allclose(solver.gram(columns), gram, rtol=1e-9)
    if noise or name != "5/2":
        assert_allclose(solver.solve(columns)[0], means, atol=1e-9)


@EACH_MODEL
def test_errors_have_the_posterior_covariance(name):
    *design, columns = problem(12)
    posterior, count = dense(name, *design, columns)[3], 40_000
    errors = MarkovSolver(covariance_of(name), *design).errors(count, np.random.default_rng(0))
    std = np.sqrt(posterior.diagonal().clip(0))
    # Five standard errors.
    allowed = 5 * np.outer(std, std) * np.sqrt(2 / count) + 1e-12
    assert (np.abs(errors @ errors.T / count - posterior) <= allowed).all()
    assert (np.abs(errors.mean(axis=1)) <= 5 * std / np.sqrt(count) + 1e-12).all()


def test_without_data_the_posterior_is_the_prior():
    solver = MarkovSolver(covariance_of("5/2"), [0.0, 1.0], [], [])
    assert solver.log_determinant == 0
    assert not solver.solve(np.empty((0, 1)))[0].any()
    assert_allclose(solver.variances(), 1.3)


def test_which_covariances_are_markov():
    rough = mf.Matern()
    assert all(is_markov(covariance_of(name)) for name in MODELS)
    others = mf.Matern(smoothness=1.0), mf.Spherical(), rough * rough, rough + mf.Spherical()
    assert not any(map(is_markov, (*others, mf.Matern(length=(1, 2)))))


def test_data_too_close_to_tell_apart_are_refused():
    with pytest.raises(np.linalg.LinAlgError, match="too close"):
        MarkovSolver(covariance_of("5/2"), [0.0, 1e-200], [0, 1], [0.0, 0.0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"covariance": mf.Spherical()}, "Matérn"),
        ({"positions": [0.0, 0.0]}, "distinct"),
        ({"positions": [0.0, np.inf]}, "positions"),
        ({"positions": [np.nan, 1.0]}, "positions"),
        ({"observed": [2]}, "observed"),
        ({"observed": [-1]}, "observed"),
        ({"observed": [0.5]}, "observed"),
        ({"observed": [1, 0], "noise": [1.0, 1.0]}, "observed"),
        ({"noise": [-1.0]}, "noise"),
        ({"noise": [1.0, 1.0]}, "noise"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"covariance": mf.Matern(), "positions": [0.0, 1.0], "observed": [0], "noise": [1.0]}
    with pytest.raises(ValueError, match=message):
        MarkovSolver(**given | change)


@pytest.mark.parametrize("columns", [[1.0], [[1.0], [2.0]], [[np.nan]]])
def test_bad_columns_are_named(columns):
    with pytest.raises(ValueError, match="columns"):
        MarkovSolver(mf.Matern(), [0.0, 1.0], [0], [1.0]).gram(columns)
