"""Trees over columns of categories."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from marfield._core.arrays import Floats, Ints, Seed
from marfield.learn.counts import Counts, distances_from
from marfield.learn.model import LearnedTree, in_kind
from marfield.learn.samples import Name, Names, aligned, codes
from marfield.tree.discrete import DiscreteTree
from marfield.tree.evidence import Evidence


@dataclass(frozen=True, eq=False)
class Choices:
    """The most probable category of each entry, taken one entry at a time.

    Attributes
    ----------
    values, probability : like the samples
        The category, and how probable it is. An entry that was given has probability one.
    probabilities : (rows, columns, K) floats
        The probability of each of the column's categories, padded with zeros.
    """

    values: Any
    probability: Any
    probabilities: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CategoricalTree(LearnedTree):
    """A discrete Markov tree. The weight of an edge is its mutual information, in nats.

    Attributes
    ----------
    categories : tuple of tuples
        The values of each column.
    model : DiscreteTree
        The same tree, whose states are positions among the `categories`.
    """

    categories: tuple[Names, ...]
    model: DiscreteTree

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = [len(values) for values in self.categories if len(set(values)) == len(values)]
        if len(sizes) != len(self.columns) or len(sizes) != len(self.categories):
            raise ValueError("Each column needs a list of different categories.")
        beyond = np.arange(self.model.states) >= np.array(sizes)[:, None]
        if max(sizes) > self.model.states or self.model.marginals()[: len(sizes)][beyond].any():
            raise ValueError("The categories do not match the states of the tables.")

    @cached_property
    def joint_tables(self) -> Floats:
        """The joint distribution of each node's parent and itself, shape (nodes, K, K)."""
        marginals = self.model.marginals()
        joint = marginals[self.parent, :, None] * self.model.transition[self.model.group]
        root = self.parent.argmin()
        joint[root] = np.diag(marginals[root])
        return joint

    @property
    def parameter_count(self) -> int:
        return parameter_count(self.parent, self._sizes())

    @property
    def distances(self) -> Floats:
        joint, sizes = self.joint_tables, self._sizes()
        values = np.linalg.svdvals(joint / np.sqrt(_independent(joint).clip(1e-300)))
        shared = np.arange(values.shape[1]) < np.minimum(sizes, sizes[self.parent])[:, None]
        return distances_from(values.prod(axis=1, where=shared)).clip(0)

    def fill(self, samples: Any, *, workers: int | None = None) -> Choices:
        """Estimate the missing entries of each row from the rest of it."""
        frame = aligned(samples, self.columns)
        chances = self._marginals(frame, workers)[:, : len(self.columns)]
        return Choices(
            in_kind(self._decoded(chances.argmax(axis=2)), samples, frame),
            in_kind(chances.max(axis=2), samples, frame),
            chances,
        )

    def hidden(self, samples: Any, *, workers: int | None = None) -> Choices:
        """Estimate the hidden nodes' states in each row. Their numbering is arbitrary."""
        frame, names = aligned(samples, self.columns), self.nodes[len(self.columns) :]
        chances = self._marginals(frame, workers)[:, len(self.columns) :]
        best = chances.argmax(axis=2), chances.max(axis=2)
        values, probability = (in_kind(part, samples, frame, names) for part in best)
        return Choices(values, probability, chances)

    def sample(self, n: int, rng: Seed = None, *, given: Mapping[Name, Any] | None = None) -> Any:
        """Draw n rows, in which some columns' values may be `given`."""
        known = None if given is None else self._evidence(self._row(given))
        return self._drawn_table(self._decoded(self.model.sample(n, rng, given=known)))

    def _sizes(self) -> Ints:
        return np.asarray(np.count_nonzero(self.joint_tables.sum(axis=1), axis=1))

    def _strengths(self) -> Floats:
        joint = self.joint_tables
        return np.asarray(rel_entr(joint, _independent(joint)).sum(axis=(1, 2)))

    def _log_densities(self, frame: pd.DataFrame, workers: int | None) -> Floats:
        return self.model.log_likelihood(self._evidence(frame), workers=workers)

    def _evidence(self, frame: pd.DataFrame) -> Evidence:
        return Evidence(codes(frame, self.categories), nodes=np.arange(len(self.columns)))

    def _marginals(self, frame: pd.DataFrame, workers: int | None) -> Floats:
        chances = self.model.marginals(self._evidence(frame), workers=workers)
        # Rounding would leave an entry that was given a hair short of certain.
        return np.asarray(chances / chances.sum(axis=2, keepdims=True))

    def _decoded(self, states: Ints) -> pd.DataFrame:
        columns = enumerate(self.categories)
        return pd.DataFrame({i: pd.Index(values).take(states[:, i]) for i, values in columns})


def parameter_count(parent: Ints, sizes: Ints) -> int:
    return int(np.sum((sizes - 1) * np.append(sizes, 1)[parent]))


def counted_tree(counts: Counts, parent: Ints, proxy: Ints, pseudocount: float) -> DiscreteTree:
    """Return the tree in which each node has the pair tables of the column that is its `proxy`.

    Without hidden nodes or gaps that is the maximum-likelihood fit. Otherwise it starts EM.
    """
    pairs = counts.tables(proxy[parent], proxy)
    own = counts.tables(proxy, proxy).sum(axis=1)
    allowed = np.arange(pairs.shape[1]) < counts.sizes[proxy, None]
    own += pseudocount * allowed
    own /= own.sum(axis=1, keepdims=True)
    pairs += pseudocount * allowed[:, None]
    sums = pairs.sum(axis=2, keepdims=True)
    tables = np.where(sums > 0, pairs / sums.clip(1e-300), own[:, None])
    # EM never leaves a probability of zero, so a guess must not be certain.
    guessed = (parent.size > len(counts.names)) or (counts.codes < 0).any()
    doubt = guessed * np.where(proxy == proxy[parent], 0.25, 0.02)[:, None, None]
    tables = (1 - doubt) * tables + doubt * own[:, None]
    return DiscreteTree(parent, own[parent.argmin()], tables)


def evidence_of(counts: Counts) -> Evidence:
    """Return the samples, with each distinct row once."""
    small = np.ascontiguousarray(counts.codes, dtype=np.int8)
    rows, weights = np.unique(small.view(f"V{small.shape[1]}"), return_counts=True)
    states = rows.view(np.int8).reshape(rows.size, -1)
    return Evidence(states, nodes=np.arange(small.shape[1]), weights=weights)


def categorical_tree(counts: Counts, model: DiscreteTree) -> CategoricalTree:
    return CategoricalTree(
        columns=counts.names, parent=model.parent, categories=counts.categories, model=model
    )


def _independent(joint: Floats) -> Floats:
    return np.asarray(joint.sum(axis=2, keepdims=True) * joint.sum(axis=1, keepdims=True))
