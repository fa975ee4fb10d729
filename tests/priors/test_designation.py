import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import marfield as mf


def assert_exact(model, weights, P=None):
    dense = weights.toarray() if sparse.issparse(weights) else weights
    both = np.vstack([np.eye(model.size), dense])
    wider = mf.designate(model, weights)
    exact = both @ (model.covariance() if P is None else P) @ both.T
    assert_allclose(wider.covariance(), exact, atol=1e-10 * np.abs(exact).max())
    return wider


def test_an_augmented_midpoint_model_stays_exact():
    times = np.linspace(0, 1, 33)
    weights = np.array([np.ones(33), np.sin(9 * times), times < 0.3, np.zeros(33), np.ones(33)])
    model = mf.brownian_model(times, leaf_size=1)
    wider = assert_exact(model, weights, np.minimum.outer(times, times))
    assert (wider.state_dims - model.state_dims).max() <= 5 * 2 + 5


@settings(max_examples=40)
@given(size=st.integers(1, 14), seed=st.integers(0, 2**32 - 1))
def test_any_forest_stays_exact(size, seed):
    rng = np.random.default_rng(seed)
    parent = np.array([rng.integers(-1, node) if node else -1 for node in range(size)])
    dims = rng.integers(1, 4, size)
    A = [rng.standard_normal((d, dims[above])) for d, above in zip(dims, parent, strict=True)]
    roots = [rng.standard_normal((d, rng.integers(1, d + 1))) for d in dims]
    field = rng.integers(dims.sum(), size=9)
    model = mf.TreeModel.from_dynamics(parent, A, [b @ b.T for b in roots], field=field)
    assert_exact(model, rng.standard_normal((6, 9)) * (rng.random((6, 9)) < rng.random((6, 1))))


def test_a_separator_tree_stays_exact():
    model = mf.realize(mf.Matern(length=8.0), (22, 25))
    assert_exact(model, sparse.random_array((9, 550), density=0.1, rng=0))


def test_local_functionals_stay_local_and_threads_agree():
    model = mf.Fractal()(2**14)
    blocks = sparse.kron(sparse.eye_array(2**11), np.full((1, 8), 1 / 8))
    wider = mf.designate(model, blocks, workers=2)
    assert wider.state_dims.max() == 4
    drawn = wider.sample(1, rng=0)[0]
    assert_allclose(drawn[2**14 :], blocks @ drawn[: 2**14], atol=1e-12)


def test_bad_weights():
    with pytest.raises(ValueError, match=r"shape \(m, 4\)"):
        mf.designate(mf.Fractal()(4), np.ones((2, 5)))
    with pytest.raises(ValueError, match="finite"):
        mf.designate(mf.Fractal()(2), [1.0, np.nan])
