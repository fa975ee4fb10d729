"""Recursive cavity models (Johnson and Willsky 2008).

Each region is summed up by a thinned model of its rim, and so is everything outside it.
The passes leave small matrices that map h to approximate means, which refinement then reuses.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.errors import ConvergenceError
from marfield._core.threads import blas_threads, run_all
from marfield.graph.dissection import metis_graph
from marfield.graph.pattern import entries_in, entry_rows, with_values
from marfield.graph.selection import fit_precision
from marfield.solvers.graph.iteration import (
    Method,
    Steps,
    Stopping,
    check_choice,
    minimal_residuals,
    richardson,
)
from marfield.solvers.graph.solution import Variances
from marfield.solvers.graph.system import System
from marfield.tree.model import whole_number

_THINNING_TOLERANCE = 1e-8


class _Rim(NamedTuple):
    """A model of some variables. Its potential is `transfer` times those that it was made from."""

    variables: Ints
    precision: Floats
    transfer: Floats


_NOTHING = _Rim(np.empty(0, dtype=np.int64), np.empty((0, 0)), np.empty((0, 0)))


@dataclass(eq=False)
class _Region:
    """A run of variables, in the order that bisection gives them."""

    start: int
    stop: int
    parent: _Region | None = None
    children: list[_Region] = field(default_factory=list)
    cavity: _Rim = _NOTHING
    blanket: _Rim = _NOTHING
    covariance: Floats = field(default_factory=lambda: np.empty(0))  # With itself and its blanket.

    def sibling(self) -> _Region:
        assert self.parent is not None
        return next(child for child in self.parent.children if child is not self)


class Cavity(Method):
    def __init__(
        self,
        system: System,
        stopping: Stopping,
        *,
        width: int | None = 4,
        leaf_size: int = 128,
        refinement: str = "gmres",
    ) -> None:
        super().__init__(system, stopping)
        check_choice("refinement", refinement, ("gmres", "richardson"))
        self.width = None if width is None else whole_number("width", width)
        self.refinement, self.thinned = refinement, False
        self.order = np.arange(system.model.size)
        self.cells = None if system.model.shape is None else system.model.cells()
        self.levels = self._bisect(whole_number("leaf_size", leaf_size))
        self.J = system.model.J[self.order][:, self.order]
        self.pattern = with_values(self.J, np.ones(self.J.nnz, dtype=np.bool_))
        if self.cells is not None:
            self.cells = self.cells[:, self.order]
            # An axis wraps if an edge joins its two ends.
            ends = self.cells[:, entry_rows(self.J)], self.cells[:, self.J.indices]
            side = self.cells.max(axis=1) + 1
            self.period = np.where((ends[0] - ends[1]).max(axis=1) == side - 1, side, 2 * side)
        for level in self.levels[:0:-1]:
            run_all(self._open_cavity, level, system.workers)
        for level in self.levels:
            run_all(self._spread_blanket, level, system.workers)

    def _bisect(self, leaf_size: int) -> list[list[_Region]]:
        levels = [[_Region(0, self.order.size)]]
        while large := [region for region in levels[-1] if region.stop - region.start > leaf_size]:
            for region in large:
                variables = self.order[region.start : region.stop]
                second = self._second_half(variables)
                middle = region.stop - int(second.sum())
                variables[:] = np.concatenate([variables[~second], variables[second]])
                region.children = [
                    _Region(region.start, middle, region),
                    _Region(middle, region.stop, region),
                ]
            levels.append([child for region in large for child in region.children])
        return levels

    def _second_half(self, variables: Ints) -> Bools:
        if self.cells is None:
            import pymetis

            graph = metis_graph(self.system.model.J[variables][:, variables])
            second = np.array(pymetis.part_graph(2, graph).vertex_part) == 1
        else:
            cells = self.cells[:, variables]
            along = cells[np.ptp(cells, axis=1).argmax()]
            second = 2 * along > along.min() + along.max()
        split = 0 < second.sum() < variables.size
        return second if split else np.arange(variables.size) >= variables.size // 2

    def _open_cavity(self, region: _Region) -> None:
        parts = [child.cavity for child in region.children] or [self._whole(region)]
        row, column, _ = entries_in(self.J, np.arange(region.start, region.stop))
        rim = region.start + row[(column < region.start) | (column >= region.stop)]
        region.cavity = self._reduce(parts, rim)

    def _spread_blanket(self, region: _Region) -> None:
        if region.parent is not None:
            neighbours = entries_in(self.J, region.cavity.variables)[1]
            parts = [region.parent.blanket, region.sibling().cavity]
            region.blanket = self._reduce(parts, neighbours)
        if not region.children:
            precision = self._join([self._whole(region), region.blanket])[1]
            region.covariance = self._covariance(precision, np.arange(region.stop - region.start))

    def _whole(self, region: _Region) -> _Rim:
        variables = np.arange(region.start, region.stop)
        return _Rim(variables, self._among(variables), np.empty(0))

    def _among(self, variables: Ints) -> Floats:
        row, column, value = entries_in(self.J, variables)
        order, block = np.argsort(variables), np.zeros((variables.size,) * 2)
        place = order[np.searchsorted(variables[order], column) % max(variables.size, 1)]
        found = variables[place] == column
        block[row[found], place[found]] = value[found]
        return block

    def _join(self, parts: list[_Rim]) -> tuple[Ints, Floats]:
        variables = np.concatenate([part.variables for part in parts])
        precision, start = self._among(variables), 0
        for part in parts:
            stop = start + part.variables.size
            precision[start:stop, start:stop], start = part.precision, stop
        return variables, precision

    def _covariance(self, precision: Floats, wanted: Ints) -> Floats:
        """Return some rows of the inverse."""
        unit = np.zeros((wanted.size, len(precision)))
        unit[np.arange(wanted.size), wanted] = 1.0
        _, rows, failed = lapack.dposv(precision.T, unit.T, overwrite_a=True, overwrite_b=True)
        if failed:
            raise ConvergenceError(
                "a joined model was not positive definite (a larger width may help)"
            )
        return np.asarray(rows.T)

    def _reduce(self, parts: list[_Rim], wanted: Ints) -> _Rim:
        """Join models, eliminate all but the `wanted` variables, and thin what is left."""
        variables, precision = self._join(parts)
        kept = np.flatnonzero(np.isin(variables, wanted))
        if kept.size == 0:
            return _NOTHING._replace(transfer=np.empty((0, variables.size)))
        rows, rim = self._covariance(precision, kept), variables[kept]
        marginal = (rows[:, kept] + rows[:, kept].T) / 2
        linked = None if self.width is None else self._near(rim, self.width)
        if linked is None or linked.all():
            thin = self._covariance(marginal, np.arange(kept.size))
        else:
            self.thinned = True
            thin = fit_precision(marginal, linked | (self._among(rim) != 0), _THINNING_TOLERANCE)
        return _Rim(rim, thin, thin @ rows)

    def _near(self, variables: Ints, width: int) -> Bools:
        """Mark pairs at most `width` apart: along every axis of a grid, or else in edges."""
        if self.cells is not None:
            cells = self.cells[:, variables]
            apart = np.abs(cells[:, :, None] - cells[:, None, :])
            return np.asarray(
                np.minimum(apart, self.period[:, None, None] - apart).max(axis=0) <= width
            )
        reached = self.pattern[variables]
        for _ in range(width - 1):
            reached = reached @ self.pattern
        return np.asarray(reached[:, variables].toarray())

    def precondition(self, residual: Floats) -> Floats:
        h, x = residual[self.order], np.empty_like(residual)
        inside: dict[_Region, Floats] = {}
        outside = {self.levels[0][0]: h[:0]}
        with blas_threads(1):
            for region in (region for level in self.levels[:0:-1] for region in level):
                parts = [inside[child] for child in region.children]
                joined = np.concatenate(parts) if parts else h[region.start : region.stop]
                inside[region] = region.cavity.transfer @ joined
            for region in (region for level in self.levels for region in level):
                if region.parent is not None:
                    joined = np.concatenate([outside[region.parent], inside[region.sibling()]])
                    outside[region] = region.blanket.transfer @ joined
                if not region.children:
                    joined = np.concatenate([h[region.start : region.stop], outside[region]])
                    x[self.order[region.start : region.stop]] = region.covariance @ joined
        return x

    def steps(self, columns: Floats, x: Floats) -> Steps:
        scheme = minimal_residuals if self.refinement == "gmres" else richardson
        return scheme(self.system, self.precondition, columns, x)

    def variances(self, probe: object) -> Variances:
        values = np.empty(self.order.size)
        for leaf in (region for level in self.levels for region in level if not region.children):
            values[self.order[leaf.start : leaf.stop]] = leaf.covariance.diagonal()
        return Variances(values, "cavity" if self.thinned else "exact")
