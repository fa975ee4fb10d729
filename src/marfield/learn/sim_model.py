"""Models with a sparse in-scale conditional covariance (Choi, Chandrasekaran & Willsky 2010)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from marfield._core.arrays import Floats, Ints, finite
from marfield.learn import drawing, multipole
from marfield.learn.definite import invert
from marfield.learn.gaussian import PrecisionModel
from marfield.learn.gaussian_tree import GaussianTree
from marfield.learn.samples import Name, Names, aligned, is_numbered, numbers
from marfield.learn.shapes import depths
from marfield.solvers.graph.iteration import Stopping


@dataclass(frozen=True, eq=False)
class MultipoleEstimate:
    """The means of the columns and of the hidden nodes, and the residual after each step."""

    mean: Floats
    hidden_mean: Floats
    residuals: Floats
    _find_std: Callable[[], Floats] = field(repr=False)

    @property
    def iterations(self) -> int:
        return self.residuals.size - 1

    @cached_property
    def std(self) -> Floats:
        """The columns' error bars. They are exact, and cost O(nodes^3) on first use."""
        return self._find_std()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SimModel(PrecisionModel):
    """A tree of scales, each of which has a sparse covariance given the others.

    The standardised columns and the hidden nodes have the precision ``Jh + Sc^-1``. The weight of
    an edge between scales is its correlation in `tree`; within one, its conditional correlation.

    Attributes
    ----------
    parent, correlation : (nodes,) arrays
        Those of `tree`. They give Jh, which is `links`.
    conditional_covariance : sparse (nodes, nodes) array
        Sc, with one block for each scale.
    labels : tuple of str
        The names of the hidden nodes.
    gamma, validation
        The penalty, and those that cross-validation tried, if it ran.
    """

    parent: Ints
    correlation: Floats
    conditional_covariance: Any
    labels: tuple[str, ...] = ()
    gamma: float = 0.0
    validation: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        depth, entries = depths(self.tree.parent), self.conditional_covariance.tocoo()
        if entries.shape != 2 * depth.shape or (depth[entries.row] != depth[entries.col]).any():
            raise ValueError("conditional_covariance must have one block for each scale.")

    @cached_property
    def tree(self) -> GaussianTree:
        """The tree that was fitted first, without edges inside its scales."""
        shared = "columns", "mean", "scale", "parent", "correlation"
        return GaussianTree(**{name: getattr(self, name) for name in shared})

    @cached_property
    def links(self) -> Any:
        """Jh: the sparse part of the precision, which joins parents to children."""
        return tree_links(self.parent, self.correlation)

    @cached_property
    def nodes(self) -> Names:
        """The columns, then the groups from the finest level to the root."""
        named = (*self.columns, *self.labels)
        usable = len(set(named)) == len(named) == self.parent.size
        return named if usable and not is_numbered(self.columns) else self.tree.nodes

    @property
    def in_scale_edges(self) -> list[tuple[Name, Name]]:
        """The edges within scales, the strongest first."""
        first, second, weights = self._in_scale()
        order = np.argsort(-np.abs(weights), kind="stable")
        return [(self.nodes[first[k]], self.nodes[second[k]]) for k in order]

    @property
    def hidden_count(self) -> int:
        return self.tree.hidden_count

    @property
    def parameter_count(self) -> int:
        return self.tree.parameter_count + self._in_scale()[0].size

    def multipole(
        self,
        values: Any,
        noise_variance: ArrayLike,
        *,
        tolerance: float = 1e-10,
        max_iterations: int = 10_000,
    ) -> MultipoleEstimate:
        """Estimate every node from one row of noisy measurements, in O(edges) a step.

        `values` has an entry for each column, with NaN for gaps. `noise_variance` is positive:
        one number, or one for each column. For values without noise, use `fill`.
        """
        rows, size = numbers(aligned(values, self.columns)), len(self.columns)
        noise = finite(noise_variance, "noise_variance")
        if len(rows) != 1 or noise.shape not in ((), (size,)) or not noise.min() > 0:
            raise ValueError(
                f"Give one row of values, and one positive noise_variance or {size} of them."
            )
        weight, h = np.zeros((2, self.parent.size))
        weight[:size] = ~np.isnan(rows[0]) * self.scale**2 / noise
        h[:size] = weight[:size] * np.nan_to_num((rows[0] - self.mean) / self.scale)
        links, stopping = (
            self.links + sparse.diags_array(weight),
            Stopping(tolerance, max_iterations),
        )
        x, residuals = multipole.solve(links, self.conditional_covariance, h, stopping)

        def find_std() -> Floats:
            variance = invert(self._joint() + np.diag(weight))[0].diagonal()
            return np.asarray(self.scale * np.sqrt(variance[:size]))

        return MultipoleEstimate(self.mean + self.scale * x[:size], x[size:], residuals, find_std)

    def _joint(self) -> Floats:
        return np.asarray(self.links + invert(self.conditional_covariance.toarray())[0])

    def _in_scale(self) -> tuple[Ints, Ints, Floats]:
        upper = sparse.triu(self.conditional_covariance, 1, format="coo")
        root = np.sqrt(self.conditional_covariance.diagonal())
        return upper.row, upper.col, upper.data / (root[upper.row] * root[upper.col])

    def _links(self) -> tuple[Ints, Ints, Floats]:
        (a, b, between), (c, d, within) = self.tree._links(), self._in_scale()
        return np.append(a, c), np.append(b, d), np.append(between, within)

    def _layout(self) -> drawing.Layout:
        return drawing.radial(self.parent)


def tree_links(parent: Ints, correlation: Floats) -> Any:
    """Return the off-diagonal part of the precision of a tree with unit variances."""
    below = np.flatnonzero(parent >= 0)
    entries = -correlation[below] / (1 - correlation[below] ** 2)
    half = sparse.csr_array((entries, (below, parent[below])), shape=(parent.size,) * 2)
    return half + half.T
