import numpy as np
import pytest
from numpy.testing import assert_allclose

import marfield as mf

COVARIANCE = mf.Matern(length=12.0, smoothness=0.5)


def problem(shape, share=0.3, noise=0.1):
    rng = np.random.default_rng(0)
    P = COVARIANCE(np.indices(shape).reshape(len(shape), -1).T)
    data = np.linalg.cholesky(P + noise * np.eye(len(P))) @ rng.standard_normal(len(P))
    seen = rng.random(len(P)) < share
    gain = np.linalg.solve(P[np.ix_(seen, seen)] + noise * np.eye(seen.sum()), P[seen]).T
    gappy = np.where(seen, data, np.nan).reshape(shape)
    return P, gappy, (gain @ data[seen]).reshape(shape), P - gain @ P[seen]


@pytest.mark.parametrize("shape", [1, 2, 3, 17, 64, 1000, (5, 1), (13, 40)])
@pytest.mark.parametrize("redundancy", [1, 2, 5])
def test_averaging_undoes_copying(shape, redundancy):
    overlap = mf.Overlap(shape, redundancy)
    assert_allclose((overlap.H @ overlap.G).toarray(), np.eye(np.prod(shape)), atol=1e-12)
    assert overlap.H.data.min() > 0


@pytest.mark.parametrize("shape", [(23,), (6, 7)])
def test_the_exact_lifted_covariance_gives_the_exact_answer(shape):
    P, data, mean, covariance = problem(shape)
    overlap = mf.Overlap(shape)
    for model in (overlap.realize(P), overlap.realize(COVARIANCE, max_state_dim=49)):
        posterior = overlap.condition(model, data, 0.1)
        assert_allclose(posterior.mean, mean, atol=1e-9)
        assert_allclose(posterior.covariance(), covariance, atol=1e-9)
        assert_allclose(posterior.std.ravel() ** 2, covariance.diagonal(), atol=1e-9)


def test_lattices_keep_variances_whether_or_not_gains_are_shared():
    overlap = mf.Overlap((11, 6))
    shared = overlap.realize(COVARIANCE, max_state_dim=9).covariance()
    apart = overlap.realize(mf.Custom(COVARIANCE), max_state_dim=9).covariance()
    assert_allclose(shared, apart, atol=1e-10)
    assert_allclose(shared.diagonal(), 1.0)
    growing = mf.FractionalBrownian(hurst=0.4)
    cells = np.indices((11, 6)).reshape(2, -1).T[overlap.cell]
    variances = overlap.realize(growing).covariance().diagonal()
    assert_allclose(variances, growing.diagonal(cells), atol=1e-10)


def test_overlap_and_averaging_come_nearer_the_exact_answer_than_one_tree():
    _, data, mean, _ = problem((32, 32))
    prior, overlap = mf.fit_fractal(data, noise_variance=0.1).prior, mf.Overlap((32, 32))
    single = mf.condition(prior((32, 32)), mf.Observations(data, 0.1)).mean.reshape(32, 32)
    overlapped = overlap.condition(overlap.realize(prior), data, 0.1)
    lattices = overlap.condition(overlap.realize(COVARIANCE), data, 0.1)
    for result in (overlapped, lattices, mf.average_shifts(prior, data, 0.1)):
        assert np.linalg.norm(result.mean - mean) < 0.8 * np.linalg.norm(single - mean)
    some = np.arange(0, 1024, 37)
    bound = overlapped.std.ravel()[some] ** 2
    assert (overlapped.covariance(some).diagonal() <= bound + 1e-12).all()
    assert overlapped.sample(2, rng=0).shape == (2, 32, 32)


def test_averaging_exact_trees_changes_nothing():
    _, data, mean, covariance = problem((45,))
    result = mf.average_shifts(lambda s: mf.midpoint_model(COVARIANCE, np.arange(*s)), data, 0.1)
    assert_allclose(result.mean, mean, atol=1e-9)
    assert_allclose(result.std**2, covariance.diagonal(), atol=1e-9)


def test_bad_input():
    with pytest.raises(ValueError, match="map a shape"):
        mf.average_shifts(COVARIANCE, np.ones(8), 0.1)
    overlap = mf.Overlap((4, 4))
    with pytest.raises(ValueError, match=r"shape \(4, 4\)"):
        overlap.condition(overlap.realize(mf.Fractal()), np.ones(16), 0.1)
    with pytest.raises(MemoryError):
        mf.Overlap((10**7, 10**7))
