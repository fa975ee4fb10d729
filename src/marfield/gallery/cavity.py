"""Sea-surface temperature from tracks, with its error map, by recursive cavity models."""

from pathlib import Path

import numpy as np
from scipy import sparse

import marfield as mf
from marfield._core.arrays import Floats
from marfield.files.rasters import read_raster
from marfield.files.sentinels import check_sentinels
from marfield.gallery.graph_examples import landscape, relative_error, tracks
from marfield.gallery.page import Page, draw_image
from marfield.kriging.georeference import grid_of

_TRACK_SPACING = 9
_NOISE_VARIANCE = 0.1  # In squared degrees.


def run(page: Page) -> None:
    rng = np.random.default_rng(0)
    if page.file is None:
        shape = page.pick(small=(20, 40), default=(90, 180), full=(180, 360))
        truth, wraps = _generated_ocean(shape, rng), True
    else:
        truth, wraps = _read_ocean(page.file, page.nodata)
    ocean = np.isfinite(truth)
    seen = ocean & tracks(truth.shape, _TRACK_SPACING)
    if min(truth.shape) < 2 or seen.sum() < 10 or np.ptp(truth[seen]) == 0:
        raise ValueError("The map is too small or too flat to sample along tracks.")
    data = np.where(seen, truth + rng.normal(0, _NOISE_VARIANCE**0.5, truth.shape), np.nan)

    # A membrane over the ocean alone. The ridge holds basins that no track crosses.
    wet, level = sparse.diags_array(ocean.ravel() * 1.0), np.nanmean(data)
    links = wet @ abs(mf.membrane(truth.shape, periodic=(False, wraps)).J) @ wet
    # Under a membrane, neighbours differ with variance 1 / (2 weight).
    weight = 1 / (2 * np.nanmean(np.diff(data, axis=0) ** 2))
    prior = mf.GraphModel(mf.car(links, weight, ridge=0.01 / np.nanvar(data)).J, shape=truth.shape)
    model = prior.observe(data - level, noise_variance=_NOISE_VARIANCE)
    exact, wet_cells = mf.solve(model, workers=page.workers), ocean.ravel()

    page.say(f"{seen.sum():,} of {ocean.sum():,} ocean cells are observed.")
    rows = []
    for width in 2, 4:
        solution = mf.solve(model, "cavity", width=width, workers=page.workers)
        variance, wanted = solution.variance[wet_cells], exact.variance[wet_cells]
        worst = 100 * np.abs(variance / wanted - 1).max()
        rows.append((width, solution.iterations, relative_error(variance, wanted), worst))
    page.table(["Width", "Steps to 1e-10", "Error of variances, %", "Worst, %"], rows)

    def scores(of: mf.Solution) -> tuple[float, float]:
        error, std = (model.image(of.mean) + level - truth)[ocean & ~seen], model.image(of.std)
        return float(np.sqrt(np.mean(error**2))), float(
            np.mean(np.abs(error) < 1.96 * std[ocean & ~seen])
        )

    names = "RMS error", "Within the 95 % interval"
    page.compare("Hidden cells", zip(names, scores(solution), scores(exact), strict=True), "Exact")
    land = np.where(ocean, 0.0, np.nan)
    scale = {"vmin": np.nanmin(truth), "vmax": np.nanmax(truth), "cmap": "turbo"}
    with page.figure("map", 2, 2, panel=(6.4, 3.1)) as ((top, estimate), (error, thinning)):
        draw_image(top, data, "Data", **scale)
        draw_image(estimate, model.image(solution.mean) + level + land, "Estimate", **scale)
        std = model.image(solution.std) + land
        draw_image(error, std, "Standard deviation", cmap="magma", vmax=np.nanpercentile(std, 99))
        change = 100 * model.image(solution.variance / exact.variance - 1) + land
        draw_image(thinning, change, "Error of the variances from thinning, %")


def _generated_ocean(shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    latitude = np.linspace(-np.pi / 2, np.pi / 2, shape[0])[:, None]
    temperature = 28 * np.cos(latitude) ** 2 + 2 * landscape(shape, rng)
    return np.where(landscape(shape, rng) > 0.6, np.nan, temperature)


def _read_ocean(path: Path, nodata: tuple[float, ...]) -> tuple[Floats, bool]:
    """Return the first layer with north at the top, and whether it goes round the globe."""
    try:
        raster = read_raster(path, "sst", nodata=nodata)
    except ValueError:
        raster = read_raster(path, nodata=nodata)
    check_sentinels(raster.to_numpy(), nodata, path)
    if raster.ndim < 2:
        raise ValueError(f"{path} does not hold a map.")
    layer = raster.isel(dict.fromkeys(raster.dims[:-2], 0))
    grid = grid_of(layer, layer.dims)
    x, y = (grid.axes[axis] for axis in grid.order)
    values = layer.to_numpy().transpose(grid.order[::-1])[np.argsort(-y)]
    return values, bool(grid.geographic and np.ptp(x) * x.size > 359.9 * (x.size - 1))
