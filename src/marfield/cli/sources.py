"""The sources of ``marfield fuse``, each written as FILE[:NAME][,SETTING]..."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from marfield._core.errors import RowError
from marfield.cli import inputs
from marfield.cli.survey import Survey
from marfield.cli.targets import TableTargets
from marfield.files.geojson import read_geojson
from marfield.files.names import listed
from marfield.files.positions import Positions
from marfield.files.rasters import read_measured, read_raster
from marfield.files.suffixes import GEOJSON, RASTERS, has_suffix
from marfield.files.table import Dialect, Table
from marfield.files.tables import read_table
from marfield.kriging.areas.kinds import Blocks
from marfield.kriging.areas.reference import Claim, agreed
from marfield.kriging.crs import parse_crs
from marfield.kriging.fusion.source import Source
from marfield.kriging.georeference import crs_of, with_crs

SETTINGS = ("noise", "bias", "crs", "nodata", "coords", "block", "sheet")
_SETTING = re.compile(rf",\s*(?=bias\s*(?:,|$)|(?:{'|'.join(SETTINGS)})\s*=)", re.IGNORECASE)
_ONLY_FOR_TABLES = ("coords", "block", "sheet")


@dataclass(frozen=True)
class Request:
    """One ``--points``, ``--raster`` or ``--averages``."""

    option: str
    path: Path
    name: str | None  # Of the column, variable or property.
    settings: dict[str, str]

    @classmethod
    def of(cls, option: str, text: str) -> Request:
        place, *given = _SETTING.split(text)
        pairs = [each.partition("=") for each in given]
        settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
        file, colon, name = place.rpartition(":")
        if Path(place).exists() or not colon or (len(file) == 1 and not Path(file).exists()):
            file, name = place, ""
        is_stray = "," in place and not Path(file).exists()
        if is_stray or len(settings) < len(pairs) or settings.get("bias"):
            raise ValueError(
                f"Cannot read {option} {text}. Write FILE[:NAME], then after commas, at most once "
                f"each: bias, {', '.join(f'{key}=...' for key in SETTINGS if key != 'bias')}."
            )
        return cls(option, Path(file), name or None, settings)

    @property
    def is_raster(self) -> bool:
        return has_suffix(self.path, RASTERS)

    @property
    def label(self) -> str:
        return self.path.name + (f":{self.name}" if self.name else "")


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads sources, and notes the files that it opens. `crs` is that of sources without one."""

    dialect: Dialect
    crs: pyproj.CRS | None
    geographic: bool | None
    paths: list[Path]

    def sources(self, requests: list[Request]) -> list[Source]:
        """Read GeoJSON last, since what its coordinates mean may depend on the rest."""
        found = {
            i: self._source(r) for i, r in enumerate(requests) if not has_suffix(r.path, GEOJSON)
        }
        crs = agreed([*(each.claim for each in found.values()), Claim("--crs", self.crs, None)])[0]
        is_alone = not found and crs is None and self.geographic is None
        for index, request in enumerate(requests):
            if index not in found:
                found[index] = self._features(request, crs, is_alone)
        return [found[index] for index in range(len(requests))]

    def raster(self, text: str, default: Path | None = None, **how: Any) -> xr.DataArray:
        return read_raster(*self._noted(text, default), **how)

    def covariate(self, text: str) -> xr.DataArray:
        return read_measured(*self._noted(text, None), self.dialect.nodata)

    def _noted(self, text: str, default: Path | None) -> tuple[Path, str | None]:
        path, variable = inputs.raster_source(text, default)
        self.paths.append(path)
        return path, variable

    def _source(self, request: Request) -> Source:
        self.paths.append(request.path)
        if request.is_raster != (request.option == "--raster") and request.option != "--averages":
            kind = (
                "a raster. Give it as --raster"
                if request.is_raster
                else "no raster. Give it as --points"
            )
            raise ValueError(f"{request.path} is {kind}, or if it holds averages, as --averages.")
        return self._raster(request) if request.is_raster else self._table(request)

    def _raster(self, request: Request) -> Source:
        arguments = self._arguments(request, is_table=False)
        raster = read_measured(request.path, request.name, self._dialect(request).nodata)
        if crs := parse_crs(request.settings.get("crs")):
            agreed([Claim(str(request.path), crs_of(raster), None), Claim("crs=", crs, None)])
            raster = with_crs(raster, crs)
        if isinstance(arguments["noise_variance"], str):
            arguments["noise_variance"] = self.raster(arguments["noise_variance"], request.path)
        make = Source.raster if request.option == "--raster" else Source.cell_averages
        with _naming(request):
            return make(raster, **arguments)

    def _table(self, request: Request) -> Source:
        arguments, settings = self._arguments(request, is_table=True), request.settings
        noise = arguments["noise_variance"]
        if (request.option == "--averages") != ("block" in settings):
            raise ValueError(
                f"The rows of {request.path} are points, given as --points, or the centres of "
                "blocks, given as --averages with their size, as in FILE:COLUMN,block=40."
            )
        table = read_table(request.path, self._dialect(request))
        crs = parse_crs(settings.get("crs")) or self.crs
        with _naming(request, table):
            survey = Survey.of(
                table,
                request.name,
                inputs.names(settings.get("coords")),
                geographic=self.geographic,
                crs=crs,
                other_columns=[noise] if isinstance(noise, str) else [],
            )
        if isinstance(noise, str):
            arguments["noise_variance"] = survey.column(noise)
        geographic = survey.positions.geographic or None
        with _naming(request, table, survey.rows):
            if "block" not in settings:
                return Source.points(
                    survey.coords, survey.values, crs=crs, geographic=geographic, **arguments
                )
            blocks = Blocks(survey.coords, inputs.numbers(settings["block"], "block="), crs=crs)
            blocks.geographic = bool(geographic)
            return Source.averages(blocks, survey.values, **arguments)

    def _features(self, request: Request, others: pyproj.CRS | None, is_alone: bool) -> Source:
        self.paths.append(request.path)
        arguments = self._arguments(request, is_table=False)
        features = read_geojson(request.path, self._dialect(request))
        table, noise = features.table, arguments["noise_variance"]
        stated = parse_crs(request.settings.get("crs"))
        shapes = features.stated(stated) if stated else features.beside(others, is_alone=is_alone)
        if isinstance(noise, str):
            arguments["noise_variance"] = table.numbers(table.column(noise))
        with _naming(request):
            taken = [c for c, name in enumerate(table.names) if name in (noise, "id", "feature")]
            values = table.measurements(table.value_column(request.name, taken))
        kinds = {geometry.geom_type for geometry in shapes.geometries}
        if request.option != "--averages" and (request.option, kinds) != ("--points", {"Point"}):
            raise ValueError(
                f"{request.path} holds {listed(sorted(kinds))}. Give it as --averages."
            )
        with _naming(request, table):
            if kinds != {"Point"}:
                return Source.averages(shapes, values, **arguments)
            points = shapes.supports(geographic=False).tails
            return Source.points(points, values, crs=shapes.crs, **arguments)

    def _arguments(self, request: Request, *, is_table: bool) -> dict[str, Any]:
        settings = request.settings
        if not is_table and (stray := [key for key in _ONLY_FOR_TABLES if key in settings]):
            raise ValueError(f"{stray[0]}= is for tables, and {request.path} is none.")
        noise = inputs.number_or_name(settings.get("noise"))
        return {"noise_variance": noise, "bias": "bias" in settings, "name": request.label}

    def _dialect(self, request: Request) -> Dialect:
        own = inputs.numbers(request.settings.get("nodata"), "nodata=") or ()
        nodata = (*self.dialect.nodata, *own)
        return replace(self.dialect, nodata=nodata, sheet=request.settings.get("sheet"))


def table_targets(
    path: Path, coords: list[str] | None, sources: list[Source], reader: Reader
) -> TableTargets:
    """Read ``--at``."""
    reader.paths.append(path)
    claims = [*(source.claim for source in sources), Claim("--crs", reader.crs, reader.geographic)]
    crs, geographic = agreed(claims)
    if has_suffix(path, GEOJSON):
        return TableTargets.of_geojson(path, reader.dialect, crs)
    table = read_table(path, reader.dialect)
    try:
        positions = Positions.find(table, coords, geographic=geographic or reader.geographic)
    except ValueError as error:
        raise ValueError(str(error).replace("--coords", "--at-coords")) from error
    agreed([*claims, Claim(str(path), None, positions.geographic or None)])
    at = positions.read()
    return TableTargets(positions, np.arange(len(at)), at, None, None)


@contextmanager
def _naming(request: Request, table: Table | None = None, rows: Any = None) -> Iterator[None]:
    """Make an error name the file, and the options as this command spells them."""
    try:
        yield
    except ValueError as error:
        if isinstance(error, RowError) and table is not None:
            lines = error.rows if rows is None else np.take(rows, error.rows).tolist()
            raise table.error(lines, error.reason) from error
        text = str(error).replace("with --value", "as FILE:NAME").replace("--coords", "coords=X,Y")
        raise ValueError(
            text if str(request.path) in text else f"{request.path}: {text}"
        ) from error
