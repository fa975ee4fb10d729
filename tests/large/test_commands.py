"""The commands part by part: formats, budgets, clusters, and runs that are cut short."""

import re
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import psutil
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import marfield as mf
from marfield.cli import large, machine
from marfield.files import text_tables
from marfield.files.rasters import read_raster
from marfield.files.table import Dialect
from marfield.files.tables import read_table

MODEL = "--covariance Matern(length=30) --noise-variance 0.01"
MAPS = ["mean", "std", "predictive_std"]


@pytest.fixture(scope="module")
def raster(scene):
    rows, columns = scene.values.shape
    coords = {"y": np.arange(rows, 0.0, -1), "x": np.arange(columns + 0.0)}
    return xr.DataArray(scene.values, coords, name="height")


@pytest.fixture
def source(raster, tmp_path):
    raster.to_netcdf(tmp_path / "in.nc", encoding={"height": {"zlib": True, "chunksizes": (7, 50)}})


@pytest.fixture(scope="module")
def expected(raster):
    """It is made within the first test that asks, where parts are small."""
    found = []

    def maps():
        if not found:
            model = {"covariance": mf.Matern(length=30), "noise_variance": 0.01}
            found.append(mf.fill(raster.chunk(), **model).compute())
        return np.array([getattr(found[0], name) for name in MAPS])

    return maps


def written(path):
    return np.array([read_raster(Path(path), name) for name in MAPS])


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize(
    ("source_name", "output", "options"),
    [
        ("in.tif", "out.nc", "--memory 0.9GB"),
        ("in.nc", "out.zarr", "--workers 1"),
        ("in.zarr", "out.tif", "--memory 8GiB --plot out.png --quantile 0.5 --save-model m.json"),
    ],
)
def test_formats_and_budgets_give_one_result(run, raster, expected, source_name, output, options):
    if source_name == "in.tif":
        profile = {"dtype": "float64", "count": 1, "transform": rasterio.Affine(1, 0, 0, 0, -1, 64)}
        with rasterio.open("in.tif", "w", "GTiff", 76, 64, nodata=-1, **profile) as image:
            image.write(raster.fillna(-1), 1)
    else:
        (raster.to_netcdf if source_name == "in.nc" else raster.to_zarr)(source_name)

    said = run(f"fill {source_name} -o {output} {MODEL} {options}")

    assert_allclose(written(output), expected(), rtol=1e-9)
    assert f"Filled {int(raster.isnull().sum()):,} cells" in said
    assert not [name for name in files() if "partial" in name or name.startswith(".")]
    if "--plot" in options:
        assert_allclose(read_raster(Path(output), "quantile_0.5"), expected()[0])
        assert mf.load_model("m.json").covariance == mf.Matern(length=30)
        assert Path("out.png").stat().st_size > 10_000


def test_a_store_is_replaced_but_no_other_folder(run, raster):
    raster[:9, :9].to_zarr("in.zarr")
    for _ in range(2):
        run(f"fill in.zarr -o out.zarr {MODEL}")
    assert files() == ["in.zarr", "out.zarr"] and xr.open_zarr("out.zarr", consolidated=False)[
        "std"
    ].shape == (9, 9)
    Path("mine.zarr").mkdir()
    assert "is not a file" in run(f"fill in.zarr -o mine.zarr {MODEL}", status=1)
    assert "also an input" in run(f"fill in.zarr -o in.zarr {MODEL}", status=1)
    Path("in.zarr/zarr.json").write_text("{")
    assert "cannot be read as a Zarr store" in run("fill in.zarr -o out.nc", status=1)


def test_a_long_stack_is_filled_as_in_memory(run, raster, monkeypatch):
    stack = xr.DataArray(np.stack(np.split(raster.values[:60, :12], 5)), dims=("time", "y", "x"))
    stack[3] = np.nan
    xr.Dataset({"height": stack, "lake": stack[0] * 0 + (stack.x > 9)}).to_netcdf("in.nc")
    line = f"fill in.nc --variable height --mask lake {MODEL} -o"
    in_memory = run(line, "a.nc")

    monkeypatch.setattr(large, "_LONG_STACK", 0)
    in_parts = run(line, "b.nc", "--memory", "2GB")

    assert_allclose(written("b.nc"), written("a.nc"), rtol=1e-9)
    assert in_parts == in_memory.replace("a.nc", "b.nc")


def test_too_small_a_budget_names_the_least(run, source):
    said = run(f"fill in.nc -o out.nc {MODEL} --memory 100MB", status=1)
    assert files() == ["in.nc"] and said.count("\n") == 1
    least = float(re.search(r"at least --memory ([\d.]+)GB", said)[1])

    run(f"fill in.nc -o out.nc {MODEL} --memory {least - 0.02}GB", status=1)
    run(f"fill in.nc -o out.nc {MODEL} --memory {least}GB")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--memory lots", "--memory takes a size"),
        ("--memory -2GB", "--memory takes a size"),
        ("--memory 0.5GB --samples 2 --report r.html", "With --samples and --report all the data"),
        ("--memory 0.5GB --covariate in.nc", "With --covariate all the data"),
        ("--upper-bound 0", "is above the upper bound"),
    ],
)
def test_refusals_leave_nothing(run, source, options, message):
    assert message in run(f"fill in.nc -o out.nc {MODEL} {options}", status=1)
    assert files() == ["in.nc"]


@pytest.mark.parametrize("listens", [False, True])
def test_a_scheduler_that_does_not_answer(run, source, monkeypatch, listens):
    monkeypatch.setattr(machine, "_PATIENCE", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        line = f"fill in.nc -o out.nc --scheduler tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "No scheduler answers" in run(line, status=1)
        assert "With --samples" in run(line, "--samples", 1, status=1)
    assert files() == ["in.nc"]


def test_a_killed_worker_changes_nothing(run, source, expected, monkeypatch):
    from distributed import Client, LocalCluster

    killed = []

    def kill_a_worker(progress, done, batch, total, share):
        if not killed:
            killed.append(share)
            psutil.Process(victim).kill()

    monkeypatch.setattr(large, "_overall", kill_a_worker)
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster:
        with Client(cluster, set_as_default=False) as client:
            victim = min(client.run(lambda: psutil.Process().pid).values())
        run(f"fill in.nc -o out.nc {MODEL} --scheduler {cluster.scheduler_address}")

    assert 0 < killed[0] < 0.5
    assert_allclose(written("out.nc"), expected(), rtol=1e-9)


# After its fourth part, the command waits to be stopped.
STALLING = """
import itertools, signal, time
from marfield.cli import large, main
from marfield.kriging.large import parts, pyramid, sample
parts.PART_SIDE, parts.LARGEST_WHOLE, pyramid._FEWEST = 24, 2500, 700
sample._WINDOW_DATA, sample._SPREAD_DATA = 60, 200
finish, count = large._finish, itertools.count()
large._finish = lambda *given: finish(*given) if next(count) < 4 else time.sleep(600)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
main()
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes(run, source, expected, stop):
    line = f"fill in.nc -o out.nc {MODEL}"
    command = [sys.executable, "-c", STALLING, *line.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while len(list(Path().glob("*/*/result-*"))) < 4 and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(stop)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert files() == ["in.nc", "out.nc.partial"]
    if stop == signal.SIGINT:
        assert process.returncode == 130 and "The same command resumes" in said
        assert "Resuming: 4 of 12 parts" in run(line, "--workers", 1)
        assert_allclose(written("out.nc"), expected(), rtol=1e-9)
    else:
        assert "Resuming" not in run(line, "--keep-observed")
    assert files() == ["in.nc", "out.nc"]


@pytest.mark.parametrize("output", ["out.tif", "out.nc"])
def test_a_full_disk_leaves_no_output_and_loses_no_work(run, source, expected, output):
    line, limits = f"fill in.nc -o {output} {MODEL}", resource.getrlimit(resource.RLIMIT_FSIZE)
    maps = expected()  # Kernels are compiled and saved before the limit.
    try:
        for size, resumes in [(10_000, False), (80_000, False), (90_000, True)]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
            said = run(line, status=1)
            assert files() == ["in.nc", f"{output}.partial"]
            assert "The same command resumes" in said and ("Resuming: 12" in said) == resumes
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Resuming: 12 of 12" in run(line)
    assert_allclose(written(output), maps, rtol=1e-9)


def test_progress_tells_the_time_remaining(run, source, monkeypatch):
    monkeypatch.setattr(machine, "_FIRST_LINE", 0)
    line = f"fill in.nc -o out.nc {MODEL}"
    assert re.search(r"Filling: 8%, \d+:\d\d:\d\d remaining", run(line))


@pytest.mark.parametrize("geographic", [False, True])
def test_a_long_table_keeps_the_promise(run, geographic):
    rng = np.random.default_rng(0)
    points = rng.random((3600, 2)) * [40, 30] + [160, 0]
    points = points[np.hypot(*(points - [180, 15]).T) > 8]
    points[:200], targets = points[200:400], rng.random((900, 2)) * [50, 40] + [155, -5]
    place, length = (oracle.chordal, 900.0) if geographic else (np.asarray, 8.0)
    kernel, noise = oracle.matern(length, 0.5), rng.uniform(0.01, 0.05, len(points))
    values = oracle.draw(kernel, place(points), noise)
    names = ["lon", "lat"] if geographic else ["x", "y"]
    pd.DataFrame(points, columns=names).assign(v=values, n=noise).to_csv("in.csv", index=False)
    pd.DataFrame(targets, columns=names).assign(n=0.5).to_csv("at.csv", index=False)

    model = f"--covariance Matern(length={length}) --noise-variance n"
    run(f"krige in.csv --value v --at at.csv -o out.csv {model} --memory 2GB")

    table, exact = (
        pd.read_csv("out.csv"),
        oracle.krige(kernel, place(points), values, place(targets), noise),
    )
    found = exact._replace(mean=table["mean"], std=table["std"])
    oracle.assert_promise(found, exact)
    assert_allclose(table["predictive_std"] ** 2, table["std"] ** 2 + 0.5)
    assert files() == ["at.csv", "in.csv", "out.csv"]


def test_a_table_read_in_batches_is_the_same_table(tmp_path, monkeypatch):
    lines = [f'{i / 7!r};{i % 9};"a\nb {i}";{i if i < 700 else "007"};' for i in range(800)]
    lines = [line.replace(".", ",") for line in lines]
    lines[400:400] = ["# A remark", "", "NA;;c;4;"]
    path = tmp_path / "long.csv"
    path.write_text("\n".join(["A title", "x;kind;note;code;", *lines]), "utf-8-sig")
    whole = read_table(path, Dialect())

    monkeypatch.setattr(text_tables, "_BATCH", 6000)
    batched = read_table(path, Dialect())

    assert batched.names == whole.names and batched.cells.index.equals(whole.cells.index)
    assert [batched.cells[column].dtype.kind for column in (0, 1)] == ["f", "i"]
    for column in (0, 1):
        assert_array_equal(batched.numbers(column), whole.numbers(column))
    assert batched.cells[[2, 3]].to_numpy().tolist() == whole.cells[[2, 3]].to_numpy().tolist()
    path.write_text(path.read_text() + "\n1;2\n")
    with pytest.raises(ValueError, match="line 1606: it has 2 cells"):
        read_table(path, Dialect())
