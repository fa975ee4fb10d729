"""Whole commands, from start-up to exit, beside scripts that do the same with a peer.

python benchmarks/commands.py [start-up] [fill] [krige] [fuse] [solve] [learn] [denoise] [first-run]
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from harness import DATA, MARFIELD, command, report, run_parts
from kriging import cloudy, survey
from scipy import sparse
from scripts import MODEL

import marfield as mf

SCRIPT = [sys.executable, Path(__file__).resolve().with_name("scripts.py")]
COVARIANCE, NOISE = mf.Matern(**vars(MODEL[0])), MODEL[1]
GIVEN = ["--covariance", repr(COVARIANCE), "--noise-variance", NOISE]
SATELLITE = [DATA / "heaton/satellite.nc", "--variable", "observed"]


def compare(job, ours, peer_name, script, output):
    runs = command([MARFIELD, *ours, "-o", output], 3), command([*SCRIPT, *script, output], 3)
    report(job, runs[0], peer_name, runs[1])


def start_up():
    report("marfield --help", command([MARFIELD, "--help"]))


def fill():
    for side in 50, 387:
        xr.DataArray(cloudy(side, COVARIANCE, NOISE), dims=("y", "x"), name="v").to_netcdf("in.nc")
        ours, script = ["fill", "in.nc", *GIVEN], ["gpboost_raster", "in.nc"]
        compare(f"fill, given, {side} x {side}", ours, "GPBoost", script, "out.nc")


def krige():
    data, grid = DATA / "points/meuse.csv", DATA / "points/meuse_grid.csv"
    ours, script = ["krige", data, "--value", "zinc", "--at", grid], ["pykrige_meuse", data, grid]
    compare("krige, fitted, meuse", ours, "PyKrige", script, "out.csv")
    where, values, at, _ = survey(100_000, 100_000, mf.Matern(length=0.1), NOISE)
    pd.DataFrame(1000 * where, columns=["x", "y"]).assign(v=values).to_csv("in.csv", index=False)
    pd.DataFrame(1000 * at, columns=["x", "y"]).to_csv("at.csv", index=False)
    ours = ["krige", "in.csv", "--value", "v", "--at", "at.csv", *GIVEN]
    script = ["gpboost_table", "in.csv", "at.csv"]
    compare("krige, given, 100,000 rows", ours, "GPBoost", script, "out.csv")


def fuse():
    scene = xr.load_dataset(SATELLITE[0])
    scene.observed.to_netcdf("fine.nc")
    scene.truth.coarsen(dict.fromkeys(scene.truth.dims, 25)).mean().to_netcdf("coarse.nc")
    sources = ["--raster", "fine.nc", "--averages", "coarse.nc"]
    fused = command([MARFIELD, "fuse", *sources, "-o", "out.nc"], 1)
    alone = command([MARFIELD, "fill", "fine.nc", "-o", "out.nc"], 1)
    report("fuse, satellite and block means", fused, "fill alone", alone)


def solve():
    for side in 64, 1024:
        sparse.save_npz("J.npz", mf.membrane((side, side), ridge=0.1).J)
        ours = ["solve", "J.npz", "--shape", f"{side},{side}"]
        compare(f"solve, {side} x {side}", ours, "splu", ["splu", "J.npz"], "out.csv")


def learn():
    words = pd.read_csv(DATA / "learning/newsgroups_w100.csv.gz").drop(columns="newsgroup")
    words.to_csv("in.csv", index=False)
    compare("learn, newsgroups", ["learn", "in.csv"], "pgmpy", ["pgmpy", "in.csv"], "out.csv")


def denoise():
    from skimage import data, io

    noisy = np.random.default_rng(0).normal(data.camera(), 25)
    io.imsave("in.png", noisy.clip(0, 255).astype(np.uint8))
    ours, script = ["denoise", "in.png"], ["bayes_shrink", "in.png"]
    compare("denoise, 512 x 512", ours, "BayesShrink", script, "out.png")


def first_run():
    cold = ["env", "NUMBA_CACHE_DIR=cache", MARFIELD, "fill", *SATELLITE, "-o", "out.nc"]
    report("fill, satellite, compiling", command(cold, 1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_parts([start_up, fill, krige, fuse, solve, learn, denoise, first_run])
