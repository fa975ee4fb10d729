"""Where a command's results go."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from marfield.cli.pictures import check_picture_format, save
from marfield.files.labels import with_dates
from marfield.files.paths import check_writable, staged
from marfield.files.rasters import RASTER_FORMATS, RASTER_SUFFIXES, raster_paths, write_raster
from marfield.files.tables import TABLE_FORMATS, check_table_output, is_table_output, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_FILES_LISTED = 6
MAPS = {
    "mean": "estimate of the field",
    "std": "standard deviation of the estimate's error",
    "predictive_std": "standard deviation of a new measurement about the estimate",
}


@dataclass(frozen=True)
class Outputs:
    """Results and a picture, written together or not at all. No path means standard output."""

    path: Path | None
    plot: Path | None

    def check(self, inputs: list[Path], targets: xr.DataArray | int) -> None:
        """Refuse now what could not be written later, for a raster or for so many rows."""
        paths = [] if self.path is None else _planned_files(self.path, targets)
        if self.plot:
            check_picture_format(self.plot)
            paths.append(self.plot)
        check_writable(paths, inputs)

    def write(
        self, results: xr.Dataset | pd.DataFrame, model: list[str], draw: Callable[[], "Figure"]
    ) -> list[str]:
        """Write everything, and return what to say about it."""
        files = []
        with ExitStack() as stack:
            if self.plot:
                save(draw, stack.enter_context(staged(self.plot)))
            if self.path is None:
                write_table(_as_table(results), None)
            else:
                stand_in = stack.enter_context(staged(self.path))
                if is_table_output(self.path):
                    write_table(_as_table(results), stand_in)
                else:
                    write_raster(_described(results, model), stand_in)
                files = sorted(str(self.path.with_name(f.name)) for f in stand_in.parent.iterdir())
        if len(files) > _MOST_FILES_LISTED:
            files = [f"{len(files)} files from {files[0]} to {files[-1]}"]
        files += [str(self.plot)] if self.plot else []
        return [f"Wrote {', '.join(files)}."] if files else []


def _planned_files(path: Path, targets: xr.DataArray | int) -> list[Path]:
    if is_table_output(path):
        check_table_output(path, targets if isinstance(targets, int) else targets.size)
        return [path]
    if path.suffix.lower() not in RASTER_SUFFIXES:
        raise ValueError(
            f"The suffix of {path} names no output format. "
            f"Use {RASTER_FORMATS}, or {TABLE_FORMATS}."
        )
    if isinstance(targets, int):
        raise ValueError(
            f"The rows of --at make {TABLE_FORMATS}. A raster needs --like or --spacing."
        )
    return raster_paths(targets, list(MAPS), path)


def _described(maps: xr.Dataset, model: list[str]) -> xr.Dataset:
    named = {name: maps[name].assign_attrs(long_name=meaning) for name, meaning in MAPS.items()}
    return xr.Dataset(named, attrs={"marfield_model": "\n".join(model)})


def _as_table(results: xr.Dataset | pd.DataFrame) -> pd.DataFrame:
    """Give a raster a row for each cell, in C order, with x as the first column."""
    if not isinstance(results, xr.Dataset):
        return results
    dims = results["mean"].dims
    rows = with_dates(results).reset_coords(drop=True).to_dataframe(dims).reset_index()
    return rows[[*dims[::-1], *MAPS]]
