"""Rasters and tables that go part by part: cost, memory, processes and accuracy.

python benchmarks/large.py scaling 1024 4096 8192
python benchmarks/large.py processes 2048
python benchmarks/large.py accuracy 2048
python benchmarks/large.py points 10000000
"""

import resource
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from harness import MARFIELD, command, report, run_parts
from scipy import fft, ndimage, sparse
from scipy.spatial import KDTree

LENGTH, NOISE = 100.0, 0.01
MODEL = ["--covariance", f"Matern(length={LENGTH}, smoothness=0.5)", "--noise-variance", NOISE]


def periodic_field(side, length, rng):
    """Draw a field with an exponential covariance on a torus."""
    lag = np.minimum(np.arange(side), np.arange(side, 0, -1)).astype(np.float32)
    root = np.sqrt(fft.rfft2(np.exp(-np.hypot(lag[:, None], lag) / length)).real.clip(0))
    return fft.irfft2(root * fft.rfft2(rng.standard_normal((side, side), dtype=np.float32)))


def scene(side, hole=0):
    """Return a noisy field, of which clouds hide 30 %, with a round hole so many cells wide."""
    rng, wide = np.random.default_rng(0), fft.next_fast_len(side + 1000, real=True) // 2 * 2
    values = periodic_field(wide, LENGTH, rng)[:side, :side]
    values = values + NOISE**0.5 * rng.standard_normal(values.shape, dtype=np.float32)
    values[periodic_field(side, 40.0, rng) > 0.524] = np.nan
    offset = np.arange(side, dtype=np.float32) - 0.47 * side
    values[np.hypot(offset[:, None], offset) < hole / 2] = np.nan
    return values


def saved_scene(side):
    """Write it in compressed strips, as GDAL does unless it is told otherwise."""
    path, grid = FOLDER / f"scene{side}.tif", rasterio.Affine(1, 0, 0, 0, -1, side)
    profile = {"count": 1, "dtype": "float32", "nodata": np.nan, "compress": "deflate"}
    with rasterio.open(path, "w", "GTiff", side, side, transform=grid, **profile) as image:
        image.write(scene(side), 1)
    return path


def child_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(job, count, arguments):
    before = child_seconds()
    run = command([MARFIELD, *arguments], repeats=1)
    cpu, micro = child_seconds() - before, 1e6 / count
    note = f"{run.seconds * micro:.1f} us each; CPU {cpu:.0f} s, {cpu * micro:.1f} us each"
    report(job, run, note=note)
    return run


def scaling(*sides):
    for side in sides or (1024, 4096):
        source = saved_scene(side)
        arguments = ["fill", source, "-o", FOLDER / "out.tif", "--memory", "2GB", *MODEL]
        timed(f"{side} x {side} cells, --memory 2GB", side**2, arguments)


def processes(side=2048):
    """Time the command on a cluster of one and of two single-threaded worker processes."""
    from distributed import LocalCluster

    source, runs = saved_scene(side), []
    for count in (1, 2):
        settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=count, threads_per_worker=1, **settings) as cluster:
            options = ["-o", FOLDER / "out.tif", "--scheduler", cluster.scheduler_address, *MODEL]
            with cluster.get_client() as client:
                client.run(warm_up)
            runs.append(command([MARFIELD, "fill", source, *options], repeats=1))
    report(f"{side} x {side} cells, two workers", runs[1], "one worker", runs[0])


def warm_up():
    """Load the libraries and the kernels, as a worker that has been running would have."""
    import marfield as mf
    import marfield.cli.large

    mf.fill(scene(80), covariance=mf.Matern(length=LENGTH), noise_variance=NOISE, workers=1)


def accuracy(side=2048):
    """Compare with conjugate gradients, whose products by FFT are exact."""
    import dask.array as da

    import marfield as mf

    hole = 600 * side // 2048
    values = scene(side, hole).astype(np.float64)
    model = {"covariance": mf.Matern(length=LENGTH), "noise_variance": NOISE}
    result = mf.fill(da.from_array(values, 500), **model).compute()
    exact = ConjugateGradients(~np.isnan(values))

    # Ordinary kriging, from the simple kriging of the values and of a constant.
    of_values, of_ones = (exact.solve(v) for v in (values[exact.seen], np.ones(exact.seen.sum())))
    level, unexplained = of_values.sum() / of_ones.sum(), 1 - exact.spread(of_ones)
    error = (result.mean - exact.spread(of_values) - level * unexplained) / result.std
    print(
        f"Mean: RMS {np.sqrt(np.mean(error**2)):.3f}, worst {np.abs(error).max():.2f}", flush=True
    )

    middle, edge = int(0.47 * side), int(0.47 * side) // 256 * 256
    gaps = np.argwhere(~exact.seen)
    rng, on_edge = np.random.default_rng(0), np.isin(gaps % 256, [0, 255]).any(axis=1)
    cells = [(middle, middle), (edge + 256, edge + 255), (edge + 255, middle + hole // 2 - 10)]
    cells += [*rng.choice(gaps[on_edge], 4), rng.choice(gaps)]
    errors = []
    for row, column in cells:
        cross = np.exp(-np.hypot(*np.ogrid[-row : side - row, -column : side - column]) / LENGTH)
        variance = 1 - cross[exact.seen] @ exact.solve(cross[exact.seen])
        variance += unexplained[row, column] ** 2 / of_ones.sum()
        errors.append(result.std[row, column] / np.sqrt(variance) - 1)
        print(f"Std at ({row}, {column}): {errors[-1]:+.2%}", flush=True)
    print(f"Std: RMS {np.sqrt(np.mean(np.square(errors))):.2%}, worst {np.abs(errors).max():.2%}")


class ConjugateGradients:
    """Solves with the data's covariance. The sparse preconditioner cannot change the answer."""

    def __init__(self, seen):
        self.seen, side = seen, len(seen)
        # At the lags that wrap around, the correlation is below 0.00005.
        self.shape = (fft.next_fast_len(side + min(side, int(10 * LENGTH)), real=True),) * 2
        lag = np.minimum(np.arange(self.shape[0]), np.arange(self.shape[0], 0, -1))
        self.spectrum = fft.rfft2(np.exp(-np.hypot(lag[:, None], lag) / LENGTH)).real
        self.whitener = whitener(np.argwhere(seen).astype(float))

    def spread(self, weights):
        image = np.zeros(self.seen.shape)
        image[self.seen] = weights
        blurred = fft.irfft2(fft.rfft2(image, self.shape) * self.spectrum, self.shape)
        return blurred[: len(image), : len(image)]

    def solve(self, right):
        weights, residual, direction, energy = 0.0, right, 0.0, 1.0
        for _ in range(500):
            smoothed = self.whitener.T @ (self.whitener @ residual)
            before, energy = energy, residual @ smoothed
            if energy < 1e-6:
                return weights
            direction = smoothed + energy / before * direction
            image = self.spread(direction)[self.seen] + NOISE * direction
            step = energy / (direction @ image)
            weights, residual = weights + step * direction, residual - step * image
        raise RuntimeError("Conjugate gradients did not converge.")


def whitener(points, count=14):
    """Regress each point on those among its nearest that come earlier in a random order."""
    order = np.random.default_rng(0).permutation(len(points))
    points, blocks, start = points[order], [], 0
    while start < len(points):
        end = min(max(start * 5 // 4, count), len(points))
        tree = KDTree(points[:end], balanced_tree=False)
        for rows in np.array_split(np.arange(start, end), (end - start) // 4000 + 1):
            near = tree.query(points[rows], count)[1]
            used, (x, y) = near <= rows[:, None], points[near].transpose(2, 0, 1)
            apart = np.hypot(x[:, None] - x[..., None], y[:, None] - y[..., None])
            matrix = np.exp(-apart / LENGTH) * (used[:, None] & used[..., None])
            weights = np.linalg.solve(matrix + NOISE * np.eye(count), np.eye(count)[0])
            weights /= np.sqrt(weights[:, :1])
            entries = weights.ravel(), order[near].ravel(), count * np.arange(len(rows) + 1)
            blocks.append(sparse.csr_array(entries, (len(rows), len(points))))
        start = end
    return sparse.vstack(blocks, format="csr")


def points(count=10_000_000):
    """Krige a CSV file of scattered points onto a grid of a million cells."""
    import pandas as pd

    rng, side = np.random.default_rng(0), 4096
    x, y = rng.uniform(0, side - 1, (2, count))
    values = ndimage.map_coordinates(periodic_field(side, LENGTH, rng), [y, x], order=1)
    table = pd.DataFrame({"x": x, "y": y, "value": values + NOISE**0.5 * rng.normal(size=count)})
    table.to_csv(FOLDER / "points.csv", index=False, float_format="%.4f")
    del table, x, y, values
    options = ["-o", FOLDER / "out.tif", "--spacing", 4, "--memory", "3GB", *MODEL]
    timed(f"{count:,} rows, --memory 3GB", count, ["krige", FOLDER / "points.csv", *options])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        FOLDER = Path(scratch)
        run_parts([scaling, processes], [accuracy, points])
