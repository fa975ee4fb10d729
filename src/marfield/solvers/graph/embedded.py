"""Embedded trees (Sudderth, Wainwright and Willsky 2004), and their adaptive forms."""

import itertools
from functools import cached_property

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints, offsets
from marfield.graph.exact import Factor
from marfield.graph.pattern import Matrix
from marfield.solvers.graph.iteration import (
    Correction,
    Method,
    Steps,
    Stopping,
    check_choice,
    richardson,
    worst_norm,
)
from marfield.solvers.graph.relaxation import BlockChooser, BlockRelaxer, solve_block
from marfield.solvers.graph.system import System
from marfield.tree.factor import PivotError
from marfield.tree.model import whole_number

VARIANTS = "cg", "one", "cycle", "adaptive", "blocks", "tree-blocks"
_MOST_TREES = 8
_FALLBACK = "A tree's matrix was not positive definite, so the diagonal stood in for it."


class EmbeddedTrees(Method):
    def __init__(
        self,
        system: System,
        stopping: Stopping,
        *,
        variant: str = "cg",
        block_size: int | None = None,
        tree_steps: int = 3,
    ) -> None:
        super().__init__(system, stopping)
        check_choice("variant", variant, VARIANTS)
        self.variant, self.tree_steps = variant, whole_number("tree_steps", tree_steps)
        usual = max(system.model.node_count // 8, 32)
        self.block_size = whole_number("block_size", usual if block_size is None else block_size)

    def for_many_columns(self) -> Method:
        return self if self.variant == "cg" else EmbeddedTrees(self.system, self.stopping)

    @cached_property
    def _heaviest(self) -> Factor:
        return tree_or_diagonal(self.system, self.system.heaviest_tree(self.system.strength), self)

    def precondition(self, residual: Floats) -> Floats:
        return self._heaviest.solve(residual)

    def steps(self, columns: Floats, x: Floats) -> Steps:
        if self.variant == "cg":
            return super().steps(columns, x)
        if self.variant.endswith("blocks"):
            return self._block_steps(columns, x)
        correct = self._adaptive(self.system) if self.variant == "adaptive" else self._cycling()
        return richardson(self.system, correct, columns, x)

    def _cycling(self) -> Correction:
        trees = _fixed_trees(self.system, 1 if self.variant == "one" else _MOST_TREES)
        self.details["trees"] = len(trees)
        factors = itertools.cycle([tree_or_diagonal(self.system, tree, self) for tree in trees])
        return lambda residual: next(factors).solve(residual)

    def _adaptive(self, system: System) -> Correction:
        reach = system.strength / np.maximum(1 - system.strength, 1e-16)

        def correct(residual: Floats) -> Floats:
            size = system.node_norms(residual)
            weight = reach * (size[system.edges.first] + size[system.edges.second])
            tree = system.heaviest_tree(weight, tidy=False)
            return tree_or_diagonal(system, tree, self).solve(residual)

        return correct

    def _block_steps(self, columns: Floats, x: Floats) -> Steps:
        system, residual = self.system, columns.copy()
        nodes = np.arange(system.model.node_count)
        chooser = BlockChooser(system.graph, np.ones(nodes.size))
        relaxer = BlockRelaxer(system.model.J, np.ones(system.model.size))
        solve = solve_block if self.variant == "blocks" else self._solve_by_trees
        while True:
            if worst_norm(residual) <= self.stopping.tolerance:
                system.residual(columns, x, residual)  # The updated one drifts from it.
            yield worst_norm(residual)
            block = chooser.choose(system.node_norms(residual), self.block_size, nodes)
            relaxer.relax(system.variables(block), x, residual, solve)

    def _solve_by_trees(self, local: Matrix, block: Ints, residual: Floats) -> Floats:
        model = self.system.model
        node = np.searchsorted(model.node_start, block, side="right")
        start = offsets(np.unique(node, return_counts=True)[1])
        part = System(model.replaced(J=local, node_start=start), self.system.scale[block])
        change = np.zeros_like(residual)
        steps = richardson(part, self._adaptive(part), residual, change)
        next(itertools.islice(steps, self.tree_steps, None))
        return change


def tree_or_diagonal(system: System, chosen: Bools, method: Method) -> Factor:
    """Factorise a tree. Without walk-summability that can fail, and `method` then says so."""
    try:
        return system.tree_factor(chosen)
    except PivotError:
        if _FALLBACK not in method.notes:
            method.notes.append(_FALLBACK)
        return system.tree_factor(np.zeros_like(chosen))


def _fixed_trees(system: System, most: int) -> list[Bools]:
    """Return combs on a grid. On other graphs each tree prefers the edges not yet used."""
    model, edges = system.model, system.edges
    weights = []
    if model.shape is not None and not model.pyramid:
        first, second = (np.array(np.unravel_index(end, model.shape)) for end in edges[:2])
        step = np.abs(second - first)
        for turn in range(min(len(model.shape), most)):
            # Edges along the first axis, then those along the next where the first is 0, ...
            comb, on_spine = np.zeros(edges.entry.size, dtype=np.bool_), step.sum(axis=0) == 1
            for axis in np.roll(np.arange(len(model.shape))[::-1], -turn):
                comb |= on_spine & (step[axis] == 1)
                on_spine &= first[axis] == 0
            weights.append(comb + system.strength / 2)
        return [system.heaviest_tree(weight) for weight in weights]
    trees: list[Bools] = []
    uses = np.zeros(edges.entry.size)
    while not trees or (len(trees) < most and not uses.all()):
        trees.append(system.heaviest_tree(system.strength - uses))
        uses += trees[-1]
    return trees
