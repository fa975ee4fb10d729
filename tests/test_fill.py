import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import marfield as mf

GIVEN = {"covariance": mf.Matern(variance=2.0, length=3.0, smoothness=0.5), "noise_variance": 0.1}
# Small problems are solved exactly, and the oracle's matrices are well conditioned.
EXACT = {"rtol": 1e-6, "atol": 1e-6}


def gappy(shape, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape).cumsum(axis=-1)
    values[rng.random(shape) < 0.3] = np.nan
    return values


def cells(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def ordinary_kriging(values, points=None, length=3.0, noise=0.1):
    """Mean and std from the bordered system, for the covariance 2 exp(-distance / length)."""
    points = cells(*map(np.arange, values.shape)) if points is None else points
    seen = ~np.isnan(values.ravel())
    prior = 2 * np.exp(-cdist(points / length, points / length))
    system = np.pad(prior[seen][:, seen] + noise * np.eye(seen.sum()), (0, 1), constant_values=1)
    system[-1, -1] = 0
    cross = np.pad(prior[seen], ((0, 1), (0, 0)), constant_values=1)
    weights = np.linalg.solve(system, cross)
    mean, variance = values.ravel()[seen] @ weights[:-1], 2 - (weights * cross).sum(axis=0)
    return mean.reshape(values.shape), np.sqrt(variance).reshape(values.shape)


def exponential(length):
    return GIVEN | {"covariance": mf.Matern(variance=2.0, length=length, smoothness=0.5)}


@pytest.mark.parametrize("shape", [(30,), (7, 9), (1, 12), (12, 1)])
def test_arrays_match_dense_kriging(shape):
    values = gappy(shape)
    mean, std = ordinary_kriging(values)
    result = mf.fill(values, **GIVEN)
    assert_allclose(result.mean, mean, **EXACT)
    assert_allclose(result.std, std, **EXACT)
    assert_allclose(result.predictive_std**2, std**2 + 0.1, **EXACT)
    assert_array_equal(values, gappy(shape))


def test_masked_integers_are_gaps():
    masked = np.ma.masked_equal([[1, 2, -9], [-9, 5, 7]], -9)
    expected, _ = ordinary_kriging(masked.astype(float).filled(np.nan))
    assert_allclose(mf.fill(masked, **GIVEN).mean, expected, **EXACT)


@pytest.mark.parametrize("dims", [("Northing", "X"), ("X", "Northing")])
def test_lengths_are_in_coordinate_units_with_x_first(dims):
    y, x = np.array([900, 800, 750, 500, 480]), 5e5 + 30 * np.arange(6)
    attrs = {"units": "K", "valid_range": [0, 1]}
    raster = xr.DataArray(gappy((5, 6)), {"Northing": y, "X": x}, ("Northing", "X"), attrs=attrs)
    expected, _ = ordinary_kriging(raster.values, cells(y, x), length=np.array([400, 50]))
    mean = mf.fill(raster.transpose(*dims), **exponential((50, 400))).mean
    assert (mean.dims, mean.attrs) == (dims, {"units": "K"})
    xr.testing.assert_allclose(mean.transpose(*raster.dims), raster.copy(data=expected), **EXACT)


@pytest.mark.parametrize("known_by", ["name", "units", "crs"])
def test_longitudes_cross_the_dateline_on_the_sphere(known_by):
    lat, lon = np.array([60.0, 62, 64, 66]), np.array([174.0, 177, 180, -177, -174])
    raster = xr.DataArray(gappy((4, 5)), {"y": lat, "x": lon}, ("y", "x"))
    if known_by == "name":
        raster = raster.rename(x="LON", y="Latitude")
    elif known_by == "units":
        raster.x.attrs["units"], raster.y.attrs["units"] = "degrees_east", "degrees_north"
    else:
        raster.coords["crs"] = xr.DataArray(0, attrs=pyproj.CRS("EPSG:4326").to_cf())
    north, east = np.radians(cells(lat, lon)).T
    unit = np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    expected, _ = ordinary_kriging(raster.values, 6371.0 * unit, length=500)
    # The Earth's radius is agreed only to a few parts in a million.
    assert_allclose(mf.fill(raster, **exponential(500)).mean, expected, atol=1e-4)


def test_dates_count_in_days():
    time = pd.date_range("2020-02-27", periods=20, freq="12h")
    series = xr.DataArray(gappy((20,)), {"time": time})
    expected, _ = ordinary_kriging(series.values, length=6)
    assert_allclose(mf.fill(series, **GIVEN).mean, expected, **EXACT)


def test_masked_cells_are_neither_data_nor_filled():
    values, land = gappy((6, 8)), np.tri(6, 8, -2, dtype=bool)
    expected, _ = ordinary_kriging(np.where(land, np.nan, values))
    result = mf.fill(values, mask=land, **GIVEN)
    assert_allclose(result.mean, np.where(land, np.nan, expected), **EXACT)
    assert_array_equal(np.isnan(result.sample(2, rng=0)), [land, land])


def test_a_mask_is_matched_by_its_coordinates():
    raster = xr.DataArray(gappy((4, 3)), {"y": [0, 1, 2, 3], "x": [5, 6, 7]}, ("y", "x"))
    mask = ((raster.y == 0) & (raster.x > 5)).T.isel(y=slice(None, None, -1))
    mean = mf.fill(raster, mask=mask.rename(x="easting"), **GIVEN).mean
    assert np.argwhere(mean.isnull().values).tolist() == [[0, 1], [0, 2]]
    with pytest.raises(ValueError, match="no cell at x = 5"):
        mf.fill(raster, mask=mask.assign_coords(x=mask.x + 0.5), **GIVEN)


def test_max_distance_leaves_far_gaps():
    values = np.full((9, 9), np.nan)
    values[0, :2] = 1, 2
    distance = cdist(cells(range(9), range(9)), [[0, 0], [0, 1]]).min(axis=1).reshape(9, 9)
    assert_array_equal(np.isnan(mf.fill(values, max_distance=5, **GIVEN).mean), distance > 5)


def test_keep_observed_changes_only_observed_cells():
    values = gappy((5, 6))
    expected = np.where(np.isnan(values), ordinary_kriging(values)[0], values)
    assert_allclose(mf.fill(values, keep_observed=True, **GIVEN).mean, expected, **EXACT)


def test_noise_may_be_a_raster_or_one_per_datum():
    values, noise = gappy((5, 6)), np.linspace(0.1, 2, 30).reshape(5, 6)
    per_datum = noise[~np.isnan(values)]
    expected, _ = ordinary_kriging(values, noise=per_datum)
    for given in (noise, per_datum):
        result = mf.fill(values, **GIVEN | {"noise_variance": given})
        assert_allclose(result.mean, expected, **EXACT)


def test_a_constant_raster_is_filled_with_its_constant():
    assert_allclose(mf.fill(gappy((8, 8)) * 0 + 7.5).mean, 7.5)


def test_a_raster_without_gaps_is_smoothed():
    truth = np.sin(np.arange(20) / 4)[:, None] * np.cos(np.arange(20) / 5)
    noisy = truth + 0.3 * np.random.default_rng(0).standard_normal(truth.shape)
    assert np.std(mf.fill(noisy).mean - truth) < 0.5 * 0.3


@pytest.mark.parametrize("shared_fit", [False, True])
def test_layers_are_filled_alone_and_an_empty_one_stays_empty(shared_fit):
    values, noise = gappy((5, 6, 3)), np.linspace(0.1, 1, 90).reshape(5, 6, 3)
    values[..., 1] = np.nan
    fractions = []
    result = mf.fill(
        xr.DataArray(values, dims=("y", "x", "time")),
        **GIVEN | {"noise_variance": noise},
        shared_fit=shared_fit,
        progress=fractions.append,
    )
    for step in (0, 2):
        layer = values[..., step]
        mean, std = ordinary_kriging(layer, noise=noise[..., step][~np.isnan(layer)])
        assert_allclose(result.mean[..., step], mean, **EXACT)
        assert_allclose(result.std[..., step], std, **EXACT)
    assert result.layers[1] is None and result.mean[..., 1].isnull().all()
    assert max(fractions) == 1
    draws = result.sample(400, rng=0)
    assert np.nanmax(np.abs(draws.mean(axis=0) - result.mean.values) / result.std.values) < 5 / 20


def test_each_layer_has_its_own_fit_unless_it_is_shared():
    stack = np.stack([gappy((12, 12)), 10 * gappy((12, 12))])
    own = mf.fill(stack, dims=(1, 2), family="exponential")
    assert_allclose(own.std[1], 10 * own.std[0], rtol=1e-2)
    shared = mf.fill(stack, dims=(-2, -1), family="exponential", shared_fit=True)
    assert_allclose(shared.std[1], shared.std[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("count", "insist", "stays"), [(10, False, True), (10, True, False), (9, False, False)]
)
def test_cells_missing_throughout_a_long_stack_stay_missing(count, insist, stays):
    stack = gappy((count, 4, 4))
    stack[:, 0, 0] = np.nan
    mean = mf.fill(stack, dims=(1, 2), fill_always_missing=insist, **GIVEN).mean
    assert np.isnan(mean).sum() == np.isnan(mean[:, 0, 0]).sum() == count * stays


def labelled(**changes):
    return xr.DataArray(np.arange(4.0).reshape(2, 2), **{"dims": ("lat", "lon")} | changes)


@pytest.mark.parametrize(
    ("raster", "options", "message"),
    [
        (np.full((3, 3), np.nan), {}, "no data"),
        ([[1, 2], [np.inf, 3]], {}, r"infinite at index \(1, 0\)"),
        ([1, 2, 3], {"noise_variance": -1}, "not negative; got -1"),
        ([1, 2, 3], {"noise_variance": [1, -2, 1]}, r"-2.0 at index \(1,\)"),
        ([1, 2, 3], {"mask": [1, 1, 1]}, "excludes every observed cell"),
        ([1, 2, 3], {"mask": [1, 0]}, r"mask has shape \(2,\)"),
        ([1, 2, 3], {"max_distance": -1}, "max_distance"),
        ([1j, 2], {}, "real numbers"),
        (np.ones((3, 4, 5)), {}, "Name them with dims"),
        (np.broadcast_to(1.0, (10**6, 10**6)), {}, "too large for memory"),
        (labelled(attrs={"flag_values": [0, 1]}), {}, "categorical"),
        (labelled(attrs={"_FillValue": 3.0}), {}, "mask_and_scale"),
        (labelled(coords={"lat": [80, 120], "lon": [0, 1]}), {}, "beyond 90"),
        (labelled(coords={"lat": [1, 1], "lon": [0, 1]}), {}, "'lat' must rise or fall"),
        (labelled(dims=("j", "i"), coords={"lon": (("j", "i"), np.eye(2))}), {}, "curvilinear"),
    ],
)
def test_bad_input_names_the_cause(raster, options, message):
    with pytest.raises(ValueError, match=message):
        mf.fill(raster, **options)
