"""The accuracy promise, against dense algebra, at sizes that take a tree."""

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist

import marfield as mf
from marfield.solvers import routes


@pytest.fixture(autouse=True)
def _no_dense_route(monkeypatch):
    monkeypatch.setattr(routes, "_MOST_DENSE_DATA", 0)


def turned(a, b):
    cos, sin = np.cos(np.radians(35)), np.sin(np.radians(35))
    axes = np.array([[cos / 30, -sin / 6], [sin / 30, cos / 6]])
    return np.exp(-cdist(a @ axes, b @ axes))


def swelling(a, b):
    return np.outer(1 + a[:, 0] / 40, 1 + b[:, 0] / 40) * np.exp(-cdist(a, b) / 20)


def rough_and_smooth(a, b):
    return oracle.matern(30.0, 2.5)(a, b) + oracle.matern(3.0, 0.5, 0.1)(a, b)


# Lengths suit a region about 80 across.
COVARIANCES = {
    "exponential": (mf.Matern(length=20.0), oracle.matern(20.0, 0.5)),
    "matern 0.8": (mf.Matern(length=12.0, smoothness=0.8), oracle.matern(12.0, 0.8)),
    "matern 3/2": (mf.Matern(length=10.0, smoothness=1.5), oracle.matern(10.0, 1.5)),
    "matern 5/2": (mf.Matern(length=6.0, smoothness=2.5), oracle.matern(6.0, 2.5)),
    "squared exponential": (
        mf.SquaredExponential(length=4.0),
        oracle.radial(lambda h: np.exp(-(h**2) / 32)),
    ),
    "spherical": (mf.Spherical(length=22.0), oracle.spherical(22.0)),
    "rational quadratic": (
        mf.RationalQuadratic(length=4.0, alpha=0.5),
        oracle.radial(lambda h: (1 + h**2 / 16) ** -0.5),
    ),
    "damped sinusoid": (
        mf.DampedSinusoid(length=8.0, period=55.0),
        oracle.radial(lambda h: np.exp(-h / 8) * np.cos(2 * np.pi * h / 55)),
    ),
    "brownian": (mf.FractionalBrownian(hurst=0.3), oracle.brownian(0.3)),
    "smooth brownian": (mf.FractionalBrownian(hurst=0.8), oracle.brownian(0.8)),
    "turned": (mf.Matern(length=(30.0, 6.0), angle=35.0), turned),
    "sum": (
        mf.Matern(length=30.0, smoothness=2.5) + 0.1 * mf.Matern(length=3.0),
        rough_and_smooth,
    ),
    "product": (
        mf.Matern(length=20.0) * mf.SquaredExponential(length=10.0),
        oracle.radial(lambda h: np.exp(-h / 20 - h**2 / 200)),
    ),
    "own function": (swelling, swelling),
    "periodic": (
        mf.Periodic(period=2.3) * mf.Matern(length=60.0) + 0.05 * mf.Matern(length=1.0),
        oracle.radial(
            lambda h: np.exp(-2 * np.sin(np.pi * h / 2.3) ** 2 - h / 60) + np.exp(-h) / 20
        ),
    ),
    "fractional noise": (
        mf.FractionalNoise(hurst=0.85),
        oracle.radial(lambda h: ((h + 1) ** 1.7 - 2 * h**1.7 + abs(h - 1) ** 1.7) / 2),
    ),
}


def exact_for(name, points, targets, noise):
    """Return plausible data, the trend to use, and the exact answer."""
    kernel = COVARIANCES[name][1]
    if "brownian" not in name:
        return *oracle.draw_and_krige(kernel, points, targets, noise), "constant"
    none = np.empty((len(points), 0)), np.empty((len(targets), 0))
    return *oracle.draw_and_krige(kernel, points, targets, noise, *none), "none"


@pytest.mark.parametrize(
    ("name", "shape", "noise"),
    [
        ("exponential", (61, 67), 0.0),
        ("exponential", (3, 1301), 0.05),
        ("matern 0.8", (17, 211), 1.0),
        ("matern 3/2", (61, 67), 0.0),
        ("matern 5/2", (61, 67), 1e-3),
        ("squared exponential", (61, 67), 1e-3),
        ("spherical", (61, 67), 0.0),
        ("rational quadratic", (61, 67), 1e-2),
        ("damped sinusoid", (61, 67), 0.0),
        ("brownian", (61, 67), 0.01),
        ("turned", (61, 67), 0.0),
        ("sum", (61, 67), 0.0),
        ("product", (61, 67), 0.1),
        ("own function", (61, 67), 0.0),
        ("fractional noise", (4001,), 0.0),
        ("matern 5/2", (4001,), 0.01),
    ],
)
def test_rasters(name, shape, noise):
    gaps, cells = oracle.clouds(shape, 0.3), oracle.cells(shape)
    gaps.flat[0] = True
    values, exact, trend = exact_for(name, cells[~gaps.ravel()], cells, noise)
    raster = np.full(shape, np.nan)
    raster[~gaps] = values
    result = mf.fill(raster, covariance=COVARIANCES[name][0], noise_variance=noise, trend=trend)
    assert result.noise_variance == noise
    oracle.assert_promise(result, exact)


@pytest.mark.parametrize(
    ("lon", "lat", "length"),
    [
        (np.arange(0, 360, 4.0), np.arange(-88, 90, 4.0), 2500.0),
        (np.linspace(10, 12, 50), np.linspace(62, 60, 80), 40.0),
    ],
    ids=["global", "regional"],
)
def test_rasters_on_the_sphere(lon, lat, length):
    import xarray as xr

    gaps = oracle.clouds((lat.size, lon.size), 0.25)
    gaps[10:25, :3] = gaps[10:25, -3:] = True
    cells = oracle.chordal(np.stack(np.meshgrid(lon, lat), axis=-1).reshape(-1, 2))
    kernel = oracle.matern(length, 0.5)
    values, exact = oracle.draw_and_krige(kernel, cells[~gaps.ravel()], cells, 0.01)
    raster = xr.DataArray(np.full(gaps.shape, np.nan), {"lat": lat, "lon": lon})
    raster.values[~gaps] = values
    result = mf.fill(raster, covariance=mf.Matern(length=length), noise_variance=0.01)
    oracle.assert_promise(result, exact)


def layout(kind, count, rng):
    uniform = rng.uniform(0, 80, (count, 2))
    if kind == "clusters":
        spread = np.geomspace(0.05, 6, 30)[np.arange(count) % 30, None]
        return uniform[np.arange(count) % 30] + spread * rng.normal(size=uniform.shape)
    if kind == "tracks":
        heading = rng.uniform(0, 7, (20, 1)) + np.cumsum(rng.normal(0, 0.02, (20, count // 20)), 1)
        steps = np.stack([np.cos(heading), np.sin(heading)], axis=-1) * 1200 / count
        return (uniform[:20, None] + np.cumsum(steps, axis=1)).reshape(-1, 2) % 80
    if kind == "repeats":
        return uniform[rng.integers(count * 2 // 3, size=count)]
    if kind == "hole":
        wider = rng.uniform(0, 80, (2 * count, 2))
        return wider[np.hypot(*(wider - 35).T) > 22][:count]
    if kind == "dense patch":
        uniform[:150] = 31 + rng.normal(0, 0.1, (150, 2))
    return {"line": uniform[:, :1], "volume": rng.uniform(0, 40, (count, 3))}.get(kind, uniform)


@pytest.mark.parametrize(
    ("name", "kind", "noise"),
    [
        ("exponential", "uniform", 0.0),
        ("exponential", "clusters", 0.3),
        ("exponential", "tracks", 0.0),
        ("exponential", "volume", 0.05),
        ("matern 3/2", "hole", 1e-4),
        ("matern 3/2", "repeats", 0.01),
        ("matern 3/2", "dense patch", 0.01),
        ("matern 5/2", "tracks", 3.0),
        ("squared exponential", "clusters", 0.01),
        ("spherical", "hole", 0.0),
        ("smooth brownian", "uniform", 0.01),
        ("own function", "clusters", 0.01),
        ("periodic", "line", 0.01),
        ("brownian", "line", 0.0),
    ],
)
def test_points(name, kind, noise):
    rng = np.random.default_rng(3)
    points = layout(kind, 6000, rng)
    low, high = points.min(axis=0), points.max(axis=0)
    beyond = rng.uniform(1.15 * low - 0.15 * high, 1.15 * high - 0.15 * low, (700, low.size))
    targets = np.vstack([beyond, points[:100], points[:200] + rng.normal(0, 0.05, (200, low.size))])
    values, exact, trend = exact_for(name, points, targets, noise)
    result = mf.krige(
        points, values, targets, covariance=COVARIANCES[name][0], noise_variance=noise, trend=trend
    )
    oracle.assert_promise(result, exact)


def test_a_smaller_tolerance_is_kept_with_noise_per_datum_and_a_linear_trend():
    rng = np.random.default_rng(4)
    points, targets = rng.uniform(0, 80, (3000, 2)), rng.uniform(-5, 85, (800, 2))
    noise = np.exp(rng.uniform(-9, 1, 3000))
    covariance, kernel = COVARIANCES["exponential"]
    bases = [np.column_stack([np.ones(len(p)), p]) for p in (points, targets)]
    values, exact = oracle.draw_and_krige(kernel, points, targets, noise, *bases)
    result = mf.krige(
        points,
        values,
        targets,
        covariance=covariance,
        noise_variance=noise,
        trend="linear",
        tolerance=0.005,
    )
    oracle.assert_promise(result, exact, tolerance=0.005)


@pytest.mark.parametrize("name", ["exponential", "own function"])
@pytest.mark.parametrize("dimension", [1, 2])
def test_a_realized_function_conditions_like_the_function(name, dimension):
    rng = np.random.default_rng(5)
    points = rng.uniform(0, 80, (2500, dimension))
    covariance, kernel = COVARIANCES[name]
    none = np.empty((1800, 0)), np.empty((2500, 0))
    values, exact = oracle.draw_and_krige(kernel, points[:1800], points, 0.01, *none)
    observations = mf.Observations(values, noise_variance=0.01, index=np.arange(1800))
    oracle.assert_promise(mf.condition(mf.realize(covariance, points), observations), exact)


@pytest.mark.parametrize(
    ("name", "dimension"), [("exponential", 2), ("matern 3/2", 1), ("periodic", 1)]
)
def test_samples_have_the_posterior_moments_and_correlations(name, dimension):
    rng = np.random.default_rng(6)
    points, targets = (rng.uniform(0, 80, (count, dimension)) for count in (2200, 300))
    covariance, kernel = COVARIANCES[name]
    values, exact = oracle.draw_and_krige(kernel, points, targets, 0.1)
    result = mf.krige(points, values, targets, covariance=covariance, noise_variance=0.1)
    samples = result.sample(1500, rng=0)
    assert np.array_equal(result.sample(2, rng=7), result.sample(2, rng=7))
    # Each bound is about five standard errors.
    assert np.abs((samples.mean(axis=0) - exact.mean) / exact.std).max() < 0.2
    assert np.abs(samples.std(axis=0) / exact.std - 1).max() < 0.1
    cross = kernel(points, targets).mean(axis=1)
    bordered = np.block([[kernel(points, points) + 0.1 * np.eye(2200), np.ones((2200, 1))]])
    bordered = np.vstack([bordered, np.append(np.ones(2200), 0)])
    side = np.append(cross, 1)
    of_average = kernel(targets, targets).mean() - side @ np.linalg.solve(bordered, side)
    assert samples.mean(axis=1).var() == pytest.approx(of_average, rel=0.2)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("exponential", "hole"), ("matern 3/2", "tracks"), ("matern 3/2", "clusters")],
)
def test_a_fine_grid_of_targets(name, kind):
    rng = np.random.default_rng(7)
    points, grid = layout(kind, 3000, rng), mf.Grid((np.linspace(-3, 83, 150),) * 2)
    checked = rng.choice(150**2, 2500, replace=False)
    values, exact, _ = exact_for(name, points, grid.coords()[checked], 0.01)
    result = mf.krige(points, values, grid, covariance=COVARIANCES[name][0], noise_variance=0.01)
    oracle.assert_promise(result, exact, where=checked)
