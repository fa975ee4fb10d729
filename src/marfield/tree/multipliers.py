"""Linear functionals of a whitened model's variables, each placed at its own scale.

A functional ``g'x`` becomes one more variable, its Lagrange multiplier, in a new node just above
the lowest one that covers g. Every node on the way down to g's entries keeps it. So a functional
adds one dimension along those paths, and the model stays exact. `sweeps` says what the new nodes'
two roles do.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marfield._core.arrays import Ints, offsets
from marfield.tree.factor import Dynamics
from marfield.tree.layout import Blocks, Layout, make_layout


class Extended(NamedTuple):
    dynamics: Dynamics
    moved: Ints  # The new number of each old variable.
    multipliers: Ints  # The variable of each functional.


def with_multipliers(prior: Dynamics, weights: Any, role: int) -> Extended:
    """Add a multiplier for each row of a CSR matrix over the variables. No row may be empty."""
    old = prior.layout
    own, nodes = np.diff(old.own_start), np.arange(old.parent.size)
    owner = np.repeat(nodes, own)[weights.indices]
    top = _covering(old, owner, weights.indptr[:-1])
    added = np.bincount(top, minlength=nodes.size)
    place = offsets(1 + (added > 0))[:-1]
    source = np.repeat(nodes, 1 + (added > 0))
    is_old = np.diff(source, prepend=-1) > 0

    parent = np.append(place, -1)[old.parent[source]]
    parent[place[added > 0]] = place[added > 0] + 1
    new_own = np.where(is_old, own[source], added[source])
    own_start = offsets(new_own)
    moved = np.flatnonzero(np.repeat(is_old, new_own))
    multipliers = np.empty_like(top)
    multipliers[np.argsort(top, kind="stable")] = np.flatnonzero(np.repeat(~is_old, new_own))

    functional = np.repeat(np.arange(top.size), np.diff(weights.indptr))
    keeper, functional = _paths(parent, place[owner], functional, place[top] + 1)
    shape = (source.size, own_start[-1])
    was_kept = np.ones(old.kept_variable.size, dtype=np.int8), moved[old.kept_variable]
    before = sparse.csr_array((*was_kept, old.kept_start), shape=(nodes.size, shape[1]))
    extra = sparse.csr_array((np.ones(keeper.size, bool), (keeper, multipliers[functional])), shape)
    kept = before[source] - extra.astype(np.int8)
    position = _positions(parent, own_start, kept)
    layout = make_layout(parent, new_own, new_own, np.diff(kept.indptr), position)

    def renumbered(blocks: Blocks) -> Blocks:
        return Blocks(blocks.entries, np.where(is_old, blocks.start[source], -1))

    in_sight = (kept.data > 0) & np.repeat(is_old, np.diff(kept.indptr))
    if prior.in_sight is not None:
        in_sight[in_sight.copy()] = prior.in_sight
    roles = np.where(is_old, prior.roles[source] if prior.roles.size else 0, role)
    dynamics = replace(
        prior,
        layout=layout,
        matrices=renumbered(prior.matrices),
        fronts=prior.fronts and renumbered(prior.fronts),
        roles=roles,
        in_sight=in_sight,
    )
    return Extended(dynamics, moved, multipliers)


def _covering(layout: Layout, owner: Ints, start: Ints) -> Ints:
    """Return the lowest node whose subtree holds each run of nodes."""
    lowest, top = np.minimum.reduceat(owner, start), np.maximum.reduceat(owner, start)
    while (short := layout.first[top] > lowest).any():
        top[short] = layout.parent[top[short]]
    return top


def _paths(parent: Ints, node: Ints, functional: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Return the nodes from each given one up to, but not including, its functional's end."""
    met = []
    while node.size:
        pairs = np.sort(functional * parent.size + node)
        functional, node = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], parent.size)
        met.append([node, functional])
        goes_on = parent[node] != end[functional]
        node, functional = parent[node[goes_on]], functional[goes_on]
    keeper, functional = np.hstack(met)
    return keeper, functional


def _positions(parent: Ints, own_start: Ints, kept: Any) -> Ints:
    """Find each node's kept variables in its parent's state."""
    node = np.repeat(np.arange(parent.size), np.diff(kept.indptr))
    above, variable, size = parent[node], kept.indices, kept.shape[1]
    rank = np.searchsorted(node * size + variable, above * size + variable) - kept.indptr[above]
    return np.asarray(np.minimum(variable, own_start[above + 1]) - own_start[above] + rank)
