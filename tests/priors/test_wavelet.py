from dataclasses import replace

import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose

import marfield as mf

ROUGH = mf.FractionalBrownian(hurst=0.3)
P = ROUGH(np.arange(1, 65) / 64)


def error(model):
    return np.linalg.norm(model.covariance() - P) / np.linalg.norm(P)


def states(model):
    """Return the covariance of all the model's variables, and each node's variables."""
    start = model.dynamics.layout.own_start
    own = [np.arange(start[place], start[place + 1]) for place in model.place]
    return replace(model, field=np.arange(start[-1])).covariance(), own


def transform(name, size):
    """Return the rows of the scaling coefficients and the details of each scale."""
    wavelet, rows, scales = pywt.Wavelet(name), np.eye(size), []
    shifts = np.arange(wavelet.rec_len) + 1 - wavelet.rec_len // 2
    while len(rows) > 1:
        windows = rows[(np.arange(0, len(rows), 2)[:, None] + shifts) % len(rows)]
        rows = np.array(wavelet.rec_lo) @ windows
        scales.insert(0, (rows, np.array(wavelet.rec_hi) @ windows))
    return scales


def test_errors_for_fractional_brownian_motion():
    assert_allclose(error(mf.wavelet_model(P)), 0.065, atol=5e-4)
    assert_allclose(error(mf.wavelet_model(P, wavelet="db2")), 0.050, atol=5e-4)
    assert_allclose(error(mf.wavelet_model(P, wavelet="db2", internal=True)), 0.049, atol=5e-4)
    scales = transform("haar", 64)
    W = np.vstack([scales[0][0], *(details for _, details in scales)])
    independent = W.T @ np.diag(np.diag(W @ P @ W.T)) @ W
    assert_allclose(np.linalg.norm(independent - P) / np.linalg.norm(P), 0.43, atol=5e-3)


@pytest.mark.parametrize("moments", [1, 2, 3, 4])
@pytest.mark.parametrize("internal", [False, True])
def test_states_are_wavelet_coefficients(moments, internal):
    model = mf.wavelet_model(P, wavelet=f"db{moments}", internal=internal)
    assert_allclose(model.covariance().diagonal(), P.diagonal(), atol=1e-9)
    assert set(model.state_dims[1:31]) == {6 * moments - 4 if internal else 4 * moments - 2}
    covariance, own = states(model)
    for scale, (smooth, details) in enumerate(transform(f"db{moments}", 64)):
        for n in range(2**scale):
            near = np.arange(n - moments + 1, n + moments) % 2**scale
            W, basic = (
                np.vstack([smooth[near], details[near]]),
                own[2**scale - 1 + n][: 2 * near.size],
            )
            assert_allclose(covariance[np.ix_(basic, basic)], W @ P @ W.T, atol=1e-8)


@pytest.mark.parametrize("moments", [1, 2, 3, 4])
@pytest.mark.parametrize("internal", [False, True])
def test_only_internal_states_are_functions_of_their_children(moments, internal):
    model = mf.wavelet_model(P, wavelet=f"db{moments}", internal=internal)
    start = model.dynamics.layout.own_start
    drawn = replace(model, field=np.arange(start[-1])).sample(200, rng=0)
    own = [drawn[:, start[place] : start[place + 1]] for place in model.place]
    worst = 0.0
    for node in range(31):
        below = np.hstack([own[2 * node + 1], own[2 * node + 2]])
        fitted = below @ np.linalg.lstsq(below, own[node])[0]
        worst = max(worst, np.abs(own[node] - fitted).max())
    assert worst < 1e-6 if internal or moments == 1 else worst > 1e-2


@pytest.mark.parametrize("wavelet", ["haar", "db2", "sym4"])
@pytest.mark.parametrize("internal", [False, True])
@pytest.mark.parametrize("covariance", [mf.Matern(length=30.0), ROUGH + mf.Spherical(length=9.0)])
def test_a_function_gives_the_model_of_its_matrix(covariance, wavelet, internal):
    options = {"wavelet": wavelet, "internal": internal}
    direct = mf.wavelet_model(covariance, 256, spacing=0.5, **options)
    dense = mf.wavelet_model(covariance(np.arange(1, 257) / 2), **options)
    assert_allclose(direct.covariance(), dense.covariance(), atol=1e-7)


@pytest.mark.parametrize("size", [1, 2, 3, 37])
def test_any_length_has_exact_variances(size):
    times = np.arange(1.0, size + 1)
    for given in ((ROUGH, size), (ROUGH(times),), (lambda s, t: ROUGH(s, t), size)):
        model = mf.wavelet_model(*given, wavelet="db3", internal=True)
        assert_allclose(model.covariance().diagonal(), times**0.6, atol=1e-8)


def test_bad_input():
    with pytest.raises(ValueError, match="orthogonal"):
        mf.wavelet_model(P, wavelet="bior2.2")
    with pytest.raises(ValueError, match="needs size"):
        mf.wavelet_model(ROUGH)
    with pytest.raises(ValueError, match="stationary"):
        mf.wavelet_model(lambda s, t: np.minimum(s, t.T), 10_000)
    with pytest.raises(np.linalg.LinAlgError):
        mf.wavelet_model(np.array([[1.0, 2.0], [2.0, 1.0]]))
