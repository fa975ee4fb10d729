"""What ``marfield fill`` says about its models and its cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marfield._core.arrays import Bools, Floats
from marfield.cli.messages import counted


def layer_lines(models: Sequence[Sequence[str]], labels: Sequence[str], shared: bool) -> list[str]:
    """Join the lines about each layer's model, of which a layer without data has none."""
    if shared or len(models) == 1:
        return list(next(filter(None, models)))
    return [
        f"{label}: {'. '.join(lines) or 'no data, left empty.'}"
        for label, lines in zip(labels, models, strict=True)
    ]


class Counts(NamedTuple):
    """Numbers of cells. Those of a raster's parts add up."""

    filled: int
    uninformed: int
    left: int
    hidden: int

    @classmethod
    def of(cls, values: Floats, mean: Floats, informed: Bools) -> Counts:
        gaps, estimated = np.isnan(values), ~np.isnan(mean)
        filled = gaps & estimated
        kinds = filled, filled & ~informed, gaps & ~estimated, ~gaps & ~estimated
        return cls(*(int(each.sum()) for each in kinds))

    def lines(self) -> list[str]:
        lines = [
            f"Filled {counted(self.filled, 'cell')}; "
            f"{self.uninformed:,} of them lie too far from data to be informed by them."
            if self.filled + self.left
            else "The raster has no gaps to fill."
        ]
        if self.left:
            lines.append(
                f"Left {counted(self.left, 'gap')} empty: masked, without a covariate, beyond "
                "--max-distance, in an empty layer, or missing throughout a long stack."
            )
        if self.hidden:
            lines.append(
                f"Left out {counted(self.hidden, 'observed cell')}: masked, or without a covariate."
            )
        return lines
