"""DataFrames, DataArrays, reference systems, saved models, pictures and scikit-learn."""

import numpy as np
import oracle
import pandas as pd
import pyproj
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.utils.estimator_checks import check_estimator

import marfield as mf

GIVEN = {"covariance": mf.Matern(length=300), "noise_variance": 0.1}
KERNEL = oracle.matern(300, 0.5)
UTM = "EPSG:32631"
TO_DEGREES = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {"Northing": 5e6 + rng.uniform(0, 400, 12), "x": 5e5 + rng.uniform(0, 500, 12)}
    columns |= {"note": "text", "c": rng.normal(size=12), "v": rng.uniform(1, 5, 12)}
    return pd.DataFrame(columns, index=list("abcdefghijkl"))


@pytest.fixture
def raster():
    coords = {"y": 5e6 + np.arange(350, 0, -100), "x": 5e5 + np.arange(50, 500, 100)}
    values = np.random.default_rng(1).normal(size=(4, 5))
    return xr.DataArray(values, coords, ("y", "x"), "height", {"units": "m"}).rio.write_crs(UTM)


def places(table):
    return table[["x", "Northing"]].to_numpy()


def centres(raster):
    return np.column_stack([each.ravel() for each in np.meshgrid(raster.x, raster.y)])


def with_ones(column):
    return np.column_stack([np.ones(np.size(column)), np.ravel(column)])


def test_tables_are_matched_by_name_and_give_series(table):
    data, at = table[:8], table[8:].rename(columns={"x": "Easting"}).iloc[::-1, ::-1]
    there = places(table[8:])[::-1]
    exact = oracle.krige(
        KERNEL, places(data), data.v, there, 0.1, with_ones(data.c), with_ones(at.c)
    )
    for result in (
        mf.krige(data, "v", at, covariates=["c"], **GIVEN),
        mf.krige(
            data[["Northing", "x"]], data.v, at, covariates=data[["c"]], at_covariates=at, **GIVEN
        ),
    ):
        assert list(result.quantile(0.5).index) == list(result.to_dataframe().index) == [*"lkji"]
        assert_allclose(result.to_dataframe()[["mean", "std"]].T, exact[:2])
        assert list(result.cross_validate().to_dataframe().index) == [*"abcdefgh"]


def test_a_raster_gives_targets_and_a_covariate_to_data_in_another_crs(table, raster):
    under = raster.sel(x=xr.DataArray(table.x), y=xr.DataArray(table.Northing), method="nearest")
    points, at = (np.column_stack(TO_DEGREES(*each.T)) for each in (places(table), centres(raster)))
    raster[np.unravel_index(np.isin(raster, under).argmin(), raster.shape)] = np.nan
    basis = with_ones(under), with_ones(raster.fillna(0))
    exact = oracle.krige(
        oracle.matern(0.3, 0.5), oracle.chordal(points), table.v, oracle.chordal(at), 0.1, *basis
    )
    data = pd.DataFrame({"lon": points[:, 0], "lat": points[:, 1], "v": table.v})
    result = mf.krige(
        data, "v", raster, covariates=raster, covariance=mf.Matern(length=0.3), noise_variance=0.1
    )
    assert_allclose(result.mean, np.where(raster.isnull(), np.nan, exact.mean.reshape(4, 5)), 1e-6)
    assert result.to_dataset().rio.crs == UTM and "units" not in result.mean.attrs
    assert_array_equal(np.isnan(result.sample(1, rng=0)[0]), raster.isnull())


def test_targets_in_degrees_meet_projected_data(table):
    lon, lat = TO_DEGREES(*places(table).T)
    result = mf.krige(table, "v", pd.DataFrame({"lat": lat, "lon": lon}), crs=UTM, **GIVEN)
    exact = oracle.krige(KERNEL, places(table), table.v, places(table), 0.1)
    assert_allclose(result.mean, exact.mean, rtol=1e-6)


def test_geometry_brings_its_crs(table):
    geopandas = pytest.importorskip("geopandas")
    points = geopandas.points_from_xy(table.x, table.Northing, crs=UTM)
    data = geopandas.GeoDataFrame(table[["v"]], geometry=points)
    exact = oracle.krige(KERNEL, places(table), table.v, places(table), 0.1)
    for at in (data.to_crs(4326), data.geometry):
        assert_allclose(mf.krige(data, "v", at, **GIVEN).mean, exact.mean, rtol=1e-6)
    with pytest.raises(ValueError, match=r"crs is WGS 84 .* geometry has .*32631"):
        mf.krige(data, "v", data, crs=4326)


def test_without_targets_a_georeferenced_grid_covers_the_data(table):
    mean = mf.krige(table, "v", spacing=100, crs=UTM, **GIVEN).mean
    exact = oracle.krige(KERNEL, places(table), table.v, centres(mean), 0.1)
    assert_allclose(mean.values.ravel(), exact.mean)
    assert mean.rio.crs == UTM and mean.rio.resolution() == (100, 100)


def test_fill_takes_covariates_on_its_own_grid_or_another(raster):
    gappy = raster.where(raster < 0.7)
    coords = {"y": 5e6 + np.array([100, 300]), "x": 5e5 + np.array([100, 300, 500])}
    coarse = xr.DataArray([[1, 5, 2], [7, 3, np.nan]], coords, ("y", "x"))
    fine = np.kron(coarse[::-1], np.ones((2, 2)))[:, :5]
    kept = ~np.isnan(fine).ravel()
    seen = kept & gappy.notnull().values.ravel()
    points, basis = centres(raster), with_ones(fine)
    exact = oracle.krige(
        KERNEL,
        points[seen],
        gappy.values.ravel()[seen],
        points[kept],
        0.1,
        basis[seen],
        basis[kept],
    )
    for covariates in (fine, [fine], coarse, coarse.to_dataset(name="c")):
        mean = mf.fill(gappy, covariates=covariates, **GIVEN).mean.values.ravel()
        assert_allclose(mean[kept], exact.mean)
        assert np.isnan(mean[~kept]).all()


def test_a_series_is_filled_along_its_index():
    days = np.array([0, 100, 400.0])
    index = pd.Timestamp("2024-01-01", tz="Europe/Dublin") + pd.to_timedelta(days, "D")
    mean = mf.fill(pd.Series([1, None, 3], index, dtype="Int64"), **GIVEN).mean
    exact = oracle.krige(KERNEL, days[::2, None], np.array([1.0, 3]), days[:, None], 0.1)
    pd.testing.assert_series_equal(mean, pd.Series(exact.mean, index, name="mean"))


def test_sources_that_disagree_are_refused(table, raster):
    degrees = pd.DataFrame({"lon": [3.0, 3.1], "lat": [45.0, 45.1], "v": [1, 2]})
    elsewhere = raster.rio.write_crs("EPSG:32632")
    for call, message in [
        (lambda: mf.fill(raster, mask=elsewhere > 9), "mask is in .*32632.* raster in .*32631"),
        (lambda: mf.fill(raster, covariates=elsewhere), "'height' covers none .*32632.*32631"),
        (lambda: mf.krige(degrees, "v", crs=UTM), "longitude and latitude, but their CRS"),
        (lambda: mf.krige(table, "v", degrees), "targets are in WGS 84 .* no stated CRS"),
        (lambda: mf.krige(degrees, "v", table), "targets: latitude .* is outside"),
        (lambda: mf.krige(table, "v", raster, at_crs=4326), "but the raster has"),
        (lambda: mf.krige(table, "v", crs="moon"), "no known reference system"),
        (lambda: mf.krige(table, "w"), "need one column 'w'"),
        (lambda: mf.krige(table[["x"]], table.v[::-1], [0]), "another order"),
        (lambda: mf.krige(table, "v", [[0, 0], [5e5, 5e6]], covariates=raster), "Row 0 of the t"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_saved_model_gives_the_same_result_and_refuses_other_units(table, tmp_path):
    first = mf.krige(table, "v", table, transform="box-cox", bounds=(1, 6), crs=UTM)
    mf.save_model(first, tmp_path / "model.json")
    model = mf.load_model(tmp_path / "model.json")
    again = mf.krige(table, "v", table, model=model)
    assert_allclose(again.to_dataframe(), first.to_dataframe(), atol=1e-12)
    for options, message in [
        ({"crs": "EPSG:2263"}, "unit of length is the metre, .* the us survey foot"),
        ({"covariates": ["c"]}, "with no covariates, but these data have .* 1 covariate"),
        ({"covariance": mf.Matern()}, "the model or the covariance, not both"),
    ]:
        with pytest.raises(ValueError, match=message):
            mf.krige(table, "v", table, model=model, **options)


def test_a_stack_has_a_model_only_if_its_layers_share_one():
    stack = np.random.default_rng(0).normal(size=(2, 5, 5)) * [[[1]], [[3]]]
    options = {"covariance": mf.Matern(), "dims": (1, 2)}
    shared = mf.fill(stack, shared_fit=True, **options)
    assert shared.model.noise_variance == shared.noise_variance[1]
    with pytest.raises(ValueError, match="a model of its own"):
        _ = mf.fill(stack, **options).model


def test_a_result_labels_its_sills_and_ranges():
    covariance = mf.Matern(variance=2, length=100) + mf.Spherical(variance=1, length=(40, 20))
    result = mf.fill(np.eye(2), covariance=covariance, noise_variance=0.5)
    for line in (
        "Partial sill: 2 + 1",
        "Total sill: 3.5",
        "Length: 100 and 40 by 20 (cell)",
        "Practical range: 299.6 and 40 by 20 (cell)",
    ):
        assert f"  {line}\n" in repr(result)
    brownian = mf.fill([1, 2], covariance=mf.FractionalBrownian(hurst=0.5), noise_variance=0)
    assert "Total sill: none" in repr(brownian)
    own = mf.fill([1, 2], covariance=lambda a, b: np.exp(-np.abs(a - b.T)), noise_variance=0)
    assert "&lt;lambda&gt;" in own._repr_html_()


def test_pictures_show_the_result(table, raster):
    pyplot.switch_backend("agg")
    stack = xr.concat([raster, 2 * raster], pd.Index(pd.date_range("2024", periods=2), name="time"))
    filled = mf.fill(stack.where(stack < 1), **GIVEN)
    figure = filled.plot(layer=1)
    assert figure.get_suptitle() == "height 2024-01-02"
    assert_allclose(figure.axes[1].collections[0].get_array(), filled.mean[1])
    kriged = mf.krige(table, "v", table, **GIVEN)
    assert_allclose(kriged.plot().axes[2].collections[0].get_array(), kriged.std)
    assert len(kriged.variogram(2).plot().axes) == 2
    with pytest.raises(ValueError, match="no layer 2"):
        filled.plot(layer=2)
    pyplot.close("all")


def test_the_regressor_passes_scikit_learn_s_checks():
    assert check_estimator(mf.KrigingRegressor(family="exponential", trend="constant"))


def test_the_regressor_equals_scikit_learn_s_own(table):
    theirs = GaussianProcessRegressor(
        kernels.Matern(300, nu=0.5) + kernels.WhiteKernel(0.1), alpha=0, optimizer=None
    )
    train, test = table[["x", "Northing"]][:8], table[["x", "Northing"]][8:]
    expected = theirs.fit(train, table.v[:8]).predict(test, return_std=True)
    ours = mf.KrigingRegressor(**GIVEN, trend="none").fit(train, table.v[:8])
    assert_allclose(ours.predict(test, return_std=True), expected)
    assert ours.sample_y(test, 3).shape == (4, 3)
    columns = table[["c", "x", "Northing"]]
    explained = mf.KrigingRegressor(**GIVEN, covariates=["c"]).fit(columns[:8], 3 * table.c[:8])
    assert_allclose(explained.predict(columns[8:]), 3 * table.c[8:])
