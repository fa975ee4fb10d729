"""Data and targets, placed on distinct sites."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.errors import RowError
from marfield.covariance.base import Covariance, Custom
from marfield.covariance.fractional import is_intrinsic, with_same_increments
from marfield.covariance.radial import Radial
from marfield.domain.grid import Grid
from marfield.domain.sites import Sites, distinct_points
from marfield.domain.sphere import is_regional, local_frame, on_sphere
from marfield.domain.tiles import bounds

_LEAST_LATTICE_SHARE = 0.35  # With fewer cells in use, a lattice wastes more than it saves.


@dataclass(frozen=True, eq=False)
class Problem:
    """On the sphere, the sites' coordinates are east, north and up in km, as `frame` has them.

    Functionals are CSR matrices of weights, with a column per site. They follow the points, among
    the data and among the targets.
    """

    sites: Sites
    datum_site: Ints
    values: Floats
    target_site: Ints
    covariates: Floats  # (data, p)
    target_covariates: Floats  # (targets, p)
    rows: Ints  # Where each datum stood in the caller's table.
    frame: Floats | None = None
    functionals: Any = None
    target_functionals: Any = None

    @classmethod
    def at_points(
        cls, coords: Floats, values: Floats, targets: Floats, geographic: bool
    ) -> Problem:
        """Rows whose value is NaN are left out."""
        rows, frame = _rows_with_data(values), None
        if geographic:
            coords, targets = on_sphere(coords), on_sphere(targets, "targets")
            frame = local_frame(coords[rows])
        if rows.size < values.size:
            coords = coords.take(rows, axis=0)
        if np.array_equal(coords, targets):
            points, datum_site = distinct_points(coords)
            target_site = datum_site
        else:
            points, site = distinct_points(np.vstack([coords, targets]))
            datum_site, target_site = site[: rows.size], site[rows.size :]
        sites = Sites(points if frame is None else points @ frame.T)
        none = np.empty((rows.size, 0)), np.empty((len(targets), 0))
        return cls(sites, datum_site, values[rows], target_site, *none, rows, frame)

    @classmethod
    def on_grid(cls, grid: Grid, values: Floats, keep: Bools | None = None) -> Problem:
        """The targets are the cells to `keep`, and the data those of them that are not NaN."""
        keep = np.ones(grid.shape, dtype=np.bool_) if keep is None else keep
        kept_values = values[keep]
        window = grid.window(keep)
        part, keep = grid.part(window), keep[window]
        if not part.is_lattice or keep.mean() < _LEAST_LATTICE_SHARE:
            coords = part.coords()[keep.ravel()]
            return cls.at_points(coords, kept_values, coords, grid.geographic)
        rows, target_site = _rows_with_data(kept_values), np.flatnonzero(keep)
        sites, frame = part.sites(target_site[rows])
        none = np.empty((rows.size, 0)), np.empty((target_site.size, 0))
        return cls(sites, target_site[rows], kept_values[rows], target_site, *none, rows, frame)

    @property
    def dimension(self) -> int:
        return int(self.sites.points.shape[1]) - (self.frame is not None)

    @cached_property
    def diameter(self) -> float:
        low, high = bounds(self.sites.points)
        return float(np.linalg.norm(high - low)) or 1.0

    @cached_property
    def is_global(self) -> bool:
        return self.frame is not None and not is_regional(self.sites.points)

    @cached_property
    def aspect(self) -> float:
        """With three coordinates, how much of the last is like one unit across, going by the data.

        That last one is time or depth, and its units may be any.
        """
        if self.dimension < 3 or self.datum_site.size == 0:
            return 1.0
        points = self.sites.points.take(self.datum_site, axis=0)
        low, high = bounds(points)
        places, moments = len(distinct_points(points[:, :-1])[0]), np.unique(points[:, -1]).size
        if min(places, moments) == 1:
            return 1.0
        layers = min(moments, max(len(points) ** (1 / 3), len(points) / places))
        across = np.hypot(*np.sort((high - low)[:-1])[-2:]) / np.sqrt(2 * len(points) / layers)
        return float((high[-1] - low[-1]) / layers / across)

    @cached_property
    def has_repeats(self) -> bool:
        return bool(np.bincount(self.datum_site).max(initial=0) > 1)

    def with_data(self, chosen: Ints) -> Problem:
        return replace(
            self,
            datum_site=self.datum_site[chosen],
            values=self.values[chosen],
            covariates=self.covariates[chosen],
            rows=self.rows[chosen],
        )

    def without_targets(self) -> Problem:
        """Keep what the likelihood needs. A lattice stays whole, which is faster."""
        bare = replace(
            self,
            target_site=self.target_site[:0],
            target_covariates=self.target_covariates[:0],
            target_functionals=None,
        )
        is_full = self.values.size > _LEAST_LATTICE_SHARE * len(self.sites)
        if self.functionals is not None or (self.sites.lattice is not None and is_full):
            return bare
        used, datum_site = np.unique(self.datum_site, return_inverse=True)
        return replace(bare, sites=Sites(self.sites.points[used]), datum_site=datum_site)

    def on_sites(self, covariance: Covariance, trend: str) -> Covariance:
        """Return the covariance as it acts on the sites' own coordinates."""
        if self.frame is not None:
            covariance = covariance.map_leaves(self._in_frame)
        if trend != "none" and is_intrinsic(covariance):
            return with_same_increments(covariance, self.diameter, self.sites.points.shape[1])
        return covariance

    def _in_frame(self, leaf: Covariance) -> Covariance:
        frame = np.asarray(self.frame)
        if isinstance(leaf, Custom):
            return Custom(lambda a, b: leaf(a @ frame, b @ frame))
        if isinstance(leaf, Radial) and isinstance(leaf.length, tuple):
            east, north, *last = leaf.length
            if len(leaf.length) != self.dimension or (self.is_global and east != north):
                raise ValueError(
                    "On the sphere a length per axis is (east, north), then that of time or depth "
                    "if there is any. The first two may differ only within 40 degrees of the "
                    "middle of the data."
                )
            return replace(leaf, length=(east, north, float(np.sqrt(east * north)), *last))
        return leaf


def _rows_with_data(values: Floats) -> Ints:
    infinite = np.flatnonzero(np.isinf(values))
    if infinite.size:
        raise RowError("the value is infinite. Mark it as missing.", (int(infinite[0]),))
    rows = np.flatnonzero(~np.isnan(values))
    if rows.size == 0:
        raise ValueError("There are no data: every value is missing.")
    return rows
