"""Inference on a scalar Gaussian tree for many rows at once, each with gaps of its own.

Every node has unit variance: ``x = rho x(parent) + sqrt(1 - rho^2) w``, with rho zero at the
root. Entries that are present are fixed exactly. The inner loops run over rows and vectorise.
"""

import math
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import helper, kernel
from marfield._core.threads import run_all, worker_count

_LANES = 32  # Rows in a block.
_B, _Y = _LANES, 2 * _LANES  # Fixed offsets in one array let the compiler rule out overlaps.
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
        sums, state = np.zeros((3, nodes)), np.empty((nodes + 2, 3 * _LANES))
        _sweep(*chain, data, *span, down, log_density, sums, moments, state)
        # The last block is padded with empty rows, whose moments are the prior's.
        sums[1:] -= (span[0] - span[1]) % _LANES * np.stack([np.ones(nodes), chain.rho])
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
) -> None:
    # Going up, a node's state is (a, b, its value), for the likelihood exp(b x - a x^2 / 2) of
    # what lies below. Going down, a and b become its variance and mean. The last spare row stands
    # for the root's parent. The other holds the log-density, and a product still to enter it.
    totals = state[-2]
    for start in range(first, last, _LANES):
        lanes = min(_LANES, last - start)
        for node in range(len(state)):
            own = state[node]
            for lane in range(_LANES):
                own[lane], own[_B + lane], own[_Y + lane] = 0.0, 0.0, np.nan
            if node < len(data):
                row, offset, factor = data[node, start:], shift[node], 1 / stretch[node]
                for lane in range(lanes):
                    own[_Y + lane] = (row[lane] - offset) * factor
        for lane in range(_LANES):
            totals[_B + lane] = 1.0

        for index in range(order.size):
            node = order[index]
            units = stretch[node] if node < len(data) else 1.0
            _pass_up(state[node], state[parent[node]], totals, rho[node], units)
            if index % 16 == 15 or index == order.size - 1:
                for lane in range(_LANES):
                    if totals[_B + lane] > 1e80 or index == order.size - 1:
                        totals[lane] -= 0.5 * math.log(totals[_B + lane])
                        totals[_B + lane] = 1.0
        for lane in range(lanes):
            log_density[start + lane] = totals[lane]

        for index in range(order.size - 1 if down else -1, -1, -1):
            node = order[index]
            linear, square, cross = _pass_down(state[node], state[parent[node]], rho[node])
            sums[0, node] += linear
            sums[1, node] += square
            sums[2, node] += cross
            for lane in range(lanes if moments.size else 0):
                moments[0, node, start + lane] = state[node, _B + lane]
                moments[1, node, start + lane] = state[node, lane]


@helper
def _pass_up(own: Floats, above: Floats, totals: Floats, r: float, units: float) -> None:
    q = (1 - r) * (1 + r)
    sharp, constant = 1 / q, math.log(2 * math.pi * q * units**2)
    for lane in range(_LANES):
        a, b, y = own[lane], own[_B + lane], own[_Y + lane]
        seen = y == y
        spread = 1.0 if seen else 1 + a * q
        shrink = 1 / spread
        above[lane] += r * r * (sharp if seen else a * shrink)
        above[_B + lane] += r * (y * sharp if seen else b * shrink)
        known = (2 * b - (a + sharp) * y) * y - constant
        totals[lane] += 0.5 * (known if seen else b * b * q * shrink)
        totals[_B + lane] *= spread


@helper
def _pass_down(own: Floats, above: Floats, r: float) -> tuple[float, float, float]:
    q = (1 - r) * (1 + r)
    linear = square = cross = 0.0
    for lane in range(_LANES):
        a, b, y = own[lane], own[_B + lane], own[_Y + lane]
        variance_above, mean_above, seen = above[lane], above[_B + lane], y == y
        shrink = (0.0 if seen else 1.0) / (1 + a * q)
        gain = r * shrink
        mean = (y if seen else 0.0) + gain * mean_above + q * b * shrink
        variance = gain * gain * variance_above + q * shrink
        linear += mean
        square += mean * mean + variance
        cross += mean * mean_above + gain * variance_above
        own[lane], own[_B + lane] = variance, mean
    return linear, square, cross
