"""``marfield denoise``."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from marfield.cli import options
from marfield.cli.groups import with_groups
from marfield.cli.messages import abridged, say, wrote
from marfield.files.paths import check_writable, write_together
from marfield.files.suffixes import RASTER_FORMATS, RASTERS, has_suffix

if TYPE_CHECKING:
    from marfield.estimators.denoise import Denoised
    from marfield.files.table import Table

_Clean = Callable[..., "Denoised"]
_MAPS = {"mean": "estimate without noise", "std": "standard deviation of the estimate's error"}


@with_groups
def denoise(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A photograph, a raster, or a table with a signal.")
    ],
    output: Annotated[
        Path | None,
        options.output("A file of the input's kind. Left out, a table is printed as CSV."),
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
    sheet: options.Sheet = None,
    workers: options.Workers = None,
    quiet: options.Quiet = False,
    *,
    reading: options.Reading,
) -> None:
    """Remove white noise from an image or a signal, with a hidden Markov tree of wavelets.

    A photograph gives a photograph. A raster or a table gives mean and std. A table's rows are
    taken as evenly spaced, in their order.
    """
    from marfield.estimators.denoise import denoise as denoise_array
    from marfield.files.photographs import PHOTOGRAPH_SUFFIXES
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
    gaps = tuple(reading.nodata or ())
    if not has_suffix(source, (*PHOTOGRAPH_SUFFIXES, *RASTERS)):
        lines = _signal(read_table(source, reading.dialect(sheet=sheet)), variable, output, clean)
    elif output is None:
        raise ValueError("An image needs an output file: give -o FILE.")
    elif has_suffix(source, RASTERS):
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
    from marfield.files.photographs import read_photograph, write_photograph

    photograph = read_photograph(source)
    photograph.check_output(output)
    check_writable([output], [source])
    result = clean(photograph.values, channel_axis=-1)
    files = write_together({output: partial(write_photograph, result.mean, photograph)})
    return [_noise_text(result), *wrote(files)]


def _raster(
    source: Path, variable: str | None, gaps: tuple[float, ...], output: Path, clean: _Clean
) -> list[str]:
    import numpy as np
    import xarray as xr

    from marfield.files import rasters
    from marfield.kriging.labels import layer_labels
    from marfield.kriging.layers import Layers

    if not has_suffix(output, RASTERS):
        raise ValueError(f"A raster is written as {RASTER_FORMATS}; got {output}.")
    raster = rasters.read_measured(source, variable, gaps)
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
    files = write_together({output: partial(rasters.write_raster, xr.Dataset(maps))})
    return [*abridged(lines), *wrote(files)]


def _signal(table: "Table", name: str | None, output: Path | None, clean: _Clean) -> list[str]:
    import numpy as np

    from marfield.files.tables import check_table_output, save_table
    from marfield.kriging.axis_names import axis_role

    # Of two columns, the time is the one that is called so, or else the first.
    times = [column for column, each in enumerate(table.names) if axis_role(each) == "time"]
    column = table.value_column(name, times or [0] * (len(table.names) == 2))
    values, steps = table.measurements(column), np.diff(table.cells.index)
    if len(table.names) == 1 and steps.size:
        reason = "an empty row follows. If that is a gap, write NA there, or else delete it."
        table.refuse(steps > steps.min(), reason, None)
    if output is not None:
        check_table_output(output, values.size)
        check_writable([output], [table.path])

    result, frame = clean(values), table.cells.copy()
    frame[column] = values
    frame.columns = [
        f"column_{each}" if each in _MAPS or not table.has_header else each for each in table.names
    ]
    files = save_table(frame.assign(mean=result.mean, std=result.std), output)
    signal = f"Signal: {values.size:,} rows of {frame.columns[column]}."
    return [signal, _noise_text(result), *wrote(files)]
