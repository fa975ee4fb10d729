import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import Affine

from marfield.files import extras
from marfield.kriging.covering import covering_axes


def exponential(variance, length, noise):
    model = f"Matern(variance={variance}, length={length}, smoothness=0.5)"
    return "--covariance", model, "--noise-variance", noise


def on_a_line(noise):
    return "krige", "d.csv", "--value", "v", "--trend", "none", *exponential(1, 1, noise)


def files(**texts):
    for name, text in texts.items():
        Path(f"{name}.csv").write_text(text)


def printed(outcome):
    return pd.read_csv(io.StringIO(outcome.out))


def geotiff(name, values, **place):
    with rasterio.open(
        name, "w", "GTiff", *values.shape[::-1], 1, dtype="float64", **place
    ) as image:
        image.write(values, 1)


@pytest.mark.parametrize(
    ("rows", "noise", "target", "expected"),
    [
        ("0,1\n0,3", 0.5, 0, [1.6, 0.2, 0.7]),
        ("0,1\n1,NaN\n2,3", 0, 1, [1.296109, 0.761594, 0.761594]),
        ("0,2", 0.25, 0, [1.6, 0.2, 0.45]),
    ],
)
def test_worked_examples(run, rows, noise, target, expected):
    files(d=f"x,v\n{rows}\n", t=f"X\n{target}\n")
    outcome = run(*on_a_line(noise), "--at", "t.csv")
    _, mean, std, predictive_std = printed(outcome).iloc[0]
    assert_allclose([mean, std**2, predictive_std**2], expected, atol=1e-6)
    assert ("want of a value: 1" in outcome.err) == ("NaN" in rows)


def test_noise_comes_from_a_column_of_both_tables(run):
    files(d="x,v,noise\n0,2,0.25\n", t="x,noise\n0,3\n")
    result = printed(run(*on_a_line("noise"), "--at", "t.csv"))
    assert_allclose([result["mean"][0], result["predictive_std"][0] ** 2], [1.6, 3.2], atol=1e-6)


def test_targets_keep_their_order_and_their_columns(run):
    files(d="x,v\n0,1\n2,3\n", t="id;x;mean;note\n007;2;0,5;=A1\n012;0;1,5;été\n")
    run(*on_a_line(0), "--at", "t.csv", "-o", "out.csv")
    result = pd.read_csv("out.csv", dtype={"id": str})
    assert result.iloc[:, :4].to_dict("list") == {
        "id": ["007", "012"],
        "x": [2, 0],
        "mean_input": [0.5, 1.5],
        "note": ["'=A1", "été"],
    }
    assert_allclose(result["mean"], [3, 1], atol=1e-6)


def test_dates_are_the_coordinate_and_lengths_are_days(run):
    files(d="Date,v\n28.02.2024,1\n01.03.2024,3\n")
    result = printed(run(*on_a_line(0), "--spacing", "1", "--plot", "series.png"))
    assert result["time"].tolist() == ["2024-02-28", "2024-02-29", "2024-03-01"]
    assert_allclose(result["mean"], [1, 1.296109, 3], atol=1e-6)


def test_the_dateline_needs_no_thought(run):
    files(d="LAT,LON,v\n0,179.9,1\n0,-179.9,3\n", t="longitude,latitude\n180,0\n")
    model = exponential(1, 50, 0)
    assert_allclose(printed(run("krige", "d.csv", "--at", "t.csv", *model))["mean"], 2, atol=1e-6)
    grid = printed(run("krige", "d.csv", "--spacing", "0.1", *model))
    assert_allclose(grid[["lon", "mean"]], [[179.9, 1], [180, 2], [180.1, 3]], atol=1e-6)


def test_a_new_grid_is_georeferenced(run):
    files(d="x,y,v\n100,500,1\n130,500,2\n100,540,3\n")
    options = "--spacing", "10,20", "--crs", "EPSG:28992", "--plot", "map.png"
    run("krige", "d.csv", *exponential(1, 30, 0), *options, "-o", "out.tif")
    with rasterio.open("out.tif") as image:
        assert (image.crs.to_epsg(), image.transform) == (28992, Affine(10, 0, 95, 0, -20, 550))
        assert_allclose(image.read(1)[[2, 2, 0], [0, 3, 0]], [1, 2, 3], atol=1e-6)


def test_lon_lat_data_meet_a_projected_raster(run):
    place = {"crs": "EPSG:32631", "transform": Affine(1000, 0, 5e5, 0, -1000, 5e6)}
    geotiff("like.tif", np.zeros((3, 4)), **place)
    to_degrees = pyproj.Transformer.from_crs(32631, 4326, always_xy=True)
    lon, lat = to_degrees.transform([500500, 503500], [4999500, 4997500])
    pd.DataFrame({"lon": lon, "lat": lat, "v": [1, 5]}).to_csv("d.csv", index=False)
    run("krige", "d.csv", *exponential(1, 2, 0), "--like", "like.tif", "-o", "out.tif")
    with rasterio.open("out.tif") as image:
        assert (image.crs.to_epsg(), image.transform) == (32631, place["transform"])
        assert_allclose(image.read(1)[[0, 2], [0, 3]], [1, 5], atol=1e-6)


def test_a_raster_covariate_explains_the_data(run):
    height = np.array([[1, 5, 2], [7, np.nan, 4.0]])
    geotiff("dem.tif", height, transform=Affine(10, 0, 0, 0, -10, 20))
    files(d="x,y,v\n4,16,12\n11,19,20\n2,3,24\n")
    options = "--like", "dem.tif", "--covariate", "dem.tif", "-o", "out.nc"
    run("krige", "d.csv", *exponential(1, 10, 0.1), *options)
    assert_allclose(xr.load_dataset("out.nc")["mean"], 10 + 2 * height, atol=1e-6)


def test_a_suspected_sentinel_must_be_declared_a_gap_or_data(run, refused):
    files(d="x,v\n0,1\n1,-999.9999\n2,3\n", t="x\n1\n")
    command = *on_a_line(0), "--at", "t.csv"
    line = refused(*command)
    assert "line 3" in line and "--nodata -999.9999" in line and "--nodata nan" in line
    for code, mean in ("-999.9999", 1.296109), ("nan", -999.9999):
        assert_allclose(printed(run(*command, "--nodata", code))["mean"], mean, atol=1e-6)


def test_a_small_code_for_a_gap_is_still_a_coordinate(run):
    files(d="x,v\n0,1\n1,0\n2,3\n", t="x\n0\n1\n")
    result = printed(run(*on_a_line(0), "--at", "t.csv", "--nodata", 0))
    assert_allclose(result[["x", "mean"]], [[0, 1], [1, 1.296109]], atol=1e-6)


def test_a_sentinel_in_a_covariate_raster_is_no_height(run, refused):
    height = np.array([[1, 5, 2], [7, -9999, 4.0]])
    geotiff("dem.tif", height, transform=Affine(10, 0, 0, 0, -10, 20))
    files(d="x,y,v\n4,16,12\n11,19,20\n2,3,24\n")
    command = "krige", "d.csv", *exponential(1, 10, 0.1), "--like", "dem.tif", "--covariate"
    assert "dem.tif: -9999 looks like" in refused(*command, "dem.tif")
    result = printed(run(*command, "dem.tif", "--nodata", -9999))
    assert_allclose(result["mean"], [12, 20, 14, 24, np.nan, 18], atol=1e-6)


def test_blocks_and_shapes_give_the_integral_of_the_estimate(run):
    files(d="x,y,v\n0,0,1\n9,1,3\n2,8,2\n7,9,5\n", t="x,y\n4,5\n")
    square = {"type": "Polygon", "coordinates": [[[3, 4], [5, 4], [5, 6], [3, 6], [3, 4]]]}
    feature = {"type": "Feature", "properties": {"name": "plot"}, "geometry": square}
    Path("t.geojson").write_text(json.dumps(feature))
    command = "krige", "d.csv", *exponential(1, 5, 0.1)
    block = printed(run(*command, "--at", "t.csv", "--block", 2)).iloc[0]
    run(*command, "--at", "t.geojson", "-o", "out.geojson")
    shape = json.loads(Path("out.geojson").read_text())["features"][0]["properties"]

    # Ordinary kriging of the mean of 20 x 20 points.
    data, nodes = pd.read_csv("d.csv").to_numpy(), oracle.cells((20, 20)) / 10 + [3.05, 4.05]
    kernel = oracle.matern(5, 0.5)
    system = np.block(
        [[kernel(data[:, :2], data[:, :2]) + 0.1 * np.eye(4), np.ones((4, 1))], [np.ones(4), 0]]
    )
    right = np.append(kernel(data[:, :2], nodes).mean(axis=1), 1)
    weights = np.linalg.solve(system, right)
    mean, std = weights[:4] @ data[:, 2], np.sqrt(kernel(nodes, nodes).mean() - weights @ right)
    for found in block, shape:  # Within the accuracy promise.
        assert abs(found["mean"] - mean) < 0.05 * std and abs(found["std"] / std - 1) < 0.01
        assert found["predictive_std"] == found["std"]
    assert shape["name"] == "plot"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("x,v\n5,NA\n0,1\n\n0,3\n", "", "d.csv, lines 3 and 5"),
        ("lon,lat,v\n0,0,1\n5,120,3\n", "", "line 3, column 'lat': a latitude"),
        ("x,v\n0,1\n1,high\n", "", "line 3, column 'v': 'high' is not a number"),
        ("x,v\n0,1\n,2\n", "", "line 3, column 'x': the coordinate is missing"),
        ("x,v\n0,1\n-9999,2\n1,3\n", "", "line 3, column 'x': -9999 looks like a code"),
        ("x,v\n0,1\n-9999,2\n", "--nodata -9999", "line 3, column 'x': the coordinate is missing"),
        ("x,v\n0,1\n1,2\n", "--block 1 --transform log", "cannot have a transform"),
        ("x,v\n0,inf\n1,2\n", "", "line 2, column 'v': the value is infinite"),
        ("x,w\n0,1\n", "", "no column 'v'. Its columns are: x, w"),
        ("x,v,c\n0,1,1\n1,2,3\n", "--at t.csv --covariate c", "t.csv, line 3, column 'c'"),
        ("x,v,c\n0,1,1\n1,2,3\n", "--covariate c", "lack the covariate 'c'"),
        ("x,y,v\n0,1,1\n", "--at t.csv", "t.csv has no column 'y'"),
        ("date,v\n2024-01-01,1\n", "--at t.csv --at-coords x", "has dates"),
        ("x,v\n0,1\n", "--at t.csv -o out.tif", "A raster needs --like or --spacing"),
        ("x,v\n0,1\n", "--at t.csv -o t.csv", "also an input"),
        ("x,v\n0,1\n", "--at t.csv --spacing 1", "only one of"),
        ("x,v\n0,1\n9,2\n", "-o out.tif", "only 2-D rasters"),
        ("x,v\n0,1\n9,2\n", "--spacing 0", "positive number"),
        ("x,y,v\n0,0,1\n9,9,2\n", "--spacing 1e-7", "too large for memory"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(refused, table, options, message):
    files(d=table, t="x,c\n0,1\n1,\n")
    assert message in refused(*on_a_line(0), *options.split())


@pytest.mark.parametrize(
    ("module", "extra", "options"),
    [
        ("python_calamine", "excel", "--at t.xlsx"),
        ("xlsxwriter", "excel", "-o out.xlsx"),
        ("pyarrow", "parquet", "--at t.parquet"),
        ("pyarrow", "parquet", "-o out.parquet"),
        ("zarr", "zarr", "-o out.zarr"),
    ],
)
def test_a_missing_extra_names_the_install_command(refused, monkeypatch, module, extra, options):
    files(d="x,v\n0,1\n2,3\n")
    for name in "t.xlsx", "t.parquet":
        Path(name).write_text("anything")
    monkeypatch.setattr(extras, "find_spec", lambda name: None if name == module else name)
    assert f"pip install '.[{extra}]'" in refused(*on_a_line(0), *options.split())


def test_the_default_grid_covers_the_data_and_the_globe_once():
    rng = np.random.default_rng(0)
    points = rng.uniform([20, -90], [380, 90], (2000, 2))
    lon, lat = covering_axes(points, None, geographic=True)
    assert_array_equal(lon, np.arange(0, 360, 2))
    assert_array_equal(lat, np.arange(-90, 91, 2))
    x, y = covering_axes(np.array([[0.31, 7.0], [0.6, 7.0]]), [0.1], geographic=False)
    assert (x.tolist(), y.tolist()) == ([0.3, 0.4, 0.5, 0.6], [7])


def test_a_small_table_loads_only_what_it_needs(run):
    values = np.random.default_rng(0).random((30, 3))
    pd.DataFrame(values, columns=[*"xyv"]).to_csv("d.csv", index=False)
    arguments = ["krige", "d.csv", "--at", "d.csv", "-o", "out.csv"]
    run(*arguments)  # This compiles, which loads more.
    code = "import sys, marfield.cli\ntry: marfield.cli.main()\nfinally: print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split()
    slow = "xarray rasterio pyproj shapely matplotlib dask rich scipy.stats scipy.optimize"
    assert "pandas" in loaded and not set(slow.split()) & set(loaded)


def test_meuse_block_averages(run, data):
    files(t="x,y\n181170,333250\n180310,332189\n178270,331075\n")
    model = "--covariance", "Spherical(variance=134000, length=800)", "--noise-variance", 24200
    options = "--value", "zinc", "--at", "t.csv", "--block", 40
    result = printed(run("krige", data / "points/meuse.csv", *model, *options))
    assert_allclose(result["mean"], [270.0630, 667.9141, 587.0815], rtol=1e-6)
    assert_allclose(result["std"] ** 2, [19438.15, 16933.97, 136006.30], rtol=1e-6)


def test_kt3d_grid(run, data):
    answer = data / "rasters/kt3d_ordinary.asc"
    source = data / "points/kt3d_input.txt"
    run("krige", source, *exponential(500, 1000, 0), "--like", answer, "-o", "out.asc")
    with rasterio.open("out.asc") as ours, rasterio.open(answer) as theirs:
        assert ours.transform == theirs.transform
        assert_allclose(ours.read(), theirs.read(), atol=2e-5)  # Both are read as float32.


def test_sic97_validation(run, data):
    train, validation = (data / f"points/sic97_{part}.csv" for part in ("train", "validation"))
    model = exponential(14280, 39960, 0)
    outcome = run("krige", train, "--value", "rainfall", "--at", validation, *model)
    result = printed(outcome)
    assert_allclose([result["mean"][0], result["std"][0] ** 2], [177.1253, 4882.555], rtol=1e-6)
    assert "own rainfall: RMSE 56.5" in outcome.err
