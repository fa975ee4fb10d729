"""The rate of the main sweeps, as a share of dgemm's on the same cores.

python benchmarks/machine.py

The work counted is the least that each sweep's formulas need, with symmetry and zeros used.
"""

from functools import partial

import numpy as np
from harness import measure, report

from marfield.tree.factor import factorize


def rates(name, dynamics, information, peak):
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
