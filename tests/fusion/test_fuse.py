"""Fusion with a given model, against dense algebra."""

import numpy as np
import oracle
import pytest
import shapely
import xarray as xr
from averages_oracle import block_means, districts, fine_rule, krige_sums, overlaps
from numpy.testing import assert_allclose
from oracle import assert_promise
from scipy import sparse

import marfield as mf
from marfield import Source

KERNEL, COVARIANCE = oracle.matern(8.0, 0.5), mf.Matern(length=8.0)
SHAPE = (18, 22)
CELLS = oracle.cells(SHAPE)
EVERY = sparse.eye_array(len(CELLS), format="csr")
FIELD = 5 + oracle.draw(KERNEL, CELLS, 0.0)
SEEN = ~oracle.clouds(SHAPE, 0.5).ravel()
FINE = np.where(SEEN, FIELD, np.nan).reshape(SHAPE)


def assert_exact(result, exact):
    assert_allclose(np.ravel(result.mean), exact.mean, atol=1e-7)
    assert_allclose(np.ravel(result.std), exact.std, atol=1e-6)
    assert_allclose(result.log_likelihood, exact.log_likelihood, atol=1e-6)


def labelled(values, step=1.0, corner=(0.0, 0.0), crs=None, names="yx"):
    """Return a raster with its north row first."""
    y, x = (
        c + step * (np.arange(n) + 0.5) for c, n in zip(corner[::-1], values.shape, strict=True)
    )
    raster = xr.DataArray(values, dict(zip(names, (y, x), strict=True)), tuple(names))[::-1]
    if crs is None:
        return raster
    import rioxarray  # noqa: F401

    return raster.rio.write_crs(crs)


def test_every_kind_of_source_at_once():
    rng = np.random.default_rng(0)
    gauges = rng.uniform(0, 17, (12, 2))
    shapes = np.append(districts(5, 16), shapely.LineString([(1, 2), (9, 3.3), (15, 20)]))
    points = np.vstack([CELLS, gauges])
    on_cells = [EVERY[SEEN], block_means(SHAPE, 4), overlaps(shapes, CELLS, 1.0)]
    data = sparse.block_diag([sparse.vstack(on_cells), sparse.eye_array(12)]).tocsr()
    source = np.repeat(range(4), [SEEN.sum(), 30, 6, 12])
    noise = np.array([0.05, 0.01, 0.02, 0.0])[source]
    noise[source == 3] = rng.uniform(0.1, 0.3, 12)
    values = data @ oracle.draw(KERNEL, points, 0.0) + np.sqrt(noise) * rng.normal(size=source.size)
    values += np.array([0, 2.0, 0, -1.0])[source]
    fine = np.full(SHAPE, np.nan)
    fine.flat[SEEN] = values[source == 0]

    result = mf.fuse(
        [
            Source.raster(fine, noise_variance=0.05),
            Source.cell_averages(
                values[source == 1].reshape(5, 6), factor=4, noise_variance=0.01, bias=True
            ),
            Source.averages(shapes, values[source == 2], noise_variance=0.02),
            Source.points(gauges, values[source == 3], noise_variance=noise[-12:], bias=True),
        ],
        covariance=COVARIANCE,
        trend="linear",
    )

    basis, biases = np.c_[np.ones(len(points)), points], source[:, None] == [1, 3]
    wanted = sparse.eye_array(len(CELLS), len(points))
    exact = krige_sums(KERNEL, points, data, values, wanted, noise, basis, biases)
    assert_promise(result, exact, tolerance=0.002)  # Some vertices are moved onto cells' edges.
    design = np.c_[data @ basis, biases]
    weighted = np.linalg.solve(data @ KERNEL(points, points) @ data.T + np.diag(noise), design)
    spread = np.linalg.inv(design.T @ weighted)
    coefficients = spread @ weighted.T @ values
    assert_allclose(result.coefficients, coefficients[:3], atol=1e-3)
    found = [[result.sources[i].bias, result.sources[i].bias_std] for i in (1, 3)]
    assert_allclose(found, np.c_[coefficients[3:], np.sqrt(spread.diagonal()[3:])], rtol=1e-3)
    assert result.sources[0].bias is None
    assert [fit.count for fit in result.sources] == np.bincount(source).tolist()
    assert_allclose(result.predictive_std**2, result.std**2 + 0.05)


@pytest.mark.parametrize(("smoothness", "noise"), [(0.5, 0.0), (1.5, 0.01)])
def test_a_tree_keeps_the_promise(smoothness, noise):
    shape, kernel = (60, 64), oracle.matern(12.0, smoothness)
    cells, seen = oracle.cells(shape), ~oracle.clouds(shape, 0.35).ravel()
    every, blocks = sparse.eye_array(len(cells), format="csr"), block_means(shape, 8)
    field = oracle.draw(kernel, cells, 0.0)
    fine = field + 0.1 * np.random.default_rng(1).normal(size=field.size)
    sources = [
        Source.raster(np.where(seen, fine, np.nan).reshape(shape), noise_variance=0.01),
        Source.cell_averages((blocks @ field).reshape(8, 8), factor=8, noise_variance=noise),
    ]
    covariance, areas = mf.Matern(length=12.0, smoothness=smoothness), districts(12, 59)
    wanted = sparse.vstack([every, overlaps(areas, cells, 1.0)])
    data, values = sparse.vstack([every[seen], blocks]), np.append(fine[seen], blocks @ field)
    exact = krige_sums(
        kernel, cells, data, values, wanted, np.repeat([0.01, noise], [seen.sum(), 64])
    )
    for at, rows in ((None, slice(len(cells))), (areas, slice(len(cells), None))):
        result = mf.fuse(sources, at, covariance=covariance)
        assert_promise(result, exact._replace(mean=exact.mean[rows], std=exact.std[rows]))


def test_downscaling_with_a_covariate_keeps_the_averages():
    blocks, height = block_means(SHAPE, 2), np.sin(CELLS[:, 0] * CELLS[:, 1] / 20)
    coarse = blocks @ (FIELD + 3 * height)
    result = mf.fuse(
        Source.cell_averages(coarse.reshape(9, 11), noise_variance=0),
        covariates=height.reshape(SHAPE),
        covariance=COVARIANCE,
    )
    basis = np.c_[np.ones(height.size), height]
    assert_exact(result, krige_sums(KERNEL, CELLS, blocks, coarse, EVERY, 0.0, basis))
    assert_allclose(blocks @ result.mean.ravel(), coarse)
    samples = result.sample(3, rng=0)
    assert samples.shape == (3, *SHAPE)
    assert_allclose(samples.reshape(3, -1) @ blocks.T, [coarse] * 3, atol=1e-5)


@pytest.mark.parametrize("corner", [(0.0, 0.0), (-1.3, 2.4)])
def test_labelled_rasters_are_placed_by_their_coordinates(corner):
    """The coarse cells reach beyond the fine ones, lie askew on them, and come transposed."""
    coarse = labelled(np.random.default_rng(0).normal(5, 1, (4, 5)), 5.0, corner)
    result = mf.fuse(
        [
            Source.raster(labelled(FINE).assign_attrs(units="K"), noise_variance=0.1),
            Source.cell_averages(coarse.T, noise_variance=0.2),
        ],
        covariance=mf.Matern(length=(8.0, 4.0)),
    )
    points = oracle.cells((30, 30))[:, ::-1] - 2.5
    every = sparse.eye_array(900, format="csr")[(CELLS + 3).astype(int) @ [30, 1]]
    x, y = (each.ravel() for each in np.meshgrid(coarse.x, coarse.y))
    blocks = overlaps(shapely.box(x - 2.5, y - 2.5, x + 2.5, y + 2.5), points, 1.0)
    data, values = sparse.vstack([every[SEEN], blocks]), np.append(FIELD[SEEN], coarse)
    noise = np.repeat([0.1, 0.2], [SEEN.sum(), 20])
    exact = krige_sums(oracle.matern(np.array([8, 4]), 0.5), points, data, values, every, noise)
    assert result.mean.y[0] == 17.5 and result.mean.units == "K"
    assert_allclose(result.mean[::-1].values.ravel(), exact.mean, atol=1e-7)
    assert_allclose(result.std[::-1].values.ravel(), exact.std, atol=1e-7)


def test_longitudes_may_be_spelt_either_way():
    fine = labelled(FINE, 0.5, (175.0, 50.0), names=("lat", "lon"))
    coarse = labelled(np.arange(6.0).reshape(2, 3), 3.0, (-184.0, 51.0), names=("lat", "lon"))
    result = mf.fuse(
        [Source.raster(fine, noise_variance=0.1), Source.cell_averages(coarse, noise_variance=0.1)],
        covariance=mf.Matern(length=300),
    )
    lon_lat = CELLS[:, ::-1] / 2 + [175.25, 50.25]
    x, y = (each.ravel() for each in np.meshgrid(coarse.lon + 360, coarse.lat))
    blocks = overlaps(shapely.box(x - 1.5, y - 1.5, x + 1.5, y + 1.5), lon_lat, 0.5)
    blocks *= np.cos(np.radians(lon_lat[:, 1]))
    data = sparse.vstack([EVERY[SEEN], blocks / blocks.sum(axis=1, keepdims=True)])
    values, points = np.append(FIELD[SEEN], coarse), oracle.chordal(lon_lat)
    exact = krige_sums(oracle.matern(300, 0.5), points, data, values, EVERY, 0.1)
    assert_allclose(result.mean[::-1].values.ravel(), exact.mean, atol=1e-7)
    assert_allclose(result.std[::-1].values.ravel(), exact.std, atol=1e-7)


def test_without_a_grid_areas_are_integrated():
    areas, targets = districts(8, 20), np.random.default_rng(0).uniform(0, 20, (40, 2))
    nodes, data = fine_rule(areas, 20)
    points = np.vstack([nodes, targets])
    both = sparse.block_diag([data, sparse.eye_array(40)]).tocsr()
    values = both[:8] @ oracle.draw(KERNEL, points, 0.0)
    source = Source.averages(areas, values, noise_variance=0)
    result = mf.fuse(source, targets, covariance=COVARIANCE)
    assert_promise(result, krige_sums(KERNEL, points, both[:8], values, both[8:], 0.0))
    again = mf.fuse(source, areas, covariance=COVARIANCE)
    assert_allclose(again.mean, values)
    assert_allclose(again.std, 0, atol=1e-5)


def test_monthly_means_of_a_series():
    months = mf.Blocks(np.arange(15.0, 360, 30), 30.0)
    days = np.arange(0.5, 360)[:, None]
    blocks = block_means((1, 360), 30)
    values = blocks @ oracle.draw(oracle.matern(40, 1.5), days, 0.0)
    result = mf.fuse(
        Source.averages(months, values, noise_variance=0.001),
        mf.Grid((days[:, 0],)),
        covariance=mf.Matern(length=40, smoothness=1.5),
    )
    assert_exact(
        result, krige_sums(oracle.matern(40, 1.5), days, blocks, values, np.eye(360), 0.001)
    )


def test_a_series_of_dates_keeps_its_labels():
    days = np.arange("2020-01-01", "2020-03-01", dtype="datetime64[D]").astype("datetime64[ns]")
    daily = xr.DataArray(FIELD[:60], {"time": days})
    source = Source.cell_averages(daily.coarsen(time=10).mean(), noise_variance=0)
    result = mf.fuse(source, daily, covariance=COVARIANCE)
    xr.testing.assert_allclose(*(each.coarsen(time=10).mean() for each in (result.mean, daily)))
    # At mere points the averages are integrals, which daily values come close to.
    assert_allclose(mf.fuse(source, days, covariance=COVARIANCE).mean, result.mean, atol=0.05)


def test_leaving_one_out_keeps_the_averages():
    blocks, seen = block_means(SHAPE, 4), np.flatnonzero(SEEN)
    coarse = Source.cell_averages((blocks @ FIELD).reshape(5, 6), factor=4, noise_variance=0.1)
    result = mf.fuse([coarse, Source.raster(FINE, noise_variance=0.1)], covariance=COVARIANCE)
    data = sparse.vstack([EVERY[seen[1:]], blocks])
    exact = krige_sums(KERNEL, CELLS, data, data @ FIELD, EVERY[seen[:1]], 0.1)
    found = result.cross_validate()
    assert found.count == seen.size
    assert_allclose(found.mean[0], exact.mean)
    assert_allclose(found.predictive_std[0] ** 2, exact.std**2 + 0.1)


def test_a_mask_takes_cells_out_of_averages_and_targets():
    is_sea = (CELLS.sum(axis=1) < 9).reshape(SHAPE)
    blocks = block_means(SHAPE, 4).toarray() * ~is_sea.ravel()
    has_land = blocks.any(axis=1)
    blocks = blocks[has_land] / blocks[has_land].sum(axis=1, keepdims=True)
    coarse = np.zeros(30)
    coarse[has_land] = blocks @ FIELD
    result = mf.fuse(
        Source.cell_averages(coarse.reshape(5, 6), factor=4, noise_variance=0.01),
        mf.Grid.of_shape(SHAPE),
        mask=is_sea,
        covariance=COVARIANCE,
    )
    exact = krige_sums(KERNEL, CELLS, blocks, blocks @ FIELD, EVERY[~is_sea.ravel()], 0.01)
    assert_allclose(result.mean[~is_sea], exact.mean)
    assert np.isnan(result.std[is_sea]).all() and np.isnan(result.sample(1)[0, is_sea]).all()
    assert result.sources[0].dropped == result.dropped == 1


def test_what_lacks_a_covariate_is_left_out():
    height = labelled(np.where(CELLS[:, 1] < 5, np.nan, np.cos(CELLS[:, 0])).reshape(SHAPE))
    coarse = labelled((block_means(SHAPE, 4) @ FIELD).reshape(5, 6)[:4, :5], 4.0)
    source = Source.cell_averages(coarse, noise_variance=0.01)
    result = mf.fuse(source, covariates=[height], covariance=COVARIANCE)
    assert (result.mean.isnull() == height.isnull()).all()
    assert (result.sources[0].count, result.sources[0].dropped) == (16, 4)


def test_a_coarse_raster_alone_is_divided():
    coarse = labelled(FIELD.reshape(SHAPE)[:4, :5], 30.0, (1000.0, 2000.0), "EPSG:28992")
    source = Source.cell_averages(coarse, factor=3, noise_variance=0)
    result = mf.fuse(source, covariance=mf.Matern(length=100))
    assert result.mean.rio.crs == coarse.rio.crs
    assert_allclose(result.mean.rio.transform()[:6], [10, 0, 1000, 0, -10, 2120])
    assert_allclose(result.mean.coarsen(x=3, y=3).mean(), coarse)


def test_one_source_of_points_is_plain_kriging():
    fused, filled = mf.fuse(Source.raster(FINE)), mf.fill(FINE)
    assert_allclose(fused.mean, filled.mean, atol=1e-3)
    assert_allclose(fused.predictive_std, filled.predictive_std, atol=1e-3)


RD, UTM = "EPSG:28992", "EPSG:32631"
DUTCH = labelled(FINE, 40.0, (180_000.0, 330_000.0), RD)
PAIR = mf.Functionals(CELLS[[0, 9]], [0.5, 0.5])
POINTS = Source.points(CELLS[::9], FIELD[::9], noise_variance=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda: [[]], "list of mf.Source"),
        (lambda: [[FINE]], "list of mf.Source"),
        (lambda: [POINTS, [[1.0, 2.0, 3.0]]], "data have 2 coordinates and the targets 3"),
        (lambda: [Source.raster(FINE, bias=True)], "Every source has a bias"),
        (lambda: [Source.raster(np.stack([FINE, FINE]))], "2 layers"),
        (lambda: [Source.raster(FINE * np.nan)], "no data"),
        (lambda: [Source.raster(FINE, noise_variance=-1)], "not negative"),
        (lambda: [Source.averages(districts(3, 9), [1, 2])], "3 areas, but 2 values"),
        (lambda: [Source.averages(CELLS, FIELD)], "must be mf.Blocks"),
        (lambda: [Source.averages([shapely.Polygon()], [1.0])], "empty"),
        (lambda: [[Source.raster(FINE), Source.cell_averages(np.ones((5, 6)))]], "do not tile"),
        (
            lambda: [[POINTS, Source.averages(PAIR, [99], noise_variance=0)], CELLS[:1]],
            "averages contradict other data",
        ),
        (lambda: [Source.cell_averages(FINE, factor=2.5)], "whole number"),
        (
            lambda: [[POINTS, Source.points([[0, 0]], [9], noise_variance=0, name="b")], CELLS],
            "row 0 of source 1 and row 0 of b: .* share a position",
        ),
        (
            lambda: [[Source.raster(DUTCH), Source.cell_averages(labelled(FINE, crs=UTM))]],
            "CRS of source 2 is .*EPSG:32631.* source 1 is .*EPSG:28992",
        ),
        (
            lambda: [Source.raster(DUTCH), mf.Shapes(shapely.box(5, 50, 6, 51), crs=4326)],
            "CRS of the targets is .*EPSG:4326",
        ),
        (lambda: [Source.raster(DUTCH), shapely.box(5, 50, 6, 51)], "another CRS"),
        (
            lambda: [Source.points([[5, 50]], [1], geographic=True), shapely.box(0, 0, 9e4, 9e4)],
            "not a longitude and a latitude.*another CRS",
        ),
        (
            lambda: [[Source.raster(DUTCH), Source.points([[5, 50]], [1], geographic=True)]],
            "longitude and latitude in source 2; plane coordinates in source 1",
        ),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        mf.fuse(*arguments(), covariance=COVARIANCE)
