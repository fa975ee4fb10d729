"""Cross-validation, variograms and the solver's own error."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

import marfield as mf

GIVEN = {"covariance": mf.Matern(length=3), "noise_variance": 0.1}
KERNEL = oracle.matern(3, 0.5)


def scattered(count, side=10.0, dimension=2):
    points = np.random.default_rng(0).uniform(0, side, (count, dimension))
    return points, oracle.draw(KERNEL, points, 0.1)


def refitted(points, values, groups, noise):
    """Predict each group from the others, by dense algebra."""
    mean, std = np.empty((2, len(values)))
    noise = np.broadcast_to(noise, len(values))
    for out in (groups == group for group in np.unique(groups)):
        exact = oracle.krige(KERNEL, points[~out], values[~out], points[out], noise[~out])
        mean[out], std[out] = exact.mean, np.sqrt(exact.std**2 + noise[out])
    return mean, std


def test_both_methods_match_solving_afresh():
    points, values = scattered(40)
    noise, values[7] = np.linspace(0.05, 0.5, 40), np.nan
    result = mf.krige(
        points, values, points[:1], covariance=GIVEN["covariance"], noise_variance=noise
    )
    kept = ~np.isnan(values)
    points, values, noise = points[kept], values[kept], noise[kept]
    squares = (points - points.min(axis=0)) // 5 @ [1, 2]
    for found, groups in [
        (result.cross_validate(), np.arange(39)),
        (result.cross_validate("blocks", block_size=5, folds=4), squares),
    ]:
        mean, std = refitted(points, values, groups, noise)
        assert_allclose([found.mean[kept], found.predictive_std[kept]], [mean, std], rtol=1e-7)
        assert_allclose(found.z[kept], (values - mean) / std, rtol=1e-6)
        assert_allclose(found.rmse, np.sqrt(np.mean((values - mean) ** 2)))
        assert np.isnan(found.mean[7]) and found.count == len(found.to_dataframe()) == 39


def test_a_stack_is_validated_layer_by_layer_in_its_own_shape():
    stack = np.random.default_rng(0).normal(size=(4, 5, 2))
    stack[1, 2, 0] = np.nan
    found = mf.fill(np.exp(stack), dims=(0, 1), transform="log", **GIVEN).cross_validate()
    seen = ~np.isnan(stack[..., 0])
    mean, std = refitted(oracle.cells((4, 5))[seen.ravel()], stack[seen, 0], np.arange(19), 0.1)
    assert_allclose(found.mean[seen, 0], np.exp(mean + std**2 / 2), rtol=1e-7)
    assert found.count == 39


def test_leave_one_out_takes_one_solve(monkeypatch):
    from marfield.kriging import predict

    result, calls = mf.krige(*scattered(50), [[0, 0]], **GIVEN), []
    solve = predict.predict
    monkeypatch.setattr(predict, "predict", lambda *a, **k: calls.append(1) or solve(*a, **k))
    assert result.cross_validate().count == 50 and len(calls) == 1


@pytest.mark.parametrize(
    ("covariance", "noise", "with_distance", "rmse"),
    [
        (mf.Spherical(variance=0.59, length=874), 0.04, False, 0.389171),
        (mf.Spherical(variance=0.5906078, length=897.0209), 0.05066243, False, 0.391804),
        (mf.Matern(variance=0.72, length=450), 0.01, False, 0.393400),
        (mf.Matern(variance=0.18, length=340), 0.06, True, 0.377622),
    ],
)
def test_leave_one_out_on_meuse(data, covariance, noise, with_distance, rmse):
    table = pd.read_csv(data / "points/meuse.csv").eval("v = log(zinc)").eval("root = sqrt(dist)")
    options = {"covariance": covariance, "noise_variance": noise}
    result = mf.krige(table, "v", table, covariates=["root"] * with_distance, **options)
    assert_allclose(result.cross_validate().rmse, rmse, atol=1e-6)


def test_the_variogram_matches_a_count_over_all_pairs():
    points, values = scattered(120)
    covariance = mf.Matern(length=(6, 2), angle=90)
    result = mf.krige(points, values, points[:1], covariance=covariance, noise_variance=0.1)
    found = result.variogram([0, 90], bins=4, max_lag=4).to_dataframe().set_index("direction")
    lag, halves = pdist(points), pdist(values[:, None], "sqeuclidean") / 2
    model = 1.1 - np.exp(-pdist(points / [2, 6]))
    for name, axis in [("0", 0), ("90", 1)]:
        along = pdist(points[:, [axis]]) >= np.cos(np.pi / 8) * lag
        bins = [along & (np.ceil(lag) == number) for number in (1, 2, 3, 4)]
        expected = [[lag[b].mean(), halves[b].mean(), model[b].mean(), b.sum()] for b in bins]
        assert_allclose(found.loc[name], expected)


def test_a_sampled_variogram_finds_the_known_one():
    walk = np.random.default_rng(0).standard_normal(30_000).cumsum()
    result = mf.krige(
        np.arange(30_000),
        walk,
        [0],
        covariance=mf.Matern(variance=5e3, length=1e4),
        noise_variance=0,
    )
    found = result.variogram(max_lag=100, bins=5)
    assert_allclose(found.fitted, found.lag / 2, rtol=0.02)
    assert_allclose(found.empirical, found.lag / 2, rtol=0.15)
    assert set(found.direction) == {"all"} and found.pairs.sum() < 1_500_000


def test_the_solver_s_error_is_the_one_that_dense_algebra_shows():
    values = oracle.draw(KERNEL, cells := oracle.cells((60, 60)), 0.1)
    seen = ~oracle.clouds((60, 60), 0.15).ravel()
    result = mf.fill(np.where(seen, values, np.nan).reshape(60, 60), tolerance=0.5, **GIVEN)
    exact = oracle.krige(KERNEL, cells[seen], values[seen], cells, 0.1)
    errors = np.abs(result.mean.ravel() - exact.mean) / exact.std
    found = result.approximation_error()
    assert errors.max() > 1e-4, "A tree must have solved this."
    assert_allclose([found.mean_rms, found.mean_worst], [np.sqrt(np.mean(errors**2)), errors.max()])
    assert_allclose(found.std_worst, np.abs(result.std.ravel() / exact.std - 1).max())
    assert found.within_tolerance and found.reference == "exact algebra"


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda result: result.cross_validate("random"), "leave-one-out or blocks"),
        (lambda result: result.cross_validate("blocks", block_size=99), "holds all the data"),
        (lambda result: result.cross_validate("blocks", block_size=0), "must be positive"),
        (lambda result: result.cross_validate("blocks", folds=1), "at least 2"),
        (lambda result: result.variogram(max_lag=1e-6), "no variogram"),
        (lambda result: result.variogram(0), "directions must be"),
    ],
)
def test_bad_input_names_the_cause(check, message):
    with pytest.raises(ValueError, match=message):
        check(mf.krige(*scattered(10), [[0, 0]], **GIVEN))
