"""Published and independently computed values on the real data sets."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import marfield as mf


def table(data, name):
    return pd.read_csv(data / "points" / f"{name}.csv")


@pytest.mark.parametrize(
    ("covariance", "nugget", "expected"),
    [
        (mf.Spherical(variance=0.59, length=874), 0.04, [6.496624, 0.310842, 5.705677, 0.174013]),
        (
            mf.Spherical(variance=0.5906078, length=897.0209),
            0.05066243,
            [6.499624, 0.319808, 5.707229, 0.185332],
        ),
        (mf.Matern(variance=0.72, length=450), 0.01, [6.509617, 0.365471, 5.701133, 0.188865]),
    ],
)
def test_meuse(data, covariance, nugget, expected):
    meuse, grid = table(data, "meuse"), table(data, "meuse_grid")[["x", "y"]].to_numpy()
    points, zinc = meuse[["x", "y"]].to_numpy(), np.log(meuse.zinc.to_numpy())
    result = mf.krige(points, zinc, grid, covariance=covariance, noise_variance=nugget)
    variance = result.predictive_std**2
    assert_allclose(
        [result.mean[0], variance[0], result.mean.mean(), variance.mean()], expected, atol=1e-6
    )


def test_meuse_with_a_covariate(data):
    meuse, grid = table(data, "meuse"), table(data, "meuse_grid")
    result = mf.krige(
        meuse[["x", "y"]].to_numpy(),
        np.log(meuse.zinc.to_numpy()),
        grid[["x", "y"]].to_numpy(),
        covariance=mf.Matern(variance=0.18, length=340),
        noise_variance=0.06,
        covariates=np.sqrt(meuse.dist.to_numpy()),
        at_covariates=np.sqrt(grid.dist.to_numpy()),
    )
    found = [
        *result.coefficients,
        result.mean[0],
        result.predictive_std[0] ** 2,
        result.log_likelihood,
    ]
    assert_allclose(found, [6.986653, -2.553429, 7.041736, 0.183227, -76.433339], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "column", "covariance", "nugget", "expected", "most_rmse"),
    [
        ("sic97", "rainfall", mf.Matern(variance=14280, length=39960), 0, (-576.2021, 56.5287), 58),
        (
            "sic2004",
            "dayx",
            mf.Matern(variance=288, length=253200),
            77.2,
            (-776.5804, 12.4325),
            12.6,
        ),
    ],
)
def test_interpolation_contests(data, name, column, covariance, nugget, expected, most_rmse):
    train, test = table(data, f"{name}_train"), table(data, f"{name}_validation")
    given = train[["x", "y"]].to_numpy(), train[column].to_numpy(), test[["x", "y"]].to_numpy()

    def rmse(result):
        return np.sqrt(np.mean((result.mean - test[column]) ** 2))

    result = mf.krige(*given, covariance=covariance, noise_variance=nugget)
    assert_allclose([result.log_likelihood, rmse(result)], expected, atol=1e-4)
    fitted = mf.krige(*given, family=mf.Matern(), trend="constant")
    assert fitted.log_likelihood == pytest.approx(expected[0], abs=0.01)
    assert rmse(mf.krige(*given)) <= most_rmse


@pytest.mark.parametrize(("trend", "name"), [("constant", "ordinary"), ("linear", "linear_drift")])
def test_kt3d(data, trend, name):
    *points, values = np.loadtxt(data / "points" / "kt3d_input.txt").T
    expected = np.loadtxt(data / "rasters" / f"kt3d_{name}.asc", skiprows=7, max_rows=100)
    grid = mf.Grid((241459 + 25.0 * np.arange(99, -1, -1), 1067275 + 50.0 * np.arange(100)), (1, 0))
    model = {"covariance": mf.Matern(variance=500, length=1000), "noise_variance": 0}
    result = mf.krige(np.column_stack(points), values, grid, trend=trend, **model)
    assert_allclose(result.mean, expected, atol=1e-5)


def test_kt3d_in_three_dimensions(data):
    rows = np.loadtxt(data / "points" / "kt3d_3d_input.txt", skiprows=1)
    mean, variance = np.loadtxt(data / "points" / "kt3d_3d_answer.txt").T
    grid = mf.Grid((np.arange(10.0),) * 3, (2, 1, 0))
    linear = mf.FractionalBrownian(hurst=0.5, variance=2.0)
    result = mf.krige(rows[:, :3], rows[:, 3], grid, covariance=linear, noise_variance=0.1)
    assert_allclose(result.mean.ravel(), mean, atol=1e-3)
    assert_allclose(result.predictive_std.ravel() ** 2, variance, atol=1e-3)


def test_the_nile_has_long_memory(data):
    year, level = pd.read_csv(data / "series" / "nile_minima.csv").to_numpy(float).T
    result = mf.krige(
        year, level, [1285], family="fractional-noise", noise_variance=0, trend="constant"
    )
    assert result.covariance.hurst == pytest.approx(0.83147, abs=1e-3)
    assert result.log_likelihood == pytest.approx(-3757.4626, abs=1e-2)


def test_the_seasons_carry_mauna_loa_across_a_gap(data):
    year, co2 = np.loadtxt(data / "series" / "mauna_loa_co2.txt").T
    hidden = (year // 2) % 6 == 1
    result = mf.krige(year[~hidden], co2[~hidden], year[hidden])
    periods = [leaf.period for leaf in result.covariance.leaves() if hasattr(leaf, "period")]
    assert periods == [pytest.approx(1, abs=0.01)]
    # The seasonal swing alone has an RMS of 2 ppm.
    assert mf.score(co2[hidden], result.mean, result.predictive_std).rmse < 0.7


def heaton_scores(data, name, plain=False, **options):
    with xr.open_dataset(data / "heaton" / f"{name}.nc") as scene:
        observed, truth = scene.observed.load(), scene.truth.to_numpy()
    result = mf.fill(observed.to_numpy() if plain else observed, **options)
    return mf.score(np.where(observed.isnull(), truth, np.nan), result.mean, result.predictive_std)


def test_the_simulated_scene_with_its_true_covariance(data):
    truth = {"covariance": mf.Matern(variance=16.40771, length=143.77), "noise_variance": 0.05}
    assert heaton_scores(data, "simulated", plain=True, **truth).rmse <= 0.828


def test_the_satellite_scene_with_defaults(data):
    scores = heaton_scores(data, "satellite")
    assert scores.rmse <= 1.55
    assert scores.crps <= 0.80
    assert 0.92 <= scores.coverage <= 0.97
