"""Building a tree model from the root down, a batch of like nodes at a time."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints
from marfield._core.memory import require_memory
from marfield.graph.model import grid_shape
from marfield.priors.states import EPSILON, Nodes, assemble
from marfield.tree.layout import Blocks
from marfield.tree.model import TreeModel


class Builder:
    """Collects nodes, which are numbered in the order in which they are added."""

    def __init__(self) -> None:
        self._columns: list[Sequence[ArrayLike]] = []
        self._entries: list[Floats] = []
        self._kept: list[Ints] = []
        self._nodes = self._entry_count = self._kept_count = 0

    def add(
        self, parent: ArrayLike, kept: ArrayLike, gains: Floats, which: Ints | None = None
    ) -> Ints:
        """Add nodes with ``v = B w + A u``, and return their numbers.

        `kept` holds the rising positions of u in the parent's state, with shape (b,) or (n, b).
        `gains` stacks [B A]: one for all the nodes, one each, or as `which` assigns them.
        """
        above, positions = np.ravel(parent), np.asarray(kept, dtype=np.int64)
        count, (_, size, width), b = above.size, gains.shape, positions.shape[-1]
        gain = which if which is not None else np.arange(len(gains))
        kept_from = self._kept_count + (b * np.arange(count) if positions.ndim == 2 else 0)
        gain_start = self._entry_count + gain * size * width
        self._columns.append(np.broadcast_arrays(above, size, kept_from, b, width - b, gain_start))
        self._entries.append(gains.ravel())
        self._kept.append(positions.ravel())
        self._nodes += count
        self._entry_count += gains.size
        self._kept_count += positions.size
        return np.arange(self._nodes - count, self._nodes)

    def model(self, field_node: Ints, field_position: Ints) -> TreeModel:
        """Return the model whose field lies at these positions in these nodes' states."""
        parent, size, kept_from, kept, noise, start = map(
            np.concatenate, zip(*self._columns, strict=True)
        )
        gains = Blocks(np.concatenate(self._entries), start)
        nodes = Nodes(parent, size, kept_from, kept, noise, gains)
        return assemble(nodes, field_node, field_position, np.concatenate(self._kept))


def project(joint: Floats, given: int) -> Floats:
    """Apply the projection rule to a stack of covariances of (u, v), u having `given` entries.

    Return gains [B A] with ``v = B w + A u``. The covariances may be singular.
    """
    size = joint.shape[1]
    variance = np.diagonal(joint, axis1=1, axis2=2)
    live = variance > 8 * EPSILON**2 * np.abs(variance).max(axis=1, keepdims=True)
    std = np.sqrt(np.where(live, variance, 0.0))
    inverse = np.divide(1.0, std, out=np.zeros_like(std), where=live)
    correlation = joint * inverse[:, :, None]
    correlation *= inverse[:, None, :]
    # Raising the diagonal by its rounding error stands in for the pseudo-inverse.
    lifts = 2 * size * EPSILON * np.array([1, 30, 1e3, 1e6])
    sound = (variance >= -1e-12 * variance.max(axis=1, keepdims=True)).all()
    for lift in lifts if sound else ():
        correlation[:, np.arange(size), np.arange(size)] = 1 + lift
        with suppress(np.linalg.LinAlgError):
            root = np.linalg.cholesky(correlation)
            slope = np.linalg.solve(root[:, :given, :given].mT, root[:, given:, :given].mT).mT
            gains = np.concatenate([root[:, given:, given:], slope * inverse[:, None, :given]], 2)
            return np.asarray(gains * std[:, given:, None])
    raise np.linalg.LinAlgError("The covariance is not positive semidefinite.")


def checked_shape(shape: int | Sequence[int], bytes_per_cell: float) -> tuple[int, ...]:
    """Return a raster's shape as a tuple, if a model of it can be held in memory."""
    sides = grid_shape(shape)
    require_memory(math.prod(sides) * bytes_per_cell, f"A model of shape {shape}")
    return sides


def depth_of(size: int) -> int:
    """Return how many halvings bring `size` down to one."""
    return (int(size) - 1).bit_length()


def as_raster(data: ArrayLike, name: str = "data") -> Floats:
    """Return a copy of an array, or a masked one, as floats with NaN for its gaps."""
    given = np.asanyarray(data)
    if given.dtype.kind not in "biuf" or given.ndim == 0 or given.size == 0:
        raise ValueError(
            f"{name} must be an array of real numbers; got {given.dtype} {given.shape}."
        )
    values: Floats = np.ma.filled(given.astype(np.float64, order="C"), np.nan)
    if np.isinf(values).any():
        raise ValueError(f"{name} is infinite at {np.argwhere(np.isinf(values))[0].tolist()}.")
    return values
