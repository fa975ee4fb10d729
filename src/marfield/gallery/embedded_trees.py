"""Steps to a residual of 1e-10 on random 15 x 15 grids, beside those of Willsky (2010)."""

from typing import Any

import numpy as np
from scipy import sparse

import marfield as mf
from marfield.gallery.graph_examples import random_couplings
from marfield.gallery.page import Page

_SIDE, _RADIUS = 15, 0.99
_METHODS = {
    "One tree": ("one", 143.07),
    "Two trees": ("cycle", 102.70),
    "Adaptive trees": ("adaptive", 44.04),
    "Blocks of 15, in fifteens": ("blocks", 35.78),
    "CG with the heaviest tree": ("cg", None),
}


def run(page: Page) -> None:
    rng, count = np.random.default_rng(0), page.pick(small=1, default=20, full=100)
    histories: dict[str, list[Any]] = {name: [] for name in _METHODS}
    for _ in range(count):
        R, identity = random_couplings(_SIDE, rng), sparse.eye_array(_SIDE**2)
        R *= _RADIUS / mf.walk_sum_radius(mf.GraphModel(identity - R))
        model = mf.GraphModel(identity - R, np.ones(_SIDE**2), shape=(_SIDE, _SIDE))
        for name, (variant, _) in _METHODS.items():
            residuals = mf.solve(
                model, "embedded-trees", variant=variant, block_size=_SIDE
            ).residuals
            steps = np.arange(residuals.size) / (_SIDE if variant == "blocks" else 1)
            histories[name].append((steps, residuals))

    page.say(
        f"Models: {count}, with walk-sum radius {_RADIUS}. The paper gives no recipe for its own."
    )
    page.compare(
        "Mean steps",
        (
            (name, np.mean([steps[-1] for steps, _ in histories[name]]), published)
            for name, (_, published) in _METHODS.items()
        ),
    )
    with page.figure("residuals", panel=(7, 4.5)) as axes:
        for name, runs in histories.items():
            axes.semilogy(*runs[0], label=name)
        axes.set(title="The first model", xlabel="Steps", ylabel="Relative residual")
        axes.legend()
