"""Fractal priors: a fitted surface, optical flow, and two ways to a Hurst exponent."""

import numpy as np
from scipy import ndimage

import marfield as mf
from marfield.gallery.page import Page, draw_image


def run(page: Page) -> None:
    rng = np.random.default_rng(0)
    side = page.pick(small=32, default=192, full=512)
    _surface(page, side, rng)
    _flow(page, side, rng)
    _hurst(page, rng)


def _surface(page: Page, side: int, rng: np.random.Generator) -> None:
    truth = mf.Fractal(root_variance=1.0)((side, side)).sample(1, rng).reshape(side, side)
    data = np.where(rng.random(truth.shape) < 0.1, rng.normal(truth, 0.1), np.nan)
    data[side // 3 : side // 2, side // 2 :] = np.nan
    fit = mf.fit_fractal(data)
    inside = np.mean(np.abs(fit.mean - truth) < 1.96 * fit.std)
    rows = [
        ("Gain", fit.prior.gain, 1.0),
        ("mu", fit.prior.mu, 2.0),
        ("Noise variance", fit.noise_variance, 0.01),
        ("Within the 95 % interval", inside, 0.95),
    ]
    page.compare("Surface from 10 % of its cells", rows, "True")
    page.images("surface", {"Truth": truth, "Data": data, "Estimate": fit.mean, "Std": fit.std})


def _flow(page: Page, side: int, rng: np.random.Generator) -> None:
    second = sum(w * ndimage.gaussian_filter(rng.normal(size=(side, side)), w) for w in (1.5, 6))
    place = np.indices((side, side))
    second = second * (np.hypot(*(place - 0.35 * side)) > side / 7)  # A patch without contrast.
    truth = 0.04 * np.stack([place[1] - side / 2, side / 2 - place[0]], axis=-1)
    first = ndimage.map_coordinates(second, place + np.moveaxis(truth, 2, 0), mode="nearest")
    flow = mf.optical_flow(rng.normal(first, 0.02), rng.normal(second, 0.02), workers=page.workers)
    error = flow.mean - truth
    rows = [
        ("RMS motion, pixels", np.sqrt(np.mean(truth**2))),
        ("RMS error", np.sqrt(np.mean(error**2))),
        ("Within the 95 % interval", np.mean(np.abs(error) < 1.96 * flow.std)),
    ]
    page.table(["Optical flow of a rotation", "Measured"], rows)
    with page.figure("flow", 1, 3) as (arrows, actual, expected):
        draw_image(arrows, first, "Estimated flow", cmap="gray")
        some = (slice(side // 32, None, side // 16),) * 2
        down, across = np.moveaxis(flow.mean[some], 2, 0)
        arrows.quiver(place[1][some], place[0][some], across, down, angles="xy", color="orange")
        style = {"vmin": 0, "vmax": np.linalg.norm(flow.std, axis=2).max(), "cmap": "magma"}
        draw_image(actual, np.linalg.norm(error, axis=2), "Error, pixels", **style)
        draw_image(expected, np.linalg.norm(flow.std, axis=2), "Standard deviation", **style)


def _hurst(page: Page, rng: np.random.Generator) -> None:
    size, count = page.pick(small=(256, 1), default=(1024, 15), full=(1024, 100))
    rows = []
    for hurst in 0.25, 0.5, 0.75:
        root = np.linalg.cholesky(mf.FractionalBrownian(hurst=hurst)(np.arange(1, size + 1)))
        paths = rng.standard_normal((count, size)) @ root.T
        gappy = np.where(rng.random(paths.shape) < 0.3, np.nan, rng.normal(paths, 0.5))
        found = [
            [mf.fit_fractal(path, noise_variance=0).prior.hurst for path in paths],
            [mf.hurst(path, noise_variance=0).hurst for path in paths],
            [mf.hurst(path).hurst for path in gappy],
        ]
        rows.append((hurst, *np.mean(found, axis=1).round(3)))
    page.table(["H of true fBm", "Tree fit", "mf.hurst", "With gaps and unknown noise"], rows)
