"""The two examples of Frakt and Willsky: MSEE beside canonical correlations."""

import time
from typing import Literal

import numpy as np

import marfield as mf
from marfield._core.arrays import Floats
from marfield.gallery.page import Page, draw_image

_METHODS: tuple[Literal["msee", "cca"], ...] = ("msee", "cca")


def run(page: Page) -> None:
    rough = mf.FractionalBrownian(hurst=0.3)
    motion = rough(np.arange(1, 65) / 64)
    side = page.pick(small=8, default=16, full=32)
    field = mf.Spherical(length=side / 2)(np.indices((side, side)).reshape(2, -1).T)
    _example(page, "motion", "Fractional Brownian motion", motion, None, (4, 6, 8))
    _example(page, "field", "Spherical field", field, (side, side), (16, 32, 64))

    sizes = 128 * 2 ** np.arange(page.pick(small=2, default=4, full=6))
    seconds = np.empty((len(sizes), 2))
    for row, size in enumerate(sizes):
        matrix = rough(np.arange(1, size + 1) / size)
        for column, method in enumerate(_METHODS):
            start = time.perf_counter()
            mf.realize(matrix, max_state_dim=8, method=method, workers=page.workers)
            seconds[row, column] = time.perf_counter() - start
    rows = zip(sizes, *seconds.T.round(4), strict=True)
    page.table(["N", "MSEE, seconds", "Canonical correlations"], rows)
    with page.figure("times") as axes:
        axes.loglog(sizes, seconds, "o-", label=["MSEE", "Canonical correlations"])
        axes.set(xlabel="N", ylabel="Seconds", title="Realization with states of 8")
        axes.legend()


def _example(
    page: Page,
    name: str,
    title: str,
    matrix: Floats,
    shape: tuple[int, int] | None,
    dims: tuple[int, ...],
) -> None:
    errors = np.array(
        [
            [
                mf.realize(matrix, max_state_dim=dim, method=method, shape=shape).covariance()
                for method in _METHODS
            ]
            for dim in dims
        ]
    )
    errors = np.abs(errors - matrix)
    worst = errors.max(axis=(2, 3))
    header = [f"{title}: state size", "Largest error, MSEE", "Canonical correlations"]
    page.table(header, zip(dims, *worst.T, strict=True))
    with page.figure(name, 1, 3) as (exact, first, second):
        draw_image(exact, matrix, f"{title}: covariance")
        style = {"vmin": 0, "vmax": worst[0].max(), "cmap": "magma"}
        draw_image(first, errors[0, 0], f"Error of MSEE, states of {dims[0]}", **style)
        draw_image(second, errors[0, 1], "Error of canonical correlations", **style)
