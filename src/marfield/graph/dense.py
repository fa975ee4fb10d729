"""The factor of a model so small that planning a sparse one would take longer."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from marfield._core.arrays import Floats
from marfield._core.threads import blas_threads
from marfield.graph.forest import failed_pivot
from marfield.graph.pattern import Matrix, with_values

MOST_DENSE = 128  # Variables.


@dataclass(frozen=True, eq=False)
class Dense:
    pattern: Matrix

    def factor(self, diagonal: Floats, entries: Floats, workers: int | None) -> DenseFactor:
        """Factorise the matrix with this diagonal, and off it these entries."""
        same = entries is self.pattern.data
        matrix = (self.pattern if same else with_values(self.pattern, entries)).toarray()
        matrix.flat[:: diagonal.size + 1] = diagonal
        root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            raise failed_pivot(failed - 1)
        return DenseFactor(root)


@dataclass(frozen=True, eq=False)
class DenseFactor:
    root: Floats  # Lower triangular.

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.root.diagonal()).sum())

    def solve(self, columns: Floats) -> Floats:
        return np.ascontiguousarray(lapack.dpotrs(self.root, columns, lower=True)[0])

    @blas_threads(1)
    def variances(self) -> Floats:
        inverse = lapack.dtrtri(self.root, lower=True)[0]
        return np.asarray(np.einsum("ij,ij->j", inverse, inverse))

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((len(self.root), count))
        return np.asarray(lapack.dtrtrs(self.root, noise, lower=True, trans=1)[0])
