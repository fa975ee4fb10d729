"""Targets that stay out of the tree: each is kriged from the state of the leaf in which it lies."""

from dataclasses import dataclass

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints, offsets
from marfield._core.threads import run_all
from marfield.covariance.pairs import Rectangle
from marfield.domain.dissection import Dissection
from marfield.solvers.conditioned import Conditioned
from marfield.solvers.dense import row_blocks, whitened
from marfield.solvers.interface import Moments, NearlySingular


@dataclass(frozen=True, eq=False)
class Outsiders:
    """Node i has ``sites[start[i]:start[i + 1]]``. `order` has the site of each variable."""

    points: Floats
    order: Ints
    sites: Ints
    start: Ints

    @classmethod
    def of(cls, points: Floats, cut: Dissection, passive: Bools) -> tuple[Outsiders, Dissection]:
        """Take the passive sites out of the leaves, and return what is left of the tree too."""
        owner = np.repeat(np.arange(cut.own.size), cut.own)
        leaves = passive[cut.order] & ~np.isin(np.arange(cut.own.size), cut.parent)[owner]
        count, order = np.bincount(owner[leaves], minlength=cut.own.size), cut.order[~leaves]
        outsiders = cls(points, order, cut.order[leaves], offsets(count))
        return outsiders, cut._replace(order=order, own=cut.own - count)

    def moments(self, tree: Conditioned, columns: Floats) -> Moments:
        moments, state_means, states = tree.moments_with_leaves(columns)
        layout, covariance = tree.model.dynamics.layout, tree.prior.covariance

        def krige(node: int) -> None:
            kept = layout.kept_variable[slice(*layout.kept_start[node : node + 2])]
            state = np.append(np.arange(*layout.own_start[node : node + 2]), kept)
            size, given = state.size, self.points[self.order[state]]
            prior = covariance.evaluate(Rectangle(given, given))
            prior.flat[:: size + 1] += tree.jitter[self.order[state]]
            try:
                root = np.linalg.cholesky(prior, upper=True).T
            except np.linalg.LinAlgError as error:
                raise NearlySingular(f"{covariance!r} is singular at these points.") from error
            posterior = states.entries[states.start[node] :][: size**2].reshape(size, size)
            explained = np.eye(size) - whitened(root, whitened(root, posterior).T.copy())
            white = whitened(root, state_means[state].T.copy())
            for rows in row_blocks(self.sites[slice(*self.start[node : node + 2])], size):
                targets = self.points.take(rows, axis=0)
                cross = whitened(root, covariance.evaluate(Rectangle(targets, given)))
                moments.means[rows] = cross @ white.T
                left = covariance.diagonal(targets) - np.vecdot(cross @ explained, cross)
                moments.variances[rows] = left.clip(0)

        run_all(krige, np.flatnonzero(np.diff(self.start)).tolist(), tree.workers)
        return moments
