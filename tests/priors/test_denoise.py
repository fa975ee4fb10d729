"""Hidden Markov trees with Gaussian values, and denoising."""

import itertools

import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from skimage import data, restoration

import marfield as mf
from marfield.estimators.wavelet_trees import WaveletTrees

PARENT, SCALE = (np.arange(7) - 1) // 2, np.array([0, 1, 1, 2, 2, 2, 2])
TABLE, VARIANCES = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[2, 90], [1, 40], [0.5, 20]])
MODEL = mf.HiddenMarkovTree(mf.DiscreteTree(PARENT, [0.6, 0.4], TABLE), VARIANCES, SCALE)


def test_seven_nodes_match_enumeration():
    values = np.array([3.0, -0.2, 4.0, np.nan, 0.1, -6.0, 1.0])
    states = np.array(list(itertools.product([0, 1], repeat=7)))
    joint = np.array([0.6, 0.4])[states[:, 0]] * TABLE[states[:, PARENT[1:]], states[:, 1:]].prod(1)
    joint *= np.nanprod(stats.norm.pdf(values, scale=np.sqrt(VARIANCES[SCALE, states])), axis=1)
    assert_allclose(MODEL.log_likelihood(values), np.log(joint.sum()))
    assert_allclose(MODEL.marginals(values)[:, 1], joint @ states / joint.sum())
    assert_array_equal(MODEL.most_likely(values), states[joint.argmax()])


def test_em_never_lowers_the_likelihood_and_finds_the_model():
    values = MODEL.sample(4000, rng=0)
    values[::3, 4] = np.nan
    model, reached = mf.HiddenMarkovTree.fit(PARENT, SCALE, values, tolerance=1e9), []
    for _ in range(60):
        reached.append(model.log_likelihood(values).sum())
        model = model.updated(values)
    assert (np.diff(reached) > -1e-8).all() and reached[-1] > MODEL.log_likelihood(values).sum()
    assert_allclose(model.variances, VARIANCES, rtol=0.15)
    assert_allclose(model.tree.transition[1:], [TABLE, TABLE], atol=0.04)


@pytest.mark.parametrize("shape", [(8,), (200,), (16, 24)])
def test_wavelet_trees_invert_and_carry_variances(shape):
    rng, trees = np.random.default_rng(0), WaveletTrees(shape, pywt.Wavelet("db3"), 3)
    values = rng.standard_normal(shape)
    smooth, bands = trees.analyse(values)
    assert_allclose(trees.synthesise(smooth, bands), values, atol=1e-10)
    if len(shape) == 1 and shape[0] > 8:
        variances, exact = {key: band**2 for key, band in bands.items()}, []
        for unit in np.eye(values.size).reshape(-1, *shape):
            level, details = trees.analyse(unit)
            exact.append(2 * np.sum(level**2) + np.sum(details["d"] ** 2 * variances["d"]))
        assert_allclose(trees.variances(2.0, variances), exact)
    assert_allclose(trees.variances(1.0, {key: b * 0 + 1 for key, b in bands.items()}), 1.0)


def test_the_doppler_signal():
    t = np.arange(1, 1025) / 1024
    signal = np.sqrt(t * (1 - t)) * np.sin(2.1 * np.pi / (t + 0.05))
    signal *= 7 / signal.std()
    options = {"wavelet": "db4", "levels": 7, "states": 2, "shifts": 1}
    noisy = np.random.default_rng(0).normal(signal, 1.0, (6, 1024))
    errors = [mf.denoise(each, **options).mean - signal for each in noisy]
    assert_allclose(np.mean(np.square(errors)), 0.16, atol=0.02)


@pytest.mark.parametrize("name", ["camera", "moon", "coins", "text", "chelsea"])
@pytest.mark.parametrize("sigma", [10, 25, 50])
def test_photographs_come_out_cleaner_than_by_bayes_shrink(name, sigma):
    clean = getattr(data, name)()[:301, :259] / 255
    noisy, axis = (
        np.random.default_rng(0).normal(clean, sigma / 255),
        -1 if clean.ndim == 3 else None,
    )
    result = mf.denoise(noisy, channel_axis=axis)
    for wavelet in ("db1", "sym4"):
        peer = restoration.denoise_wavelet(
            noisy, wavelet=wavelet, channel_axis=axis, convert2ycbcr=bool(axis)
        )
        assert np.mean((result.mean - clean) ** 2) < np.mean((peer - clean) ** 2)
    assert_allclose(255 * np.sqrt(result.noise_variance), sigma, rtol=0.2)
    assert 0.9 < np.mean(np.abs(result.mean - clean) < 1.96 * result.std) < 0.999


@pytest.mark.parametrize("shape", [(1,), (2,), (7,), (333,), (1, 90), (2, 3), (5, 200), (37, 21)])
def test_any_size_works(shape):
    noisy = 5 + np.random.default_rng(0).standard_normal(shape)
    result = mf.denoise(noisy, noise_variance=1.0)
    assert result.mean.shape == result.std.shape == shape and np.isfinite(result.std).all()
    assert np.sum((result.mean - 5) ** 2) <= np.sum((noisy - 5) ** 2) * (
        0.3 if noisy.size > 50 else 1.01
    )


def test_gaps_stay_and_do_not_spoil_the_rest():
    rng = np.random.default_rng(0)
    clean = 1e4 + 20.0 * (np.hypot(*np.indices((90, 110)) - 45) < 30)
    noisy = rng.normal(clean, 3.0)
    gappy = np.where((rng.random(clean.shape) < 0.05) | (np.arange(110) > 70), np.nan, noisy)
    result, whole = mf.denoise(gappy), mf.denoise(noisy)
    assert_array_equal(np.isnan(result.mean), np.isnan(gappy))
    assert_allclose(result.noise_variance, 9, rtol=0.15)
    assert np.nanmean((result.mean - clean) ** 2) < 1.4 * np.mean((whole.mean - clean)[:, :71] ** 2)


def test_units_and_threads_do_not_matter_and_clean_data_stay():
    noisy = np.random.default_rng(0).normal(np.arange(500) // 90, 0.3)
    small = mf.denoise(1e-9 * noisy, workers=1).mean
    assert_allclose(1e9 * small, mf.denoise(noisy, workers=2).mean, atol=1e-6)
    for clean in (np.zeros((20, 30)), np.arange(100.0), np.arange(500) // 90, np.eye(64)):
        assert_allclose(mf.denoise(clean).mean, clean, atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": np.ones((4, 4, 3))}, "channel_axis"),
        ({"data": np.full(9, np.nan)}, "every value is missing"),
        ({"data": [1.0]}, "too few"),
        ({"data": np.ones(16), "levels": 9}, "levels must be from 1 to 4"),
        ({"data": np.ones(16), "noise_variance": -1}, "not negative"),
        ({"data": np.ones(16), "wavelet": "nope"}, "orthogonal"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        mf.denoise(**arguments)
