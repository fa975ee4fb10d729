"""Particle belief propagation: its convergence, and sensors located from ranges alone."""

import numpy as np

import marfield as mf
from marfield._core.arrays import Floats, Ints
from marfield.gallery.page import Page

_PARENT = np.array([-1, 0, 0, 1, 1, 2, 2])
_RANGE_NOISE = 0.3


def run(page: Page) -> None:
    rng = np.random.default_rng(0)
    _convergence(page, rng)
    _sensors(page, rng)


def _convergence(page: Page, rng: np.random.Generator) -> None:
    data = rng.standard_normal(7)
    model = mf.TreeModel.from_dynamics(_PARENT, np.full(7, 0.8), np.ones(7), field=np.arange(7))
    exact = mf.condition(model, mf.Observations(data, 1.0)).mean

    def error(count: int) -> Floats:
        beliefs = mf.particle_beliefs(
            _PARENT,
            lambda nodes, x: -((x - data[nodes, None]) ** 2 + (nodes == 0)[:, None] * x**2) / 2,
            lambda nodes, above, x: -((x - 0.8 * above) ** 2) / 2,
            proposal=(0.0, 2.0),
            particles=count,
            rounds=1,
            rng=rng,
            workers=page.workers,
        )
        return beliefs.mean - exact

    counts = page.pick(small=[100, 200], default=[100, 400, 1600], full=[100, 400, 1600, 6400])
    repeats = page.pick(small=2, default=6, full=10)
    rms = [np.sqrt(np.mean([error(count) ** 2 for _ in range(repeats)])) for count in counts]
    rows = zip(counts, rms, rms * np.sqrt(counts), strict=True)
    page.table(["Particles", "RMS error on a Gaussian tree", "Times the root of the count"], rows)


def _sensors(page: Page, rng: np.random.Generator) -> None:
    """Each sensor hears one beacon and its neighbours, which leaves beliefs curved or split."""
    truth = np.array([[0, 0], [-2, 1.5], [2, 1], [-3.5, 0], [-1, 3.5], [3.5, 2.5], [3, -1.5]])
    beacons = np.array([[0, -2], [-4, 3], [4, 0], [-2, -2], [1, 4], [1, 4], [0, -2]], dtype=float)
    heard = rng.normal(np.linalg.norm(truth - beacons, axis=1), _RANGE_NOISE)
    apart = rng.normal(np.linalg.norm(truth - truth[_PARENT], axis=1), _RANGE_NOISE)

    def beacon(nodes: Ints, x: Floats) -> Floats:
        miss = np.linalg.norm(x - beacons[nodes, None], axis=-1) - heard[nodes, None]
        return np.asarray(-((miss / _RANGE_NOISE) ** 2) / 2)

    def neighbour(nodes: Ints, above: Floats, x: Floats) -> Floats:
        distance = np.hypot(x[..., 0] - above[..., 0], x[..., 1] - above[..., 1])
        return np.asarray(-(((distance - apart[nodes, None, None]) / _RANGE_NOISE) ** 2) / 2)

    count = page.pick(small=500, default=1500, full=4000)
    beliefs = mf.particle_beliefs(
        _PARENT, beacon, neighbour, (beacons, 3.0), particles=count, rounds=2, rng=rng
    )
    miss, spread = (np.linalg.norm(each, axis=1) for each in (beliefs.mean - truth, beliefs.std))
    rows = zip(range(7), beliefs.effective_size.round(), miss, spread, strict=True)
    page.table(["Sensor", f"Effective of {count}", "Error of the mean", "Spread"], rows)
    with page.figure("sensors", panel=(6.4, 5.4)) as axes:
        for node, (x, weights) in enumerate(zip(beliefs.particles, beliefs.weights, strict=True)):
            axes.scatter(*x.T, s=12, c=f"C{node}", alpha=weights / weights.max(), linewidths=0)
            axes.plot(*truth[node], "*", color=f"C{node}", markersize=14, markeredgecolor="k")
        axes.plot(*beacons.T, "k^")
        title = "Beliefs, true places (stars) and beacons (triangles)"
        axes.set(title=title, aspect="equal", xlim=(-7, 7), ylim=(-6, 7))
