import numpy as np
import pandas as pd
import pytest
from learn_oracle import conditional
from numpy.testing import assert_allclose
from scipy import sparse

import marfield as mf
from marfield.learn.moments import Moments
from marfield.learn.sim_fit import Scales

HIERARCHY = np.arange(12)[:, None] // [3, 6]


@pytest.fixture(scope="module")
def samples():
    """Nested groups, and a pair of columns across them that no tree explains."""
    rng = np.random.default_rng(0)
    levels = [np.zeros(12, int), *HIERARCHY.T, np.arange(12)]
    values = sum(rng.normal(size=(1000, 12))[:, level] for level in levels)
    values[:, [0, 11]] += 1.5 * rng.normal(size=(1000, 1))
    return values * np.arange(1, 13) + 10


@pytest.fixture(scope="module")
def model(samples):
    return mf.learn.sim(samples, hierarchy=HIERARCHY, gamma=0.15)


@pytest.mark.parametrize(("gamma", "edges", "divergence"), [(0.15, 326, 11.6), (0.2, 102, 14.3)])
def test_stocks_have_the_reference_fits(stocks, industries, gamma, edges, divergence):
    C = stocks.corr()
    fit = mf.learn.sim(covariance=C, hierarchy=industries[::-1], gamma=gamma)
    assert fit.hidden_count == 1 + 6 + 26 and len(fit.in_scale_edges) == edges
    assert fit.tree.divergence(C) == pytest.approx(17.25, abs=0.005)
    assert fit.divergence(C) == pytest.approx(divergence, abs=0.05)
    strong = [set(edge) for edge in fit.in_scale_edges if edge[0] in stocks][:10]
    assert all(pair in strong for pair in ({"SLB", "BHI"}, {"WY", "IP"}, {"T", "VZ"}))
    assert ("SLB", "industry 13") in fit.edges


def test_selection_without_a_penalty_reproduces_the_covariance(samples, model):
    scales = Scales(Moments.given(samples, None, None), model.parent, None)
    covariance = np.linalg.inv(scales.links + np.linalg.inv(scales.selected(0.0)))
    assert_allclose(covariance[:12, :12], np.corrcoef(samples.T), atol=1e-9)


def test_the_refit_is_a_minimum_over_its_pattern(samples):
    model = mf.learn.sim(samples, hierarchy=HIERARCHY, gamma=0.15, tolerance=1e-10)
    C, Sc = np.corrcoef(samples.T), model.conditional_covariance.toarray()

    def misfit(Sc):
        fitted = np.linalg.inv(model.links.toarray() + np.linalg.inv(Sc))[:12, :12]
        barrier = -1e-3 * np.linalg.slogdet(Sc[12:, 12:])[1]
        return np.trace(np.linalg.solve(fitted, C)) + np.linalg.slogdet(fitted)[1] + barrier

    for i, j in np.argwhere(np.triu(Sc)):
        step = np.zeros_like(Sc)
        step[i, j] = step[j, i] = 1e-5
        assert abs(misfit(Sc + step) - misfit(Sc - step)) / 2e-5 < 1e-3
    assert model.in_scale_edges[0] == (0, 11)


def test_learns_the_hierarchy_and_the_penalty(samples):
    fit = mf.learn.sim(samples[:500], groups=[2, 4], folds=3)
    assert all(len(set(fit.parent[:12][HIERARCHY[:, 0] == k])) == 1 for k in (1, 2))
    assert fit.gamma == fit.validation.set_index("gamma")["score"].idxmax()
    assert fit.log_likelihood(samples[500:]) > fit.tree.log_likelihood(samples[500:])


def test_fewer_samples_than_columns_and_gaps(samples):
    few = samples[:10].copy()
    few[0, 3] = few[4, 7] = np.nan
    assert np.isfinite(mf.learn.sim(few, gamma=0.3).log_likelihood(samples))


def test_multipole_inference_matches_dense_algebra(samples, model):
    values, noise = samples[0].copy(), np.linspace(0.5, 20, 12)
    values[[2, 5, 11]] = np.nan
    P = model.covariance()
    mean, covariance = conditional(
        np.tile(model.mean, 2),
        np.block([[P, P], [P, P + np.diag(noise)]]),
        np.r_[[np.nan] * 12, values],
    )
    found = model.multipole(values, noise)
    assert_allclose(found.mean, mean[:12], atol=1e-7)
    assert_allclose(found.std**2, covariance.diagonal()[:12], rtol=1e-8)
    assert found.residuals[-1] <= 1e-10 and found.iterations < 40
    assert_allclose(model.multipole(np.full(12, np.nan), 1.0).mean, model.mean)
    with pytest.raises(mf.ConvergenceError, match="Multipole"):
        model.multipole(values, noise, max_iterations=2)
    with pytest.raises(ValueError, match="positive noise_variance"):
        model.multipole(values, 0.0)


def test_multipole_inference_needs_no_dense_matrix():
    size = 100_000
    parent = np.r_[size + np.arange(size) // 4, [size + size // 4] * (size // 4), -1]
    band = np.r_[np.full(size - 1, 0.05), np.zeros(size // 4 + 1)]
    diagonal = np.r_[np.full(size, 0.5), np.full(size // 4, 0.2), 1 / size]
    Sc = sparse.diags_array([band, diagonal, band], offsets=[-1, 0, 1], format="csr")
    model = mf.learn.SimModel(
        columns=tuple(range(size)),
        mean=np.zeros(size),
        scale=np.ones(size),
        parent=parent,
        correlation=0.5 * (parent >= 0),
        conditional_covariance=Sc,
    )
    values = np.random.default_rng(0).normal(size=size)
    found = model.multipole(values, 1.0)
    x, misfit = np.r_[found.mean, found.hidden_mean], np.zeros(parent.size)
    misfit[:size] = values - found.mean
    assert_allclose(Sc @ (misfit - model.links @ x), x, atol=1e-7)


def test_a_hierarchy_is_matched_by_name_and_checked(samples, model):
    names = list("abcdefghijkl")
    table = pd.DataFrame(samples, columns=names)
    groups = {
        name: (f"big {b}", f"small {a}") for name, (a, b) in zip(names, HIERARCHY, strict=True)
    }
    fit = mf.learn.sim(table, hierarchy=dict(reversed(groups.items())), gamma=0.15)
    assert_allclose(fit.covariance(), model.covariance())
    with pytest.raises(ValueError, match="no group for column 'c'"):
        mf.learn.sim(table, hierarchy={k: v for k, v in groups.items() if k != "c"}, gamma=0.2)
    with pytest.raises(ValueError, match="not nested: group 'small 0'"):
        mf.learn.sim(table, hierarchy=groups | {"a": ("big 1", "small 0")}, gamma=0.2)
    with pytest.raises(ValueError, match="11 rows, for 12 columns"):
        mf.learn.sim(table, hierarchy=HIERARCHY[1:], gamma=0.2)


def test_an_unconverged_refit_raises(samples):
    with pytest.raises(mf.ConvergenceError, match="max_iterations"):
        mf.learn.sim(samples, hierarchy=HIERARCHY, gamma=0.15, max_iterations=2)
