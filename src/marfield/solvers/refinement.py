"""Correcting a tree's means and likelihood, where near points do not screen far ones.

The tree preconditions conjugate gradients on the exact covariance. The same iteration, run on
draws from the tree's own prior, measures the error of its log-determinant (Lanczos quadrature).
"""

from collections.abc import Callable

import numpy as np
import scipy  # It loads fft only on first use.
from numpy.typing import NDArray

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import ConvergenceError
from marfield._core.threads import run_all, worker_count
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import Rectangle
from marfield.domain.sites import Geometry, Lattice
from marfield.domain.tiles import bounds, squared_gaps
from marfield.solvers.conditioned import Conditioned

Product = Callable[[Floats], Floats]

_RESIDUAL = 1e-4  # Of the starting energy. A last tree solve takes most of what is left.
_MOST_STEPS = 200
_PROBED_DATA = 80_000  # Probes times data, for a likelihood good to about 0.0003 per datum.
_ROWS, _COLUMNS = 256, 512


def refine(tree: Conditioned, geometry: Geometry, columns: Floats) -> tuple[Floats, Floats, float]:
    """Return the means at the sites, the gram and the log-determinant."""
    operator, noise = tree.operator, tree.prior.noise[:, None]
    sources = np.unique(operator.indices)
    scatter = operator[:, sources].T.tocsr()
    product = exact_product(tree.prior.covariance, geometry, sources, tree.workers)
    count, width = columns.shape
    rng = np.random.default_rng(0)
    probes = min(_PROBED_DATA // count + 1, 32)
    draws = operator @ tree.model.sample(probes, rng, workers=tree.workers).T
    residual = np.hstack(
        [columns, draws + np.sqrt(tree.noise)[:, None] * rng.normal(size=draws.shape)]
    )

    means, weights = np.zeros((tree.model.size, residual.shape[1])), np.zeros_like(residual)
    last_means, direction, gram = tree.solve(residual)
    energy = first_energy = np.maximum(gram.diagonal(), 1e-300)
    steps: list[Floats] = []
    turns: list[Floats] = []
    while (energy > _RESIDUAL * first_energy).any() and energy.max() > 1e-300:
        if len(steps) == _MOST_STEPS:
            raise ConvergenceError(
                f"Refinement did not converge for {tree.prior.covariance!r}. "
                "Check that it is positive definite, or allow more noise."
            )
        spread = product(scatter @ direction)
        image = operator @ spread + noise * direction
        curvature = np.einsum("ij,ij->j", direction, image)
        if (curvature < 0).any():
            raise np.linalg.LinAlgError(f"{tree.prior.covariance!r} is not positive definite.")
        steps.append(energy / np.maximum(curvature, 1e-300))
        weights += steps[-1] * direction
        means += steps[-1] * spread
        residual -= steps[-1] * image
        last_means, preconditioned, gram = tree.solve(residual)
        turns.append(gram.diagonal() / np.maximum(energy, 1e-300))
        energy = gram.diagonal()
        direction = preconditioned + turns[-1] * direction

    own = slice(width)
    gram = columns.T @ weights[:, own] + weights[:, own].T @ residual[:, own] + gram[own, own]
    excess = count * _mean_log_eigenvalue(np.array(steps)[:, width:], np.array(turns)[:, width:])
    return (means + last_means)[:, own], (gram + gram.T) / 2, tree.log_determinant + excess


def _mean_log_eigenvalue(steps: Floats, turns: Floats) -> float:
    """Of the preconditioned matrix, from the coefficients (iterations, probes) of its iteration."""
    index = np.arange(len(steps))
    lanczos = np.zeros((steps.shape[1], index.size, index.size))
    lanczos[:, index, index] = 1 / steps.T
    lanczos[:, index[1:], index[1:]] += (turns / steps)[:-1].T
    lanczos[:, index[1:], index[:-1]] = (np.sqrt(turns) / steps)[:-1].T
    values, vectors = np.linalg.eigh(lanczos)
    return float(np.mean(np.sum(vectors[:, 0] ** 2 * np.log(values), axis=1)))


def has_fast_product(covariance: Covariance, geometry: Geometry) -> bool:
    lattice = geometry.sites.lattice
    if lattice is None or lattice.anchored.any() or not covariance.stationary:
        return False
    low, high = bounds(lattice.cells)
    return bool(np.prod(high - low + 1) <= 16 * len(lattice.cells))


def exact_product(
    covariance: Covariance, geometry: Geometry, observed: Ints, workers: int | None
) -> Product:
    """Return the map from weights on the data to their sum of covariances at every site."""
    if geometry.sites.lattice is not None and has_fast_product(covariance, geometry):
        return _convolution(covariance, geometry.sites.lattice, observed, worker_count(workers))
    points, curve = geometry.sites.points, geometry.levels.curve
    data = points.take(observed, axis=0)
    tasks = []
    for rows in np.array_split(curve, curve.size // _ROWS + 1):
        near = squared_gaps(data, *bounds(points[rows])) <= covariance.support**2
        tasks.append((rows, np.packbits(near)))

    def product(weights: Floats) -> Floats:
        out = np.zeros((len(points), weights.shape[1]))

        def add(task: tuple[Ints, NDArray[np.uint8]]) -> None:
            rows, near = task[0], np.flatnonzero(np.unpackbits(task[1]))
            targets, sources = points[rows], data.take(near, axis=0)
            out[rows] = sum(
                covariance.evaluate(Rectangle(targets, sources[start : start + _COLUMNS]))
                @ weights.take(near[start : start + _COLUMNS], axis=0)
                for start in range(0, near.size, _COLUMNS)
            )

        run_all(add, tasks, workers)
        return out

    return product


def _convolution(covariance: Covariance, lattice: Lattice, observed: Ints, workers: int) -> Product:
    row, column = (lattice.cells - bounds(lattice.cells)[0]).T
    shape = tuple(
        scipy.fft.next_fast_len(2 * int(index.max()) + 1, real=True) for index in (row, column)
    )
    lags = np.stack(
        np.meshgrid(*(scipy.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"), axis=-1
    )
    offsets = np.rint(lags.reshape(-1, 2)) @ lattice.basis.T
    spectrum = scipy.fft.rfft2(covariance(offsets[:1], offsets).reshape(shape), workers=workers)

    def product(weights: Floats) -> Floats:
        image, out = np.zeros(shape), np.empty((row.size, weights.shape[1]))
        for index, values in enumerate(weights.T):
            image[row[observed], column[observed]] = values
            blurred = scipy.fft.irfft2(
                scipy.fft.rfft2(image, workers=workers) * spectrum, shape, workers=workers
            )
            out[:, index] = blurred[row, column]
        return out

    return product
