"""How good a set of Gaussian predictions was."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from marfield._core.arrays import Floats

if TYPE_CHECKING:
    from marfield.kriging.warp import Warp


@dataclass(frozen=True)
class Scores:
    """`coverage` is the share of values inside their 95 % interval. The rest are in data units."""

    rmse: float
    mae: float
    crps: float
    coverage: float
    count: int

    def __str__(self) -> str:
        return (
            f"RMSE {self.rmse:.4g}, MAE {self.mae:.4g}, CRPS {self.crps:.4g}, "
            f"95 % coverage {self.coverage:.3f}, on {self.count:,} values"
        )


def score(truth: ArrayLike, mean: ArrayLike, predictive_std: ArrayLike) -> Scores:
    """Score predictions wherever both they and the truth are known.

    Examples
    --------
    >>> import marfield as mf
    >>> print(mf.score([1.0, 5.0], mean=[1.0, 1.0], predictive_std=1.0))
    RMSE 2.828, MAE 2, CRPS 1.835, 95 % coverage 0.500, on 2 values
    """
    error, std = np.broadcast_arrays(
        np.subtract(np.asarray(truth), np.asarray(mean), dtype=np.float64),
        np.asarray(predictive_std),
    )
    known = np.isfinite(error + std)
    if not known.any():
        raise ValueError("No prediction has a true value to be scored against.")
    error, std = error[known], std[known]
    return Scores(
        rmse=float(np.sqrt(np.mean(error**2))),
        mae=float(np.mean(np.abs(error))),
        crps=float(np.mean(crps(error, std))),
        coverage=float(np.mean(np.abs(error) <= special.ndtri(0.975) * std)),
        count=error.size,
    )


def warped_score(truth: Floats, mean: Floats, std: Floats, warp: "Warp") -> Scores:
    """Score, in the data's units, predictions whose transform has this mean and deviation."""
    known = np.isfinite(truth + mean)
    if not warp or not known.any():
        return score(truth, mean, std)
    truth, mean, std = np.broadcast_to(truth, mean.shape)[known], mean[known], std[known]
    lower, upper = (warp.inverse(mean + special.ndtri(end) * std) for end in (0.025, 0.975))
    return replace(
        score(truth, *warp.moments(mean, std)),
        crps=float(np.mean(warp.crps(truth, mean, std))),
        coverage=float(np.mean((lower <= truth) & (truth <= upper))),
    )


def crps(error: Floats, std: Floats) -> Floats:
    """Return the continuous ranked probability score of each prediction."""
    z = error / np.maximum(std, 1e-100 * np.abs(error) + 1e-300)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    scores: Floats = error * special.erf(z / np.sqrt(2)) + std * (2 * density - 1 / np.sqrt(np.pi))
    return scores
