"""Cross-validation: by leaving one datum out, or by hiding blocks."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield.covariance.base import positive
from marfield.kriging.estimate import Estimate
from marfield.kriging.labelled import as_table
from marfield.kriging.method import Part
from marfield.kriging.predict import leave_one_out
from marfield.kriging.scores import Scores, warped_score

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

METHODS = ("leave-one-out", "blocks")
_BLOCKS, _LEAST_BLOCK = 100, 4  # By default so many blocks, unless they would hold fewer data.
_SAMPLE = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Scores):
    """Scores in the data's units, and the predictions behind them, laid out as the data were.

    Attributes
    ----------
    rmse, mae, crps, coverage, count
        As in `Scores`.
    method : str
        What was hidden, in words.
    observed, mean, predictive_std : array, Series or DataArray
        Each datum, and its prediction from the others. NaN where there is no datum.
    z : likewise
        The error in standard deviations, after any transform: standard normal if all is well.
    """

    method: str
    observed: Any
    mean: Any
    predictive_std: Any
    z: Any

    def __repr__(self) -> str:
        return f"{self.method}: {self}"

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("observed", "mean", "predictive_std", "z")}

    def to_dataframe(self) -> "pd.DataFrame":
        """Return a row for each datum."""
        return as_table(self.columns()).dropna(subset="observed")

    def plot(self) -> "Figure":
        """Draw predictions against data, the errors' distribution, and the intervals' coverage."""
        from marfield.kriging.display.pictures import validation_figure, with_pyplot

        return with_pyplot(lambda figure: validation_figure(figure, self))


def cross_validate(
    estimate: Estimate, method: str, block_size: float | None, folds: int, rng: np.random.Generator
) -> Validation:
    parts, workers = estimate.checkable_parts(), estimate.workers
    if method not in METHODS:
        raise ValueError(f"The validation must be {' or '.join(METHODS)}; got {method!r}.")
    if method == "leave-one-out" and block_size is not None:
        raise ValueError("A block size belongs to validation by blocks.")
    if max(part.problem.values.size for part in parts) < 2:
        raise ValueError("Cross-validation needs at least two data.")
    if method == "leave-one-out":
        title, predictions = "Leave-one-out", [_one_left_out(part, workers) for part in parts]
    else:
        if not isinstance(folds, int | np.integer) or folds < 2:
            raise ValueError(f"folds must be a whole number, at least 2; got {folds!r}.")
        largest = max(parts, key=lambda part: part.problem.values.size)
        side = _usual_side(largest) if block_size is None else positive("block_size", block_size)
        if not _blocks(_places(largest), side).any():
            raise ValueError(f"One block of side {side:g} holds all the data. Use smaller ones.")
        title = f"Blocks of side {side:.4g} in {folds} folds"
        predictions = [_blocks_left_out(part, side, folds, rng, workers) for part in parts]

    warp, observed = estimate.warp, np.concatenate([part.problem.values for part in parts])
    mean, std = np.hstack(predictions)
    known = np.isfinite(mean + std)
    moments = np.full((2, mean.size), np.nan)
    moments[:, known] = warp.moments(mean[known], std[known], workers)
    z = np.divide(warp.forward(observed) - mean, std, out=np.full(std.size, np.nan), where=std > 0)
    columns = {"observed": observed, "mean": moments[0], "predictive_std": moments[1], "z": z}
    if estimate.layout is not None:
        columns = {name: estimate.layout.like_data(flat, name) for name, flat in columns.items()}
    return Validation(**asdict(warped_score(observed, mean, std, warp)), method=title, **columns)


def _one_left_out(part: Part, workers: int | None) -> Floats:
    """Return the mean and the predictive deviation of each transformed datum."""
    problem = part.method.transformed(part.problem)
    if problem.values.size < 2:
        return np.full((2, 1), np.nan)
    error, std = leave_one_out(
        problem, part.model, tolerance=part.method.tolerance, workers=workers
    )
    return np.array([problem.values - error, std * (part.spread.at_data if part.spread else 1)])


def _blocks_left_out(
    part: Part, side: float, folds: int, rng: np.random.Generator, workers: int | None
) -> Floats:
    block = _blocks(_places(part), side)
    fold = (rng.permutation(block.max() + 1) % folds)[block]
    predictions = np.full((2, block.size), np.nan)
    for number in np.unique(fold) if block.any() else ():
        predictions[:, fold == number] = _predicted(part, fold == number, workers)
    return predictions


def _predicted(part: Part, hidden: Bools, workers: int | None) -> tuple[Floats, Floats]:
    data, model, noise = part.problem.without_targets(), part.model, None
    problem = replace(
        data.with_data(np.flatnonzero(~hidden)),
        target_site=data.datum_site[hidden],
        target_covariates=data.covariates[hidden],
    )
    if isinstance(model.noise_variance, np.ndarray):
        noise = model.noise_variance[hidden]
        model = replace(model, noise_variance=model.noise_variance[~hidden])
    return part.method.solve(problem, model, workers, target_noise=noise).gaussian(predictive=True)


def _places(part: Part) -> Floats:
    """Return where the data lie, on the map: a block is hidden at all times and depths."""
    problem, space = part.problem, part.method.space
    return problem.sites.points[problem.datum_site, : min(space.dimension, 2) + problem.is_global]


def _blocks(points: Floats, side: float) -> Ints:
    """Number the occupied blocks from zero."""
    block = np.zeros(len(points), dtype=np.int64)
    for axis in points.T:
        index = np.unique((axis - axis.min()) // side, return_inverse=True)[1]
        block = np.unique(block * (index.max() + 1) + index, return_inverse=True)[1]
    return block


def _usual_side(part: Part) -> float:
    points = _places(part)
    sample = np.unique(np.random.default_rng(0).permutation(points)[:_SAMPLE], axis=0)
    if len(sample) == 1:
        raise ValueError("The data share one position, so they make no blocks.")
    wanted = min(max(len(points) // _LEAST_BLOCK, 2), _BLOCKS, len(sample))
    side = float(np.ptp(sample, axis=0).max())
    while _blocks(sample, side := float(f"{side / 1.15:.2g}")).max() + 1 < wanted:
        pass
    return side
