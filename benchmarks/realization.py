"""Time the realization of matrices, by MSEE and by CCA, and of covariance functions on a line.

python benchmarks/realization.py [matrix | line]
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from harness import measure

import marfield as mf
from marfield.priors.line import realize_line

SIZES = {"msee": [256, 512, 1024, 2048, 4096, 8192], "cca": [256, 512, 1024, 2048, 4096]}


def best_time(work: Callable[[], object]) -> float:
    return measure(work, 3).seconds


def matrix() -> None:
    print("Fractional Brownian motion, H = 0.3, states of at most 8")
    print("method      N  seconds  ns per N^2  largest error")
    for method, sizes in SIZES.items():
        times = []
        for size in sizes:
            dense = mf.FractionalBrownian(hurst=0.3)(np.arange(1, size + 1) / size)
            run = measure(partial(mf.realize, dense, max_state_dim=8, method=method), 3)
            seconds, error = run.seconds, np.abs(run.value.covariance() - dense).max()
            times.append(seconds)
            print(
                f"{method:6} {size:6} {seconds:8.3f} {seconds / size**2 * 1e9:11.1f} {error:14.5f}"
            )
        exponent = np.polyfit(np.log(sizes[-3:]), np.log(times[-3:]), 1)[0]
        print(f"{method}: time grows as N^{exponent:.2f} over the last three sizes")


def line() -> None:
    size, noise, rng = 100_000, 0.01, np.random.default_rng(0)
    layouts = {"even": np.arange(size), "random": np.sort(rng.uniform(0, size, size))}
    data = mf.Observations(rng.standard_normal(size), noise)
    print(f"{size:,} points, noise variance {noise}: seconds to realize, and to condition")
    for covariance in (
        mf.FractionalNoise(hurst=0.8),
        mf.FractionalBrownian(hurst=0.2),
        mf.DampedSinusoid(length=3000, period=37.3),
        mf.Matern(length=100, smoothness=0.8),
        mf.Periodic(period=52.18, width=1.3),
    ):
        for name, positions in layouts.items():
            realize = partial(realize_line, covariance, positions, noise_variance=noise)
            seconds = best_time(realize), best_time(partial(mf.condition, realize(), data))
            print(f"{seconds[0]:6.2f} {seconds[1]:6.2f}  {name:6}  {covariance}")


if __name__ == "__main__":
    parts = {"matrix": matrix, "line": line}
    for part in sys.argv[1:] or parts:
        parts[part]()
