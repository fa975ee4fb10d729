"""Testing J before an iteration, which can converge for a matrix that is not a precision."""

import itertools

import numpy as np
from scipy.sparse.csgraph import connected_components

from marfield._core.arrays import Bools
from marfield._core.errors import ConvergenceError
from marfield.graph.exact import factor_and_mean, not_definite
from marfield.graph.fronts import Fronts
from marfield.graph.model import GraphModel
from marfield.graph.pattern import entry_rows, with_values
from marfield.solvers.graph.direct import exact_plan
from marfield.solvers.graph.iteration import Stopping, conjugate_gradients
from marfield.solvers.graph.system import ROUNDING, System

_MOST_FACTORED = 20_000  # Variables.
_MOST_OPERATIONS = 1e10
_PROBE_STEPS = 100


def screened(model: GraphModel, workers: int | None) -> System:
    """Scale a model, refusing a J that is found to be singular or indefinite.

    The test is conclusive if J is diagonally dominant or cheap to factorise. Otherwise it finds
    a faulty edge, a free level, and negative eigenvalues that are not close to zero.
    """
    system, J = System.of(model, workers), model.J
    inverse_diagonal, rounding = system.scale**2, ROUNDING * np.diff(J.indptr)
    slack = 2 - with_values(J, np.abs(J.data)) @ np.ones(model.size) * inverse_diagonal
    if (slack >= -rounding).all() and not _in_parts_without(model, slack > rounding).any():
        return system
    if model.size <= _MOST_FACTORED:
        plan = exact_plan(model)[1]
        if not isinstance(plan, Fronts) or plan.operations <= _MOST_OPERATIONS:
            factor_and_mean(model, plan, workers)
            return system

    row = entry_rows(J)
    coupling = np.abs(system.model.J.data) * (row != J.indices)
    if coupling.max() >= 1 - ROUNDING:
        raise not_definite(model, int(row[coupling.argmax()]), coupling.max() <= 1 + ROUNDING)
    loose = _in_parts_without(model, np.abs(J @ np.ones(model.size)) * inverse_diagonal > rounding)
    if loose.any():
        raise not_definite(model, int(loose.argmax()), singular=True)
    probe, x = np.random.default_rng(0).random((model.size, 1)) - 0.4, np.zeros((model.size, 1))
    steps = conjugate_gradients(system, lambda residual: residual, probe, x, Stopping())
    try:
        next((error for error in itertools.islice(steps, _PROBE_STEPS) if error < 1e-6), None)
    except ConvergenceError:
        raise not_definite(model, int(np.abs(x).argmax()), singular=False) from None
    return system


def _in_parts_without(model: GraphModel, marked: Bools) -> Bools:
    """Mark the variables of the connected parts in which none is `marked`."""
    if marked.all():
        return ~marked
    # A symmetric graph's strong components are its components, and need no transpose.
    part = connected_components(model.J, connection="strong")[1]
    return np.asarray((np.bincount(part, marked) == 0)[part])
