"""The nodes' dense algebra against SciPy's, on both sides of where BLAS takes over."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from marfield._core.jit import kernel
from marfield._core.lapack import at
from marfield._core.small import cholesky, divide


@kernel
def factor_and_divide(rows, columns, lead, matrix, x):
    failed = cholesky(rows, columns, at(matrix, 0), matrix.shape[1])
    divide(rows, columns, lead, at(matrix, 0), matrix.shape[1], at(x, 0), x.shape[1])
    return failed


@pytest.mark.parametrize("columns", [1, 3, 8, 9, 23, 24, 25, 64, 77, 530])
@pytest.mark.parametrize(("extra", "lead"), [(0, 0), (1, 5), (30, 0), (301, 1000)])
def test_factor_and_division_match_and_stay_in_bounds(columns, extra, lead):
    rng, rows = np.random.default_rng(columns), columns + extra
    spread = rng.normal(size=(rows, 2 * rows))
    full, given = spread @ spread.T, np.tril(rng.normal(size=(rows, columns)), lead)
    # Stored by columns, with a margin of NaN that must be neither read nor written.
    matrix, x = (
        np.pad(a.T, (0, 3), constant_values=np.nan).copy() for a in (full[:, :columns], given)
    )
    assert factor_and_divide(rows, columns, lead, matrix, x) == -1
    root = linalg.cholesky(full, lower=True)[:, :columns]
    assert_allclose(np.tril(matrix[:columns, :rows].T), root, atol=1e-11)
    assert_allclose(x[:columns, :rows].T @ root[:columns], given, atol=1e-11)
    for padded in (matrix, x):
        assert np.isnan(padded[columns:]).all()
        assert np.isnan(padded[:, rows:]).all()


def test_the_first_bad_pivot_is_named():
    matrix = np.eye(40)
    matrix[[17, 30], [17, 30]] = 0.0
    assert factor_and_divide(40, 40, 0, matrix, np.eye(40)) == 17
