"""``marfield demo``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from marfield.cli import options
from marfield.cli.messages import counted, model_lines, progress_bar, say

if TYPE_CHECKING:
    import xarray as xr

    from marfield._core.arrays import Bools

_CLOUD_COVER = 0.3
_CLOUD_WIDTHS = (2.0, 7.0)  # In cells: the ragged edges, and the bodies.


def demo(
    plot: Annotated[Path, typer.Option(metavar="FILE", help="The picture to write.")] = Path(
        "demo.png"
    ),
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other clouds.")] = 0,
    workers: options.Workers = None,
) -> None:
    """Hide part of a real elevation model, fill it, and score the result."""
    from marfield.files.paths import check_writable, staged
    from marfield.files.suffixes import check_picture_format
    from marfield.kriging.display.pictures import Panel, maps, save
    from marfield.kriging.fill import fill
    from marfield.kriging.georeference import grid_of
    from marfield.kriging.result import Result
    from marfield.kriging.scores import score

    check_picture_format(plot)
    check_writable([plot], [])
    truth = elevation_model()
    hidden = clouds(truth.shape, seed)
    observed = truth.where(~hidden)
    say(
        f"Hiding {counted(int(hidden.sum()), 'cell')} of a {truth.shape[0]} x {truth.shape[1]} "
        "elevation model under clouds. A first run also compiles, which takes up to a minute."
    )
    with progress_bar(quiet=False) as progress:
        result = fill(observed, workers=workers, progress=progress)
    if isinstance(result, Result):
        say(*model_lines(result))
    mean, std, predictive_std = (
        each.to_numpy() for each in (result.mean, result.std, result.predictive_std)
    )
    scores = score(truth.to_numpy()[hidden], mean[hidden], predictive_std[hidden])
    typer.echo(f"Against the hidden truth, in metres: {scores}")

    grid = grid_of(truth, truth.dims)
    fields = {"Observed": observed.to_numpy(), "Filled": mean, "Truth": truth.to_numpy()}
    with staged(plot) as stand_in:
        save(
            lambda figure: maps(
                figure,
                [Panel(title, grid, values) for title, values in fields.items()],
                Panel("Standard deviation", grid, std),
                ("longitude", "latitude"),
                title=f"Elevation at the Jacksboro fault, Tennessee. Hidden cells: {scores}",
                units="m",
                geographic=True,
            ),
            stand_in,
        )
    say(f"Wrote {plot}.")


def elevation_model() -> "xr.DataArray":
    """Load the elevation model among Matplotlib's sample data, in metres."""
    import numpy as np
    import xarray as xr
    from matplotlib.cbook import get_sample_data

    with np.load(get_sample_data("jacksboro_fault_dem.npz", asfileobj=False)) as sample:
        height = sample["elevation"].astype(np.float64)
        rows, columns = (np.arange(size) + 0.5 for size in height.shape)
        north = max(sample["ymin"], sample["ymax"])
        coords = {
            "lat": north - sample["dy"] * rows,
            "lon": sample["xmin"] + sample["dx"] * columns,
        }
    return xr.DataArray(height, coords, ("lat", "lon"))


def clouds(shape: tuple[int, ...], seed: int) -> "Bools":
    """Mark cloud-shaped patches: the peaks of a random field that is smooth at two scales."""
    import numpy as np
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(seed)
    thickness = np.sum(
        [
            width**1.7 * gaussian_filter(rng.standard_normal(shape), width)
            for width in _CLOUD_WIDTHS
        ],
        axis=0,
    )
    return np.asarray(thickness > np.quantile(thickness, 1 - _CLOUD_COVER))
