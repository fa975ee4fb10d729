"""``marfield fill``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from marfield.cli import options
from marfield.cli.groups import with_groups
from marfield.cli.messages import abridged, model_lines, progress_bar, say


@with_groups
def fill(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A NetCDF, GeoTIFF or ESRI ASCII raster.")
    ],
    output: Annotated[
        Path,
        options.output("A .nc, .tif or .asc raster, or a table."),
    ],
    variable: Annotated[
        str | None, Option(metavar="NAME", help="The NetCDF variable, or one GeoTIFF band.")
    ] = None,
    mask: Annotated[
        str | None,
        Option(
            metavar="RASTER",
            help="Exclude the cells where this is not zero: FILE, FILE:VARIABLE, "
            "or another variable of the input.",
        ),
    ] = None,
    invert_mask: Annotated[
        bool, Option("--invert-mask", help="Keep those cells, and exclude the others.")
    ] = False,
    max_distance: Annotated[
        float | None,
        Option(help="Leave gaps farther than this from data: coordinate units, km for lon/lat."),
    ] = None,
    keep_observed: Annotated[
        bool, Option("--keep-observed", help="Keep observed cells as they are, not smoothed.")
    ] = False,
    time: Annotated[
        bool,
        Option("--time", help="Make time a further axis, so that gaps borrow from other steps."),
    ] = False,
    time_dim: Annotated[
        str | None, Option(metavar="NAME", help="The same, for a dimension of another name.")
    ] = None,
    shared_fit: Annotated[
        bool, Option("--shared-fit", help="Fit one model to all bands or time steps.")
    ] = False,
    fill_always_missing: Annotated[
        bool,
        Option(
            "--fill-always-missing",
            help="Also fill cells that a stack of ten or more layers never observes.",
        ),
    ] = False,
    dims: Annotated[
        str | None,
        Option(metavar="A,B", help="The dimensions that one layer spans, if not x and y."),
    ] = None,
    nodata: options.Nodata = None,
    covariate: Annotated[
        list[str] | None,
        Option(metavar="RASTER", help="Add this to the trend, on any grid. May be repeated."),
    ] = None,
    noise_variance: Annotated[
        str | None, Option(metavar="NUMBER|RASTER", help="The variance of the measurement noise.")
    ] = None,
    *,
    model: options.ModelOptions,
    products: options.Products,
    machine: options.Machine,
) -> None:
    """Fill the gaps of a raster, with error bars.

    Writes mean, std and predictive_std. Whatever is left out is fitted from the data.
    """
    from dataclasses import replace

    import xarray as xr

    from marfield.cli.fill_summary import Counts, layer_lines
    from marfield.cli.inputs import names, number_or_name, raster_source
    from marfield.cli.outputs import Outputs
    from marfield.files.rasters import open_raster
    from marfield.files.sentinels import check_sentinels
    from marfield.kriging.fill import fill as fill_raster
    from marfield.kriging.labels import layer_labels
    from marfield.kriging.large.parts import LARGEST_WHOLE
    from marfield.kriging.layers import Layers

    if invert_mask and mask is None:
        raise ValueError("--invert-mask needs a --mask.")
    inputs, choices = [source, *model.inputs], model.arguments()

    outputs, gaps = Outputs(output, products), tuple(nodata or ())
    stored = [open_raster(source, variable, nodata=gaps)]
    in_parts = False
    if machine != options.Machine() or stored[0].labels.size > LARGEST_WHOLE:
        from marfield.cli import large

        large.check_possible(output, stored[0].labels.size)
        lazy = Layers.of(stored[0].lazy(), names(dims), time_dim or time)
        threads = large.threads_in_memory(lazy, outputs, machine, choices, bool(covariate))
        in_parts, choices["workers"] = threads is None, threads or model.workers

    def companion(name: str, codes: tuple[float, ...] = ()) -> xr.DataArray:
        path, its_variable = raster_source(name, source)
        inputs.append(path)
        stored.append(open_raster(path, its_variable, nodata=codes))
        return stored[-1].lazy() if in_parts else stored[-1].loaded()

    raster = stored[0].lazy() if in_parts else stored[0].loaded()
    layers = Layers.of(raster, names(dims), time_dim or time)
    labels = layer_labels(raster, layers.dims)
    excluded = None if mask is None else (companion(mask).fillna(0) != 0) ^ invert_mask
    noise = number_or_name(noise_variance)
    noise_values = companion(noise) if isinstance(noise, str) else noise
    covariates = [companion(name, gaps).rename(name) for name in covariate or ()]
    outputs.check(inputs, raster, 0 if in_parts else int(raster.count()))
    if products.save_model and len(labels) > 1 and not (shared_fit or model.model):
        raise ValueError("--save-model writes one model. Give --shared-fit or --time for a stack.")

    plain: dict[str, Any] = {
        "max_distance": max_distance,
        "keep_observed": keep_observed,
        "shared_fit": shared_fit,
        "fill_always_missing": fill_always_missing,
    }
    rasters = {"covariates": covariates, "noise_variance": noise_values, "mask": excluded}
    arguments: dict[str, Any] = choices | plain | rasters
    if in_parts:
        named = variable, mask, invert_mask, noise, covariate, dims, time, time_dim, nodata
        settings = repr((plain, named, replace(model, workers=None)))
        block = max(each.block_cells for each in stored)
        large.FileRun(layers, arguments, outputs, machine, block, gaps).run(inputs, settings)
        return

    for name, each in zip([source, *(covariate or ())], [raster, *covariates], strict=True):
        check_sentinels(each.to_numpy(), gaps, name)
    with progress_bar(products.quiet) as progress:
        result = fill_raster(
            raster, **arguments, dims=names(dims), time=time_dim or time, progress=progress
        )
    described = [model_lines(x) if x else [] for x in getattr(result, "layers", [result])]
    models = layer_lines(described, labels, shared_fit or model.model is not None)
    maps = raster, result.mean, result.informed
    counts = Counts.of(*(each.to_numpy() for each in maps)).lines()
    written = outputs.write(result, models, counts)
    say(*abridged(models), *counts, *written, quiet=products.quiet)
