"""Which variables each node of a tree holds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, Ints, offsets
from marfield._core.jit import kernel


class Layout(NamedTuple):
    """A forest in postorder, so that the subtree of `node` is ``first[node]..node``.

    A node's state is its own variables, then those that it keeps from its parent's state.
    Variables are numbered through the nodes in order, so each state lists them rising.
    Each ``*_start`` array has a last entry that closes the last node's range.
    """

    parent: Ints
    first: Ints
    own_start: Ints
    noise_start: Ints  # The white noises that drive the node's own variables.
    kept_start: Ints
    kept_position: Ints  # In the parent's state; rising within a node.
    kept_variable: Ints

    @property
    def state_size(self) -> Ints:
        return np.diff(self.own_start) + np.diff(self.kept_start)

    @property
    def gain_width(self) -> Ints:
        """The columns of each node's matrix: its noises, then its kept variables."""
        return np.diff(self.noise_start) + np.diff(self.kept_start)


class Blocks(NamedTuple):
    """A matrix per node, stored by rows from ``entries[start[node]]``. Nodes may share one."""

    entries: Floats
    start: Ints

    @classmethod
    def empty(cls, sizes: Ints) -> Blocks:
        start = offsets(sizes)
        return cls(np.empty(start[-1]), start[:-1])


def make_layout(parent: Ints, own: Ints, noise: Ints, kept: Ints, kept_position: Ints) -> Layout:
    """Lay out a forest that is in postorder, given each node's three sizes."""
    own_start, kept_start = offsets(own), offsets(kept)
    first = np.arange(parent.size)
    kept_variable = np.empty_like(kept_position)
    _resolve(parent, own_start, kept_start, kept_position, first, kept_variable)
    return Layout(
        parent, first, own_start, offsets(noise), kept_start, kept_position, kept_variable
    )


@kernel
def _resolve(
    parent: Ints, own_start: Ints, kept_start: Ints, position: Ints, first: Ints, variable: Ints
) -> None:
    for node in range(parent.size):
        if parent[node] >= 0:
            first[parent[node]] = min(first[parent[node]], first[node])
    for node in range(parent.size - 1, -1, -1):
        above = parent[node]
        for entry in range(kept_start[node], kept_start[node + 1]):
            candidate = own_start[above] + position[entry]
            beyond = candidate - own_start[above + 1]
            variable[entry] = candidate if beyond < 0 else variable[kept_start[above] + beyond]


def postorder(parent: ArrayLike) -> Ints:
    """Return each node's place in a postorder of the forest. A root's parent is -1."""
    given = np.asarray(parent)
    if given.ndim != 1 or given.size == 0 or given.dtype.kind not in "iu":
        raise ValueError("parent must be a list of node numbers, with -1 for a root.")
    links = given.astype(np.int64)
    stray = np.flatnonzero((links < -1) | (links >= links.size))
    if stray.size:
        raise ValueError(f"Node {stray[0]} has parent {links[stray[0]]}, which is not a node.")
    place = np.full(links.size, -1)
    _number(links, np.full(links.size + 1, -1), np.empty_like(links), place)
    if place.min() < 0:
        raise ValueError(f"The parents above node {place.argmin()} form a cycle.")
    return place


@kernel
def _number(parent: Ints, next_child: Ints, sibling: Ints, place: Ints) -> None:
    # Index -1, the spare last entry of next_child, stands for the parent of all roots.
    for node in range(parent.size - 1, -1, -1):
        sibling[node] = next_child[parent[node]]
        next_child[parent[node]] = node
    count, node = 0, -1
    while node >= 0 or next_child[node] >= 0:
        child = next_child[node]
        if child >= 0:
            next_child[node] = sibling[child]
            node = child
        else:
            place[node] = count
            count += 1
            node = parent[node]
