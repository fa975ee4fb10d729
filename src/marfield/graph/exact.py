"""Exact factors of a precision matrix, and the reasons why one may not exist."""

from typing import Protocol

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.threads import blas_threads
from marfield.graph.dense import Dense
from marfield.graph.forest import Forest
from marfield.graph.fronts import Fronts
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Edges, Rows
from marfield.graph.supernodes import group_variables
from marfield.tree.factor import PivotError

# Eigenvalues of J at unit diagonal. Between minus the first and the second, J counts as singular.
_SHIFT = 1e-9
_LEAST_EIGENVALUE = 8 * np.finfo(np.float64).eps
_PROBE = np.random.default_rng(0).random(4093)  # A prime, so that it repeats across no usual grid.


class Factor(Protocol):
    """Arrays have a row per variable and a column per case."""

    @property
    def log_determinant(self) -> float: ...
    def solve(self, columns: Floats) -> Floats: ...
    def variances(self) -> Floats: ...
    def errors(self, count: int, rng: np.random.Generator) -> Floats: ...


Plan = Dense | Forest | Fronts


class DefinitenessError(np.linalg.LinAlgError):
    """J is not positive definite. `variable` is one that takes part in the fault."""

    variable: int = -1
    singular: bool = False


def not_definite(model: GraphModel, variable: int, singular: bool) -> DefinitenessError:
    where = f"node {model.node_of[variable]}" + ("" if model.scalar else f" (row {variable})")
    error = DefinitenessError(
        f"J is singular to working precision: nothing fixes the value at {where}. If J only "
        "penalises differences, observe a node in each connected part, or add a constraint."
        if singular
        else f"J is indefinite, not positive definite: at {where} the couplings outweigh the "
        "diagonal. Check the signs and sizes in J."
    )
    error.variable, error.singular = variable, singular
    return error


def check_diagonal(model: GraphModel, diagonal: Floats) -> None:
    if not diagonal.min() > 0:
        worst = int(diagonal.argmin())
        raise not_definite(model, worst, model.J[[worst]].count_nonzero() == 0)


def node_forest(model: GraphModel) -> Forest:
    return Forest.peel(model.node_count, Edges.of(model.node_graph()))


def forest_plan(model: GraphModel, forest: Forest) -> Plan:
    """Plan to eliminate a model leaves first. Vector nodes go through the tree engine."""
    if model.scalar:
        return forest
    rank = np.argsort(forest.order())
    rows = Rows.of(model.J)
    return Fronts.of(rows, group_variables(rows, np.argsort(rank[model.node_of], kind="stable")))


@blas_threads(1)  # Once, and not for each sweep.
def factor_and_mean(
    model: GraphModel, plan: Plan, workers: int | None, diagonal: Floats | None = None
) -> tuple[Factor, Floats]:
    """Factorise J, with another `diagonal` if given. It must be definite beyond rounding."""
    diagonal = model.J.diagonal() if diagonal is None else diagonal
    check_diagonal(model, diagonal)
    try:
        factor = plan.factor(diagonal, model.J.data, workers)
    except PivotError as error:
        try:
            plan.factor(diagonal * (1 + _SHIFT), model.J.data, workers)
        except PivotError as still:
            raise not_definite(model, still.variable, singular=False) from None
        raise not_definite(model, error.variable, singular=True) from None

    # Rounding can leave a zero pivot just positive. One step of inverse iteration shows that.
    root = np.sqrt(diagonal)
    probe = np.resize(_PROBE, model.size)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, response = factor.solve(np.column_stack([model.h, probe * root])).T
        response = response * root
        if not probe @ response > _LEAST_EIGENVALUE * (response @ response):
            raise not_definite(model, int(np.abs(response).argmax()), singular=True)
    if not np.isfinite(mean).all():
        raise ValueError("The mean overflows: h is too large for J. Rescale them.")
    return factor, np.ascontiguousarray(mean)
