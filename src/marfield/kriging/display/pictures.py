"""Pictures of results. Each function draws into a figure that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from marfield._core.arrays import Floats
from marfield.domain.grid import Grid
from marfield.kriging.display.scene import Scene

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from marfield.kriging.checks.validation import Validation
    from marfield.kriging.checks.variogram import Variogram
    from marfield.kriging.estimate import Estimate

Drawing = Callable[["Figure"], None]

# Dollar signs in a user's names stay as they are.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
_GAP_COLOR = "0.85"
_MOST_DOTS = 100_000  # More would only hide one another.


@dataclass(frozen=True)
class Panel:
    """A map of values: on a grid, or at points of shape (n, 2)."""

    title: str
    where: Grid | Floats
    values: Floats


def save(draw: Drawing, target: Path | IO[bytes], dpi: int = 130) -> None:
    """Draw a figure that no window shows, and save it: to a stream as PNG."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        draw(figure := Figure())
        figure.savefig(
            target, format=None if isinstance(target, Path) else "png", dpi=dpi, bbox_inches="tight"
        )


def with_pyplot(draw: Drawing) -> "Figure":
    """Draw a figure that ``plt.show()`` or a notebook shows."""
    from matplotlib import pyplot

    with pyplot.rc_context(_STYLE):
        figure = pyplot.figure()
        try:
            draw(figure)
        except ValueError:
            pyplot.close(figure)
            raise
    return figure


def scene_of(estimate: "Estimate", layer: int | None = None) -> Scene:
    if estimate.layout is None:
        raise ValueError("This result does not know where its targets lie, so it cannot be drawn.")
    return estimate.layout.scene(layer)


def estimate_figure(figure: "Figure", estimate: "Estimate", layer: int | None = None) -> None:
    """Draw the data, the estimate and its error bars."""
    scene = scene_of(estimate, layer)
    mean, targets = scene.pick(estimate.mean), scene.targets
    if len(scene.axis_names) == 1:
        lower, upper = map(scene.pick, estimate.interval())
        _series(figure, scene, mean, lower, upper)
        return
    data_at = scene.data_at
    if scene.geographic and not isinstance(data_at, Grid):
        # Turn the data's longitudes to those of the targets.
        longitudes = _axes(targets)[0]
        west = (longitudes.min() + longitudes.max()) / 2 - 180
        data_at = np.column_stack([(data_at[:, 0] - west) % 360 + west, data_at[:, 1]])
    maps(
        figure,
        [Panel("Data", data_at, scene.data), Panel("Estimate", targets, mean)],
        Panel("Standard deviation", targets, scene.pick(estimate.std)),
        scene.axis_names,
        title=scene.title,
        units=scene.units,
        geographic=scene.geographic,
    )


def extras_figure(figure: "Figure", scene: Scene, extras: dict[str, Any], unitless: bool) -> None:
    """Draw further maps of a result, such as quantiles or samples, on one scale."""
    if len(scene.axis_names) == 1:
        axes, time = _wide_axes(figure, scene), _axes(scene.targets)[0]
        order = np.argsort(time)
        for name, values in extras.items():
            axes.plot(time[order], scene.pick(values)[order], linewidth=1, label=name)
        axes.set_ylabel("" if unitless else scene.units)
        figure.legend(loc="outside right upper")
        return
    panels = [Panel(name, scene.targets, scene.pick(values)) for name, values in extras.items()]
    maps(
        figure,
        panels,
        None,
        scene.axis_names,
        title=scene.title,
        units="probability" if unitless else scene.units,
        geographic=scene.geographic,
        limits=(0, 1) if unitless else None,
    )


def maps(
    figure: "Figure",
    fields: Sequence[Panel],
    error: Panel | None,
    axis_names: Sequence[str],
    *,
    title: str,
    units: str,
    geographic: bool,
    limits: tuple[float, float] | None = None,
) -> None:
    """Draw fields side by side on one colour scale, then their error on another."""
    panels = [*fields, error] if error else fields
    x, y = map(np.concatenate, zip(*(_axes(panel.where) for panel in panels), strict=True))
    # A degree of longitude is shorter than one of latitude, but a world map is left as it is.
    stretch = 1 / max(np.cos(np.radians((y.min() + y.max()) / 2)), 0.3) if geographic else 1.0
    shape = stretch * np.ptp(y) / np.ptp(x) if np.ptp(x) else np.inf
    figure.set_size_inches(4.2 * len(panels), 3.8 * np.clip(shape, 0.4, 1.4) + 2)
    figure.set_layout_engine("compressed")
    figure.suptitle(title, fontweight="bold")
    row = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    everything = np.concatenate([panel.values.ravel() for panel in fields])
    low, high = limits or np.nanpercentile(everything, [0.5, 99.5])
    shared = [_draw_map(a, p, "viridis", low, high) for a, p in zip(row, fields, strict=False)]
    for axes in row:
        axes.set(xlabel=axis_names[0], aspect=stretch if 0.1 < shape < 10 else "auto")
        axes.locator_params(nbins=5)
    row[0].set_ylabel(axis_names[1])
    bar: Any = {"location": "bottom", "label": units}
    figure.colorbar(shared[-1], ax=row[: len(fields)], aspect=22 * len(fields), **bar)
    if error:
        own = _draw_map(row[-1], error, "magma", 0, np.nanpercentile(error.values, 99.9) or 1)
        figure.colorbar(own, ax=row[-1], aspect=22, **bar)


def variogram_figure(figure: "Figure", variogram: "Variogram") -> None:
    names = list(dict.fromkeys(variogram.direction.tolist()))
    columns = min(len(names), 5)
    rows = -(-len(names) // columns)
    figure.set_size_inches(max(3.1 * columns, 5.5), 3.2 * rows + 0.3)
    figure.set_layout_engine("constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, name in zip(grid.flat, names, strict=False):
        own = variogram.direction == name
        lag, area = variogram.lag[own], 8 + 40 * variogram.pairs[own] / variogram.pairs[own].max()
        axes.scatter(lag, variogram.empirical[own], area, color="0.2", label="Data", zorder=3)
        axes.plot(lag, variogram.fitted[own], label="Model")
        titles = {"all": "All directions", "time": "Along time", "z": "Along the third axis"}
        axes.set(title=titles.get(name, f"{name}\N{DEGREE SIGN}"), xlabel="Lag")
        axes.set_xlim(left=0)
        axes.locator_params(nbins=5)
    for axes in grid.flat[len(names) :]:
        axes.set_visible(False)
    top = 1.08 * max(variogram.empirical.max(), variogram.fitted.max())
    grid[0, 0].set(ylabel="Semivariance", ylim=(0, top or 1))
    grid[0, 0].legend(loc="lower right")


def validation_figure(figure: "Figure", validation: "Validation") -> None:
    figure.set_size_inches(12, 3.8)
    figure.set_layout_engine("constrained")
    figure.suptitle(repr(validation), fontweight="bold")
    against, spread, coverage = figure.subplots(1, 3)
    observed, mean, z = (np.ravel(x) for x in (validation.observed, validation.mean, validation.z))
    shown = _thinned(np.flatnonzero(np.isfinite(mean)))
    size = np.clip(5000 / shown.size, 0.3, 14)
    against.scatter(mean[shown], observed[shown], size, linewidths=0, alpha=0.7, rasterized=True)
    against.axline((mean[shown[0]],) * 2, slope=1, color="0.2", linewidth=1)
    against.set(xlabel="Predicted", ylabel="Observed")
    if not (z := z[np.isfinite(z)]).size:
        return
    edges = np.linspace(-5, 5, 21 if z.size < 1000 else 61)
    spread.hist(z.clip(-5, 5), edges, density=True, alpha=0.7)
    fine = np.linspace(-5, 5, 200)
    spread.plot(fine, np.exp(-(fine**2) / 2) / np.sqrt(2 * np.pi), color="0.2", linewidth=1)
    spread.set(xlabel="Error in standard deviations", ylabel="Density")
    nominal = np.linspace(0, 1, 101)
    inside = np.searchsorted(np.sort(np.abs(z)), special.ndtri(0.5 + nominal / 2)) / z.size
    coverage.plot(nominal, inside)
    coverage.plot([0, 1], [0, 1], color="0.2", linewidth=1)
    coverage.set(xlabel="Probability of the interval", ylabel="Share of data inside")


def _series(figure: "Figure", scene: Scene, *estimate: Floats) -> None:
    time = _axes(scene.targets)[0]
    order = np.argsort(time)
    time, mean, lower, upper = (_thinned(column[order]) for column in (time, *estimate))
    axes = _wide_axes(figure, scene)
    band: Any = {"alpha": 0.3, "linewidth": 0, "label": "95 % interval", "rasterized": True}
    axes.fill_between(time, lower, upper, **band)
    data = _thinned(_axes(scene.data_at)[0]), _thinned(scene.data)
    axes.plot(*data, ".", color="0.2", markersize=2, label="Data", rasterized=True)
    axes.plot(time, mean, linewidth=1, label="Estimate")
    figure.legend(loc="outside right upper")


def _wide_axes(figure: "Figure", scene: Scene) -> Any:
    figure.set_size_inches(11, 4)
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.set(xlabel=scene.axis_names[0], ylabel=scene.units, title=scene.title)
    return axes


def _thinned(rows: NDArray[Any]) -> NDArray[Any]:
    if len(rows) <= _MOST_DOTS:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), _MOST_DOTS, replace=False))]


def _axes(where: Grid | NDArray[Any]) -> list[NDArray[Any]]:
    return [where.axes[axis] for axis in where.order] if isinstance(where, Grid) else list(where.T)


def _draw_map(axes: Any, panel: Panel, colors: str, low: float, high: float) -> Any:
    axes.set(title=panel.title, facecolor=_GAP_COLOR)
    style = {"cmap": colors, "vmin": low, "vmax": high, "rasterized": True}
    if isinstance(panel.where, Grid):
        rows_first = panel.values.transpose(panel.where.order[::-1])
        return axes.pcolormesh(*_axes(panel.where), rows_first, shading="nearest", **style)
    panel = replace(panel, where=_thinned(panel.where), values=_thinned(panel.values))
    size = np.clip(25_000 / max(panel.values.size, 1), 1, 30)
    return axes.scatter(*_axes(panel.where), c=panel.values, s=size, linewidths=0, **style)
