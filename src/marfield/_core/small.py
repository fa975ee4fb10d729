"""Dense algebra for a tree's nodes, most of which are too small for LAPACK to reach its speed.

Matrices are pointers, stored by columns that lie `step` apart. The factorisation and the solve
halve their work recursively, so nearly all of it is in `multiply`, which passes large products on
to BLAS. Both are backward stable.
"""

import math

from marfield._core.jit import routine
from marfield._core.lapack import LOWER, PLAIN, TRANSPOSED, Pointer, at, gemm, syrk
from marfield._core.registers import CACHED, COLUMNS, ROWS, multiply_tile, substitute_tile

# What a product does to its result: flags that add up. Above the diagonal a LOWER_PART is spoilt.
STORE, ADD, LOWER_PART = 0, 1, 2


@routine("iiidpipiiipi")
def multiply(
    rows: int,
    columns: int,
    depth: int,
    alpha: float,
    a: Pointer,
    a_step: int,
    b: Pointer,
    b_down: int,
    b_across: int,
    flags: int,
    c: Pointer,
    c_step: int,
) -> None:
    """Put ``alpha a b`` in c. One of b's two steps must be 1."""
    adds, slope = flags & ADD != 0, 1 if flags & LOWER_PART else 0
    if rows * depth > CACHED:
        is_plain = b_down == 1 and b_across >= depth
        form, b_step = (PLAIN, b_across) if is_plain else (TRANSPOSED, b_down)
        gemm(PLAIN, form, rows, columns, depth, alpha, a, a_step, b, b_step, 1.0 * adds, c, c_step)
        return
    for j in range(0, columns, COLUMNS):
        n, part = columns - j, at(b, j * b_across)
        for i in range(slope * j, rows, ROWS):
            m, out, left = min(ROWS, rows - i), at(c, j * c_step + i), at(a, i)
            multiply_tile(
                m, n, depth, alpha, left, a_step, part, b_down, b_across, adds, out, c_step
            )


@routine("iiidpiipi")
def square(
    rows: int,
    columns: int,
    depth: int,
    alpha: float,
    a: Pointer,
    step: int,
    flags: int,
    c: Pointer,
    c_step: int,
) -> None:
    """Put the lower part of the first columns of ``alpha a a'`` in c."""
    done = columns if rows * depth > CACHED else 0
    if done:
        syrk(LOWER, PLAIN, done, depth, alpha, a, step, 1.0 * flags, c, c_step)
    rest, part, out = rows - done, flags + (0 if done else LOWER_PART), at(c, done)
    multiply(rest, columns, depth, alpha, at(a, done), step, a, step, 1, part, out, c_step)


@routine("iipiipi")
def _substitute(
    rows: int, columns: int, t: Pointer, t_down: int, t_across: int, x: Pointer, step: int
) -> None:
    for i in range(0, rows, ROWS):
        substitute_tile(min(ROWS, rows - i), columns, t, t_down, t_across, at(x, i), step)


@routine("iipi")
def cholesky(rows: int, columns: int, a: Pointer, step: int) -> int:
    """Overwrite a symmetric matrix's first columns with those of its lower factor.

    Return -1, or the first column whose pivot is not positive. The upper triangle is spoilt.
    """
    for first in range(0, columns, COLUMNS):
        width, corner = min(COLUMNS, columns - first), at(a, first * step + first)
        for j in range(width):
            for k in range(j):
                for i in range(j, width):
                    corner[j * step + i] -= corner[k * step + i] * corner[k * step + j]
            if not corner[j * step + j] > 0.0:
                return first + j
            inverse = 1.0 / math.sqrt(corner[j * step + j])
            for i in range(j, width):
                corner[j * step + i] *= inverse
        done = first + width
        _substitute(rows - done, width, corner, step, 1, at(corner, width), step)
        if done < columns:
            half = done & -done  # The half that has just ended updates its twin.
            ended, twin = at(a, (done - half) * step + done), at(a, done * step + done)
            m, n = rows - done, min(half, columns - done)
            square(m, n, half, -1.0, ended, step, ADD, twin, step)
    return -1


@routine("iiipipi")
def divide(
    rows: int, columns: int, lead: int, root: Pointer, root_step: int, x: Pointer, step: int
) -> None:
    """Overwrite x with its product with the inverse of a lower triangle.

    Row i of x must be zero beyond column ``i + lead``.
    """
    for last in range(columns, 0, -COLUMNS):
        first = max(last - COLUMNS, 0)
        top, end = max(first - lead, 0), last - 1
        corner, column = at(root, end * root_step + end), at(x, end * step + top)
        _substitute(rows - top, last - first, corner, -1, -root_step, column, -step)
        if first > 0:
            half = (columns - first) & (first - columns)
            start = max(first - half, 0)
            ended, twin = at(x, first * step + top), at(x, start * step + top)
            m, n, part = rows - top, first - start, at(root, start * root_step + first)
            multiply(m, n, half, -1.0, ended, step, part, 1, root_step, ADD, twin, step)


@routine("iipipi")
def transpose(
    rows: int, columns: int, a: Pointer, a_step: int, out: Pointer, out_step: int
) -> None:
    for first in range(0, columns, 8):
        last = min(first + 8, columns)
        for i in range(rows):
            for j in range(first, last):
                out[i * out_step + j] = a[j * a_step + i]
