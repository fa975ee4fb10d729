"""ESRI ASCII grids.

GDAL places the grid and reads the ``.prj`` file. The numbers are parsed here, because GDAL takes a
word for zero and ignores surplus cells. They are written here because it rounds the cell size.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from marfield._core.arrays import Floats
from marfield.files.geotransform import as_image, open_image, placed
from marfield.files.numbers import CellError, parse_numbers
from marfield.files.sentinels import blanked
from marfield.kriging.capacity import check_fits
from marfield.kriging.labels import layer_labels

_DEFAULT_NODATA = -9999.0
_HEADER = re.compile(r"((?:\s*(?:ncols|nrows|[xy]ll\w+|cellsize|d[xy]|nodata_value)\s+\S+)*)", re.I)
_TRAILER = re.compile(r"^(projection|notes)\b.*", re.I | re.M | re.S)


def read_esri_ascii(path: Path) -> xr.DataArray:
    """Read a grid, with NaN for its nodata value."""
    with open_image(path, "AAIGrid", DATATYPE="Float64") as image:
        check_fits(image.shape)
        head, text = _HEADER.split(path.read_text("latin-1"), maxsplit=1)[1:]
        header, text = _checked_header(path, head), _TRAILER.sub("", text)
        lines = [len(line.split()) for line in text.splitlines() if line.strip()]
        if sum(lines) != image.height * image.width:
            raise ValueError(
                f"{path} has {sum(lines):,} cells, but its header promises "
                f"{image.height:,} rows of {image.width:,}."
            )
        if image.width != image.height > 1 and set(lines) == {image.height}:
            raise ValueError(
                f"{path} has rows of {image.height:,} cells. Are ncols and nrows swapped?"
            )
        try:
            values = _numbers(text).reshape(image.shape)
        except CellError as error:
            row, column = divmod(error.position, image.width)
            raise ValueError(f"{path}, grid row {row + 1}, column {column + 1}: {error}") from error
        return placed(blanked(values, [header.get("nodata_value", _DEFAULT_NODATA)]), image)


def _numbers(text: str) -> Floats:
    """Parse numbers between spaces. The format has no grouped digits."""
    return parse_numbers(pd.Series(text.split(), dtype=str), "," if "," in text else ".")


def _checked_header(path: Path, text: str) -> dict[str, float]:
    """Refuse the headers that GDAL would read as another place, without a word."""
    words, header = text.lower().split(), {}
    for key, word in zip(words[::2], words[1::2], strict=True):
        try:
            header[key] = value = float(_numbers(word)[0])
        except CellError as error:
            raise ValueError(f"{path}, {key}: {error}") from error
        least = 0 if key in ("cellsize", "dx", "dy") else -np.inf
        if key != "nodata_value" and not least < value < np.inf:
            raise ValueError(f"{path}: {key} cannot be {word}.")
    if not any({f"xll{at}", f"yll{at}"} <= header.keys() for at in ("corner", "center")):
        raise ValueError(f"{path} needs xllcorner and yllcorner, or xllcenter and yllcenter.")
    return header


def esri_ascii_paths(raster: xr.DataArray, names: list[str], path: Path) -> list[Path]:
    """Name one file for each variable and layer. A lone layer's mean takes `path` itself."""
    count = len(layer_labels(raster))
    numbers = [f"_{n:0{len(str(count))}}" for n in range(1, count + 1)] if count > 1 else [""]
    endings = ["" if name == "mean" else f"_{name}" for name in names]
    return [path.with_stem(path.stem + number + end) for end in endings for number in numbers]


def write_esri_ascii(layers: xr.Dataset, path: Path) -> None:
    """Write a grid, and its ``.prj`` file if there is a CRS, for each variable and layer."""
    paths = iter(esri_ascii_paths(layers["mean"], [str(name) for name in layers], path))
    for layer in layers.data_vars.values():
        stack, transform, crs = as_image(layer)
        # The format knows only north-up grids, placed by their south-west corner.
        stack = stack[:, :: -1 if transform.e > 0 else 1, :: -1 if transform.a < 0 else 1]
        _, rows, columns = stack.shape
        width, height = abs(transform.a), abs(transform.e)
        square = np.isclose(width, height, rtol=1e-9, atol=0)
        header = {
            "ncols": columns,
            "nrows": rows,
            "xllcorner": transform.c + min(0, transform.a * columns),
            "yllcorner": transform.f + min(0, transform.e * rows),
            **({"cellsize": width} if square else {"dx": width, "dy": height}),
            "NODATA_value": (nodata := _free_nodata(stack)),
        }
        lines = "\n".join(f"{key} {value}" for key, value in header.items())
        for values, target in zip(stack, paths, strict=False):
            np.savetxt(target, np.nan_to_num(values, nan=nodata), "%s", header=lines, comments="")
            if crs is not None:
                target.with_suffix(".prj").write_text(crs.to_wkt("WKT1_ESRI"), "utf-8")


def _free_nodata(values: Floats) -> float:
    """Return the usual nodata value, or more nines if the values come near it."""
    lowest = np.nanmin(values, initial=-1.0)
    return min(_DEFAULT_NODATA, float(1 - 10 ** np.ceil(np.log10(-2 * lowest))))
