"""Time as a further axis."""

import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import marfield as mf

GIVEN = {"covariance": mf.Matern(length=(90, 90, 2)), "noise_variance": 0.1}
DATES = pd.to_datetime(["2024-02-28 00:00", "2024-02-29 00:00", "2024-03-01 12:00"])
DAYS = np.array([0, 1, 2.5])


@pytest.fixture
def stack():
    values = np.random.default_rng(0).normal(size=(3, 3, 4))
    values[1] = values[0, 1, 2] = np.nan
    coords = {"time": DATES, "lat": [51.0, 50.5, 50], "lon": [7.0, 8, 9, 10]}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "v")


def exact_maps(stack):
    day, lat, lon = (x.ravel() for x in np.meshgrid(DAYS, stack.lat, stack.lon, indexing="ij"))
    points = np.column_stack([oracle.chordal(np.c_[lon, lat]) / 90, day / 2])
    seen = stack.notnull().values.ravel()
    exact = oracle.krige(
        oracle.matern(1, 0.5), points[seen], stack.values.ravel()[seen], points, 0.1
    )
    return np.reshape(exact[:2], (2, *stack.shape))


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("lon", "time", "lat")])
def test_an_empty_step_borrows_from_the_days_around_it(stack, dims):
    result = mf.fill(stack.transpose(*dims), time=True, **GIVEN)
    assert result.mean.dims == dims and result.sample(2, rng=0).shape[1:] == result.mean.shape
    maps = [each.transpose(*stack.dims) for each in (result.mean, result.std)]
    assert_allclose(maps, exact_maps(stack), rtol=1e-6)
    assert "time" in result.variogram().direction


def test_stored_hours_count_in_days(stack):
    hours = ("time", 24 * DAYS, {"units": "hours since 2024-02-28"})
    mean = mf.fill(stack.assign_coords(time=hours), time=True, **GIVEN).mean
    assert_allclose(mean, exact_maps(stack)[0], rtol=1e-6)


def test_a_plain_stack_has_time_first_and_keeps_its_sea():
    values = np.random.default_rng(0).normal(size=(10, 2, 3))
    values[:, 0, 0] = values[4, 1] = np.nan
    points, seen = oracle.cells(values.shape) / [2, 90, 90], ~np.isnan(values).ravel()
    exact = oracle.krige(oracle.matern(1, 0.5), points[seen], values.ravel()[seen], points, 0.1)
    expected = exact.mean.reshape(values.shape)
    expected[:, 0, 0] = np.nan
    assert_allclose(mf.fill(values, time=True, **GIVEN).mean, expected, rtol=1e-6)


def test_stations_give_the_same_however_time_is_passed(stack):
    rows = stack.to_dataframe().reset_index()
    points = rows[["lon", "lat"]].to_numpy()
    for result in (
        mf.krige(rows, "v", rows, **GIVEN),
        mf.krige(rows[["time", "lat", "lon"]], rows.v, rows, **GIVEN),
        mf.krige(
            points, rows.v, points, times=rows.time, at_times=rows.time, geographic=True, **GIVEN
        ),
        mf.krige(rows, "v", stack, times="time", **GIVEN),
        mf.krige(rows, "v", stack[0], times="time", at_times=DATES.astype(str), **GIVEN),
    ):
        assert_allclose(np.ravel(result.mean), exact_maps(stack)[0].ravel(), rtol=1e-6)
    assert result.mean.indexes["time"].tolist() == DATES.tolist()


def test_bad_input_names_the_cause(stack):
    rows = stack.to_dataframe().reset_index()
    for call, message in [
        (lambda: mf.fill(stack, time=True, covariance=mf.Matern()), "needs three lengths"),
        (lambda: mf.fill(stack[0], time=True), "which of .* is time"),
        (lambda: mf.fill(stack, time="lat"), "further axis"),
        (lambda: mf.krige(rows, "v", [[7, 50]], times="time"), "targets need them"),
        (lambda: mf.krige(rows, "v", [[7, 50]], times="time", at_times=3), "both be dates"),
        (lambda: mf.krige(rows, "v", [[7, 50]], at_times=3), "the data have none"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_irish_wind_in_space_and_time_beats_each_day_alone(data):
    stations = pd.read_csv(data / "series/irish_wind_stations.csv", index_col="Code")
    for name, sign in (("Longitude", -1), ("Latitude", 1)):
        parts = stations[name].str.extract(r"(\d+)d(\d+)'(?:([\d.]+))?").astype(float).fillna(0)
        stations[name] = sign * parts @ [1, 1 / 60, 1 / 3600]
    wind = pd.read_csv(data / "series/irish_wind.csv.gz", parse_dates=["date"])[:90]
    rows = wind.melt("date", var_name="Code", value_name="knots").join(stations, on="Code")
    is_hidden = (rows.Code == "BIR") & (rows.date.dt.month == 2)
    known, hidden = rows[~is_hidden], rows[is_hidden]

    together = mf.krige(known, "knots", hidden).score(hidden.knots)
    alone = [
        mf.krige(
            known[known.date == day].drop(columns="date"), "knots", target, family="exponential"
        )
        for day, target in hidden.groupby("date")
    ]
    mean, std = (
        pd.concat(each) for each in zip(*((x.mean, x.predictive_std) for x in alone), strict=True)
    )
    apart = mf.score(hidden.knots, mean, std)
    assert together.rmse < 0.8 * apart.rmse and together.crps < 0.8 * apart.crps
