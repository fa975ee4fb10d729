"""``marfield krige``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marfield.cli import options
from marfield.cli.groups import with_groups
from marfield.cli.messages import counted, model_lines, progress_bar, say


@with_groups
def krige(
    source: Annotated[
        Path,
        Argument(metavar="DATA", help="A table: CSV, TSV, whitespace, GeoEAS, Excel or Parquet."),
    ],
    value: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column to estimate: its name, or its number from 1."),
    ] = None,
    output: Annotated[
        Path | None,
        options.output("A raster, a table, or GeoJSON. Left out, CSV is printed."),
    ] = None,
    at: options.At = None,
    like: options.Like = None,
    spacing: options.Spacing = None,
    block: options.Block = None,
    coords: Annotated[
        str | None,
        Option(metavar="X,Y", help="One to three coordinate columns. Usual names need no telling."),
    ] = None,
    at_coords: options.AtCoords = None,
    geographic: options.Geographic = None,
    crs: Annotated[
        str | None, Option(metavar="CODE", help="The data's reference system, such as EPSG:28992.")
    ] = None,
    at_crs: Annotated[
        str | None, Option(metavar="CODE", help="That of --at or --like, if it is another.")
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Make this column of dates or numbers a further axis."),
    ] = None,
    at_time: Annotated[
        list[str] | None,
        Option(
            metavar="TIME|START/STOP/STEP",
            help="Estimate every target at this time, or at these. May be repeated.",
        ),
    ] = None,
    covariate: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN|RASTER",
            help="Add to the trend a column of both tables, or a raster. May be repeated.",
        ),
    ] = None,
    noise_variance: Annotated[
        str | None, Option(metavar="NUMBER|COLUMN", help="The variance of the measurement noise.")
    ] = None,
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", help="How dates are written, such as %d/%m/%Y.")
    ] = None,
    sheet: options.Sheet = None,
    at_sheet: Annotated[str | None, Option(metavar="NAME", help="The same for --at.")] = None,
    *,
    reading: options.Reading,
    model: options.ModelOptions,
    products: options.Products,
    machine: options.Machine,
) -> None:
    """Estimate a field from scattered points or a series.

    Writes mean, std and predictive_std at the rows or shapes of --at, on the cells of --like, or on
    a grid over the data. Whatever is left out is fitted from the data.
    """
    from contextlib import ExitStack
    from dataclasses import replace

    import numpy as np
    import pandas as pd

    from marfield.cli import inputs
    from marfield.cli.outputs import Outputs
    from marfield.cli.survey import Survey
    from marfield.cli.survey_kriging import column_arguments, rows_as_lines, score_lines
    from marfield.cli.targets import TableTargets
    from marfield.files.suffixes import GEOJSON, has_suffix
    from marfield.files.tables import read_table
    from marfield.kriging.areas.targets import placed_with_areas
    from marfield.kriging.crs import parse_crs
    from marfield.kriging.krige import Kriging
    from marfield.kriging.large.parts import LARGEST_WHOLE

    options.check_targets(at, like, spacing)
    if at_time and time is None:
        raise ValueError("--at-time needs the data's column of times, as --time.")
    choices = model.arguments()
    dialect = reading.dialect(date_format=date_format, sheet=sheet)
    paths = [source, *model.inputs]
    noise = inputs.number_or_name(noise_variance)
    columns = [name for name in covariate or () if not inputs.is_raster_source(name)]
    data_crs, target_crs = parse_crs(crs), parse_crs(at_crs)
    raster = None
    if like is not None:
        from marfield.files.rasters import read_raster
        from marfield.kriging.lookup import first_layer

        like_path, variable = inputs.raster_source(like)
        paths.append(like_path)
        raster = read_raster(like_path, variable, any_variable=True)
        if geographic is None and data_crs is None and first_layer(raster)[1].geographic:
            geographic = True  # Without a CRS of their own, the data share the raster's.
    survey = Survey.of(
        read_table(source, dialect),
        value,
        inputs.names(coords),
        geographic=geographic,
        crs=data_crs,
        other_columns=[*columns, noise] if isinstance(noise, str) else columns,
        time=time,
    )
    at_times = inputs.moments(
        at_time, dates=survey.times is not None and survey.times.dtype.kind == "M"
    )
    rows = None
    if at is not None:
        paths.append(at)
        if has_suffix(at, GEOJSON):
            rows = TableTargets.of_geojson(at, dialect, survey.crs, target_crs)
        else:
            table = read_table(at, replace(dialect, sheet=at_sheet))
            rows = TableTargets.of(table, survey, inputs.names(at_coords), target_crs, at_times)
    choices |= column_arguments(covariate or (), noise, survey, rows, paths)
    data_rows, outputs = survey.frame(), Outputs(output, products, rows.shapes if rows else None)

    with rows_as_lines(survey, rows), ExitStack() as stack:
        data, targets = placed_with_areas(
            data_rows.iloc[:, : len(survey.positions.columns)],
            pd.Series(survey.values, name=survey.labels[-1]),
            rows.at if rows else raster,
            spacing=inputs.numbers(spacing, "--spacing"),
            block=inputs.numbers(block, "--block"),
            times=None if time is None else data_rows.iloc[:, -1],
            at_times=rows.times if rows else at_times,
            crs=data_crs,
            at_crs=target_crs,
            geographic=survey.positions.geographic or geographic,
        )
        outputs.check(paths, len(rows.at) if rows else targets.template, len(data_rows))
        if machine != options.Machine() or survey.values.size > LARGEST_WHOLE:
            from marfield.cli.large_krige import TableRun

            named = value, coords, at_coords, like, spacing, geographic, crs, at_crs, noise
            settings = repr((named, dialect, at_sheet, replace(model, workers=None)))
            run = TableRun(data, targets, choices, outputs, machine)
            result = stack.enter_context(run.result(paths, settings))
        else:
            with progress_bar(products.quiet) as progress:
                result = Kriging.of(data, targets, **choices).result(progress)

        models, estimated = model_lines(result), int(np.isfinite(result.mean).sum())
        notes = [
            survey.summary(),
            f"Estimated at {counted(estimated, 'target')}; "
            f"{estimated - int(result.informed.sum()):,} of them lie too far from data to be "
            "informed by them.",
            *score_lines(result, survey, rows),
        ]
        written = outputs.write(
            result, models, notes, target_rows=rows.frame() if rows else None, data_rows=data_rows
        )
    say(notes[0], *models, *notes[1:], *written, quiet=products.quiet)
