"""Midpoint deflection: exact trees for Markov and reciprocal processes."""

from collections.abc import Callable

import numpy as np

import marfield as mf
from marfield._core.arrays import Floats
from marfield.gallery.page import Page


def run(page: Page) -> None:
    rng = np.random.default_rng(0)
    few = np.sort(rng.random(200))
    earlier, decay = np.minimum.outer(few, few), mf.Matern(length=1 / 3, smoothness=0.5)
    processes: dict[str, tuple[Callable[[Floats], mf.TreeModel], Floats]] = {
        "Brownian motion": (mf.brownian_model, earlier),
        "Brownian bridge": (
            lambda t: mf.brownian_model(t, pinned_at=1.0),
            earlier - np.outer(few, few),
        ),
        "exp(-3 |s - t|)": (lambda t: mf.midpoint_model(decay, t), decay(few)),
    }
    rows = [
        (name, np.abs(make(few).covariance() - P).max()) for name, (make, P) in processes.items()
    ]
    page.table(["200 uneven times", "Largest error of the covariance"], rows)

    times = np.linspace(0, 1, page.pick(small=257, default=16_385, full=1_000_001))
    seen = np.linspace(0.1 * times.size, 0.7 * times.size, 5).astype(int)
    with page.figure("paths", 1, 3) as panels:
        for axes, (name, (make, _)) in zip(panels, processes.items(), strict=True):
            model = make(times)
            data = rng.normal(model.sample(1, rng)[0, seen], 0.05)
            observed = mf.Observations(data, 0.05**2, index=seen)
            posterior = mf.condition(model, observed, workers=page.workers)
            shown = slice(None, None, times.size // 2000 + 1)
            mean, width = posterior.mean[shown], 1.96 * posterior.std[shown]
            axes.fill_between(times[shown], mean - width, mean + width, color="0.88")
            axes.plot(times[shown], posterior.sample(3, rng)[:, shown].T, linewidth=0.5)
            axes.plot(times[shown], mean, "k", times[seen], data, "ko")
            axes.set(title=f"{name}: samples given five data", xlabel="Time")
