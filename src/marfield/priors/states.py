"""The MSEE step of Frakt and Willsky, and the model that its states form."""

from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints, ranges
from marfield.tree.factor import Dynamics
from marfield.tree.layout import Blocks, make_layout, postorder
from marfield.tree.model import TreeModel

EPSILON = float(np.finfo(np.float64).eps)


class Predictors(NamedTuple):
    """Uncorrelated, unit-variance functions u of each state z in a stack, best predictor first."""

    # u = rotation @ (whitener @ z). Their product would spread the rounding of faint directions.
    whitener: Floats
    rotation: Floats
    loadings: Floats  # z = loadings @ u
    strength: Floats  # The root of the mean-square error that each removes from the estimate.


def best_predictors(covariance: Floats, cross: Floats) -> Predictors:
    """Find the functions of z that estimate other variables with the least mean-square error.

    `covariance`, shape (n, d, d), is that of z. `cross`, shape (n, d, m), is its covariance with
    the other variables. Raises `LinAlgError` unless `covariance` is positive definite.
    """
    variances, axes = np.linalg.eigh(covariance)
    if not (variances > 0).all():
        raise np.linalg.LinAlgError("A state's covariance is not positive definite.")
    std = np.sqrt(variances)[:, None, :]
    root, whitener = axes * std, (axes / std).mT
    whitened = whitener @ cross
    if cross.shape[2] > cross.shape[1]:
        # A triangular factor, unlike a Gram matrix, keeps the small singular values.
        whitened = np.asarray(np.linalg.qr(whitened.mT, mode="r")).mT
    directions, singular, _ = np.linalg.svd(whitened)
    strength = np.zeros(covariance.shape[:2])
    strength[:, : singular.shape[1]] = singular
    return Predictors(whitener, directions.mT, root @ directions, strength)


class Nodes(NamedTuple):
    """A tree in any node order. Each node keeps one run of its parent's state."""

    parent: Ints
    size: Ints
    kept_from: Ints
    kept: Ints
    noise: Ints
    gains: Blocks


def assemble(
    nodes: Nodes, field_node: Ints, field_position: Ints, kept_position: Ints | None = None
) -> TreeModel:
    """Make the model whose field lies at the given positions in the given nodes' states.

    With `kept_position`, each node's run is of that list, which points into the parent's state.
    """
    place = postorder(nodes.parent)
    order = np.empty_like(place)
    order[place] = np.arange(place.size)
    kept = nodes.kept[order]
    runs = ranges(nodes.kept_from[order], kept)
    layout = make_layout(
        np.append(place, -1)[nodes.parent[order]],
        nodes.size[order],
        nodes.noise[order],
        kept,
        runs if kept_position is None else kept_position[runs],
    )
    dynamics = Dynamics(layout, Blocks(nodes.gains.entries, nodes.gains.start[order]))
    return TreeModel(dynamics, layout.own_start[place[field_node]] + field_position, place)
