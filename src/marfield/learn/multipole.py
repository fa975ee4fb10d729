"""Multipole inference: solving ``(Jh + Sc^-1) x = h`` without inverting anything.

Far correlations travel along the tree's links, and near ones through Sc. This is conjugate
gradients preconditioned by Sc, carrying ``Sc^-1 direction``, so a step costs O(nonzeros).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError
from marfield.solvers.graph.iteration import Stopping


def solve(links: Any, conditional: Any, h: Floats, stopping: Stopping) -> tuple[Floats, Floats]:
    """Return x and the relative residuals. `links` includes the measurements' precision."""
    size, x = float(np.linalg.norm(h)) or 1.0, np.zeros_like(h)

    def steps() -> Iterator[float]:
        residual, direction, inverse, energy = h / size, 0 * x, 0 * x, 1.0
        while True:
            yield float(np.linalg.norm(residual))
            improved = conditional @ residual
            before, energy = energy, residual @ improved
            direction = improved + energy / before * direction
            inverse = residual + energy / before * inverse
            image = links @ direction + inverse
            if not min(energy, curvature := direction @ image) > 0:
                raise np.linalg.LinAlgError("The SIM model's precision is not positive definite.")
            x[:] += energy / curvature * direction
            residual = residual - energy / curvature * image

    try:
        residuals = stopping.run(steps())
    except ConvergenceError as error:
        raise ConvergenceError(f"Multipole inference did not converge: {error}.") from error
    return x * size, residuals
