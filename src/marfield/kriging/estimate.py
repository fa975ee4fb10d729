"""What can be done with any estimated field, be it one layer or a stack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from marfield._core.arrays import Bools, Floats, Seed
from marfield._core.memory import require_memory
from marfield.kriging.labelled import as_dataset, as_table, labelled_like
from marfield.kriging.scores import Scores, warped_score
from marfield.kriging.warp import Warp
from marfield.tree.model import checked_count

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from marfield.kriging.checks.approximation import Approximation
    from marfield.kriging.checks.validation import Validation
    from marfield.kriging.checks.variogram import Variogram
    from marfield.kriging.display.scene import Layout
    from marfield.kriging.method import Part

MAPS = ("mean", "std", "predictive_std", "informed")
GAUSSIAN_MAPS = ("transformed_mean", "transformed_std", "transformed_predictive_std")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate:
    """Maps of a field. They are shaped and labelled like the raster or the targets.

    Attributes
    ----------
    mean, std : array, Series or DataArray
        The field itself and its standard deviation, the trend's uncertainty included.
    predictive_std : likewise
        The standard deviation of a new measurement: the field's and the noise's.
    informed : likewise, of bool
        False where the data explain under 5 % of the field's variance, leaving the trend alone.
    transformed_mean, transformed_std, transformed_predictive_std : likewise, or None
        With a transform or bounds, the first three maps before these are applied.
    """

    mean: Any
    std: Any
    predictive_std: Any
    informed: Any
    draw: Callable[[int, np.random.Generator], Floats]
    transformed_mean: Any = None
    transformed_std: Any = None
    transformed_predictive_std: Any = None
    warp: Warp = Warp()  # noqa: RUF009  (it is frozen)
    parts: tuple["Part", ...] = ()
    layout: "Layout | None" = None
    workers: int | None = None

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw the field given the data, with shape ``(n, *mean.shape)``."""
        require_memory(16 * checked_count(n) * np.size(self.mean), f"Drawing {n:,} samples")
        return self.draw(checked_count(n), np.random.default_rng(rng))

    def quantile(self, probability: float, *, predictive: bool = False) -> Any:
        """Map the value that the field, or a new measurement, stays below with this probability."""
        mean, std = self.gaussian(predictive)
        values = self.warp.inverse(mean + special.ndtri(checked_probability(probability)) * std)
        return labelled_like(self.mean, values, f"quantile_{probability:.10g}")

    def interval(self, probability: float = 0.95, *, predictive: bool = False) -> tuple[Any, Any]:
        """Map the ends of the central interval that has this probability."""
        tail = (1 - checked_probability(probability)) / 2
        lower, upper = (self.quantile(end, predictive=predictive) for end in (tail, 1 - tail))
        return lower, upper

    def exceedance(self, threshold: ArrayLike, *, predictive: bool = False) -> Any:
        """Map the probability that the field, or a new measurement, is above a number or a map.

        Examples
        --------
        >>> import marfield as mf
        >>> result = mf.krige([0], [2], [1], covariance=mf.Matern(), noise_variance=0, trend="none")
        >>> result.exceedance(0).round(3), result.quantile(0.5).round(3)
        (array([0.786]), array([0.736]))
        """
        if np.ndim(threshold) == 0 and np.isnan(threshold):
            raise ValueError("The threshold must be a number; got nan.")
        level = self._on_targets(threshold, "threshold")
        chance = self.warp.exceedance(*self.gaussian(predictive), level)
        name = "exceedance" if level.ndim else f"exceedance_{level:.10g}"
        return labelled_like(self.mean, chance, name, unitless=True)

    def score(self, truth: ArrayLike) -> Scores:
        """Score new measurements, shaped like `mean`, wherever they are not NaN."""
        return warped_score(
            self._on_targets(truth, "truth"), *self.gaussian(predictive=True), self.warp
        )

    def cross_validate(
        self,
        method: str = "leave-one-out",
        *,
        block_size: float | None = None,
        folds: int = 5,
        rng: Seed = 0,
    ) -> "Validation":
        """Predict each datum without it, keeping the covariance and estimating the trend afresh.

        Parameters
        ----------
        method : {"leave-one-out", "blocks"}
            The first costs about one solve. The second hides square blocks, at a solve a fold.
        block_size : float, optional
            Their side, in units of length. By default the data fall into about 100 blocks.
        folds, rng
            The blocks are dealt at random into so many folds.
        """
        from marfield.kriging.checks.validation import cross_validate

        return cross_validate(self, method, block_size, folds, np.random.default_rng(rng))

    def variogram(
        self, directions: int | ArrayLike = 4, *, bins: int = 15, max_lag: float | None = None
    ) -> "Variogram":
        """Compare the semivariance of the data, less their trend, with the model's.

        `directions` is a count, or angles in degrees from the first axis towards the second.
        Time or a third axis is one more direction.
        """
        from marfield.kriging.checks.variogram import variogram

        return variogram(self.checkable_parts(), directions, bins, max_lag)

    def approximation_error(self) -> "Approximation":
        """Measure the solver's own error on these data, against a far more precise solve."""
        from marfield.kriging.checks.approximation import approximation_error

        return approximation_error(self.checkable_parts(), self.workers)

    def plot(self, layer: int | None = None) -> "Figure":
        """Draw the data, the estimate and its error bars. `layer` picks a band, time or level."""
        from marfield.kriging.display.pictures import estimate_figure, with_pyplot

        return with_pyplot(lambda figure: estimate_figure(figure, self, layer))

    def to_dataset(self) -> "xr.Dataset":
        """Return `mean`, `std` and `predictive_std` as a Dataset."""
        return as_dataset({name: getattr(self, name) for name in MAPS[:3]})

    def to_dataframe(self) -> "pd.DataFrame":
        """Return `mean`, `std` and `predictive_std` with a row for each target."""
        return as_table({name: getattr(self, name) for name in MAPS[:3]})

    def __repr__(self) -> str:
        from marfield.kriging.display.facts import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from marfield.kriging.display.facts import as_html, facts

        return as_html(facts(self), type(self).__name__)

    def maps(self) -> dict[str, Any]:
        """Return every map that is present, by name."""
        names = MAPS if self.transformed_mean is None else MAPS + GAUSSIAN_MAPS
        return {name: getattr(self, name) for name in names}

    def scattered(self, cells: Bools) -> Self:
        """Put flat maps and samples on the marked cells, in C order. The others stay empty."""

        def arrange(flat: NDArray[Any]) -> NDArray[Any]:
            shape = (*flat.shape[:-1], *cells.shape)
            if cells.all():
                return flat.reshape(shape)
            whole = blank(shape, flat.dtype)
            whole[..., cells] = flat
            return whole

        draw = self.draw
        maps: dict[str, Any] = {name: arrange(flat) for name, flat in self.maps().items()}
        return replace(self, **maps, draw=lambda count, rng: arrange(draw(count, rng)))

    def warped(self, warp: Warp, workers: int | None = None) -> Self:
        """Turn flat maps of a Gaussian field into those of the quantity that it stands for."""
        if not warp:
            return self
        draw = self.draw
        mean, std = warp.moments(self.mean, self.std, workers)
        return replace(
            self.with_mean(mean),
            std=std,
            predictive_std=warp.moments(self.mean, self.predictive_std, workers)[1],
            warp=warp,
            draw=lambda count, rng: warp.inverse(draw(count, rng)),
        )

    def with_mean(self, mean: Any) -> Self:
        """Replace `mean`, leaving quantiles and probabilities as they are."""
        if self.transformed_mean is not None:
            return replace(self, mean=mean)
        kept = {new: getattr(self, old) for new, old in zip(GAUSSIAN_MAPS, MAPS, strict=False)}
        return replace(self, mean=mean, **kept)

    def checkable_parts(self) -> tuple["Part", ...]:
        if not self.parts:
            raise ValueError("Only a result of fill or krige that holds its data can be checked.")
        return self.parts

    def gaussian(self, predictive: bool) -> tuple[Floats, Floats]:
        """Return the mean and a standard deviation, before any back-transform or bounds."""
        names = MAPS if self.transformed_mean is None else GAUSSIAN_MAPS
        mean, std = (np.asarray(getattr(self, names[index])) for index in (0, 1 + predictive))
        return mean, std

    def _on_targets(self, given: Any, name: str) -> Floats:
        if hasattr(given, "dims") and hasattr(self.mean, "dims") and given.ndim:
            from marfield.kriging.layers import Layers

            layers = Layers.of(self.mean, None)
            given = layers.unpile(layers.pile(given, f"The {name}"))
        values: Floats = np.ma.filled(np.ma.asarray(given, dtype=np.float64), np.nan)
        if values.shape not in ((), self.mean.shape):
            raise ValueError(f"The {name} has shape {values.shape}; the maps {self.mean.shape}.")
        return values


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.full(shape, False if dtype.kind == "b" else np.nan, dtype)


def checked_probability(given: float) -> float:
    if not 0 < given < 1:
        raise ValueError(f"A probability must lie between 0 and 1, such as 0.95; got {given:g}.")
    return given
