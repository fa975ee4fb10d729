"""Edges within scales mend what a tree misses (Choi, Chandrasekaran & Willsky 2010)."""

from functools import partial

import numpy as np

import marfield as mf
from marfield.gallery.learning import Learners, compare_held_out, draw_graphs, read_samples
from marfield.gallery.page import Page


def run(page: Page) -> None:
    rng = np.random.default_rng(0)
    if page.file:
        samples = read_samples(page, page.file)
        learners: Learners = {
            "Chow-Liu": partial(mf.learn.chow_liu, discrete=False),
            "SIM": mf.learn.sim,
        }
        model = compare_held_out(page, samples, learners)["SIM"]
        strongest = (" - ".join(map(str, edge)) for edge in model.in_scale_edges[:5])
        page.say(f"Strongest edges within scales: {', '.join(strongest) or 'none'}.")
    else:
        # Fractional Brownian motion on a tree of fours, whose seams a tree alone cannot hide.
        size = page.pick(small=16, default=64, full=256)
        times = np.arange(1, size + 1) / size
        lags = np.abs(times - times[:, None])
        covariance = (times**0.6 + times[:, None] ** 0.6 - lags**0.6) / 2
        hierarchy = np.arange(size)[:, None] // 4 ** np.arange(1, round(np.log2(size) / 2))
        fits = {
            gamma: mf.learn.sim(covariance=covariance, hierarchy=hierarchy, gamma=gamma)
            for gamma in (0.3, 0.1, 0.03)
        }
        model = fits[0.03]
        page.table(
            ["Model", "Edges within scales", "KL divergence"],
            [["Tree", 0, model.tree.divergence(covariance)]]
            + [
                [f"SIM, gamma {gamma}", len(fit.in_scale_edges), fit.divergence(covariance)]
                for gamma, fit in fits.items()
            ],
        )
        panels = {"Truth": covariance, "Tree": model.tree.covariance(), "SIM": model.covariance()}
        page.images("covariance", panels, vmin=0, vmax=1)
    draw_graphs(page, {"SIM model": model})

    values = np.asarray(model.sample(1, rng))[0] + 0.3 * model.scale * rng.normal(
        size=model.scale.size
    )
    values[rng.random(values.size) < 0.5] = np.nan
    noise = (0.3 * model.scale) ** 2
    found = model.multipole(values, noise_variance=noise)
    exact = mf.solve(model.model.observe(values, np.arange(values.size), noise_variance=noise))
    error = np.abs((found.mean - exact.mean[: values.size]) / model.scale).max()
    page.say(
        f"Multipole inference: {found.iterations} steps, within {error:.1e} of a direct solve."
    )
    with page.figure("multipole") as axes:
        axes.semilogy(found.residuals, "o-")
        axes.set(xlabel="Step", ylabel="Relative residual", title="Multipole inference")
