"""Fractal priors, their fit, the Hurst estimator and optical flow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import brownian
from scipy import ndimage

import marfield as mf


@pytest.mark.parametrize("shape", [(16,), (11,), (8, 8), (3, 10), (2, 3, 5)])
def test_covariance_follows_the_deepest_common_ancestor(shape):
    depth, cells = int(np.ceil(np.log2(max(shape)))), np.indices(shape).reshape(len(shape), -1).T
    exact = 5.0
    for m in range(1, depth + 1):
        block = cells >> (depth - m)
        exact += 1.5**2 * 2 ** ((1 - 2.4) * m) * (block[:, None] == block).all(axis=2)
    prior = mf.Fractal(gain=1.5, mu=2.4, root_variance=5.0)
    assert_allclose(prior(shape).covariance(), exact)
    assert_allclose(prior(shape, components=2).covariance(), np.kron(exact, np.eye(2)))
    assert_allclose(prior.on_tree_of(mf.Fractal()(shape)).covariance(), exact)


def test_a_fixed_depth_keeps_the_detail_per_cell():
    prior = mf.Fractal(depth=3)
    small, large = prior(8).covariance(), prior(50).covariance()[:8, :8]
    assert_allclose(large - large[0, 7], small - small[0, 7], atol=1e-12)


def test_the_smoother_minimises_the_regularized_misfit():
    model, data = mf.Fractal(gain=2.0, mu=3.0, root_variance=9.0)(8), np.arange(8.0) ** 2
    steps = np.eye(15) - (model.parent[:, None] == np.arange(15))
    scale = np.log2(np.arange(1, 16)).astype(int)
    weight = 1 / np.where(scale == 0, 9.0, 4 * 2.0 ** (-2 * scale))
    normal = steps.T @ (weight[:, None] * steps) + np.diag(scale == 3) / 0.5
    best = np.linalg.solve(normal, np.r_[np.zeros(7), data / 0.5])
    posterior = mf.condition(model, mf.Observations(data, 0.5))
    assert_allclose([posterior.node_mean(node)[0] for node in range(15)], best)
    assert_allclose(posterior.node_covariance(2), np.linalg.inv(normal)[2, 2])


def test_mu_is_recovered_from_the_models_own_samples():
    series = mf.Fractal(mu=2.0)(1024).sample(30, rng=0)
    found = [mf.fit_fractal(each, noise_variance=0.0).prior.mu for each in series]
    assert abs(np.mean(found) - 2) < 0.03 and 0.03 < np.std(found) < 0.07


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_fit_finds_noise_and_error_bars_in_any_units(unit):
    rng = np.random.default_rng(0)
    truth = 300 + mf.Fractal(gain=3.0, mu=2.2)((90, 120)).sample(1, rng)[0].reshape(90, 120)
    data = np.ma.array(
        truth + 0.4 * rng.standard_normal(truth.shape), mask=rng.random((90, 120)) < 0.5
    )
    fit = mf.fit_fractal(unit * data)
    assert_allclose([fit.prior.mu, fit.noise_variance / unit**2], [2.2, 0.16], rtol=0.15)
    assert_allclose(np.std((fit.mean - unit * truth) / fit.std), 1, atol=0.1)


def paths(hurst, shape, count):
    points = np.indices(shape).reshape(len(shape), -1).T + 1.0
    root = np.linalg.cholesky(brownian(hurst)(points, points))
    return (np.random.default_rng(0).standard_normal((count, len(root))) @ root.T).reshape(
        -1, *shape
    )


@pytest.mark.parametrize("hurst", [0.25, 0.5, 0.75, 0.9])
def test_hurst_is_unbiased_on_true_fbm_with_gaps_and_noise(hurst):
    clean, rng = paths(hurst, (1024,), 40), np.random.default_rng(1)
    spoiled = np.where(rng.random(clean.shape) < 0.3, np.nan, rng.normal(clean, 0.5))
    for series, noise, spread in ((clean, 0.0, 0.04), (spoiled, 0.25, 0.06), (spoiled, None, 0.11)):
        fits = [mf.hurst(each, noise_variance=noise, workers=1) for each in series]
        found, errors = np.array([[fit.hurst, fit.std] for fit in fits]).T
        assert found.std() < spread and abs(found.mean() - hurst) < 3 * found.std() / np.sqrt(40)
        assert 0.65 < np.median(errors) / found.std() < 1.4
        assert_allclose(np.median([fit.variance for fit in fits]), 1, atol=0.25)


def test_the_tree_fit_is_biased_on_true_fbm():
    found = [mf.fit_fractal(each, noise_variance=0).prior.hurst for each in paths(0.5, (1024,), 10)]
    assert_allclose(np.mean(found), 0.37, atol=0.05)


def test_hurst_takes_rasters_and_ignores_trends_and_units():
    fields = paths(0.6, (30, 41), 20)
    assert_allclose(np.mean([mf.hurst(f, noise_variance=0).hurst for f in fields]), 0.6, atol=0.035)
    field = np.where(np.random.default_rng(0).random((30, 41)) < 0.2, np.nan, fields[0])
    moved = 1e-4 * (field + 1e3 + 5 * np.arange(41))
    assert_allclose(mf.hurst(moved).hurst, mf.hurst(field).hurst, atol=1e-3)


def moving_pair(flow):
    rng = np.random.default_rng(0)
    second = sum(
        s * ndimage.gaussian_filter(rng.standard_normal(flow.shape[1:]), s) for s in (1.5, 5)
    )
    first = ndimage.map_coordinates(second, np.indices(second.shape) + flow, mode="nearest")
    return rng.normal([first, second], 0.02)


def test_flow_follows_a_rotation_and_a_large_shift_within_its_error_bars():
    row, column = np.indices((75, 101)) - 40.0
    truth = np.stack([5.3 + 0.03 * column, -3.1 - 0.03 * row])
    first, second = moving_pair(truth)
    first[30:45, 40:60] = second[10:14, 70:80] = np.nan
    flow = mf.optical_flow(first, second)
    error = np.abs(flow.mean - np.moveaxis(truth, 0, -1))
    assert np.median(error) < 0.05 and error.mean() < 0.1
    assert np.mean(error < 1.96 * flow.std) > 0.9 and np.median(flow.std) < 0.2
    assert flow.std[37, 50].min() > 1.3 * np.median(flow.std)


def test_flow_along_stripes_is_known_to_be_unknown():
    stripes = [np.tile(np.sin((np.arange(40) - shift) / 4), (21, 1)) for shift in (0, 0.5)]
    flow = mf.optical_flow(*stripes, cell=1)
    assert_allclose(flow.mean[:, 5:-5, 1], 0.5, atol=0.02)
    assert flow.std[..., 0].min() > 5 > 0.05 > flow.std[:, 5:-5, 1].max()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.Fractal(gain=-1), "gain"),
        (lambda: mf.Fractal()((0, 3)), "shape"),
        (lambda: mf.fit_fractal(np.ones(50)), "not all of them equal"),
        (lambda: mf.fit_fractal(np.arange(50), mu=np.nan), "mu must"),
        (lambda: mf.optical_flow(np.eye(5), np.eye(5), prior=mf.Matern()), "be a Fractal"),
        (lambda: mf.hurst(np.arange(100.0)), "straight line"),
        (lambda: mf.hurst([1, 3, 2, 5]), "too few"),
        (lambda: mf.hurst(np.full(100, np.nan)), "too few"),
        (lambda: mf.hurst([1, np.inf]), "infinite"),
        (lambda: mf.optical_flow(np.eye(5), np.eye(6)), "one shape"),
        (lambda: mf.optical_flow(np.ones((5, 5)), np.eye(5)), "contrast"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
