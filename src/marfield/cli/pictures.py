"""Pictures of results. Matplotlib loads only when one is drawn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging.layers import Layers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from marfield.cli.survey import Survey
    from marfield.cli.targets import GridTargets, TableTargets

_FORMATS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_GAP_COLOR = "0.85"


@dataclass(frozen=True)
class Panel:
    """A map of values: on a grid, or at points of shape (n, 2)."""

    title: str
    where: Grid | Floats
    values: Floats


def check_picture_format(path: Path) -> None:
    """Refuse a suffix that names no picture format."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"Cannot draw {path}: its suffix must be one of {', '.join(_FORMATS)}.")


def save(draw: Callable[[], "Figure"], path: Path) -> None:
    """Draw a figure and save it. Dollar signs in a user's names stay as they are."""
    import matplotlib

    settings: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with matplotlib.rc_context(settings):
        draw().savefig(path, dpi=130, bbox_inches="tight")


def filled_layer(layers: Layers, filled: xr.Dataset, labels: list[str]) -> "Figure":
    """Draw the first layer that has data: as observed, as filled, and its error bars."""
    observed, mean, std = (
        layers.pile(array, "A map") for array in (layers.raster, filled["mean"], filled["std"])
    )
    index = int(np.argmax(np.isfinite(mean).reshape(len(mean), -1).any(axis=1)))
    raster, grid = layers.raster, layers.grid
    units = str(raster.attrs.get("units", ""))
    title = f"{raster.attrs.get('long_name') or raster.name or ''} {labels[index]}".strip()
    names = [str(layers.dims[axis]) for axis in grid.order]
    if len(grid.shape) == 1:
        time = grid.axes[0]
        return series((time, observed[index]), (time, mean[index], std[index]), names[0], title)
    return maps(
        [Panel("Observed", grid, observed[index]), Panel("Filled", grid, mean[index])],
        Panel("Standard deviation", grid, std[index]),
        names,
        title=title,
        units=units,
        geographic=grid.geographic,
    )


def kriged(
    survey: "Survey", targets: "TableTargets | GridTargets", estimates: Mapping[str, Floats]
) -> "Figure":
    """Draw the data, the estimate and its error bars."""
    (*names, title), geographic = survey.labels, survey.positions.geographic
    mean, std = estimates["mean"], estimates["std"]
    if len(names) == 1:
        data = survey.coords.ravel(), survey.values
        return series(data, (targets.points().ravel(), mean, std), names[0], title)
    where, places = targets.at, survey.coords.copy()
    if isinstance(where, Grid):
        mean, std = mean.reshape(where.shape), std.reshape(where.shape)
    if geographic:  # Turn the data's longitudes to those of the targets.
        longitudes = _axes(where)[0]
        west = (longitudes.min() + longitudes.max()) / 2 - 180
        places[:, 0] = (places[:, 0] - west) % 360 + west
    return maps(
        [Panel("Data", places, survey.values), Panel("Estimate", where, mean)],
        Panel("Standard deviation", where, std),
        names,
        title=title,
        units="",
        geographic=geographic,
    )


def maps(
    fields: Sequence[Panel],
    error: Panel,
    axis_names: Sequence[str],
    *,
    title: str,
    units: str,
    geographic: bool,
) -> "Figure":
    """Draw fields side by side on one colour scale, then their error on another."""
    from matplotlib.figure import Figure

    x, y = _axes(error.where)
    # A degree of longitude is shorter than one of latitude, but a world map is left as it is.
    stretch = 1 / max(np.cos(np.radians((y.min() + y.max()) / 2)), 0.3) if geographic else 1.0
    shape = stretch * np.ptp(y) / np.ptp(x) if np.ptp(x) else np.inf
    size = 4.2 * (len(fields) + 1), 3.8 * np.clip(shape, 0.4, 1.4) + 2
    figure = Figure(figsize=size, layout="compressed")
    figure.suptitle(title, fontweight="bold")
    row = figure.subplots(1, len(fields) + 1, sharex=True, sharey=True)
    everything = np.concatenate([panel.values.ravel() for panel in fields])
    low, high = np.nanpercentile(everything, [0.5, 99.5])
    shared = [_draw_map(a, p, "viridis", low, high) for a, p in zip(row, fields, strict=False)]
    own = _draw_map(row[-1], error, "magma", 0, np.nanmax(error.values) or 1)
    for axes in row:
        axes.set(xlabel=axis_names[0], aspect=stretch if 0.1 < shape < 10 else "auto")
        axes.locator_params(nbins=5)
    row[0].set_ylabel(axis_names[1])
    figure.colorbar(shared[0], ax=row[:-1], location="bottom", label=units, aspect=22 * len(fields))
    figure.colorbar(own, ax=row[-1], location="bottom", label=units, aspect=22)
    return figure


def series(
    data: tuple[Any, Floats], estimate: tuple[Any, Floats, Floats], axis_name: str, title: str
) -> "Figure":
    """Draw data (time, value) under an estimate (time, mean, std) with its 95 % band."""
    from matplotlib.figure import Figure

    order = np.argsort(estimate[0])
    time, mean, std = (column[order] for column in estimate)
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes = figure.subplots()
    band = mean - 1.96 * std, mean + 1.96 * std
    axes.fill_between(time, *band, alpha=0.3, linewidth=0, label="95 % interval", rasterized=True)
    axes.plot(*data, ".", color="0.2", markersize=2, label="Data", rasterized=True)
    axes.plot(time, mean, linewidth=1, label="Estimate")
    axes.set(xlabel=axis_name, title=title)
    figure.legend(loc="outside right upper")
    return figure


def _axes(where: Grid | Floats) -> tuple[Floats, Floats]:
    x, y = (where.axes[axis] for axis in where.order) if isinstance(where, Grid) else where.T
    return x, y


def _draw_map(axes: Any, panel: Panel, colors: str, low: float, high: float) -> Any:
    axes.set(title=panel.title, facecolor=_GAP_COLOR)
    style = {"cmap": colors, "vmin": low, "vmax": high, "rasterized": True}
    if isinstance(panel.where, Grid):
        rows_first = panel.values.transpose(panel.where.order[::-1])
        return axes.pcolormesh(*_axes(panel.where), rows_first, shading="nearest", **style)
    size = np.clip(25_000 / panel.values.size, 0.5, 30)
    return axes.scatter(*_axes(panel.where), c=panel.values, s=size, linewidths=0, **style)
