"""Where a result's data and targets lie, in the user's own coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene:
    """One series or map. Positions are a grid, or have shape (n, 1), which may be dates, or (n, 2).

    `pick` cuts the values at `targets` out of a whole map of the result.
    """

    title: str
    units: str
    axis_names: tuple[str, ...]
    geographic: bool
    data_at: Grid | NDArray[Any]
    data: Floats
    targets: Grid | NDArray[Any]
    pick: Callable[[Any], Floats]


class Layout(Protocol):
    @property
    def name(self) -> str:
        """What the quantity is called, or nothing."""

    def scene(self, layer: int | None) -> Scene:
        """Return one band, time or level; by default a telling one."""

    def like_data(self, flat: Floats, name: str) -> Any:
        """Lay a number for each datum out as the user's values were, with NaN for their gaps."""


def checked_layer(layer: int, count: int) -> int:
    if not -count <= layer < count:
        raise ValueError(f"There is no layer {layer}: they count from 0 to {count - 1}.")
    return layer % count
