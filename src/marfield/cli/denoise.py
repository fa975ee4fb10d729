"""``marfield denoise``."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from marfield.cli import options
from marfield.cli.report import say, warn_of_sentinel

if TYPE_CHECKING:
    from marfield.estimators.denoise import Denoised
    from marfield.files.table import Table

_Clean = Callable[..., "Denoised"]
_MAPS = {"mean": "estimate without noise", "std": "standard deviation of the estimate's error"}
_MOST_LAYERS_LISTED = 24


def denoise(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A photograph, a raster, or a table with a signal.")
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A file of the input's kind. Left out, a table is printed as CSV.",
        ),
    ] = None,
    variable: Annotated[
        str | None,
        Option(
            "--variable",
            "--value",
            metavar="NAME",
            help="The NetCDF variable, one GeoTIFF band, or the table's column.",
        ),
    ] = None,
    noise_variance: Annotated[
        float | None, Option(help="In squared data units. Estimated if left out.")
    ] = None,
    wavelet: Annotated[str, Option(metavar="NAME", help="Such as haar, db4 or sym8.")] = "sym4",
    levels: Annotated[
        int | None, Option(min=1, help="By default up to 7 for a signal and 5 for an image.")
    ] = None,
    states: Annotated[int, Option(min=1, max=64, help="Hidden states per detail.")] = 3,
    shifts: Annotated[int, Option(min=1, help="Shifted transforms to average over.")] = 8,
    nodata: options.Nodata = None,
    separator: Annotated[
        str | None, Option(metavar="CHARACTER", help="The separator of cells, tab or space.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None,
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of text tables.")] = "utf-8",
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet with the signal.")] = None,
    workers: options.Workers = None,
    quiet: options.Quiet = False,
) -> None:
    """Remove white noise from an image or a signal, with a hidden Markov tree of wavelets.

    A photograph gives a photograph. A raster or a table gives mean and std. A table's rows are
    taken as evenly spaced, in their order.
    """
    from functools import partial

    from marfield.estimators.denoise import denoise as denoise_array
    from marfield.files.photographs import PHOTOGRAPH_SUFFIXES
    from marfield.files.rasters import RASTER_SUFFIXES
    from marfield.files.table import Dialect
    from marfield.files.tables import read_table

    clean = partial(
        denoise_array,
        noise_variance=noise_variance,
        wavelet=wavelet,
        levels=levels,
        states=states,
        shifts=shifts,
        workers=workers,
    )
    suffix, gaps = source.suffix.lower(), tuple(nodata or ())
    if suffix not in (*PHOTOGRAPH_SUFFIXES, *RASTER_SUFFIXES):
        dialect = Dialect(
            separator=separator, decimal=decimal, encoding=encoding, sheet=sheet, nodata=gaps
        )
        lines = _signal(read_table(source, dialect), variable, output, clean)
    elif output is None:
        raise ValueError("An image needs an output file: give -o FILE.")
    elif suffix in RASTER_SUFFIXES:
        lines = _raster(source, variable, gaps, output, clean)
    elif variable is not None or gaps:
        raise ValueError("--variable and --nodata are for rasters and tables, not photographs.")
    else:
        lines = _photograph(source, output, clean)
    say(*lines, quiet=quiet)


def _noise_text(result: "Denoised") -> str:
    noise = result.noise_variance
    return f"Noise variance: {noise:.4g} (standard deviation {noise**0.5:.4g})."


def _photograph(source: Path, output: Path, clean: _Clean) -> list[str]:
    from marfield.files.paths import check_writable, staged
    from marfield.files.photographs import read_photograph, write_photograph

    photograph = read_photograph(source)
    photograph.check_output(output)
    check_writable([output], [source])
    result = clean(photograph.values, channel_axis=-1)
    with staged(output) as stand_in:
        write_photograph(result.mean, photograph, stand_in)
    return [_noise_text(result), f"Wrote {output}."]


def _raster(
    source: Path, variable: str | None, gaps: tuple[float, ...], output: Path, clean: _Clean
) -> list[str]:
    import numpy as np
    import xarray as xr

    from marfield.files import rasters
    from marfield.files.paths import check_writable, staged
    from marfield.kriging.labels import layer_labels
    from marfield.kriging.layers import Layers

    if output.suffix.lower() not in rasters.RASTER_SUFFIXES:
        raise ValueError(f"A raster is written as {rasters.RASTER_FORMATS}; got {output}.")
    raster = rasters.read_raster(source, variable, nodata=gaps)
    layers, paths = Layers.of(raster, None), rasters.raster_paths(raster, list(_MAPS), output)
    check_writable(paths, [source])
    pile, lines = layers.pile(raster, "The raster"), []
    found = np.full((2, *pile.shape), np.nan)
    for index, label in enumerate(layer_labels(raster, layers.dims)):
        if not np.isnan(pile[index]).all() or np.isnan(pile).all():
            result = clean(pile[index])
            found[:, index] = result.mean, result.std
            lines.append(f"{label}: {_noise_text(result)}".removeprefix(": "))
    maps = {
        name: layers.like_input(values, name).assign_attrs(long_name=meaning)
        for (name, meaning), values in zip(_MAPS.items(), found, strict=True)
    }
    with staged(output) as stand_in:
        rasters.write_raster(xr.Dataset(maps), stand_in)
    warn_of_sentinel(pile)
    return [*lines[:_MOST_LAYERS_LISTED], f"Wrote {', '.join(map(str, paths[:4]))}."]


def _signal(table: "Table", name: str | None, output: Path | None, clean: _Clean) -> list[str]:
    import numpy as np

    from marfield.files import tables
    from marfield.files.names import listed
    from marfield.files.paths import check_writable, staged
    from marfield.kriging.axis_names import axis_role

    # Of two columns, the time is the one that is called so, or else the first.
    free = [each for each in table.names if axis_role(each) != "time"]
    if name is None and (not free or (len(free) > 1 and len(table.names) > 2)):
        raise ValueError(f"Name the signal's column with --value, from: {listed(table.names)}.")
    column = table.names.index(free[-1]) if name is None else table.column(name)
    values = table.numbers(column)
    table.refuse(np.isinf(values), "the value is infinite.", column)
    if output is not None:
        if not tables.is_table_output(output):
            raise ValueError(f"A signal is written as {tables.TABLE_FORMATS}; got {output}.")
        tables.check_table_output(output, values.size)
        check_writable([output], [table.path])

    result, frame = clean(values), table.cells.copy()
    frame[column] = values
    frame.columns = [
        f"column_{each}" if each in _MAPS or not table.has_header else each for each in table.names
    ]
    frame = frame.assign(mean=result.mean, std=result.std)
    warn_of_sentinel(values)
    lines = [f"Signal: {values.size:,} rows of {frame.columns[column]}.", _noise_text(result)]
    if output is None:
        tables.write_table(frame, None)
        return lines
    with staged(output) as stand_in:
        tables.write_table(frame, stand_in)
    return [*lines, f"Wrote {output}."]
