"""Midpoint deflection, after Luettgen, Karl, Willsky and Tenney (1993)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints, finite
from marfield._core.threads import run_all
from marfield.covariance.base import Covariance, as_covariance, positive
from marfield.covariance.pairs import MatrixFunction
from marfield.priors.blocks import within
from marfield.priors.builder import Builder, checked_shape, project
from marfield.tree.model import TreeModel, whole_number

_BATCH_ENTRIES = 2**17
_CHECKED_NODES = 32  # Of each batch of like nodes.

_Entries = Callable[[Ints], Floats]  # From (n, m) sample numbers to (n, m, m) covariances.


def midpoint_model(
    covariance: Covariance | MatrixFunction,
    positions: ArrayLike,
    *,
    order: int = 1,
    leaf_size: int = 12,
    tolerance: float = 1e-7,
    workers: int | None = None,
) -> TreeModel:
    """Make the exact tree of a Gauss-Markov or reciprocal process on a line, in O(N) time.

    A node keeps the ends of its interval from its parent, and draws the middle given them.

    Parameters
    ----------
    covariance : Covariance or callable
        A callable maps points of shapes (n, 1) and (m, 1) to the (n, m) matrix.
    positions : (N,) floats
        In any order, and spaced in any way. The model's field follows them.
    order : int
        How many consecutive samples at each end cut an interval off from the rest.
    leaf_size : int
        An interval with at most this many samples inside draws them all at once.
    tolerance : float
        The correlation that may pass those ends, on a sample of the intervals, before the
        process is refused as not being of this order.

    Examples
    --------
    >>> import numpy as np
    >>> import marfield as mf
    >>> times, decay = np.linspace(0, 1, 50), mf.Matern(length=1 / 3, smoothness=0.5)
    >>> bool(np.allclose(mf.midpoint_model(decay, times).covariance(), decay(times)))
    True
    """
    function = as_covariance(covariance)
    points, where = _distinct(positions)

    def entries(samples: Ints) -> Floats:
        return within(function, points[samples][:, :, None])

    allowed = np.inf if tolerance == np.inf else positive("tolerance", tolerance)
    return _deflect(entries, where, order, leaf_size, allowed, workers)


def brownian_model(
    times: ArrayLike,
    *,
    variance: float = 1.0,
    pinned_at: float | None = None,
    leaf_size: int = 12,
    workers: int | None = None,
) -> TreeModel:
    """Make the exact tree of Brownian motion from zero at time zero, with `variance` per unit time.

    With `pinned_at`, it is the bridge that is back at zero at that time.

    Examples
    --------
    >>> import marfield as mf
    >>> mf.brownian_model([0.25, 0.5, 1.0], pinned_at=1.0).covariance().round(4)
    array([[0.1875, 0.125 , 0.    ],
           [0.125 , 0.25  , 0.    ],
           [0.    , 0.    , 0.    ]])
    """
    points, where = _distinct(times)
    end = np.inf if pinned_at is None else positive("pinned_at", pinned_at)
    if points[0] < 0 or points[-1] > end:
        raise ValueError(f"times must lie from 0 to {end:g}; got {points[0]:g} to {points[-1]:g}.")
    rising, falling = positive("variance", variance) * points, 1 - points / end

    def entries(samples: Ints) -> Floats:
        products = rising[samples][:, :, None] * falling[samples][:, None, :]
        return np.minimum(products, products.mT)

    return _deflect(entries, where, 1, leaf_size, np.inf, workers)


def _distinct(positions: ArrayLike) -> tuple[Floats, Ints]:
    given = finite(positions, "positions")
    if given.size == 0 or given.shape not in ((given.size,), (given.size, 1)):
        raise ValueError(f"positions must be one list of numbers; got shape {given.shape}.")
    given = given.ravel()
    if (np.diff(given) > 0).all():
        return given, np.arange(given.size)
    return np.unique(given, return_inverse=True)


def _deflect(
    entries: _Entries,
    where: Ints,
    order: int,
    leaf_size: int,
    tolerance: float,
    workers: int | None,
) -> TreeModel:
    order, leaf_size = whole_number("order", order), whole_number("leaf_size", leaf_size)
    (count,) = checked_shape(int(where.max()) + 1, 50 * (leaf_size + 4 * order))
    builder, run = Builder(), np.arange(order)
    node_of, position_of = np.empty((2, count), dtype=np.int64)

    def add(parent: Ints, kept: Ints, ends: Ints, own: Ints) -> Ints:
        samples, given = np.hstack([ends, own]), ends.shape[1]
        parts = np.array_split(samples, -(-samples.size * samples.shape[1] // _BATCH_ENTRIES))
        regress = partial(_regress, entries, given)
        gains = np.concatenate(run_all(regress, [part for part in parts if part.size], workers))
        if given and tolerance < np.inf:
            _check_order(entries, samples, gains, count, tolerance)
        nodes = builder.add(parent, kept, gains)
        node_of[own], position_of[own] = nodes[:, None], np.arange(own.shape[1])
        return nodes

    outer = np.union1d(run, count - 1 - run)[None] if count > 2 * order else np.arange(count)[None]
    parent = add(np.array([-1]), outer[:, :0], outer[:, :0], outer)
    # Each interval's two ends: their first samples, and their places in the parent's state.
    first, place = np.array([[0, count - order]]), np.array([[0, order]])
    while True:
        low, inside = first.min(axis=1) + order, np.ptp(first, axis=1) - order
        ends, kept = ((each[:, :, None] + run).reshape(-1, 2 * order) for each in (first, place))
        split = inside > max(leaf_size, order)
        for size in np.unique(inside[~split & (inside > 0)]):
            leaf = inside == size
            add(parent[leaf], kept[leaf], ends[leaf], low[leaf, None] + np.arange(size))
        if not split.any():
            return builder.model(node_of[where], position_of[where])
        middle = (low + (inside - order) // 2)[split]
        parent = add(parent[split], kept[split], ends[split], middle[:, None] + run).repeat(2)
        first = np.column_stack([middle.repeat(2), first[split].ravel()])
        place = np.tile([[0, order], [0, 2 * order]], (middle.size, 1))


def _regress(entries: _Entries, given: int, samples: Ints) -> Floats:
    return project(entries(samples), given)


def _check_order(
    entries: _Entries, samples: Ints, gains: Floats, count: int, tolerance: float
) -> None:
    """Refuse a process if what a node draws is correlated with samples outside its interval."""
    step, own = -(-len(samples) // _CHECKED_NODES), gains.shape[1]
    samples, slope = samples[::step], gains[::step, :, own:]
    away = np.r_[1, 2, 3, np.geomspace(4, count, 8).astype(np.int64)]
    sides = samples.min(axis=1)[:, None] - away, samples.max(axis=1)[:, None] + away
    joint = entries(np.hstack([samples, *sides]).clip(0, count - 1))
    given, size = samples.shape[1] - own, samples.shape[1]
    leak = np.abs(joint[:, given:size, size:] - slope @ joint[:, :given, size:])
    std = np.sqrt(np.abs(np.diagonal(joint, axis1=1, axis2=2)))
    scale = std[:, given:size, None] * std[:, None, size:] + 1e-6 * std.max() ** 2
    if (leak > tolerance * scale).any():
        raise ValueError(
            f"The process is not Markov or reciprocal of order {given // 2}: a correlation of "
            f"{(leak / scale).max():.2g} passes the ends of an interval. Raise order, accept "
            "that with tolerance, or use mf.realize."
        )
