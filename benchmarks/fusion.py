"""Fusion and area averages: their time beside that of the same job without areas.

python benchmarks/fusion.py satellite
python benchmarks/fusion.py large [SIDE [JOB ...]]    # a multiple of 50
"""

import numpy as np
import shapely
import xarray as xr
from harness import DATA, measure, report, run_parts

import marfield as mf

FACTOR = 25


def satellite():
    scene = xr.load_dataset(DATA / "heaton/satellite.nc")
    coarse = scene.truth.coarsen(dict.fromkeys(scene.truth.dims, FACTOR)).mean()
    sources = [mf.Source.raster(scene.observed), mf.Source.cell_averages(coarse)]
    hidden = scene.truth.where(scene.observed.isnull())
    alone, fused = measure(lambda: mf.fill(scene.observed)), measure(lambda: mf.fuse(sources))
    report("Satellite: fill", alone, note=str(alone.value.score(hidden)))
    report("With block means: fuse", fused, "fill", alone, str(fused.value.score(hidden)))


def simulated(side, length, rng):
    """Return an exponential field, by circulant embedding."""
    lags = np.minimum(np.arange(2 * side), np.arange(2 * side, 0, -1))
    spectrum = np.fft.rfft2(np.exp(-np.hypot(lags[:, None], lags) / length)).real.clip(0)
    white = np.fft.rfft2(rng.standard_normal((2 * side, 2 * side)))
    return np.fft.irfft2(np.sqrt(spectrum) * white)[:side, :side]


def large(side=500, *jobs, show=report):
    rng = np.random.default_rng(0)
    field, height, cloud = (simulated(side, length, rng) for length in (40, 10, 15))
    gappy = np.where(cloud > 0.5, np.nan, field + 0.1 * rng.standard_normal(field.shape))
    fine = mf.Source.raster(gappy)

    def averaged(image, factor):
        means = image.reshape(side // factor, factor, -1, factor).mean(axis=(1, 3))
        return mf.Source.cell_averages(means)

    # The gauges are off the cells' centres, though by too little to change their values.
    places = rng.integers(side, size=(200, 2))
    gauges = mf.Source.points(places + 0.01, field[tuple(places.T)] + rng.normal(0, 0.3, 200))
    square = shapely.box(-0.5, -0.5, side - 0.5, side - 0.5)
    seeds = shapely.MultiPoint(rng.uniform(0, side - 1, (side, 2)))
    districts = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=square)) & square
    work = {
        "coarse": lambda: mf.fuse([fine, averaged(field, FACTOR)]),
        "gauges": lambda: mf.fuse([fine, averaged(field, FACTOR), gauges]),
        "downscale": lambda: mf.fuse(averaged(field + height, 10), covariates=height),
        "districts": lambda: mf.fuse(fine, districts),
    }
    for job in jobs or work:
        run, note = measure(work[job], repeats=1), ""
        if job != "districts":
            truth = field + height if job == "downscale" else np.where(cloud > 0.5, field, np.nan)
            note = str(mf.score(truth, run.value.mean, run.value.std))
        show(f"{side} x {side}: {job}", run, note=note)


if __name__ == "__main__":
    large(100, "coarse", "gauges", show=lambda *_, **__: None)  # Loads the kernels.
    run_parts([satellite, large])
