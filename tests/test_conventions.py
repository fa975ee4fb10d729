"""Every row of the manual's table of other programs' parameters."""

import gstools as gs
import numpy as np
import pytest
from numpy import pi, sqrt
from numpy.testing import assert_allclose
from pykrige import OrdinaryKriging
from sklearn.gaussian_process import kernels

import marfield as mf

R = 7.0
POINTS, TARGETS = np.random.default_rng(0).uniform(0, 10, (2, 12, 2))
VALUES = np.sin(POINTS).sum(axis=1)


@pytest.mark.parametrize(
    ("name", "parameters", "ours"),
    [
        ("exponential", {}, mf.Matern(length=R / 3)),
        ("spherical", {}, mf.Spherical(length=R)),
        ("gaussian", {}, mf.SquaredExponential(length=4 * R / (7 * sqrt(2)))),
        ("linear", {"slope": 0.3}, mf.FractionalBrownian(hurst=0.5, variance=0.6)),
        ("power", {"scale": 0.3, "exponent": 1.4}, mf.FractionalBrownian(hurst=0.7, variance=0.6)),
        ("spherical", {}, mf.Spherical(length=(R, R / 2.5), angle=20)),
    ],
)
def test_pykrige(name, parameters, ours):
    turned = (
        {"anisotropy_scaling": 2.5, "anisotropy_angle": 20} if getattr(ours, "angle", 0) else {}
    )
    parameters = (parameters or {"sill": 1.1, "range": R}) | {"nugget": 0.1}
    theirs = OrdinaryKriging(*POINTS.T, VALUES, name, parameters, **turned)
    result = mf.krige(POINTS, VALUES, TARGETS, covariance=ours, noise_variance=0.1)
    assert_allclose([result.mean, result.predictive_std**2], theirs.execute("points", *TARGETS.T))


@pytest.mark.parametrize(
    ("family", "parameters", "ours"),
    [
        (gs.Exponential, {}, mf.Matern(length=R)),
        (gs.Spherical, {}, mf.Spherical(length=R)),
        (gs.Gaussian, {}, mf.SquaredExponential(length=R * sqrt(2 / pi))),
        (gs.Matern, {"nu": 1.2}, mf.Matern(length=R * sqrt(2), smoothness=1.2)),
        (gs.Rational, {"alpha": 2}, mf.RationalQuadratic(length=R / sqrt(2), alpha=2)),
        (gs.Exponential, {"anis": 0.4, "angles": pi / 6}, mf.Matern(length=(R, 0.4 * R), angle=30)),
    ],
)
def test_gstools(family, parameters, ours):
    theirs = family(dim=2, len_scale=R, **parameters)
    assert_allclose(ours([[0, 0]], POINTS)[0], theirs.cov_spatial(POINTS.T), atol=1e-12)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (kernels.Matern(R, nu=1.2), mf.Matern(length=R, smoothness=1.2)),
        (kernels.RBF(R), mf.SquaredExponential(length=R)),
        (kernels.RationalQuadratic(R, alpha=2), mf.RationalQuadratic(length=R, alpha=2)),
        (kernels.ExpSineSquared(R, periodicity=3), mf.Periodic(period=3, width=R)),
    ],
)
def test_scikit_learn(theirs, ours):
    assert_allclose(ours(POINTS[:, :1], TARGETS[:, :1]), theirs(POINTS[:, :1], TARGETS[:, :1]))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (mf.Matern(length=R), 0.489541660),
        (mf.Spherical(length=R), 0.110787172),
        (mf.SquaredExponential(length=R / sqrt(2)), 0.600373041),
        (mf.Matern(length=R * sqrt(2 * 1.2), smoothness=1.2), 0.782992708),
        (mf.Matern(length=R / sqrt(2), smoothness=1.2), 0.457449766),
        (mf.Matern(length=(R, 0.4 * R), angle=90 - 70), 0.318322575),
    ],
    ids=["Exp", "Sph", "Gau", "Mat kappa=1.2", "Ste kappa=1.2", "Exp anis=c(70, 0.4)"],
)
def test_gstat(ours, theirs):
    """From gstat 2.1.6: ``variogramLine(vgm(1, model, 7), covariance=TRUE)`` at the lag (3, 4)."""
    assert ours([[0, 0]], [[3, 4]])[0, 0] == pytest.approx(theirs, abs=1e-9)
