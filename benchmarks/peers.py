"""The peers. Each one that kriges returns a mean and the deviation of a new measurement."""

import numpy as np


def as_points(raster):
    """Return the cells with data, their values, and the gaps."""
    gaps = np.isnan(raster)
    return np.argwhere(~gaps).astype(float), raster[~gaps], np.argwhere(gaps).astype(float)


def gpboost(points, values, targets, covariance=None, noise=None, neighbours=20, linear=False):
    """Vecchia's approximation. Without a covariance it fits an exponential one."""
    import gpboost as gpb

    model = gpb.GPModel(
        gp_coords=points,
        cov_function="matern",
        cov_fct_shape=covariance.smoothness if covariance else 0.5,
        gp_approx="vecchia",
        num_neighbors=neighbours,
    )
    if covariance:
        given = {"y": values, "cov_pars": np.array([noise, covariance.variance, covariance.length])}
        model.neg_log_likelihood(**given)
    else:
        centre = points.mean(axis=0)
        terms = [
            np.column_stack([np.ones(len(p)), *(p - centre).T[: 9 * linear]])
            for p in (points, targets)
        ]
        model.fit(y=values, X=terms[0])
        given = {"X_pred": terms[1]}
    found = model.predict(gp_coords_pred=targets, predict_var=True, **given)
    return found["mu"], np.sqrt(found["var"])


def pykrige(points, values, x, y, covariance, noise):
    from pykrige import OrdinaryKriging

    parameters = {"psill": covariance.variance, "range": 3 * covariance.length, "nugget": noise}
    model = OrdinaryKriging(*points.T, values, "exponential", parameters)
    mean, variance = model.execute("grid", x, y)
    return mean.T, np.sqrt(variance).T


def gstools_model(points, values, covariance, noise):
    import gstools as gs

    model = gs.Exponential(
        dim=2, var=covariance.variance, len_scale=covariance.length, nugget=noise
    )
    return gs.krige.Ordinary(model, points.T, values)


def gstools(points, values, x, y, covariance, noise):
    mean, variance = gstools_model(points, values, covariance, noise).structured([x, y])
    return mean, np.sqrt(variance)


def scikit_learn(points, values, targets):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = 1.0 * kernels.Matern(np.ptp(points) / 10, nu=0.5) + kernels.WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit(points, values)
    return model.predict(targets, return_std=True)


def celerite(times, values, covariance, noise):
    """Return the log-likelihood and the means. Its variances take quadratic time."""
    import celerite2

    term = celerite2.terms.Matern32Term(sigma=covariance.variance**0.5, rho=covariance.length)
    model = celerite2.GaussianProcess(term, t=times, diag=noise)
    return model.log_likelihood(values), model.predict(values)


def splu(J):
    from scipy.sparse import linalg

    return linalg.splu(J, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
