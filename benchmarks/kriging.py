"""Time filling and kriging beside the fastest peers.

python benchmarks/kriging.py [PART ...]

The real data sets are found through MARFIELD_DATA.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import xarray as xr
from harness import DATA, MARFIELD, command, limited, measure, report, run_parts
from scipy import fft, ndimage

import marfield as mf

HEATON = {"covariance": mf.Matern(variance=16.40771, length=143.77), "noise_variance": 0.05}
TIGHT = 0.01  # The tolerance of the reference, where dense algebra is out of reach.


def scene(name):
    with xr.open_dataset(DATA / "heaton" / f"{name}.nc") as dataset:
        return dataset.load()


def cloudy(side, covariance, noise, seed=0):
    """Return a raster drawn from the model by FFT, with 30 % of it under clouds."""
    rng, lags = np.random.default_rng(seed), fft.fftfreq(2 * side, 1 / (2 * side))
    spectrum = fft.rfft2(covariance.at_distance(np.hypot(lags, lags[:, None]))).real.clip(0)
    field = fft.irfft2(np.sqrt(spectrum) * fft.rfft2(rng.normal(size=2 * lags.shape)))
    blur = ndimage.gaussian_filter(rng.normal(size=(side, side)), 12)
    raster = field[:side, :side] + np.sqrt(noise) * rng.normal(size=blur.shape)
    return np.where(blur > np.quantile(blur, 0.7), np.nan, raster)


def survey(count, targets, covariance, noise, seed=0):
    """Return points, their values, targets and theirs, in the unit square."""
    rng = np.random.default_rng(seed)
    points = rng.random((count + targets, 2))
    field = mf.realize(covariance, points, noise_variance=noise).sample(1, rng)[0]
    values = field + np.sqrt(noise) * rng.normal(size=field.size)
    return points[:count], values[:count], points[count:], values[count:]


def error(mean, reference, where=slice(None)):
    apart = (mean - reference.mean[where]) / reference.std[where]
    return float(np.sqrt(np.mean(apart**2)))


def scores(truth, *predictions):
    found = [mf.score(truth, *prediction) for prediction in predictions]
    return ", ".join(
        f"{name} " + " / ".join(f"{getattr(each, name):.4g}" for each in found)
        for name in ("rmse", "crps", "coverage")
    )


def given_raster(name, raster, model, with_reference=True):
    ours = measure(partial(mf.fill, raster, **model))
    (points, values, targets), gaps = peers.as_points(raster), np.isnan(raster)
    level = ours.value.coefficients[0]
    peer = limited(partial(peers.gpboost, points, values - level, targets, *model.values()), 300)
    note = ""
    if with_reference and peer.finished:
        exact = mf.fill(raster, tolerance=TIGHT, **model)
        errors = [error(m, exact, gaps) for m in (ours.value.mean[gaps], peer.value[0] + level)]
        note = "error {:.3f} / {:.3f}".format(*errors)
    report(name, ours, "GPBoost", peer, note)


def raster():
    given_raster("Raster, given, 150,000 cells", scene("simulated").observed.to_numpy(), HEATON)
    smooth = {"covariance": mf.Matern(length=15.0, smoothness=1.5), "noise_variance": 0.01}
    given_raster("The same size, Matérn 3/2", cloudy(387, *smooth.values()), smooth, False)


def large_raster():
    given_raster("Raster, given, 1024 x 1024", cloudy(1024, *HEATON.values()), HEATON, False)


def fitted_raster():
    satellite = scene("satellite")
    gaps = satellite.observed.isnull().to_numpy()
    ours = measure(partial(mf.fill, satellite.observed))
    peer = measure(
        partial(peers.gpboost, *peers.as_points(satellite.observed.to_numpy()), linear=True)
    )
    found = ours.value.mean.to_numpy()[gaps], ours.value.predictive_std.to_numpy()[gaps]
    note = scores(satellite.truth.to_numpy()[gaps], found, peer.value)
    report("Raster, fitted, satellite", ours, "GPBoost", peer, note)
    with tempfile.TemporaryDirectory() as folder:
        words = [MARFIELD, "fill", DATA / "heaton/satellite.nc", "--variable", "observed"]
        whole = command([*words, "-o", Path(folder) / "filled.nc"], 2)
    report("The same by `marfield fill`", whole, "GPBoost", peer)


def points():
    for smoothness, length in ((0.5, 0.1), (1.5, 0.05)):
        model = {
            "covariance": mf.Matern(length=length, smoothness=smoothness),
            "noise_variance": 0.01,
        }
        *given, _ = survey(100_000, 100_000, *model.values())
        ours = measure(partial(mf.krige, *given, trend="none", **model))
        peer = measure(partial(peers.gpboost, *given, *model.values()), 1)
        exact = mf.krige(*given, trend="none", tolerance=TIGHT, **model)
        note = f"error {error(ours.value.mean, exact):.3f} / {error(peer.value[0], exact):.3f}"
        report(f"100,000 points, given, Matérn {smoothness}", ours, "GPBoost", peer, note)


def dense_grid():
    model = {"covariance": mf.Matern(length=0.1), "noise_variance": 0.01}
    where, values, *_ = survey(20_000, 0, *model.values())
    x = np.linspace(0, 1, 700)
    targets = np.stack(np.meshgrid(x, x, indexing="ij"), axis=-1).reshape(-1, 2)
    ours = measure(partial(mf.krige, where, values, mf.Grid((x, x)), trend="none", **model))
    peer = limited(partial(peers.gpboost, where, values, targets, *model.values()), 300)
    report("20,000 points onto 700 x 700, given", ours, "GPBoost", peer)


def error_against_time():
    curves = {}
    for smoothness, length in ((0.5, 0.1), (1.5, 0.05)):
        covariance = mf.Matern(length=length, smoothness=smoothness)
        *given, _ = survey(100_000, 100_000, covariance, 0.01)
        krige = partial(mf.krige, *given, trend="none", covariance=covariance, noise_variance=0.01)
        exact = krige(tolerance=TIGHT)
        ours = [measure(partial(krige, tolerance=t), 1) for t in (0.4, 0.15, 0.05)]
        gpboost = partial(peers.gpboost, *given, covariance, 0.01)
        theirs = [measure(partial(gpboost, neighbours), 1) for neighbours in (10, 20, 40)]
        curves[f"Matérn {smoothness}"] = (
            [(run.seconds, error(run.value.mean, exact)) for run in ours],
            [(run.seconds, error(run.value[0], exact)) for run in theirs],
        )
    print(curves)
    draw_errors(curves)


def draw_errors(curves):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 2, figsize=(8, 3.2), sharey=True, layout="constrained")
    names = "marfield, by tolerance", "GPBoost, 10 to 40 neighbours"
    for panel, (title, sides) in zip(panels, curves.items(), strict=True):
        for name, runs in zip(names, sides, strict=True):
            panel.semilogy(*np.transpose(runs), "o-", label=name)
        panel.axhline(0.05, color="grey", linestyle=":", label="the promise")
        panel.set(title=title, xlabel="seconds", xlim=(0, None))
    panels[0].set_ylabel("RMS error, in posterior deviations")
    panels[0].legend(fontsize="small")
    figure.savefig(Path(__file__).parent.parent / "docs/images/error-against-time.png", dpi=100)


def fitted_points():
    *given, truth = survey(100_000, 100_000, mf.Matern(length=0.1), 0.01)
    ours, peer = measure(partial(mf.krige, *given)), measure(partial(peers.gpboost, *given))
    note = scores(truth, (ours.value.mean, ours.value.predictive_std), peer.value)
    report("100,000 points, fitted", ours, "GPBoost", peer, note)


def surveys():
    """Hide a tenth of the blocks of each real survey. GPBoost gets points on the sphere in 3-D."""
    for name, column, degrees in (
        ("tut_ship.xyz", 2, 0.2),
        ("jason3.csv", "windspeed", 5),
        ("argo2016.csv", "temp100", 5),
    ):
        options = {"sep": r"\s+", "names": ["lon", "lat", 2]} if column == 2 else {}
        table = pd.read_csv(DATA / "points" / f"{name}.gz", **options)
        where, values = table[["lon", "lat"]].to_numpy(), table[column].to_numpy(float)
        _, block = np.unique(where % 360 // degrees, axis=0, return_inverse=True)
        hidden = np.random.default_rng(0).random(block.max() + 1)[block] < 0.1
        lon, lat = np.radians(where).T
        space = 6371 * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        seen = values[~hidden]
        ours = measure(partial(mf.krige, where[~hidden], seen, where[hidden], geographic=True), 1)
        peer = measure(partial(peers.gpboost, space[~hidden], seen, space[hidden]), 1)
        note = scores(values[hidden], (ours.value.mean, ours.value.predictive_std), peer.value)
        report(f"{name}, fitted", ours, "GPBoost", peer, note)


def small():
    model = {"covariance": mf.Matern(length=0.2), "noise_variance": 0.05}
    x = np.linspace(0, 1, 100)
    for count in (150, 1000, 2000, 5000):
        where, values, *_ = survey(count, 0, *model.values())
        ours = measure(partial(mf.krige, where, values, mf.Grid((x, x)), **model))
        rivals = {"PyKrige": peers.pykrige} | ({"GSTools": peers.gstools} if count < 2000 else {})
        runs = {
            name: measure(partial(rival, where, values, x, x, *model.values()))
            for name, rival in rivals.items()
        }
        name = min(runs, key=lambda name: runs[name].seconds)
        note = f"apart {error(runs[name].value[0], ours.value):.1g}"
        report(f"{count:,} points onto 100 x 100, given", ours, name, runs[name], note)


def small_fitted():
    for count in (150, 1000, 2000, 5000):
        *given, truth = survey(count, 10_000, mf.Matern(length=0.2), 0.05)
        peer = measure(partial(peers.scikit_learn, *given))
        for name, options in (
            ("likelihood alone", {"family": mf.Matern(), "trend": "constant"}),
            ("family chosen too", {}),
        ):
            ours = measure(partial(mf.krige, *given, **options))
            note = scores(truth, (ours.value.mean, ours.value.predictive_std), peer.value)
            report(f"{count:,} points, {name}", ours, "scikit-learn", peer, note)


def series():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.uniform(0.1, 1.9, 1_000_000))
    values = np.sin(times / 30) + 0.3 * rng.normal(size=times.size)
    model = {"covariance": mf.Matern(length=50.0, smoothness=1.5), "noise_variance": 0.09}
    ours = measure(partial(mf.krige, times, values, times, trend="none", **model))
    peer = measure(partial(peers.celerite, times, values, *model.values()))
    note = f"apart {error(peer.value[1], ours.value):.1g}; the peer gives no variances"
    report("Series of 1e6, with all variances", ours, "celerite2", peer, note)


def samples():
    import gstools as gs

    covariance, x = mf.Matern(length=0.2), np.linspace(0, 1, 512)
    where, values, *_ = survey(2000, 0, covariance, 1e-6)
    krige = partial(mf.krige, where, values, mf.Grid((x, x)), covariance=covariance)
    ours = measure(lambda: krige(noise_variance=0).sample(100, rng=0), 1)
    # GSTools kriges once and draws each field anew. A strip of the grid stands for the whole.
    fields, strip = gs.CondSRF(peers.gstools_model(where, values, covariance, 0.0)), [x[:16], x]
    first = measure(lambda: fields.structured(strip, seed=0), 1)
    later = measure(lambda: fields(seed=1), 3)
    peer = type(first)(32 * (first.seconds + 99 * later.seconds), first.gigabytes, None)
    report("100 samples on 512 x 512", ours, "GSTools", peer, "the peer's time is scaled up")


def threads():
    observed, rng = scene("simulated").observed.to_numpy(), np.random.default_rng(0)
    scattered = rng.random((100_000, 2)), rng.normal(size=100_000), rng.random((100_000, 2))
    model = {"covariance": mf.Matern(length=0.1), "noise_variance": 0.01}
    for name, work in (
        ("raster, given", partial(mf.fill, observed, **HEATON)),
        ("raster, fitted", partial(mf.fill, scene("satellite").observed)),
        ("points, given", partial(mf.krige, *scattered, **model)),
    ):
        two, one = (measure(partial(work, workers=count)) for count in (2, 1))
        report(f"Two threads: {name}", two, "one thread", one)


def growth():
    rng, model = (
        np.random.default_rng(0),
        {"covariance": mf.Matern(length=0.1), "noise_variance": 0.01},
    )
    runs = []
    for count in (100_000, 1_000_000):
        given = rng.random((count, 2)), rng.normal(size=count), rng.random((count, 2))
        runs.append(measure(partial(mf.krige, *given, **model), 2))
    report("100,000 data and as many targets", runs[0], "a million", runs[1])


if __name__ == "__main__":
    mf.fill(cloudy(120, *HEATON.values()))  # Compile, or load what was compiled.
    mf.krige(*survey(30_000, 100, mf.Matern(), 0.1)[:3])
    rasters = raster, large_raster, fitted_raster
    tables = points, dense_grid, fitted_points, surveys, small, small_fitted, series, samples
    run_parts((*rasters, *tables, threads, growth), [error_against_time])
