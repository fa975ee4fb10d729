"""Dense kriging, covariances and the accuracy promise, written apart from the product."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage, special
from scipy.spatial.distance import cdist

EARTH_RADIUS = 6371.0088
CLOSED_FORMS = {0.5: lambda x: 1, 1.5: lambda x: 1 + x, 2.5: lambda x: 1 + x + x * x / 3}


class Exact(NamedTuple):
    mean: np.ndarray
    std: np.ndarray
    log_likelihood: float
    count: int
    prior_std: float


def matern(length, smoothness, variance=1.0):
    def kernel(a, b):
        x = cdist(*(np.sqrt(2 * smoothness) * (points / length) for points in (a, b)))
        if smoothness in CLOSED_FORMS:
            return variance * CLOSED_FORMS[smoothness](x) * np.exp(-x)
        # Bessel functions are slow, and a raster has few distinct distances.
        distinct, which = np.unique(x.round(11).clip(1e-30), return_inverse=True)
        scale = 2 ** (1 - smoothness) / special.gamma(smoothness)
        return variance * (scale * distinct**smoothness * special.kv(smoothness, distinct))[which]

    return kernel


def radial(profile):
    return lambda a, b: profile(cdist(a, b))


def spherical(length, variance=1.0):
    return radial(
        lambda h: variance * (h < length) * (1 - 1.5 * h / length + (h / length) ** 3 / 2)
    )


def brownian(hurst):
    def kernel(a, b):
        ends = [np.linalg.norm(points, axis=1) ** (2 * hurst) for points in (a, b)]
        return (ends[0][:, None] + ends[1] - cdist(a, b) ** (2 * hurst)) / 2

    return kernel


def chordal(lon_lat):
    lon, lat = np.radians(lon_lat).T
    return EARTH_RADIUS * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]


def draw(kernel, points, noise, seed=0):
    """Return plausible data. Smooth kernels get a trace of noise, so that they factorise."""
    root = _root(kernel, points, noise, least_share=1e-11)
    return root @ np.random.default_rng(seed).standard_normal(len(points))


def krige(kernel, points, values, targets, noise, basis=None, target_basis=None):
    """Universal kriging. Without a basis the mean is an unknown constant."""
    return _krige(
        _root(kernel, points, noise), kernel, points, values, targets, basis, target_basis
    )


def draw_and_krige(kernel, points, targets, noise, basis=None, target_basis=None):
    """Return plausible data and their kriging, from one factorisation."""
    root = _root(kernel, points, noise)
    values = root @ np.random.default_rng(0).standard_normal(len(points))
    return values, _krige(root, kernel, points, values, targets, basis, target_basis)


def _root(kernel, points, noise, least_share=0.0):
    matrix = np.zeros((len(points), len(points)))
    for start in range(0, len(points), 200):
        matrix[start : start + 200, start:] = kernel(points[start : start + 200], points[start:])
    matrix[np.diag_indices_from(matrix)] += np.maximum(
        noise, least_share * matrix.diagonal().mean()
    )
    return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def _krige(root, kernel, points, values, targets, basis, target_basis):
    if basis is None:
        basis, target_basis = np.ones((len(points), 1)), np.ones((len(targets), 1))
    y, F, cross = (
        linalg.solve_triangular(root, block, lower=True, check_finite=False)
        for block in (values, basis, kernel(points, targets))
    )
    trend_covariance = np.linalg.inv(F.T @ F)
    beta = trend_covariance @ F.T @ y
    residual, left = y - F @ beta, target_basis - cross.T @ F
    blocks = np.array_split(targets, len(targets) // 200 + 1)
    prior = np.concatenate([kernel(block, block).diagonal() for block in blocks])
    variance = prior - np.sum(cross**2, axis=0) + np.sum(left @ trend_covariance * left, axis=1)
    log_likelihood = -(residual @ residual + len(y) * np.log(2 * np.pi)) / 2
    return Exact(
        target_basis @ beta + cross.T @ residual,
        np.sqrt(variance.clip(0)),
        log_likelihood - np.log(root.diagonal()).sum(),
        len(y),
        np.sqrt(prior.mean()),
    )


def assert_promise(result, exact, tolerance=0.05, where=slice(None)):
    floor = 1e-4 * exact.prior_std
    std = np.maximum(exact.std, floor)
    of_mean = (np.ravel(result.mean)[where] - exact.mean) / std
    of_std = np.maximum(np.ravel(result.std)[where], floor) / std - 1
    errors = {
        "RMS error of the mean": (np.sqrt(np.mean(of_mean**2)), 0.05),
        "worst error of the mean": (np.abs(of_mean).max(), 0.5),
        "RMS error of the std": (np.sqrt(np.mean(of_std**2)), 0.01),
        "worst error of the std": (np.abs(of_std).max(), 0.1),
        "likelihood error": (
            abs(result.log_likelihood - exact.log_likelihood) / exact.count,
            0.002,
        ),
    }
    shares = {name: error / (limit * tolerance / 0.05) for name, (error, limit) in errors.items()}
    assert all(share <= 1 for share in shares.values()), f"Shares of the promise: {shares}"
    return shares


def clouds(shape, share, seed=0):
    """Return a mask of smooth blobs and a few single cells."""
    rng = np.random.default_rng(seed)
    blur = ndimage.gaussian_filter(rng.normal(size=shape), max(shape) ** 0.5 / 2)
    return (blur > np.quantile(blur, 1 - share)) | (rng.random(shape) < 0.04)


def cells(shape):
    return np.argwhere(np.ones(shape)).astype(float)
