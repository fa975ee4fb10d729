"""``marfield fill``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from marfield.cli import options
from marfield.cli.groups import with_groups
from marfield.cli.report import counted, model_lines, progress_bar, say, warn_of_sentinel

if TYPE_CHECKING:
    import xarray as xr

    from marfield.kriging.result import Result
    from marfield.kriging.stack import StackResult

_MOST_LAYERS_LISTED = 24


@with_groups
def fill(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A NetCDF, GeoTIFF or ESRI ASCII raster.")
    ],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="A .nc, .tif or .asc raster, or a table."),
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
) -> None:
    """Fill the gaps of a raster, with error bars.

    Writes mean, std and predictive_std. Whatever is left out is fitted from the data.
    """
    import xarray as xr

    from marfield.cli.inputs import names, number_or_name, raster_source
    from marfield.cli.outputs import Outputs
    from marfield.files.rasters import read_raster
    from marfield.kriging.fill import fill as fill_raster
    from marfield.kriging.labels import layer_labels
    from marfield.kriging.layers import Layers

    if invert_mask and mask is None:
        raise ValueError("--invert-mask needs a --mask.")
    inputs, choices = [source, *model.inputs], model.arguments()

    def companion(name: str) -> xr.DataArray:
        path, its_variable = raster_source(name, source)
        inputs.append(path)
        return read_raster(path, its_variable)

    raster = read_raster(source, variable, nodata=tuple(nodata or ()))
    layers = Layers.of(raster, names(dims), time_dim or time)
    labels = layer_labels(raster, layers.dims)
    excluded = None if mask is None else (companion(mask).fillna(0) != 0) ^ invert_mask
    noise = number_or_name(noise_variance)
    noise_values = companion(noise) if isinstance(noise, str) else noise
    covariates = [companion(name).rename(name) for name in covariate or ()]
    outputs = Outputs(output, products)
    outputs.check(inputs, raster, int(raster.count()))
    if products.save_model and len(labels) > 1 and not (shared_fit or model.model):
        raise ValueError("--save-model writes one model. Give --shared-fit or --time for a stack.")

    with progress_bar(products.quiet) as progress:
        result = fill_raster(
            raster,
            **choices,
            covariates=covariates,
            noise_variance=noise_values,
            mask=excluded,
            max_distance=max_distance,
            keep_observed=keep_observed,
            dims=names(dims),
            time=time_dim or time,
            shared_fit=shared_fit,
            fill_always_missing=fill_always_missing,
            progress=progress,
        )

    models = _model_lines(result, labels, shared_fit or model.model is not None)
    counts = _count_lines(raster, result)
    written = outputs.write(result, models, counts)
    warn_of_sentinel(raster.to_numpy())
    if (unlisted := len(models) - _MOST_LAYERS_LISTED) > 0:
        models[_MOST_LAYERS_LISTED:] = [f"And {counted(unlisted, 'more layer')}."]
    say(*models, *counts, *written, quiet=products.quiet)


def _model_lines(result: "Result | StackResult", labels: list[str], shared: bool) -> list[str]:
    from marfield.kriging.stack import StackResult

    if not isinstance(result, StackResult):
        return model_lines(result)
    if shared:
        return model_lines(next(layer for layer in result.layers if layer))
    return [
        f"{label}: {'. '.join(model_lines(layer)) if layer else 'no data, left empty.'}"
        for label, layer in zip(labels, result.layers, strict=True)
    ]


def _count_lines(raster: "xr.DataArray", result: "Result | StackResult") -> list[str]:
    import numpy as np

    gaps, estimated = np.isnan(raster.to_numpy()), ~np.isnan(np.asarray(result.mean))
    uninformed = gaps & estimated & ~np.asarray(result.informed)
    lines = [
        f"Filled {counted(int((gaps & estimated).sum()), 'cell')}; "
        f"{uninformed.sum():,} of them lie too far from data to be informed by them."
        if gaps.any()
        else "The raster has no gaps to fill."
    ]
    if left := int((gaps & ~estimated).sum()):
        lines.append(
            f"Left {counted(left, 'gap')} empty: masked, without a covariate, beyond "
            "--max-distance, in an empty layer, or missing throughout a long stack."
        )
    if hidden := int((~gaps & ~estimated).sum()):
        lines.append(
            f"Left out {counted(hidden, 'observed cell')}: masked, or without a covariate."
        )
    return lines
