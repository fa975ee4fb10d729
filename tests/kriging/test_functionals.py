"""Weighted sums of the field, as data and as targets, against dense algebra."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import marfield as mf
from marfield.kriging.model import FieldModel
from marfield.kriging.predict import leave_one_out, predict
from marfield.kriging.problem import Problem
from marfield.solvers import routes

SHAPE = (60, 66)
ROUGH = mf.Matern(length=15.0), oracle.matern(15.0, 0.5)
SMOOTH = mf.Matern(length=9.0, smoothness=1.5), oracle.matern(9.0, 1.5)
SPHERICAL = mf.Spherical(length=25.0), oracle.spherical(25.0)


def block_means(points, side, shift=0):
    _, block = np.unique((points + shift) // side, axis=0, return_inverse=True)
    members = sparse.csr_array((np.ones(block.size), (block, np.arange(block.size))))
    return (members / members.sum(axis=1)[:, None]).tocsr()


def fused(kernel, on_lattice, seen_share, side, sum_noise):
    """Return a problem with a linear trend, its noise, and the exact answer."""
    rng = np.random.default_rng(1)
    points = oracle.cells(SHAPE)
    if on_lattice:
        problem = Problem.on_grid(mf.Grid.of_shape(SHAPE), np.zeros(SHAPE))
    else:
        points = points + rng.uniform(0, 1, points.shape)
        problem = Problem.at_points(points, np.zeros(len(points)), points, False)
        points = problem.sites.points
    size = len(points)
    seen = np.flatnonzero(~oracle.clouds(SHAPE, 0.4).ravel() & (rng.random(size) < seen_share))
    measured = block_means(points, side)
    contrast = block_means(points, 33)
    wanted = sparse.vstack(
        [block_means(points, 7, 2), 5 * block_means(points, 99), contrast[[0]] - contrast[[1]]]
    ).tocsr()
    identity = sparse.eye_array(size, format="csr")
    rows = sparse.vstack([identity[seen], measured, identity, wanted]).tocsr()
    joint = rows @ (rows @ kernel(points, points)).T
    count = seen.size + measured.shape[0]
    data, targets = np.split(np.arange(rows.shape[0])[:, None], [count])
    noise = np.append(np.full(seen.size, 0.02), np.full(measured.shape[0], sum_noise))
    basis = rows @ np.column_stack([np.ones(size), points])

    def lookup(a, b):
        return joint[np.ix_(a[:, 0], b[:, 0])]

    values = oracle.draw(lookup, data, noise) + basis[:count] @ [40, 0.1, -0.05]
    exact = oracle.krige(lookup, data, values, targets, noise, basis[:count], basis[count:])
    problem = replace(
        problem,
        datum_site=seen,
        values=values,
        covariates=np.empty((count, 0)),
        rows=np.arange(count),
        target_site=np.arange(size),
        target_covariates=np.empty((len(targets), 0)),
        functionals=measured,
        target_functionals=wanted,
    )
    return problem, noise, exact


@pytest.mark.parametrize("seen_share", [0.0, 0.2])
def test_few_data_are_exact(seen_share):
    problem, noise, exact = fused(ROUGH[1], True, seen_share, 10, 0.01)
    result = predict(problem, FieldModel(ROUGH[0], noise, "linear"))
    assert_allclose(result.mean, exact.mean, atol=1e-8)
    assert_allclose(result.std, exact.std, rtol=1e-7)
    assert_allclose(result.log_likelihood, exact.log_likelihood, rtol=1e-9)


@pytest.mark.parametrize(
    ("covariances", "on_lattice", "seen_share", "side", "sum_noise"),
    [
        (ROUGH, True, 1.0, 12, 0.0),
        (ROUGH, True, 0.0, 3, 1e-3),
        (ROUGH, False, 0.5, 8, 1e-3),
        (SMOOTH, True, 1.0, 5, 1e-4),
        (SMOOTH, False, 0.0, 4, 0.0),
        (SPHERICAL, True, 1.0, 10, 1e-3),
    ],
)
def test_a_tree_keeps_the_promise(
    monkeypatch, covariances, on_lattice, seen_share, side, sum_noise
):
    monkeypatch.setattr(routes, "_MOST_DENSE_DATA", 0)
    problem, noise, exact = fused(covariances[1], on_lattice, seen_share, side, sum_noise)
    result = predict(problem, FieldModel(covariances[0], noise, "linear"))
    for part in (slice(len(problem.sites)), slice(len(problem.sites), None)):
        held = exact._replace(mean=exact.mean[part], std=exact.std[part])
        oracle.assert_promise(result, held, where=part)


def test_samples_have_the_moments_and_honour_noise_free_sums():
    problem, noise, exact = fused(ROUGH[1], True, 0.1, 12, 0.0)
    samples = predict(problem, FieldModel(ROUGH[0], noise, "linear")).sample(500, rng=0)
    at_sites, of_sums = np.split(samples.T, [len(problem.sites)])
    assert_allclose(problem.target_functionals @ at_sites, of_sums, atol=1e-8)
    sums = problem.values[problem.datum_site.size :, None]
    assert np.abs(problem.functionals @ at_sites - sums).max() < 1e-4
    # Five standard errors, and the tree's own. The data fix the grand total.
    assert (np.abs(samples.mean(axis=0) - exact.mean) < 0.3 * exact.std + 1e-4).all()
    assert_allclose(samples.std(axis=0), exact.std, rtol=0.2, atol=1e-4)


@pytest.mark.parametrize(("count", "dimension"), [(200, 2), (2600, 2), (2600, 1)])
@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_leave_one_out(monkeypatch, count, dimension, noise):
    monkeypatch.setattr(routes, "_MOST_DENSE_DATA", 2000)
    points = np.random.default_rng(0).uniform(0, 60 ** (2 / dimension), (count, dimension))
    values = oracle.draw(ROUGH[1], points, noise) + 7
    bordered = np.ones((count + 1, count + 1))
    bordered[:-1, :-1], bordered[-1, -1] = ROUGH[1](points, points) + noise * np.eye(count), 0
    inverse = np.linalg.inv(bordered)[:-1, :-1]
    exact_std = inverse.diagonal() ** -0.5

    problem = Problem.at_points(points, values, points[:1], False)
    error, std = leave_one_out(problem, FieldModel(ROUGH[0], noise, "constant"))
    apart = (error - inverse @ values * exact_std**2) / exact_std
    is_exact = count < 2000 or dimension == 1
    assert np.sqrt(np.mean(apart**2)) < (1e-3 if is_exact else 0.05)
    assert np.sqrt(np.mean((std / exact_std - 1) ** 2)) < (1e-3 if is_exact else 0.01)
