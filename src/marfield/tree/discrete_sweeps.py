"""The compiled sweeps of a discrete tree; `discrete.py` checks and drives them.

Each works in place on a block of shape (nodes, states, samples), so that its innermost loops run
over samples and vectorise. A root's table repeats its prior in every row.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.jit import helper, kernel

_SMALL = 1e-100


class Plan(NamedTuple):
    order: Ints  # Children before their parents.
    parent: Ints
    table: Ints  # Each node's index into `tables`.
    tables: Floats
    crowded: Bools  # Nodes with so many children that their messages' product could underflow.


@helper
def _message(plan: Plan, node: int, belief: Floats, out: Floats) -> None:
    _, states, lanes = belief.shape
    for i in range(states):
        weight = plan.tables[plan.table[node], i, 0]
        for lane in range(lanes):
            out[i, lane] = weight * belief[node, 0, lane]
        for k in range(1, states):
            weight = plan.tables[plan.table[node], i, k]
            for lane in range(lanes):
                out[i, lane] += weight * belief[node, k, lane]


@helper
def _absorb(factor: Floats, product: Floats, log_likelihood: Floats) -> None:
    """Multiply `factor[0]` into `product`, which passes to the logarithm before it underflows."""
    small = 0
    for lane in range(product.size):
        small += (factor[0, lane] < _SMALL) | (product[lane] < _SMALL)
    if small:
        for lane in range(product.size):
            log_likelihood[lane] += math.log(product[lane]) + math.log(factor[0, lane])
            product[lane] = 1.0
    else:
        for lane in range(product.size):
            product[lane] *= factor[0, lane]


@kernel
def sum_up(plan: Plan, belief: Floats, work: Floats, product: Floats, total: Floats) -> None:
    """Turn likelihoods of at most one into those of whole subtrees, normalised at each node.

    `total` gains each sample's log-likelihood; `product` must come filled with ones.
    """
    nodes, states, lanes = belief.shape
    for node in range(nodes):
        if plan.crowded[node]:
            for k in range(states):
                for lane in range(lanes):
                    belief[node, k, lane] = math.log(belief[node, k, lane])
    for node in plan.order:
        if plan.crowded[node]:
            for lane in range(lanes):
                top = -1e300
                for k in range(states):
                    top = max(top, belief[node, k, lane])
                for k in range(states):
                    belief[node, k, lane] = math.exp(belief[node, k, lane] - top)
                total[lane] += top
        for lane in range(lanes):
            work[0, lane] = belief[node, 0, lane]
        for k in range(1, states):
            for lane in range(lanes):
                work[0, lane] = max(work[0, lane], belief[node, k, lane])
        _absorb(work, product, total)
        for lane in range(lanes):
            work[0, lane] = 1.0 / max(work[0, lane], 1e-307)
        for k in range(states):
            for lane in range(lanes):
                belief[node, k, lane] *= work[0, lane]

        _message(plan, node, belief, work)
        above = plan.parent[node]
        if above < 0:
            _absorb(work, product, total)
        elif plan.crowded[above]:
            for k in range(states):
                for lane in range(lanes):
                    belief[above, k, lane] += math.log(work[k, lane])
        else:
            for k in range(states):
                for lane in range(lanes):
                    belief[above, k, lane] *= work[k, lane]
    for lane in range(lanes):
        total[lane] += math.log(product[lane])


@kernel
def sum_down(
    plan: Plan, belief: Floats, work: Floats, row: Floats, weight: Floats, pairs: Floats
) -> None:
    """Turn the result of `sum_up` into marginals, and add pair marginals to each table's sum."""
    nodes, states, lanes = belief.shape
    for index in range(nodes - 1, -1, -1):
        node = plan.order[index]
        above, table = plan.parent[node], plan.table[node]
        _message(plan, node, belief, work)
        for i in range(states):
            if above < 0:
                for lane in range(lanes):
                    work[i, lane] = (i == 0) / max(work[i, lane], 1e-307)
            else:
                for lane in range(lanes):
                    work[i, lane] = belief[above, i, lane] / max(work[i, lane], 1e-307)
        for k in range(states):
            for lane in range(lanes):
                row[lane] = belief[node, k, lane]
                belief[node, k, lane] = 0.0
            for i in range(states):
                chance, count = plan.tables[table, i, k], 0.0
                for lane in range(lanes):
                    pair = chance * row[lane] * work[i, lane]
                    belief[node, k, lane] += pair
                    count += pair * weight[lane]
                pairs[table, i, k] += count


@kernel
def draw_down(plan: Plan, belief: Floats, uniform: Floats, out: Ints) -> None:
    """Draw states, of shape (nodes, draws), from the result of `sum_up` for one sample."""
    nodes, states, _ = belief.shape
    for index in range(nodes - 1, -1, -1):
        node = plan.order[index]
        above, table = plan.parent[node], plan.table[node]
        for draw in range(out.shape[1]):
            i = 0 if above < 0 else out[above, draw]
            left = 0.0
            for k in range(states):
                left += plan.tables[table, i, k] * belief[node, k, 0]
            left *= uniform[node, draw]
            for k in range(states):
                chance = plan.tables[table, i, k] * belief[node, k, 0]
                if chance > 0 and left >= 0:
                    out[node, draw] = k
                left -= chance


@kernel
def best_states(plan: Plan, score: Floats, out: Ints, total: Floats) -> None:
    """Run Viterbi's sweeps, with logarithms in `score` and in the plan's tables."""
    nodes, states, lanes = score.shape
    for node in plan.order:
        above, table = plan.parent[node], plan.table[node]
        for lane in range(lanes):
            for i in range(1 if above < 0 else states):
                top = -np.inf
                for k in range(states):
                    top = max(top, plan.tables[table, i, k] + score[node, k, lane])
                if above < 0:
                    total[lane] += top
                else:
                    score[above, i, lane] += top
    for index in range(nodes - 1, -1, -1):
        node = plan.order[index]
        above, table = plan.parent[node], plan.table[node]
        for lane in range(lanes):
            i = 0 if above < 0 else out[above, lane]
            top, out[node, lane] = -np.inf, 0
            for k in range(states):
                candidate = plan.tables[table, i, k] + score[node, k, lane]
                if candidate > top:
                    top, out[node, lane] = candidate, k


@kernel
def indicate(seen: NDArray[np.int32], nodes: Ints, start: int, belief: Floats) -> None:
    """Write the likelihoods of states that were seen, of shape (columns, samples), from `start`."""
    _, states, lanes = belief.shape
    for column in range(nodes.size):
        node, row = nodes[column], seen[column, start : start + lanes]
        for k in range(states):
            for lane in range(lanes):
                belief[node, k, lane] = (row[lane] == k) | (row[lane] < 0)
