"""Designated functionals, after Daniel and Willsky (1997), for any tree model.

Given a node's kept variables u, the part of each functional within its subtree is ``h'u + R'e``,
with white noises e: the *shares* that its parent draws and it keeps. A rotation takes the node's
own noises and its children's shares to its shares and fresh noises. So nothing is inverted, and
the model stays exactly what it was.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Ints, offsets, ranges
from marfield._core.jit import helper, kernel
from marfield._core.memory import require_memory
from marfield.tree.factor import Dynamics, factorize
from marfield.tree.layout import Blocks, Layout, make_layout
from marfield.tree.model import TreeModel, on_variables
from marfield.tree.schedule import make_schedule


class _Plan(NamedTuple):
    """Each node lists the functionals that reach it, rising."""

    start: Ints
    functional: Ints
    top: Ints  # Of each functional: the lowest node that covers it.
    position: Ints  # Of each functional, in the state of that node.
    shares: Ints  # That each node keeps.
    drawn: Ints  # The shares of each node's children.
    share_from: Ints  # Where a node's shares lie among those of its siblings.
    split: Ints  # How many of a node's kept variables its parent owns.


def designate(model: TreeModel, weights: Any, *, workers: int | None = None) -> TreeModel:
    """Return the same model, with ``weights @ field`` appended to its field.

    Each functional becomes an entry in the state of the lowest node that covers it, so that it can
    be measured and estimated like any other. It adds at most one entry per child to that node
    and those below it. Nodes keep their numbers; a forest gains a root, numbered last.

    Parameters
    ----------
    weights : (m, size) floats, dense or sparse

    Examples
    --------
    >>> import marfield as mf
    >>> model = mf.designate(mf.brownian_model([1.0, 2.0, 3.0]), [[1 / 3, 1 / 3, 1 / 3]])
    >>> mf.condition(model, mf.Observations([1.4], noise_variance=0.0, index=[3])).mean.round(3)
    array([0.9, 1.5, 1.8, 1.4])
    """
    rows = on_variables(model, weights)
    dynamics, place = model.dynamics, model.place
    layout = dynamics.layout
    gains = factorize(dynamics, workers=workers).gain if dynamics.whitened else dynamics.matrices
    if layout.first[-1] > 0:
        layout, place = _with_one_root(layout), np.append(place, place.size)
        gains = Blocks(gains.entries, np.append(gains.start, 0))
    owner = np.repeat(np.arange(place.size), np.diff(layout.own_start))
    plan = _plan(layout, rows, owner)
    wider = _widened(layout, plan)

    sizes = np.diff(wider.own_start) * wider.gain_width
    require_memory(24.0 * sizes.sum(), f"Designating {rows.shape[0]:,} functionals")
    out = Blocks(np.zeros(sizes.sum()), offsets(sizes)[:-1])
    schedule, reaching = make_schedule(wider, workers), np.diff(plan.start)
    stacked = layout.gain_width + plan.drawn
    messages = Blocks(*schedule.workspace((stacked + np.diff(layout.own_start)) * reaching))
    columns = rows.tocsc()
    lists = columns.indptr.astype(np.int64), columns.indices.astype(np.int64), columns.data
    schedule.upward(
        lambda nodes: _rotate(
            nodes,
            layout,
            gains,
            plan,
            lists,
            messages,
            np.empty(rows.shape[0], dtype=np.int64),
            np.empty((2, stacked[nodes].max())),
            out,
        )
    )
    moved = model.field + (wider.own_start - layout.own_start)[owner[model.field]]
    field = np.concatenate([moved, wider.own_start[plan.top] + plan.position])
    return TreeModel(Dynamics(wider, out), field, place)


def _with_one_root(layout: Layout) -> Layout:
    parent = np.append(np.where(layout.parent < 0, layout.parent.size, layout.parent), -1)
    starts = layout.own_start, layout.noise_start, layout.kept_start
    own, noise, kept = (np.append(np.diff(start), 0) for start in starts)
    return make_layout(parent, own, noise, kept, layout.kept_position)


def _plan(layout: Layout, rows: Any, owner: Ints) -> _Plan:
    nodes, count = layout.parent.size, rows.shape[0]
    support = rows.indptr.astype(np.int64), owner[rows.indices]
    top, end = np.empty(count, dtype=np.int64), np.zeros(count + 1, dtype=np.int64)
    _climb(layout, *support, np.full(nodes, -1), top, end, end[:0])
    reached = np.empty(end[-1], dtype=np.int64)
    _climb(layout, *support, np.full(nodes, -1), top, end, reached)
    lists = sparse.csr_array(
        (np.ones(reached.size, np.bool_), reached, end), (count, nodes)
    ).tocsc()
    start, functional = lists.indptr.astype(np.int64), lists.indices.astype(np.int64)

    shares = np.diff(start) - np.bincount(top, minlength=nodes)
    drawn, share_from = np.zeros((2, nodes), dtype=np.int64)
    _count_shares(layout, shares, drawn, share_from)
    own, order = np.diff(layout.own_start), np.argsort(top, kind="stable")
    position = own[top] + drawn[top]
    position[order] += np.arange(count) - np.searchsorted(top[order], top[order])
    keeper = np.repeat(np.arange(nodes), np.diff(layout.kept_start))
    split = np.bincount(keeper[layout.kept_position < own[layout.parent[keeper]]], minlength=nodes)
    return _Plan(start, functional, top, position, shares, drawn, share_from, split)


def _widened(layout: Layout, plan: _Plan) -> Layout:
    """A state becomes: its own, its children's shares, the functionals, and what it keeps.

    A node's shares lie among what it keeps, after the variables that its parent owns.
    """
    own, kept = np.diff(layout.own_start), np.diff(layout.kept_start)
    added = plan.drawn + np.bincount(plan.top, minlength=own.size)
    above, old = np.repeat(layout.parent, kept), layout.kept_position
    beyond = old - own[above]
    moved = old + (beyond >= 0) * added[above] + (beyond >= plan.split[above]) * plan.shares[above]
    slots = ranges(offsets(kept + plan.shares)[:-1] + plan.split, plan.shares)
    position = np.full(old.size + slots.size, -1)
    position[slots] = ranges(own[layout.parent] + plan.share_from, plan.shares)
    position[position < 0] = moved
    noise = np.diff(layout.noise_start) + plan.drawn - plan.shares
    return make_layout(layout.parent, own + added, noise, kept + plan.shares, position)


@kernel
def _climb(
    layout: Layout, start: Ints, support: Ints, mark: Ints, top: Ints, end: Ints, reached: Ints
) -> None:
    """Find each functional's top. Count the nodes from its support up to there, or list them."""
    count = 0
    for row in range(top.size):
        highest = layout.parent.size - 1
        if start[row] < start[row + 1]:
            highest = support[start[row + 1] - 1]
            while layout.first[highest] > support[start[row]]:
                highest = layout.parent[highest]
        top[row] = highest
        for entry in range(start[row] - 1, start[row + 1]):
            node = highest if entry < start[row] else support[entry]
            while mark[node] != row:
                if reached.size:
                    reached[count] = node
                mark[node], count = row, count + 1
                node = node if node == highest else layout.parent[node]
        end[row + 1] = count


@kernel
def _count_shares(layout: Layout, shares: Ints, drawn: Ints, share_from: Ints) -> None:
    for node in range(shares.size - 1):
        noises = layout.noise_start[node + 1] - layout.noise_start[node] + drawn[node]
        shares[node] = min(shares[node], noises)
        share_from[node] = drawn[layout.parent[node]]
        drawn[layout.parent[node]] += shares[node]


@helper
def _reflect(entries: Floats, start: int, mirror: Floats, first: int, size: int) -> None:
    along = 0.0
    for i in range(first, size):
        along += mirror[i] * entries[start + i]
    for i in range(first, size):
        entries[start + i] -= along * mirror[i]


@kernel
def _rotate(
    nodes: Ints,
    layout: Layout,
    gains: Blocks,
    plan: _Plan,
    weights: tuple[Ints, Ints, Floats],
    messages: Blocks,
    slot: Ints,
    scratch: Floats,
    out: Blocks,
) -> None:
    """Sweep up, writing the new gains.

    A node's message has a row per functional: its weights on the n noises (the node's, then its
    children's shares), on the b kept variables, and on the s own ones.
    """
    column_start, weight_row, weight = weights
    work, new, mirror, spare = messages.entries, out.entries, scratch[0], scratch[1]
    for node in nodes:
        s = layout.own_start[node + 1] - layout.own_start[node]
        b = layout.kept_start[node + 1] - layout.kept_start[node]
        k = layout.noise_start[node + 1] - layout.noise_start[node]
        n, first, last = k + plan.drawn[node], plan.start[node], plan.start[node + 1]
        width, step, rows = n + b, n + b + s, s + plan.drawn[node]
        for entry in range(first, last):
            row = slot[plan.functional[entry]] = messages.start[node] + (entry - first) * step
            for i in range(step):
                work[row + i] = 0.0
        for j in range(s):
            variable = layout.own_start[node] + j
            for entry in range(column_start[variable], column_start[variable + 1]):
                work[slot[weight_row[entry]] + width + j] = weight[entry]

        child = node - 1
        while child >= layout.first[node]:
            kept = layout.kept_start[child + 1] - layout.kept_start[child]
            noises = layout.noise_start[child + 1] - layout.noise_start[child] + plan.drawn[child]
            source = messages.start[child]
            for entry in range(plan.start[child], plan.start[child + 1]):
                if plan.top[plan.functional[entry]] != child:
                    row = slot[plan.functional[entry]]
                    for i in range(plan.shares[child]):
                        work[row + k + plan.share_from[child] + i] = work[source + i]
                    for i in range(kept):
                        position = layout.kept_position[layout.kept_start[child] + i]
                        column = width + position if position < s else n + position - s
                        work[row + column] += work[source + noises + i]
                source += noises + kept + layout.own_start[child + 1] - layout.own_start[child]
            child = layout.first[child] - 1

        base = out.start[node]
        for j in range(s):
            for i in range(k + b):
                column = i if i < k else n + i - k
                new[base + j * width + column] = gains.entries[gains.start[node] + j * (k + b) + i]
        for j in range(plan.drawn[node]):
            new[base + (s + j) * width + k + j] = 1.0
        for entry in range(first, last):
            row = slot[plan.functional[entry]]
            for j in range(s):
                factor = work[row + width + j]
                if factor != 0.0:
                    for i in range(width):
                        work[row + i] += factor * new[base + j * width + i]
            if plan.top[plan.functional[entry]] == node:
                for i in range(width):
                    new[base + rows * width + i] = work[row + i]
                rows += 1

        # Householder reflections gather the functionals that go on into the first noises.
        done = 0
        for entry in range(first, last):
            if done == plan.shares[node] or plan.top[plan.functional[entry]] == node:
                continue
            row, largest, length = slot[plan.functional[entry]], 0.0, 0.0
            for i in range(done, n):
                largest = max(largest, abs(work[row + i]))
            if largest > 1e-300:
                for i in range(done, n):
                    mirror[i] = work[row + i] / largest
                    length += mirror[i] ** 2
                length = np.sqrt(length)
                scale = 1.0 / np.sqrt(length * (length + abs(mirror[done])))
                mirror[done] += length if mirror[done] > 0 else -length
                for i in range(done, n):
                    mirror[i] *= scale
                for other in range(entry, last):
                    _reflect(work, slot[plan.functional[other]], mirror, done, n)
                for j in range(rows):
                    _reflect(new, base + j * width, mirror, done, n)
            done += 1

        # The shares move from the front of the noises to their place among the kept variables.
        ahead = n - done + plan.split[node]
        for j in range(rows if done else 0):
            for i in range(done + ahead):
                spare[i] = new[base + j * width + i]
            for i in range(done + ahead):
                new[base + j * width + i] = spare[done + i if i < ahead else i - ahead]
