"""The rate of the main sweeps, as a share of dgemm's on the same cores.

python benchmarks/machine.py

The work counted is the least that each sweep's formulas need, with symmetry and zeros used.
"""

from functools import partial

import numpy as np
from harness import measure, report
from kriging import HEATON

import marfield as mf
from marfield.tree.factor import factorize


def rates(name, model, peak):
    dynamics, information = model.dynamics, np.full(model.field.size, 20.0)
    layout = dynamics.layout
    s, b = (np.diff(start).astype(float) for start in (layout.own_start, layout.kept_start))
    is_leaf = layout.first == np.arange(s.size)
    squared = 1.0 if dynamics.fronts is None else dynamics.fronts.start < 0
    # The prior's front, unless it is shared; the factor; the gain.
    up = squared * s * dynamics.sight.state_size**2 + (s**3 / 3 + s**2 * b + s * b**2)
    up += s**3 / 3 + s**2 * b
    down = 2 * s * b**2 + np.where(is_leaf, s**2 + 2 * s * b, s**3 / 3 + s**2 * b)
    eliminated = measure(partial(factorize, dynamics, information))
    spread = measure(eliminated.value.variances)
    for sweep, run, work in ("up", eliminated, up.sum()), ("down", spread, down.sum()):
        rate = work / run.seconds
        note = f"{work / 1e9:.1f} Gflop at {rate / 1e9:.0f} Gflop/s, {rate / peak:.0%} of dgemm"
        report(f"{name}, {sweep}", run, note=note)


if __name__ == "__main__":
    matrix = np.random.default_rng(0).random((3000, 3000))
    product = measure(partial(np.matmul, matrix, matrix + 1))
    peak = 2 * len(matrix) ** 3 / product.seconds
    report("dgemm, 3,000 x 3,000", product, note=f"{peak / 1e9:.0f} Gflop/s")
    model = mf.realize(HEATON["covariance"], mf.Grid.of_shape((500, 300)), noise_variance=0.05)
    rates("Raster, 500 x 300", model, peak)
    points = np.random.default_rng(0).random((200_000, 2))
    for smoothness, length in (0.5, 0.1), (1.5, 0.05):
        covariance = mf.Matern(length=length, smoothness=smoothness)
        model = mf.realize(covariance, points, noise_variance=0.01)
        rates(f"200,000 points, Matérn {smoothness}", model, peak)
