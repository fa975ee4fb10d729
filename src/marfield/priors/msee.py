"""Multiscale realization of a covariance matrix, after Frakt and Willsky."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from marfield._core.arrays import Bools, Floats, Ints, offsets, ranges
from marfield._core.threads import batches, run_all
from marfield.priors.correlation import ROUNDING_LIMIT, not_a_covariance, standardise
from marfield.priors.nesting import Nesting, halving_tree, listed_tree
from marfield.priors.states import EPSILON, Nodes, assemble, best_predictors
from marfield.tree.layout import Blocks
from marfield.tree.model import TreeModel, whole_number

_BATCH_ENTRIES = 2**18


def realize_matrix(
    matrix: ArrayLike,
    *,
    max_state_dim: int | None = None,
    tolerance: float | None = None,
    leaf_size: int = 4,
    method: Literal["msee", "cca"] = "msee",
    shape: Sequence[int] | None = None,
    partition: Sequence[Any] | None = None,
    workers: int | None = None,
) -> TreeModel:
    """Realize a covariance matrix as an internal, consistent model on a tree.

    From the leaves up, each node passes on the functions of its state that best estimate the
    other states at its scale, and a parent's state stacks those of its children. With bounded
    states this takes O(N^2) time. With neither limit the model is exact to rounding.

    Parameters
    ----------
    matrix : (N, N) floats
        Symmetric and positive semidefinite. The model's field is in its order.
    max_state_dim : int, optional
        The largest state above the leaves. Siblings share it equally.
    tolerance : float, optional
        The error allowed in a correlation. `max_state_dim` overrides it.
    leaf_size : int
        The most entries of the field in a leaf.
    method : {"msee", "cca"}
        Least mean-square estimation error, or canonical correlations, which take O(N^3) time.
    shape : (rows, columns), optional
        The field is this grid, stored by rows, and gets a quadtree. By default the tree is dyadic.
    partition : nested lists of row numbers, optional
        Any other tree. The innermost lists are its leaves.

    Examples
    --------
    >>> times = np.arange(1.0, 65.0)
    >>> brownian = np.minimum.outer(times, times)
    >>> model = realize_matrix(brownian, max_state_dim=4)
    >>> bool(np.allclose(model.covariance(), brownian))
    True
    """
    if method not in ("msee", "cca"):
        raise ValueError(f'method must be "msee" or "cca"; got {method!r}.')
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance must be finite and not negative; got {tolerance}.")
    if max_state_dim is not None:
        whole_number("max_state_dim", max_state_dim)
    correlation, std = standardise(matrix)
    tree = _choose_tree(std.size, leaf_size, shape, partition)
    ordered = correlation
    if (np.diff(tree.order) != 1).any():
        ordered = correlation[np.ix_(tree.order, tree.order)]

    rounding = 4 * EPSILON * linalg.norm(correlation, np.inf, check_finite=False)
    cutoff = (tolerance or 0.0) / 2
    while True:
        rule = _Rule(method, max_state_dim, max(cutoff, 4 * rounding), workers)
        model = _realize_lifted(ordered, std[tree.order], tree, rule, rounding)
        if max_state_dim or cutoff < rule.cutoff:
            return model
        # What several nodes drop can add up, so the tolerance is checked on the model itself.
        scale = np.outer(std, std)
        if (np.abs(model.covariance() - correlation * scale) <= (tolerance or 0.0) * scale).all():
            return model
        cutoff /= 30


def _choose_tree(
    size: int, leaf_size: int, shape: Sequence[int] | None, partition: Sequence[Any] | None
) -> Nesting:
    if partition is not None:
        if shape is not None:
            raise ValueError("Give shape or partition, not both.")
        return listed_tree(partition, size)
    whole_number("leaf_size", leaf_size)
    sides = [size] if shape is None else np.atleast_1d(shape).tolist()
    for side in sides:
        whole_number("Each side of shape", side)
    if np.prod(sides) != size:
        raise ValueError(f"shape {shape} does not have the matrix's {size} entries.")
    return halving_tree(sides, leaf_size)


@dataclass(frozen=True)
class _Rule:
    method: str
    cap: int | None
    cutoff: float
    workers: int | None


@dataclass(frozen=True)
class _Scale:
    """The states that have no parent yet, end to end in node order."""

    covariance: Floats
    owner: Ints
    unit: Floats  # In which each variable's estimation error counts.
    reach: Floats  # The norm of each variable's effect on the standardised field.
    start: Ints  # By node, like `size`.
    size: Ints

    @classmethod
    def of(cls, covariance: Floats, owner: Ints, unit: Floats, reach: Floats, nodes: int) -> _Scale:
        size = np.bincount(owner, minlength=nodes)
        return cls(covariance, owner, unit, reach, offsets(size), size)

    def variables(self, nodes: Ints) -> Ints:
        """Return a row of variables for each of some nodes of equal size."""
        return self.start[nodes, None] + np.arange(self.size[nodes[0]])


@dataclass(frozen=True)
class _Candidates:
    """A scale's `Predictors`: each takes the number of one of its node's variables."""

    matrices: Floats  # The whiteners, rotations and loadings, each end to end in node order.
    start: Ints
    strength: Floats
    carried: Floats  # The norm of the field's correlations that would be lost with it.


def _realize_lifted(
    correlation: Floats, std: Floats, tree: Nesting, rule: _Rule, rounding: float
) -> TreeModel:
    """Raise the diagonal by its rounding error, so that singular blocks can be whitened."""
    for lift in np.geomspace(rounding, 2 * ROUNDING_LIMIT, 4):
        np.fill_diagonal(correlation, 1 + lift)
        with suppress(np.linalg.LinAlgError):
            return _realize(correlation, std, tree, rule)
    raise not_a_covariance()


def _realize(correlation: Floats, std: Floats, tree: Nesting, rule: _Rule) -> TreeModel:
    count = tree.parent.size
    owner = tree.leaf[tree.order]
    scale = _Scale.of(correlation, owner, std / (std.max() or 1.0), np.ones(std.size), count)
    position = np.empty_like(owner)
    position[tree.order] = np.arange(std.size) - scale.start[owner]
    size, kept, gain_start = np.zeros((3, count), dtype=np.int64)
    gains: list[Floats] = []
    for height in range(1, tree.height[0] + 1):
        children = np.flatnonzero(tree.height[tree.parent[1:]] == height) + 1
        above, made = _climb(scale, children, tree.parent, rule)
        size[children], kept[children] = scale.size[children], above.size[tree.parent[children]]
        gain_start[children] = made.start[children] + sum(map(len, gains))
        gains.append(made.entries)
        scale = above
    size[0], gain_start[0] = scale.size[0], sum(map(len, gains))
    entries: Floats = np.concatenate([*gains, np.linalg.cholesky(scale.covariance).ravel()])

    width = (size + kept)[tree.leaf]
    leaf_rows = ranges(gain_start[tree.leaf] + position * width, width)
    entries[leaf_rows] *= np.repeat(std[np.argsort(tree.order)], width)
    nodes = Nodes(tree.parent, size, np.zeros_like(kept), kept, size, Blocks(entries, gain_start))
    return assemble(nodes, tree.leaf, position)


def _climb(scale: _Scale, children: Ints, parent: Ints, rule: _Rule) -> tuple[_Scale, Blocks]:
    """Replace some states by their parents'. Return the new scale and the children's gains."""
    moving = np.isin(scale.owner, children)
    candidates = _find_candidates(scale, children, rule)
    matters = candidates.carried > rule.cutoff
    chosen = _choose(matters, candidates.strength, scale.owner, parent, rule.cap or matters.size)
    reach = _untangle(candidates, chosen, scale, children, rule.workers)

    owner = np.where(moving, parent[scale.owner], scale.owner)
    source = np.flatnonzero(chosen | ~moving)
    source = source[np.argsort(owner[source], kind="stable")]
    width = scale.size[scale.owner]
    pattern = ranges(scale.start[scale.owner], width), offsets(width)
    whitening, rotation = (
        sparse.csr_array((entries, *pattern), shape=scale.covariance.shape)
        for entries in candidates.matrices[:2]
    )
    stacking = rotation[source]
    cross = stacking @ (whitening @ scale.covariance)
    covariance = stacking @ (whitening @ cross.T)
    # A node's candidates are white by construction, whatever rounding says.
    node = scale.owner[source]
    covariance[(node[:, None] == node) & moving[source]] = 0.0
    white = np.flatnonzero(moving[source])
    covariance[white, white] = 1.0
    above = _Scale.of(
        (covariance + covariance.T) / 2,  # One triangle alone would scramble the rounding errors.
        owner[source],
        np.where(moving, 1.0, scale.unit)[source],
        reach[source],
        parent.size,
    )
    is_child = np.isin(np.arange(parent.size), children)
    gains = Blocks.empty(is_child * scale.size * (scale.size + above.size[parent]))

    def project(nodes: Ints) -> None:
        own, upper = scale.variables(nodes), above.variables(parent[nodes])
        whitener, rotation, loadings = candidates.matrices[
            :, _span(candidates.start[nodes], own.shape[1], own.shape[1])
        ]
        # Regressing a negligible candidate would lend it the parent's far correlations.
        gain = loadings @ _projection(
            rotation @ (whitener @ _blocks(cross, upper, own).mT) * matters[own][:, :, None],
            _blocks(above.covariance, upper, upper),
            own[:, :, None] == source[upper][:, None, :],
        )
        gains.entries[_span(gains.start[nodes], *gain.shape[1:])] = gain

    _in_batches(project, children, scale.size, above.size[parent], rule.workers)
    return above, gains


def _find_candidates(scale: _Scale, children: Ints, rule: _Rule) -> _Candidates:
    start = offsets(scale.size**2)
    matrices = np.zeros((3, start[-1]))
    # A state whose siblings are not ready waits as it is.
    position = np.arange(scale.owner.size) - scale.start[scale.owner]
    matrices[:, start[scale.owner] + position * (scale.size[scale.owner] + 1)] = 1.0
    strength, carried = np.zeros((2, scale.owner.size))
    # Without a cap the aim is the fewest candidates that matter, so errors count in the field.
    unit = scale.unit if rule.cap else scale.reach
    whitened_cross = _canonical(scale.covariance) if rule.method == "cca" else None

    def rank(nodes: Ints) -> None:
        own = scale.variables(nodes)
        cross = scale.covariance[own]
        np.put_along_axis(cross, own[:, None, :], 0.0, axis=2)
        best = best_predictors(
            _blocks(scale.covariance, own, own),
            whitened_cross(own) if whitened_cross else cross * unit,
        )
        matrices[:, _span(start[nodes], own.shape[1], own.shape[1])] = best[:3]
        strength[own] = best.strength
        reach = np.linalg.norm(scale.reach[own][:, :, None] * best.loadings, axis=1)
        outward = best.rotation @ (best.whitener @ cross)
        carried[own] = reach * np.sqrt(outward**2 @ scale.reach**2)

    _in_batches(rank, children, scale.size, np.full_like(scale.size, unit.size), rule.workers)
    return _Candidates(matrices, start, strength, carried)


def _canonical(covariance: Floats) -> Callable[[Ints], Floats]:
    """Return a function for the covariance of states with all other states, once whitened."""
    root = np.linalg.cholesky(covariance)
    dual = linalg.solve_triangular(root, np.eye(len(root)), lower=True).T

    def whitened_cross(own: Ints) -> Floats:
        # A state less its residual given the rest, so one factorisation serves every node.
        residual_basis = np.linalg.qr(dual[own].mT).Q
        return np.asarray(root[own] - root[own] @ residual_basis @ residual_basis.mT)

    return whitened_cross


def _choose(matters: Bools, strength: Floats, owner: Ints, parent: Ints, cap: int) -> Bools:
    """Let siblings take turns to add a candidate that matters, until their parent is full."""
    wanted = np.flatnonzero(matters)
    node = owner[wanted]
    turn = np.arange(node.size) - np.searchsorted(node, node)
    order = np.lexsort((-strength[wanted], turn, parent[node]))
    family = parent[node[order]]
    seat = np.arange(node.size) - np.searchsorted(family, family)
    chosen = np.zeros_like(matters)
    chosen[wanted[order[seat < cap]]] = True
    return chosen


def _untangle(
    candidates: _Candidates, chosen: Bools, scale: _Scale, children: Ints, workers: int | None
) -> Floats:
    """Rotate each node's chosen candidates to have orthogonal effects, and return their reach."""
    reach = scale.reach.copy()

    def rotate(nodes: Ints) -> None:
        own = scale.variables(nodes)
        picked = np.nonzero(chosen[own])[1].reshape(nodes.size, -1, 1)
        span = _span(candidates.start[nodes], own.shape[1], own.shape[1])
        rows, columns = (np.take_along_axis(each, picked, axis=1) for each in (span, span.mT))
        _, rotations, loadings = candidates.matrices
        effects = loadings[columns] * scale.reach[own][:, None, :]
        turn, reach[own[chosen[own]].reshape(nodes.size, -1)], _ = np.linalg.svd(effects, False)
        rotations[rows], loadings[columns] = turn.mT @ rotations[rows], turn.mT @ loadings[columns]

    count = np.bincount(scale.owner[chosen], minlength=scale.size.size)
    _in_batches(rotate, children, count, scale.size, workers)
    return reach


def _projection(cross: Floats, parent_covariance: Floats, copies: Bools) -> Floats:
    """Return gains [B A] that regress white variables on a parent's state, which copies some."""
    free = ~copies.any(axis=2, keepdims=True)
    root = np.linalg.cholesky(parent_covariance)
    whitened = np.linalg.solve(root, (cross * free).mT)
    noise = np.linalg.cholesky(np.eye(cross.shape[1]) - whitened.mT @ whitened) * free
    return np.concatenate([noise, np.linalg.solve(root.mT, whitened).mT + copies], axis=2)


def _in_batches(
    task: Callable[[Ints], None], nodes: Ints, rows: Ints, columns: Ints, workers: int | None
) -> None:
    """Run `task` on batches of nodes whose matrices have one shape, and at least one row."""
    nodes = nodes[rows[nodes] > 0]
    code = rows[nodes] * (columns.max() + 1) + columns[nodes]
    tasks = []
    for alike in (nodes[code == value] for value in np.unique(code)):
        cost = rows[alike] * (rows[alike] + columns[alike])
        tasks += [alike[start:stop] for start, stop in batches(cost, _BATCH_ENTRIES)]
    run_all(task, tasks, workers)


def _blocks(matrix: Floats, rows: Ints, columns: Ints) -> Floats:
    return matrix[rows[:, :, None], columns[:, None, :]]


def _span(start: Ints, rows: int, columns: int) -> Ints:
    return start[:, None, None] + np.arange(rows * columns).reshape(rows, columns)
