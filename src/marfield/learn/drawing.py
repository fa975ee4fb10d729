"""Drawings of learned graphs. Matplotlib loads only when one is made."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield.learn.shapes import depths, upward

_MOST_LABELS = 300
_LABEL_LETTERS = 24


class Layout(NamedTuple):
    """The nodes' places in polar coordinates."""

    angle: Floats
    radius: Floats


def radial(parent: Ints) -> Layout:
    """Put the leaves on a circle, and every other node amid its own leaves, further in."""
    order = upward(parent)
    leaves = order[~np.isin(order, parent)]
    low, high = np.full(parent.size + 1, np.inf), np.full(parent.size + 1, -np.inf)
    low[leaves] = high[leaves] = 2 * np.pi * np.arange(leaves.size) / leaves.size
    height = np.zeros(parent.size + 1)
    for node in order:
        above = parent[node]
        low[above], high[above] = min(low[above], low[node]), max(high[above], high[node])
        height[above] = max(height[above], height[node] + 1)
    depth = depths(parent)
    return Layout((low + high)[:-1] / 2, depth / (depth + height[:-1]))


def ring(parent: Ints) -> Layout:
    """Put all nodes on a circle, with neighbours in this tree close together."""
    return Layout(2 * np.pi * np.argsort(upward(parent)) / parent.size, np.ones(parent.size))


def draw(
    layout: Layout, labels: Sequence[object], first: Ints, second: Ints, weights: Floats, axes: Any
) -> Any:
    """Draw the labelled nodes solid and the rest hollow. Negative edges are red."""
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    size = len(labels)
    if axes is None or isinstance(axes, Figure):
        figure, side = axes or Figure(), float(np.clip(4 + size / 16, 5, 16))
        figure.set_size_inches(side, side)
        axes = figure.add_axes((0, 0, 1, 1))
    places = layout.radius[:, None] * np.stack([np.cos(layout.angle), np.sin(layout.angle)], axis=1)
    start, end = places[first, None], places[second, None]
    # An edge between nodes of one ring bends inward, or it would hide among its neighbours.
    level = np.isclose(layout.radius[first], layout.radius[second])
    middle = (start + end) / 2 * np.where(level, 0.8, 1.0)[:, None, None]
    along = np.linspace(0, 1, 12)[:, None]
    curves = (1 - along) ** 2 * start + 2 * along * (1 - along) * middle + along**2 * end
    strength = np.abs(weights) / max(np.abs(weights).max(initial=0), 1e-300)
    colors = np.where(weights < 0, "tab:red", "tab:blue").tolist()
    axes.add_collection(
        LineCollection(list(curves), linewidths=0.3 + 2.2 * strength, colors=colors, alpha=0.6)
    )
    dot = float(np.clip(2000 / size, 2, 24))
    axes.scatter(*places[:size].T, s=dot, color="0.15", zorder=3)
    axes.scatter(*places[size:].T, s=dot, color="white", edgecolors="0.15", zorder=3)
    for label, place, angle in zip(labels if size <= _MOST_LABELS else (), places, layout.angle):  # noqa: B905
        text, flipped = str(label), np.cos(angle) < 0
        axes.text(
            *(place + 0.025 * np.array([np.cos(angle), np.sin(angle)])),
            text if len(text) <= _LABEL_LETTERS else text[: _LABEL_LETTERS - 1] + "…",
            rotation=np.degrees(angle) - 180 * flipped,
            rotation_mode="anchor",
            ha="right" if flipped else "left",
            va="center",
            fontsize=8,
            parse_math=False,
            usetex=False,
        )
    axes.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    axes.set_axis_off()
    return axes.figure
