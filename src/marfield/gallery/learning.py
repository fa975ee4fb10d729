"""What the entries on structure learning share: the user's samples, and held-out scores."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marfield.files.numbers import is_missing
from marfield.files.sample_tables import SampleTable
from marfield.files.table import Dialect
from marfield.gallery.page import Page

Learners = dict[str, Callable[..., Any]]

_HELD_OUT = 0.25


def read_samples(page: Page, path: Path) -> pd.DataFrame:
    """Read a table, less its columns of labels or dates. A table of words alone is kept whole."""
    data = SampleTable.read(path, Dialect(nodata=page.nodata))
    text = data.table.cells.astype("string").fillna("")
    numeric = [
        column
        for column in data.used
        if text[column].str.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?").any()
        or is_missing(text[column]).all()
    ]
    if numeric and (labels := [data.table.names[c] for c in data.used if c not in numeric]):
        page.say(f"Left out, as they hold no numbers: {', '.join(labels)}.")
    return SampleTable(data.table, tuple(numeric) or data.used).variables(None)


def compare_held_out(page: Page, samples: Any, learners: Learners) -> dict[str, Any]:
    """Learn from three quarters of the rows, print scores on the rest, and return the models."""
    table = pd.DataFrame(samples)
    held = np.random.default_rng(0).permutation(len(table)) < _HELD_OUT * len(table)
    models = {name: learn(table[~held], workers=page.workers) for name, learn in learners.items()}
    page.table(
        ["Log-likelihood per row", "Training", "Held out", "Edges", "Hidden"],
        [
            [
                name,
                *(model.log_densities(table[rows]).mean() for rows in (~held, held)),
                len(model.edges),
                model.hidden_count,
            ]
            for name, model in models.items()
        ],
    )
    return models


def draw_graphs(page: Page, models: Mapping[str, Any]) -> None:
    side = float(np.clip(4 + max(len(model.columns) for model in models.values()) / 20, 5, 12))
    with page.figure("graphs", 1, len(models), panel=(side, side)) as row:
        for axes, (name, model) in zip(np.atleast_1d(row), models.items(), strict=True):
            model.draw(axes)
            axes.set_title(name)
