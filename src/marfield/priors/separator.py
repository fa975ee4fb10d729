"""Separator trees: each node regresses the field at its own points on the points that it keeps."""

import math

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints, offsets, ranges
from marfield._core.jit import kernel
from marfield._core.lapack import at
from marfield._core.small import STORE, cholesky, divide, square, transpose
from marfield._core.threads import batches, run_all
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import Triangles, unpack_triangle
from marfield.covariance.radial import is_anisotropic
from marfield.domain.dissection import Dissection, alike
from marfield.domain.sites import Sites
from marfield.tree.factor import Dynamics
from marfield.tree.layout import Blocks, Layout, make_layout
from marfield.tree.model import TreeModel

_BATCH_PAIRS = 200_000  # Enough to hide the cost of a Python call, few enough to stay in cache.


def can_share(covariance: Covariance, sites: Sites) -> bool:
    """Whether the covariance is blind to the shifts that the sites' lattice allows."""
    if sites.lattice is None or not covariance.stationary:
        return False
    # On the sphere a shift is a rotation, to which only an isotropic covariance is blind.
    return not sites.lattice.anchored.any() or not is_anisotropic(covariance)


class SeparatorTree:
    """The structure of a separator tree, which any covariance can then fill in.

    On a lattice, nodes that are translates share their matrices if `shared`; see `can_share`.
    """

    def __init__(self, sites: Sites, cut: Dissection, shared: bool) -> None:
        self.layout = layout = make_layout(
            cut.parent, cut.own, cut.own, cut.kept, cut.kept_position
        )
        self.field = np.zeros(len(sites), dtype=np.int64)  # Sites that `cut` leaves out get 0.
        self.field[cut.order] = np.arange(cut.order.size)
        self._points, self._order = sites.points, cut.order
        self._twin = np.arange(cut.own.size)
        if sites.lattice is not None and shared:
            members, size = self._members(self._twin, np.ones_like(cut.in_sight))
            self._twin = alike(sites.lattice.cells, sites.lattice.anchored, members, cut.own, size)
        self._in_sight = cut.in_sight[ranges(layout.kept_start[self._twin], cut.kept)]
        self._uses = np.bincount(self._twin, minlength=cut.own.size)
        # The largest go first, so that threads finish together.
        distinct = np.flatnonzero(self._uses)
        self._distinct = distinct[np.argsort(-layout.state_size[distinct], kind="stable")]
        self._distinct_members, self._distinct_size = self._members(self._distinct, cut.in_sight)

    def _members(self, nodes: Ints, wanted: Bools) -> tuple[Ints, Ints]:
        """Return the nodes' wanted kept points, then their own, and how many each node has."""
        layout = self.layout
        members, size = (
            np.empty(layout.state_size[nodes].sum(), dtype=np.int64),
            np.empty_like(nodes),
        )
        _gather(nodes, layout, self._order, wanted, members, size)
        return members[: size.sum()], size

    def realize(self, covariance: Covariance, jitter: Floats, workers: int | None) -> TreeModel:
        """Model the field plus white noise with a variance per site, which keeps it well posed.

        Where nodes share matrices, `jitter` must be the same at all sites.
        """
        layout, nodes, twin = self.layout, self._distinct, self._twin
        own, state = np.diff(layout.own_start), np.zeros_like(twin)
        state[nodes] = self._distinct_size
        whiteners = Blocks.empty(own * state)
        is_shared = (self._uses > 1) & (own > 0)
        fronts = Blocks.empty(state**2 * is_shared)
        fronts.start[~is_shared] = -1
        pivots = np.zeros((state.size, 2))
        start = offsets(self._distinct_size)

        def regress(batch: tuple[int, int]) -> None:
            group = start[batch[0] : batch[1] + 1]
            members = self._distinct_members[group[0] : group[-1]]
            points = self._points.take(members, axis=0)
            packed = covariance.evaluate(Triangles(points, group - group[0]))
            size = np.diff(group)
            scratch = np.empty(2 * size.max() ** 2)
            _regress(
                nodes[batch[0] : batch[1]],
                size,
                layout,
                packed,
                jitter[members],
                scratch,
                whiteners,
                fronts,
                pivots,
            )

        run_all(regress, batches(self._distinct_size**2 / 2, _BATCH_PAIRS), workers)
        if np.isnan(pivots).any():
            raise np.linalg.LinAlgError(f"{covariance!r} is not positive definite at these points.")
        dynamics = Dynamics(
            layout,
            Blocks(whiteners.entries, whiteners.start[twin]),
            whitened=True,
            log_determinant=float(pivots[twin, 0].sum()),
            least_variance=float(pivots[:, 1].max() ** -2),
            fronts=Blocks(fronts.entries, fronts.start[twin]),
            in_sight=self._in_sight,
        )
        return TreeModel(dynamics, self.field, np.arange(state.size))


@kernel
def _gather(
    nodes: Ints, layout: Layout, order: Ints, wanted: Bools, members: Ints, size: Ints
) -> None:
    count = 0
    for index in range(nodes.size):
        node, before = nodes[index], count
        for entry in range(layout.kept_start[node], layout.kept_start[node + 1]):
            members[count] = order[layout.kept_variable[entry]]
            count += wanted[entry]
        for variable in range(layout.own_start[node], layout.own_start[node + 1]):
            members[count] = order[variable]
            count += 1
        size[index] = count - before


@kernel
def _regress(
    nodes: Ints,
    sizes: Ints,
    layout: Layout,
    packed: Floats,
    jitter: Floats,
    scratch: Floats,
    whiteners: Blocks,
    fronts: Blocks,
    pivots: Floats,
) -> None:
    """A whitener is the last rows of the inverse Cholesky factor.

    A node's row of `pivots` gets its log-determinant, or NaN, and its largest diagonal entry.
    """
    source, root, extra = at(packed, 0), at(scratch, 0), at(jitter, 0)
    for index in range(nodes.size):
        node, size = nodes[index], sizes[index]
        s = layout.own_start[node + 1] - layout.own_start[node]
        seen = size - s
        source = unpack_triangle(size, source, root, size)
        for j in range(size):
            root[j * size + j] += extra[j]
        extra = at(extra, size)
        if s == 0:
            continue
        if cholesky(size, size, root, size) >= 0:
            pivots[node, 0] = math.nan
            return
        rows = at(root, size * size)
        for i in range(s * size):
            rows[i] = 0.0
        for j in range(s):
            rows[(seen + j) * s + j] = 1.0
        divide(s, size, seen, root, size, rows, s)

        whitener = at(whiteners.entries, whiteners.start[node])
        transpose(s, s, at(rows, seen * s), s, whitener, size)
        transpose(s, seen, rows, s, at(whitener, s), size)
        for j in range(s):
            pivots[node, 0] += 2.0 * math.log(whitener[j * size + j])
            pivots[node, 1] = max(pivots[node, 1], whitener[j * size + j])
        if fronts.start[node] >= 0:
            front = at(fronts.entries, fronts.start[node])
            square(size, size, s, 1.0, whitener, size, STORE, front, size)
