"""L-BFGS for an objective that is infinite outside its domain, which SciPy's cannot take."""

from collections import deque
from collections.abc import Callable

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError

_MEMORY = 20
_WINDOW = 20


def minimize(
    objective: Callable[[Floats], tuple[float, Floats]],
    point: Floats,
    tolerance: float,
    max_iterations: int,
) -> Floats:
    """Descend until the gradient vanishes, or 20 steps together gain less than `tolerance`."""
    value, gradient = objective(point)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
    values = deque([value], maxlen=_WINDOW + 1)
    for _ in range(max_iterations):
        direction = -_preconditioned(gradient, history)
        slope = float(gradient @ direction)
        if -slope < 1e-6 * tolerance or (len(values) > _WINDOW and values[0] - value < tolerance):
            return point
        for length in 0.5 ** np.arange(50):
            trial, new_gradient = objective(point + length * direction)
            if trial <= value + 1e-4 * length * slope:
                break
        else:
            raise ConvergenceError("The fit stalled at the edge of the positive definite models.")
        step, change = length * direction, new_gradient - gradient
        if (curvature := float(step @ change)) > 0:
            history.append((step, change, curvature))
        point, value, gradient = point + step, trial, new_gradient
        values.append(value)
    raise ConvergenceError(
        f"The fit was still improving after {max_iterations:,} iterations. "
        "Raise max_iterations or the tolerance."
    )


def _preconditioned(gradient: Floats, history: deque[tuple[Floats, Floats, float]]) -> Floats:
    result, weights = gradient.copy(), []
    for step, change, curvature in reversed(history):
        weights.append(step @ result / curvature)
        result -= weights[-1] * change
    if history:
        result *= history[-1][2] / (history[-1][1] @ history[-1][1])
    for step, change, curvature in history:
        result += (weights.pop() - change @ result / curvature) * step
    return result
