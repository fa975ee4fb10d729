"""Exact kriging by one Cholesky factor."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import kernel
from marfield._core.lapack import LEFT, LOWER, NON_UNIT, PLAIN, at, trmm, trsm
from marfield._core.threads import blas_threads, run_all, worker_count
from marfield.covariance import averages
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import Rectangle
from marfield.solvers.interface import Design, Moments, NearlySingular, Prior, Sums

LEAST_VARIANCE = 1e-12  # Of a datum given the others, as a share of the field's.
_BLOCK_ENTRIES = 400_000
_THREADED_FROM = 600  # Rows of a matrix that is worth factorising on several threads.


@dataclass(frozen=True, eq=False)
class DenseSolver:
    design: Design
    workers: int | None

    @cached_property
    def _data(self) -> Any:
        return self.design.sites.points[self.design.observed]

    @cached_property
    def _wanted(self) -> Ints:
        """The rows of the results that are needed."""
        return np.flatnonzero(self.design.wanted)

    @property
    def _size(self) -> int:
        return len(self.design.sites)

    def _targets(self, rows: Ints) -> Any:
        return self.design.sites.points.take(rows, axis=0)

    def _between(self, covariance: Covariance, rows: Any, columns: Any) -> Floats:
        return covariance.evaluate(Rectangle(rows, columns))

    def _variances(self, covariance: Covariance, targets: Any) -> Floats:
        return covariance.diagonal(targets)

    def root(self, prior: Prior) -> Floats:
        """Return the lower Cholesky factor of the data's covariance, stored by columns."""
        data, count = self._data, prior.noise.size
        matrix = np.zeros((count, count))

        def fill(rows: Ints) -> None:
            start, stop = rows[0], rows[-1] + 1
            block = self._between(prior.covariance, data[start:stop], data[start:])
            matrix[start:stop, start:] = block

        run_all(fill, row_blocks(np.arange(count), count), self.workers)
        matrix.flat[:: count + 1] += prior.noise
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
        white = whitened(root, columns.T.copy())
        return white @ white.T, 2 * float(np.log(root.diagonal()).sum())

    def moments(self, prior: Prior, columns: Floats) -> Moments:
        return self.moments_from(self.root(prior), prior, columns)

    def moments_from(self, root: Floats, prior: Prior, columns: Floats) -> Moments:
        wanted, observed = self._wanted, self.design.observed
        white = whitened(root, columns.T.copy())
        log_determinant = 2 * float(np.log(root.diagonal()).sum())
        # A product is faster than a solve, but less stable where the covariance is nearly singular.
        least_pivot = float(root.diagonal().min())
        inverted = wanted.size > 2 * len(root) and least_pivot**2 > 1e-6 * prior.scale
        if inverted:
            with self._threads():
                root, _ = lapack.dtrtri(root, lower=True)
        means, variances = np.zeros((self._size, len(white))), np.zeros(self._size)

        def predict(rows: Ints) -> None:
            targets = self._targets(rows)
            cross = self._between(prior.covariance, targets, self._data)
            cross = whitened(root, cross, inverted)
            means[rows] = cross @ white.T
            variances[rows] = self._variances(prior.covariance, targets) - np.vecdot(cross, cross)

        def denoise(data: Ints) -> None:
            # At a precise datum, kriging its noise keeps the digits that kriging the field loses.
            cross = np.zeros((data.size, len(root)))
            cross[np.arange(data.size), data] = prior.noise[data]
            cross = whitened(root, cross, inverted)
            means[observed[data]] = columns[data] - cross @ white.T
            variances[observed[data]] = prior.noise[data] - np.vecdot(cross, cross)

        is_precise = prior.noise[: observed.size] < prior.scale
        precise = np.flatnonzero(self.design.wanted[observed] & is_precise)
        others = wanted[~np.isin(wanted, observed[precise], kind="table")]
        run_all(denoise, row_blocks(precise, len(root)), self.workers)
        run_all(predict, row_blocks(others, len(root)), self.workers)
        return Moments(white @ white.T, log_determinant, means, variances.clip(0))

    def errors(self, prior: Prior, count: int, rng: np.random.Generator) -> Floats:
        targets = self._targets(self._wanted)
        cross = self._between(prior.covariance, targets, self._data)
        cross = whitened(self.root(prior), cross)
        errors = np.zeros((self._size, count))
        with self._threads():
            posterior = self._between(prior.covariance, targets, targets) - cross @ cross.T
            errors[self._wanted] = _draw(posterior, count, rng)
        return errors

    def _threads(self) -> AbstractContextManager[None]:
        is_large = self._data.shape[0] >= _THREADED_FROM
        return blas_threads(worker_count(self.workers) if is_large else 1)


@dataclass(frozen=True, eq=False)
class DenseSumSolver(DenseSolver):
    """The same, where data and targets are rows of weights on the sites."""

    sums: Sums

    @cached_property
    def _data(self) -> Any:
        return Sums.after_sites(self.design.observed, self.sums.measured)

    @cached_property
    def _everything(self) -> Any:
        return Sums.after_sites(np.arange(len(self.design.sites)), self.sums.wanted)

    @cached_property
    def _wanted(self) -> Ints:
        sums = np.arange(len(self.design.sites), self._size)
        return np.append(np.flatnonzero(self.design.wanted), sums)

    @property
    def _size(self) -> int:
        return int(self._everything.shape[0])

    def _targets(self, rows: Ints) -> Any:
        return self._everything[rows]

    def _between(self, covariance: Covariance, rows: Any, columns: Any) -> Floats:
        return averages.between(covariance, self.design.sites.points, rows, columns)

    def _variances(self, covariance: Covariance, targets: Any) -> Floats:
        return averages.variances(covariance, self.design.sites.points, targets)


def dense_solver(design: Design, workers: int | None) -> DenseSolver:
    if design.sums:
        return DenseSumSolver(design, workers, design.sums)
    return DenseSolver(design, workers)


def _draw(covariance: Floats, count: int, rng: np.random.Generator) -> Floats:
    # Pivoting copes with the rank that noise-free data and smooth fields take away.
    root, order, rank, _ = lapack.dpstrf(covariance, lower=True)
    draws = np.empty((len(covariance), count))
    draws[order - 1] = np.tril(root)[:, :rank] @ rng.standard_normal((rank, count))
    return draws


def row_blocks(rows: Ints, width: int) -> list[Ints]:
    size = max(_BLOCK_ENTRIES // width, 256)
    return [rows[start : start + size] for start in range(0, rows.size, size)]


def whitened(root: Floats, rows: Floats, inverted: bool = False) -> Floats:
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
