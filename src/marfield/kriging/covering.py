"""A sensible grid of targets for scattered data."""

from collections.abc import Sequence

import numpy as np

from marfield._core.arrays import Floats
from marfield.kriging.capacity import check_fits

_CELLS_PER_DATUM = 4
_FEWEST_CELLS = {1: 1000, 2: 20_000, 3: 30_000}
_MOST_CELLS = 1_000_000
_GLOBAL_GAP = 20.0  # Degrees of longitude. Data with no wider gap go round the Earth.


def covering_axes(
    points: Floats, spacing: Sequence[float] | None, *, geographic: bool
) -> list[Floats]:
    """Return even, rising axes that cover `points`, shape (n, d), at multiples of the spacing.

    `spacing` is one step or one for each axis. Left out, it is a round number that gives a few
    cells for each datum. Longitudes take the shortest arc that holds the data.
    """
    count, dimension = points.shape
    low, high = points.min(axis=0), points.max(axis=0)
    if geographic:
        low[0], high[0] = _shortest_arc(points[:, 0])
    if spacing is None:
        spacing = [_round_step(high - low, count)]
    if len(spacing) not in (1, dimension) or not all(0 < step < np.inf for step in spacing):
        raise ValueError(
            f"The spacing must be one positive number or one for each of the {dimension} "
            f"coordinates; got {', '.join(f'{step:g}' for step in spacing)}."
        )
    steps = np.broadcast_to(np.array(spacing, dtype=np.float64), dimension)
    # The margins keep a datum that sits on a node from adding a row through rounding.
    first, last = np.floor(low / steps + 1e-9), np.ceil(high / steps - 1e-9)
    if geographic:
        last[0] = min(last[0], first[0] + np.ceil(360 / steps[0] - 1e-9) - 1)
        first[1], last[1] = np.clip([first[1], last[1]], -(90 // steps[1]), 90 // steps[1])
    check_fits(np.minimum(last - first + 1, 1e18).astype(int).tolist(), "Use a larger spacing.")
    return [_multiples(*each) for each in zip(first, last, steps, strict=True)]


def _multiples(first: float, last: float, step: float) -> Floats:
    """Multiply out the nodes, rounding so that three steps of 0.1 give 0.3."""
    nodes: Floats = np.arange(int(first), int(last) + 1) * np.float64(step)
    return nodes.round(9 - int(np.log10(step)))


def _shortest_arc(longitudes: Floats) -> tuple[float, float]:
    around = np.unique(longitudes % 360)
    gaps = np.diff(around, append=around[0] + 360)
    if gaps.max() <= _GLOBAL_GAP:
        return (-180.0, 180.0) if longitudes.min() < 0 else (0.0, 360.0)
    west = around[(gaps.argmax() + 1) % around.size]
    # Keep the data's own convention, such as -180..180, for the western edge.
    west = longitudes[np.argmax(longitudes % 360 == west)]
    return west, west + 360 - gaps.max()


def _round_step(extent: Floats, count: int) -> float:
    spread = extent[extent > 0]
    if spread.size == 0:
        return 1.0
    cells = np.clip(_CELLS_PER_DATUM * count, _FEWEST_CELLS[spread.size], _MOST_CELLS)
    # A thin strip of data must not get a step that suits only its width.
    step = max((spread.prod() / cells) ** (1 / spread.size), spread.max() / cells)
    choices = 10 ** np.floor(np.log10(step)) * np.array([1, 2, 2.5, 5, 10])
    return float(choices[np.argmin(np.abs(np.log(choices / step)))])
