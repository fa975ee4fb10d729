"""Time the realization of matrices, by MSEE and by CCA, and the two routes for a line.

python benchmarks/realization.py [matrix | line | markov]
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from marfield.kriging.markov import MarkovSolver

import marfield as mf
from marfield.priors.line import realize_line
from marfield.priors.msee import realize_matrix

SIZES = {"msee": [256, 512, 1024, 2048, 4096, 8192], "cca": [256, 512, 1024, 2048, 4096]}


def best_time(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def matrix() -> None:
    print("Fractional Brownian motion, H = 0.3, states of at most 8")
    print("method      N  seconds  ns per N^2  largest error")
    for method, sizes in SIZES.items():
        times = []
        for size in sizes:
            dense = mf.FractionalBrownian(hurst=0.3)(np.arange(1, size + 1) / size)
            realize = partial(realize_matrix, dense, max_state_dim=8, method=method)
            seconds, error = best_time(realize), np.abs(realize().covariance() - dense).max()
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


def markov() -> None:
    import celerite2

    size, rng = 1_000_000, np.random.default_rng(0)
    times, noise = np.sort(rng.uniform(0, size, size)), np.full(size, 0.1)
    values = rng.standard_normal(size)
    columns, observed = np.column_stack([values, np.ones(size)]), np.arange(size)

    def ours(variances: bool) -> None:
        solver = MarkovSolver(mf.Matern(length=20, smoothness=1.5), times, observed, noise)
        solver.solve(columns)
        if variances:
            solver.variances()

    def peer() -> None:
        process = celerite2.GaussianProcess(celerite2.terms.Matern32Term(sigma=1, rho=20))
        process.compute(times, diag=noise)
        process.log_likelihood(values)
        process.predict(values)

    print(f"Matérn 3/2 at {size:,} random times, in seconds")
    print(f"{best_time(peer):6.3f}  celerite2: likelihood and mean")
    print(f"{best_time(partial(ours, False)):6.3f}  marfield: the same, with a constant trend")
    print(f"{best_time(partial(ours, True)):6.3f}  marfield: and all variances")


if __name__ == "__main__":
    parts = {"matrix": matrix, "line": line, "markov": markov}
    for part in sys.argv[1:] or parts:
        parts[part]()
