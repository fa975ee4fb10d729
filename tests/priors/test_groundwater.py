import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import marfield as mf


def channel(shape):
    head = np.full(shape, np.nan)
    head[:, 0], head[:, -1] = 1.0, 0.0
    return head


def differences(function, f, step=1e-5):
    nudges = step * np.eye(f.size).reshape(-1, *f.shape)
    return np.array([(function(f + d) - function(f - d)) / (2 * step) for d in nudges]).T


def test_layers_in_series_give_the_textbook_heads_and_time():
    f = np.tile(np.linspace(-1, 2, 9) ** 2, (4, 1))
    resistance = np.exp(-(f[0, 1:] + f[0, :-1]) / 2)
    flow = mf.Aquifer(channel((4, 9)), spacing=10.0, porosity=0.25).flow(f)
    assert_allclose(flow.head[2, 1:], 1 - resistance.cumsum() / resistance.sum(), atol=1e-12)
    speed = 1 / resistance.sum() / 10.0 / 0.25
    line = flow.streamline((2, 1))
    assert_allclose(line.time, 65.0 / speed)
    assert_allclose(line.path[[0, -1]], [[2, 1], [2, 7.5]], atol=1e-9)


@pytest.mark.parametrize("pumped", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_sensitivities_match_central_differences(pumped, turns):
    f, source, active = np.random.default_rng(turns).normal(0, 0.7, (7, 7)), *np.zeros((2, 7, 7))
    source[1, 4], source[5, 3], active[3:5, 2] = -1.5 * pumped, 0.2 * pumped, 1
    head, source, inactive, marks = (
        np.rot90(a, turns) for a in (channel((7, 7)), source, active, np.arange(49).reshape(7, 7))
    )
    aquifer = mf.Aquifer(head, source=source, active=inactive == 0)
    start, wells = tuple(np.argwhere(marks == 22)[0]), [8, 24, 40]
    flow = aquifer.flow(f)
    rows, line = flow.head_sensitivity(wells), flow.streamline(start)
    assert_allclose(rows, differences(lambda g: aquifer.flow(g).head.ravel()[wells], f), atol=1e-8)
    by_time = differences(lambda g: aquifer.flow(g).streamline(start).time, f)
    assert_allclose(line.sensitivity.ravel(), by_time, atol=1e-7 * line.time)
    if not pumped:
        assert_allclose(rows.sum(axis=1), 0, atol=1e-12)
        assert_allclose(line.sensitivity.sum(), -line.time)


def survey(aquifer, truth, rng, count):
    cells = rng.permutation(aquifer.free)[: 2 * count].reshape(2, count)
    points, heads = np.full((2, *truth.shape), np.nan)
    points.flat[cells[0]] = rng.normal(truth.flat[cells[0]], 0.1)
    heads.flat[cells[1]] = rng.normal(aquifer.flow(truth).head.flat[cells[1]], 0.005)
    noise = {"log_conductivity_noise": 0.1**2, "head_noise": 0.005**2}
    return {"log_conductivity": points, "head": heads, **noise}


def test_the_estimate_is_the_most_probable_field_with_its_linearised_errors():
    rng, aquifer = np.random.default_rng(0), mf.Aquifer(channel((6, 7)))
    prior = mf.Fractal(root_variance=0.3)((6, 7))
    root = np.linalg.cholesky(prior.covariance())
    data = survey(aquifer, prior.sample(1, rng).reshape(6, 7) - 5, rng, 5)

    def residuals(white):
        f = (root @ white).reshape(6, 7) - 5
        misfits = (
            (f - data["log_conductivity"]) / 0.1,
            (aquifer.flow(f).head - data["head"]) / 0.005,
        )
        return np.concatenate([white, *(each[~np.isnan(each)] for each in misfits)])

    best = optimize.least_squares(residuals, np.zeros(42), ftol=1e-12)
    covariance = root @ np.linalg.inv(best.jac.T @ best.jac) @ root.T
    estimate = mf.estimate_conductivity(aquifer, prior, prior_mean=-5, tolerance=1e-5, **data)
    assert_allclose(estimate.mean.ravel(), root @ best.x - 5, atol=1e-4)
    assert_allclose(estimate.std.ravel() ** 2, covariance.diagonal(), atol=1e-4)
    line = estimate.flow.streamline((3, 1))
    slope = line.sensitivity.ravel() / line.time
    assert_allclose(
        estimate.travel_time((3, 1)).log_std ** 2, slope @ covariance @ slope, rtol=1e-3
    )
    sampled = np.log(estimate.sample_travel_times((3, 1), 100, rng=0))
    assert_allclose(sampled.std(), estimate.travel_time((3, 1)).log_std, rtol=0.3)
    with pytest.raises(mf.ConvergenceError, match="did not settle"):
        mf.estimate_conductivity(aquifer, prior, prior_mean=-5, max_iterations=1, **data)


def test_travel_time_intervals_cover_at_their_rate():
    rng, aquifer = np.random.default_rng(0), mf.Aquifer(channel((14, 18)))
    prior, inside = mf.realize(mf.Matern(variance=0.25, length=6.0), (14, 18)), []
    for truth in prior.sample(120, rng).reshape(-1, 14, 18):
        data = survey(aquifer, truth, rng, 6)
        estimate = mf.estimate_conductivity(aquifer, prior, tolerance=0.01, workers=1, **data)
        found, time = estimate.travel_time((7, 1)), aquifer.flow(truth).streamline((7, 1)).time
        inside.append([low < time < high for low, high in map(found.interval, (0.5, 0.9))])
    # About three standard errors.
    assert (np.abs(np.mean(inside, axis=0) - [0.5, 0.9]) < [0.13, 0.08]).all()


def test_bad_input():
    with pytest.raises(ValueError, match="No fixed head"):
        mf.Aquifer(np.full((4, 4), np.nan))
    aquifer = mf.Aquifer(channel((4, 5)))
    with pytest.raises(ValueError, match=r"fixed head\. Start beside it"):
        aquifer.flow(0).streamline((1, 0))
    with pytest.raises(ValueError, match="comes to rest"):
        mf.Aquifer(0 * channel((4, 5))).flow(0).streamline((1, 2))
    with pytest.raises(ValueError, match="noise variance of head"):
        mf.estimate_conductivity(aquifer, mf.Fractal()((4, 5)), head=np.ones((4, 5)))
    with pytest.raises(ValueError, match="prior must be"):
        mf.estimate_conductivity(aquifer, mf.Fractal()(7))
