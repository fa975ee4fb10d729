"""The seams of one tree, beside averaged and overlapping trees."""

import numpy as np

import marfield as mf
from marfield.gallery.page import Page


def run(page: Page) -> None:
    side, rng = page.pick(small=16, default=96, full=256), np.random.default_rng(0)
    shape, noise = (side, side), 0.05
    covariance = mf.Matern(length=side / 4, smoothness=1.5)
    accurate = mf.realize(covariance, shape, noise_variance=noise, workers=page.workers)
    truth = accurate.sample(1, rng).reshape(shape)
    data = np.where(rng.random(shape) < 6 / side, rng.normal(truth, noise**0.5), np.nan)
    observed = mf.Observations(data, noise)

    fractal, overlap = mf.fit_fractal(data, noise_variance=noise), mf.Overlap(shape)
    means = {
        "One fractal tree": fractal.mean,
        "Average of 16": mf.average_shifts(fractal.prior, data, noise, shifts=16).mean,
        "Overlapping fractal": overlap.condition(overlap.realize(fractal.prior), data, noise).mean,
        "Overlapping, states of 16": overlap.condition(
            overlap.realize(covariance), data, noise
        ).mean,
        "Kriging": mf.condition(accurate, observed, workers=page.workers).mean.reshape(shape),
    }
    rows = [
        (name, np.sqrt(np.mean((mean - truth) ** 2)), np.abs(np.diff(mean - truth)).max())
        for name, mean in means.items()
    ]
    page.table([f"{side} x {side} cells", "RMS error", "Largest false step"], rows)
    page.images("estimates", means, vmin=truth.min(), vmax=truth.max())
