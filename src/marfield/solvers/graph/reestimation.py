"""Updating an estimate near a few new data (Choi and Willsky 2007)."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from marfield._core.arrays import Floats, Ints, read_only
from marfield._core.errors import ConvergenceError
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Matrix
from marfield.solvers.graph.iteration import Stopping
from marfield.solvers.graph.relaxation import BlockChooser, BlockRelaxer, solve_block
from marfield.solvers.graph.solution import Solution
from marfield.tree.model import whole_number


@dataclass(frozen=True, eq=False)
class Update:
    """What one local update did.

    Attributes
    ----------
    changed : array
        The variables whose means moved.
    residuals : array
        The residual's norm before and after each step, relative to the first.
    """

    changed: Ints
    residuals: Floats

    @property
    def residual_left(self) -> float:
        return float(self.residuals[-1])


class Reestimator:
    """A running estimate that takes in point data, in time that does not grow with the model.

    Each update solves a few blocks where the residual is largest, so it is approximate.
    What it leaves of the residual carries over to the next.

    Examples
    --------
    >>> import marfield as mf
    >>> running = mf.Reestimator(mf.solve(mf.membrane((50, 50), ridge=1.0)))
    >>> update = running.add([3.0], at=([20], [30]), steps=2, block_size=200)
    >>> update.residual_left < 0.01, update.changed.size <= 400
    (True, True)
    """

    def __init__(self, solution: Solution) -> None:
        if not isinstance(solution, Solution):
            raise TypeError(f"Give the result of solve(), not {type(solution).__name__}.")
        model = solution.model
        if model.constraints is not None:
            raise ValueError("A model with constraints cannot be updated locally.")
        self._start, self._mean = model, solution.mean[:, None].copy()
        self._data: list[tuple[Matrix, Floats, Floats]] = []
        self._relaxer = BlockRelaxer(model.J, model.J.diagonal())
        self._chooser = BlockChooser(model.J, 1 / np.sqrt(self._relaxer.diagonal))
        self._residual, self._active = np.zeros((model.size, 1)), np.empty(0, dtype=np.int64)

    @property
    def mean(self) -> Floats:
        """A view of the current estimate, which later updates change."""
        return read_only(self._mean[:, 0])

    def model(self) -> GraphModel:
        """Build the model with all the data so far."""
        if not self._data:
            return self._start
        rows, values, weights = zip(*self._data, strict=True)
        return self._start.observe(
            np.concatenate(values), sparse.vstack(rows), noise_variance=1 / np.concatenate(weights)
        )

    def add(
        self,
        values: ArrayLike,
        at: Any,
        *,
        noise_variance: ArrayLike = 1.0,
        steps: int = 10,
        block_size: int = 1000,
    ) -> Update:
        """Take in data, given as to `GraphModel.observe`, and update `steps` blocks."""
        whole_number("steps", steps, least=0)
        whole_number("block_size", block_size)
        C, data, weight = self._start.measurements(values, at, noise_variance)
        if (np.diff(C.indptr) != 1).any():
            raise ValueError("Each new datum must measure a single variable.")
        self._data.append((C, data, weight))
        nodes, diagonal = C.indices, self._relaxer.diagonal
        np.add.at(diagonal, nodes, weight * C.data**2)
        self._chooser.scale[nodes] = diagonal[nodes] ** -0.5
        misfit = data - C.data * self._mean[nodes, 0]
        np.add.at(self._residual[:, 0], nodes, weight * C.data * misfit)
        self._active = np.union1d(self._active, nodes)
        changed = [self._active[:0]]
        history = list(itertools.islice(self._steps(block_size, changed), steps + 1))
        return Update(np.unique(np.concatenate(changed)), np.array(history))

    def refine(
        self, tolerance: float, *, block_size: int = 1000, max_iterations: int = 10_000
    ) -> Update:
        """Go on until the residual is `tolerance` times what it is now."""
        changed = [self._active[:0]]
        steps = self._steps(whole_number("block_size", block_size), changed)
        try:
            history = Stopping(tolerance, max_iterations).run(steps)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"Local updates did not converge: {error}. The change is not local. "
                "Use larger blocks, or solve model() again."
            ) from None
        return Update(np.unique(np.concatenate(changed)), history)

    def _steps(self, block_size: int, changed: list[Ints]) -> Iterator[float]:
        residual, scale = self._residual[:, 0], self._chooser.scale

        def norm() -> float:
            return float(np.linalg.norm(residual[self._active] * scale[self._active]))

        first = norm()
        yield float(first > 0)
        while first > 0:
            changed.append(self._chooser.choose(residual, block_size, self._active))
            touched = self._relaxer.relax(changed[-1], self._mean, self._residual, solve_block)
            merged = np.sort(np.concatenate([self._active, touched]))
            self._active = merged[np.diff(merged, prepend=-1) > 0]
            yield norm() / first
