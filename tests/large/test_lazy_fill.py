"""`mf.fill` on Dask: the accuracy promise, and the same numbers however the work is arranged."""

from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal
from scipy.sparse import linalg

import marfield as mf
from marfield.kriging.large import coarse_trend, parts, pyramid

MODEL = {"covariance": mf.Matern(length=30), "noise_variance": 0.01}


def lazy(values, chunks=20):
    return xr.DataArray(values).chunk(chunks)


def assert_same(result, other):
    for name, values in other.maps().items():
        assert_allclose(getattr(result, name), values, rtol=1e-9, atol=1e-9)


def test_promise_holds_whatever_the_chunks_and_the_scheduler(scene):
    result = mf.fill(lazy(scene.values), **MODEL)

    assert all(dask.is_dask_collection(each) for each in result.maps().values())
    loaded = result.compute()
    oracle.assert_promise(loaded, scene.exact)
    for chunks, workers, scheduler in [(-1, 1, "sync"), ({"dim_0": (1, 50, 13)}, 2, "threads")]:
        other = mf.fill(lazy(scene.values, chunks), **MODEL, workers=workers)
        assert_same(other.compute(scheduler=scheduler), loaded)


def test_against_conjugate_gradients(monkeypatch):
    """A raster too large for dense algebra, with a hole two parts wide."""
    monkeypatch.setattr(parts, "PART_SIDE", 32)
    side, rng = 128, np.random.default_rng(0)
    kernel = np.exp(-np.hypot(*np.ogrid[1 - side : side, 1 - side : side]) / 12)
    lag = np.minimum(np.arange(512), 512 - np.arange(512))
    root = np.fft.rfft2(np.exp(-np.hypot(lag[:, None], lag) / 12)).real.clip(0) ** 0.5
    values = np.fft.irfft2(root * np.fft.rfft2(rng.normal(size=(512, 512))))[:side, :side]
    values += 0.3 * rng.normal(size=values.shape)
    seen = ~oracle.clouds(values.shape, 0.2) & (np.hypot(*np.indices(values.shape) - 60) > 34)

    def spread(weights):
        image = np.zeros(seen.shape)
        image[seen] = weights
        return signal.fftconvolve(image, kernel, "same")

    def solve(right):
        matrix = linalg.LinearOperator(2 * right.shape, lambda w: spread(w)[seen] + 0.09 * w)
        weights, failed = linalg.cg(matrix, right, rtol=1e-4)
        assert not failed
        return weights

    model = {"covariance": mf.Matern(length=12), "noise_variance": 0.09, "trend": "none"}
    result = mf.fill(da.from_array(np.where(seen, values, np.nan), 50), **model).compute()

    error = (result.mean - spread(solve(values[seen]))) / result.std
    assert np.sqrt(np.mean(error**2)) < 0.05 and np.abs(error).max() < 0.5
    for row, column in [(31, 31), (32, 64), (63, 95), (96, 64)]:  # On the edges of parts.
        cross = kernel[side - 1 - row :, side - 1 - column :][:side, :side][seen]
        assert_allclose(result.std[row, column], np.sqrt(1 - cross @ solve(cross)), rtol=0.02)


@pytest.mark.parametrize("from_all_data", [False, True])
def test_linear_trend_mask_and_noise_by_cell(scene, monkeypatch, from_all_data):
    if from_all_data:
        monkeypatch.setattr(coarse_trend, "_ERROR", 0.0)
    rows, columns = np.indices(scene.values.shape)
    values, mask = scene.values + 0.05 * rows, (rows < 26) & (columns > 45)
    noise = 0.01 + 0.02 * (columns % 2)

    options = {"covariance": mf.Matern(length=30), "trend": "linear", "mask": lazy(mask, 31)}
    result = mf.fill(lazy(values), noise_variance=noise, **options).compute()

    keep, cells = ~mask.ravel(), scene.cells
    seen, basis = scene.seen & keep, np.c_[np.ones(keep.size), cells]
    data = cells[seen], values.ravel()[seen], cells[keep], noise.ravel()[seen]
    exact = oracle.krige(oracle.matern(30.0, 0.5), *data, basis[seen], basis[keep])
    oracle.assert_promise(result, exact, where=keep)
    assert_array_equal(np.isnan(result.mean), mask)


def test_few_data_are_exact(scene):
    seen = scene.seen & (np.random.default_rng(0).random(scene.seen.size) < 0.05)
    values = np.where(seen, scene.values.ravel(), np.nan)

    result = mf.fill(lazy(values.reshape(scene.values.shape)), **MODEL).compute()

    exact = oracle.krige(
        oracle.matern(30.0, 0.5), scene.cells[seen], values[seen], scene.cells, 0.01
    )
    oracle.assert_promise(result, exact, tolerance=1e-8)


def test_the_globe_has_no_seam_at_the_date_line_or_the_poles():
    lon, lat = np.arange(0, 360, 4.5), np.linspace(-90, 90, 41)
    points = oracle.chordal(np.stack(np.meshgrid(lon, lat), axis=-1).reshape(-1, 2))
    seen = np.linalg.norm(points - [oracle.EARTH_RADIUS, 0, 0], axis=1) > 3000
    kernel, values = oracle.matern(4000.0, 0.5), np.full(len(points), np.nan)
    values[seen] = oracle.draw(kernel, points[seen], 0.01)
    raster = xr.DataArray(values.reshape(41, 80), {"lat": lat, "lon": lon}).chunk(30)

    result = mf.fill(raster, covariance=mf.Matern(length=4000), noise_variance=0.01).compute()

    oracle.assert_promise(result, oracle.krige(kernel, points[seen], values[seen], points, 0.01))


@pytest.mark.parametrize(
    ("covariance", "kernel"),
    [
        (mf.Matern(length=(40, 10)), oracle.matern(np.array([40.0, 10.0]), 0.5)),
        (mf.FractionalBrownian(hurst=0.4, variance=0.05), None),
    ],
)
def test_other_covariances_without_noise(scene, covariance, kernel):
    if kernel is None:  # The likelihood of increments is tested against the route in memory.
        values = scene.values
        exact = mf.fill(values, covariance=covariance, noise_variance=0, tolerance=0.02)
        exact = oracle.Exact(exact.mean.ravel(), exact.std.ravel(), exact.log_likelihood, 3000, 1)
    else:
        values, cells = np.full(scene.values.shape, np.nan), scene.cells[scene.seen]
        values.flat[scene.seen] = drawn = oracle.draw(kernel, cells, 0)
        exact = oracle.krige(kernel, cells, drawn, scene.cells, 0)

    result = mf.fill(lazy(values), covariance=covariance, noise_variance=0).compute()

    oracle.assert_promise(result, exact)


def test_transform_distance_and_observed_cells(scene):
    options = {"transform": "log", "max_distance": 13, "keep_observed": True}
    result = mf.fill(lazy(np.exp(scene.values)), **MODEL, **options).compute()

    near = (ndimage.distance_transform_edt(np.isnan(scene.values)) <= 13).ravel()
    assert_array_equal(np.isfinite(result.mean).to_numpy().ravel(), near)
    assert_array_equal(
        result.mean.to_numpy().flat[scene.seen], np.exp(scene.values).flat[scene.seen]
    )
    median = np.log(result.quantile(0.5))
    logs = SimpleNamespace(
        mean=median, std=result.transformed_std, log_likelihood=result.log_likelihood
    )
    exact = scene.exact._replace(mean=scene.exact.mean[near], std=scene.exact.std[near])
    oracle.assert_promise(logs, exact, where=near)
    assert_allclose(result.exceedance(np.exp(5)) > 0.5, median > 5)


def test_the_fit_to_a_sample_of_windows_finds_the_model(scene, monkeypatch):
    monkeypatch.setattr(pyramid, "_FEWEST", 2**16)
    stack = xr.DataArray([scene.values, np.full_like(scene.values, np.nan), -scene.values])
    stack = stack.rename(dim_0="time").chunk(32)

    result = mf.fill(stack, family="exponential", noise_variance=0.01, shared_fit=True)

    first, empty, last = result.covariance
    assert first == last == result.model.covariance and empty is None
    # Only the variance over the length can be told from one field.
    assert_allclose(first.variance / first.length, 1 / 30, rtol=0.2)
    mean = result.mean.to_numpy()
    assert np.isnan(mean[1]).all()
    assert_allclose(mean[0], -mean[2], atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        MODEL | {"covariates": np.arange(72.0).reshape(8, 9) ** 2},
        {"family": "exponential", "shared_fit": True, "max_distance": 1},
        MODEL | {"time": True, "covariance": mf.Matern(length=(30, 30, 2))},
    ],
)
def test_small_layers_are_filled_as_in_memory(scene, options):
    steps = [scene.values[i : i + 8, :9] + 0 for i in range(11)]
    stack = xr.DataArray(steps, dims=("time", "y", "x")).transpose("y", "time", "x")
    stack[2, :, 3] = stack[:, 4] = np.nan

    result, expected = mf.fill(stack.chunk(4), **options), mf.fill(stack, **options)

    assert_same(result.compute(), expected)
    assert_allclose(result.log_likelihood, expected.log_likelihood)
    assert np.isnan(expected.mean[2, :, 3]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": np.ones((64, 76))}, "cannot have covariates"),
        ({"local_variance": True}, "cannot have local_variance"),
        ({"progress": print}, "takes no progress"),
        ({"mask": np.ones((64, 76))}, "has no data"),
        ({"bounds": (None, 0)}, r"At index \(\d+, \d+\): the value .* is above"),
        ({"noise_variance": -np.ones((64, 76))}, "noise variance must be finite"),
    ],
)
def test_refusals(scene, options, message):
    with pytest.raises(ValueError, match=message):
        mf.fill(lazy(scene.values), **MODEL | options)


def test_an_infinite_cell_is_named(scene):
    values = scene.values.copy()
    values[50, 70] = np.inf
    with pytest.raises(ValueError, match=r"index \(50, 70\): the value is infinite"):
        mf.fill(lazy(values), **MODEL)
