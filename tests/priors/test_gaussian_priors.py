"""One suite that holds every Gaussian prior to dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import marfield as mf

TIMES = np.random.default_rng(0).uniform(0, 1, 41)
DECAY = mf.Matern(length=6.0, smoothness=0.5)
ROUGH = mf.FractionalBrownian(hurst=0.3)


def designated(model):
    return mf.designate(model, np.random.default_rng(1).standard_normal((3, model.size)))


PRIORS = {
    "fractal line": lambda: mf.Fractal(root_variance=2.0)(37),
    "fractal cell": lambda: mf.Fractal()(1),
    "fractal image": lambda: mf.Fractal(mu=1.5)((5, 9)),
    "fractal vectors": lambda: mf.Fractal()((3, 5), components=2),
    "brownian": lambda: mf.brownian_model(TIMES, leaf_size=1),
    "bridge": lambda: mf.brownian_model(np.linspace(0, 1, 30), pinned_at=1.0),
    "midpoint": lambda: mf.midpoint_model(DECAY, 40 * TIMES, order=2, leaf_size=3),
    "designated midpoint": lambda: designated(mf.brownian_model(TIMES, leaf_size=1)),
    "designated fractal": lambda: designated(mf.Fractal()((5, 6))),
    "haar": lambda: mf.wavelet_model(ROUGH, 21),
    "basic wavelet": lambda: mf.wavelet_model(DECAY, 45, wavelet="db3"),
    "internal wavelet": lambda: mf.wavelet_model(ROUGH, 32, wavelet="db2", internal=True),
    "overlapped fractal": lambda: mf.Overlap((4, 5)).realize(mf.Fractal()),
    "overlapped lattices": lambda: mf.Overlap((7, 4)).realize(DECAY, max_state_dim=4),
    "overlapped matrix": lambda: mf.Overlap(20).realize(DECAY(np.arange(20)), max_state_dim=4),
    "msee": lambda: mf.realize(ROUGH(TIMES), max_state_dim=4),
}


@pytest.fixture(params=PRIORS, scope="module")
def case(request):
    model, rng = PRIORS[request.param](), np.random.default_rng(2)
    values = model.sample(1, rng)[0] + 0.3 * rng.standard_normal(model.size)
    values[1:][rng.random(model.size - 1) < 0.4] = np.nan
    noise, seen, P = rng.uniform(0.05, 0.2, model.size), ~np.isnan(values), model.covariance()
    data = P[np.ix_(seen, seen)] + np.diag(noise[seen])
    gain = np.linalg.solve(data, P[seen]).T
    log_likelihood = stats.multivariate_normal(cov=data).logpdf(values[seen])
    return model, values, noise, gain @ values[seen], P - gain @ P[seen], log_likelihood


def test_conditioning_is_exact(case):
    model, values, noise, mean, covariance, log_likelihood = case
    posterior = mf.condition(model, mf.Observations(values, noise))
    # Variances reach 1e4 times the noise, which leaves about ten digits.
    assert_allclose(posterior.mean, mean, atol=1e-9)
    assert_allclose(posterior.std**2, covariance.diagonal(), atol=1e-9)
    assert_allclose(posterior.covariance(), covariance, atol=1e-9)
    assert_allclose(posterior.log_likelihood, log_likelihood, atol=1e-9)
    weights = np.cos(np.arange(2 * model.size)).reshape(2, -1)
    found = posterior.functionals(weights)
    assert_allclose(found[0], weights @ mean, atol=1e-8)
    assert_allclose(found[1], weights @ covariance @ weights.T, atol=1e-8)


def test_batched_likelihoods_match_single_ones(case):
    model, values, noise, *_ = case
    rows = np.stack([values, np.ones(model.size), -2 * values, np.full(model.size, np.nan)])
    single = [mf.condition(model, mf.Observations(row, noise)).log_likelihood for row in rows]
    assert_allclose(mf.log_likelihoods(model, rows, noise), single, atol=1e-9)


def test_samples_have_the_right_moments(case):
    model, values, noise, mean, covariance, _ = case
    posterior, count = mf.condition(model, mf.Observations(values, noise)), 4000
    for drawn, exact in (
        (model.sample(count, rng=3), model.covariance()),
        (posterior.sample(count, rng=4) - mean, covariance),
    ):
        # A second moment's standard error is at most sqrt(2 / count) of the deviations' product.
        scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()).clip(0))
        error = np.abs(drawn.T @ drawn / count - exact)
        assert (error <= 4.5 * np.sqrt(2 / count) * scale + 1e-9).all()
