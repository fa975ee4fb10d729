"""Where a command's results go."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from marfield.cli.findings import MAPS, findings_of, meanings, sample_names
from marfield.cli.messages import wrote
from marfield.cli.options import Products
from marfield.files import suffixes
from marfield.files.findings import Findings
from marfield.files.paths import check_writable, write_together
from marfield.files.suffixes import has_suffix
from marfield.files.tables import check_table_output, is_table_output, write_table
from marfield.kriging.display.pictures import estimate_figure, save, variogram_figure
from marfield.kriging.estimate import Estimate
from marfield.kriging.labelled import as_dataset, as_table

if TYPE_CHECKING:
    import xarray as xr

    from marfield.kriging.areas.kinds import Shapes


@dataclass(frozen=True)
class Outputs:
    """Maps and other products, written together or not at all. No path means standard output."""

    path: Path | None
    products: Products
    shapes: "Shapes | None" = None  # The targets, if they came from GeoJSON.

    def check(self, inputs: list[Path], targets: "xr.DataArray | int", data: int = 0) -> None:
        """Refuse now what could not be written later, for a raster or for so many rows."""
        wanted, names = self.products, list(meanings(self.products))
        paths = [] if self.path is None else self._planned_files(self.path, targets, names)
        if wanted.plot:
            suffixes.check_picture_format(wanted.plot)
        if wanted.residuals:
            check_table_output(wanted.residuals, data)
        if wanted.variogram and not has_suffix(wanted.variogram, suffixes.PICTURES):
            check_table_output(wanted.variogram, 0, f"a picture ({', '.join(suffixes.PICTURES)})")
        if wanted.report and not has_suffix(wanted.report, (".html", ".htm")):
            raise ValueError(f"The report is a web page, so {wanted.report} must end in .html.")
        others = wanted.residuals, wanted.variogram, wanted.save_model, wanted.plot, wanted.report
        check_writable([*paths, *filter(None, others)], inputs)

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
        found = findings_of(result, self.products)
        maps = {name: getattr(result, name) for name in MAPS} | found.maps
        wanted = self.products
        writers: dict[Path | None, Callable[[Path], object]] = {
            self.path: partial(self._write_maps, maps, model, target_rows),
            wanted.residuals: lambda path: write_table(_residuals(found, data_rows), path),
            wanted.variogram: partial(_write_variogram, found.variogram),
            wanted.save_model: partial(_write_model, result),
            wanted.plot: partial(save, partial(estimate_figure, estimate=result)),
            wanted.report: partial(_write_report, result, found, notes),
        }
        files = write_together({path: write for path, write in writers.items() if path})
        if self.path is None:
            write_table(_rows(maps, target_rows), None)
        checks = [*found.validations, *filter(None, [found.approximation])]
        return [*map(repr, checks), *wrote(files)]

    def _planned_files(
        self, path: Path, targets: "xr.DataArray | int", names: list[str]
    ) -> list[Path]:
        if has_suffix(path, suffixes.GEOJSON):
            if self.shapes is None:
                raise ValueError(f"{path} would be GeoJSON, which needs GeoJSON shapes as --at.")
        elif not has_suffix(path, suffixes.RASTERS):
            rows = targets if isinstance(targets, int) else targets.size
            check_table_output(path, rows, suffixes.RASTER_FORMATS)
        elif isinstance(targets, int):
            raise ValueError(
                f"The rows of --at make {suffixes.TABLE_FORMATS}. "
                "A raster needs --like or --spacing."
            )
        else:
            from marfield.files.rasters import raster_paths

            return raster_paths(targets, names, path)
        return [path]

    def _write_maps(
        self, maps: Mapping[str, Any], model: Sequence[str], rows: pd.DataFrame | None, path: Path
    ) -> None:
        if is_table_output(path):
            write_table(_rows(maps, rows), path)
        elif self.shapes is not None:
            from marfield.files.geojson import write_geojson

            write_geojson(_rows(maps, rows), self.shapes, path)
        else:
            from marfield.files.rasters import write_raster

            write_raster(self._described(maps, model, path), path)

    def _described(self, maps: Mapping[str, Any], model: Sequence[str], path: Path) -> "xr.Dataset":
        import xarray as xr

        named = {
            name: maps[name].assign_attrs(long_name=meaning)
            for name, meaning in meanings(self.products).items()
        }
        if self.products.samples and has_suffix(path, suffixes.NETCDF):
            samples = [named.pop(name) for name in sample_names(self.products)]
            named["samples"] = xr.concat(samples, "sample", coords="minimal", compat="override")
        return xr.Dataset(named, attrs={"marfield_model": "\n".join(model)})


def _write_variogram(variogram: Any, path: Path) -> None:
    if is_table_output(path):
        write_table(variogram.to_dataframe(), path)
    else:
        save(partial(variogram_figure, variogram=variogram), path)


def _write_model(result: Estimate, path: Path) -> None:
    from marfield.files.model_file import model_json

    path.write_text(model_json(result), "utf-8")


def _write_report(result: Estimate, found: Findings, notes: Sequence[str], path: Path) -> None:
    from marfield.files.report import report_html

    path.write_text(report_html(result, found, notes), "utf-8")


def _rows(maps: Mapping[str, Any], leading: pd.DataFrame | None) -> pd.DataFrame:
    """Put maps after the leading columns, or give a raster a row for each cell, with x first."""
    if leading is None:
        from marfield.kriging.georeference import with_dates

        dims = next(iter(maps.values())).dims
        rows = as_table(with_dates(as_dataset(maps)).data_vars).reset_index()  # type: ignore[arg-type]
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
