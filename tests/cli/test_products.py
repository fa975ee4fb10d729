"""The options that both commands share."""

import io
import json
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

GIVEN = "--covariance", "Matern(length=2)", "--noise-variance", "0.1"
KRIGE = "krige", "d.csv", "--value", "3"
FILL = "fill", "in.nc", "--variable", "v"
KERNEL = oracle.matern(2, 0.5)


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    """The same data as a raster and as a table. Returns every cell's position and value."""
    values = np.random.default_rng(0).lognormal(size=(5, 6))
    values[2, 2:4] = np.nan
    coords = {"y": np.arange(5.0), "x": np.arange(6.0)}
    raster = xr.DataArray(values, coords, ("y", "x"), "v", {"units": "mm"})
    xr.Dataset({"v": raster, "c": raster.x * raster.y}).to_netcdf(tmp_path / "in.nc")
    table = raster.to_dataframe().reset_index()[["x", "y", "v"]]
    table.rename(columns={"v": "<b>x</b>"}).to_csv(tmp_path / "d.csv", index=False)
    return table[["x", "y"]].to_numpy(), values.ravel()


@pytest.mark.parametrize("command", [FILL, (*KRIGE, "--like", "in.nc:v")])
def test_every_product_of_a_lognormal_model_with_a_covariate(run, inputs, command):
    points, values = inputs
    seen, basis = ~np.isnan(values), np.c_[np.ones(30), points.prod(axis=1)]
    exact = oracle.krige(
        KERNEL, points[seen], np.log(values[seen]), points, 0.1, basis[seen], basis
    )
    command = *command, "--covariate", "in.nc:c", "--quantile", 0.9, "--exceed", 2, "--samples", 12
    checks = (
        "--validate loo --block-size 2 --check-approximation --residuals r.csv --variogram g.csv"
    )
    outcome = run(
        *command,
        *GIVEN,
        "--transform",
        "log",
        *checks.split(),
        "--save-model",
        "m.json",
        "-o",
        "a.nc",
    )
    maps, law = xr.load_dataset("a.nc"), stats.lognorm(exact.std, scale=np.exp(exact.mean))
    for name, expected in {
        "mean": law.mean(),
        "std": law.std(),
        "quantile_0.9": law.ppf(0.9),
        "exceedance_2": law.sf(2),
    }.items():
        assert_allclose(maps[name].values.ravel(), expected, rtol=1e-7)
    assert maps["samples"].sizes == {"sample": 12, "y": 5, "x": 6} and maps["samples"].min() > 0
    assert "units" not in maps["exceedance_2"].attrs
    assert "Partial sill: 1. Total sill: 1.1. Length: 2. Practical range: 5.991" in outcome.err
    assert "within the tolerance" in outcome.err
    for method, rows in pd.read_csv("r.csv").groupby("validation"):
        assert_allclose(rows[["x", "y", "observed"]], np.c_[points, values][seen])
        rmse = np.sqrt(np.mean((rows["observed"] - rows["mean"]) ** 2))
        assert f"{method}: RMSE {rmse:.4g}" in outcome.err
    assert set(pd.read_csv("g.csv")["direction"]) == {0, 45, 90, 135}

    run(*command, "--model", "m.json", "-o", "b.tif")
    with rasterio.open("b.tif") as image:
        assert image.descriptions[3:6] == ("quantile_0.9", "exceedance_2", "sample_01")
        assert image.units[3:5] == ("mm" if command[0] == "fill" else None, None)
        assert_array_equal(image.read()[5:, ::-1], maps["samples"])


def test_bounds_and_predictive_quantiles_at_rows(run):
    Path("one.csv").write_text("x,v\n0,2\n")
    Path("t.csv").write_text("x,sample_1\n0,7\n")
    options = (
        "--covariance Matern() --noise-variance 0.25 --trend none --upper-bound 2.5 --samples 1"
    )
    wanted = "--predictive --quantile 0.1 --quantile 0.99"
    outcome = run(
        "krige", "one.csv", "--at", "t.csv", *options.split(), *wanted.split(), "--report", "r.html"
    )
    row = pd.read_csv(io.StringIO(outcome.out)).iloc[0]
    expected = [stats.norm(1.6, 0.45**0.5).ppf(0.1), 2.5, 7]
    assert_allclose(row[["quantile_0.1", "quantile_0.99", "sample_1_input"]], expected)
    assert "needs at least two data" in Path("r.html").read_text()


def test_time_is_an_axis_of_tables_and_stacks(run):
    rows = pd.DataFrame(
        [(x, y, t) for t in (0, 1, 2) for y in (0, 1) for x in (0, 1)], columns=[*"xyt"]
    )
    values = np.where(rows.t == 1, np.nan, np.random.default_rng(0).normal(size=12))
    points, seen = rows.to_numpy() / [2, 2, 3], ~np.isnan(values)
    exact = oracle.krige(oracle.matern(1, 0.5), points[seen], values[seen], points, 0.1)
    dates = pd.Timestamp("2024-02-28") + pd.to_timedelta(rows.t, "D")
    rows = rows[["x", "y"]].assign(v=values, when=dates)
    rows.to_csv("s.csv", index=False)
    rows[["x", "y"]][:4].to_csv("t.csv", index=False)
    rows.set_index(["when", "y", "x"])[["v"]].to_xarray().to_netcdf("s.nc")
    model = "--covariance", "Matern(length=(2, 2, 3))", "--noise-variance", 0.1, "-o", "out.csv"
    for command in (
        "fill s.nc --time",
        "krige s.csv --time when --at s.csv",
        "krige s.csv --time when --like s.nc",
        "krige s.csv --time when --at t.csv --at-time 2024-02-28/2024-03-01/1",
        "krige s.csv --time when --spacing 1 --at-time 2024-03-01 --at-time "
        "2024-02-28/2024-02-29/1",
    ):
        run(*command.split(), *model)
        result = pd.read_csv("out.csv")
        assert_allclose(result["mean"], exact.mean, rtol=1e-6)
        assert "2024-02-29" in result.iloc[4].tolist()


@pytest.mark.parametrize("command", [FILL, KRIGE])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model newer.json", "from a newer marfield"),
        ("--model cut.json", "cut.json is damaged"),
        ("--model absent.json", "does not exist"),
        ("--transform log --lower-bound 1", "below the lower bound"),
        ("--quantile 95", "between 0 and 1"),
        ("--validate k-fold", "leave-one-out or blocks"),
        ("--report r.pdf", "must end in .html"),
        ("--residuals out.csv", "Two outputs have the same name"),
        ("--variogram g.doc", "Use a picture"),
        ("--save-model m.json --report r.html --block-size 99", "holds all the data"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(refused, tmp_path, command, options, message):
    (tmp_path / "newer.json").write_text('{"format": "marfield-model", "version": 2}')
    (tmp_path / "cut.json").write_text('{"format": "marfield-model", "vers')
    model = () if "--model" in options else GIVEN
    assert message in refused(*command, *model, "-o", "out.csv", *options.split())


def test_a_log_of_zero_names_its_line(refused, tmp_path):
    (tmp_path / "z.csv").write_text("x,v\n0,NA\n1,4\n2,0\n")
    assert "z.csv, line 4: the value 0 is not positive" in refused(
        "krige", "z.csv", "--transform", "log"
    )


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def check_report(source):
    page = Page(source)
    assert "Estimate of <b>x</b>" in page.text and not {"b", "script"} & set(page.tags)
    assert page.tags.count("img") == 4 and all(link.startswith("data:") for link in page.links)
    for label in ("Partial sill", "Total sill", "Length", "Practical range", "Leave-one-out"):
        assert label in page.text


def test_the_report_stands_alone_and_opens_in_a_browser(run, tmp_path):
    run(*KRIGE, *GIVEN, "--spacing", 1, "--exceed", 1, "--report", "r.html")
    check_report(Path("r.html").read_text())
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    flags = "headless no-sandbox disable-gpu no-first-run disable-background-networking dump-dom"
    flags += " disable-component-update disable-sync enable-logging=stderr log-net-log=net.json"
    # No name resolves, so that the browser's own services reach nothing either.
    arguments = [f"--{flag}" for flag in flags.split()] + ["--host-resolver-rules=MAP * ~NOTFOUND"]
    arguments += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "r.html").as_uri()]
    shown = subprocess.run([chromium, *arguments], capture_output=True, text=True, timeout=120)
    check_report(shown.stdout)
    assert "CONSOLE" not in shown.stderr  # Errors, and whatever the page's policy had to block.
    events = json.loads(Path("net.json").read_text())["events"]
    initiators = {event.get("params", {}).get("initiator") for event in events}
    assert initiators <= {None, "not an origin"}  # None of the requests is the page's.
