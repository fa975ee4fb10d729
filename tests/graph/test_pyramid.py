"""Pyramids: their prior, fit, multigrid and local updates."""

import itertools

import numpy as np
import pytest
from graph_models import assert_exact
from numpy.testing import assert_allclose
from scipy import linalg
from scipy.sparse.linalg import spsolve
from scipy.stats import multivariate_normal

import marfield as mf


def test_the_penalty_is_as_defined():
    model = mf.pyramid((5, 3), phi=2.0)
    assert model.scales == [(1, 1), (2, 1), (3, 2), (5, 3)]
    x = np.random.default_rng(0).standard_normal(model.size)
    penalty = 0.0
    for scale in 1, 2, 3:
        alpha, fine, coarse = (
            2 * 4.0 ** (scale - 3),
            model.image(x, scale),
            model.image(x, scale - 1),
        )
        penalty += alpha * sum((np.diff(fine, axis=axis) ** 2).sum() for axis in (0, 1))
        for i, j in np.ndindex(fine.shape):
            penalty += alpha / 2 * (fine[i, j] - coarse[i // 2, j // 2]) ** 2
    assert_allclose(x @ model.J @ x, penalty, rtol=1e-12)
    given = mf.pyramid((5, 3), alpha=[1 / 8, 1 / 2, 2], beta=[1 / 16, 1 / 4, 1])
    assert (given.J != model.J).nnz == 0
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        mf.solve(model)


@pytest.mark.parametrize("shape", [(1, 1), (100,), (19, 22), (5, 7, 6)])
def test_any_shape_is_solved_exactly(shape):
    model = mf.pyramid(shape).observe(np.random.default_rng(0).standard_normal(shape))
    assert_exact(mf.solve(model), model.J, model.h)
    for variant in "cg", "multipole":
        assert_allclose(
            mf.solve(model, "multigrid", variant=variant).mean, mf.solve(model).mean, atol=1e-7
        )


@pytest.fixture(scope="module")
def surveyed():
    rng = np.random.default_rng(0)
    raster = np.where(rng.random((128, 128)) < 0.1, rng.standard_normal((128, 128)), np.nan)
    return mf.pyramid((128, 128)).observe(raster)


def test_multigrid_takes_the_expected_steps(surveyed):
    exact = spsolve(surveyed.J.tocsc(), surveyed.h)
    for variant, steps in ("multipole", 325), ("cg", 100):
        solution = mf.solve(surveyed, "multigrid", variant=variant, tolerance=1e-8)
        assert 0.6 < solution.iterations / steps < 1.4
        assert_allclose(solution.mean, exact, atol=1e-5)


def test_local_updates_make_most_of_the_change_and_report_the_rest(surveyed):
    rng, before = np.random.default_rng(1), mf.solve(surveyed)
    at = tuple(50 + index for index in np.divmod(rng.choice(289, 100, replace=False), 17))
    values, running = 3 + rng.standard_normal(100), mf.Reestimator(before)
    update = running.add(values, at)
    model = surveyed.observe(values, at)
    after = spsolve(model.J.tocsc(), model.h)
    assert np.linalg.norm(running.mean - after) < 0.15 * np.linalg.norm(before.mean - after)
    assert set(np.flatnonzero(running.mean != before.mean)) <= set(update.changed)
    assert update.changed.size <= 10_000 and update.residuals.size == 11
    first, last = (
        np.linalg.norm((model.h - model.J @ x) / np.sqrt(model.J.diagonal()))
        for x in (before.mean, running.mean)
    )
    assert_allclose(update.residual_left, last / first, rtol=1e-6)
    assert abs(running.model().J - model.J).max() == 0


def test_updates_accumulate_and_can_be_run_to_the_end():
    running = mf.Reestimator(mf.solve(mf.membrane((20, 20), ridge=0.5)))
    assert running.add([np.nan], [3]).residual_left == 0
    running.add([1.0, 2.0, 4.0], [7, 7, 300], noise_variance=[1, 2, 3], steps=1, block_size=5)
    running.add([-1.0], [8], steps=0)
    with pytest.raises(mf.ConvergenceError, match="larger blocks"):
        running.refine(1e-10, block_size=5, max_iterations=3)
    assert running.refine(1e-10, block_size=100).residual_left <= 1e-10
    model = running.model()
    assert_allclose(running.mean, np.linalg.solve(model.J.toarray(), model.h), atol=1e-9)
    with pytest.raises(ValueError, match="single variable"):
        running.add([1.0], np.ones((1, 400)))


@pytest.mark.parametrize(
    "options", [{}, {"noise_variance": 0.2}, {"coupling": None, "decay": None}]
)
def test_the_fit_maximises_the_dense_likelihood(options):
    rng = np.random.default_rng(0)
    prior = mf.pyramid((14, 12), phi=0.5)
    raster = prior.image(mf.solve(prior.sum_to_zero()).sample(1, rng)[0])
    raster = raster + 100 + 0.4 * rng.standard_normal(raster.shape)
    raster[rng.random(raster.shape) < 0.2] = np.nan
    seen = np.flatnonzero(np.isfinite(raster))
    contrasts, nodes = linalg.null_space(np.ones((1, seen.size))), seen + prior.size - raster.size

    def likelihood(phi, coupling, decay, noise):
        J = mf.pyramid(raster.shape, phi, coupling=coupling, decay=decay).J.toarray()
        covariance = np.linalg.inv(J + 1e-3)[np.ix_(nodes, nodes)] + noise * np.eye(seen.size)
        density = multivariate_normal(cov=contrasts.T @ covariance @ contrasts)
        return density.logpdf(raster.ravel()[seen] @ contrasts)

    fit = mf.fit_pyramid(raster, **options)
    best = np.array([fit.phi, fit.coupling, fit.decay, fit.noise_variance])
    assert_allclose(fit.log_likelihood, likelihood(*best), rtol=1e-8)
    free = [
        0,
        *([1, 2] if "decay" in options else []),
        *([] if "noise_variance" in options else [3]),
    ]
    for index, factor in itertools.product(free, (0.9, 1.1)):
        assert likelihood(*(best * factor ** (np.arange(4) == index))) < fit.log_likelihood + 1e-3
    assert np.nanmean(np.abs(fit.model.image(mf.solve(fit.model).mean) - raster)) < 0.5
