"""Markov models with discrete states on any tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints, Seed, finite, read_only
from marfield._core.errors import ConvergenceError
from marfield._core.threads import run_all, worker_count
from marfield.tree import discrete_sweeps as sweeps
from marfield.tree.evidence import Evidence
from marfield.tree.layout import postorder
from marfield.tree.model import checked_count, checked_indices, whole_number

_LANES = 256  # Samples in a block,
_BLOCK_ENTRIES = 2**21  # unless the tree is large.
_LEAST_TASK_ENTRIES = 2**17
_CROWD = 8  # Children.


@dataclass(frozen=True, eq=False)
class DiscretePosterior:
    """A discrete tree given evidence. The sums over samples are weighted."""

    log_likelihood: Floats  # (samples,)
    total_log_likelihood: float
    root_counts: Floats  # The roots' marginals, summed; shaped like the prior.
    pair_counts: Floats  # Parent-child marginals, summed; (tables, K, K).
    marginals: Floats | None  # (samples, n, K), if asked for.


class DiscreteTree:
    """A Markov model on a tree or forest whose n nodes each take one of K states.

    Its methods take an `Evidence`, or an array of states with -1 for those that are missing.
    Results lack the samples' axis if the evidence does. Each sample costs O(n K^2).

    Parameters
    ----------
    parent : (n,) ints
        Each node's parent, or -1 for a root. Nodes may come in any order.
    prior : (K,) or (roots, K) floats
        The distribution of every root, or of each in node order.
    transition : (K, K), (n, K, K) or (groups, K, K) floats
        ``transition[..., i, k]`` is the probability of child state k given parent state i.
        A root's table is ignored. A node with fewer states gives the others no probability.
    group : (n,) ints, optional
        The table of each node, where nodes share tables.

    Examples
    --------
    >>> import marfield as mf
    >>> tree = mf.DiscreteTree([-1, 0, 0], [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]])
    >>> tree.marginals([-1, 1, -1]).round(2)
    array([[0.1 , 0.9 ],
           [0.  , 1.  ],
           [0.18, 0.82]])
    """

    def __init__(
        self,
        parent: ArrayLike,
        prior: ArrayLike,
        transition: ArrayLike,
        group: ArrayLike | None = None,
    ) -> None:
        place = postorder(parent)
        links, size = np.array(parent, dtype=np.int64), place.size
        start, tables = finite(prior, "prior"), finite(transition, "transition")
        roots = np.flatnonzero(links < 0)
        if start.ndim == 0 or start.shape[:-1] not in ((), (roots.size,)):
            raise ValueError(f"prior needs shape (K,) or ({roots.size}, K); got {start.shape}.")
        states = start.shape[-1]
        if tables.ndim not in (2, 3) or tables.shape[-2:] != (states, states):
            raise ValueError(f"transition needs {states} x {states} tables; got {tables.shape}.")
        if group is None:
            group = np.zeros(size, dtype=np.int64) if tables.ndim == 2 else np.arange(len(tables))
        tables = tables.reshape(-1, states, states)
        groups = np.where(links < 0, 0, group) if np.shape(group) == (size,) else None
        if groups is None:
            raise ValueError(f"Give a table, or a group, for each of the {size} nodes.")
        groups = checked_indices(groups, len(tables), "group")
        used = np.bincount(groups[links >= 0], minlength=len(tables)) > 0
        _check_probabilities(start, "prior")
        _check_probabilities(np.where(used[:, None, None], tables, 1 / states), "transition")

        first = start.reshape(-1, 1, states).repeat(states, axis=1)
        table = groups.copy()
        table[roots] = len(tables) + np.arange(len(first))
        order = np.empty_like(place)
        order[place] = np.arange(size)
        crowded = np.bincount(links + 1, minlength=size + 1)[1:] > _CROWD
        self._plan = sweeps.Plan(order, links, table, np.concatenate([tables, first]), crowded)
        self._prior, self._transition = read_only(start), read_only(tables)
        self._group = read_only(groups)

    @property
    def parent(self) -> Ints:
        return read_only(self._plan.parent)

    @property
    def prior(self) -> Floats:
        return self._prior

    @property
    def transition(self) -> Floats:
        """The tables, with shape (tables, K, K). Node s uses ``transition[group[s]]``."""
        return self._transition

    @property
    def group(self) -> Ints:
        return self._group

    @property
    def size(self) -> int:
        return self._group.size

    @property
    def states(self) -> int:
        return int(self._prior.shape[-1])

    def log_likelihood(
        self, evidence: Evidence | ArrayLike, *, workers: int | None = None
    ) -> Floats:
        """Return the log-probability of each sample, which is ``-inf`` if it is impossible."""
        known = _as_evidence(evidence)
        parts = self._each_block(known, lambda _, block, total: self._up(block, total), workers)
        return _shaped(np.concatenate(parts), known)

    def infer(
        self, evidence: Evidence | ArrayLike, *, marginals: bool = True, workers: int | None = None
    ) -> DiscretePosterior:
        """Return likelihoods, summed pair marginals and, unless declined, all marginals."""
        known = _as_evidence(evidence)
        out = np.empty((self.size, self.states, known.count if marginals else 0))

        def sweep(lanes: slice, block: Floats, total: Floats) -> tuple[Floats, Floats]:
            _require_possible(self._up(block, total), lanes.start)
            pairs, work = np.zeros_like(self._plan.tables), np.empty(block.shape[1:])
            sweeps.sum_down(self._plan, block, work, work[0].copy(), known.weights[lanes], pairs)
            if marginals:
                out[:, :, lanes] = block
            return total, pairs

        parts = self._each_block(known, sweep, workers)
        total = np.concatenate([part[0] for part in parts])
        pairs = sum((part[1] for part in parts[1:]), parts[0][1])
        tables = len(self._transition)
        return DiscretePosterior(
            _shaped(total, known),
            float(total @ known.weights),
            pairs[tables:, 0].reshape(self._prior.shape),
            pairs[:tables],
            _shaped(np.moveaxis(out, -1, 0), known) if marginals else None,
        )

    def marginals(
        self, evidence: Evidence | ArrayLike | None = None, *, workers: int | None = None
    ) -> Floats:
        """Return each node's distribution, with shape (samples, n, K). No evidence: the prior's."""
        found = self.infer(self._or_nothing(evidence), workers=workers).marginals
        assert found is not None
        return found

    def most_likely(self, evidence: Evidence | ArrayLike, *, workers: int | None = None) -> Ints:
        """Return the jointly most probable states (Viterbi), with shape (samples, n)."""
        known = _as_evidence(evidence)
        with np.errstate(divide="ignore", invalid="ignore"):
            plan = self._plan._replace(tables=np.log(self._plan.tables))

        def sweep(lanes: slice, block: Floats, total: Floats) -> Ints:
            best = np.empty((self.size, total.size), dtype=np.int64)
            sweeps.best_states(plan, block, best, total)
            _require_possible(total, lanes.start)
            return best.T

        return _shaped(np.concatenate(self._each_block(known, sweep, workers, logs=True)), known)

    def sample(
        self, n: int, rng: Seed = None, *, given: Evidence | ArrayLike | None = None
    ) -> Ints:
        """Draw states with shape (n, size), from the prior or `given` one sample's evidence."""
        known = _as_evidence(self._or_nothing(given))
        if known.count != 1:
            raise ValueError(f"given must hold one sample; it holds {known.count}.")
        shape = (self.size, self.states, 1)
        block, total = known.block(known.nodes(*shape[:2]), 0, shape)
        _require_possible(self._up(block, total), 0)
        uniform = np.random.default_rng(rng).random((self.size, checked_count(n)))
        drawn = np.zeros(uniform.shape, dtype=np.int64)
        sweeps.draw_down(self._plan, block, uniform, drawn)
        return drawn.T

    def updated(self, posterior: DiscretePosterior, pseudocount: float = 0.0) -> DiscreteTree:
        """Return the tree that EM steps to. A row without counts stays as it is."""
        if not 0 <= pseudocount < np.inf:
            raise ValueError(f"pseudocount must not be negative; got {pseudocount}.")
        prior = _normalised(posterior.root_counts, pseudocount, self._prior)
        tables = _normalised(posterior.pair_counts, pseudocount, self._transition)
        return DiscreteTree(self._plan.parent, prior, tables, self._group)

    def fit(
        self,
        evidence: Evidence | ArrayLike,
        *,
        pseudocount: float = 0.0,
        tolerance: float = 1e-6,
        max_iterations: int = 2000,
        workers: int | None = None,
    ) -> DiscreteTree:
        """Run EM from this tree, until the log-likelihood moves by under `tolerance` of itself.

        `pseudocount` is added to each entry that has any probability to begin with.
        """
        known, tree, before = _as_evidence(evidence), self, -np.inf
        for _ in em_steps(tolerance, max_iterations):
            posterior = tree.infer(known, marginals=False, workers=workers)
            reached = posterior.total_log_likelihood
            if abs(reached - before) <= tolerance * abs(reached):
                break
            tree, before = tree.updated(posterior, pseudocount), reached
        return tree

    def _or_nothing(self, evidence: Evidence | ArrayLike | None) -> Evidence | ArrayLike:
        return np.full(self.size, -1) if evidence is None else evidence

    def _up(self, block: Floats, total: Floats) -> Floats:
        sweeps.sum_up(self._plan, block, np.empty(block.shape[1:]), np.ones(total.size), total)
        return total

    def _each_block[Outcome](
        self,
        known: Evidence,
        sweep: Callable[[slice, Floats, Floats], Outcome],
        workers: int | None,
        logs: bool = False,
    ) -> list[Outcome]:
        nodes, entries = known.nodes(self.size, self.states), self.size * self.states
        width = int(np.clip(_BLOCK_ENTRIES // entries, 1, _LANES))

        def run(start: int) -> Outcome:
            stop = min(start + width, known.count)
            shape = (self.size, self.states, stop - start)
            return sweep(slice(start, stop), *known.block(nodes, start, shape, logs))

        starts = np.arange(0, known.count, width)
        threads = min(worker_count(workers), 1 + entries * known.count // _LEAST_TASK_ENTRIES)
        shares = np.array_split(starts, threads)
        done = run_all(lambda share: [run(start) for start in share.tolist()], shares, threads)
        return [outcome for share in done for outcome in share]

    def __repr__(self) -> str:
        return f"DiscreteTree({self.size:,} nodes, {self.states} states)"


def em_steps(tolerance: float, max_iterations: int) -> Iterator[int]:
    """Count the steps of EM, and raise if the caller has not left the loop by the last."""
    if not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance must be finite and not negative; got {tolerance}.")
    yield from range(whole_number("max_iterations", max_iterations))
    raise ConvergenceError(
        f"EM was still improving after {max_iterations:,} steps. Raise max_iterations or tolerance."
    )


def _as_evidence(evidence: Evidence | ArrayLike) -> Evidence:
    return evidence if isinstance(evidence, Evidence) else Evidence(evidence)


def _shaped(result: np.ndarray, known: Evidence) -> np.ndarray:
    return result[0] if known.single else result


def _check_probabilities(rows: Floats, name: str) -> None:
    if (rows < 0).any():
        raise ValueError(f"{name} must not be negative; got {rows.min()}.")
    sums = rows.sum(axis=-1, keepdims=True)
    wrong = np.argwhere(np.abs(sums - 1) > 1e-6)
    if wrong.size:
        row = f"{name}{wrong[0, :-1].tolist() or ''}"
        raise ValueError(
            f"Probabilities must sum to one; those of {row} sum to {sums[tuple(wrong[0])]:.8g}."
        )


def _require_possible(log_likelihood: Floats, start: int) -> None:
    impossible = ~(log_likelihood > -1e299)
    if impossible.any():
        raise ValueError(
            f"Sample {start + impossible.argmax()} has probability zero under the model, "
            "to working precision, so it has no posterior."
        )


def _normalised(counts: Floats, pseudocount: float, old: Floats) -> Floats:
    counts = counts + pseudocount * (old > 0)
    sums = counts.sum(axis=-1, keepdims=True)
    rows: Floats = np.divide(counts, sums, out=old.copy(), where=sums > 0)
    return rows
