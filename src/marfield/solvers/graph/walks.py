"""Walk sums (Malioutov, Johnson and Willsky 2006). J is scaled to ``I - R`` throughout."""

import itertools
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import ConvergenceError
from marfield._core.memory import require_memory
from marfield.graph.model import GraphModel, check_model
from marfield.graph.pattern import Matrix, entries_in, with_values
from marfield.solvers.graph.belief import BeliefPropagation
from marfield.solvers.graph.iteration import Stopping
from marfield.solvers.graph.system import System
from marfield.tree.model import whole_number

_DENSE = 200
_MOST_TREE_NODES = 5_000_000


class Beliefs(NamedTuple):
    """Row k is after k sweeps. The rows end early if a precision stops being positive."""

    mean: Floats
    variance: Floats


def walk_sum_radius(model: GraphModel, *, tolerance: float = 1e-9) -> float:
    """Return the spectral radius of ``|R|``. Below 1 the model is walk-summable.

    Vector nodes use the norms of their whitened blocks, for which below 1 is still sufficient.
    """
    check_model(model)
    graph = System.of(model).graph
    size = graph.shape[0]
    # This is I + |R|, whose largest eigenvalue is also the largest in magnitude.
    shifted = with_values(graph, np.abs(graph.data))
    if size <= _DENSE or graph.nnz == size:
        return 0.0 if graph.nnz == size else float(np.linalg.eigvalsh(shifted.toarray())[-1] - 1)
    try:
        largest = eigsh(shifted, 1, which="LA", v0=np.ones(size), ncv=40, tol=tolerance)[0]
    except ArpackNoConvergence as error:
        raise ConvergenceError("The radius did not converge. Give a larger tolerance.") from error
    return float(largest[0] - 1)


def walk_sums(model: GraphModel, source: int, length: int, *, absolute: bool = False) -> Floats:
    """Sum the walks from one variable to each, by length. Returns shape (length + 1, n).

    The sums are in the model's own units, so in a walk-summable model the rows add up to the
    covariances with `source`. `absolute` sums the magnitudes of the walks instead.
    """
    check_model(model)
    _check_node("source", source, model.size)
    require_memory(8.0 * model.size * whole_number("length", length, least=0), "So long a walk")
    system = System.of(model)
    R = sparse.eye_array(model.size) - system.model.J
    R, sums = abs(R) if absolute else R, np.zeros((length + 1, model.size))
    sums[0, source] = system.scale[source]
    for step in range(length):
        sums[step + 1] = R @ sums[step]
    return sums * system.scale


def bp_sweeps(model: GraphModel, sweeps: int) -> Beliefs:
    """Record undamped parallel belief propagation, whether or not it converges."""
    check_model(model)
    require_memory(32.0 * model.size * whole_number("sweeps", sweeps, least=0), "So many sweeps")
    system = System.of(model)
    method, x = BeliefPropagation(system, Stopping()), np.zeros((model.size, 1))
    means, variances = [], []
    with suppress(ConvergenceError), np.errstate(over="ignore", invalid="ignore"):
        for _ in itertools.islice(method.steps(system.model.h[:, None], x), sweeps + 1):
            means.append(x[:, 0] * system.scale)
            variances.append(method.messages.variances() * system.scale**2)
    return Beliefs(np.array(means), np.array(variances))


def computation_tree(model: GraphModel, node: int, depth: int) -> tuple[GraphModel, Ints]:
    """Unroll the paths from `node` that never turn back, up to `depth` edges.

    Returns the tree, whose node 0 is the root, and the node that each of its nodes copies.
    The root's marginal is belief propagation's after `depth` parallel sweeps.
    """
    check_model(model)
    _check_node("node", node, model.node_count)
    system, graph = System.of(model), model.node_graph()
    origins, parents = [np.array([node])], [np.array([-1])]
    came_from, count = np.array([-1]), 1
    for level in range(whole_number("depth", depth, least=0)):
        tips = origins[-1]
        degree = np.diff(graph.indptr)[tips]
        if count + degree.sum() > _MOST_TREE_NODES:
            raise ValueError(
                f"The tree is too large. From this node, depth can be {level} at most."
            )
        tip, onward, _ = entries_in(graph, tips)
        new = (onward != tips[tip]) & (onward != came_from[tip])
        if not new.any():
            break
        origins.append(onward[new].astype(np.int64))
        parents.append(count - tips.size + tip[new])
        came_from, count = tips[tip[new]], count + int(new.sum())
    origin, parent = np.concatenate(origins), np.concatenate(parents)
    sizes, copied = np.diff(model.node_start)[origin], system.variables(origin)
    links = sparse.csr_array(
        (np.ones(count - 1), (np.arange(1, count), parent[1:])), (count, count)
    )
    owner = np.repeat(np.arange(count), sizes)
    J: Matrix = (links + links.T + sparse.eye_array(count)).tocsr()[owner][:, owner].tocoo()
    J.data = model.J[copied[J.row], copied[J.col]]
    return GraphModel(J, model.h[copied], node_sizes=sizes), origin


def computation_tree_radius(model: GraphModel, depth: int = 1000) -> float:
    """Return the largest spectral radius of R among the computation trees of this depth.

    It rises with depth. Belief propagation's variances converge if it stays below 1.
    """
    check_model(model)
    whole_number("depth", depth)
    if not model.scalar:
        raise ValueError("The computation-tree radius is defined for scalar nodes.")
    system = System.of(model)
    identity = sparse.eye_array(model.size, format="csr")
    low, high = 0.0, float(abs(system.model.J).sum(axis=1).max() - 1)
    # The trees of I - R / r are positive definite, and the sweeps succeed, for r above the radius.
    while high - low > 1e-9 * high:
        middle = (low + high) / 2
        shrunk = system.model.replaced(J=identity + (system.model.J - identity) / middle)
        method = BeliefPropagation(System(shrunk, system.scale), Stopping())
        try:
            for _ in range(depth + 1):
                method.sweep_precisions()
            high = middle
        except ConvergenceError:
            low = middle
    return high


def _check_node(name: str, node: int, count: int) -> None:
    if whole_number(name, node, least=0) >= count:
        raise ValueError(f"{name} must be less than {count}; got {node}.")
