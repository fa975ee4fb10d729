"""Fitting covariances and noises to data of mixed support."""

import numpy as np
import oracle
import pytest
import xarray as xr
from averages_oracle import block_means, districts, krige_sums, overlaps
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import marfield as mf
from marfield import Source

SHAPE = (48, 48)
CELLS = oracle.cells(SHAPE)
GRID = mf.Grid.of_shape(SHAPE)


@pytest.fixture(scope="module")
def field():
    return 10 + oracle.draw(oracle.matern(6.0, 0.5, 2.0), CELLS, 0.0)


def assert_honest(result, field):
    z = (result.mean.ravel() - field) / result.std.ravel()
    assert 0.85 < z.std() < 1.15


def test_a_few_areas_reach_the_maximum_of_the_likelihood(field):
    cells, blocks = oracle.cells((24, 24)), block_means((24, 24), 3)
    values = blocks @ field.reshape(SHAPE)[:24, :24].ravel()
    source = Source.cell_averages(values.reshape(8, 8), factor=3, noise_variance=0.01)
    result = mf.fuse(source, family=mf.Matern(), trend="constant")

    def deviance(logs):
        kernel = oracle.matern(np.exp(logs[0]), 0.5, np.exp(logs[1]))
        return -krige_sums(kernel, cells, blocks, values, blocks[:1], 0.01).log_likelihood

    best = optimize.minimize(deviance, np.log([6.0, 2.0]), method="L-BFGS-B")
    assert result.log_likelihood == pytest.approx(-best.fun, abs=0.1)


def test_a_coarse_raster_alone_gives_the_covariance_of_points(field):
    height = np.sin(CELLS[:, 0] * CELLS[:, 1] / 90)
    coarse = (block_means(SHAPE, 3) @ (field + 4 * height)).reshape(16, 16)
    result = mf.fuse(Source.cell_averages(coarse), covariates=height.reshape(SHAPE))
    assert_honest(result, field + 4 * height)
    assert result.coefficients[-1] == pytest.approx(4, abs=0.3)
    assert result.sources[0].noise_variance < 0.1


def test_polygons_alone_give_honest_error_bars(field):
    areas = districts(120, 47)
    source = Source.averages(areas, overlaps(areas, CELLS, 1.0) @ field, noise_variance=0)
    assert_honest(mf.fuse(source, GRID, family="exponential"), field)


@pytest.mark.parametrize("covariance", [None, mf.Matern(length=6.0, variance=2.0)])
def test_each_source_gets_its_own_noise_and_bias(field, covariance):
    rng = np.random.default_rng(0)
    fine = np.where(oracle.clouds(SHAPE, 0.4).ravel(), np.nan, field).reshape(SHAPE)
    coarse = block_means(SHAPE, 4) @ field + 0.5 * rng.normal(size=144) + 3
    at = rng.choice(field.size, 200, replace=False)
    sources = [
        Source.points(CELLS[at], field[at] + 2 * rng.normal(size=200)),
        Source.cell_averages(coarse.reshape(12, 12), bias=True),
        Source.raster(fine + 0.3 * rng.normal(size=SHAPE)),
    ]
    result = mf.fuse(sources, covariance=covariance)
    # A variance from n values has a relative error of about sqrt(2 / n) at best.
    assert_allclose([fit.noise_variance for fit in result.sources], [4, 0.25, 0.09], rtol=0.45)
    assert abs(result.sources[1].bias - 3) < 3 * result.sources[1].bias_std < 0.2
    assert_honest(result, field)


def test_a_lone_average_is_not_taken_for_exact(field):
    whole = mf.Functionals(GRID, sparse.csr_array(np.full((1, field.size), 1 / field.size)))
    sources = [Source.points(CELLS[::29], field[::29]), Source.averages(whole, [field.mean() + 3])]
    result = mf.fuse(sources, whole)
    assert result.sources[1].noise_variance > 1
    assert abs(result.mean[0] - field.mean()) < 3 * result.std[0]


@pytest.mark.parametrize("values", [[7.0], [7.0, 7.0, 7.0], [6.0, 7.0, 9.0]])
def test_very_few_areas_still_give_an_answer(values):
    result = mf.fuse(Source.averages(districts(len(values) + 1, 9)[1:], values), [[4.0, 4.0]])
    assert 6 <= result.mean[0] <= 9 and np.isfinite(result.std[0])


def test_units_do_not_matter(field):
    coarse = (block_means(SHAPE, 6) @ field).reshape(8, 8)
    fits = []
    for length, value in ((1.0, 1.0), (1e3, 1e-6)):
        blocks = mf.Blocks(oracle.cells((8, 8)) * 6 * length, 6 * length)
        gauges = Source.points(CELLS[::60] * length, field[::60] * value, bias=True)
        result = mf.fuse([Source.averages(blocks, coarse * value), gauges], CELLS[::7] * length)
        fits.append([result.mean / value, result.std / value])
    assert_allclose(*fits, rtol=0.02)


def test_an_unknown_family_is_refused():
    with pytest.raises(ValueError, match="family must be"):
        mf.fuse(Source.cell_averages(np.eye(6)), family="nonsense")


def test_block_means_improve_the_satellite_scene(data):
    scene = xr.load_dataset(data / "heaton" / "satellite.nc")
    truth = scene.truth.where(scene.observed.isnull())
    coarse = scene.truth.coarsen(dict.fromkeys(scene.truth.dims, 25)).mean()
    result = mf.fuse([Source.raster(scene.observed), Source.cell_averages(coarse)])
    scores = mf.score(truth, result.mean, result.predictive_std)
    assert scores.rmse < 1.15  # The fine raster alone gives over 1.3.
    assert 0.92 < scores.coverage < 0.97
