"""One system of coordinates for all parts, and the problems that are posed in it."""

from dataclasses import dataclass, replace

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.covariance.base import Covariance
from marfield.covariance.radial import typical_metric
from marfield.domain.sites import Geometry, Lattice, Sites, distinct_points
from marfield.domain.sphere import on_sphere
from marfield.domain.tiles import Grading
from marfield.kriging.large.parts import Cells, Data, Ground, Places
from marfield.kriging.problem import Problem

_SPHERE_SLACK = 1.5  # More than the cells of a lattice on the sphere differ in width.


@dataclass(frozen=True, eq=False)
class Chart:
    """`frame` is as in `Problem`. With `steps`, the sites are cells of `lattice`."""

    ground: Ground
    frame: Floats | None
    origin: Floats
    metric: Floats
    lattice: Lattice | None = None
    steps: Floats | None = None

    @classmethod
    def of(cls, ground: Ground, sample: Problem, covariance: Covariance) -> Chart:
        """Take the frame in which the sample was fitted, and the covariance's own metric."""
        origin = sample.sites.points[0]
        metric = typical_metric(sample.on_sites(covariance, "none"), origin.size)
        chart = cls(ground, sample.frame, origin, metric)
        if not isinstance(ground, Cells) or not ground.grid.is_lattice:
            return chart
        grid = ground.grid
        rows, columns = grid.shape
        ends = [[0, rows - 1, rows // 2, rows // 2], [columns // 2, columns // 2, 0, columns - 1]]
        points = chart.points(np.ravel_multi_index(ends, grid.shape))
        basis = (points[1::2] - points[::2]).T / [rows - 1, columns - 1]
        anchored = (np.arange(2) == grid.order[1]) & grid.geographic
        lattice = Lattice(np.transpose(ends), basis, anchored)
        steps = Geometry.of(Sites(points, lattice), metric).steps
        return chart if steps is None else replace(chart, lattice=lattice, steps=steps)

    @property
    def stretches(self) -> tuple[float, float]:
        """Bounds on a distance in `coords` over the same in `points`: the most and the least."""
        if self.lattice is None or self.steps is None:
            factors = np.linalg.svd(self.metric, compute_uv=False)
            return factors.max(), factors.min()
        factors = self.steps / np.linalg.norm(self.lattice.basis, axis=0)
        slack = _SPHERE_SLACK if self.ground.geographic else 1.0
        return factors.max() * slack, factors.min() / slack

    def points(self, places: Places) -> Floats:
        """Return the coordinates on which the covariance acts."""
        return self._turned(self._upright(places))

    def coords(self, places: Places) -> Floats:
        """Return the coordinates in which it is about isotropic."""
        if self.steps is not None:
            return self.cells(places) * self.steps
        return (self.points(places) - self.origin) @ self.metric.T

    def geometry(self, places: Places) -> tuple[Geometry, Ints]:
        """Return the distinct sites among these places, and which of them each place is."""
        if self.lattice is None or self.steps is None:
            points, site = distinct_points(self._upright(places))
            points = self._turned(points)
            return Geometry(Sites(points), (points - self.origin) @ self.metric.T), site
        distinct, site = np.unique(places, return_inverse=True)
        lattice = replace(self.lattice, cells=self.cells(distinct))
        sites = Sites(self.points(distinct), lattice)
        return Geometry(sites, lattice.cells * self.steps, self.steps), site

    def problem(
        self, data: Data, targets: Places, *others: Places
    ) -> tuple[Problem, Geometry, list[Ints]]:
        """Pose a problem that also has sites at `others`, and return those sites."""
        groups = [data.places, targets, *others]
        geometry, site = self.geometry(np.concatenate(groups))
        at_data, at_targets, *rest = np.split(site, np.cumsum([len(g) for g in groups[:-1]]))
        none = np.empty((at_data.size, 0)), np.empty((at_targets.size, 0))
        problem = Problem(
            geometry.sites, at_data, data.values, at_targets, *none, data.rows, self.frame
        )
        return problem, geometry, rest

    def filler(self, part: int) -> Places:
        """Return a part's other sites: a lattice needs every cell, with a use or without."""
        if not isinstance(self.ground, Cells):
            return np.empty((0, self.origin.size - self.ground.geographic))
        return self.ground.all_in(part)[: 0 if self.steps is None else None]

    def skeleton(self, part: int, grading: Grading) -> Places:
        """Return the cells that a lattice may need around a part, ever coarser farther out."""
        if not isinstance(self.ground, Cells) or self.steps is None:
            return self.filler(part)
        shape, window = self.ground.grid.shape, self.ground.window(part)
        start, stop = np.array([[cut.start, cut.stop] for cut in window]).T
        found = []
        for size in 2.0 ** np.arange(np.log2(np.max(shape * self.steps)) + 1):
            coarsest = np.sqrt(2 * size * max(size, self.steps.max()))
            margin = grading.reach_of(np.array(coarsest)) / self.steps
            stride = np.maximum(size / self.steps, 1)
            low = np.floor((start - margin).clip(0) / stride) * stride
            high = np.ceil(np.minimum(stop + margin, shape))
            rows, columns = map(
                np.arange, *np.array([low, high, stride], dtype=np.int64), strict=True
            )
            inside = np.outer(
                *((a <= i) & (i < b) for a, i, b in zip(start, (rows, columns), stop, strict=True))
            )
            found.append((rows[:, None] * shape[1] + columns)[~inside])
        return np.concatenate(found)

    def cells(self, places: Places) -> Ints:
        assert isinstance(self.ground, Cells)
        return np.column_stack(np.divmod(places, self.ground.grid.shape[1]))

    def _upright(self, places: Places) -> Floats:
        positions = self.ground.positions(places)
        return on_sphere(positions) if self.ground.geographic else positions

    def _turned(self, points: Floats) -> Floats:
        return points if self.frame is None else points @ self.frame.T
