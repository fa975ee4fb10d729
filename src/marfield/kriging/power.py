"""The power of a Box-Cox transform, by maximum likelihood."""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from marfield._core.arrays import Floats
from marfield.kriging.fitting.choice import choose_model
from marfield.kriging.patches import in_patches
from marfield.kriging.problem import Problem
from marfield.kriging.trend import Trend

_POWERS = np.arange(41) / 20


def likeliest_power(problem: Problem, workers: int | None) -> float:
    """Return the multiple of 0.05 that makes patches of the data likeliest as a Gaussian field."""
    sample = in_patches(problem)  # Near data show how the size of errors grows with the level.
    values = sample.values
    if np.ptp(values) == 0:
        return 1.0
    positive = values[values > 0]
    unit = np.exp(np.log(positive).mean())  # So that the positive values need no Jacobian.
    powers = _POWERS if problem.values.all() else _POWERS[1:]
    columns = special.boxcox(values[:, None] / unit, powers)
    # A zero stands for anything below half the least positive value.
    zeros, resolution = values.size - positive.size, positive.min() / unit / 2
    jacobian = zeros * (powers * np.log(resolution) - np.log(powers.clip(_POWERS[1])))
    basis = Trend.of(sample, "constant").columns()[0][:, 1:]

    def best(root: Floats) -> int:
        white, trend = (linalg.solve_triangular(root, x, lower=True) for x in (columns, basis))
        squares = np.sum((white - trend @ np.linalg.lstsq(trend, white)[0]) ** 2, axis=0)
        return int(np.argmax(jacobian - values.size / 2 * np.log(squares + 1e-300)))

    chosen = best(np.eye(values.size))
    for _ in range(2):  # The correlations hardly depend on the power.
        transformed = replace(sample, values=columns[:, chosen].copy())
        model = choose_model([transformed], family="exponential", trend="constant", workers=workers)
        matrix = sample.on_sites(model.covariance, "constant")(
            sample.sites.points[sample.datum_site]
        )
        matrix.flat[:: values.size + 1] += model.noise_variance + 1e-8 * matrix[0, 0]
        before, chosen = chosen, best(linalg.cholesky(matrix, lower=True))
        if abs(chosen - before) <= 2:
            break
    return float(powers[chosen])
