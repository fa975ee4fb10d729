"""The shapes of a GeoJSON file as targets, and as the rows of an output."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyproj

from marfield.cli.findings import MAPS, findings_of
from marfield.cli.options import Products
from marfield.cli.outputs import Outputs, _rows
from marfield.cli.targets import TableTargets
from marfield.files.geojson import Features, is_geojson, write_geojson
from marfield.files.paths import check_writable, staged
from marfield.files.positions import Positions
from marfield.kriging.areas.kinds import Shapes
from marfield.kriging.estimate import Estimate


@dataclass(frozen=True, eq=False)
class FeatureTargets(TableTargets):
    """`at` holds the shapes, and `table` their properties."""

    @classmethod
    def among(cls, features: Features, crs: pyproj.CRS | None) -> "FeatureTargets":
        """`crs` is that of the data."""
        shapes: Any = features.beside(crs)
        positions = Positions(features.table, (), geographic=False)
        return cls(positions, np.arange(len(shapes)), shapes, None, None)

    def frame(self) -> pd.DataFrame:
        return self.table.cells.set_axis(self.table.names, axis=1)


@dataclass(frozen=True)
class FeatureOutputs(Outputs):
    """Outputs whose maps go into `geojson`, as properties of the shapes."""

    geojson: Path
    shapes: Shapes

    def check(self, inputs: list[Path], targets: Any, data: int = 0) -> None:
        super().check(inputs, targets, data)
        if self.geojson.resolve() in map(Path.resolve, self._other_paths):
            raise ValueError("Two outputs have one name. Give each its own.")
        check_writable([self.geojson], inputs)

    def write(
        self,
        result: Estimate,
        model: Sequence[str],
        notes: Sequence[str] = (),
        *,
        target_rows: pd.DataFrame | None = None,
        data_rows: pd.DataFrame | None = None,
    ) -> list[str]:
        found = findings_of(result, self.products)
        rows = _rows({name: getattr(result, name) for name in MAPS} | found.maps, target_rows)
        with ExitStack() as stack:
            for path, write in self._writers(result, found, notes, data_rows):
                write(stack.enter_context(staged(path)))
            write_geojson(rows, self.shapes, stack.enter_context(staged(self.geojson)))
        checks = [*found.validations, *filter(None, [found.approximation])]
        files = ", ".join(map(str, [self.geojson, *self._other_paths]))
        return [*map(repr, checks), f"Wrote {files}."]


def outputs_for(path: Path | None, products: Products, targets: TableTargets | None) -> Outputs:
    if path is None or not is_geojson(path):
        return Outputs(path, products)
    shapes: Any = targets and targets.at
    if not isinstance(shapes, Shapes):
        raise ValueError(f"{path} would be GeoJSON, which needs GeoJSON shapes as --at.")
    return FeatureOutputs(None, products, path, shapes)
