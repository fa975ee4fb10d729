"""Multigrid: on a pyramid's own quadtree (Choi and Willsky 2007), or on PyAMG's hierarchy."""

import math

import numpy as np

from marfield._core.arrays import Floats, offsets
from marfield.solvers.graph.embedded import tree_or_diagonal
from marfield.solvers.graph.iteration import Method, Steps, Stopping, check_choice, richardson
from marfield.solvers.graph.system import System
from marfield.tree.factor import PivotError


class Multigrid(Method):
    def __init__(self, system: System, stopping: Stopping, *, variant: str | None = None) -> None:
        super().__init__(system, stopping)
        model = system.model
        self.variant = variant or ("cg" if model.pyramid else "algebraic")
        check_choice("variant", self.variant, ("cg", "multipole", "algebraic"))
        self.details["variant"] = self.variant
        if self.variant == "algebraic":
            import pyamg

            # The smoothest field is constant before scaling. Local weights need no random start.
            hierarchy = pyamg.smoothed_aggregation_solver(
                model.J.copy(),
                B=system.scale.min() / system.scale,
                smooth=("jacobi", {"weighting": "local"}),
                improve_candidates=None,
            )
            self.inverse = hierarchy.aspreconditioner().matmat
            return
        if not model.pyramid:
            raise ValueError(f'The variant "{variant}" needs a pyramid. Use "algebraic".')
        sizes = [math.prod(shape) for shape in model.scales]
        scale_end = np.repeat(offsets(sizes)[1:], sizes)
        self.between_scales = system.edges.second >= scale_end[system.edges.first]
        self.inverse = tree_or_diagonal(system, self.between_scales, self).solve

    def precondition(self, residual: Floats) -> Floats:
        return np.ascontiguousarray(self.inverse(residual))

    def steps(self, columns: Floats, x: Floats) -> Steps:
        if self.variant != "multipole":
            return super().steps(columns, x)
        x += self._without_scales(columns)
        return richardson(self.system, self._alternate, columns, x)

    def _without_scales(self, columns: Floats) -> Floats | float:
        """Solve the quadtree model that is left when the penalties within scales are dropped."""
        system = self.system
        if not system.model.scalar:
            return 0.0
        first, second, entry = system.edges.take(~self.between_scales)
        value, ratio = system.model.J.data[entry], system.scale[first] / system.scale[second]
        size = system.model.size
        diagonal = (
            np.ones(size)
            + np.bincount(first, value * ratio, size)
            + np.bincount(second, value / ratio, size)
        )
        try:
            return system.tree_factor(self.between_scales, diagonal).solve(columns)
        except PivotError:  # Those entries were not penalties on differences.
            return 0.0

    def _alternate(self, residual: Floats) -> Floats:
        """Sweep Gauss-Seidel through the scales, coarse to fine, and then take a tree step."""
        from pyamg.relaxation.relaxation import gauss_seidel

        swept = np.zeros(residual.T.shape)
        for case, column in zip(swept, residual.T, strict=True):
            gauss_seidel(self.system.model.J, case, np.ascontiguousarray(column))
        change = np.ascontiguousarray(swept.T)
        return change + self.precondition(
            self.system.residual(residual, change, np.empty_like(change))
        )
