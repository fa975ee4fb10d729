"""Small cases with known answers, and bad input."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import marfield as mf

KNOWN = {"covariance": mf.Matern(), "trend": "none"}


def test_repeats_each_count():
    result = mf.krige([0, 0], [1, 3], at=[0], noise_variance=0.5, **KNOWN)
    assert_allclose([result.mean[0], result.std[0] ** 2], [1.6, 0.2])
    joint = np.array([[1.5, 1], [1, 1.5]])
    deviance = [1, 3] @ np.linalg.solve(joint, [1, 3]) + np.log(np.linalg.det(2 * np.pi * joint))
    assert result.log_likelihood == pytest.approx(-deviance / 2)


def test_noise_free_repeats_must_agree():
    with pytest.raises(ValueError, match="Rows 0 and 2"):
        mf.krige([0, 5, 0], [1, 2, 3], at=[0], noise_variance=0, **KNOWN)
    twice = mf.krige([0, 0], [2, 2], at=[1], noise_variance=0, **KNOWN)
    assert_allclose([twice.mean[0], twice.std[0] ** 2], [2 / np.e, 1 - np.e**-2])


def test_a_missing_value_is_dropped_and_counted():
    result = mf.krige([0, 1, 2], [1, np.nan, 3], at=[1], noise_variance=0, **KNOWN)
    assert_allclose([result.mean[0], result.std[0] ** 2], [1.296109, 0.761594], atol=1e-6)
    assert result.dropped == 1


def test_the_predictive_variance_adds_the_noise():
    result = mf.krige([0], [2], at=[0], noise_variance=0.25, **KNOWN)
    found = [result.mean[0], result.std[0] ** 2, result.predictive_std[0] ** 2]
    assert_allclose(found, [1.6, 0.2, 0.45])


def test_samples_honour_a_noise_free_datum():
    samples = mf.krige([0], [2], at=[0, 1], noise_variance=0, **KNOWN).sample(40_000, rng=0)
    assert (samples[:, 0] == 2).all()
    assert_allclose([samples[:, 1].mean(), samples[:, 1].var()], [0.735759, 0.864665], atol=0.025)


@pytest.mark.parametrize("given", [{}, {"covariance": mf.Matern(length=50.0), "noise_variance": 0}])
def test_the_dateline(given):
    ends = [[179.9, 0], [-179.9, 0]]
    result = mf.krige(ends, [1, 3], at=[[180, 0], [-180, 0], [540, 0]], geographic=True, **given)
    assert_allclose(result.mean, 2)


def test_a_pole_is_one_place():
    points, model = [[0, 89], [120, 88], [250, 87]], {"covariance": mf.Matern(length=300.0)}
    result = mf.krige(
        points, [1, 2, 4], [[0, 90], [77, 90]], geographic=True, noise_variance=0, **model
    )
    assert result.mean[0] == result.mean[1]


@pytest.mark.parametrize("count", [1, 2, 50, 3000])
def test_constant_values_give_that_constant(count):
    points = np.random.default_rng(0).random((count, 2))
    result = mf.krige(points, np.full(count, 7.25), at=[[0.5, 0.5], [3, 3]])
    assert_allclose(result.mean, 7.25)
    assert (result.std >= 0).all()


def test_two_thousand_data_are_exact_whatever_the_targets():
    rng = np.random.default_rng(0)
    points, targets = rng.random((2000, 2)), rng.random((30_000, 2))
    values, exact = oracle.draw_and_krige(oracle.matern(0.2, 1.5), points, targets[:300], 0.01)
    covariance = mf.Matern(length=0.2, smoothness=1.5)
    result = mf.krige(points, values, targets, covariance=covariance, noise_variance=0.01)
    oracle.assert_promise(result, exact, tolerance=1e-7, where=slice(300))


@pytest.mark.parametrize("count", [300, 2500])
def test_with_a_trend_the_origin_of_brownian_motion_does_not_matter(count):
    rng = np.random.default_rng(0)
    points, targets = rng.uniform(1, 9, (count, 2)), rng.uniform(0, 10, (100, 2))
    values, exact = oracle.draw_and_krige(oracle.brownian(0.4), points, targets, 0.01)
    steps = np.diff(np.eye(count), axis=0)
    of_steps = steps @ (oracle.brownian(0.4)(points, points) + 0.01 * np.eye(count)) @ steps.T
    deviance = np.diff(values) @ np.linalg.solve(of_steps, np.diff(values))
    deviance += np.linalg.slogdet(2 * np.pi * of_steps)[1]
    model = {"covariance": mf.FractionalBrownian(hurst=0.4), "noise_variance": 0.01}
    result = mf.krige(points + 1e6, values, targets + 1e6, **model)
    oracle.assert_promise(result, exact._replace(log_likelihood=-deviance / 2))


def test_a_smooth_covariance_without_noise_gets_the_least_that_works():
    points = np.linspace(0, 1, 200)
    model = {"covariance": mf.SquaredExponential(length=0.3), "noise_variance": 0}
    result = mf.krige(points, np.sin(4 * points), at=[0.123], **model)
    assert 0 < result.noise_variance < 1e-8
    assert result.mean[0] == pytest.approx(np.sin(0.492), abs=1e-5)


def test_dates_are_days_in_any_order():
    days = np.random.default_rng(0).permutation(400)[:60]
    start, model = np.datetime64("2020-01-01"), {"covariance": mf.Matern(length=30.0)}
    day = np.timedelta64(1, "D")
    dated = mf.krige(
        start + days * day, np.sin(days / 40), [start + 200 * day], noise_variance=0.1, **model
    )
    counted = mf.krige(days, np.sin(days / 40), [200], noise_variance=0.1, **model)
    assert_allclose([dated.mean, dated.std], [counted.mean, counted.std])


def test_time_on_the_sphere_has_its_own_length():
    rng = np.random.default_rng(0)
    points, targets = (rng.uniform([0, -80, 0], [360, 80, 30], (n, 3)) for n in (400, 50))

    def placed(rows):
        return np.column_stack([oracle.chordal(rows[:, :2]) / 4000, rows[:, 2] / 9])

    values, exact = oracle.draw_and_krige(
        oracle.matern(1, 0.5), placed(points), placed(targets), 0.1
    )
    model = {"covariance": mf.Matern(length=(4000, 4000, 9)), "noise_variance": 0.1}
    oracle.assert_promise(mf.krige(points, values, targets, geographic=True, **model), exact, 1e-8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"coords": [[0, 0], [1, 120]], "geographic": True}, "Row 1 .* latitude 120"),
        ({"values": [1, "deep"]}, "Row 1 .* 'deep'"),
        ({"values": [1, np.inf]}, "Row 1 .* infinite"),
        ({"values": [np.nan, np.nan]}, "no data"),
        ({"coords": [[0, 0], [np.nan, 1]]}, "Row 1 .* position"),
        ({"covariates": [1, 2], "at_covariates": [np.nan]}, "Row 0 of the targets.* covariate"),
        ({"noise_variance": -1}, "negative"),
        ({"noise_variance": [0.1, -1]}, "Row 1 .* negative"),
        ({"trend": "cubic"}, "trend must be"),
        ({"at": [[1, 2, 3]]}, "2 coordinates"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    given = {"coords": [[0, 0], [1, 1]], "values": [1, 2], "at": [[0, 1]], "noise_variance": 0.1}
    with pytest.raises(ValueError, match=message):
        mf.krige(**given | changes, covariance=mf.Matern())


def test_a_function_that_is_no_covariance_is_refused():
    def box(a, b):
        return 1.0 * (np.abs(a - b.T) < 3)

    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        mf.krige(np.arange(30.0), np.ones(30), [1.5], covariance=box, noise_variance=0)
