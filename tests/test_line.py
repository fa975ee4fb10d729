"""MSEE states on a line keep the accuracy promise where near points do not screen far ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special
from scipy.sparse.linalg import LinearOperator, cg

import marfield as mf
from marfield.priors.line import realize_line

# RMS and worst error of the mean, the same of the standard deviation, and likelihood per datum.
PROMISE = np.array([0.05, 0.5, 0.01, 0.1, 0.002])


def of_lag(function):
    return mf.Custom(lambda a, b: function(np.abs(a - b.T)), is_stationary=True)


def differenced_noise(hurst):
    lag, d = np.arange(1, 400_000), hurst - 0.5
    table = np.cumprod([1.0, *((lag - 1 + d) / (lag - d))])
    return of_lag(lambda lag: table[np.rint(lag).astype(int)])


def fbm(hurst):
    def function(a, b):
        s, t, power = a / 1000, b.T / 1000, 2 * hurst
        return (np.abs(s) ** power + np.abs(t) ** power - np.abs(s - t) ** power) / 2

    return function


def cycle(lag, period=52.18):
    return np.exp(-2 * np.sin(np.pi * np.fmod(lag, period) / period) ** 2)


def matern(lag, smoothness):
    x = np.maximum(np.sqrt(2 * smoothness) * lag, 1e-30)
    return 2 * (x / 2) ** smoothness * special.kv(smoothness, x) / special.gamma(smoothness)


def varying_length(a, b):
    p, q = (5 + 40 * (1 + np.sin(x / 170)) for x in (a, b.T))
    mean_square = (p**2 + q**2) / 2
    x = np.abs(a - b.T) / np.sqrt(mean_square)
    return np.sqrt(p * q / mean_square) * (1 + x) * np.exp(-x)


COVARIANCES = {
    "antipersistent noise": mf.FractionalNoise(hurst=0.1),
    "persistent noise": mf.FractionalNoise(hurst=0.95),
    "rough fbm": fbm(0.1),
    "smooth fbm": fbm(0.9),
    "spherical": of_lag(lambda h: np.where(h < 90, 1 - h / 60 + (h / 90) ** 3 / 2, 0.0)),
    "damped sinusoid": of_lag(lambda h: np.exp(-h / 5000) * np.cos(h / 6)),
    "periodic": of_lag(cycle),
    "changing cycle": of_lag(
        lambda h: cycle(h) * np.exp(-((h / 2000) ** 2)) + 0.05 * (1 + h / 20) * np.exp(-h / 20)
    ),
    "squared exponential": of_lag(lambda h: np.exp(-((h / 40) ** 2))),
    "rational quadratic": of_lag(lambda h: (1 + (h / 30) ** 2) ** -0.5),
    "matern": of_lag(lambda h: matern(h / 100, 0.8)),
    "varying length": varying_length,
}


def make_positions(kind, size):
    rng = np.random.default_rng(1)
    if kind == "even":
        return np.arange(size, dtype=float)
    if kind == "random":
        return np.sort(rng.uniform(0, size, size))
    widths = np.geomspace(0.01, 100, 16)
    clusters = rng.uniform(0, size, 16) + widths * rng.standard_normal((size // 20, 16))
    return np.unique([*clusters.ravel(), *rng.uniform(-0.1 * size, 1.3 * size, size // 5)])


def shares_of_promise(covariance, positions, noises, **options):
    """Hide a tenth at random, a large hole and the end, and compare with dense kriging."""
    rng = np.random.default_rng(0)
    along = np.linspace(0, 1, positions.size)
    seen = np.flatnonzero((rng.random(along.size) < 0.9) & (abs(along - 0.45) > 0.05))
    seen = seen[along[seen] < 0.97]
    matrix = covariance(positions[:, None], positions[:, None])
    floor = 1e-4 * np.sqrt(matrix.diagonal()) + 1e-12
    shares = []
    for noise in np.multiply(noises, matrix.diagonal().mean()):
        root = linalg.cholesky(matrix[np.ix_(seen, seen)] + noise * np.eye(seen.size), lower=True)
        white = rng.standard_normal(seen.size)
        gain = linalg.solve_triangular(root, matrix[seen], lower=True)
        std = np.sqrt(np.maximum(matrix.diagonal() - (gain**2).sum(axis=0), floor**2))
        likelihood = -np.mean(white**2 + np.log(2 * np.pi * root.diagonal() ** 2)) / 2

        model = realize_line(covariance, positions, noise_variance=noise, **options)
        posterior = mf.condition(model, mf.Observations(root @ white, noise, index=seen))
        errors = (posterior.mean - white @ gain) / std, np.maximum(posterior.std, floor) / std - 1
        sizes = [size for e in errors for size in (np.sqrt(np.mean(e**2)), np.abs(e).max())]
        shares.append([*sizes, abs(posterior.log_likelihood / seen.size - likelihood)] / PROMISE)
    return np.array(shares)


@pytest.mark.parametrize("kind", ["even", "random", "clustered"])
@pytest.mark.parametrize("name", COVARIANCES)
def test_promise_from_tiny_noise_to_large(name, kind):
    shares = shares_of_promise(COVARIANCES[name], make_positions(kind, 900), [1e-10, 1e-4, 3])
    assert shares.max() <= 1


@pytest.mark.parametrize("kind", ["even", "random"])
def test_promise_for_a_cycle_that_near_points_do_not_reveal(kind):
    narrow_peaks = of_lag(lambda h: cycle(h, 150.0) ** 150)
    assert shares_of_promise(narrow_peaks, make_positions(kind, 900), [1e-8, 0.01]).max() <= 1


@pytest.mark.parametrize("hurst", [0.1, 0.6, 0.95])
def test_promise_for_differenced_noise(hurst):
    steps = np.flatnonzero(np.random.default_rng(0).random(1200) < 0.7).astype(float)
    for positions in (steps, np.arange(900.0)):
        assert shares_of_promise(differenced_noise(hurst), positions, [1e-10, 0.1]).max() <= 1


def test_promise_at_six_thousand_data():
    positions = make_positions("clustered", 7700)
    assert shares_of_promise(COVARIANCES["damped sinusoid"], positions, [0.01]).max() <= 1


@pytest.mark.parametrize("name", ["antipersistent noise", "spherical", "changing cycle"])
@pytest.mark.parametrize("tolerance", [0.5, 1e-4])
def test_errors_scale_with_the_tolerance(name, tolerance):
    shares = shares_of_promise(COVARIANCES[name], np.arange(900.0), [0.01], tolerance=tolerance)
    assert shares.max() <= tolerance / 0.05


@pytest.mark.parametrize(
    ("covariance", "stationary"),
    [
        (mf.FractionalNoise(hurst=0.1), True),
        (differenced_noise(0.9), True),
        (differenced_noise(0.9), False),
        (COVARIANCES["damped sinusoid"], True),
    ],
)
def test_a_long_series_against_conjugate_gradients(covariance, stationary):
    size, noise, rng = 100_000, 0.3, np.random.default_rng(0)
    positions = np.arange(size, dtype=float)
    spectrum = np.fft.rfft(covariance([0.0], np.r_[0 : size + 1, size - 1 : 0 : -1])[0]).real
    seen = np.flatnonzero((rng.random(size) < 0.9) & (abs(positions - 30_000) > 40))
    field = np.fft.irfft(np.fft.rfft(rng.standard_normal(2 * size)) * np.sqrt(spectrum.clip(0)))
    values = field[seen] + np.sqrt(noise) * rng.standard_normal(seen.size)

    def filtered(weights, response):
        return np.fft.irfft(np.fft.rfft(np.bincount(seen, weights, 2 * size)) * response)

    def solve(right):
        system, guess = (
            LinearOperator(
                (seen.size,) * 2, lambda v, r=response: filtered(v, r)[seen], dtype=float
            )
            for response in (spectrum + noise, 1 / (spectrum + noise))
        )
        solution, unfinished = cg(system, right, rtol=1e-7, M=guess, maxiter=1000)
        assert not unfinished
        return solution

    given = covariance if stationary else covariance.function
    model = realize_line(given, positions, noise_variance=noise)
    posterior = mf.condition(model, mf.Observations(values, noise, index=seen))
    error = (posterior.mean - filtered(solve(values), spectrum)[:size]) / posterior.std
    assert np.sqrt(np.mean(error**2)) <= PROMISE[0]
    assert np.abs(error).max() <= PROMISE[1]
    column = covariance([30_000.0], positions[seen])[0]
    assert_allclose(posterior.std[30_000], np.sqrt(1 - column @ solve(column)), rtol=PROMISE[2])


def test_an_even_line_shares_blocks_and_an_uneven_one_evaluates_few_entries():
    evaluated = []

    def counted(lag):
        evaluated.append(lag.size)
        return (1 + lag) ** -0.4

    even = realize_line(of_lag(counted), 5e6 + 0.1 * np.arange(50_000), noise_variance=0.1)
    assert even.dynamics.matrices.entries.size < 50_000
    evaluated.clear()
    realize_line(of_lag(counted), make_positions("random", 20_000), noise_variance=0.1)
    assert sum(evaluated) < 1000 * 20_000


def test_an_echo_at_one_far_lag_is_found():
    echo = of_lag(lambda h: (np.rint(h) == 0) + 0.4 * (np.rint(h) == 700))
    model = realize_line(echo, np.arange(900.0), noise_variance=0.1)
    assert_allclose(model.covariance(), echo(np.arange(900.0)), atol=0.005)


@pytest.mark.parametrize("size", [1, 2, 3, 64, 65, 129])
@pytest.mark.parametrize("name", ["antipersistent noise", "smooth fbm", "squared exponential"])
def test_short_lines(name, size):
    points = np.arange(size, dtype=float)
    model = realize_line(COVARIANCES[name], points, noise_variance=1e-3, tolerance=1e-3)
    expected = COVARIANCES[name](points[:, None], points[:, None])
    assert_allclose(model.covariance(), expected, atol=1e-3 * expected.max())


def test_the_model_does_not_depend_on_the_number_of_workers():
    positions = make_positions("random", 3000)
    one, two = (
        realize_line(varying_length, positions, noise_variance=0.1, workers=n) for n in (1, 2)
    )
    assert np.array_equal(one.dynamics.matrices.entries, two.dynamics.matrices.entries)


def test_a_covariance_without_small_states_is_refused():
    rough_cycle = of_lag(lambda h: np.exp(-np.abs(np.sin(h / 16))))
    with pytest.raises(mf.ConvergenceError, match="too many ways"):
        realize_line(rough_cycle, np.arange(100_000.0), noise_variance=1e-6)


def test_a_function_too_imprecise_for_the_noise_is_refused():
    single = of_lag(lambda h: np.exp(-((h / 40) ** 2)).astype(np.float32))
    with pytest.raises((mf.ConvergenceError, np.linalg.LinAlgError)):
        realize_line(single, np.arange(900.0), noise_variance=1e-10)


@pytest.mark.parametrize("reach", [3, 200])
def test_an_indefinite_function_is_refused(reach):
    with pytest.raises(np.linalg.LinAlgError, match="not positive semidefinite"):
        realize_line(of_lag(lambda h: 1.0 * (h < reach)), np.arange(500.0), noise_variance=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": [0.0, 2.0, 1.0]}, "rising"),
        ({"positions": [0.0, 0.0]}, "distinct"),
        ({"positions": []}, "positions"),
        ({"positions": [0.0, np.nan]}, "finite"),
        ({"noise_variance": 0.0}, "noise_variance"),
        ({"tolerance": -1.0}, "tolerance"),
        ({"covariance": lambda a, b: np.exp(-np.abs(a - 2 * b.T))}, "symmetric"),
        ({"covariance": lambda a, b: np.nan * (a - b.T)}, "NaN"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"covariance": varying_length, "positions": [0.0, 1.0], "noise_variance": 1.0}
    with pytest.raises(ValueError, match=message):
        realize_line(**arguments | change)
