"""Kriging as a scikit-learn regressor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats
from marfield.covariance.base import Covariance
from marfield.kriging.krige import Kriging
from marfield.kriging.model import Bounds, KrigingModel
from marfield.kriging.result import Result
from marfield.kriging.targets import placed

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "KrigingRegressor needs scikit-learn. In marfield's clone, run: pip install '.[sklearn]'"
    ) from error


class KrigingRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Kriging behind scikit-learn's interface. The columns of X are coordinates, x first.

    Parameters
    ----------
    covariates : sequence of column numbers or names, optional
        The columns of X that are terms of the trend instead.
    covariance, family, noise_variance, trend, transform_values, bounds, local_variance
        As for `krige`, where `transform_values` is called ``transform``.
    geographic, tolerance, workers
        Likewise.

    Attributes
    ----------
    model_ : KrigingModel
        All that was given or fitted.

    Examples
    --------
    >>> import marfield as mf
    >>> regressor = mf.KrigingRegressor(mf.Matern(), noise_variance=0, trend="none")
    >>> mean, std = regressor.fit([[0.0], [2.0]], [1.0, 3.0]).predict([[1.0]], return_std=True)
    >>> mean.round(4), std.round(4)
    (array([1.2961]), array([0.8727]))
    """

    def __init__(
        self,
        covariance: Covariance | None = None,
        *,
        family: str | Covariance | None = None,
        noise_variance: float | None = None,
        trend: str | None = None,
        covariates: Sequence[int | str] | None = None,
        transform_values: str | float | None = None,
        bounds: Bounds | None = None,
        local_variance: bool = False,
        geographic: bool = False,
        tolerance: float = 0.05,
        workers: int | None = None,
    ) -> None:
        self.covariance = covariance
        self.family = family
        self.noise_variance = noise_variance
        self.trend = trend
        self.covariates = covariates
        # scikit-learn takes anything with an attribute `transform` for a transformer.
        self.transform_values = transform_values
        self.bounds = bounds
        self.local_variance = local_variance
        self.geographic = geographic
        self.tolerance = tolerance
        self.workers = workers

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit what was left out, and keep the data."""
        features, values = validate_data(self, X, y, dtype=np.float64, y_numeric=True, copy=True)
        self.X_train_, self.y_train_ = features, np.array(values, dtype=np.float64)
        kriging = self._kriging(
            features,
            covariance=self.covariance,
            family=self.family,
            trend=self.trend,
            transform=self.transform_values,
            bounds=self.bounds,
            local_variance=self.local_variance,
        )
        fitted, method = kriging.fitted, kriging.method
        self.model_ = KrigingModel(
            covariance=fitted.covariance,
            noise_variance=None if np.ndim(fitted.noise_variance) else float(fitted.noise_variance),
            trend=fitted.trend,
            power=method.warp.power,
            bounds=method.warp.bounds,
            local_variance=method.local_variance,
            space=method.space,
        )
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return the mean and, if asked, the standard deviation of a new measurement."""
        result = self.result(X)
        return (result.mean, result.predictive_std) if return_std else result.mean

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0) -> Floats:
        """Draw the field given the data, with shape (rows, n_samples)."""
        return self.result(X).sample(n_samples, rng=random_state).T

    def result(self, X: ArrayLike) -> Result:
        """Return all that `krige` would."""
        check_is_fitted(self)
        targets = validate_data(self, X, dtype=np.float64, reset=False)
        return self._kriging(targets, model=self.model_).result()

    def _kriging(self, at: Floats, **choices: Any) -> Kriging:
        features, terms = self.X_train_, self._is_covariate()
        data, targets = placed(
            features[:, ~terms], self.y_train_, at[:, ~terms], geographic=self.geographic
        )
        if terms.any():
            choices |= {"covariates": features[:, terms], "at_covariates": at[:, terms]}
        return Kriging.of(
            data,
            targets,
            noise_variance=self.noise_variance,
            tolerance=self.tolerance,
            workers=self.workers,
            **choices,
        )

    def _is_covariate(self) -> Any:
        count, names = self.n_features_in_, list(getattr(self, "feature_names_in_", ()))
        marked = np.zeros(count, dtype=np.bool_)
        for column in () if self.covariates is None else self.covariates:
            if column not in names and column not in range(-count, count):
                raise ValueError(f"X has no column {column!r} to take as a covariate.")
            marked[names.index(column) if isinstance(column, str) else column] = True
        if marked.all():
            raise ValueError("Every column of X is a covariate, which leaves no coordinates.")
        return marked
