"""What is known about the nodes of a discrete tree, in any number of independent samples."""

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, finite
from marfield.tree.discrete_sweeps import indicate
from marfield.tree.model import checked_indices


class Evidence:
    """States that were seen, or likelihoods of states, checked and arranged once for many sweeps.

    Parameters
    ----------
    states : (samples, columns) or (columns,) whole numbers
        States count from 0. NaN or -1 marks one that is missing.
    log_likelihood : (samples, columns, K) or (columns, K) floats
        In place of `states`: the log-density of a node's own data under each of its states.
        Zeros say nothing, and ``-inf`` rules a state out.
    nodes : (columns,) ints, optional
        The node of each column; the rest are hidden. By default there is a column per node.
    weights : (samples,) floats, optional
        How many times each sample counts in sums over samples.
    """

    def __init__(
        self,
        states: ArrayLike | None = None,
        *,
        log_likelihood: ArrayLike | None = None,
        nodes: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        if (states is None) == (log_likelihood is None):
            raise ValueError("Give either states or log_likelihood.")
        self._soft = states is None
        given = np.asarray(log_likelihood if self._soft else states)
        axes = 2 if self._soft else 1
        if given.ndim not in (axes, axes + 1) or given.dtype.kind not in "biuf" or not given.size:
            raise ValueError(
                "states needs numbers of shape (samples, columns), and log_likelihood of shape "
                f"(samples, columns, K); got {given.dtype} of shape {given.shape}."
            )
        self.single = given.ndim == axes
        given = given[None] if self.single else given
        self.count, self._columns = given.shape[:2]
        if self._soft:
            self._logs = np.moveaxis(given.astype(np.float64, copy=False), 0, -1)
            if not self._logs.max() < np.inf:
                raise ValueError("log_likelihood must not be NaN or +inf. Use 0 for missing data.")
        else:
            if given.dtype.kind == "f":
                given = np.where(np.isnan(given), -1, given)
            if given.min() < -1 or given.max() >= 2**31 or (given != given.astype(np.int64)).any():
                raise ValueError("states must be whole numbers from 0, with NaN or -1 if missing.")
            self._seen = np.array(given.T, dtype=np.int32, order="C")
            self._highest = int(self._seen.max())
        self._given_nodes = nodes
        self.weights = np.ones(self.count) if weights is None else finite(weights, "weights")
        if self.weights.shape != (self.count,) or (self.weights < 0).any():
            raise ValueError(f"weights must be {self.count} numbers, none of them negative.")

    def nodes(self, size: int, states: int) -> np.ndarray:
        """Return each column's node, having checked that the evidence fits such a tree."""
        if self._soft and self._logs.shape[1] != states:
            raise ValueError(f"log_likelihood has {self._logs.shape[1]} states, not {states}.")
        if not self._soft and self._highest >= states:
            raise ValueError(f"Got state {self._highest}; the tree has states 0 to {states - 1}.")
        if self._given_nodes is None:
            nodes = np.arange(size)
        else:
            nodes = checked_indices(self._given_nodes, size, "nodes")
            if np.bincount(nodes, minlength=1).max() > 1:
                raise ValueError("nodes must not name a node twice.")
        if nodes.size != self._columns:
            raise ValueError(f"The evidence has {self._columns} columns, for {nodes.size} nodes.")
        return nodes

    def block(
        self, nodes: np.ndarray, start: int, shape: tuple[int, int, int], logs: bool = False
    ) -> tuple[Floats, Floats]:
        """Return likelihoods of at most one, or their logs, and the log of what was divided out."""
        block = np.ones(shape) if nodes.size < shape[0] else np.empty(shape)
        if not self._soft:
            indicate(self._seen, nodes, start, block)
            return np.where(block > 0, 0.0, -np.inf) if logs else block, np.zeros(shape[2])
        part = np.array(self._logs[:, :, start : start + shape[2]], order="C")
        top = part.max(axis=1).clip(min=-1e300)
        part -= top[:, None]
        if logs:
            block[:] = 0.0
        block[nodes] = part if logs else np.exp(part, out=part)
        return block, top.sum(axis=0)
