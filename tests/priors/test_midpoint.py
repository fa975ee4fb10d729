import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import marfield as mf

KERNELS = {
    "brownian": lambda s, t: np.minimum(s, t.T),
    "bridge": lambda s, t: np.minimum(s, t.T) - s * t.T,
    "decay": lambda s, t: np.exp(-3 * np.abs(s - t.T)),
    "periodic": lambda s, t: np.cosh(4 * (np.abs(s - t.T) - 0.5)),  # Reciprocal, and not Markov.
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("size", "leaf_size"), [(1, 1), (2, 1), (3, 1), (65, 1), (100, 12)])
def test_first_order_processes_are_exact(name, size, leaf_size):
    times = np.r_[1.0, 0.0, np.random.default_rng(0).random(size)][:size]
    model = mf.midpoint_model(KERNELS[name], times, leaf_size=leaf_size)
    assert_allclose(model.covariance(), KERNELS[name](times[:, None], times[:, None]), atol=1e-11)


def test_brownian_motion_and_the_bridge_take_repeated_times():
    times = np.random.default_rng(1).integers(0, 51, 80) / 25
    earlier = np.minimum.outer(times, times)
    assert_allclose(mf.brownian_model(times, variance=3).covariance(), 3 * earlier, atol=1e-11)
    bridge = mf.brownian_model(times, pinned_at=2.0).covariance()
    assert_allclose(bridge, earlier - np.outer(times, times) / 2, atol=1e-11)


def test_a_midpoint_has_the_textbook_mean_and_variance():
    a, c, b = 1.0, 1.5, 4.0
    ends = mf.Observations([2.0, np.nan, -1.0], 0.0)
    posterior = mf.condition(mf.brownian_model([a, c, b]), ends)
    assert_allclose(posterior.mean[1], ((b - c) * 2 - (c - a)) / (b - a))
    assert_allclose(posterior.std[1] ** 2, (c - a) * (b - c) / (b - a))


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize("size", [4, 11, 90])
def test_autoregressions_of_any_order_are_exact(order, size):
    taps = np.zeros(size + order)
    taps[: order + 1] = np.poly(np.linspace(-0.5, 0.8, order))
    root = np.linalg.inv(np.tril(linalg.toeplitz(taps[:size])))
    P = root @ root.T

    def kernel(s, t):
        return P[s.astype(int), t.T.astype(int)]

    model = mf.midpoint_model(kernel, np.arange(size), order=order, leaf_size=2)
    assert_allclose(model.covariance(), P, atol=1e-10)
    if size == 90:
        with pytest.raises(ValueError, match=f"not Markov or reciprocal of order {order - 1}"):
            mf.midpoint_model(kernel, np.arange(size), order=order - 1)


def test_a_long_path_has_white_increments():
    path = mf.brownian_model(np.arange(50_001.0)).sample(1, rng=0)[0]
    steps = np.diff(path)
    assert path[0] == 0 and abs(steps.var() - 1) < 0.025 and abs(steps[1:] @ steps[:-1]) < 900


def test_bad_input():
    with pytest.raises(ValueError, match="times must lie from 0 to 1"):
        mf.brownian_model([0.5, 2.0], pinned_at=1.0)
    with pytest.raises(np.linalg.LinAlgError, match="not positive semidefinite"):
        mf.midpoint_model(lambda s, t: 1 + np.abs(s - t.T), np.arange(9))
    with pytest.raises(ValueError, match="order must be"):
        mf.midpoint_model(mf.Matern(), [1.0], order=0)
