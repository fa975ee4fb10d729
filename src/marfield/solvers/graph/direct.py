"""The exact methods."""

from marfield._core.arrays import read_only
from marfield._core.memory import require_memory
from marfield.graph.constraints import constrained_factor_and_mean
from marfield.graph.dissection import dissect
from marfield.graph.exact import Plan, factor_and_mean, forest_plan, node_forest
from marfield.graph.fronts import Fronts
from marfield.graph.model import GraphModel
from marfield.solvers.graph.solution import Solution, Variances


def exact_plan(model: GraphModel, method: str = "auto") -> tuple[str, Plan]:
    """Return the exact method that suits the graph, or the one asked for, and its plan."""
    could_be_forest = not model.scalar or model.J.nnz < 3 * model.size
    if method == "tree" or (method == "auto" and could_be_forest):
        forest = node_forest(model)
        if not forest.unpeeled.any():
            return "tree", forest_plan(model, forest)
        if method == "tree":
            raise ValueError(
                f"The graph is not a forest: node {forest.unpeeled.argmax()} is on a cycle, or "
                'between two. Use method="nested-dissection".'
            )
    return "nested-dissection", dissect(model)


def solve_exactly(model: GraphModel, method: str, plan: Plan, workers: int | None) -> Solution:
    if isinstance(plan, Fronts):
        require_memory(plan.memory, "The exact factor")
    if model.constraints is None:
        factor, mean = factor_and_mean(model, plan, workers)
    else:
        factor, mean = constrained_factor_and_mean(model, *model.constraints, plan, workers)
    return Solution(
        model,
        method,
        read_only(mean),
        lambda: Variances(factor.variances(), "exact"),
        factor.log_determinant,
        _factor=factor,
    )
