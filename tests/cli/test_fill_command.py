import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import netCDF4
import numpy as np
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import Affine
from scipy.ndimage import distance_transform_edt

import marfield as mf
from marfield.cli import demo
from marfield.cli.model_text import parse_covariance

MODEL = ("--covariance", "Matern(variance=1, length=10, smoothness=0.5)", "--trend", "none")
FILL = ("fill", "in.nc", "--variable", "heat", *MODEL, "--noise-variance", "0")


@pytest.fixture(autouse=True)
def scene(tmp_path):
    """Two rows, too far apart to inform each other. The first holds 1, a gap and 3."""
    dims = ("y", "x")
    dataset = xr.Dataset(
        {
            "heat": (dims, [[1, np.nan, 3], [np.nan] * 3], {"units": r"$\bad$", "valid_min": 0}),
            "land": (dims, [[0, 0, 0], [1, 1, 0]], {"flag_values": [0, 1]}),
            "blank": (dims, np.full((2, 3), np.nan)),
            "wild": (dims, [[1, 2, 3], [4, np.inf, 6]]),
        },
        {"y": [0.0, 1000.0], "x": [0.0, 10.0, 20.0]},
    )
    packing = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -99}
    dataset.to_netcdf(tmp_path / "in.nc", encoding={"heat": packing})


def test_help_loads_no_numerical_library():
    code = "import sys, marfield.cli; print(*sorted({'numpy', 'pandas'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_version(run):
    assert run("--version").out == f"marfield {version('marfield')}\n"


def test_fill_writes_unpacked_maps_and_a_picture(run):
    outcome = run(*FILL, "-o", "out.nc", "--plot", "out.svg")
    filled = xr.load_dataset("out.nc", mask_and_scale=False)
    assert list(filled) == ["mean", "std", "predictive_std"]
    assert_allclose(filled["mean"], [[1, 4 / (np.e + 1 / np.e), 3], [0, 0, 0]], atol=1e-6)
    assert_allclose(filled["std"] ** 2, [[0, np.tanh(1), 0], [1, 1, 1]], atol=1e-6)
    assert filled["mean"].attrs.keys() == {"_FillValue", "units", "long_name"}
    assert "Filled 4 cells; 3 of them lie too far" in outcome.err and outcome.out == ""
    assert r"$\bad$" in Path("out.svg").read_text()


@pytest.mark.parametrize(
    ("options", "empty"),
    [
        (["--mask", "land"], [1, 1, 0]),
        (["--mask", "in.nc:land"], [1, 1, 0]),
        (["--mask", "heat", "--invert-mask"], [1, 1, 1]),
        (["--max-distance", "50"], [1, 1, 1]),
    ],
)
def test_excluded_cells_stay_empty(run, options, empty):
    run(*FILL, "-o", "out.tif", *options)
    with rasterio.open("out.tif") as image:
        assert image.descriptions == ("mean", "std", "predictive_std")
        assert_array_equal(np.isnan(image.read()[:, 0]), [empty] * 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.nc -o out.nc", "several variables: heat, land, blank, wild"),
        ("in.nc -o out.nc --variable cold", "no variable 'cold'. Its variables are: heat, land"),
        ("in.nc -o out.nc --variable blank", "no data"),
        ("in.nc -o out.nc --variable wild", "infinite"),
        ("in.nc -o out.nc --variable land", "categorical"),
        ("in.nc -o out.nc --variable heat --noise-variance -1", "not negative"),
        ("in.nc -o out.nc --variable heat --covariance print(x=1)", "print is none of"),
        ("in.nc -o out.nc --variable heat --plot out.doc", "Cannot draw out.doc"),
        ("in.nc -o in.nc --variable heat", "also an input"),
        ("in.nc -o out.bmp --variable heat", "no output format"),
        ("in.nc -o none/out.nc --variable heat", "folder none does not exist"),
        ("absent.tif -o out.nc", "absent.tif does not exist"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(refused, arguments, message):
    assert message in refused("fill", *arguments.split())


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 10**5, 10**5), "GB of disk space"), ((2**21, 2, 2), "many layers")]
)
def test_a_small_file_that_claims_a_vast_stack(refused, monkeypatch, shape, message):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**10))
    with netCDF4.Dataset("vast.nc", "w") as dataset:
        dims = [dataset.createDimension(*each) for each in zip("tyx", shape, strict=True)]
        dataset.createVariable("v", "f4", dims, chunksizes=(1, 2, 2))
    assert message in refused("fill", "vast.nc", "-o", "out.nc")


def test_a_palette_is_refused(refused):
    profile = {"dtype": "uint8", "transform": Affine.scale(2, -2)}
    with rasterio.open("classes.tif", "w", "GTiff", 2, 2, 1, **profile) as image:
        image.write(np.eye(2), 1)
        image.write_colormap(1, {0: (0, 0, 255), 1: (0, 255, 0)})
    assert "categorical: it has a palette" in refused("fill", "classes.tif", "-o", "out.tif")


def test_a_printed_covariance_reads_back():
    rough = mf.Matern(variance=2, length=(3, 40), smoothness=0.5, angle=30)
    covariance = rough + mf.Spherical(variance=1, length=5) * mf.FractionalNoise(
        hurst=0.8, variance=1
    )
    assert parse_covariance(repr(covariance)) == covariance


def test_a_real_stack_keeps_its_dates_and_its_sea(run, data):
    source = data / "rasters/bcsd_obs_1999.nc"
    model = ("--covariance", "Matern(variance=9, length=300, smoothness=0.5)")
    options = ("--variable", "tas", "--noise-variance", "0.01", "--keep-observed")
    outcome = run("fill", source, "-o", "out.nc", *model, *options)
    xr.testing.assert_equal(xr.load_dataset("out.nc")["mean"], xr.load_dataset(source)["tas"])
    assert "1999-02-28: Covariance" in outcome.err and f"Left {12 * 593:,} gaps" in outcome.err


def test_demo_beats_the_nearest_observed_cell(run, monkeypatch):
    corner = demo.elevation_model()[:70, :80]
    monkeypatch.setattr(demo, "elevation_model", lambda: corner)
    hidden = demo.clouds(corner.shape, 0)
    nearest = corner.values[tuple(distance_transform_edt(hidden, return_indices=True)[1])]
    rmse = float(re.search(r"RMSE ([\d.]+)", run("demo").out)[1])
    assert 0 < rmse < np.sqrt(np.mean((nearest - corner.values)[hidden] ** 2))
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")
