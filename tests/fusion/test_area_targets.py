"""`mf.krige` onto areas, against gstat's blocks and against dense algebra on a fine lattice."""

import numpy as np
import oracle
import pandas as pd
import pytest
import shapely
import xarray as xr
from numpy.testing import assert_allclose
from scipy import linalg

import marfield as mf

MODEL = {"covariance": mf.Matern(length=20), "noise_variance": 0.05}
KERNEL = oracle.matern(20.0, 0.5)


def survey(count):
    points = np.random.default_rng(0).uniform(0, 100, (count, 2))
    return points, 3 + oracle.draw(KERNEL, points, 0.05)


def exact_means(points, values, groups, basis=lambda at: np.ones((len(at), 1))):
    """Return the mean and deviation of the field's average over each group of nodes."""
    root, terms = linalg.cho_factor(KERNEL(points, points) + 0.05 * np.eye(len(points))), basis
    over = linalg.cho_solve(root, terms(points))
    spread, found = np.linalg.inv(terms(points).T @ over), []
    for nodes in groups:
        cross = KERNEL(points, nodes).mean(axis=1)
        simple, left = linalg.cho_solve(root, cross), terms(nodes).mean(axis=0) - cross @ over
        variance = KERNEL(nodes, nodes).mean() - cross @ simple + left @ spread @ left
        found.append([(simple + over @ spread @ left) @ values, variance**0.5])
    return np.transpose(found)


def lattice_in(shape, step):
    left, bottom, right, top = shape.bounds
    nodes = np.mgrid[left + step / 2 : right : step, bottom + step / 2 : top : step]
    return nodes[:, shapely.contains_xy(shape, *nodes)].T


def assert_close(result, mean, std):
    assert np.abs((np.ravel(result.mean) - mean) / std).max() < 0.05
    assert_allclose(np.ravel(result.std), std, rtol=0.02)


def test_meuse_blocks(data):
    table = pd.read_csv(data / "points/meuse.csv")
    model = {"covariance": mf.Spherical(variance=134000, length=800), "noise_variance": 24200}
    x, y, mean, variance = np.transpose(
        [
            (181170, 333250, 270.0630, 19438.15),
            (180310, 332189, 667.9141, 16933.97),
            (180205, 331707, 256.2161, 21470.35),
            (178673, 330066, 534.5395, 72502.74),
            (178770, 330675, 654.0420, 23451.97),
            (178270, 331075, 587.0815, 136006.30),
        ]
    )
    result = mf.krige(table, "zinc", np.c_[x, y], block=40, **model)
    assert_allclose(result.mean, mean, atol=6e-5)
    assert_allclose(result.std**2, variance, atol=6e-3)
    assert_allclose(result.predictive_std, result.std)

    nodes = np.array([181170, 333250]) + np.mgrid[-15:16:10, -15:16:10].reshape(2, -1).T
    result = mf.krige(table, "zinc", mf.Functionals(nodes, np.full(16, 1 / 16)), **model)
    assert_allclose([result.mean[0], result.std[0] ** 2], [270.0378, 19559.23], rtol=3e-7)


@pytest.mark.parametrize("count", [200, 3000])
def test_polygons(count):
    points, values = survey(count)
    ring = shapely.Point(30, 40).buffer(12) - shapely.box(27, 37, 33, 43)
    shapes = [ring, shapely.box(90, 90, 110, 105), shapely.box(60, 10, 65, 30)]

    result = mf.krige(points, values, shapes, at_noise_variance=0.5, **MODEL)

    assert_close(result, *exact_means(points, values, [lattice_in(s, 0.25) for s in shapes]))
    assert_allclose(result.predictive_std**2, result.std**2 + 0.5)
    assert_allclose(result.sample(3000, rng=0).std(axis=0), result.std, rtol=0.06)
    assert result.approximation_error().mean_rms < 0.05


def test_blocks_on_a_raster_with_a_covariate():
    points, values = survey(150)
    axis = np.arange(-10.0, 111)
    height = xr.DataArray(np.add.outer(axis, 0 * axis) / 50, {"y": axis, "x": axis})
    like = xr.DataArray(np.zeros((2, 3)), {"y": [70.5, 30.5], "x": [20.5, 50.5, 80.5]})

    result = mf.krige(points, values, like, block=(10, 6), covariates=height, **MODEL)

    boxes = [shapely.box(x - 5, y - 3, x + 5, y + 3) for y in like.y.data for x in like.x.data]
    nodes = [lattice_in(box, 0.25) for box in boxes]
    assert result.mean.dims == ("y", "x")
    assert_close(result, *exact_means(points, values, nodes, lambda at: at[:, 1:] ** [0, 1]))


def test_a_fitted_model_is_that_of_the_points():
    points, values = survey(100)
    at = [[50, 50], [20, 70]]
    blocks, centres = mf.krige(points, values, at, block=15), mf.krige(points, values, at)
    assert blocks.covariance == centres.covariance and (blocks.std < centres.std).all()
    assert_allclose(blocks.cross_validate().rmse, centres.cross_validate().rmse)
    assert "Covariance" in repr(blocks) and blocks.plot().axes


@pytest.mark.parametrize(
    ("at", "options", "message"),
    [
        ([shapely.Polygon()], {}, "empty"),
        ([shapely.box(0, 0, 1, 1)], {"block": 3}, "own extent"),
        ([[5, 5]], {"block": 3, "bounds": (0, None)}, "cannot have a transform, bounds"),
        ([[5, 5]], {"block": -3}, "size"),
        (mf.Shapes(shapely.box(0, 0, 1, 1), crs=4326), {"crs": 28992}, "4326"),
    ],
)
def test_refusals(at, options, message):
    with pytest.raises(ValueError, match=message):
        mf.krige(*survey(20), at, **MODEL, **options)
