"""Adaptive block Gauss-Seidel (Chandrasekaran, Johnson and Willsky 2008).

A step costs time in proportion to its block, whatever the size of the model.
"""

import heapq
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import ConvergenceError
from marfield._core.jit import kernel
from marfield.graph.pattern import Matrix, Rows, entries_in

BlockSolve = Callable[[Matrix, Ints, Floats], Floats]


class BlockChooser:
    """Grows blocks over a graph whose entries, times `scale` at both ends, are those of R."""

    def __init__(self, graph: Matrix, scale: Floats) -> None:
        self.rows, self.scale = Rows.of(graph), scale
        self.bonus = np.zeros(scale.size)

    def choose(self, residual: Floats, size: int, candidates: Ints) -> Ints:
        """Return up to `size` nodes, rising. `residual` is zero outside `candidates`."""
        if candidates.size > size:  # The others can only join as neighbours.
            heavy = np.abs(residual[candidates]) * self.scale[candidates]
            candidates = candidates[np.argpartition(heavy, -size)[-size:]]
        block = np.empty(min(size, self.scale.size), dtype=np.int64)
        count = _grow(self.rows, self.scale, residual, candidates, self.bonus, block)
        return np.sort(block[:count])


class BlockRelaxer:
    """Solves for a block given the rest, in J with another `diagonal`."""

    def __init__(self, J: Matrix, diagonal: Floats) -> None:
        self.J, self.diagonal = J, diagonal
        self.place = np.zeros(diagonal.size, dtype=np.int32)  # One more than in the block.

    def relax(self, block: Ints, x: Floats, residual: Floats, solve: BlockSolve) -> Ints:
        """Update `x` and `residual`. Return the variables whose residuals changed."""
        row, column, value = entries_in(self.J, block)
        value[column == block[row]] = self.diagonal[block]
        self.place[block] = np.arange(1, block.size + 1)
        place = self.place[column] - 1
        self.place[block] = 0
        inside = place >= 0
        start = np.searchsorted(row[inside], np.arange(block.size + 1)).astype(np.int32)
        local = sparse.csr_array((value[inside], place[inside], start), shape=(block.size,) * 2)
        change = solve(local, block, residual[block])
        x[block] += change
        for case in range(x.shape[1]):
            np.subtract.at(residual[:, case], column, value * change[row, case])
        return np.asarray(column, dtype=np.int64)


def solve_block(local: Matrix, block: Ints, residual: Floats) -> Floats:
    options = {"SymmetricMode": True, "Equil": False}
    try:  # A block is too small for panels of columns to pay.
        factor = splu(local.T, "MMD_AT_PLUS_A", 0.0, relax=1, panel_size=1, options=options)
    except RuntimeError as error:
        raise ConvergenceError(f"the block around variable {block[0]} is singular") from error
    return np.asarray(factor.solve(residual))


@kernel
def _grow(
    rows: Rows, scale: Floats, residual: Floats, seeds: Ints, bonus: Floats, block: Ints
) -> int:
    """Move the heaviest node into the block, and add weight to its neighbours, until it is full.

    `bonus` is zero before and after. In between it is -1 on the block.
    """
    heap = [(-abs(residual[node]) * scale[node], node) for node in seeds]
    heapq.heapify(heap)
    count = 0
    while count < block.size and len(heap) > 0:
        lightness, node = heapq.heappop(heap)
        if bonus[node] < 0.0:
            continue
        bonus[node], block[count] = -1.0, node
        count += 1
        own = abs(residual[node]) * scale[node]
        for entry in range(rows.start[node], rows.start[node + 1]):
            other = np.int64(rows.column[entry])
            if bonus[other] >= 0.0:
                link = abs(rows.value[entry]) * scale[node] * scale[other]
                theirs = abs(residual[other]) * scale[other]
                if own + theirs > 0.0:
                    bonus[other] += link / max(1.0 - link, 1e-16) * (own + theirs)
                else:  # Beyond the residual's edge, follow where the change would spread.
                    bonus[other] = max(bonus[other], -link * lightness)
                heapq.heappush(heap, (-theirs - bonus[other], other))
    for index in range(count):
        bonus[block[index]] = 0.0
    for item in heap:
        bonus[item[1]] = 0.0
    return count
