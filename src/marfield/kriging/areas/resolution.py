"""How finely an area must be divided for its nodes to stand for it.

With nodes h apart in d dimensions, the error of an average has a variance in proportion to
``semivariance(h) * h**d``. So has its posterior given data that are s apart, with the noise added
to the semivariance. The first must be a small share of the second.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree
from scipy.special import cosdg

from marfield._core.arrays import Floats
from marfield.covariance.radial import typical_metric
from marfield.domain.links import search_tree
from marfield.domain.sphere import EARTH_RADIUS, on_sphere
from marfield.kriging.areas.boxes import Boxes
from marfield.kriging.areas.outlines import Outlines
from marfield.kriging.areas.placement import data_nodes
from marfield.kriging.model import FieldModel
from marfield.kriging.problem import Problem

_NODES_PER_DATUM = 16  # At the default tolerance, where data have no noise.
_AMPLE_NODES = 300_000  # Up to here areas get their usual nodes, even if fewer would do.
_CHEAP_NODES = 20_000
_NEIGHBOURS = 4


@dataclass(frozen=True, eq=False)
class Resolution:
    """Lengths are measured after `metric`, under which the covariance is about isotropic."""

    problem: Problem
    metric: Floats
    data: cKDTree
    noise: float
    lags: Floats
    semivariance: Floats
    longest: float  # The spacing beyond which data no longer matter, but the covariance does.
    fineness: float  # Steps between nodes, to one between data.

    @classmethod
    def of(cls, problem: Problem, model: FieldModel, tolerance: float) -> Resolution:
        covariance = problem.on_sites(model.covariance, model.trend)
        centres = data_nodes(problem).centres()
        metric = typical_metric(covariance, centres.shape[1])
        metric = metric / np.abs(np.linalg.det(metric)) ** (1 / len(metric))
        lags = problem.diameter * np.geomspace(1e-7, 1e3, 200)
        moved = centres[0] + lags[:, None] * np.linalg.inv(metric)[:, 0]
        own = (covariance.diagonal(centres[:1]) + covariance.diagonal(moved)) / 2
        semivariance = np.maximum.accumulate((own - covariance(centres[:1], moved)[0]).clip(1e-300))
        length = lags[np.argmax(semivariance >= 0.63 * semivariance[-1])]
        dimension = problem.dimension
        return cls(
            problem,
            metric,
            search_tree(centres @ metric.T),
            float(np.median(model.noise_variance)),
            lags,
            semivariance,
            2 * length,
            _NODES_PER_DATUM ** (1 / dimension) * (0.05 / tolerance) ** (1 / (dimension + 1)),
        )

    def divisions(self, areas: Boxes | Outlines) -> Floats:
        """Return the number of steps into which to divide each area's `widths`."""
        low, high = areas.bounds()
        centres, widths = (low + high) / 2, areas.widths()
        dimension = centres.shape[1]
        unit = np.tile(np.linalg.norm(self.metric, axis=0), (len(centres), 1))
        if self.problem.frame is not None:
            unit = np.delete(unit, 2, axis=1)
            unit[:, :2] *= np.radians(EARTH_RADIUS)
            unit[:, 0] *= cosdg(centres[:, 1])
            centres = on_sphere(centres) @ self.problem.frame.T
        radius = np.linalg.norm((high - low) * unit, axis=1) / 2
        spacing = self._as_if_noise_free(self._spacing(centres @ self.metric.T, radius, dimension))
        needed: Floats = widths * unit * self.fineness / np.minimum(spacing, self.longest)[:, None]
        usual = areas.usual_divisions
        if len(areas) * usual**dimension > _AMPLE_NODES:
            # An area that is small beside the data's spacing is all but a point.
            least = (self.fineness**dimension * needed) ** (1 / (dimension + 1))
            return np.asarray(np.maximum(needed, least.clip(1, usual)))
        divisions: Floats = np.maximum(needed, usual)
        if isinstance(areas, Outlines):  # Their nodes are less well placed than a Gauss rule's.
            divisions *= np.sqrt(_CHEAP_NODES / divisions.prod(axis=1).sum()).clip(1, 2)
        return divisions

    def _spacing(self, centres: Floats, radius: Floats, dimension: int) -> Floats:
        """Return the spacing of the data within `radius`, or around there if they are few."""
        count = min(_NEIGHBOURS, self.data.n)
        reach = np.maximum(self.data.query(centres, [count])[0][:, 0], radius)
        inside = np.full(len(centres), count)
        is_large = reach == radius
        found = self.data.query_ball_point(centres[is_large], radius[is_large], return_length=True)
        inside[is_large] = np.maximum(found, count)
        return np.asarray(1.7 * reach / inside ** (1 / dimension))

    def _as_if_noise_free(self, spacing: Floats) -> Floats:
        """Return the spacing at which data without noise would leave as much doubt."""
        dimension = self.problem.dimension
        semivariance = np.interp(spacing, self.lags, self.semivariance)
        doubt = np.log(semivariance + 2 * self.noise) + dimension * np.log(spacing + 1e-300)
        logs = np.log(self.lags)
        return np.asarray(
            np.exp(np.interp(doubt, np.log(self.semivariance) + dimension * logs, logs))
        )
