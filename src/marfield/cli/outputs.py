"""Where a command's results go."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from marfield.cli import pictures
from marfield.cli.findings import MAPS, findings_of, meanings, sample_names
from marfield.cli.options import Products
from marfield.files.model_file import model_json
from marfield.files.paths import check_writable, staged
from marfield.files.rasters import (
    NETCDF,
    RASTER_FORMATS,
    RASTER_SUFFIXES,
    raster_paths,
    write_raster,
)
from marfield.files.report import Findings, report_html
from marfield.files.tables import TABLE_FORMATS, check_table_output, is_table_output, write_table
from marfield.kriging.display.pictures import estimate_figure, save, variogram_figure
from marfield.kriging.estimate import Estimate
from marfield.kriging.georeference import with_dates
from marfield.kriging.labelled import as_table

_MOST_FILES_LISTED = 6


@dataclass(frozen=True)
class Outputs:
    """Maps and other products, written together or not at all. No path means standard output."""

    path: Path | None
    products: Products

    def check(self, inputs: list[Path], targets: xr.DataArray | int, data: int = 0) -> None:
        """Refuse now what could not be written later, for a raster or for so many rows."""
        products, names = self.products, list(meanings(self.products))
        paths = [] if self.path is None else _planned_files(self.path, targets, names)
        if products.plot:
            pictures.check_picture_format(products.plot)
        if products.residuals:
            _check_table(products.residuals, data)
        if products.variogram and products.variogram.suffix.lower() not in pictures.FORMATS:
            _check_table(products.variogram, 0, f", or a picture ({', '.join(pictures.FORMATS)})")
        if products.report and products.report.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"The report is a web page, so {products.report} must end in .html.")
        paths += self._other_paths
        if len({path.resolve() for path in paths}) < len(paths):
            raise ValueError("Two outputs have one name. Give each its own.")
        check_writable(paths, inputs)

    @property
    def _other_paths(self) -> list[Path]:
        wanted = self.products
        paths = wanted.residuals, wanted.variogram, wanted.save_model, wanted.plot, wanted.report
        return [path for path in paths if path]

    def write(
        self,
        result: Estimate,
        model: Sequence[str],
        notes: Sequence[str] = (),
        *,
        target_rows: pd.DataFrame | None = None,
        data_rows: pd.DataFrame | None = None,
    ) -> list[str]:
        """Compute and write everything, and return what to say about it.

        `model` goes into a raster's attributes, and `notes` into the report. Where the targets or
        the data are no raster, their rows lead the columns that are written about them.
        """
        products = self.products
        found = findings_of(result, products)
        maps = {name: getattr(result, name) for name in MAPS} | found.maps
        files = []
        with ExitStack() as stack:
            for path, write in self._writers(result, found, notes, data_rows):
                write(stack.enter_context(staged(path)))
            if self.path is None:
                write_table(_rows(maps, target_rows), None)
            else:
                stand_in = stack.enter_context(staged(self.path))
                if is_table_output(self.path):
                    write_table(_rows(maps, target_rows), stand_in)
                else:
                    write_raster(self._described(maps, model, stand_in), stand_in)
                files = sorted(str(self.path.with_name(f.name)) for f in stand_in.parent.iterdir())
        if len(files) > _MOST_FILES_LISTED:
            files = [f"{len(files)} files from {files[0]} to {files[-1]}"]
        files += map(str, self._other_paths)
        checks = [*found.validations, *filter(None, [found.approximation])]
        return [*map(repr, checks), *([f"Wrote {', '.join(files)}."] if files else [])]

    def _writers(
        self, result: Any, found: Findings, notes: Sequence[str], data_rows: pd.DataFrame | None
    ) -> list[tuple[Path, Callable[[Path], object]]]:
        def variogram(path: Path) -> None:
            measured = found.variogram or result.variogram()
            if is_table_output(path):
                write_table(measured.to_dataframe(), path)
            else:
                save(lambda figure: variogram_figure(figure, measured), path)

        wanted = self.products
        writers: list[tuple[Path | None, Callable[[Path], object]]] = [
            (wanted.save_model, lambda path: path.write_text(model_json(result.model), "utf-8")),
            (wanted.residuals, lambda path: write_table(_residuals(found, data_rows), path)),
            (wanted.variogram, variogram),
            (wanted.plot, lambda path: save(lambda figure: estimate_figure(figure, result), path)),
            (
                wanted.report,
                lambda path: path.write_text(report_html(result, found, notes), "utf-8"),
            ),
        ]
        return [(path, write) for path, write in writers if path]

    def _described(self, maps: Mapping[str, Any], model: Sequence[str], path: Path) -> xr.Dataset:
        named = {
            name: maps[name].assign_attrs(long_name=meaning)
            for name, meaning in meanings(self.products).items()
        }
        if self.products.samples and path.suffix.lower() in NETCDF:
            samples = [named.pop(name) for name in sample_names(self.products)]
            named["samples"] = xr.concat(samples, "sample", coords="minimal", compat="override")
        return xr.Dataset(named, attrs={"marfield_model": "\n".join(model)})


def _check_table(path: Path, rows: int, other: str = "") -> None:
    if not is_table_output(path):
        raise ValueError(f"The suffix of {path} must be that of {TABLE_FORMATS}{other}.")
    check_table_output(path, rows)


def _planned_files(path: Path, targets: xr.DataArray | int, names: list[str]) -> list[Path]:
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
    return raster_paths(targets, names, path)


def _rows(maps: Mapping[str, Any], leading: pd.DataFrame | None) -> pd.DataFrame:
    """Put maps after the leading columns, or give a raster a row for each cell, with x first."""
    if leading is None:
        dims = next(iter(maps.values())).dims
        rows = as_table(with_dates(xr.Dataset(maps)).data_vars).reset_index()  # type: ignore[arg-type]
        return rows[[*dims[::-1], *maps]]
    names: list[str] = []
    for name in leading.columns:
        while name in maps or name in names:
            name += "_input"
        names.append(name)
    both = leading.set_axis(names, axis=1), as_table(maps)
    return pd.concat([side.reset_index(drop=True) for side in both], axis=1)


def _residuals(found: Findings, leading: pd.DataFrame | None) -> pd.DataFrame:
    tables = [
        _rows(each.columns() | {"validation": each.observed}, leading)
        .dropna(subset="observed")
        .assign(validation=each.method)
        for each in found.validations
    ]
    return pd.concat(tables)
