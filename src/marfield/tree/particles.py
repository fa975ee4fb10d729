"""Particle belief propagation, after Ihler and McAllester (2009)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from marfield._core.arrays import Floats, Ints, Seed, finite
from marfield._core.errors import ConvergenceError
from marfield._core.jit import kernel
from marfield._core.memory import require_memory
from marfield._core.threads import run_all, worker_count
from marfield.tree.layout import postorder
from marfield.tree.model import whole_number

NodePotential = Callable[[Ints, Floats], ArrayLike]
EdgePotential = Callable[[Ints, Floats, Floats], ArrayLike]
Proposal = Callable[[int, np.random.Generator], tuple[ArrayLike, ArrayLike]]

_BATCH_ENTRIES = 2**18
_BATCHES_PER_WORKER = 8
_WIDENING = 3.0  # Of a belief's covariance, to make the next proposal.
_LEAST_SUM = 1e-200  # Below this a row's sum is taken again, in logarithms.


@dataclass(frozen=True, eq=False)
class Beliefs:
    """Each node's marginal, as weighted particles."""

    particles: Floats  # (nodes, n) or (nodes, n, d).
    weights: Floats  # (nodes, n); each row sums to one.
    log_normaliser: float  # An estimate: of the log-likelihood, if the potentials are densities.

    @property
    def effective_size(self) -> Floats:
        """How many equally weighted particles each node's are worth."""
        return np.asarray(1 / np.sum(self.weights**2, axis=1))

    @property
    def mean(self) -> Floats:
        return self.expectation(self.particles)

    @property
    def std(self) -> Floats:
        return np.sqrt(self.expectation((self.particles - self.mean[:, None]) ** 2))

    def expectation(self, values: ArrayLike) -> Floats:
        """Average a function of the particles, of shape (nodes, n, ...), at each node."""
        return np.asarray(np.einsum("sn,sn...->s...", self.weights, np.asarray(values)))


def particle_beliefs(
    parent: ArrayLike,
    node_potential: NodePotential,
    edge_potential: EdgePotential,
    proposal: tuple[ArrayLike, ArrayLike] | Proposal,
    *,
    particles: int = 300,
    rounds: int = 3,
    least_effective_size: float = 5.0,
    rng: Seed = None,
    workers: int | None = None,
) -> Beliefs:
    """Find the marginals of a tree with any potentials, in O(n^2) time per edge for n particles.

    The potentials return logarithms, for m nodes at a time, and are called from several threads.
    Vector states add a last axis of length d to each x.

    Parameters
    ----------
    parent : (nodes,) ints
        Each node's parent, or -1 for a root.
    node_potential : callable
        ``f(nodes, x)`` with x of shape (m, n) gives (m, n). It includes the roots' prior.
    edge_potential : callable
        ``f(nodes, x_parent, x)`` with shapes (m, n, 1) and (m, 1, n) gives (m, n, n), for the
        edges from `nodes` to their parents.
    proposal : (mean, std) or callable
        Where to draw first: Gaussians that broadcast to (nodes,) or (nodes, d), or
        ``f(n, rng)`` giving particles and their log-densities, of shape (nodes, n).
    rounds : int
        Each round after the first draws from a widened Gaussian fitted to the last beliefs.
    least_effective_size : float
        Raise `ConvergenceError` if a node ends with fewer effective particles.

    Examples
    --------
    >>> import marfield as mf
    >>> beliefs = mf.particle_beliefs(
    ...     [-1, 0],
    ...     lambda nodes, x: -abs(x - 2.0) * (nodes == 0)[:, None],
    ...     lambda nodes, above, x: -((x - above) ** 2),
    ...     proposal=(0.0, 5.0),
    ...     rng=0,
    ... )
    >>> beliefs.mean.round()
    array([2., 2.])
    """
    order = np.argsort(postorder(parent))
    links, random = np.array(parent, dtype=np.int64), np.random.default_rng(rng)
    particles, rounds = whole_number("particles", particles, 2), whole_number("rounds", rounds)
    threads = worker_count(workers)
    require_memory(
        particles * (80.0 * links.size + 48.0 * threads * particles), "That many particles"
    )
    x, log_density = _first_draw(proposal, links.size, particles, random)
    for left in range(rounds - 1, -1, -1):
        nodes = np.arange(links.size)
        own = _checked(node_potential(nodes, x), log_density.shape, "node_potential", nodes)
        beliefs = _propagate(links, order, x, own - log_density, edge_potential, threads)
        if left:
            x, log_density = _redraw(beliefs, random)
    size = beliefs.effective_size
    if not size.min() >= least_effective_size:
        raise _collapsed(int(size.argmin()), f"{size.min():.1f} of {particles} are effective")
    return beliefs


def _collapsed(node: int, symptom: str) -> ConvergenceError:
    return ConvergenceError(
        f"The particles of node {node} have collapsed: {symptom}. The proposal misses the belief, "
        "or a potential is too sharp. Use more particles or rounds, or a better proposal."
    )


def _checked(values: ArrayLike, shape: tuple[int, ...], name: str, nodes: Ints) -> Floats:
    given = np.asarray(values, dtype=np.float64)
    if given.ndim not in (0, len(shape)) or any(
        have not in (1, want) for have, want in zip(given.shape, shape, strict=False)
    ):
        raise ValueError(f"{name} must return shape {shape}; got {given.shape}.")
    logs = np.require(
        np.broadcast_to(given, shape) if given.shape != shape else given, None, ["C", "W"]
    )
    if not logs.max() < np.inf:
        node = nodes[np.argwhere(~(logs < np.inf))[0, 0]]
        raise ValueError(f"{name} is NaN or +inf at node {node}. A potential of zero is -inf.")
    return np.asarray(logs)


def _first_draw(
    proposal: tuple[ArrayLike, ArrayLike] | Proposal, size: int, n: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    if callable(proposal):
        x, log_density = (finite(each, "The proposal's draws") for each in proposal(n, rng))
        if x.ndim > 3 or x.shape[:2] != (size, n) or log_density.shape != (size, n):
            raise ValueError(f"proposal must give {n} particles and densities for {size} nodes.")
        return x, log_density
    mean, std = np.broadcast_arrays(*(np.atleast_1d(finite(p, "proposal")) for p in proposal))
    if mean.ndim > 2 or len(mean) not in (1, size) or (std <= 0).any():
        raise ValueError(
            f"proposal needs a mean and a positive std of shape ({size},) or ({size}, d); "
            "(1, d) serves all nodes."
        )
    centre = np.broadcast_to(mean.reshape(len(mean), -1), (size, mean[0].size))
    x, log_density = _gaussian(centre, std.reshape(len(std), -1, 1) * np.eye(std[0].size), n, rng)
    return x.reshape(size, n, *mean.shape[1:]), log_density


def _gaussian(
    mean: Floats, root: Floats, n: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    white = rng.standard_normal((len(mean), n, mean.shape[1]))
    volume = np.log(np.sqrt(2 * np.pi) * np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    return mean[:, None] + white @ root.mT, -np.sum(white**2, axis=2) / 2 - volume[:, None]


def _redraw(beliefs: Beliefs, rng: np.random.Generator) -> tuple[Floats, Floats]:
    size, n = beliefs.weights.shape
    x, mean = beliefs.particles.reshape(size, n, -1), beliefs.mean.reshape(size, -1)
    apart, spread = x - mean[:, None], x - x.mean(axis=1, keepdims=True)
    fitted = _WIDENING * (apart * beliefs.weights[:, :, None]).mT @ apart
    # Few effective particles say little about the spread, so the proposal only narrows in steps.
    trust = (1 - 1 / beliefs.effective_size.clip(1.01))[:, None, None] ** x.shape[2]
    covariance = trust * fitted + (1 - trust).clip(1e-6) * (spread.mT @ spread) / (9 * n)
    try:
        root = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        node = int(np.linalg.eigvalsh(covariance)[:, 0].argmin())
        raise _collapsed(node, "they do not span its state") from None
    drawn, log_density = _gaussian(mean, root, n, rng)
    return drawn.reshape(beliefs.particles.shape), log_density


def _propagate(
    parent: Ints, order: Ints, x: Floats, logs: Floats, potential: EdgePotential, workers: int
) -> Beliefs:
    """Run both sweeps. The edges' tables are too large to keep, so each sweep makes them anew."""
    n = logs.shape[1]
    logs -= np.log(n)
    edges, step = order[parent[order] >= 0], max(_BATCH_ENTRIES // n**2, 1)
    wave = workers * max(_BATCHES_PER_WORKER * _BATCH_ENTRIES // (step * n**2), 1)

    def tabulate(nodes: Ints) -> tuple[Ints, Floats, Floats, Floats]:
        given = potential(nodes, x[parent[nodes], :, None], x[nodes, None])
        table = _checked(given, (nodes.size, n, n), "edge_potential", nodes)
        top = table.max(axis=(1, 2)).clip(-1e300)
        # The floor keeps clear of subnormal numbers, which are slow.
        scaled = (table - top[:, None, None]).clip(-600.0, out=np.empty_like(table))
        return nodes, table, np.exp(scaled, out=scaled), top

    def tables(nodes: Ints) -> Iterator[tuple[Ints, Floats, Floats, Floats]]:
        parts = [nodes[start : start + step].copy() for start in range(0, nodes.size, step)]
        for start in range(0, len(parts), wave):
            yield from run_all(tabulate, parts[start : start + wave], workers)

    messages, work = np.empty_like(logs), np.empty((3, n))
    for batch in tables(edges):
        _pass(True, *batch, parent, logs, messages, work)
    dead = np.isneginf(logs[order]).all(axis=1)
    if dead.any():
        raise _collapsed(int(order[dead.argmax()]), "all of them have weight zero")
    log_normaliser = float(special.logsumexp(logs[parent < 0], axis=1).sum())
    for batch in tables(edges[::-1]):
        _pass(False, *batch, parent, logs, messages, work)
    return Beliefs(x, special.softmax(logs, axis=1), log_normaliser)


@kernel
def _pass(
    upward: bool,
    nodes: Ints,
    table: Floats,
    scaled: Floats,
    top: Floats,
    parent: Ints,
    logs: Floats,
    messages: Floats,
    work: Floats,
) -> None:
    """Send a message along each edge, adding it to the log-weights at the other end."""
    n, source, sums, weight = logs.shape[1], work[0], work[1], work[2]
    for edge in range(nodes.size):
        node, above, largest = nodes[edge], parent[nodes[edge]], -1e300
        for j in range(n):
            if upward:
                source[j] = logs[node, j]
            else:
                source[j] = logs[above, j] - max(messages[node, j], -1e300)
            largest, sums[j] = max(largest, source[j]), 0.0
        for j in range(n):
            weight[j] = math.exp(source[j] - largest)
        for i in range(n):
            if upward:
                total = 0.0
                for j in range(n):
                    total += scaled[edge, i, j] * weight[j]
                sums[i] = total
            elif weight[i] > 0.0:
                for j in range(n):
                    sums[j] += scaled[edge, i, j] * weight[i]
        for i in range(n):
            message = math.log(sums[i]) + largest + top[edge]
            if sums[i] < _LEAST_SUM:
                best, total = -1e300, 0.0
                for j in range(n):
                    weight[j] = source[j] + (table[edge, i, j] if upward else table[edge, j, i])
                    best = max(best, weight[j])
                for j in range(n):
                    if weight[j] > best - 40.0:
                        total += math.exp(weight[j] - best)
                message = best + math.log(total)
            if upward:
                messages[node, i] = message
            logs[above if upward else node, i] += message
