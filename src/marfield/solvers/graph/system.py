"""A model scaled to unit diagonal, ``J = I - R``, on which the iterative methods work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints, ranges
from marfield._core.jit import kernel
from marfield._core.memory import require_memory
from marfield._core.threads import run_all, worker_count
from marfield.graph.exact import Factor, check_diagonal, forest_plan, not_definite
from marfield.graph.forest import Forest, heaviest_forest
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Edges, Matrix, Rows, entry_rows, with_values

_THREADED_PRODUCT = 1e6  # Multiplications.
ROUNDING = 4 * np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class System:
    """`model` has unit diagonal. The original's x is `scale` times its x."""

    model: GraphModel
    scale: Floats
    workers: int = 1

    @classmethod
    def of(cls, model: GraphModel, workers: int | None = 1) -> System:
        diagonal, row, column = model.J.diagonal(), entry_rows(model.J), model.J.indices
        check_diagonal(model, diagonal)
        scale = diagonal**-0.5
        values = model.J.data * (scale[row] * scale[column])
        values[row == column] = 1.0
        scaled = model.replaced(J=with_values(model.J, values), h=model.h * scale)
        return cls(scaled, scale, worker_count(workers))

    @cached_property
    def graph(self) -> Matrix:
        """The nodes' graph, whose entries are those of -R, or the norms of its whitened blocks."""
        if self.model.scalar:
            return self.model.J
        graph, blocks = self.padded_blocks
        row = entry_rows(graph)
        own = blocks[row == graph.indices]
        values, vectors = np.linalg.eigh(own)
        if not values.min() > 0:
            node = values[:, 0].argmin()
            raise not_definite(self.model, self.model.node_start[node], values.min() > -ROUNDING)
        whiten = vectors / np.sqrt(values[:, None, :])
        whitened = whiten[row].mT @ blocks @ whiten[graph.indices]
        return with_values(graph, np.linalg.norm(whitened, 2, axis=(1, 2)))

    @cached_property
    def padded_blocks(self) -> tuple[Matrix, Floats]:
        """The nodes' graph, and J's block at each entry. Nodes are padded to one size."""
        J, graph = self.model.J, self.model.node_graph()
        width = int(np.diff(self.model.node_start).max())
        require_memory(64.0 * graph.nnz * width**2, "Padding every node to the largest")
        blocks = np.zeros((graph.nnz, width, width))
        blocks[entry_rows(graph) == graph.indices] = np.eye(width)
        row, within = entry_rows(J), self.place_in_node
        blocks[self._block_of_entry, within[row], within[J.indices]] = J.data
        return graph, blocks

    @cached_property
    def place_in_node(self) -> Ints:
        return np.arange(self.model.size) - self.model.node_start[self.model.node_of]

    @cached_property
    def _block_of_entry(self) -> Ints:
        J, node = self.model.J, self.model.node_of
        pairs = node[entry_rows(J)] * self.model.node_count + node[J.indices]
        return np.unique(pairs, return_inverse=True)[1]

    @cached_property
    def edges(self) -> Edges:
        return Edges.of(self.graph)

    @cached_property
    def strength(self) -> Floats:
        """``|R|`` on each edge."""
        return np.asarray(np.abs(self.graph.data[self.edges.entry]))

    def variables(self, nodes: Ints) -> Ints:
        if self.model.scalar:
            return nodes
        start = self.model.node_start
        return ranges(start[nodes], start[nodes + 1] - start[nodes])

    def node_norms(self, columns: Floats) -> Floats:
        squares = np.einsum("ij,ij->i", columns, columns)
        if not self.model.scalar:
            squares = np.add.reduceat(squares, self.model.node_start[:-1])
        return np.asarray(np.sqrt(squares))

    def restricted(self, nodes: Ints) -> System:
        """Return the model of some nodes, in rising order, given that the others are zero."""
        kept = self.variables(nodes)
        start = np.searchsorted(kept, np.append(self.model.node_start[nodes], self.model.size))
        J = self.model.J[kept][:, kept]
        part = self.model.replaced(
            J=J, h=self.model.h[kept], node_start=start, shape=None, pyramid=False
        )
        return System(part, self.scale[kept], self.workers)

    def on_cycles(self) -> Bools:
        """Mark the nodes that are left when leaves are stripped. A forest has none."""
        return Forest.peel(self.model.node_count, self.edges).unpeeled

    def heaviest_tree(self, weight: Floats, tidy: bool = True) -> Bools:
        return heaviest_forest(self.model.node_count, self.edges, weight, tidy)

    def tree_factor(self, chosen: Bools, diagonal: Floats | None = None) -> Factor:
        """Factorise the diagonal of J with some edges. Any that lie on cycles are left out."""
        model, forest = self.model, Forest.peel(self.model.node_count, self.edges.take(chosen))
        if not model.scalar:
            row, column = entry_rows(self.graph), self.graph.indices
            parent = np.full(model.node_count, -1)
            parent[forest.edges.first] = forest.edges.second
            kept = (row == column) | (parent[row] == column) | (parent[column] == row)
            J = with_values(model.J, model.J.data * kept[self._block_of_entry]).copy()
            J.eliminate_zeros()
            model = model.replaced(J=J)
        diagonal = np.ones(model.size) if diagonal is None else diagonal
        return forest_plan(model, forest).factor(diagonal, model.J.data, self.workers)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.model.J)

    def multiply(self, columns: Floats, out: Floats) -> Floats:
        """Write J times `columns` in `out`."""
        rows, size = self.rows, self.model.size
        if self.workers == 1 or rows.value.size * columns.shape[1] < _THREADED_PRODUCT:
            _multiply(rows, 0, size, columns, out)
        else:
            cuts = [size * part // self.workers for part in range(self.workers + 1)]
            run_all(
                lambda part: _multiply(rows, cuts[part], cuts[part + 1], columns, out),
                range(self.workers),
                self.workers,
            )
        return out

    def residual(self, columns: Floats, x: Floats, out: Floats) -> Floats:
        return np.subtract(columns, self.multiply(x, out), out=out)


@kernel
def _multiply(rows: Rows, first: int, stop: int, x: Floats, out: Floats) -> None:
    start, column, value = rows
    width = x.shape[1]
    for row in range(np.uint64(first), np.uint64(stop)):
        entry, end = start[row], start[np.uint32(row) + np.uint32(1)]
        if width == 1:
            total = 0.0
            for index in range(entry, end):
                total += value[index] * x[column[index], 0]
            out[row, 0] = total
        else:
            for case in range(width):
                out[row, case] = 0.0
            for index in range(entry, end):
                for case in range(width):
                    out[row, case] += value[index] * x[column[index], case]
