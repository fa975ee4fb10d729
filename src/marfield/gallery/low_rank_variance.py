"""Variances from a few hundred solves, where sparse tracks leave long correlations."""

from typing import Any

import numpy as np

import marfield as mf
from marfield.gallery.graph_examples import relative_error, tracks
from marfield.gallery.page import Page, draw_image

_PUBLISHED_SOLVES = 448
_PROBES: dict[str, dict[str, Any]] = {
    "Colouring": {"probes": "colouring", "spacing": 14},
    "Spliced wavelets": {"probes": "wavelets", "levels": 4},
}


def run(page: Page) -> None:
    side = page.pick(small=48, default=256, full=1024)
    seen = tracks((side, side), side // 4)
    model = mf.membrane(seen.shape).observe(np.where(seen, 0.0, np.nan), noise_variance=10.0)
    exact = mf.solve(model, workers=page.workers).variance
    estimates = {
        name: mf.low_rank_variances(model, "auto", rng=0, workers=page.workers, **options)
        for name, options in _PROBES.items()
    }
    page.table(
        [f"{side} x {side}", "Solves", "Error, %", "Its own estimate, %"],
        (
            (
                name,
                each.solves,
                relative_error(each.variance, exact),
                100 * (each.relative_error or 0),
            )
            for name, each in estimates.items()
        ),
    )
    solves = estimates["Spliced wavelets"].solves
    page.compare("Size", [("Nodes", side**2, 1024**2), ("Solves", solves, _PUBLISHED_SOLVES)])
    fields = {"Exact variances": exact} | {name: each.variance for name, each in estimates.items()}
    with page.figure("variances", 1, 3) as row:
        for axes, (title, values) in zip(row, fields.items(), strict=True):
            draw_image(axes, model.image(values), title, vmin=exact.min(), vmax=exact.max())
