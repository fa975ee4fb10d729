"""What every learned model can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from marfield._core.arrays import Floats, Ints, read_only
from marfield.learn import drawing, shapes
from marfield.learn.samples import Name, Names, aligned, is_numbered


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedModel(ABC):
    """A distribution over the columns of a table, with a graph.

    Nodes are numbered with the columns first and any hidden nodes after them. Methods take
    samples as an array or a DataFrame, with NaN for gaps, and answer in kind.

    Attributes
    ----------
    columns : tuple
        The DataFrame's column names, or 0, 1, ... for an array.
    """

    columns: Names

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), np.ndarray):
                object.__setattr__(self, field.name, read_only(value))
        if len(set(self.columns)) != len(self.columns) or len(self.columns) < 2:
            raise ValueError("A model needs two or more columns, with different names.")

    @property
    @abstractmethod
    def hidden_count(self) -> int: ...

    @property
    @abstractmethod
    def parameter_count(self) -> int: ...

    @abstractmethod
    def _links(self) -> tuple[Ints, Ints, Floats]:
        """Return the two ends and the strength of each edge."""

    @abstractmethod
    def _layout(self) -> drawing.Layout: ...

    @abstractmethod
    def _log_densities(self, frame: pd.DataFrame, workers: int | None) -> Floats: ...

    @abstractmethod
    def fill(self, samples: Any, *, workers: int | None = None) -> Any: ...

    @cached_property
    def nodes(self) -> Names:
        """The columns, then the hidden nodes: "h1", "h2", ..., or further numbers for an array."""
        size = len(self.columns)
        if is_numbered(self.columns):
            return tuple(range(size + self.hidden_count))
        prefix = "h"
        while not set(self.columns).isdisjoint(
            hidden := [f"{prefix}{number + 1}" for number in range(self.hidden_count)]
        ):
            prefix += "h"
        return (*self.columns, *hidden)

    @property
    def edges(self) -> list[tuple[Name, Name]]:
        """Pairs of nodes, each in the order of `nodes`."""
        first, second, _ = self._sorted_links()
        return [(self.nodes[i], self.nodes[j]) for i, j in zip(first, second, strict=True)]

    def edge_table(self) -> pd.DataFrame:
        """Return the `edges` as the columns source, target and weight."""
        table = pd.DataFrame(self.edges, columns=["source", "target"])
        return table.assign(weight=self._sorted_links()[2])

    def to_networkx(self) -> Any:
        """Return a ``networkx.Graph`` whose nodes have "hidden" and whose edges have "weight"."""
        import networkx

        graph = networkx.Graph()
        graph.add_nodes_from(self.nodes[len(self.columns) : self._drawn], hidden=True)
        graph.add_nodes_from(self.columns, hidden=False)
        weights = self._sorted_links()[2].tolist()
        graph.add_weighted_edges_from((*e, w) for e, w in zip(self.edges, weights, strict=True))
        return graph

    def draw(self, axes: Any = None) -> Any:
        """Draw the graph on Matplotlib axes, or on an empty or new figure. Return the figure."""
        return drawing.draw(self._layout(), self.columns, *self._links(), axes)

    def log_densities(self, samples: Any, *, workers: int | None = None) -> Floats:
        """Return the log-density of each row. Gaps are integrated out."""
        return self._log_densities(aligned(samples, self.columns), workers)

    def log_likelihood(self, samples: Any, *, workers: int | None = None) -> float:
        """Return the sum of `log_densities`."""
        return float(self.log_densities(samples, workers=workers).sum())

    def bic(self, samples: Any, *, workers: int | None = None) -> float:
        """Return the log-likelihood less ``parameter_count / 2 * log(rows)``. More is better."""
        densities = self.log_densities(samples, workers=workers)
        return float(densities.sum() - self.parameter_count / 2 * np.log(densities.size))

    def condition(self, given: Mapping[Name, Any]) -> Any:
        """Return `fill` of the one row that has these columns' values and lacks the rest."""
        return self.fill(self._row(given).iloc[0].rename(None))

    @property
    def _drawn(self) -> int:
        """The number of nodes that are part of the graph."""
        return len(self.nodes)

    def _sorted_links(self) -> tuple[Ints, Ints, Floats]:
        ends, other_ends, weights = self._links()
        first, second = np.minimum(ends, other_ends), np.maximum(ends, other_ends)
        order = np.lexsort((second, first))
        return first[order], second[order], weights[order]

    def _row(self, given: Mapping[Name, Any]) -> pd.DataFrame:
        values = dict(given)
        row = [values.pop(name, np.nan) for name in self.columns]
        if values:
            raise ValueError(f"The model has no column {next(iter(values))!r}.")
        return pd.DataFrame([row], columns=list(self.columns), dtype=object).infer_objects()

    def _drawn_table(self, values: Any) -> Any:
        """Label samples that the model drew, if it learned from a table with names."""
        if is_numbered(self.columns):
            return np.asarray(values)
        return pd.DataFrame(values).set_axis(list(self.columns), axis=1)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({len(self.columns):,} columns, {self.hidden_count:,} hidden, "
            f"{self._links()[0].size:,} edges)"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedTree(LearnedModel):
    """A learned model whose graph is a tree.

    Attributes
    ----------
    parent : (nodes,) ints
        Each node's parent, with -1 at the root. The choice of root does not affect the model.
    """

    parent: Ints

    def __post_init__(self) -> None:
        super().__post_init__()
        shapes.upward(self.parent)  # Refuses cycles.
        if self.hidden_count < 0 or np.count_nonzero(self.parent < 0) != 1:
            raise ValueError("parent must make one tree, with a node for every column.")

    @property
    def hidden_count(self) -> int:
        return self.parent.size - len(self.columns)

    @property
    @abstractmethod
    def distances(self) -> Floats:
        """The information distance from each node to its parent."""

    @abstractmethod
    def _strengths(self) -> Floats:
        """Return the strength of the edge above each node."""

    def to_newick(self) -> str:
        """Write the tree in Newick format, with information distances as its branch lengths."""
        return shapes.newick(self.parent, self.nodes, self.distances)

    def _links(self) -> tuple[Ints, Ints, Floats]:
        below = np.flatnonzero(self.parent >= 0)
        return below, self.parent[below], self._strengths()[below]

    def _layout(self) -> drawing.Layout:
        return drawing.radial(self.parent)


def in_kind(values: Any, samples: Any, frame: pd.DataFrame, names: Names | None = None) -> Any:
    """Give a result for `frame` the form of the `samples` that it came from."""
    columns = frame.columns if names is None else list(names)
    table = pd.DataFrame(values).set_axis(frame.index).set_axis(columns, axis=1)
    if isinstance(samples, pd.Series):
        return table.iloc[0].rename(samples.name)
    if isinstance(samples, pd.DataFrame | dict):
        return table
    return table.to_numpy(copy=True)[0 if np.ndim(samples) == 1 else slice(None)]
