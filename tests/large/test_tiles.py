"""Overlapping trees keep the accuracy promise, however the data lie across their edges."""

import numpy as np
import oracle
import pytest

import marfield as mf
from marfield.covariance.radial import typical_metric
from marfield.domain.sites import Geometry
from marfield.solvers.routes import thinnest
from marfield.solvers.tiled import TiledSolver


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    def tiled(design, prior, tolerance, workers, **_):
        metric = typical_metric(prior.covariance, design.sites.points.shape[1])
        geometry = Geometry.of(design.sites, metric)
        if design.wanted.sum() > 3 * design.observed.size:
            geometry = geometry.with_passive(design.observed, 1)
        thickness = thinnest(design, geometry, prior, tolerance, False, 1)
        size = len(design.sites) // 9 + 1
        return TiledSolver(design, geometry, prior, thickness, size, tolerance, False, 1, None)

    monkeypatch.setattr("marfield.kriging.predict.choose_solver", tiled)


def clusters(rng):
    """Tight clusters of many sizes. They hold most of the data, so tile edges run through them."""
    centres, widths = rng.random((12, 1, 2)), np.geomspace(0.0005, 0.03, 12)[:, None, None]
    tight = (centres + widths * rng.normal(size=(12, 220, 2))).reshape(-1, 2)
    return np.vstack([tight, rng.random((360, 2))])


def tracks(rng):
    starts, angles = rng.random((10, 1, 2)), rng.uniform(0, np.pi, (10, 1))
    angles[:3] = [[0], [0], [np.pi / 2]]  # Along the tiles' edges.
    along = np.linspace(-0.5, 0.5, 300)
    points = starts + np.stack([along * np.cos(angles), along * np.sin(angles)], axis=-1)
    return points.reshape(-1, 2) + 1e-4 * rng.normal(size=(3000, 2))


def holed(rng):
    points = rng.random((4200, 2))
    return points[np.hypot(*(points - 0.5).T) > 0.3]


@pytest.mark.parametrize(
    ("layout", "smoothness", "noise"),
    [(clusters, 0.5, 1e-3), (clusters, 1.5, 0.3), (tracks, 1.5, 1e-3), (holed, 0.5, 1e-3)],
)
def test_points(layout, smoothness, noise):
    rng, kernel = np.random.default_rng(1), oracle.matern(0.3, smoothness)
    points = layout(rng)
    values = oracle.draw(kernel, points, noise)
    beside = points[::4] + 0.003 * rng.normal(size=points[::4].shape)
    targets = np.vstack([beside, rng.uniform(-0.1, 1.1, (1500, 2))])

    covariance = mf.Matern(length=0.3, smoothness=smoothness)
    result = mf.krige(points, values, targets, covariance=covariance, noise_variance=noise)

    oracle.assert_promise(result, oracle.krige(kernel, points, values, targets, noise))


def test_a_fine_grid_of_targets():
    rng, kernel = np.random.default_rng(2), oracle.matern(0.3, 0.5)
    points, grid = holed(rng), mf.Grid((np.linspace(-0.05, 1.05, 130),) * 2)
    values, checked = oracle.draw(kernel, points, 0.01), rng.choice(130**2, 2500, replace=False)

    result = mf.krige(points, values, grid, covariance=mf.Matern(length=0.3), noise_variance=0.01)

    exact = oracle.krige(kernel, points, values, grid.coords()[checked], 0.01)
    oracle.assert_promise(result, exact, where=checked)


def test_raster_with_a_hole_wider_than_a_tile():
    shape, kernel = (66, 70), oracle.matern(40.0, 0.5)
    cells = oracle.cells(shape)
    seen = ~oracle.clouds(shape, 0.2).ravel() & (np.hypot(*(cells - 30).T) > 19)
    raster = np.full(seen.size, np.nan)
    raster[seen] = oracle.draw(kernel, cells[seen], 0.01)

    result = mf.fill(raster.reshape(shape), covariance=mf.Matern(length=40), noise_variance=0.01)

    oracle.assert_promise(result, oracle.krige(kernel, cells[seen], raster[seen], cells, 0.01))
