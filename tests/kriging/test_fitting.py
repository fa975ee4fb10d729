"""Fitting recovers known models, in any units."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import marfield as mf
from marfield.kriging.fitting.families import FAMILIES


def survey(count, kernel, noise, dimension=2, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 100, (count, dimension))
    return points, oracle.draw(kernel, points, noise, seed), rng.uniform(0, 100, (200, dimension))


@pytest.mark.parametrize("count", [120, 600])
def test_a_family_is_fitted_by_maximum_likelihood(count):
    points, values, targets = survey(count, oracle.matern(20.0, 1.5, 3.0), 0.2)

    def deviance(logs):
        variance, length, noise = np.exp(logs)
        kernel = oracle.matern(length, 1.5, variance)
        return -oracle.krige(kernel, points, values, targets[:1], noise).log_likelihood

    best = optimize.minimize(deviance, np.log([3, 20, 0.2]), method="L-BFGS-B")
    result = mf.krige(points, values, targets, family=mf.Matern(smoothness=1.5), trend="constant")
    assert result.log_likelihood == pytest.approx(-best.fun, abs=0.03)


@pytest.mark.parametrize(("count", "dimension"), [(150, 2), (2500, 2), (500, 1), (500, 3)])
def test_units_do_not_matter(count, dimension):
    points, values, targets = survey(count, oracle.matern(25.0, 0.5), 0.1, dimension)
    plain = mf.krige(points, values, targets)
    # A third coordinate may have units of its own.
    scale = np.array([1000, 1000, 0.01])[:dimension]
    moved = mf.krige(points * scale + 5e6, values * 1e-4 + 3, targets * scale + 5e6)
    assert_allclose((moved.mean - 3) / 1e-4, plain.mean, atol=2e-3)
    assert_allclose(moved.std / 1e-4, plain.std, rtol=2e-3)


def test_anisotropy_noise_and_trend_are_found():
    truth = mf.Matern(length=(30.0, 7.5), angle=30.0)
    cells, gaps = oracle.cells((60, 60)), oracle.clouds((60, 60), 0.2)
    field = oracle.draw(truth, cells, 0.1) + cells @ [0.3, -0.2]
    result = mf.fill(np.where(gaps, np.nan, field.reshape(gaps.shape)))
    assert result.trend == "linear"
    assert result.covariance.angle == pytest.approx(30, abs=5)
    assert np.divide(*result.covariance.length) == pytest.approx(4, rel=0.3)
    assert result.noise_variance == pytest.approx(0.1, rel=0.3)


def test_a_smooth_field_gets_a_smooth_family():
    points, values, targets = survey(1500, oracle.matern(10.0, 2.5), 1e-3)
    assert mf.krige(points, values, targets).covariance.smoothness >= 1.5


def test_noise_alone_is_fitted_to_a_given_covariance():
    points, values, targets = survey(1000, oracle.matern(25.0, 0.5), 0.4)
    result = mf.krige(points, values, targets, covariance=mf.Matern(length=25.0))
    assert result.covariance == mf.Matern(length=25.0)
    assert result.noise_variance == pytest.approx(0.4, rel=0.15)


@pytest.mark.parametrize("slope", [0.0, 0.6])
def test_a_cliff_is_fitted_though_it_is_unlike_any_model(slope):
    rows, columns = np.indices((120, 120))
    cliff, hidden = 1.0 * (columns + slope * rows > 70), oracle.clouds((120, 120), 0.3)
    result = mf.fill(np.where(hidden, np.nan, cliff), family="exponential")
    assert np.mean(np.abs(result.mean - cliff)[hidden] > 0.5) < 0.01


def test_time_gets_its_own_length():
    rng = np.random.default_rng(0)
    stations = np.tile(rng.uniform(0, 1e5, (25, 2)), (40, 1))
    points = np.column_stack([stations, np.repeat(np.arange(40), 25)])
    values = oracle.draw(oracle.matern(np.array([4e4, 4e4, 3]), 0.5), points, 0.01)
    length = mf.krige(points, values, points[:5] + 0.5, family="exponential").covariance.length
    assert_allclose(length, [4e4, 4e4, 3], rtol=0.35)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_predicts_a_series(family):
    time = np.arange(260.0)
    values = oracle.draw(oracle.matern(12.0, 1.5), time[:, None], 0.02) + np.sin(time / 2)
    hidden = time % 7 == 3
    result = mf.krige(time[~hidden], values[~hidden], time[hidden], family=family)
    assert mf.score(values[hidden], result.mean, result.predictive_std).rmse < 0.3 * values.std()
