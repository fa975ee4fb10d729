"""From the files and options of ``marfield solve`` to a model."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import ConvergenceError
from marfield.cli.inputs import number_or_name
from marfield.files.matrices import MatrixFile, read_matrix
from marfield.files.names import matching
from marfield.files.table import Dialect, Table
from marfield.files.tables import read_table
from marfield.graph.checks import symmetric_matrix
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Matrix
from marfield.priors.markov_fields import car

_OWN_OPTIONS = "model", "method", "tolerance", "max_iterations", "workers"
_AS_OPTIONS = {
    r'method="([\w-]+)"': r"--method \1",
    r'variant="(\w+)"': r"--option variant=\1",
    "max_iterations": "--max-iterations",
    "observe a node in each connected part, or add a constraint": (
        "give --data in each connected part, or --sum-to-zero, or --ridge"
    ),
}


@contextmanager
def numbered_from(first: int) -> Iterator[None]:
    """Restate the library's errors with the file's numbers for nodes, and the command's options."""

    def shifted(place: re.Match[str]) -> str:
        return re.sub(r"\d+", lambda number: str(int(number[0]) + first), place[0])

    try:
        yield
    except (ValueError, ConvergenceError) as error:
        message = re.sub(r"\b(?:node|row) \d+|entry \(\d+, \d+\)", shifted, str(error))
        for python, option in _AS_OPTIONS.items():
            message = re.sub(python, option, message)
        raise ValueError(message) from error


def method_options(texts: list[str]) -> dict[str, Any]:
    """Split NAME=VALUE. A value that is not a number, a list, True or None is a word."""
    settings = {}
    for text in texts:
        name, equals, word = (part.strip() for part in text.partition("="))
        name = name.replace("-", "_")
        if not equals or name in _OWN_OPTIONS:
            raise ValueError(
                f"--option takes NAME=VALUE for the method's own options; got {text!r}."
            )
        try:
            settings[name] = ast.literal_eval(word.capitalize())
        except ValueError, SyntaxError:
            settings[name] = word
    return settings


def precision(
    file: MatrixFile, adjacency: bool, rho: float | None, weight: float | None, ridge: float
) -> Matrix:
    if adjacency or file.only_graph:
        rho, weight = (1.0 if given is None else given for given in (rho, weight))
        return car(file.matrix, weight, rho=rho, ridge=ridge).J
    if rho is not None or weight is not None:
        raise ValueError("--rho and --weight are for a graph. If MATRIX is one, add --adjacency.")
    J = symmetric_matrix(file.matrix, "J")
    if not J.diagonal().any():
        raise ValueError(
            "The matrix has no diagonal. If it holds a graph's weights, add --adjacency."
        )
    return J + ridge * sparse.eye_array(J.shape[0])


def graph_model(J: Matrix, h: Floats | None, shape: str | None, node_size: int) -> GraphModel:
    sides = None if shape is None else re.split(r"\s*[,x]\s*", shape.strip())
    if sides and not all(side.isdecimal() for side in sides):
        raise ValueError(f"--shape takes whole numbers, such as 90,180; got {shape!r}.")
    return GraphModel(J, h, shape=[*map(int, sides)] if sides else None, node_sizes=node_size)


@dataclass(frozen=True)
class NodeColumns:
    """Reads tables whose rows belong to the nodes of a matrix."""

    file: MatrixFile
    dialect: Dialect

    def potential(self, path: Path, value: str | None, node: str | None) -> Floats:
        size = self.file.matrix.shape[0]
        if ".mtx" in [suffix.lower() for suffix in path.suffixes]:
            vector = read_matrix(path, self.dialect.encoding).matrix
            if vector.shape not in ((size, 1), (1, size)):
                raise ValueError(f"{path} must hold {size:,} x 1 numbers; it is {vector.shape}.")
            values = np.asarray(vector.toarray().ravel())
            if not np.isfinite(values).all():
                raise ValueError(
                    f"{path} must be finite; entry {np.isfinite(values).argmin() + 1} is not."
                )
            return values
        table = read_table(path, self.dialect)
        nodes, column = self._columns(table, value, node, None)
        values = table.numbers(column)
        table.refuse(~np.isfinite(values), "the potential must be a finite number.", column)
        return np.asarray(np.bincount(nodes, values, size), dtype=np.float64)

    def observe(
        self, model: GraphModel, path: Path, value: str | None, node: str | None, noise_text: str
    ) -> GraphModel:
        table, noise = read_table(path, self.dialect), number_or_name(noise_text)
        noise_column = table.column(noise) if isinstance(noise, str) else None
        nodes, column = self._columns(table, value, node, noise_column)
        values = table.measurements(column)
        if np.isnan(values).all():
            raise ValueError(f"{path} has no values in column {table.names[column]!r}.")
        if noise_column is None:
            return model.observe(values, nodes, noise_variance=float(noise_text))
        variances = table.numbers(noise_column)
        reason = "the noise variance must be positive."
        table.refuse(~(variances > 0), reason, noise_column, among=~np.isnan(values))
        return model.observe(values, nodes, noise_variance=variances)

    def _columns(
        self, table: Table, value: str | None, node: str | None, taken: int | None
    ) -> tuple[Ints, int]:
        """Return each row's node, counted from zero, and the column of values."""
        size, first = self.file.matrix.shape[0], self.file.first_node
        node = node or ("node" if matching("node", table.names) else None)
        numbering = None if node is None else table.column(node)
        column = table.value_column(value, (numbering, taken))
        if numbering is None:
            if len(table.cells) != size:
                raise ValueError(
                    f"{table.path} has {len(table.cells):,} rows for {size:,} nodes. "
                    "Give a row for each, or a column of node numbers with --node."
                )
            return np.arange(size), column
        nodes = table.numbers(numbering) - first
        reason = f"nodes are whole numbers from {first} to {size + first - 1}."
        table.refuse(
            ~((nodes >= 0) & (nodes < size) & (nodes == np.floor(nodes))), reason, numbering
        )
        return nodes.astype(np.int64), column
