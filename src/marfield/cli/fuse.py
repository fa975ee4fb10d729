"""``marfield fuse``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from marfield.cli import options
from marfield.cli.groups import with_groups
from marfield.cli.messages import counted, model_lines, progress_bar, say


@with_groups
def fuse(
    points: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="Values at points: a table, or GeoJSON points."),
    ] = None,
    raster: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="A fine raster, whose cells are the field itself."),
    ] = None,
    averages: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE",
            help="Averages: over the cells of a coarse raster, over GeoJSON polygons or lines, "
            "or over blocks around the rows of a table.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        options.output("A raster, a table, or GeoJSON. Left out, CSV is printed."),
    ] = None,
    at: options.At = None,
    like: options.Like = None,
    spacing: options.Spacing = None,
    block: options.Block = None,
    at_coords: options.AtCoords = None,
    covariate: Annotated[
        list[str] | None,
        Option(metavar="RASTER", help="Add a raster to the trend. May be repeated."),
    ] = None,
    mask: Annotated[
        str | None,
        Option(
            metavar="RASTER", help="Exclude the cells where this is not zero, from averages too."
        ),
    ] = None,
    geographic: options.Geographic = None,
    crs: Annotated[
        str | None,
        Option(metavar="CODE", help="The reference system of all inputs, such as EPSG:28992."),
    ] = None,
    *,
    reading: options.Reading,
    model: options.ModelOptions,
    products: options.Products,
) -> None:
    """Estimate one field from points, rasters and averages.

    Each kind of SOURCE may be repeated. Write one as FILE[:NAME], where NAME is a column, a
    variable or a property, and add settings after commas:

    \b
      noise=NUMBER|NAME  the noise variance, which is otherwise fitted
      bias               estimate by how much this source reads too high
      crs=CODE           its reference system
      nodata=NUMBER      a value that means missing
      coords=X,Y  block=SIZE[,SIZE]  sheet=NAME    for tables

    Writes mean, std and predictive_std: by default on the finest raster's cells. --transform and
    --local-variance do not apply, since they would change what an average is.
    """
    import numpy as np
    import pandas as pd

    from marfield.cli import inputs
    from marfield.cli.outputs import Outputs
    from marfield.cli.sources import Reader, Request, table_targets
    from marfield.kriging.crs import parse_crs
    from marfield.kriging.fusion.fuse import Fusion

    kinds = {"--raster": raster, "--points": points, "--averages": averages}
    requests = [Request.of(kind, text) for kind, texts in kinds.items() for text in texts or ()]
    if not requests:
        raise ValueError("Give at least one source: --points, --raster or --averages.")
    options.check_targets(at, like, spacing)
    choices = model.arguments()
    reader = Reader(reading.dialect(), parse_crs(crs), geographic, model.inputs)
    sources = reader.sources(requests)
    rows = None if at is None else table_targets(at, inputs.names(at_coords), sources, reader)
    outputs = Outputs(output, products, rows.shapes if rows else None)
    fusion = Fusion.of(
        sources,
        rows.at if rows else reader.raster(like, any_variable=True) if like else None,
        covariates=[reader.covariate(name) for name in covariate or ()],
        mask=None if mask is None else reader.raster(mask),
        spacing=inputs.numbers(spacing, "--spacing"),
        block=inputs.numbers(block, "--block"),
        geographic=True if rows and rows.positions.geographic else geographic,
        crs=reader.crs,
        **choices,
    )
    targets = fusion.assembly.setting.targets
    outputs.check(reader.paths, len(targets.points) if rows else targets.template)
    with progress_bar(products.quiet) as progress:
        result = fusion.result(progress)

    on_sphere = result.space and result.space.geographic
    notes = [f"Source {fit}." for fit in result.sources]
    notes.append(
        f"Estimated at {counted(int(np.isfinite(result.mean).sum()), 'target')}, "
        f"{'in longitude and latitude, with lengths in km' if on_sphere else 'on a plane'}."
    )
    models = [*model_lines(result), *notes[:-1]]
    written = outputs.write(
        result,
        models,
        notes,
        target_rows=rows.frame() if rows else None,
        data_rows=pd.DataFrame(fusion.assembly.point_columns()) if products.residuals else None,
    )
    say(*models, notes[-1], *written, quiet=products.quiet)
