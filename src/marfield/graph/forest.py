"""The scalar forest solve, and the spanning forests that iterative methods give it."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.jit import kernel
from marfield.graph.pattern import Edges, Index
from marfield.tree.factor import PivotError


@dataclass(frozen=True, eq=False)
class Forest:
    """Edges from child (`first`) to parent (`second`), each after those beneath it."""

    edges: Edges
    unpeeled: Bools  # The nodes on or between cycles. None of them in a true forest.

    @classmethod
    def peel(cls, size: int, edges: Edges) -> Forest:
        """Strip leaves from a graph for as long as it has any."""
        degree, link = np.zeros((2, size), dtype=np.uint32)
        peeled = np.empty((3, min(size, edges.entry.size)), dtype=np.uint32)
        count = _peel(edges, degree, link, peeled)
        return cls(Edges(*peeled).take(slice(count)), degree > 0)

    def order(self) -> Ints:
        """Return the nodes with each before its parent."""
        root = np.ones(self.unpeeled.size, dtype=np.bool_)
        root[self.edges.first] = False
        return np.concatenate([self.edges.first, np.flatnonzero(root)])

    def factor(self, diagonal: Floats, entries: Floats, workers: int | None = 1) -> ForestFactor:
        """Factorise the matrix with this diagonal, whose edges take their values from `entries`."""
        pivot, gain = np.array(diagonal), entries[self.edges.entry]
        failed = _eliminate(self.edges.first, self.edges.second, gain, pivot)
        if failed >= 0 or not pivot.min() > 0:
            raise failed_pivot(failed if failed >= 0 else int(pivot.argmin()))
        return ForestFactor(self.edges, gain, pivot[:, None])


@dataclass(frozen=True, eq=False)
class ForestFactor:
    """``x[child] = -gain x[parent] + w``, where w has precision `pivot`."""

    edges: Edges
    gain: Floats
    pivot: Floats

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.pivot).sum())

    def solve(self, columns: Floats) -> Floats:
        x = np.array(columns, order="C")
        _pass_along(self.edges.first, self.edges.second, self.gain, False, x)
        x /= self.pivot
        return self._descend(self.gain, x)

    def variances(self) -> Floats:
        root = np.sqrt(self.pivot[:, 0])  # In units of the pivots, no square can overflow.
        gain = self.gain * root[self.edges.first] / root[self.edges.second]
        return self._descend(-(gain**2), np.ones_like(self.pivot))[:, 0] / self.pivot[:, 0]

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((self.pivot.size, count)) / np.sqrt(self.pivot)
        return self._descend(self.gain, noise)

    def _descend(self, gain: Floats, x: Floats) -> Floats:
        _pass_along(self.edges.second, self.edges.first, gain, True, x)
        return x


def failed_pivot(variable: int) -> PivotError:
    error = PivotError(f"The pivot of variable {variable} is not positive.")
    error.variable = variable
    return error


def heaviest_forest(size: int, edges: Edges, weight: Floats, tidy: bool = True) -> Bools:
    """Mark the edges of a maximum spanning forest.

    If `tidy`, ties go to the earlier edge. That sorts more slowly, but the solves run faster.
    """
    chosen = np.zeros(weight.size, dtype=np.bool_)
    _join(edges, np.argsort(-weight, stable=tidy), np.arange(size, dtype=np.uint32), chosen)
    return chosen


@kernel
def _peel(edges: Edges, degree: Index, link: Index, peeled: Index) -> int:
    # A node's link is the XOR of its remaining edges, and so a leaf's one edge.
    first, second, entry = edges
    for edge in range(entry.size):
        for node in (first[edge], second[edge]):
            degree[node] += 1
            link[node] ^= edge
    count = 0
    for start in range(degree.size - 1, -1, -1):
        leaf = start
        while leaf >= start and degree[leaf] == 1:
            last = link[leaf]
            parent = int(first[last]) + int(second[last]) - leaf
            peeled[0, count], peeled[1, count], peeled[2, count] = leaf, parent, entry[last]
            count += 1
            degree[leaf] = 0
            degree[parent] -= 1
            link[parent] ^= last
            leaf = parent
    return count


@kernel
def _eliminate(child: Index, parent: Index, gain: Floats, pivot: Floats) -> int:
    """Turn couplings into gains and the diagonal into pivots. Return a failing node, or -1."""
    for edge in range(gain.size):
        if not pivot[child[edge]] > 0.0:
            return int(child[edge])
        coupling = gain[edge]
        gain[edge] = coupling / pivot[child[edge]]
        pivot[parent[edge]] -= gain[edge] * coupling
    return -1


@kernel
def _pass_along(source: Index, target: Index, gain: Floats, backwards: bool, x: Floats) -> None:
    last, width = gain.size - 1, x.shape[1]
    for step in range(gain.size):
        edge = np.uint32(last - step if backwards else step)
        if width == 1:  # The usual case, without a loop to set up.
            x[target[edge], 0] -= gain[edge] * x[source[edge], 0]
        else:
            for column in range(width):
                x[target[edge], column] -= gain[edge] * x[source[edge], column]


@kernel
def _join(edges: Edges, order: Ints, leader: Index, chosen: Bools) -> None:
    for edge in order:
        a, b = edges.first[edge], edges.second[edge]
        # Climb both paths at once, splicing them together on the way (Rem's algorithm).
        while leader[a] != leader[b]:
            if leader[a] < leader[b]:
                a, b = b, a
            above = leader[a]
            leader[a] = leader[b]
            if above == a:
                chosen[edge] = True
                break
            a = above
