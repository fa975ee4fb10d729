"""How large an input this machine can hold."""

import math
from collections.abc import Sequence

from marfield._core.memory import machine_memory

BYTES_PER_CELL = 200
# The trees of the tiles in progress. A small raster has small trees.
_WORKING_BYTES = 2 * 10**9
_WORKING_BYTES_PER_CELL = 4000


def check_fits(shape: Sequence[int], remedy: str = "Crop or coarsen it, or split it.") -> None:
    """Refuse a raster of this shape if its field could not be estimated in memory."""
    cells = math.prod(map(int, shape))
    needed = cells * BYTES_PER_CELL + min(_WORKING_BYTES, cells * _WORKING_BYTES_PER_CELL)
    if needed > (memory := machine_memory()):
        size = " x ".join(f"{length:,}" for length in shape)
        raise ValueError(
            f"A raster of {size} cells is too large for memory: it needs about "
            f"{needed / 1e9:,.1f} GB and this machine has {memory / 1e9:,.1f} GB. {remedy}"
        )
