"""Inference on a scalar Gaussian tree for many rows at once, each with gaps of its own.

Every node has unit variance: ``x = rho x(parent) + sqrt(1 - rho^2) w``, with rho zero at the
root. Entries that are present are fixed exactly. The inner loops run over rows and vectorise.
"""

import math
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import kernel
from marfield._core.threads import run_all, worker_count

_LANES = 32
_LEAST_TASK_ENTRIES = 2**18


class Chain(NamedTuple):
    """A tree, and how each column is standardised."""

    order: Ints  # Children before their parents.
    parent: Ints
    rho: Floats
    shift: Floats
    stretch: Floats


class Swept(NamedTuple):
    log_density: Floats  # (rows,)
    sums: Floats  # (3, nodes): x, x^2 and x x(parent), each expected and summed over the rows.
    moments: Floats  # (2, nodes, rows): means and variances, if they were kept.


def sweep(
    chain: Chain, data: Floats, workers: int | None, *, down: bool = True, keep: bool = False
) -> Swept:
    """Sweep `data`, of shape (columns, rows). The nodes beyond the columns are hidden."""
    nodes, rows = chain.parent.size, data.shape[1]
    chain = Chain._make(part.copy() for part in chain)  # Writable: the kernel compiles once.
    data = np.require(data, np.float64, ["C", "W"])
    log_density, moments = np.zeros(rows), np.empty((2, nodes, rows * keep))

    def run(span: tuple[int, int]) -> Floats:
        sums, state = np.zeros((3, nodes)), np.empty((nodes + 1, 3, _LANES))
        _sweep(*chain, data, *span, down, log_density, sums, moments, state, np.empty(_LANES))
        return sums

    tasks = min(worker_count(workers), 1 + nodes * rows // _LEAST_TASK_ENTRIES)
    ends = np.linspace(0, rows, tasks + 1).astype(int).tolist()
    spans = [(ends[task], ends[task + 1]) for task in range(tasks)]
    sums = run(spans[0]) if tasks == 1 else np.sum(run_all(run, spans, tasks), axis=0)
    return Swept(log_density, sums, moments)


@kernel
def _sweep(
    order: Ints,
    parent: Ints,
    rho: Floats,
    shift: Floats,
    stretch: Floats,
    data: Floats,
    first: int,
    last: int,
    down: bool,
    log_density: Floats,
    sums: Floats,
    moments: Floats,
    state: Floats,
    product: Floats,
) -> None:
    # Going up, a node's state is (a, b, its value), for the likelihood exp(b x - a x^2 / 2) of
    # what lies below. Going down, a and b become its variance and mean. The spare last node
    # stands for the root's parent.
    for start in range(first, last, _LANES):
        lanes = min(_LANES, last - start)
        total = log_density[start : start + lanes]
        for node in range(len(state)):
            for lane in range(_LANES):
                state[node, 0, lane] = state[node, 1, lane] = 0.0
                state[node, 2, lane] = np.nan
        for node in range(len(data)):
            row, offset, factor = data[node, start:], shift[node], 1 / stretch[node]
            for lane in range(lanes):
                state[node, 2, lane] = (row[lane] - offset) * factor
        for lane in range(lanes):
            product[lane] = 1.0

        for index in range(order.size):
            node = order[index]
            own, above, r = state[node], state[parent[node]], rho[node]
            q = (1 - r) * (1 + r)
            sharp = 1 / q
            constant = math.log(2 * math.pi * q * stretch[node] ** 2) if node < len(data) else 0.0
            for lane in range(lanes):
                a, b, y = own[0, lane], own[1, lane], own[2, lane]
                seen = y == y
                spread = 1.0 if seen else 1 + a * q
                shrink = 1 / spread
                above[0, lane] += r * r * (sharp if seen else a * shrink)
                above[1, lane] += r * (y * sharp if seen else b * shrink)
                known = (2 * b - (a + sharp) * y) * y - constant
                total[lane] += 0.5 * (known if seen else b * b * q * shrink)
                product[lane] *= spread
            if index % 16 == 15 or index == order.size - 1:
                for lane in range(lanes):
                    if product[lane] > 1e80 or index == order.size - 1:
                        total[lane] -= 0.5 * math.log(product[lane])
                        product[lane] = 1.0

        for index in range(order.size - 1 if down else -1, -1, -1):
            node = order[index]
            own, above, r = state[node], state[parent[node]], rho[node]
            q = (1 - r) * (1 + r)
            linear = square = cross = 0.0
            for lane in range(lanes):
                y = own[2, lane]
                seen = y == y
                shrink = 0.0 if seen else 1 / (1 + own[0, lane] * q)
                gain = r * shrink
                mean = y if seen else gain * above[1, lane] + q * own[1, lane] * shrink
                variance = gain * gain * above[0, lane] + q * shrink
                linear += mean
                square += mean * mean + variance
                cross += mean * above[1, lane] + gain * above[0, lane]
                own[0, lane], own[1, lane] = variance, mean
            sums[0, node] += linear
            sums[1, node] += square
            sums[2, node] += cross
            for lane in range(lanes if moments.size else 0):
                moments[0, node, start + lane] = own[1, lane]
                moments[1, node, start + lane] = own[0, lane]
