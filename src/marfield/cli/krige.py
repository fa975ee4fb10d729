"""``marfield krige``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marfield.cli import options
from marfield.cli.report import counted, model_lines, progress_bar, say, warn_of_sentinel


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
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A table, or for a grid a .nc, .tif or .asc raster. Left out, CSV is printed.",
        ),
    ] = None,
    at: Annotated[Path | None, Option(metavar="TABLE", help="Estimate at these rows.")] = None,
    like: Annotated[
        str | None,
        Option(metavar="RASTER", help="Estimate on the cells of FILE or FILE:VARIABLE."),
    ] = None,
    spacing: Annotated[
        str | None,
        Option(
            metavar="STEP[,STEP]",
            help="Estimate on a grid with this step: coordinate units, degrees or days.",
        ),
    ] = None,
    plot: options.Plot = None,
    coords: Annotated[
        str | None,
        Option(metavar="X,Y", help="One to three coordinate columns. Usual names need no telling."),
    ] = None,
    at_coords: Annotated[
        str | None, Option(metavar="X,Y", help="The same for --at, if they differ.")
    ] = None,
    geographic: Annotated[
        bool | None,
        Option(
            "--geographic/--planar",
            help="Whether coordinates are longitude and latitude. Their names decide if left out.",
        ),
    ] = None,
    crs: Annotated[
        str | None, Option(metavar="CODE", help="The data's reference system, such as EPSG:28992.")
    ] = None,
    covariate: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN|RASTER",
            help="Add to the trend a column of both tables, or a raster. May be repeated.",
        ),
    ] = None,
    covariance: options.Covariance = None,
    family: options.Family = None,
    noise_variance: Annotated[
        str | None, Option(metavar="NUMBER|COLUMN", help="The variance of the measurement noise.")
    ] = None,
    trend: options.Trend = None,
    nodata: options.Nodata = None,
    separator: Annotated[
        str | None, Option(metavar="CHARACTER", help="The separator of cells, tab or space.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None,
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", help="How dates are written, such as %d/%m/%Y.")
    ] = None,
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of text tables.")] = "utf-8",
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet that holds DATA.")] = None,
    at_sheet: Annotated[str | None, Option(metavar="NAME", help="The same for --at.")] = None,
    tolerance: options.Tolerance = 0.05,
    workers: options.Workers = None,
    quiet: options.Quiet = False,
) -> None:
    """Estimate a field from scattered points or a series.

    Writes mean, std and predictive_std at the rows of --at, on the cells of --like, or on a grid
    over the data. Whatever is left out is fitted from the data.
    """
    from dataclasses import replace

    from marfield.cli import inputs, pictures
    from marfield.cli.covariates import covariate as read_covariate
    from marfield.cli.estimate import estimate, validation_lines
    from marfield.cli.model_text import model_arguments
    from marfield.cli.outputs import Outputs
    from marfield.cli.survey import Survey
    from marfield.cli.targets import GridTargets, TableTargets, first_layer
    from marfield.files.rasters import read_raster
    from marfield.files.table import Dialect
    from marfield.files.tables import read_table

    if sum(option is not None for option in (at, like, spacing)) > 1:
        raise ValueError("Give only one of --at, --like and --spacing.")
    model = model_arguments(covariance, family, trend)
    dialect = Dialect(
        separator=separator,
        decimal=decimal,
        date_format=date_format,
        encoding=encoding,
        sheet=sheet,
        nodata=tuple(nodata or ()),
    )
    paths = [source]
    noise = inputs.number_or_name(noise_variance)
    columns = [name for name in covariate or () if not inputs.is_raster_source(name)]
    data_crs = inputs.parse_crs(crs)
    if like is not None:
        like_path, variable = inputs.raster_source(like)
        paths.append(like_path)
        layer, grid = first_layer(read_raster(like_path, variable, any_variable=True))
        if geographic is None and data_crs is None and grid.geographic:
            geographic = True  # Without a CRS of their own, the data share the raster's.
    survey = Survey.of(
        read_table(source, dialect),
        value,
        inputs.names(coords),
        geographic=geographic,
        crs=data_crs,
        other_columns=[*columns, noise] if isinstance(noise, str) else columns,
    )
    targets: TableTargets | GridTargets
    if at is not None:
        paths.append(at)
        table = read_table(at, replace(dialect, sheet=at_sheet))
        targets = TableTargets.of(table, survey, inputs.names(at_coords))
    elif like is not None:
        targets = GridTargets.like(layer, grid, survey)
    else:
        targets = GridTargets.covering(survey, inputs.numbers(spacing, "--spacing"))
    covariates = [read_covariate(name, survey, targets, paths) for name in covariate or ()]
    if plot and len(survey.positions.columns) == 3:
        raise ValueError("--plot draws series and maps, not volumes.")
    outputs = Outputs(output, plot)
    outputs.check(paths, targets.raster if isinstance(targets, GridTargets) else len(targets.at))

    with progress_bar(quiet) as progress:
        result, maps = estimate(
            survey,
            targets,
            covariates,
            noise,
            **model,
            tolerance=tolerance,
            workers=workers,
            progress=progress,
        )
    models = model_lines(result)
    written = outputs.write(
        targets.labelled(maps), models, lambda: pictures.kriged(survey, targets, maps)
    )
    warn_of_sentinel(survey.values)
    say(
        survey.summary(),
        *models,
        f"Estimated at {counted(result.informed.size, 'target')}; "
        f"{(~result.informed).sum():,} of them lie too far from data to be informed by them.",
        *validation_lines(survey, targets, maps),
        *written,
        quiet=quiet,
    )
