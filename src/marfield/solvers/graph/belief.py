"""Gaussian belief propagation (Malioutov, Johnson and Willsky 2006).

A message is stored with the node that receives it, at the entry for its sender.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError
from marfield._core.jit import kernel
from marfield._core.threads import run_all
from marfield.graph.pattern import Index, Matrix, Rows, as_index, entry_rows, with_values
from marfield.solvers.graph.iteration import Method, Steps, Stopping, check_choice, worst_norm
from marfield.solvers.graph.solution import Variances
from marfield.solvers.graph.system import System

_SETTLED = 1e-15  # Means are exact only at the precisions' fixed point.
_THREADED_SWEEP = 5e5  # Messages.


class BeliefPropagation(Method):
    def __init__(
        self,
        system: System,
        stopping: Stopping,
        *,
        schedule: str = "parallel",
        damping: float = 0.0,
    ) -> None:
        super().__init__(system, stopping)
        check_choice("schedule", schedule, ("parallel", "serial"))
        if not isinstance(damping, int | float | np.floating) or not 0 <= damping < 1:
            raise ValueError(f"damping must be at least 0 and less than 1; got {damping}.")
        if schedule == "serial" and not system.model.scalar:
            raise ValueError('Vector nodes have the "parallel" schedule only.')
        self.messages: _ScalarMessages | _BlockMessages = (
            _ScalarMessages(system, schedule == "serial", float(damping))
            if system.model.scalar
            else _BlockMessages(system, damping)
        )
        self.changes: list[float] = []

    def sweep_precisions(self) -> float:
        """Update the variances from the messages so far, and send the next ones."""
        if not self.changes or self.changes[-1] > _SETTLED:
            change, failed = self.messages.sweep_precisions()
            if failed >= 0:
                raise ConvergenceError(
                    f"the precision at node {failed} was not positive after {len(self.changes):,} "
                    "sweeps"
                )
            self.changes.append(change)
        return self.changes[-1]

    def steps(self, columns: Floats, x: Floats) -> Steps:
        sweep_means, residual = self.messages.start_means(columns, x), np.empty_like(x)
        while True:
            self.sweep_precisions()
            sweep_means()
            yield worst_norm(self.system.residual(columns, x, residual))

    def solve(self, columns: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        outcome = super().solve(columns, start)
        self.stopping.run(iter(self.sweep_precisions, None), "the change in the variances")
        self.details["variance_changes"] = np.array(self.changes)
        return outcome

    def variances(self, probe: object) -> Variances:
        return Variances(
            self.messages.variances(), "bp" if self.system.on_cycles().any() else "exact"
        )


def _links(graph: Matrix) -> tuple[Matrix, Index, Index]:
    """Return the graph less its diagonal, the entries that remain, and each one's opposite."""
    row = entry_rows(graph)
    entry = np.flatnonzero(row != graph.indices)
    start = graph.indptr - np.arange(graph.shape[0] + 1, dtype=np.int32)
    links = sparse.csr_array((graph.data[entry], graph.indices[entry], start), shape=graph.shape)
    opposite = with_values(links, np.arange(entry.size, dtype=np.int32)).T.tocsr().data
    return links, as_index(entry), as_index(opposite)


class _ScalarMessages:
    def __init__(self, system: System, serial: bool, damping: float) -> None:
        links, _, self.opposite = _links(system.model.J)
        self.rows, self.count, self.serial, self.damping = (
            Rows.of(links),
            links.nnz,
            serial,
            damping,
        )
        self.precision, self.gain = np.full(links.shape[0], 2.0), np.zeros(self.count)
        self.buffers, self.sweeps = self._buffers(self.count), 0
        parts = 1 if serial or self.count < _THREADED_SWEEP else system.workers
        self.parts = list(itertools.pairwise(np.linspace(0, links.shape[0], parts + 1, dtype=int)))

    def _buffers(self, *shape: int) -> list[Floats]:
        return [np.zeros(shape)] * 2 if self.serial else [np.zeros(shape), np.zeros(shape)]

    def _sweep(
        self,
        sweep: Callable[..., tuple[float, int]],
        turn: int,
        buffers: list[Floats],
        *own: Floats,
    ) -> list[tuple[float, int]]:
        # Serial sweeps run forwards and backwards in turn.
        common = self.rows, self.opposite, self.gain, self.precision, self.damping, *buffers, *own
        backwards = self.serial and turn % 2 == 1
        buffers.reverse()
        if len(self.parts) == 1:
            return [sweep(*self.parts[0], backwards, *common)]
        return run_all(lambda part: sweep(*part, backwards, *common), self.parts, len(self.parts))

    def sweep_precisions(self) -> tuple[float, int]:
        changes, failures = zip(
            *self._sweep(_send_precisions, self.sweeps, self.buffers), strict=True
        )
        self.sweeps += 1
        return max(changes), max(failures)

    def start_means(self, columns: Floats, x: Floats) -> Callable[[], object]:
        buffers, turns = self._buffers(self.count, x.shape[1]), itertools.count()
        return lambda: self._sweep(_send_potentials, next(turns), buffers, columns, x)

    def variances(self) -> Floats:
        return 1 / self.precision


class _BlockMessages:
    """The same sweeps as stacks of small matrices."""

    def __init__(self, system: System, damping: float) -> None:
        graph, blocks = system.padded_blocks
        links, entry, self.opposite = _links(graph)
        self.count, self.damping, self.receiver = links.nnz, damping, entry_rows(links)
        self.own, self.coupling = blocks[entry_rows(graph) == graph.indices], blocks[entry]
        inbox = np.ones(self.count), np.arange(self.count), links.indptr
        self.inbox = sparse.csr_array(inbox, shape=(len(self.own), self.count))
        self.where = system.model.node_of, system.place_in_node
        self.message = np.zeros_like(self.coupling)
        self.gain: NDArray[Any] = self.message
        self.covariance: NDArray[Any] = np.zeros_like(self.own)

    def _total(self, own: Floats, messages: Floats) -> Floats:
        arrived = self.inbox @ messages.reshape(self.count, own[0].size)
        return np.asarray(own + arrived.reshape(own.shape))

    def _mixed(self, old: Floats, sent: Floats) -> Floats:
        return self.damping * old + (1 - self.damping) * sent[self.opposite]

    def sweep_precisions(self) -> tuple[float, int]:
        precision = self._total(self.own, self.message)
        try:
            np.linalg.cholesky(precision)
        except np.linalg.LinAlgError:
            return 0.0, int(np.linalg.eigvalsh(precision)[:, 0].argmin())
        before, self.covariance = self.variances(), np.linalg.inv(precision)
        self.gain = -np.linalg.solve(precision[self.receiver] - self.message, self.coupling).mT
        self.message = self._mixed(self.message, self.gain @ self.coupling)
        return float(np.abs(1 - before / self.variances()).max()), -1

    def start_means(self, columns: Floats, x: Floats) -> Callable[[], object]:
        own = np.zeros((*self.own.shape[:2], x.shape[1]))
        own[self.where] = columns
        message = np.zeros((self.count, *own.shape[1:]))

        def sweep() -> None:
            total = self._total(own, message)
            x[:] = (self.covariance @ total)[self.where]
            message[:] = self._mixed(message, self.gain @ (total[self.receiver] - message))

        return sweep

    def variances(self) -> Floats:
        return np.asarray(self.covariance[(*self.where, self.where[1])])


@kernel
def _send_precisions(
    first: int,
    stop: int,
    backwards: bool,
    rows: Rows,
    opposite: Index,
    gain: Floats,
    precision: Floats,
    damping: float,
    old: Floats,
    new: Floats,
) -> tuple[float, int]:
    """Return the largest relative change in a precision, and a node that failed, or -1."""
    change = 0.0
    for step in range(first, stop):
        node = np.uint32(first + stop - 1 - step if backwards else step)
        begin, end = rows.start[node], rows.start[node + 1]
        total = 1.0
        for entry in range(begin, end):
            total += old[entry]
        if not total > 0.0:
            return change, int(node)
        if abs(total - precision[node]) > change * total:
            change = abs(total - precision[node]) / total
        precision[node] = total
        for entry in range(begin, end):
            gain[entry] = -rows.value[entry] / (total - old[entry])
            sent = gain[entry] * rows.value[entry]
            if damping > 0.0:
                sent += damping * (old[opposite[entry]] - sent)
            new[opposite[entry]] = sent
    return change, -1


@kernel
def _send_potentials(
    first: int,
    stop: int,
    backwards: bool,
    rows: Rows,
    opposite: Index,
    gain: Floats,
    precision: Floats,
    damping: float,
    old: Floats,
    new: Floats,
    potential: Floats,
    mean: Floats,
) -> tuple[float, int]:
    for step in range(first, stop):
        node = np.uint32(first + stop - 1 - step if backwards else step)
        begin, end = rows.start[node], rows.start[node + 1]
        if mean.shape[1] == 1 and damping == 0.0:  # The usual case, without loops to set up.
            total = potential[node, 0]
            for entry in range(begin, end):
                total += old[entry, 0]
            mean[node, 0] = total / precision[node]
            for entry in range(begin, end):
                new[opposite[entry], 0] = gain[entry] * (total - old[entry, 0])
            continue
        cases = range(mean.shape[1])
        for case in cases:
            mean[node, case] = potential[node, case]
        for entry in range(begin, end):
            for case in cases:
                mean[node, case] += old[entry, case]
        for entry in range(begin, end):
            back, share = opposite[entry], (1.0 - damping) * gain[entry]
            if damping > 0.0:
                for case in cases:
                    sent = share * (mean[node, case] - old[entry, case])
                    new[back, case] = sent + damping * old[back, case]
            else:
                for case in cases:
                    new[back, case] = share * (mean[node, case] - old[entry, case])
        variance = 1.0 / precision[node]
        for case in cases:
            mean[node, case] *= variance
    return 0.0, -1
