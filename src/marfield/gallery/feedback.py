"""Feedback message passing on an 80 x 80 grid that is not walk-summable, where BP fails."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

import marfield as mf
from marfield.gallery.graph_examples import random_couplings, relative_error
from marfield.gallery.page import Page, draw_image

_LEAST_EIGENVALUE = 0.005


def run(page: Page) -> None:
    side, rng = page.pick(small=20, default=80, full=80), np.random.default_rng(0)
    R, size = random_couplings(side, rng), side**2
    R *= (1 - _LEAST_EIGENVALUE) / eigsh(R, 1, which="LA", v0=np.ones(size))[0][0]
    model = mf.GraphModel(sparse.eye_array(size) - R, rng.uniform(-1, 1, size), shape=(side, side))
    exact, few = mf.solve(model), math.ceil(math.log(size))
    page.say(f"A {side} x {side} grid with walk-sum radius {mf.walk_sum_radius(model):.4f}.")

    rows: list[tuple[object, ...]] = []
    solutions = {}
    counts: dict[str, int | str] = {"0 (BP)": 0, f"{few} (log N)": few}
    counts |= {str(count): count for count in (3 * few, side, 4 * side)}
    if page.size == "full":
        counts["full"] = "full"
    for label, count in counts.items():
        try:
            solution = mf.solve(model, "feedback", size=count, workers=page.workers)
        except mf.ConvergenceError:
            rows.append((label, "fails", None, None))
            continue
        mean_error = np.abs(solution.mean - exact.mean).max()
        error = relative_error(solution.variance, exact.variance)
        rows.append((label, solution.details.get("rest_steps"), mean_error, error))
        solutions[len(solution.details["feedback_nodes"])] = solution
    page.table(["Feedback nodes", "BP sweeps", "Error of means", "Error of variances, %"], rows)
    page.say("Published: BP fails on such a grid. Taking log N nodes is only a rule of thumb.")

    shown = list(solutions.items())[:2]
    with page.figure("variances", 1, 1 + len(shown)) as row:
        draw_image(row[0], model.image(exact.variance), "Exact variances", norm="log")
        for axes, (count, solution) in zip(row[1:], shown, strict=True):
            error_map = model.image(100 * (solution.variance / exact.variance - 1))
            title = f"Error, %, with {count} feedback nodes"
            draw_image(axes, error_map, title, cmap="RdBu_r", vmin=-50, vmax=50)
            axes.plot(
                *np.divmod(solution.details["feedback_nodes"], side)[::-1], "k.", markersize=4
            )
