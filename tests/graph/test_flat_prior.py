import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from marfield.tree.factor import Dynamics, PivotError, factorize
from marfield.tree.layout import make_layout


def test_a_flat_prior_factors_the_information_alone_and_names_a_bad_pivot():
    own = np.array([1, 3])
    layout = make_layout(np.array([1, -1]), own, own, np.array([1, 0]), np.array([0]))
    precision = 2 * np.eye(4) - np.eye(4, k=1) - np.eye(4, k=-1)
    factor = factorize(Dynamics.flat(layout), sparse.csr_array(precision))
    assert_allclose(factor.variances(), np.linalg.inv(precision).diagonal(), rtol=1e-12)
    assert_allclose(factor.log_determinant, np.log(5), rtol=1e-12)
    precision[2, 2] = 0.5
    with pytest.raises(PivotError) as caught:
        factorize(Dynamics.flat(layout), sparse.csr_array(precision))
    assert caught.value.variable == 2
