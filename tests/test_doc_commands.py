"""The manual's commands run, on small made-up files of the names that it uses."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401  (it adds the `rio` accessor)
import shapely
import xarray as xr
from PIL import Image
from scipy import sparse
from scipy.io import mmwrite

import marfield as mf
from marfield.cli import main

ROOT = Path(__file__).parent.parent
WRITTEN = "-o", "--plot", "--report", "--residuals", "--variogram", "--save-model", "--fill"
RNG = np.random.default_rng(0)


def commands(page):
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("marfield ")]


PAGES = list(filter(commands, [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]))


def field(x, y):
    """A positive, smooth and slightly noisy field over a square of side 200."""
    return 5 + np.sin(x / 50) * np.cos(y / 70) + RNG.normal(0, 0.05, np.shape(x + y))


def write_rasters(folder):
    axis = np.arange(10.0, 200, 20)
    axes = xr.Dataset(coords={"y": axis[::-1], "x": axis})
    whole = field(axes.x, axes.y).T
    cloudy = whole.where(np.hypot(whole.x - 90, whole.y - 90) > 30)
    coarse = whole.coarsen(x=2, y=2).mean()
    for name, variable in {
        "scene": "temperature",
        "satellite": "observed",
        "cloudy": "lst",
    }.items():
        cloudy.rename(variable).to_netcdf(folder / f"{name}.nc")
    cloudy.rename("temperature").to_zarr(folder / "scene.zarr", consolidated=False)
    images = {
        "scene": cloudy,
        "dem": field(axes.x, axes.y).T,
        "coarse": coarse,
        "microwave": coarse + 1,
    }
    for name, image in images.items():
        image.rio.to_raster(folder / f"{name}.tif")
    days = pd.date_range("2024-01-01", periods=3, name="time")
    stack = xr.concat([cloudy, whole + 0.1, cloudy + 0.3], days)
    stack[:, 2:7, 2:7].rename("sst").to_netcdf(folder / "sst.nc")
    xr.DataArray(field(*np.mgrid[:200:10, :300:10]), dims=("y", "x"), name="sst").to_netcdf(
        folder / "oisst.nc"
    )
    Image.fromarray(np.uint8(30 * field(*np.mgrid[:192:6, :192:6]))).save(folder / "photo.png")


def write_surveys(folder):
    x, y = RNG.uniform(0, 200, (2, 30))
    places, values = pd.DataFrame({"x": x, "y": y}), field(x, y)
    columns = {"meuse": "zinc", "survey": "zinc", "meuse_grid": "dist", "stations": "t"}
    for name, column in (columns | {"monday": "dose", "tuesday": "dose"}).items():
        places.assign(**{column: values}).to_csv(folder / f"{name}.csv", index=False)
    places.assign(depth=values).to_csv(folder / "soundings.csv", index=False)
    np.savetxt(folder / "tut_ship.xyz.gz", np.c_[x / 100, y / 100, values])
    header = "Zone A\n3\nX m\nY m\nPerm md"
    rows = np.c_[x, y, np.where(x < 20, -999.9999, values)]
    np.savetxt(folder / "ZoneA.dat", rows, "%.4f", header=header, comments="")

    dates = pd.Series(pd.date_range("1961-02-01", periods=32), name="date")
    series = pd.DataFrame({"date": dates, "DUB": field(9 * np.arange(32), 0)})
    series.to_csv(folder / "irish_wind.csv.gz", index=False)
    series.rename(columns={"DUB": "level"}).to_csv(folder / "signal.csv", index=False)
    wind = pd.DataFrame({"lon": x[:6] / 500, "lat": y[:6] / 500}).merge(dates[:6], "cross")
    wind["knots"] = field(500 * wind.lon, 20 * wind.date.dt.day)
    wind.to_csv(folder / "wind.csv", index=False)
    wind[:3].drop(columns="knots").to_csv(folder / "missing.csv", index=False)

    for name, side in ("fields", 60), ("districts", 600):
        boxes = [shapely.box(*(side * np.r_[at, np.add(at, 1)])) for at in np.ndindex(3, 3)]
        features = [
            {"type": "Feature", "properties": {"yield": value}, "geometry": box.__geo_interface__}
            for box, value in zip(boxes, values, strict=False)
        ]
        collection = {"type": "FeatureCollection", "features": features}
        (folder / f"{name}.geojson").write_text(json.dumps(collection))


def write_graphs(folder):
    J = sparse.csr_array(mf.membrane((20, 30)).J + sparse.eye_array(600))
    sparse.save_npz(folder / "J.npz", J)
    np.savetxt(folder / "h.csv", RNG.normal(size=600))
    mmwrite(folder / "1138_bus.mtx", J[:40, :40])
    mmwrite(folder / "counties.mtx", sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(5, 5)))
    (folder / "germany.adjacency").write_text("3\n1 1 2\n2 2 1 3\n3 1 2\n")
    (folder / "oral.csv").write_text("Y,SMR\n4,0.8\n9,1.1\n7,1.3\n")

    returns = pd.DataFrame(RNG.normal(size=(60, 4)).cumsum(axis=1), columns=[*"abcd"])
    returns.to_csv(folder / "returns.csv", index=False)
    returns.assign(date="2024-01-31").to_csv(folder / "dated.csv", index=False)
    returns[:9].to_csv(folder / "later.csv", index=False)
    returns[:4].mask(np.eye(4, dtype=bool)).to_csv(folder / "gappy.csv", index=False)
    (folder / "sectors.csv").write_text("name,sector\na,oil\nb,oil\nc,food\nd,food\n")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    for write in write_rasters, write_surveys, write_graphs:
        write(folder)
    return folder


@pytest.fixture(scope="module")
def scheduler():
    """Return the address of a cluster in this process, which starts when it is first wanted."""
    from distributed import LocalCluster

    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        yield cache(
            lambda: (
                stack.enter_context(
                    LocalCluster(n_workers=1, processes=False, **settings)
                ).scheduler_address
            )
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_run_and_write_their_files(page, inputs, scheduler, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    for words in commands(page):
        if "--scheduler" in words:
            words[words.index("--scheduler") + 1] = scheduler()
        if words[0] == "gallery":
            words = [word for word in words if word != "--full"] + ["--small"]
        outputs = [Path(path) for option, path in pairwise(words) if option in WRITTEN]
        before = {path: path.stat().st_mtime_ns for path in outputs if path.exists()}

        with pytest.raises(SystemExit) as stop:
            main(words)

        printed, said = capsys.readouterr()
        assert stop.value.code == 0, f"marfield {shlex.join(words)}: {said}"
        assert outputs or printed.strip()
        for path in outputs:
            assert path.stat().st_size and path.stat().st_mtime_ns != before.get(path)
