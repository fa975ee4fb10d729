"""Realization: MSEE beside canonical correlations, and long series beside dense kriging.

python benchmarks/realization.py [matrix] [line]
"""

from functools import partial

import numpy as np
from harness import measure, report, run_parts
from scipy import linalg

import marfield as mf

NOISE = 0.01
DENSE_SIZE, LONG_SIZE = 4000, 100_000


def matrix() -> None:
    """Fractional Brownian motion with H = 0.3, and states of at most 8."""
    sizes, seconds = [64, 256, 1024, 2048, 4096], []
    for size in sizes:
        dense = mf.FractionalBrownian(hurst=0.3)(np.arange(1, size + 1) / size)
        realize = partial(mf.realize, dense, max_state_dim=8)
        runs = [measure(partial(realize, method=method), 3) for method in ("msee", "cca")]
        errors = (f"{np.abs(run.value.covariance() - dense).max():.5f}" for run in runs)
        note = f"largest error {' against '.join(errors)}"
        report(f"MSEE, N = {size:,}", runs[0], "CCA", runs[1], note)
        seconds.append(runs[0].seconds)
    power = np.polyfit(np.log(sizes[-3:]), np.log(seconds[-3:]), 1)[0]
    print(f"MSEE's time grows as N^{power:.2f} over the last three sizes")


def on_a_tree(covariance: mf.Covariance, positions: np.ndarray, values: np.ndarray) -> tuple:
    model = mf.realize(covariance, positions, noise_variance=NOISE)
    posterior = mf.condition(model, mf.Observations(values, NOISE))
    return posterior.mean, posterior.std


def densely(covariance: mf.Covariance, positions: np.ndarray, values: np.ndarray) -> tuple:
    """With every point observed, one triangular inverse gives all the variances."""
    data = covariance(positions)
    data.flat[:: len(data) + 1] += NOISE
    root = linalg.cholesky(data.T, lower=True, overwrite_a=True, check_finite=False)
    whitener = linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
    variance = NOISE - NOISE**2 * np.einsum("ij,ij->j", whitener, whitener)
    return values - NOISE * (whitener @ values @ whitener), np.sqrt(variance)


def line() -> None:
    """From the covariance function to means and error bars."""
    rng = np.random.default_rng(0)
    covariances = {
        "Fractional noise": mf.FractionalNoise(hurst=0.8),
        "Rough fBm": mf.FractionalBrownian(hurst=0.2),
        "Damped sinusoid": mf.DampedSinusoid(length=3000, period=37.3),
        "Matern 0.8": mf.Matern(length=100, smoothness=0.8),
        "Periodic": mf.Periodic(period=52.18, width=1.3),
    }
    for name, covariance in covariances.items():
        on_a_tree(covariance, np.arange(300.0), np.zeros(300))
        for size in DENSE_SIZE, LONG_SIZE:
            uneven = np.sort(rng.uniform(0, size, size))
            for spacing, positions in ("even", np.arange(1.0, size + 1)), ("uneven", uneven):
                field = mf.realize(covariance, positions, noise_variance=NOISE).sample(1, rng)[0]
                job = covariance, positions, rng.normal(field, NOISE**0.5)
                ours, peer, note = measure(partial(on_a_tree, *job), 2), None, ""
                if size == DENSE_SIZE:
                    peer = measure(partial(densely, *job), 1)
                    (mean, std), (exact_mean, exact_std) = ours.value, peer.value
                    errors = np.array([mean - exact_mean, std - exact_std]) / exact_std
                    note = "RMS errors: mean {:.0e}, std {:.0e}".format(*(errors**2).mean(1) ** 0.5)
                report(f"{name}, {size:,} {spacing}", ours, "dense", peer, note)


if __name__ == "__main__":
    run_parts([matrix, line])
