"""What ``marfield learn`` says and writes about a model."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from marfield.cli.messages import counted, wrote
from marfield.files.model_file import load_model, model_json
from marfield.files.paths import check_writable, write_together
from marfield.files.sample_tables import SampleTable
from marfield.files.suffixes import check_picture_format, has_suffix
from marfield.files.table import Dialect
from marfield.files.tables import check_table_output, write_table
from marfield.kriging.display.pictures import save
from marfield.learn.discrete_tree import CategoricalTree
from marfield.learn.exponents import edge_exponents
from marfield.learn.model import LearnedModel, LearnedTree
from marfield.learn.moments import is_matrix
from marfield.learn.penalized import SparseLowRank
from marfield.learn.samples import is_numbered
from marfield.learn.sim_model import SimModel

_NEWICK = (".nwk", ".newick")
_DOUBTFUL = 2  # Rows times exponent: a lead of two standard errors.


@dataclass(frozen=True)
class Outputs:
    """Files that are written together or not at all."""

    paths: list[Path]
    plot: Path | None
    fill: Path | None

    def check(self, inputs: list[Path]) -> None:
        for path in self.paths:
            if not has_suffix(path, (".json", ".graphml", *_NEWICK)):
                check_table_output(path, others=".json, .graphml, .nwk")
        if self.plot:
            check_picture_format(self.plot)
        if self.fill:
            check_table_output(self.fill)
        check_writable([*self.paths, *filter(None, (self.plot, self.fill))], inputs)

    def check_kind(self, is_tree: bool) -> None:
        for path in self.paths:
            if has_suffix(path, _NEWICK) and not is_tree:
                raise ValueError(f"Cannot write {path}: Newick holds only trees.")

    def write(
        self, model: LearnedModel, data: SampleTable, samples: pd.DataFrame, workers: int | None
    ) -> list[str]:
        """Write everything, and return what to say about it."""
        self.check_kind(isinstance(model, LearnedTree))
        writers: dict[Path, Callable[[Path], object]]
        writers = dict.fromkeys(self.paths, partial(_write_model, model))
        if self.plot:
            writers[self.plot] = partial(save, model.draw)
        if self.fill:
            check_table_output(self.fill, len(samples))
            writers[self.fill] = partial(write_table, _filled(model, data, samples, workers))
        files = write_together(writers)
        if not self.paths and not self.fill:
            write_table(_edges(model), None)
        return wrote(files)


def load(path: Path) -> LearnedModel:
    model = load_model(path)
    if not isinstance(model, LearnedModel):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a learned model.")
    return model


def read_for(model: LearnedModel, path: Path, dialect: Dialect) -> tuple[SampleTable, pd.DataFrame]:
    """Read the columns that a model has."""
    names = () if is_numbered(model.columns) else [str(name) for name in model.columns]
    data = SampleTable.read(path, dialect, names)
    if len(data.used) != len(model.columns):
        raise ValueError(
            f"{path} has {len(data.used)} columns, and the model {len(model.columns)}."
        )
    text = []
    if isinstance(model, CategoricalTree):
        pairs = zip(data.names, model.categories, strict=True)
        text = [name for name, values in pairs if any(isinstance(each, str) for each in values)]
    samples = data.variables(isinstance(model, CategoricalTree), text)
    return data, samples.set_axis(list(model.columns), axis=1)


def check_samples(samples: pd.DataFrame, path: Path) -> None:
    """Refuse a matrix that was not declared."""
    values = samples.select_dtypes("number")
    if len(values) > 2 and is_matrix(values):
        raise ValueError(f"{path} looks like a covariance or correlation matrix. Give --matrix.")


def summary(model: LearnedModel, rows: int | None, fresh: bool) -> list[str]:
    """Describe a model. If it is `fresh` from so many rows, say which edges are in doubt."""
    edges, hidden = counted(len(model.edges), "edge"), counted(model.hidden_count, "hidden node")
    if isinstance(model, SparseLowRank):
        factors = f" and {counted(model.rank, 'factor')}" if model.beta < np.inf else ""
        beta = f" and beta {model.beta:.4g}" if factors else ""
        return [f"Sparse graph: {edges}{factors}, at alpha {model.alpha:.4g}{beta}."]
    if isinstance(model, SimModel):
        within = counted(len(model.in_scale_edges), "edge")
        return [f"SIM model: {hidden}, and {within} within scales, at gamma {model.gamma:.4g}."]
    kind = "Discrete" if isinstance(model, CategoricalTree) else "Gaussian"
    lines = [f"{kind} tree: {edges} and {hidden}."]
    if fresh and rows and not model.hidden_count:
        doubtful = (edge_exponents(model)["exponent"] * rows < _DOUBTFUL).sum()
        lines.append(
            f"Edges that a rival could displace, if the data do follow a tree: {doubtful}."
        )
    return lines


def score_line(model: LearnedModel, samples: pd.DataFrame, path: Path, workers: int | None) -> str:
    total = model.log_likelihood(samples, workers=workers)
    return f"Log-likelihood of {path}: {total:,.2f}, or {total / len(samples):,.4f} a row."


def _edges(model: LearnedModel) -> pd.DataFrame:
    observed_tree = isinstance(model, LearnedTree) and not model.hidden_count
    return edge_exponents(model) if observed_tree else model.edge_table()


def _write_model(model: LearnedModel, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".json":
        path.write_text(model_json(model), encoding="utf-8")
    elif suffix == ".graphml":
        import networkx

        for name in model.columns:
            if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", str(name)):
                raise ValueError(f"GraphML cannot hold the control character in {name!r}.")
        networkx.write_graphml(model.to_networkx(), path)
    elif suffix in _NEWICK and isinstance(model, LearnedTree):
        path.write_text(model.to_newick() + "\n", encoding="utf-8")
    else:
        write_table(_edges(model), path)


def _filled(
    model: LearnedModel, data: SampleTable, samples: pd.DataFrame, workers: int | None
) -> pd.DataFrame:
    found = model.fill(samples, workers=workers)
    if isinstance(model, CategoricalTree):
        return data.completed(found.values, found.probability, "_probability")
    return data.completed(found.mean, found.std, "_std")
