"""Covariances against scikit-learn and against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels

import marfield as mf
from marfield.covariance.fractional import with_same_increments
from marfield.covariance.pairs import Triangles

PEERS = [
    *[
        (mf.Matern(length=0.3, smoothness=nu), kernels.Matern(0.3, nu=nu))
        for nu in (0.2, 0.5, 1.0, 1.5, 2.5, 3.7, 12.0)
    ],
    (mf.Matern(length=(0.3, 2.0), smoothness=1.5), kernels.Matern([0.3, 2.0], nu=1.5)),
    (mf.SquaredExponential(variance=3, length=0.2), 3 * kernels.RBF(0.2)),
    (mf.RationalQuadratic(length=0.2, alpha=0.7), kernels.RationalQuadratic(0.2, 0.7)),
    (
        np.float64(2) * (mf.Matern() + mf.SquaredExponential()) * mf.Matern(length=3),
        2 * (kernels.Matern(nu=0.5) + kernels.RBF()) * kernels.Matern(3, nu=0.5),
    ),
    (mf.Custom(kernels.DotProduct()) * 2, 2 * kernels.DotProduct()),
]


@pytest.mark.parametrize("count", [10, 150], ids=["direct", "tabulated"])
@pytest.mark.parametrize(("ours", "theirs"), PEERS, ids=repr)
def test_matches_scikit_learn(ours, theirs, count):
    points = np.random.default_rng(0).random((count, 2))
    points[1] = points[0] + 1e-7
    expected = theirs(points)
    assert_allclose(ours(points), expected, rtol=0, atol=2e-12)
    assert_allclose(ours.diagonal(points), expected.diagonal(), atol=1e-13)
    packed = ours.evaluate(Triangles(points, np.array([0, 3, count])))
    groups = [expected[:3, :3], expected[3:, 3:]]
    assert_allclose(packed, np.hstack([g[np.triu_indices(len(g))] for g in groups]), atol=2e-12)


def test_very_smooth_matern_tends_to_the_squared_exponential():
    h = np.linspace(0, 6, 50)
    assert_allclose(mf.Matern(smoothness=1000).at_distance(h), np.exp(-(h**2) / 2), atol=3e-4)


def test_the_angle_turns_the_first_length_towards_the_second_axis():
    covariance = mf.Matern(length=(10, 2), angle=30)
    along, across = np.array([[3**0.5, 1], [-1, 3**0.5]]) / 2
    assert_allclose(covariance([[0, 0]], [10 * along, 2 * across]), np.exp(-1))


def test_formulas():
    t = np.random.default_rng(1).uniform(0, 9, (120, 1))
    h = cdist(t, t)
    r = np.minimum(h / 4, 1)
    for covariance, expected in [
        (mf.Spherical(variance=2, length=4), 2 * (1 - 1.5 * r + 0.5 * r**3)),
        (mf.DampedSinusoid(length=4, period=3), np.exp(-h / 4) * np.cos(2 * np.pi * h / 3)),
        (mf.Periodic(period=2, width=0.7), kernels.ExpSineSquared(0.7, 2)(t)),
        (mf.FractionalBrownian(hurst=0.3, variance=2), t**0.6 + t.T**0.6 - h**0.6),
        (mf.FractionalNoise(hurst=0.8), ((h + 1) ** 1.6 - 2 * h**1.6 + abs(h - 1) ** 1.6) / 2),
    ]:
        assert_allclose(covariance(t), expected, atol=1e-13)


@pytest.mark.parametrize("d", [-0.3, 0.0, 0.4])
def test_differenced_noise_obeys_its_recurrence(d):
    k = np.arange(1, 500)
    expected = np.cumprod([1, *((k - 1 + d) / (k - d))])
    assert_allclose(mf.DifferencedNoise(hurst=d + 0.5).at_distance(np.arange(500)), expected, 1e-10)


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("hurst", [0.05, 0.5, 0.98])
def test_the_stationary_stand_in_for_brownian_motion(hurst, dimension):
    points = np.random.default_rng(2).random((150, dimension)) * 40
    brownian = mf.FractionalBrownian(hurst=hurst, variance=3)
    matrix = with_same_increments(brownian, 40 * dimension**0.5, dimension)(points)
    assert np.linalg.eigvalsh(matrix).min() > 0
    increments = np.diff(np.eye(150), axis=0)
    assert_allclose(
        increments @ matrix @ increments.T, increments @ brownian(points) @ increments.T, atol=1e-8
    )


def test_covariances_are_values():
    assert mf.Matern(length=[1, 2]) == mf.Matern(length=(1.0, 2.0))
    assert len({mf.Matern() + mf.Spherical(), mf.Matern() + mf.Spherical()}) == 1
    assert mf.Matern() + mf.Spherical() != mf.Matern() * mf.Spherical()
    assert repr(2 * mf.Matern()) == "Matern(variance=2, length=1, smoothness=0.5)"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mf.Matern(variance=-1), "variance must be positive"),
        (lambda: mf.Matern(length=(1, np.nan)), "length must be positive"),
        (lambda: mf.FractionalNoise(hurst=1), "hurst must lie between"),
        (lambda: -2 * mf.Matern(), "factor must be positive"),
        (lambda: mf.Matern(length=(1, 2))(np.zeros((2, 3))), "2 entries, for 3"),
        (lambda: mf.DampedSinusoid(period=1)(np.zeros((2, 2))), "at least 6.28"),
        (lambda: mf.FractionalNoise(hurst=0.7)(np.zeros((2, 2))), "series only"),
        (lambda: mf.DifferencedNoise(hurst=0.3)([0, 0.5]), "whole steps"),
        (lambda: mf.Custom(lambda a, b: a)(np.zeros((3, 2))), "matrix of shape"),
    ],
)
def test_bad_covariances_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
