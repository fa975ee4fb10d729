"""The one iteration driver, and the schemes that turn an approximate inverse into steps.

A scheme improves `x` in place from zero, and yields the largest norm among the columns of the
residual: first before any step, and then after each.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError
from marfield._core.jit import kernel
from marfield.covariance.base import positive
from marfield.solvers.graph.solution import Variances
from marfield.solvers.graph.system import System
from marfield.tree.model import whole_number

Correction = Callable[[Floats], Floats]
Steps = Iterator[float]

_DIVERGED = 1e10
_NEAR_ROUNDING = 1e-7
_PATIENCE = 200
_RESTART = 20


class StallError(ConvergenceError):
    """An iteration that came close, and then gained no more."""


@dataclass(frozen=True)
class Stopping:
    tolerance: float = 1e-10
    max_iterations: int = 10_000

    def __post_init__(self) -> None:
        if not positive("tolerance", self.tolerance) < 1:
            raise ValueError(f"tolerance must be between 0 and 1; got {self.tolerance}.")
        whole_number("max_iterations", self.max_iterations)

    def run(self, steps: Steps, what: str = "the residual") -> Floats:
        """Take steps until the error is within the tolerance. Return its history."""
        history: list[float] = []
        best = 0
        with np.errstate(over="ignore", invalid="ignore"):
            for count, error in enumerate(steps):
                history.append(error)
                if error <= self.tolerance:
                    break
                best = count if error < history[best] else best
                if not error < _DIVERGED:
                    raise ConvergenceError(f"{what} grew to {error:.2g} in {count:,} steps")
                if history[best] < _NEAR_ROUNDING and count > 1.5 * best + _PATIENCE:
                    raise StallError(f"{what} stalled at {history[best]:.2g}")
                if count == self.max_iterations:
                    raise ConvergenceError(f"{what} was still {error:.2g} after {count:,} steps")
        return np.array(history)


class Method:
    """An iterative method, made ready for one matrix and any right-hand sides."""

    log_determinant: float | None = None  # Of the scaled J.

    def __init__(self, system: System, stopping: Stopping) -> None:
        self.system, self.stopping = system, stopping
        self.notes: list[str] = []
        self.details: dict[str, Any] = {}

    def precondition(self, residual: Floats) -> Floats:
        """Apply the method's fixed approximation of the inverse."""
        raise ValueError("This method has no preconditioner.")

    def steps(self, columns: Floats, x: Floats) -> Steps:
        return conjugate_gradients(self.system, self.precondition, columns, x, self.stopping)

    def variances(self, probe: Callable[[Method], Variances]) -> Variances:
        """Return the scaled model's variances. A method that has none leaves them to `probe`."""
        return probe(self.for_many_columns())

    def for_many_columns(self) -> Method:
        return self

    def solve(self, columns: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the solutions, and the history of their worst relative residual."""
        largest = np.abs(columns).max(axis=0)
        size = np.where(largest > 0, largest, 1.0)  # First, so that squares cannot overflow.
        size *= np.maximum(np.linalg.norm(columns / size, axis=0), 1.0)
        if start is not None:
            columns = self.system.residual(columns, start, np.empty_like(start))
        x = np.zeros(columns.shape)
        history = self.stopping.run(self.steps(np.ascontiguousarray(columns / size), x))
        x *= size
        return (x if start is None else start + x), history


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", a, b))


def worst_norm(residual: Floats) -> float:
    return float(np.sqrt(dots(residual, residual).max()))


def richardson(system: System, correct: Correction, columns: Floats, x: Floats) -> Steps:
    residual = np.empty_like(x)
    while True:
        yield worst_norm(system.residual(columns, x, residual))
        x += correct(residual)


def conjugate_gradients(
    system: System, precondition: Correction, columns: Floats, x: Floats, stopping: Stopping
) -> Steps:
    residual, image, direction = columns.copy(), np.empty_like(x), np.zeros_like(x)
    energy = np.zeros(x.shape[1])
    yield worst_norm(residual)
    while True:
        improved = precondition(residual)
        before, energy = energy, dots(residual, improved)
        _combine(_ratio(energy, before), direction, np.ones_like(energy), improved)
        curvature = dots(direction, system.multiply(direction, image))
        if (curvature < 0).any():
            raise ConvergenceError("it met a direction of negative curvature")
        length = _ratio(energy, curvature)
        _combine(np.ones_like(length), x, length, direction)
        _combine(np.ones_like(length), residual, -length, image)
        error = worst_norm(residual)
        if error <= stopping.tolerance:  # The updated residual drifts from the true one.
            error, energy = worst_norm(system.residual(columns, x, residual)), 0 * energy
        yield error


def minimal_residuals(
    system: System, precondition: Correction, columns: Floats, x: Floats
) -> Steps:
    """Restarted GMRES, in the form of conjugate residuals, which has an iterate at every step."""
    residual = columns.copy()
    earlier: list[tuple[Floats, Floats]] = []
    while True:
        yield worst_norm(system.residual(columns, x, residual))
        direction = precondition(residual)
        image = system.multiply(direction, np.empty_like(x))
        for old_direction, old_image in earlier:
            overlap = dots(image, old_image)
            direction -= overlap * old_direction
            image -= overlap * old_image
        unit = _ratio(np.ones(x.shape[1]), np.sqrt(dots(image, image)))
        earlier = [*earlier, (direction * unit, image * unit)] if len(earlier) < _RESTART else []
        x += dots(residual, image) * unit**2 * direction


def _ratio(above: Floats, below: Floats) -> Floats:
    """Divide, with zero for a column that has nothing left to solve."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


@kernel
def _combine(keep: Floats, x: Floats, add: Floats, y: Floats) -> None:
    """``x = keep x + add y``, with a coefficient for each column."""
    if x.shape[1] == 1:
        a, b, flat_x, flat_y = keep[0], add[0], x.reshape(x.size), y.reshape(y.size)
        for row in range(flat_x.size):
            flat_x[row] = a * flat_x[row] + b * flat_y[row]
    else:
        for row in range(x.shape[0]):
            for case in range(x.shape[1]):
                x[row, case] = keep[case] * x[row, case] + add[case] * y[row, case]
