"""Feedback message passing (Liu, Chandrasekaran, Anandkumar and Willsky 2012).

The feedback nodes F are taken out, and the rest T is solved once for h and once for each of them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack, solve_triangular
from scipy.sparse.csgraph import shortest_path

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import ConvergenceError
from marfield._core.jit import kernel
from marfield._core.memory import require_memory
from marfield.graph.exact import not_definite
from marfield.graph.pattern import Rows, with_values
from marfield.solvers.graph.belief import BeliefPropagation
from marfield.solvers.graph.embedded import EmbeddedTrees
from marfield.solvers.graph.iteration import (
    Method,
    Steps,
    Stopping,
    check_choice,
    richardson,
)
from marfield.solvers.graph.solution import Variances
from marfield.solvers.graph.system import System
from marfield.tree.factor import PivotError
from marfield.tree.model import whole_number

_AFFORDABLE = 2e9  # Nodes times the square of the feedback nodes, for a full set by default.


class Feedback(Method):
    def __init__(
        self,
        system: System,
        stopping: Stopping,
        *,
        size: int | str | None = None,
        nodes: ArrayLike | None = None,
        rest: str = "bp",
        local: bool = False,
    ) -> None:
        super().__init__(system, stopping)
        check_choice("rest", rest, ("bp", "embedded-trees"))
        if local and rest != "bp":
            raise ValueError('The local variant passes messages, so it needs rest="bp".')
        chosen = _choose(system, size) if nodes is None else _given(system, nodes, size)
        others = np.setdiff1d(np.arange(system.model.node_count), chosen, assume_unique=True)
        self.F, self.T = system.variables(np.sort(chosen)), system.variables(others)
        require_memory(48.0 * system.model.size * self.F.size, "So many feedback nodes")
        self.rest = system.restricted(others)
        self.full = not self.rest.on_cycles().any()
        self.details.update(feedback_nodes=chosen, full_set=self.full)
        self.inner: Method | None = None
        if local or not self.full:
            # Errors in the gains are multiplied by the variances on F.
            strict = replace(stopping, tolerance=min(stopping.tolerance, 1e-8))
            self.inner = (BeliefPropagation if rest == "bp" else EmbeddedTrees)(self.rest, strict)
        else:
            self._factor_forest()

        coupling = system.model.J[self.F]
        self.gain = self._solve_rest(coupling[:, self.T].T.toarray(order="C"))
        reduced = coupling[:, self.F].toarray() - coupling[:, self.T] @ self.gain
        root, failed = lapack.dpotrf(reduced, lower=True)
        if failed:
            singular = root[failed - 1, failed - 1] > -1e-9
            raise not_definite(system.model, int(self.F[failed - 1]), singular)
        self.whitener = solve_triangular(root, np.eye(self.F.size), lower=True)
        if self.inner is None:
            own = 2 * float(np.log(root.diagonal()).sum())
            self.log_determinant = self.forest.log_determinant + own
        self.count_messages = local

    def _factor_forest(self) -> None:
        try:
            self.forest = self.rest.tree_factor(np.ones(self.rest.strength.size, dtype=np.bool_))
        except PivotError as error:
            raise not_definite(self.system.model, int(self.T[error.variable]), False) from None

    def _solve_rest(self, columns: Floats) -> Floats:
        if columns.shape[1] == 0:
            return columns
        if self.inner is None:
            return self.forest.solve(columns)
        try:
            x, history = self.inner.solve(columns)
        except ConvergenceError as error:
            count = len(self.details["feedback_nodes"])
            raise type(error)(f"outside the {count} feedback nodes, {error}") from None
        sweeps = max(history.size, len(self.inner.details.get("variance_changes", ())))
        self.details["rest_steps"] = max(self.details.get("rest_steps", 0), sweeps)
        return x

    def precondition(self, residual: Floats) -> Floats:
        x, on_rest = np.empty_like(residual), residual[self.T]
        x[self.F] = self.whitener.T @ (self.whitener @ (residual[self.F] - self.gain.T @ on_rest))
        x[self.T] = self._solve_rest(on_rest) - self.gain @ x[self.F]
        return x

    def steps(self, columns: Floats, x: Floats) -> Steps:
        return richardson(self.system, self.precondition, columns, x)

    def solve(self, columns: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        outcome = super().solve(columns, start)
        if isinstance(self.inner, BeliefPropagation):
            self._solve_rest(np.zeros((self.T.size, 1)))  # Its variances settle even if h is zero.
        if self.count_messages:
            self.details.update(self._traffic())
        return outcome

    def variances(self, probe: Callable[[Method], Variances]) -> Variances:
        if self.inner is None:
            within = Variances(self.forest.variances(), "exact")
        else:
            within = self.inner.variances(probe)
        values, spread = np.empty(self.system.model.size), self.gain @ self.whitener.T
        values[self.F] = (self.whitener**2).sum(axis=0)
        values[self.T] = within.values + np.einsum("ij,ij->i", spread, spread)
        label = "exact" if within.method == "exact" else f"feedback with {within.method}"
        return Variances(values, label, within.relative_error)

    def _traffic(self) -> dict[str, dict[str, int]]:
        """Count what neighbours send each other when no node sees more than its own row of J.

        Every sweep carries a precision, a potential, and one potential tagged with each feedback
        node. Each feedback node then hears from its neighbours, and floods its row of the reduced
        system. Every node solves that system itself, and corrects its own mean and variance.
        """
        nodes, graph = self.details["feedback_nodes"], self.system.graph
        first, second = self.system.edges[:2]
        crossing = int((np.isin(first, nodes) != np.isin(second, nodes)).sum())
        sweeps, pattern = self.details["rest_steps"], with_values(graph, np.ones(graph.nnz))
        hops = shortest_path(pattern, "D", unweighted=True, indices=nodes)
        reached = np.isfinite(hops)
        # A row crosses each edge once, or both ways if it reaches the two ends together.
        floods = reached[:, first] * (1 + (hops[:, first] == hops[:, second]))
        return {
            "messages": {
                "sweeps": sweeps * 2 * self.rest.strength.size * (nodes.size + 2),
                "gather": crossing * (nodes.size + 1),
                "flood": int(floods.sum()),
            },
            "rounds": {
                "sweeps": sweeps,
                "gather": int(crossing > 0),
                "flood": int(np.max(hops, where=reached, initial=0)),
            },
        }


def _given(system: System, nodes: ArrayLike, size: object) -> Ints:
    if size is not None:
        raise ValueError("Give the feedback nodes or their number, not both.")
    given, count = np.ravel(nodes), system.model.node_count
    if given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= count):
        raise ValueError(f"nodes must be whole numbers from 0 to {count - 1}.")
    chosen = np.unique(given).astype(np.int64)
    if chosen.size == count:
        raise ValueError("At least one node must stay outside the feedback set.")
    return chosen


def _choose(system: System, size: Any) -> Ints:
    """Take a full set if that is cheap, and otherwise about log(n) nodes."""
    count = system.model.node_count
    if size is None:
        few = math.ceil(math.log(count))
        most = max(few, math.isqrt(int(_AFFORDABLE / system.model.size)))
        chosen = _greedy(system, most + 1)
        return chosen if chosen.size <= most else chosen[:few]
    if size != "full":
        most = min(whole_number('size, unless "full",', size, least=0), count)
    else:
        most = count
    # A node of degree d is on at most d - 1 independent cycles.
    cycles = system.strength.size - count
    needed = min(most, cycles / max(np.diff(system.graph.indptr).max() - 2, 1))
    require_memory(48.0 * system.model.size * needed, "So many feedback nodes")
    return _greedy(system, most)


def _greedy(system: System, most: int) -> Ints:
    count = system.model.node_count
    degree = np.diff(system.graph.indptr).astype(np.int64) - 1
    ends = np.concatenate(system.edges[:2])
    score = np.bincount(ends, np.tile(system.strength, 2), count).astype(np.float64)
    chosen, stack = np.empty(most, dtype=np.int64), np.empty(count, dtype=np.int64)
    return chosen[: _remove_heaviest(Rows.of(system.graph), degree, score, stack, chosen)]


@kernel
def _remove_heaviest(rows: Rows, degree: Ints, score: Floats, stack: Ints, chosen: Ints) -> int:
    """Strip nodes with under two neighbours, take the heaviest that is left, and repeat."""
    waiting = 0
    for node in range(degree.size):
        if degree[node] < 2:
            stack[waiting], score[node] = node, -np.inf
            waiting += 1
    for count in range(chosen.size):
        while waiting > 0:
            waiting -= 1
            node = stack[waiting]
            for entry in range(rows.start[node], rows.start[node + 1]):
                other = rows.column[entry]
                if score[other] > -np.inf:
                    degree[other] -= 1
                    score[other] -= abs(rows.value[entry])
                    if degree[other] < 2:
                        stack[waiting], score[other] = other, -np.inf
                        waiting += 1
        best = 0
        for node in range(score.size):
            if score[node] > score[best]:
                best = node
        if score[best] == -np.inf:
            return count
        chosen[count], stack[0], score[best], waiting = best, best, -np.inf, 1
    return chosen.size
