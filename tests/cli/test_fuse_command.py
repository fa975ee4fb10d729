import json
import re

import numpy as np
import oracle
import pandas as pd
import pytest
import shapely
import xarray as xr
from averages_oracle import districts
from numpy.testing import assert_allclose

import marfield as mf
from marfield import Source

MODEL = "--covariance", "Matern(length=300)"
COVARIANCE = mf.Matern(length=300)
CORNER = np.array([180_000.0, 330_000.0])
SHAPES = shapely.transform(districts(4, 800), lambda points: points + CORNER)


def write_features(path, shapes, properties=None, crs=None):
    rows = pd.DataFrame(properties, range(len(shapes))).to_dict("index").values()
    features = [
        {
            "type": "Feature",
            "properties": row,
            "geometry": getattr(shape, "__geo_interface__", None),
        }
        for shape, row in zip(shapes, rows, strict=True)
    ]
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features} | named))


@pytest.fixture
def scene(tmp_path):
    """Write one field as a fine raster, a coarse one, gauges and districts."""
    import rioxarray  # noqa: F401

    field = oracle.draw(oracle.matern(7.0, 0.5), oracle.cells((20, 20)), 0.0).reshape(20, 20)
    x, y = CORNER[:, None] + 40 * np.arange(0.5, 20)
    whole = xr.DataArray(field, {"y": y[::-1], "x": x}, name="t").rio.write_crs(28992)
    fine, coarse = whole.where(~oracle.clouds((20, 20), 0.4)), whole.coarsen(x=5, y=5).mean() + 2
    fine.to_netcdf(tmp_path / "fine.nc")
    whole.rename("height").to_netcdf(tmp_path / "height.nc")
    coarse.rio.write_transform(coarse.rio.transform(recalc=True)).rio.to_raster(tmp_path / "c.tif")
    places = CORNER + np.random.default_rng(0).uniform(0, 800, (9, 2)).round()
    gauges = pd.DataFrame({"E": places[:, 0], "N": places[:, 1], "t": np.arange(9) / 8, "v": 0.5})
    gauges.to_csv(tmp_path / "gauges.csv", index=False)
    properties = {"name": ["a", "=b", None, "007"], "t": [0.5, None, -1, 0.25]}
    write_features(tmp_path / "areas.geojson", SHAPES, properties, "urn:ogc:def:crs:EPSG::28992")
    return fine, coarse, gauges


def test_all_kinds_of_source_give_the_library_result(run, scene):
    fine, coarse, gauges = scene
    outcome = run(
        *("fuse", "--raster", "fine.nc,noise=0.01", "--averages", "c.tif,bias,noise=0"),
        *("--points", "gauges.csv:t,coords=E,N,noise=v", "--averages", "areas.geojson:t,noise=1"),
        *("--averages", "gauges.csv:t,noise=2,block=80,120,coords=E,N", "-o", "out.nc", *MODEL),
        *("--quantile", 0.9, "--samples", 2, "--residuals", "left.csv", "--report", "out.html"),
        "--check-approximation",
    )
    sources = [
        Source.raster(fine, noise_variance=0.01),
        Source.points(gauges[["E", "N"]], gauges.t, noise_variance=0.5),
        Source.cell_averages(coarse, bias=True, noise_variance=0),
        Source.averages(SHAPES, [0.5, np.nan, -1, 0.25], noise_variance=1),
        Source.averages(mf.Blocks(gauges[["E", "N"]], [80, 120]), gauges.t, noise_variance=2),
    ]
    result, written = (
        mf.fuse(sources, covariance=COVARIANCE),
        xr.load_dataset("out.nc", decode_coords="all"),
    )
    assert_allclose(written["mean"], result.mean, atol=1e-6)
    assert_allclose(written["std"], result.std, atol=1e-6)
    assert written["mean"].rio.crs == fine.rio.crs and written.samples.shape == (2, 20, 20)
    assert f"c.tif: 16 values, noise variance 0, bias {result.sources[2].bias:.4g}" in outcome.err
    assert "NOT within" not in outcome.err
    assert pd.read_csv("left.csv").source.value_counts()["gauges.csv:t"] == 9


@pytest.mark.parametrize(
    ("option", "shape"),
    [
        ([], 16),
        (["--spacing", 100], 8),
        (["--like", "fine.nc"], 20),
        (["--covariate", "height.nc"], 20),
    ],
)
def test_downscaling_keeps_the_averages_and_the_georeference(run, scene, option, shape):
    run("fuse", "--averages", "c.tif,noise=0", "-o", "out.tif", *MODEL, *option)
    mean = xr.load_dataarray("out.tif", engine="rasterio")[0]
    assert mean.shape == (shape, shape) and mean.rio.crs.to_epsg() == 28992
    assert_allclose(mean.rio.bounds(), [*CORNER, *(CORNER + 800)])
    assert_allclose(mean.coarsen(x=shape // 4, y=shape // 4).mean(), scene[1], atol=1e-5)


def test_shapes_come_back_with_their_properties(run, scene, tmp_path):
    arguments = "fuse", "--raster", "fine.nc,noise=0.01", "--at", "areas.geojson", *MODEL
    run(*arguments, "-o", "out.geojson", "--plot", "out.png")
    result = mf.fuse(Source.raster(scene[0], noise_variance=0.01), SHAPES, covariance=COVARIANCE)
    written = json.loads((tmp_path / "out.geojson").read_text())
    rows = pd.DataFrame([feature["properties"] for feature in written["features"]])
    assert list(rows) == ["name", "t", "mean", "std", "predictive_std"] and rows.name[3] == "007"
    assert_allclose(rows[["mean", "std"]].T, [result.mean, result.std])
    again = mf.Shapes(written)
    assert again.crs.endswith("EPSG::28992") and shapely.equals(again.geometries, SHAPES).all()
    assert run(*arguments).out.splitlines()[2].startswith("'=b,,")


def test_blocks_around_the_rows_of_a_table(run, scene):
    run(
        *("fuse", "--averages", "c.tif,noise=0.1", "--at", "gauges.csv", "--at-coords", "E,N"),
        *("--block", 50, "-o", "out.csv", *MODEL),
    )
    blocks = mf.Blocks(scene[2][["E", "N"]], 50)
    result = mf.fuse(
        Source.cell_averages(scene[1], noise_variance=0.1), blocks, covariance=COVARIANCE
    )
    assert_allclose(pd.read_csv("out.csv")[["mean", "std"]].T, [result.mean, result.std])


def test_geojson_alone_is_longitude_and_latitude(run, tmp_path):
    write_features(tmp_path / "a.json", districts(6, 10), {"rain": np.arange(6.0)})
    assert "lengths in km" in run("fuse", "--averages", "a.json", "--spacing", 2, "-o", "a.nc").err
    assert xr.load_dataset("a.nc")["mean"].sizes == {"lat": 6, "lon": 6}
    assert "on a plane" in run("fuse", "--averages", "a.json", "--spacing", 2, "--planar").err


def test_geojson_points_are_points(run, tmp_path):
    write_features(tmp_path / "p.geojson", shapely.points([[0, 0], [9, 0]]), {"v": [1, 3]})
    (tmp_path / "at.csv").write_text("x,y\n9,0\n")
    outcome = run("fuse", "--points", "p.geojson,noise=0", "--planar", "--at", "at.csv", *MODEL)
    assert outcome.out.splitlines()[1] == "9.0,0.0,3.0,0.0,0.0"


LON_LAT = [shapely.box(5, 50, 6, 51)]


@pytest.mark.parametrize(
    ("shapes", "crs", "cause"),
    [
        ([SHAPES[0], shapely.Polygon()], None, "bad.geojson, feature 2: its geometry is empty"),
        ([None], None, "feature 1: it has no geometry"),
        ([], None, "has no features"),
        (LON_LAT, None, "EPSG:4326.*EPSG:28992"),
        (SHAPES, "EPSG:32631", "EPSG:32631.*EPSG:28992"),
        (SHAPES, "EPSG:0", "no known reference system"),
    ],
)
@pytest.mark.parametrize("option", ["--at", "--averages"])
def test_bad_shapes_are_refused(refused, scene, tmp_path, shapes, crs, cause, option):
    write_features(tmp_path / "bad.geojson", shapes, {"t": 1.0}, crs)
    line = refused("fuse", "--raster", "fine.nc", option, "bad.geojson", "-o", "out.csv")
    assert re.search(cause, line), line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "at least one source"),
        ("--raster fine.nc,bias", "Every source has a bias"),
        ("--raster fine.nc,nois=1", "Cannot read --raster"),
        ("--raster fine.nc,noise=-1", "fine.nc: noise_variance must be finite and not negative"),
        ("--raster fine.nc,block=4", "is for tables"),
        ("--raster fine.nc,crs=EPSG:4326", "EPSG:4326"),
        ("--raster fine.nc --crs EPSG:32631", "EPSG:32631"),
        ("--raster fine.nc --transform log", "cannot have a transform"),
        ("--raster fine.nc -o fine.nc", "also an input"),
        ("--raster fine.nc -o out.geojson", "needs GeoJSON shapes"),
        ("--raster fine.nc --at areas.geojson -o areas.geojson", "also an input"),
        ("--raster fine.nc --at areas.geojson --block 9", "their own extent"),
        ("--raster gauges.csv", "Give it as --points"),
        ("--points c.tif", "Give it as --raster"),
        ("--points areas.geojson:t", "Give it as --averages"),
        ("--points gauges.csv:t", "coords=X,Y"),
        ("--averages gauges.csv:t", "block=40"),
        ("--averages areas.geojson:name", "feature 1, column 'name'"),
        ("--averages gauges.csv.geojson", "does not exist"),
    ],
)
def test_bad_requests_are_refused(refused, scene, arguments, cause):
    assert cause in refused("fuse", *arguments.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"type": "FeatureCollection", "features": [', "cannot be read as GeoJSON"),
        ("[" * 100_000, "cannot be read as GeoJSON"),
        ("[1, 2]", "is not GeoJSON"),
        ('{"type": "FeatureCollection", "features": [3]}', "feature 1: it is not a geometry"),
        ('{"type": "Polygon", "coordinates": []}', "empty"),
        ('{"type": "Point", "coordinates": [1, 2], "crs": 7}', "crs member"),
    ],
    ids=range(6),
)
def test_damaged_geojson_is_refused(refused, scene, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    assert cause in refused("fuse", "--raster", "fine.nc", "--at", "bad.json")
