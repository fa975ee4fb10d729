import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learn_oracle import optimality_errors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import graphical_lasso

import marfield as mf
from marfield.gallery.sparse_low_rank import cycle_with_factors


def factor_samples(rows, size, noise, seed):
    rng = np.random.default_rng(seed)
    walks = rng.normal(size=(rows, size)).cumsum(axis=1) / np.sqrt(size)
    common = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, size))
    return common + noise * (walks + rng.normal(size=(rows, size)))


@settings(max_examples=120)
@given(
    rows=st.sampled_from([5, 20, 300]),
    size=st.integers(2, 40),
    noise=st.sampled_from([0.1, 1.0, 5.0]),
    alpha=st.sampled_from([0.005, 0.03, 0.1, 0.3, 2.0]),
    beta=st.sampled_from([0.03, 0.2, 1.0, 3.0, np.inf]),
    seed=st.integers(0, 2**32 - 1),
)
def test_optimality_conditions_hold(rows, size, noise, alpha, beta, seed):
    C = np.corrcoef(factor_samples(rows, size, noise, seed).T)
    fit = mf.learn.sparse_low_rank(C, alpha=alpha, beta=beta)
    S, L = fit.sparse, fit.low_rank
    assert optimality_errors(C, S, L, alpha, beta).max() <= 1e-4
    assert_array_equal(S, S.T)
    objective = (
        np.vdot(C, S - L) - np.linalg.slogdet(S - L)[1] + alpha * np.abs(np.triu(S, 1)).sum() * 2
    )
    assert fit.objective == pytest.approx(objective + (beta * np.trace(L) if fit.rank else 0))


@pytest.mark.parametrize("beta", [0.5, 3.0])  # Many possible factors, and few.
def test_optimality_conditions_hold_for_many_columns(beta):
    C = np.corrcoef(factor_samples(600, 210, 2.0, 0).T)
    fit = mf.learn.sparse_low_rank(C, alpha=0.1, beta=beta)
    assert fit.rank and optimality_errors(C, fit.sparse, fit.low_rank, 0.1, beta).max() <= 1e-4


def test_stocks_have_the_reference_rank_and_edges(stocks):
    C = stocks.corr()
    fit = mf.learn.sparse_low_rank(C, alpha=0.15, beta=2)
    assert (fit.rank, np.linalg.matrix_rank(fit.low_rank), len(fit.edges)) == (3, 3, 206)
    assert np.count_nonzero(fit.sparse) == 84 + 2 * 206 and {"SLB", "BHI"} in map(set, fit.edges)
    assert optimality_errors(C.to_numpy(), fit.sparse, fit.low_rank, 0.15, 2).max() <= 1e-4
    assert_allclose(
        mf.learn.sparse_low_rank(stocks, alpha=0.15, beta=2).sparse, fit.sparse, atol=1e-9
    )


def test_graphical_lasso_matches_scikit_learn_on_the_stocks(stocks):
    C = stocks.corr().to_numpy()
    expected = graphical_lasso(C, 0.15, tol=1e-11, enet_tol=1e-13, max_iter=1000)[1]
    fit = mf.learn.graphical_lasso(C, alpha=0.15, tolerance=1e-10)
    assert_allclose(fit.sparse, expected, rtol=0, atol=1e-7)
    assert fit.rank == 0 and not fit.low_rank.any()


@pytest.mark.parametrize("beta", [np.inf, 1.5])
def test_a_covariance_is_penalised_in_its_own_units(beta):
    C = np.cov((factor_samples(100, 12, 1.0, 0) * np.linspace(0.5, 3, 12)).T)
    fit = mf.learn.sparse_low_rank(C, alpha=0.4, beta=beta, tolerance=1e-9)
    assert optimality_errors(C, fit.sparse, fit.low_rank, 0.4, beta).max() < 1e-7
    assert_allclose(fit.precision, fit.sparse - fit.low_rank, atol=1e-12)


def test_no_penalty_inverts_and_needs_enough_samples():
    samples = factor_samples(50, 8, 1.0, 0)
    assert_allclose(
        mf.learn.graphical_lasso(samples, alpha=0).covariance(), np.cov(samples.T, ddof=0)
    )
    with pytest.raises(np.linalg.LinAlgError, match="positive alpha"):
        mf.learn.graphical_lasso(samples[:6], alpha=0)


def test_independent_columns_stay_independent():
    assert_allclose(mf.learn.sparse_low_rank(np.eye(5), alpha=0.1, beta=0.1).precision, np.eye(5))


def test_finds_a_cycle_under_two_factors():
    rng = np.random.default_rng(0)
    samples = rng.multivariate_normal(np.zeros(36), cycle_with_factors(36, 2, rng), 20_000)
    fit = mf.learn.sparse_low_rank(samples, alpha=0.08, beta=0.4)
    strongest = fit.edge_table().nlargest(36, "weight").sort_index().to_numpy()[:, :2]
    assert strongest.tolist() == sorted([[k, k + 1] for k in range(35)] + [[0, 35]])
    assert (
        fit.rank == 2
        and len(fit.edges) < len(mf.learn.graphical_lasso(samples, alpha=0.08).edges) / 4
    )


def test_cross_validation_comes_close_to_the_best_penalties():
    samples = factor_samples(4060, 20, 1.0, 1)
    training, new = samples[:60].copy(), samples[60:]
    training[np.random.default_rng(0).random(training.shape) < 0.05] = np.nan
    fit = mf.learn.sparse_low_rank(training)
    grid = [
        mf.learn.sparse_low_rank(training, alpha=alpha, beta=beta).log_densities(new).mean()
        for alpha in np.geomspace(0.01, 0.5, 6)
        for beta in np.geomspace(0.05, 5, 6)
    ]
    assert fit.log_densities(new).mean() > max(grid) - 0.05 * np.ptp(grid)
    best = fit.validation.loc[fit.validation["score"].idxmax()]
    assert (best["alpha"], best["beta"]) == (fit.alpha, fit.beta)
    assert mf.learn.sparse_low_rank(training, workers=1).alpha == fit.alpha
    assert mf.learn.sparse_low_rank(training, alpha=0.123).alpha == 0.123


def test_cross_validation_needs_samples():
    with pytest.raises(ValueError, match="beta by cross-validation needs the samples"):
        mf.learn.sparse_low_rank(np.eye(3), alpha=0.1)


@pytest.mark.parametrize("beta", [0.5, np.inf])
def test_an_unconverged_fit_raises(beta):
    with pytest.raises(mf.ConvergenceError, match="max_iterations"):
        mf.learn.sparse_low_rank(
            factor_samples(50, 20, 1, 0), alpha=0.05, beta=beta, max_iterations=1
        )


def test_a_covariance_that_settles_in_one_sweep_still_gives_its_precision():
    # With few edges the sweeps stop changing at once, before the regressions have caught up.
    for seed in range(300):
        C = np.corrcoef(factor_samples(40, 4, 1.0, seed).T)
        alpha = 0.9 * np.abs(C - np.eye(4)).max()
        fit = mf.learn.graphical_lasso(C, alpha=alpha, tolerance=1e-7)
        assert optimality_errors(C, fit.sparse, fit.low_rank, alpha, np.inf).max() <= 1e-7
