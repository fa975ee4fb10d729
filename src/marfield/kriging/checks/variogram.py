"""The empirical variogram beside the model's, by direction."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from marfield._core.arrays import Floats, Ints, finite
from marfield.covariance.base import Covariance, positive
from marfield.covariance.radial import Radial
from marfield.kriging.method import Part
from marfield.kriging.sills import range_in_lengths
from marfield.kriging.trend import Trend

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PAIRS, _ALL_PAIRS_UP_TO = 1_000_000, 2000  # Beyond so many data, a sample gives so many pairs.
_MODEL_PAIRS = 20_000  # In each direction, over which the model is averaged.
_MOST_PARTS, _MOST_BINS, _MOST_DIRECTIONS = 16, 1000, 36
_WINDOW = 0.1  # Of the longest lag across a direction: how far a pair may stray that way.


@dataclass(frozen=True, eq=False, repr=False)
class Variogram:
    """Half the mean squared difference of pairs of data. Each array has an entry for each bin.

    Attributes
    ----------
    direction : str
        An angle in degrees, "all", "time" or "z".
    lag : float
        The mean distance of the bin's pairs.
    empirical, fitted : float
        The data's semivariance, and the model's over the same pairs, noise included.
    pairs : int
        How many there were. Large data are sampled.
    """

    direction: NDArray[np.str_]
    lag: Floats
    empirical: Floats
    fitted: Floats
    pairs: Ints

    def to_dataframe(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(asdict(self))

    def plot(self) -> "Figure":
        """Draw the data's semivariance as dots and the model's as lines."""
        from marfield.kriging.display.pictures import variogram_figure, with_pyplot

        return with_pyplot(lambda figure: variogram_figure(figure, self))

    def __repr__(self) -> str:
        return str(self.to_dataframe().to_string(index=False))


def variogram(
    parts: Sequence[Part], directions: int | ArrayLike, bins: int, max_lag: float | None
) -> Variogram:
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= _MOST_BINS:
        raise ValueError(f"bins must be a whole number from 1 to {_MOST_BINS}; got {bins!r}.")
    angles, slack = _angles(directions)
    parts = parts[:: -(-len(parts) // _MOST_PARTS)]
    largest = max(parts, key=lambda part: part.problem.values.size)
    space, columns = largest.method.space, largest.problem.sites.points.shape[1]
    third = "time" if space.time else "z" if space.dimension == 3 else None
    level, across = slice(0, columns - bool(third)), slice(columns - bool(third), columns)
    reach = np.full(columns, _usual_reach(largest, level))
    if max_lag is not None:
        reach[:] = positive("max_lag", max_lag)
    if third:
        reach[-1] = _usual_reach(largest, across)
    if space.dimension == 1 or largest.problem.is_global:
        angles = None

    sums: dict[str, Floats] = {}
    for part in parts:
        data = _Data.of(part)
        for name, axes in [("all", level), *([(third, across)] if third else [])]:
            window = _WINDOW * reach
            window[axes] = reach[axes]
            pairs = _pairs_within(data.points / window, _PAIRS // len(parts))
            step = (data.points[pairs[:, 0]] - data.points[pairs[:, 1]])[:, axes]
            lag = np.sqrt(np.vecdot(step, step))
            sectors = {name: lag > 0}
            if name == "all" and angles is not None:
                bearing = np.degrees(np.arctan2(step[:, 1], step[:, 0]))
                sectors = {
                    f"{angle:g}": (lag > 0) & (np.abs((bearing - angle + 90) % 180 - 90) <= slack)
                    for angle in angles
                }
            for label, inside in sectors.items():
                index = (np.ceil(lag[inside] * bins / reach[axes][0]) - 1).clip(0, bins - 1)
                found = data.sums(pairs[inside], lag[inside], index.astype(np.int64), bins)
                sums[label] = sums.get(label, 0) + found

    count, lags, empirical, fitted = np.hstack(list(sums.values()))
    if not (used := count > 0).any():
        raise ValueError(f"No two data lie apart by up to {reach[0]:g}, so there is no variogram.")
    means = (total[used] / count[used] for total in (lags, empirical, fitted))
    return Variogram(np.repeat(list(sums), bins)[used], *means, count[used].astype(np.int64))  # type: ignore[call-arg]


@dataclass(frozen=True, eq=False)
class _Data:
    points: Floats
    residual: Floats
    noise: Floats
    covariance: Covariance

    @classmethod
    def of(cls, part: Part) -> "_Data":
        problem, model = part.method.transformed(part.problem), part.model
        residual = Trend.of(problem, model.trend).columns()[0][:, 0]
        noise = np.broadcast_to(part.plain.noise_variance, residual.shape)
        covariance = problem.on_sites(model.covariance, model.trend)
        return cls(problem.sites.points[problem.datum_site], residual, noise, covariance)

    def sums(self, pairs: Ints, lag: Floats, index: Ints, bins: int) -> Floats:
        """Return each bin's count, and its totals of lag, semivariance and model semivariance."""
        squares = (self.residual[pairs[:, 0]] - self.residual[pairs[:, 1]]) ** 2 / 2
        count = np.bincount(index, minlength=bins)
        chance = _MODEL_PAIRS / bins + 50
        some = np.random.default_rng(0).random(index.size) * count[index] < chance
        fitted = np.bincount(index[some], self._semivariance(pairs[some]), bins)
        fitted = fitted * count / np.bincount(index[some], minlength=bins).clip(1)
        return np.array([count, *(np.bincount(index, x, bins) for x in (lag, squares)), fitted])

    def _semivariance(self, pairs: Ints) -> Floats:
        covariance, (a, b) = self.covariance, self.points[pairs.T]
        if not len(pairs):
            return np.empty(0)
        if covariance.stationary:
            between = covariance(a[:1], a[0] + (b - a))[0]
        else:
            runs = np.array_split(np.arange(len(a)), len(a) // 64 + 1)
            between = np.concatenate([covariance(a[run], b[run]).diagonal() for run in runs])
        ends = covariance.diagonal(a) + covariance.diagonal(b) + self.noise[pairs].sum(axis=1)
        return np.asarray(ends / 2 - between)


def _angles(directions: Any) -> tuple[Floats | None, float]:
    """Return the directions, or None for all as one, and how far a pair may turn from each."""
    is_count = isinstance(directions, int | np.integer)
    count = directions if is_count else np.size(directions)
    if not 1 <= count <= _MOST_DIRECTIONS or not (is_count or np.ndim(directions) == 1):
        raise ValueError(
            f"directions must be a count from 1 to {_MOST_DIRECTIONS}, or a list of angles; "
            f"got {directions!r}."
        )
    if not is_count:
        return finite(directions, "directions"), 22.5
    return (np.arange(count) * 180 / count if count > 1 else None), 90 / count


def _usual_reach(part: Part, axes: slice) -> float:
    """Return a third of the data's extent along these axes, or twice the range if that is less."""
    problem = part.problem
    points = problem.sites.points[problem.datum_site]
    extent = float(np.linalg.norm(np.ptp(points[:, axes], axis=0))) or 1.0
    ranges = [
        range_in_lengths(leaf) / np.linalg.svdvals(leaf.metric(points.shape[1])[:, axes]).min()
        if isinstance(leaf, Radial)
        else np.inf
        for leaf in problem.on_sites(part.model.covariance, "none").leaves()
    ]
    # However short the range, show some steps between data.
    places = np.unique(points[:, axes]) if axes.stop - axes.start == 1 else points
    steps = 8 * extent / len(places) ** (1 / min(axes.stop - axes.start, 2))
    return float(min(max(2 * max(ranges), steps), extent / 3 if len(places) > 30 else extent))


def _pairs_within(points: Floats, budget: int) -> Ints:
    """Return the pairs at most 1 apart: among all points, or among a random part of them."""
    order = np.random.default_rng(0).permutation(len(points))
    size = _ALL_PAIRS_UP_TO
    while size < len(points):
        tree = KDTree(points[order[:size]])
        found = (tree.count_neighbors(tree, 1.0) - size) / 2
        size = int(size * np.sqrt(budget / max(found, budget / 100)))
        if found >= budget / 100:
            break
    chosen = np.sort(order[:size])
    pairs: Ints = chosen[KDTree(points[chosen]).query_pairs(1 + 1e-12, output_type="ndarray")]
    return pairs
