"""One call for every method."""

from marfield.graph.model import GraphModel
from marfield.solvers.graph.direct import exact_plan, solve_exactly
from marfield.solvers.graph.solution import Solution

_EXACT = ("auto", "tree", "nested-dissection")


def solve(model: GraphModel, method: str = "auto", *, workers: int | None = None) -> Solution:
    """Find the means, variances and log-determinant of a model."""
    if method not in _EXACT:
        raise ValueError(f"method must be one of {', '.join(_EXACT)}; got {method!r}.")
    return solve_exactly(model, *exact_plan(model, method), workers)
