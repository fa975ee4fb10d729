"""The coarsest data of every part. They make the far halo of any tile, and estimate the trend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.domain.levels import lattice_spacing, scattered_levels
from marfield.domain.tiles import Grading, bounds, stand_in_spacing
from marfield.kriging.large.chart import Chart
from marfield.kriging.large.parts import Data, Piece, Places

_SHARE, _FEWEST, _MOST = 1 / 128, 2**16, 2**21  # Of the data.


def pyramid_share(count: int) -> float:
    return float(np.clip(_SHARE * count, _FEWEST, _MOST) / count)


def spacing_in_part(chart: Chart, part: int, data: Data) -> Floats:
    """Rank a part's data among themselves, on a ladder of spacings that all parts share."""
    if chart.steps is None:
        geometry, site = chart.geometry(data.places)
        return _on_ladder(geometry.levels.spacing)[site]
    every = chart.filler(part)
    cells, observed = chart.cells(every), np.searchsorted(every, data.places)
    spacing = lattice_spacing(cells, chart.steps)
    return _on_ladder(stand_in_spacing(cells, spacing, observed, chart.steps))


def _on_ladder(spacing: Floats) -> Floats:
    return np.asarray(np.exp2(np.rint(2 * np.log2(spacing)) / 2))


class Summit(NamedTuple):
    """What a part tells the others about itself."""

    data: Data
    spacing: Floats
    unsent: float  # The largest spacing among the rest of its data, or 0.
    census: tuple[Floats, Ints]
    box: Floats  # (2, d), of all its sites.
    outermost: Places  # Its data and targets that are extreme in some coordinate.


def summit(chart: Chart, part: int, piece: Piece, share: float) -> Summit:
    data, targets = chart.ground.unpack(part, piece)
    spacing = spacing_in_part(chart, part, data) if data.values.size else np.empty(0)
    sizes, counts = np.unique(spacing, return_counts=True)
    # Whole levels are sent, and always the coarsest.
    is_left = np.cumsum(counts[::-1])[::-1] > share * spacing.size
    unsent = float(sizes[:-1][is_left[:-1]].max(initial=0))
    places = np.concatenate([data.places, targets])
    box = np.array(bounds(chart.coords(np.concatenate([places, chart.filler(part)]))))
    sent = spacing > unsent
    return Summit(
        data.take(sent), spacing[sent], unsent, (sizes, counts), box, outermost(chart, places)
    )


def outermost(chart: Chart, places: Places) -> Places:
    points = chart.points(places)
    return np.asarray(places[np.append(points.argmin(axis=0), points.argmax(axis=0))])


@dataclass(frozen=True, eq=False)
class Pyramid:
    """Its data run from coarse to fine. `census` counts all data of each spacing."""

    data: Data
    spacing: Floats
    part: Ints
    census: tuple[Floats, Ints]
    unsent: dict[int, float]  # As in each part's `Summit`.

    @classmethod
    def of(cls, chart: Chart, summits: dict[int, Summit]) -> Pyramid:
        data = Data.joined(each.data for each in summits.values())
        spacing = np.concatenate([each.spacing for each in summits.values()])
        sizes = np.array([each.spacing.size for each in summits.values()])
        part = np.repeat(list(summits), sizes)
        # Above the size of a part, its coarsest datum is ranked among those of the others.
        starts = np.cumsum(sizes) - sizes
        tops = np.lexsort([-spacing, part])[starts[sizes > 0]]
        above = _on_ladder(scattered_levels(chart.coords(data.places[tops])).spacing)
        changes = [(spacing[tops], -np.ones_like(tops))]
        spacing[tops] = np.maximum(spacing[tops], above)
        changes.append((spacing[tops], np.ones_like(tops)))
        census = _summed([*(each.census for each in summits.values()), *changes])
        # Ties are shuffled, so that every prefix covers the region.
        order = np.lexsort([np.random.default_rng(0).random(spacing.size), -spacing])
        unsent = {index: each.unsent for index, each in summits.items()}
        return cls(data.take(order), spacing[order], part[order], census, unsent)


def _summed(censuses: Sequence[tuple[Floats, Ints]]) -> tuple[Floats, Ints]:
    sizes, counts = map(np.concatenate, zip(*censuses, strict=True))
    distinct, which = np.unique(sizes, return_inverse=True)
    total = np.bincount(which, counts).astype(np.int64)
    return distinct[total > 0], total[total > 0]


def neighbours(summits: dict[int, Summit], grading: Grading, extra: Floats) -> dict[int, Ints]:
    """List for each part those whose unsent data reach it, or lie within its `extra` distance."""
    parts = np.array(list(summits))
    low, high = np.array([each.box for each in summits.values()]).transpose(1, 0, 2)
    unsent = np.array([each.unsent for each in summits.values()])
    reach = grading.reach_of(np.maximum(unsent, grading.typical))
    near = {}
    for index, part in enumerate(summits):
        gaps = np.maximum(low - high[index], low[index] - high).clip(0)
        is_near = (np.vecdot(gaps, gaps) <= np.maximum(reach, extra[index]) ** 2) & (unsent > 0)
        near[part] = parts[is_near | (parts == part)]
    return near
