"""What the analyst's tools cost beside one solve, and how honest a local variance is.

python benchmarks/analysis.py raster 1000      # cells a side
python benchmarks/analysis.py points 1000000
python benchmarks/analysis.py terrain
python benchmarks/analysis.py stack 10x50x50 20x100x100
python benchmarks/analysis.py stations 12x365 100x365
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import measure, report, run_parts
from scipy import fft, ndimage

import marfield as mf
from marfield.cli.demo import clouds, elevation_model

NOISE = 0.05


def rough_field(shape, lengths):
    """Draw a field of unit variance with an exponential covariance, on a torus."""
    lags = np.meshgrid(
        *(fft.fftfreq(n, 1 / n) / x for n, x in zip(shape, lengths, strict=True)), indexing="ij"
    )
    spectrum = fft.rfftn(np.exp(-np.sqrt(sum(lag**2 for lag in lags)))).real.clip(0)
    white = fft.rfftn(np.random.default_rng(0).standard_normal(shape))
    return fft.irfftn(np.sqrt(spectrum) * white, shape)


def noisy(field):
    return field + np.sqrt(NOISE) * np.random.default_rng(1).standard_normal(field.shape)


def tools(estimate, names):
    """`estimate` takes a function of the values, and the options of `fill` and `krige`."""
    solve = measure(partial(estimate, np.asarray), 1)
    result = solve.value
    report("One solve", solve)
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "quantile": lambda: (result.quantile(0.9), result.exceedance(1)),
            "variogram": result.variogram,
            "leave-one-out": result.cross_validate,
            "blocks": partial(result.cross_validate, "blocks"),
            "approximation": result.approximation_error,
            "transform": partial(estimate, lambda x: (1 + x / 10) ** 10, transform=0.1),
            "local-variance": partial(estimate, np.asarray, local_variance=True),
            "report": partial(mf.save_report, result, Path(folder) / "report.html"),
        }
        for name in names or jobs:
            run = measure(jobs[name], 1)
            found = run.value if isinstance(run.value, mf.Validation | mf.Approximation) else ""
            report(name, run, note=f"{run.seconds / solve.seconds:.2f} solves {found}")


def raster(side=500, *names):
    shape = (side, side)
    values = np.where(clouds(shape, 0), np.nan, noisy(rough_field(shape, (20, 20))))
    given = {"covariance": mf.Matern(length=20), "noise_variance": NOISE}
    mf.fill(values[:80, :80], **given)
    tools(lambda change, **options: mf.fill(change(values), **given, **options), names)


def points(count=100_000, *names):
    side = 2 * int(np.sqrt(count))
    cells = np.random.default_rng(0).permutation(side**2)[: 2 * count]
    places = np.column_stack(np.unravel_index(cells, (side, side)))
    coords, at = np.split(places + np.random.default_rng(2).uniform(-0.01, 0.01, places.shape), 2)
    values = noisy(rough_field((side, side), (40, 40))).ravel()[cells[: len(coords)]]
    given = {"covariance": mf.Matern(length=40), "noise_variance": NOISE}
    mf.krige(coords[:6000], values[:6000], at[:6000], **given)
    tools(lambda change, **options: mf.krige(coords, change(values), at, **given, **options), names)


def terrain():
    """Score the hidden cells of a real elevation model by the relief around them."""
    truth = elevation_model().to_numpy()
    hidden = clouds(truth.shape, 0)
    relief = ndimage.gaussian_filter(np.hypot(*np.gradient(truth)), 6)
    low, high = np.quantile(relief, [0.25, 0.75])
    regions = {
        "all": hidden,
        "flattest": hidden & (relief < low),
        "steepest": hidden & (relief > high),
    }
    observed = np.where(hidden, np.nan, truth)
    model = mf.fill(observed).model
    for local in (False, True):
        run = measure(partial(mf.fill, observed, model=model, local_variance=local), 1)
        for name, cells in regions.items():
            scores = run.value.score(np.where(cells, truth, np.nan))
            report(f"{'Local' if local else 'Even'} variance, {name}", run, note=str(scores))


def _given_then_fitted(size, estimate, truth):
    given = {"covariance": mf.Matern(length=(10, 10, 3)), "noise_variance": NOISE}
    for name, options in {"model given": given, "fitted": {}}.items():
        run = measure(partial(estimate, **options), 1)
        report(f"{size}, {name}", run, note=str(run.value.score(truth)))


def stack(*sizes):
    for size in sizes or ["10x50x50"]:
        steps, *shape = map(int, size.split("x"))
        truth = noisy(rough_field((steps + 12, *(n + 40 for n in shape)), (3, 10, 10)))
        truth = truth[:steps, : shape[0], : shape[1]]
        hidden = np.array([clouds(tuple(shape), step) for step in range(steps)])
        estimate = partial(mf.fill, np.where(hidden, np.nan, truth), time=True)
        _given_then_fitted(size, estimate, np.where(hidden, truth, np.nan))


def stations(*sizes):
    for size in sizes or ["12x365"]:
        count, days = map(int, size.split("x"))
        rng, side = np.random.default_rng(0), 4 * int(np.sqrt(count))
        places = np.column_stack(np.unravel_index(rng.permutation(side**2)[:count], (side, side)))
        field = rough_field((days, side + 40, side + 40), (3, 10, 10))
        values = noisy(field[:, places[:, 0], places[:, 1]]).ravel()
        rows = np.column_stack([np.tile(places, (days, 1)), np.repeat(np.arange(days), count)])
        gap = rng.random(values.size) < 0.1
        known, at = rows[~gap], rows[gap]
        estimate = partial(
            mf.krige, known[:, :2], values[~gap], at[:, :2], times=known[:, 2], at_times=at[:, 2]
        )
        _given_then_fitted(size, estimate, values[gap])


if __name__ == "__main__":
    run_parts([raster, points, terrain, stack, stations])
