"""Measurements of a tree model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from marfield._core.arrays import Floats, finite, ranges
from marfield.tree.model import TreeModel, checked_indices


@dataclass(frozen=True, eq=False)
class Observations:
    """Noisy measurements of the field, or ``y = C x(node) + v`` at nodes of any scale.

    Parameters
    ----------
    values : (m,) floats
        NaN marks a measurement that is missing.
    noise_variance : float, (m,) or (m, m) floats
        A matrix is the noise covariance of measurements that share one node.
    index : (m,) ints, optional
        The entries of the field that were measured. By default, all of them.
    node : int or (m,) ints, optional
        The node of each measurement, in place of `index`.
    C : (m, d) floats, optional
        A row of weights on the node's state per measurement, padded with zeros if the nodes'
        states differ in size. By default the nodes' states are measured entry by entry.
    """

    values: ArrayLike
    noise_variance: ArrayLike
    index: ArrayLike | None = None
    node: ArrayLike | None = None
    C: ArrayLike | None = None

    def rows(self, model: TreeModel) -> tuple[Any, Floats, Floats]:
        """Return independent measurements: sparse weights on the variables, values and noise."""
        values = np.array(self.values, dtype=np.float64).ravel()
        weights = self._weights(model)
        if weights.shape[0] != values.size:
            raise ValueError(f"Got {values.size} values for {weights.shape[0]} measurements.")
        if np.isinf(values).any():
            raise ValueError(f"Measurement {np.isinf(values).argmax()} is infinite.")
        seen = np.flatnonzero(~np.isnan(values))
        noise = finite(self.noise_variance, "noise_variance")
        if noise.shape not in ((), values.shape, 2 * values.shape):
            raise ValueError(f"noise_variance has shape {noise.shape}, for {values.size} values.")
        if noise.ndim == 2:
            if not np.allclose(noise, noise.T, rtol=1e-9, atol=0):
                raise ValueError("The noise covariance must be symmetric.")
            # A transform of determinant one makes the noises independent and keeps the likelihood.
            root = linalg.cholesky(noise[np.ix_(seen, seen)], lower=True)
            mixing = linalg.inv(root / root.diagonal())
            return (
                sparse.csr_array(mixing) @ weights[seen],
                mixing @ values[seen],
                root.diagonal() ** 2,
            )
        if (noise < 0).any():
            raise ValueError(f"noise_variance must not be negative; got {noise.min()}.")
        return weights[seen], values[seen], np.broadcast_to(noise, values.shape)[seen]

    def _weights(self, model: TreeModel) -> Any:
        start = model.dynamics.layout.own_start
        if self.node is None:
            if self.C is not None:
                raise ValueError("C needs node, the node whose state it weighs.")
            variables = model.field
            if self.index is not None:
                variables = variables[checked_indices(self.index, model.size, "index")]
        else:
            if self.index is not None:
                raise ValueError("Give index or node, not both.")
            place = model.place[checked_indices(self.node, model.place.size, "node")]
            if self.C is not None:
                C = np.atleast_2d(finite(self.C, "C"))
                if C.ndim != 2 or place.size not in (1, len(C)):
                    raise ValueError(f"C has shape {C.shape}, for {place.size} nodes.")
                place = np.broadcast_to(place, len(C))
                row, column = np.nonzero(C)
                variables = start[place[row]] + column
                beyond = variables >= start[place[row] + 1]
                if beyond.any():
                    raise ValueError(f"Row {row[beyond][0]} of C is longer than its node's state.")
                return sparse.csr_array((C[row, column], (row, variables)), (len(C), start[-1]))
            variables = ranges(start[place], np.diff(start)[place])
        count = variables.size
        return sparse.csr_array(
            (np.ones(count), variables.copy(), np.arange(count + 1)), (count, start[-1])
        )
