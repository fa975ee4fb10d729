"""GeoJSON files: shapes, with a table of their properties."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyproj

from marfield._core.errors import RowError
from marfield.files.limits import check_size
from marfield.files.paths import check_readable
from marfield.files.table import Dialect, Table
from marfield.kriging.areas.kinds import Shapes, geojson_crs
from marfield.kriging.areas.reference import Claim, agreed
from marfield.kriging.crs import parse_crs


@dataclass(frozen=True, eq=False)
class Features:
    """A row of `table` for each of the `shapes`, whose CRS is the one that the file names."""

    shapes: Shapes
    table: Table

    def stated(self, crs: pyproj.CRS) -> Shapes:
        """Return the shapes in a CRS that the user names, and that the file must not deny."""
        agreed([Claim(str(self.table.path), self.shapes.crs, None), Claim("the option", crs, None)])
        return Shapes(self.shapes.geometries, crs=crs)

    def beside(self, others: pyproj.CRS | None, *, is_alone: bool = False) -> Shapes:
        """Return the shapes, as they are meant beside data in this CRS, or alone.

        By the standard, a file without a CRS is in longitude and latitude, but many are not.
        """
        import shapely

        corners = np.abs(shapely.total_bounds(self.shapes.geometries))
        could_be_lon_lat = self.shapes.crs is None and (corners <= [360, 90] * 2).all()
        if could_be_lon_lat and (is_alone or (others and not others.is_geographic)):
            return self.stated(pyproj.CRS("EPSG:4326"))
        return self.shapes


def read_geojson(path: Path, dialect: Dialect) -> Features:
    """Read a feature collection, one feature, or one geometry."""
    check_readable(path)
    check_size(path, path.stat().st_size)
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as GeoJSON: {error}") from error
    match document:
        case {"type": "FeatureCollection", "features": list(features)}:
            pass
        case {"type": str(kind)} if kind not in ("FeatureCollection", "Topology"):
            features = [document]
        case _:
            raise ValueError(f"{path} is not GeoJSON: it holds no features and no geometry.")
    if not features:
        raise ValueError(f"{path} is empty: it has no features.")
    table = _properties(path, features, dialect)
    try:
        return Features(Shapes(features, crs=parse_crs(geojson_crs(document))), table)
    except RowError as error:
        raise table.error(error.rows, error.reason) from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def write_geojson(rows: pd.DataFrame, shapes: Shapes, path: Path) -> None:
    """Write a feature for each row, with the row as its properties."""
    import shapely

    cells = rows.astype(object).where(rows.notna() & ~rows.isin([np.inf, -np.inf]), None)
    features = [
        f'{{"type": "Feature", "properties": {json.dumps(row)}, "geometry": {geometry}}}'
        for row, geometry in zip(
            cells.to_dict("records"), shapely.to_geojson(shapes.geometries), strict=True
        )
    ]
    head: dict[str, Any] = {"type": "FeatureCollection"}
    crs = parse_crs(shapes.crs)
    if crs and not crs.equals("EPSG:4326", ignore_axis_order=True):
        code = crs.to_authority()
        name = "urn:ogc:def:crs:{}::{}".format(*code) if code else crs.to_wkt()
        head["crs"] = {"type": "name", "properties": {"name": name}}
    body = ",\n".join(features)
    path.write_text(f'{json.dumps(head)[:-1]}, "features": [\n{body}\n]}}\n', encoding="utf-8")


def _properties(path: Path, features: list[Any], dialect: Dialect) -> Table:
    rows = []
    for feature in features:
        feature = feature if isinstance(feature, dict) else {}
        given = feature.get("properties")
        identity = {"id": feature["id"]} if "id" in feature else {}
        rows.append(identity | given if isinstance(given, dict) else identity)
    names = list(dict.fromkeys(name for row in rows for name in row))
    check_size(path, len(names) * len(rows))
    columns = [_column([row.get(name) for row in rows]) for name in names]
    if not names:
        names, columns = ["feature"], [np.arange(1, len(rows) + 1)]
    cells = pd.DataFrame(dict(enumerate(columns)), index=np.arange(1, len(rows) + 1))
    return Table(path, cells, tuple(names), dialect, "feature")


def _column(values: list[Any]) -> Any:
    """Return numbers or truth values if all are, and otherwise text."""
    kinds = set(map(type, values)) - {type(None)}
    is_plain = kinds <= {int, float} or kinds == {bool}
    if (
        kinds
        and is_plain
        and all(abs(value or 0) < 2**63 for value in values if type(value) is int)
    ):
        return pd.array(values)
    texts = [x if x is None or isinstance(x, str) else json.dumps(x) for x in values]
    return pd.array(texts, dtype="string")
