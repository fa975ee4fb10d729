import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import marfield as mf

PARENT = np.array([-1, 0, 0, 1, 1, 2, 2])
DATA = np.array([0.5, 1.0, -1.0, 2.0, 0.0, -0.5, -2.0])
STEPS = np.linalg.inv(np.eye(7) - 0.8 * (PARENT[:, None] == np.arange(7)))
PRIOR = STEPS @ STEPS.T
GAIN = PRIOR @ np.linalg.inv(PRIOR + np.eye(7))


def normal(x, std=1.0):
    return -((x / std) ** 2 + np.log(2 * np.pi * std**2)) / 2


def own(nodes, x):
    return normal(x - DATA[nodes, None]) + (nodes == 0)[:, None] * normal(x)


def edge(nodes, above, x):
    return normal(x - 0.8 * above)


def test_the_error_falls_like_the_root_of_the_count():
    def error(n, seeds):
        runs = [
            mf.particle_beliefs(PARENT, own, edge, (0, 2), particles=n, rounds=1, rng=seed).mean
            for seed in range(seeds)
        ]
        return np.sqrt(np.mean((runs - GAIN @ DATA) ** 2))

    few, many = error(100, 30), error(1600, 5)
    assert_allclose([few, many], [0.078, 0.018], rtol=0.3)
    assert 2.8 < few / many < 5.5


def test_rounds_recover_from_a_poor_proposal():
    beliefs = mf.particle_beliefs(PARENT, own, edge, (30, 100), particles=500, rounds=5, rng=0)
    assert beliefs.effective_size.min() > 250
    assert_allclose(beliefs.mean, GAIN @ DATA, atol=0.12)
    assert_allclose(beliefs.std, np.sqrt(GAIN.diagonal()), rtol=0.12)
    exact = stats.multivariate_normal(cov=PRIOR + np.eye(7)).logpdf(DATA)
    assert_allclose(beliefs.log_normaliser, exact, atol=0.3)


@pytest.mark.parametrize("sharpness", [1.0, 2000.0])
def test_fixed_particles_give_the_sums_over_all_their_triples(sharpness):
    """The sharp case needs logarithms: the data pull the nodes far apart."""
    grid = np.linspace(-3, 3, 41)
    beliefs = mf.particle_beliefs(
        [1, -1, 1],
        lambda nodes, x: -sharpness * np.abs(x**2 - 4 * nodes[:, None] + x),
        lambda nodes, above, x: np.where(
            x > above + 4, -np.inf, -sharpness * (x - np.sin(above)) ** 2
        ),
        lambda n, rng: (np.tile(grid, (3, 1)), np.zeros((3, n))),
        particles=41,
        rounds=1,
        least_effective_size=0,
    )
    x = np.meshgrid(grid, grid, grid, indexing="ij")
    logs = -sum(np.abs(x[s] ** 2 - 4 * s + x[s]) for s in range(3))
    logs -= sum(np.where(x[s] > x[1] + 4, np.inf, (x[s] - np.sin(x[1])) ** 2) for s in (0, 2))
    joint = np.exp(sharpness * (logs - logs.max()))
    exact = [joint.sum(axis=others) / joint.sum() for others in ((1, 2), (0, 2), (0, 1))]
    assert_allclose(beliefs.weights, exact, atol=1e-9)


def test_vector_states():
    beliefs = mf.particle_beliefs(
        PARENT,
        lambda nodes, x: own(nodes, x[..., 0]) + own(nodes, -x[..., 1]),
        lambda nodes, above, x: edge(nodes, above, x).sum(axis=-1),
        ([[0, 0]], 3),
        particles=400,
        rng=0,
    )
    assert_allclose(beliefs.mean, np.outer(GAIN @ DATA, [1, -1]), atol=0.17)


def test_collapse_is_an_error():
    with pytest.raises(mf.ConvergenceError, match=r"collapsed: 1\.\d of 300 are effective"):
        mf.particle_beliefs(PARENT, own, edge, (50, 1), rounds=1, rng=0)
    with pytest.raises(mf.ConvergenceError, match="collapsed: all of them have weight zero"):
        mf.particle_beliefs(
            PARENT, own, lambda _, a, x: np.where(a == x, 0, -np.inf), (0, 1), rng=0
        )


def test_bad_input():
    with pytest.raises(ValueError, match="cycle"):
        mf.particle_beliefs([1, 0], own, edge, (0, 1))
    with pytest.raises(ValueError, match="edge_potential is NaN"):
        mf.particle_beliefs(PARENT, own, lambda _, a, x: (a - x) * np.nan, (0, 1))
    with pytest.raises(ValueError, match="node_potential must return shape"):
        mf.particle_beliefs(PARENT, lambda _, x: x[0], edge, (0, 1))
