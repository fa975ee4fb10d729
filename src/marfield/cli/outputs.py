"""Where a command's results go."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from marfield.cli.pictures import check_picture_format, save
from marfield.files.paths import check_writable, staged
from marfield.files.rasters import FORMATS, RASTER_SUFFIXES, raster_paths, write_raster

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAPS = {
    "mean": "estimate of the field",
    "std": "standard deviation of the estimate's error",
    "predictive_std": "standard deviation of a new measurement about the estimate",
}


def described(maps: xr.Dataset, model_lines: list[str]) -> xr.Dataset:
    """Add what a reader of the file needs in order to know what it holds."""
    named = {name: maps[name].assign_attrs(long_name=meaning) for name, meaning in MAPS.items()}
    return xr.Dataset(named, attrs={"marfield_model": "\n".join(model_lines)})


@dataclass(frozen=True)
class Outputs:
    """A results file and a picture, which are written together or not at all."""

    path: Path
    plot: Path | None

    def check(self, inputs: list[Path], grid: xr.DataArray) -> None:
        """Refuse now what could not be written after the computation."""
        if self.path.suffix.lower() not in RASTER_SUFFIXES:
            raise ValueError(f"The suffix of {self.path} names no output format. Use {FORMATS}.")
        paths = raster_paths(grid, list(MAPS), self.path)
        if self.plot:
            check_picture_format(self.plot)
            paths.append(self.plot)
        check_writable(paths, inputs)

    def write(self, maps: xr.Dataset, draw: Callable[[], "Figure"]) -> str:
        """Write everything, and return a line that says where."""
        with ExitStack() as stack:
            stand_in = stack.enter_context(staged(self.path))
            write_raster(maps, stand_in)
            names = sorted(file.name for file in stand_in.parent.iterdir())
            if self.plot:
                save(draw, stack.enter_context(staged(self.plot)))
        return _wrote(self.path, names, self.plot)


def _wrote(path: Path, names: list[str], plot: Path | None) -> str:
    files = [str(path.with_name(name)) for name in names]
    if len(files) > 6:
        files = [f"{len(files)} files from {files[0]} to {files[-1]}"]
    return f"Wrote {', '.join([*files, str(plot)] if plot else files)}."
