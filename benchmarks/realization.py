"""Time the realization of a covariance matrix against its size, by MSEE and by CCA.

python benchmarks/realization.py
"""

import time

import numpy as np

import marfield as mf
from marfield.priors.msee import realize_matrix

SIZES = {"msee": [256, 512, 1024, 2048, 4096, 8192], "cca": [256, 512, 1024, 2048, 4096]}


def measure(size: int, method: str) -> tuple[float, float]:
    """Return the best of three times, and the largest error of the realized covariance."""
    matrix = mf.FractionalBrownian(hurst=0.3)(np.arange(1, size + 1) / size)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        model = realize_matrix(matrix, max_state_dim=8, method=method)
        seconds.append(time.perf_counter() - start)
    return min(seconds), np.abs(model.covariance() - matrix).max()


def main() -> None:
    print("Fractional Brownian motion, H = 0.3, states of at most 8")
    print("method      N  seconds  ns per N^2  largest error")
    for method, sizes in SIZES.items():
        times = []
        for size in sizes:
            seconds, error = measure(size, method)
            times.append(seconds)
            print(
                f"{method:6} {size:6} {seconds:8.3f} {seconds / size**2 * 1e9:11.1f} {error:14.5f}"
            )
        exponent = np.polyfit(np.log(sizes[-3:]), np.log(times[-3:]), 1)[0]
        print(f"{method}: time grows as N^{exponent:.2f} over the last three sizes")


if __name__ == "__main__":
    main()
