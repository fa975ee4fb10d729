"""A pyramid's estimate, updated locally after 100 new data in a 17 x 17 patch."""

import time

import numpy as np

import marfield as mf
from marfield.gallery.graph_examples import landscape
from marfield.gallery.page import Page, draw_image

_PUBLISHED_SHAPE, _PUBLISHED_DATA = (1757, 1284), 377_384
_PATCH, _NEW, _STEPS, _BLOCK = 17, 100, 10, 1000


def run(page: Page) -> None:
    shape = page.pick(small=(64, 48), default=(440, 321), full=_PUBLISHED_SHAPE)
    rng = np.random.default_rng(0)
    truth = 10 * landscape(shape, rng)
    count = round(_PUBLISHED_DATA * truth.size / np.prod(_PUBLISHED_SHAPE))
    seen = np.unravel_index(rng.choice(truth.size, count, replace=False), shape)
    model = mf.pyramid(shape).observe(truth[seen] + rng.standard_normal(count), seen)
    before = mf.solve(model, "multigrid", tolerance=1e-8, workers=page.workers)

    # The new data show a rise that the old ones missed.
    row, column = np.divmod(rng.choice(_PATCH**2, _NEW, replace=False), _PATCH)
    at = row + shape[0] // 3, column + shape[1] // 3
    values = truth[at] + 10 + rng.standard_normal(_NEW)
    mf.Reestimator(before).add(values, at, steps=1)  # Compiling is not part of the time.
    running, start = mf.Reestimator(before), time.perf_counter()
    update = running.add(values, at, steps=_STEPS, block_size=_BLOCK)
    local_time, updated = time.perf_counter() - start, running.model()
    start = time.perf_counter()
    after = mf.solve(updated, "multigrid", tolerance=1e-8, workers=page.workers)
    full_time = time.perf_counter() - start

    needed, missed = after.mean - before.mean, after.mean - running.mean
    page.compare(
        f"{shape[0]} x {shape[1]} pyramid",
        [
            ("Nodes", model.size, "3 million"),
            ("Data", count, _PUBLISHED_DATA),
            ("Local steps", update.residuals.size - 1, _STEPS),
            ("Nodes in a step", _BLOCK, "under 1,000"),
            ("Residual left, %", 100 * update.residual_left, None),
            ("Change left, %", 100 * np.linalg.norm(missed) / np.linalg.norm(needed), None),
            ("Seconds to update", local_time, None),
            ("Seconds to solve again", full_time, None),
        ],
    )
    near = tuple(slice(max(side // 3 - 40, 0), side // 3 + _PATCH + 40) for side in shape)
    with page.figure("update", 1, 3) as (whole, change, left):
        draw_image(whole, model.image(running.mean), "Updated estimate")
        draw_image(change, model.image(running.mean - before.mean)[near], "Change, near the patch")
        draw_image(left, model.image(missed)[near], "Still to change")
