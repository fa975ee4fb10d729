"""A cycle under two hidden factors (Chandrasekaran, Parrilo & Willsky 2012)."""

from functools import partial

import numpy as np

import marfield as mf
from marfield._core.arrays import Floats
from marfield.gallery.learning import Learners, compare_held_out, draw_graphs, read_samples
from marfield.gallery.page import Page


def run(page: Page) -> None:
    learners: Learners = {
        "Graphical lasso": mf.learn.graphical_lasso,
        "Sparse plus low-rank": mf.learn.sparse_low_rank,
    }
    if page.file:
        models = compare_held_out(page, read_samples(page, page.file), learners)
        page.table(
            ["Penalties", "alpha", "beta"], [[k, m.alpha, m.beta] for k, m in models.items()]
        )
    else:
        rng = np.random.default_rng(0)
        size, count = 36, page.pick(small=2000, default=5000, full=20_000)
        samples = rng.multivariate_normal(np.zeros(size), cycle_with_factors(size, 2, rng), count)
        # Prediction wants weak penalties. Finding the graph takes a few times the noise.
        alpha = 3 * np.sqrt(np.log(size) / count)
        chosen: Learners = {
            "Lasso, strong penalty": partial(mf.learn.graphical_lasso, alpha=alpha),
            "Both, strong penalties": partial(
                mf.learn.sparse_low_rank, alpha=alpha, beta=5 * alpha
            ),
        }
        models = compare_held_out(page, samples, learners | chosen)
        cycle = {tuple(sorted((node, (node + 1) % size))) for node in range(size)}
        page.table(
            ["Structure", "Edges of the cycle", "Other edges", "Factors"],
            [["Truth", size, 0, 2]]
            + [
                [name, len(cycle & set(model.edges)), len(set(model.edges) - cycle), model.rank]
                for name, model in models.items()
            ],
        )
        models = {name: models[name] for name in chosen}
    draw_graphs(page, models)
    lasso, split = models.values()
    panels = {"Lasso: S": lasso.sparse, "With factors: S": split.sparse, "L": split.low_rank}
    shown = {name: np.where(np.eye(len(m)) + (m == 0), np.nan, m) for name, m in panels.items()}
    limit = max(np.abs(np.nan_to_num(each)).max() for each in shown.values()) or 1.0
    page.images("matrices", shown, cmap="RdBu_r", vmin=-limit, vmax=limit)


def cycle_with_factors(size: int, factors: int, rng: np.random.Generator) -> Floats:
    """Return a covariance whose precision, given the factors, is that of a cycle."""
    step = np.roll(np.eye(size), 1, axis=1)
    loadings = rng.choice([-0.5, 0.5], (size, factors))  # Each factor touches every variable.
    return np.asarray(np.linalg.inv(np.eye(size) - 0.25 * (step + step.T)) + loadings @ loadings.T)
