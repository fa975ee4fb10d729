"""Samples, quantiles, exceedance, transforms, bounds and a local variance."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import marfield as mf

UNIT = {"covariance": mf.Matern(), "noise_variance": 0, "trend": "none"}


def test_samples_honour_noise_free_data_and_have_the_right_moments():
    result = mf.krige([0.0], [2.0], [0.0, 1.0], **UNIT)
    draws = result.sample(40_000, rng=0)
    assert_array_equal(draws[:, 0], 2)
    # Four standard errors of each.
    assert_allclose(draws[:, 1].mean(), 0.735759, atol=4 * 0.93 / 200)
    assert_allclose(draws[:, 1].var(), 0.864665, rtol=4 * np.sqrt(2) / 200)
    assert_array_equal(result.sample(3, rng=1), result.sample(3, rng=1))


def test_quantiles_and_exceedance_are_the_gaussian_ones():
    result = mf.krige([0.0], [2.0], [0.0], **UNIT | {"noise_variance": 0.25})
    for predictive, variance in [(False, 0.2), (True, 0.45)]:
        law = stats.norm(1.6, np.sqrt(variance))
        assert_allclose(result.quantile(0.9, predictive=predictive), law.ppf(0.9))
        assert_allclose(result.exceedance(2.5, predictive=predictive), law.sf(2.5))
        assert_allclose(np.ravel(result.interval(0.8, predictive=predictive)), law.interval(0.8))


def test_a_noise_free_datum_exceeds_only_what_is_below_it():
    values = [0.0, 0.1, 0.7, np.nan]
    result = mf.fill(values, covariance=mf.Matern(), noise_variance=0, mask=[0, 0, 0, 1])
    assert_array_equal(result.exceedance(0.1), [0, 0, 1, np.nan])
    assert_array_equal(result.exceedance([-1, 1, 0.7, 0]), [1, 0, 0, np.nan])


def back_transform(power, bounds):
    def back(z):
        if power is not None:
            z = np.exp(z) if power == 0 else np.maximum(1 + power * z, 0) ** (1 / power)
        return np.clip(z, *bounds) if any(x is not None for x in bounds) else z

    return back


@pytest.mark.parametrize(
    ("power", "bounds"),
    [(0, (None, None)), (0, (0.5, 4)), (0.1, (None, None)), (0.5, (None, None)), (None, (0, 3))],
)
def test_back_transformed_maps_match_direct_integration(power, bounds):
    points, values, at = np.array([[0.0], [2], [3]]), np.array([0.6, 2.9, 1.2]), [[1.0], [9.0]]
    transformed = values if power is None else stats.boxcox(values, power)
    exact = oracle.krige(oracle.matern(1, 0.5), points, transformed, np.array(at), 0.1)
    result = mf.krige(
        points,
        values,
        at,
        covariance=mf.Matern(),
        noise_variance=0.1,
        transform=power,
        bounds=bounds,
    )
    back, z = back_transform(power, bounds), np.linspace(-12, 14, 200_001)[:, None]
    for name, std in [("predictive_std", np.sqrt(exact.std**2 + 0.1)), ("std", exact.std)]:
        outcomes, weights = back(exact.mean + std * z), stats.norm.pdf(z)
        mean = integrate.trapezoid(outcomes * weights, z, axis=0)
        variance = integrate.trapezoid((outcomes - mean) ** 2 * weights, z, axis=0)
        assert_allclose(getattr(result, name) ** 2, variance, rtol=1e-5)
    assert_allclose(result.mean, mean, rtol=1e-6)
    assert_allclose(result.transformed_mean, exact.mean)
    assert_allclose(result.quantile(0.9), back(exact.mean + 1.2815515655 * exact.std))
    draws = result.sample(20_000, rng=0)
    assert draws.min() >= (bounds[0] or 0) and draws.max() <= (bounds[1] or np.inf)
    assert_allclose(draws.mean(axis=0), mean, atol=4 * result.std.max() / 141)
    for level in (-1, 0, 2, 3):
        assert_allclose(result.exceedance(level), np.mean(draws > level, axis=0), atol=0.015)


def test_scores_of_a_lognormal_prediction_have_their_closed_form():
    result = mf.krige([0.0], [np.e**2], [1.0, 1.0], transform="log", **UNIT)
    truth, m, s = np.array([0.3, 5.0]), 2 / np.e, np.sqrt(1 - np.e**-2)
    z, mean, cdf = (np.log(truth) - m) / s, np.exp(m + s**2 / 2), stats.norm.cdf
    crps = truth * (2 * cdf(z) - 1) - 2 * mean * (cdf(z - s) + cdf(s / np.sqrt(2)) - 1)
    scores = result.score(truth)
    assert_allclose([scores.crps, scores.mae], [crps.mean(), np.abs(truth - mean).mean()], 1e-6)
    assert scores.coverage == 0.5


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_the_fitted_power_is_that_of_the_simulation(power):
    points = np.random.default_rng(1).uniform(0, 20, (300, 2))
    field = oracle.draw(oracle.matern(3, 0.5), points, 0.01)
    values = 1e3 * (np.exp(field) if power == 0 else (field - field.min() + 0.5) ** (1 / power))
    result = mf.krige(points, values, points[:1], transform="box-cox", family="exponential")
    assert abs(result.model.power - power) <= 0.1 + 0.15 * power


def test_a_stack_shares_its_transform_and_keeps_its_gaps():
    stack = np.exp(np.random.default_rng(0).normal(size=(3, 4, 5)))
    stack[0, 1, 2] = stack[1] = np.nan
    given = {"covariance": mf.Matern(length=2), "noise_variance": 0.1, "dims": (1, 2)}
    logs = mf.fill(np.log(stack), **given)
    result = mf.fill(stack, transform="log", keep_observed=True, **given)
    assert_allclose(
        result.mean, np.where(np.isnan(stack), np.exp(logs.mean + logs.std**2 / 2), stack)
    )
    assert_allclose(result.quantile(0.2), np.exp(logs.quantile(0.2)))
    assert_allclose(result.sample(2, rng=0), np.exp(logs.sample(2, rng=0)))


def test_a_local_variance_is_honest_in_plains_and_mountains():
    points = np.random.default_rng(0).uniform(0, 60, (1500, 2))
    values = oracle.draw(oracle.matern(4, 0.5), points, 0) * 8 ** (points[:, 0] / 60)
    given = {"covariance": mf.Matern(variance=15, length=4), "noise_variance": 0}
    at, truth = np.vstack([points[900:], points[:1]]), np.append(values[900:], np.nan)
    even = mf.krige(points[:900], values[:900], at, **given)
    local = mf.krige(points[:900], values[:900], at, local_variance=True, **given)
    for side in (at[:, 0] < 15, at[:, 0] > 45):
        sizes = [np.nanstd((truth - x.mean)[side] / x.std[side].clip(1e-9)) for x in (even, local)]
        assert not 0.7 < sizes[0] < 1.4 and 0.8 < sizes[1] < 1.25
    assert local.score(truth).crps < even.score(truth).crps
    assert local.cross_validate().crps < even.cross_validate().crps
    draws = local.sample(400, rng=0)
    assert_allclose(draws.std(axis=0), local.std, rtol=0.2, atol=1e-9)
    assert_allclose(draws[:, -1], values[0])


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([np.nan, 1, 0], {"transform": "log"}, "Row 2 of the data: the value 0 is not positive"),
        ([1, -2, 0], {"transform": "box-cox"}, "Row 1 .* -2 is negative"),
        ([1, 2, 3], {"transform": "cube"}, "transform must be"),
        ([1, 2, 3], {"transform": -1}, "from 0 to 2"),
        ([1, 2, 3], {"transform": "box-cox", "covariance": mf.Matern()}, "one transform only"),
        ([1, 2, 3], {"bounds": (0, 2.5)}, "Row 2 .* above the upper bound"),
        ([1, 2, 3], {"bounds": (4, 0)}, "lower bound must be below"),
        ([1, 2, 3], {"bounds": 0}, "bounds must be"),
        ([1, 2, 3], UNIT | {"local_variance": True}, "at least 30 data"),
        ([1, 2, 3], UNIT | {"transform": "log", "covariance": mf.Matern(variance=1e5)}, "overflow"),
    ],
)
def test_bad_input_names_the_cause(values, options, message):
    with pytest.raises(ValueError, match=message):
        mf.krige([0, 1, 2], values, [0.5], **options)


def test_bad_input_to_a_raster_or_a_result_names_the_cause():
    with pytest.raises(ValueError, match=r"At index \(1, 0\): the value -1 is not positive"):
        mf.fill([[1, np.nan], [-1, 2]], transform="log")
    with pytest.raises(ValueError, match="between 0 and 1"):
        mf.fill([1, 2], **UNIT).quantile(95)


def test_swiss_rain_on_its_elevation_model(data):
    import rioxarray

    height = rioxarray.open_rasterio(data / "rasters/sic97_dem.tif", mask_and_scale=True)
    train, test = (pd.read_csv(data / f"points/sic97_{x}.csv") for x in ("train", "validation"))
    result = mf.krige(train, "rainfall", test, covariates=height, transform="sqrt")
    scores = result.score(test["rainfall"])
    assert scores.rmse < 58 and 0.9 < scores.coverage < 0.98
    assert result.quantile(0.001).min() >= 0
