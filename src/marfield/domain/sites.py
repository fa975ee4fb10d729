"""The distinct positions at which a field is modelled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield.domain.dissection import Dissection, Thickness, dissect_lattice, dissect_scattered
from marfield.domain.levels import Levels, lattice_spacing, scattered_levels
from marfield.domain.links import amid
from marfield.domain.tiles import bounds, squared_gaps

_MESH = 0.5  # The spacing of the sites that stay in a gap, over their distance to the data.
_MOST_SKEW = 1.25  # How much a turned ellipse may swell its bounding box on a lattice.


@dataclass(frozen=True, eq=False)
class Lattice:
    """The place of sites on a plane raster with even steps."""

    cells: Ints  # (n, 2), not negative.
    basis: Floats  # (d, 2): the displacement of one step along each axis.
    anchored: Bools  # The axes along which distances change, as with latitude.


@dataclass(frozen=True, eq=False)
class Sites:
    points: Floats
    lattice: Lattice | None = None

    def __len__(self) -> int:
        return len(self.points)

    def take(self, index: Ints) -> Sites:
        lattice = self.lattice
        if lattice is not None:
            lattice = replace(lattice, cells=lattice.cells.take(index, axis=0))
        return Sites(self.points.take(index, axis=0), lattice)


def distinct_points(points: Floats) -> tuple[Floats, Ints]:
    """Return the distinct points, sorted, and which of them each given point is."""
    first = points[:, 0]
    if (first[1:] > first[:-1]).all():
        return points, np.arange(len(points))
    order = np.argsort(first, kind="stable" if points.shape[1] == 1 else None)
    if points.shape[1] > 1 and not np.diff(first[order]).all():
        order = np.lexsort(points.T[::-1])
    ordered = points.take(order, axis=0)
    is_new = np.zeros(len(points), dtype=np.bool_)
    is_new[0] = True
    for column in ordered.T:
        is_new[1:] |= column[1:] != column[:-1]
    which = np.empty_like(order)
    which[order] = np.cumsum(is_new) - 1
    return ordered.compress(is_new, axis=0), which


@dataclass(frozen=True, eq=False)
class Geometry:
    """Sites in coordinates that make the covariance about isotropic.

    On a lattice those are ``cells * steps``, with steps rounded to powers of two.
    No site depends on a `passive` one, so a tree need not hold those. That gives the posterior at
    each of them, but not between them.
    """

    sites: Sites
    coords: Floats
    steps: Floats | None = None
    given_spacing: Floats | None = None
    passive: Bools | None = None

    @classmethod
    def of(cls, sites: Sites, metric: Floats) -> Geometry:
        if sites.lattice is not None:
            stretch = metric @ sites.lattice.basis
            gram = stretch.T @ stretch
            cells_per_length = np.sqrt(np.linalg.inv(gram).diagonal())
            if cells_per_length.prod() * np.sqrt(np.linalg.det(gram)) <= _MOST_SKEW**2:
                steps = 2.0 ** np.rint(np.log2(cells_per_length.max() / cells_per_length))
                return cls(sites, sites.lattice.cells * steps, steps)
        return cls(Sites(sites.points), (sites.points - sites.points[0]) @ metric.T)

    def with_passive(self, observed: Ints, workers: int | None) -> Geometry:
        """Make the scattered sites passive that have enough others around them.

        Away from the observed sites, a mesh stays that grows coarser with the distance.
        """
        if self.steps is not None or observed.size == len(self.sites):
            return self
        passive = np.ones(len(self.sites), dtype=np.bool_)
        passive[observed] = False
        targets = self.coords[passive]
        is_amid, depth = amid(self.coords[observed], targets, workers)
        if (rest := np.flatnonzero(~is_amid)).size:
            is_amid[rest] = scattered_levels(targets[rest]).spacing < _MESH * depth[rest]
        passive[passive] = is_amid
        return replace(self, passive=passive)

    @property
    def effective_count(self) -> int:
        """The sites that would make separators as large. Passive ones' links thicken them."""
        count = len(self.sites)
        return count if self.passive is None else min(count, int(2.5 * np.sum(~self.passive)))

    @cached_property
    def levels(self) -> Levels:
        return scattered_levels(self.coords, self.passive)

    @cached_property
    def spacing(self) -> Floats:
        if self.given_spacing is not None:
            return self.given_spacing
        if self.sites.lattice is not None and self.steps is not None:
            return lattice_spacing(self.sites.lattice.cells, self.steps)
        return self.levels.spacing

    @cached_property
    def cross_section(self) -> float:
        """About how many sites a cut across the longest side meets, were they spread evenly."""
        low, high = bounds(self.coords)
        sides, count = np.sort(high - low)[::-1], self.effective_count
        # Sides that are shorter than the step do not count, and the largest guess leaves them out.
        step = np.max((np.cumprod(sides) / count) ** (1 / np.arange(1, sides.size + 1)))
        return float(count * step / sides[0]) if step else 1.0

    def take(self, index: Ints, spacing: Floats | None = None) -> Geometry:
        """Return a part. Lattice cells keep their spacing, unless it is given."""
        if self.steps is not None and spacing is None:
            spacing = self.spacing[index]
        passive = None if self.passive is None or self.passive[index].all() else self.passive[index]
        coords = self.coords.take(index, axis=0)
        return Geometry(self.sites.take(index), coords, self.steps, spacing, passive)

    def dissect(self, thickness: Thickness, workers: int | None) -> Dissection:
        if self.sites.lattice is not None and self.steps is not None:
            return dissect_lattice(self.sites.lattice.cells, self.steps, self.spacing, thickness)
        return dissect_scattered(self.coords, self.levels, thickness, workers)

    def squared_distances(self, site: int) -> Floats:
        return squared_gaps(self.coords, self.coords[site], self.coords[site])
