"""Exact kriging by one Cholesky factor."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import kernel
from marfield._core.lapack import LEFT, LOWER, NON_UNIT, PLAIN, at, trmm, trsm
from marfield._core.threads import blas_threads, run_all, worker_count
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import Rectangle
from marfield.solvers.interface import Design, Moments, NearlySingular, Prior

LEAST_VARIANCE = 1e-12  # Of a datum given the others, as a share of the field's.
_BLOCK_ENTRIES = 400_000
_THREADED_FROM = 600  # Rows of a matrix that is worth factorising on several threads.


@dataclass(frozen=True, eq=False)
class DenseSolver:
    design: Design
    workers: int | None

    def root(self, prior: Prior) -> Floats:
        """Return the lower Cholesky factor of the data's covariance, stored by columns."""
        data = self.design.sites.points[self.design.observed]
        matrix = np.zeros((len(data), len(data)))

        def fill(rows: Ints) -> None:
            start, stop = rows[0], rows[-1] + 1
            block = Rectangle(data[start:stop], data[start:])
            matrix[start:stop, start:] = prior.covariance.evaluate(block)

        run_all(fill, _blocks(np.arange(len(data)), len(data)), self.workers)
        matrix.flat[:: len(data) + 1] += prior.noise
        with self._threads():
            root, info = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if info == 0 and prior.noise.min() < LEAST_VARIANCE * prior.scale:
                least_variance, info = lapack.dpocon(root, 1.0, uplo="L")
                info = info or least_variance < LEAST_VARIANCE * prior.scale
        if info:
            raise NearlySingular(f"{prior.covariance!r} is not positive definite at the data.")
        return np.asarray(root)

    def likelihood(self, prior: Prior, columns: Floats) -> tuple[Floats, float]:
        root = self.root(prior)
        white = _whitened(root, columns.T.copy(), inverted=False)
        return white @ white.T, 2 * float(np.log(root.diagonal()).sum())

    def moments(self, prior: Prior, columns: Floats) -> Moments:
        return self.moments_from(self.root(prior), prior, columns)

    def moments_from(self, root: Floats, prior: Prior, columns: Floats) -> Moments:
        points, wanted = self.design.sites.points, np.flatnonzero(self.design.wanted)
        data = points[self.design.observed]
        white = _whitened(root, columns.T.copy(), inverted=False)
        log_determinant = 2 * float(np.log(root.diagonal()).sum())
        # A product is faster than a solve, but less stable where the covariance is nearly singular.
        inverted = wanted.size > 2 * len(data) and root.diagonal().min() ** 2 > 1e-6 * prior.scale
        if inverted:
            with self._threads():
                root, _ = lapack.dtrtri(root, lower=True)
        means, variances = np.zeros((len(points), len(white))), np.zeros(len(points))

        def predict(sites: Ints) -> None:
            targets = points.take(sites, axis=0)
            cross = _whitened(root, prior.covariance.evaluate(Rectangle(targets, data)), inverted)
            means[sites] = cross @ white.T
            variances[sites] = prior.covariance.diagonal(targets) - np.vecdot(cross, cross)

        run_all(predict, _blocks(wanted, len(data)), self.workers)
        return Moments(white @ white.T, log_determinant, means, variances.clip(0))

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        points, wanted = self.design.sites.points, np.flatnonzero(self.design.wanted)
        cross = prior.covariance(points[wanted], points[self.design.observed])
        cross = _whitened(self.root(prior), cross, inverted=False)
        errors = np.zeros((len(points), count))
        with self._threads():
            errors[wanted] = _draw(prior.covariance, points[wanted], cross, count, rng)
        return errors

    def _threads(self) -> AbstractContextManager[None]:
        is_large = self.design.observed.size >= _THREADED_FROM
        return blas_threads(worker_count(self.workers) if is_large else 1)


def _draw(
    covariance: Covariance, targets: Floats, cross: Floats, count: int, rng: np.random.Generator
) -> Floats:
    # Pivoting copes with the rank that noise-free data and smooth fields take away.
    root, order, rank, _ = lapack.dpstrf(covariance(targets) - cross @ cross.T, lower=True)
    draws = np.empty((len(targets), count))
    draws[order - 1] = np.tril(root)[:, :rank] @ rng.standard_normal((rank, count))
    return draws


def _blocks(rows: Ints, width: int) -> list[Ints]:
    size = max(_BLOCK_ENTRIES // width, 256)
    return [rows[start : start + size] for start in range(0, rows.size, size)]


def _whitened(root: Floats, rows: Floats, inverted: bool) -> Floats:
    """Overwrite each row with its product with the inverse of the factor."""
    _whiten(root.T, rows, inverted)
    return rows


@kernel
def _whiten(root: Floats, rows: Floats, inverted: bool) -> None:
    count, size = rows.shape
    if inverted:
        trmm(LEFT, LOWER, PLAIN, NON_UNIT, size, count, 1.0, at(root, 0), size, at(rows, 0), size)
    else:
        trsm(LEFT, LOWER, PLAIN, NON_UNIT, size, count, 1.0, at(root, 0), size, at(rows, 0), size)
