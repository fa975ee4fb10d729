"""Covariances of weighted sums of the field. Weights are CSR matrices with a column per point."""

from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.threads import batches
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import Rectangle

_BLOCK_PAIRS = 250_000
_BATCH_POINTS = 200


def between(covariance: Covariance, points: Floats, rows: Any, columns: Any) -> Floats:
    """Return the covariance of every sum in `rows` with every sum in `columns`."""
    (rows, row_points), (columns, column_points) = (_packed(w, points) for w in (rows, columns))
    rows, out = rows.tocsc(), np.zeros((rows.shape[0], columns.shape[0]))
    step = _BLOCK_PAIRS // max(len(column_points), 1) + 16
    for start in range(0, len(row_points), step):
        block = covariance.evaluate(Rectangle(column_points, row_points[start : start + step]))
        part = rows[:, start : start + step].tocsr()
        touched = np.flatnonzero(np.diff(part.indptr))
        out[touched] += part[touched] @ (columns @ block).T
    return out


def variances(covariance: Covariance, points: Floats, weights: Any) -> Floats:
    out, size = np.empty(weights.shape[0]), np.diff(weights.indptr)
    single, several = np.flatnonzero(size == 1), np.flatnonzero(size != 1)
    entry = weights.indptr[single]
    out[single] = weights.data[entry] ** 2 * covariance.diagonal(points[weights.indices[entry]])
    for start, stop in batches(size[several], _BATCH_POINTS):
        batch = weights[several[start:stop]]
        out[several[start:stop]] = between(covariance, points, batch, batch).diagonal()
    return out


def _packed(weights: Any, points: Floats) -> tuple[Any, Floats]:
    """Drop the points that have no weight."""
    used, column = np.unique(weights.indices, return_inverse=True)
    shape = (weights.shape[0], used.size)
    return type(weights)((weights.data, column, weights.indptr), shape), points.take(used, axis=0)
