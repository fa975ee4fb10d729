"""Penalties chosen by cross-validation."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from marfield._core.arrays import Floats, Seed
from marfield._core.threads import run_all
from marfield.learn.gaussian import dense_scores
from marfield.learn.moments import Moments
from marfield.tree.model import whole_number

Fitter = Callable[..., Floats]  # Takes the penalties by name, and returns a precision.

_REACH = 10  # Steps from the start, each way.
_LEAST_GAIN = 1e-5  # In the log-likelihood of one entry.


def cross_validate(
    moments: Moments,
    prepare: Callable[[Moments], Fitter],
    start: Mapping[str, float],
    ratio: float,
    folds: int,
    rng: Seed,
    workers: int | None,
) -> tuple[dict[str, float], pd.DataFrame]:
    """Climb a grid of penalties, spaced by `ratio`, to the best held-out log-likelihood.

    Returns the penalties, and a table of all that were tried with their score per row.
    """
    rows = moments.standardized
    if rows is None:
        raise ValueError(
            f"Choosing {' and '.join(start)} by cross-validation needs the samples. "
            "Give them in place of the matrix, or give the penalties."
        )
    if len(rows) < 2 * whole_number("folds", folds, 2):
        raise ValueError(
            f"{len(rows)} rows are too few for {folds} folds. Give {' and '.join(start)}."
        )
    fold_of = np.random.default_rng(rng).permutation(len(rows)) % folds

    def scorer(fold: int) -> Callable[[dict[str, float]], float]:
        training = Moments.of_samples(rows[fold_of != fold], moments.names, strict=False)
        held = (rows[fold_of == fold] - training.mean) / training.scale
        units = np.sum(~np.isnan(held) @ np.log(training.scale * moments.scale))
        fit = prepare(training)
        return lambda penalties: float(dense_scores(fit(**penalties), held, 1).sum() - units)

    scorers = run_all(scorer, range(folds), workers)

    def penalties(point: tuple[int, ...]) -> dict[str, float]:
        return {name: start[name] * ratio**step for name, step in zip(start, point, strict=True)}

    scores: dict[tuple[int, ...], float] = {}

    def score(point: tuple[int, ...]) -> float:
        if point not in scores:
            tasks = [partial(each, penalties(point)) for each in scorers]
            scores[point] = sum(run_all(lambda task: task(), tasks, workers)) / len(rows)
        return scores[point]

    best = (0,) * len(start)
    while True:
        around = product(*(range(max(at - 1, -_REACH), min(at + 1, _REACH) + 1) for at in best))
        better = max(around, key=score)
        if score(better) <= score(best) + _LEAST_GAIN * len(moments.names):
            tried = [penalties(point) | {"score": scores[point]} for point in sorted(scores)]
            return penalties(best), pd.DataFrame(tried)
        best = better
