"""The compiled sweeps. Each does one task of a `Schedule`; `factor.py` checks and drives them.

A node with s own variables v, b kept variables u and k noises w has an s x (k + b) matrix,
stored by rows, which BLAS sees as its transpose. It is one of:

- a *gain* [B A], meaning ``v = B w + A u``;
- a *whitener* R, with k = s, meaning ``w = R (v, u)``. It has columns only for the u in sight.

Elimination turns either into the gain of the posterior, which is all that the other sweeps need.
A *front* is a symmetric matrix over a node's state. Going up, only its lower triangle counts.

Nodes that hold multipliers have a role. A MEASURED node's pivots are negative, so its noises count
against the covariance. A WATCHED node is not eliminated: its variables become the functionals
themselves, with the right variances, and must be scaled too small to disturb the rest.
"""

import math

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import helper, kernel
from marfield._core.lapack import (
    LOWER,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    Pointer,
    at,
    gemm,
    symm,
    syr2k,
)
from marfield._core.small import (
    ADD,
    LOWER_PART,
    STORE,
    cholesky,
    divide,
    multiply,
    square,
    transpose,
)
from marfield.tree.layout import Blocks, Layout

MEASURED, WATCHED = 1, 2


@helper
def _sizes(layout: Layout, node: int) -> tuple[int, int, int]:
    return (
        layout.own_start[node + 1] - layout.own_start[node],
        layout.kept_start[node + 1] - layout.kept_start[node],
        layout.noise_start[node + 1] - layout.noise_start[node],
    )


@helper
def _copy(rows: int, columns: int, source: Pointer, step: int, out: Pointer, out_step: int) -> None:
    for j in range(columns):
        for i in range(rows):
            out[j * out_step + i] = source[j * step + i]


@helper
def _clear_lower(size: int, front: Pointer) -> None:
    for j in range(size):
        for i in range(j, size):
            front[j * size + i] = 0.0


@helper
def _widen(s: int, seen: int, place: Pointer, narrow: Pointer, size: int, front: Pointer) -> None:
    """Copy a front over the own variables and those in sight into one over the whole state."""
    if s + seen < size:
        _clear_lower(size, front)
    for j in range(s + seen):
        source, column = at(narrow, j * (s + seen)), at(front, j * size)
        if j >= s:
            column = at(front, (s + place[j - s]) * size)
        for i in range(j, s if s + seen < size else size):
            column[i] = source[i]
        for i in range(max(j - s, 0), seen if s + seen < size else 0):
            column[s + place[i]] = source[s + i]


@helper
def _eliminate_front(k: int, b: int, front: Pointer, gain: Pointer) -> float:
    """Eliminate a front's first k variables. Return their log-determinant, or NaN.

    The rest of the front becomes the message to the parent; `gain` expresses the k variables.
    After a pivot that is not positive, ``gain[0]`` holds its place among them.
    """
    size = k + b
    failed = cholesky(size, k, front, size)
    if failed >= 0:
        gain[0] = failed
        return math.nan
    below, message = at(front, k), at(front, k * size + k)
    square(b, b, k, -1.0, below, size, ADD, message, size)
    log_determinant = 0.0
    for j in range(k):
        log_determinant += 2.0 * math.log(front[j * size + j])
        column, source = at(gain, j * size), at(below, j * size)
        for i in range(k):
            column[i] = i == j
        for i in range(b):
            column[k + i] = -source[i]
    divide(size, k, 0, front, size, gain, size)
    return log_determinant


@helper
def _eliminate_multipliers(role: int, k: int, b: int, front: Pointer, gain: Pointer) -> float:
    size = k + b
    if role == WATCHED:
        for j in range(k):
            for i in range(size):
                gain[j * size + i] = 0.0 if i < k else front[j * size + i]
            gain[j * size + j] = math.sqrt(max(-front[j * size + j], 0.0))
        return 0.0
    _negate_lower(size, front)
    log_determinant = _eliminate_front(k, b, front, gain)
    _negate_lower(size, front)
    return log_determinant


@helper
def _negate_lower(size: int, front: Pointer) -> None:
    for j in range(size):
        for i in range(j, size):
            front[j * size + i] = -front[j * size + i]


@helper
def _eliminate_noise(
    s: int,
    b: int,
    k: int,
    front: Pointer,
    prior: Pointer,
    gain: Pointer,
    noise_gain: Pointer,
    scratch: Pointer,
) -> float:
    """Substitute ``v = B w + A u`` in a front and eliminate w, so that Q is never inverted."""
    size, width = s + b, k + b
    if s == 0 or width == 0:
        return 0.0
    changed, half = scratch, at(scratch, width * width)
    message, changed_message = at(front, s * size + s), at(changed, k * width + k)
    _clear_lower(width, changed)
    _copy(b, b, message, size, changed_message, width)
    for j in range(k):
        changed[j * width + j] = 1.0
    symm(RIGHT, LOWER, width, s, 0.5, front, size, prior, width, 0.0, half, width)
    for j in range(s):
        for i in range(b):
            half[j * width + k + i] += front[j * size + s + i]
    syr2k(LOWER, PLAIN, width, s, 1.0, half, width, prior, width, 1.0, changed, width)
    log_determinant = _eliminate_front(k, b, changed, noise_gain)
    _copy(b, b, changed_message, width, message, size)
    gemm(PLAIN, PLAIN, width, s, k, 1.0, noise_gain, width, prior, width, 0.0, gain, width)
    for j in range(s):
        for i in range(k, width):
            gain[j * width + i] += prior[j * width + i]
    return log_determinant


@kernel
def eliminate(
    nodes: Ints,
    layout: Layout,
    sight: Layout,
    whitened: bool,
    roles: Ints,
    prior: Blocks,
    prior_fronts: Blocks,
    information: tuple[Ints, Ints, Floats],
    gain: Blocks,
    noise_gain: Blocks,
    fronts: Blocks,
    scratch: Floats,
    log_determinant: Floats,
) -> None:
    """Sweep up, adding `information`, a lower triangle by columns whose rows are state positions.

    A node whose front is not positive definite gets NaN for its log-determinant.
    """
    column_start, row_position, weight = information
    for node in nodes:
        s, b, k = _sizes(layout, node)
        size = s + b
        front, matrix = at(fronts.entries, fronts.start[node]), at(prior.entries, prior.start[node])
        seen = _sizes(sight, node)[1]
        if not (whitened and s > 0 and prior.start[node] >= 0):
            _clear_lower(size, front)
        elif prior_fronts.start[node] < 0 and seen == b:
            square(size, size, s, 1.0, matrix, size, STORE, front, size)
        else:
            narrow, width = at(scratch, 0), s + seen
            if prior_fronts.start[node] < 0:
                square(width, width, s, 1.0, matrix, width, STORE, narrow, width)
            else:
                narrow = at(prior_fronts.entries, prior_fronts.start[node])
            _widen(s, seen, at(sight.kept_position, sight.kept_start[node]), narrow, size, front)

        for j in range(s):
            variable = layout.own_start[node] + j
            for entry in range(column_start[variable], column_start[variable + 1]):
                front[j * size + row_position[entry]] += weight[entry]

        child = node - 1
        while child >= layout.first[node]:
            child_own, kept, _ = _sizes(layout, child)
            position = at(layout.kept_position, layout.kept_start[child])
            for j in range(kept):
                corner = (child_own + j) * (child_own + kept) + child_own
                source = at(fronts.entries, fronts.start[child] + corner)
                column = at(front, position[j] * size)
                for i in range(j, kept):
                    column[position[i]] += source[i]
            child = layout.first[child] - 1

        out = at(gain.entries, gain.start[node])
        if roles.size and roles[node]:
            log_determinant[node] = _eliminate_multipliers(roles[node], s, b, front, out)
        elif whitened:
            log_determinant[node] = _eliminate_front(s, b, front, out)
        else:
            noise_out = at(noise_gain.entries, noise_gain.start[node])
            log_determinant[node] = _eliminate_noise(
                s, b, k, front, matrix, out, noise_out, at(scratch, 0)
            )


@kernel
def collect(
    nodes: Ints,
    layout: Layout,
    gain: Blocks,
    potential: Floats,
    messages: Blocks,
    scratch: Floats,
    noise: Floats,
) -> None:
    """Sweep the columns of `potential` up, into the noises that drive the posterior mean."""
    count = potential.shape[1]
    for node in nodes:
        s, b, k = _sizes(layout, node)
        local = at(messages.entries, messages.start[node])
        _copy(s * count, 1, at(potential, layout.own_start[node] * count), 0, local, 0)
        for i in range(s * count, (s + b) * count):
            local[i] = 0.0
        child = node - 1
        while child >= layout.first[node]:
            child_own, kept, _ = _sizes(layout, child)
            source = at(messages.entries, messages.start[child] + child_own * count)
            for j in range(kept):
                row = at(local, layout.kept_position[layout.kept_start[child] + j] * count)
                for i in range(count):
                    row[i] += source[j * count + i]
            child = layout.first[child] - 1
        width, out = k + b, at(scratch, 0)
        if width > 0:
            matrix = at(gain.entries, gain.start[node])
            gemm(
                PLAIN,
                TRANSPOSED,
                count,
                width,
                s,
                1.0,
                local,
                count,
                matrix,
                width,
                0.0,
                out,
                count,
            )
            _copy(k * count, 1, out, 0, at(noise, layout.noise_start[node] * count), 0)
            for i in range(b * count):
                local[s * count + i] += out[k * count + i]


@kernel
def propagate(
    nodes: Ints,
    layout: Layout,
    matrices: Blocks,
    row_start: Ints,
    drive: Floats,
    state: Floats,
    scratch: Floats,
    out: Floats,
) -> None:
    """Sweep down: a node's rows of `out` are its matrix times its `drive` and kept `state`."""
    count = drive.shape[1]
    for index in range(nodes.size - 1, -1, -1):
        node = nodes[index]
        _, b, k = _sizes(layout, node)
        local = at(scratch, 0)
        _copy(k * count, 1, at(drive, layout.noise_start[node] * count), 0, local, 0)
        for j in range(b):
            row = at(state, layout.kept_variable[layout.kept_start[node] + j] * count)
            for i in range(count):
                local[(k + j) * count + i] = row[i]
        rows, width = row_start[node + 1] - row_start[node], (k + b) * (matrices.start[node] >= 0)
        matrix = at(matrices.entries, matrices.start[node])
        result = at(out, row_start[node] * count)
        step = max(width, 1)
        gemm(PLAIN, PLAIN, count, rows, width, 1.0, local, count, matrix, step, 0.0, result, count)


@kernel
def spread_covariance(
    nodes: Ints,
    layout: Layout,
    roles: Ints,
    gain: Blocks,
    whole_leaves: bool,
    fronts: Blocks,
    scratch: Floats,
    variance: Floats,
) -> None:
    """Sweep covariances down. Leaves compute only their variances, unless `whole_leaves`."""
    for index in range(nodes.size - 1, -1, -1):
        node = nodes[index]
        s, b, k = _sizes(layout, node)
        size, width = s + b, k + b
        front, matrix = at(fronts.entries, fronts.start[node]), at(gain.entries, gain.start[node])
        kept, below, beside = at(front, s * size + s), at(front, s), at(front, s * size)
        if b > 0:
            above = layout.parent[node]
            above_own, above_kept, _ = _sizes(layout, above)
            position = at(layout.kept_position, layout.kept_start[node])
            for j in range(b):
                start = fronts.start[above] + position[j] * (above_own + above_kept)
                source, column = at(fronts.entries, start), at(kept, j * size)
                for i in range(b):
                    column[i] = source[position[i]]

        on_kept = at(matrix, k)
        multiply(b, s, b, 1.0, kept, size, on_kept, 1, width, STORE, below, size)
        if layout.first[node] < node or whole_leaves:
            sign, on_noise = -1.0 if roles.size and roles[node] == MEASURED else 1.0, at(scratch, 0)
            transpose(b, s, below, size, beside, size)
            transpose(k, s, matrix, width, on_noise, s)
            multiply(s, s, k, sign, on_noise, s, matrix, 1, width, STORE + LOWER_PART, front, size)
            multiply(s, s, b, 1.0, beside, size, on_kept, 1, width, ADD + LOWER_PART, front, size)
            for j in range(s):
                for i in range(j):
                    front[j * size + i] = front[i * size + j]
        else:
            for j in range(s):
                total = 0.0
                for i in range(k):
                    total += matrix[j * width + i] ** 2
                for i in range(b):
                    total += on_kept[j * width + i] * below[j * size + i]
                front[j * size + j] = total
        for j in range(s):
            variance[layout.own_start[node] + j] = max(front[j * size + j], 0.0)


@kernel
def locate(layout: Layout, column_start: Ints, row: Ints, position: Ints) -> int:
    """Find each row of a sorted lower triangle in the state of the node that owns its column.

    Return the first entry whose row that state lacks, or -1.
    """
    for node in range(layout.parent.size):
        own, end = layout.own_start[node], layout.own_start[node + 1]
        for variable in range(own, end):
            kept = layout.kept_start[node]
            for entry in range(column_start[variable], column_start[variable + 1]):
                if row[entry] < end:
                    position[entry] = row[entry] - own
                    continue
                last = layout.kept_start[node + 1]
                while kept < last and layout.kept_variable[kept] < row[entry]:
                    kept += 1
                if kept == last or layout.kept_variable[kept] != row[entry]:
                    return entry
                position[entry] = end - own + kept - layout.kept_start[node]
    return -1
