"""The means and correlations that the Gaussian learners start from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from marfield._core.arrays import Bools, Floats
from marfield._core.memory import require_memory
from marfield.learn import samples as tables
from marfield.learn.definite import is_definite
from marfield.learn.samples import Names
from marfield.tree.model import whole_number

_COPY = 1 - 1e-12  # A larger correlation makes one column a copy of another.
_ROUNDING = 1e-6  # How asymmetric or indefinite a matrix may be, since files round its entries.
_LEAST_OVERLAP = 4  # Rows that two columns must share to have a correlation.
_WORKING_MATRICES = 8


@dataclass(frozen=True, eq=False)
class Moments:
    """Moments with divisor n. With gaps, each correlation uses the rows that have both columns."""

    names: Names
    mean: Floats
    scale: Floats
    correlation: Floats
    count: int | None  # None: the moments are exact, or their origin is unknown.
    standardized: Floats | None = None  # The samples, if there are any.
    has_gaps: bool = False

    @classmethod
    def given(cls, samples: Any, covariance: Any, sample_count: int | None) -> Moments:
        if (samples is None) == (covariance is None):
            raise ValueError("Give either samples or covariance.")
        if samples is None:
            return cls.of_matrix(covariance, "covariance", sample_count)
        if sample_count is not None:
            raise ValueError("sample_count goes with covariance, not with samples.")
        frame = tables.training_frame(samples)
        return cls.of_samples(tables.numbers(frame), tables.names_of(frame))

    @classmethod
    def of_samples(cls, values: Floats, names: Names, *, strict: bool = True) -> Moments:
        """Unless `strict`, put up with constant and duplicated columns, as a fold may have."""
        _require_room(len(names))
        high, low = np.fmax.reduce(values), np.fmin.reduce(values)
        flat = ~(high - low > 4e-16 * np.abs(high))
        if strict and flat.any():
            raise tables.uninformative(names[flat.argmax()], not np.isnan(high[flat.argmax()]))
        # Dividing by the range first keeps squares from overflowing or vanishing.
        span = np.where(flat, 1.0, high - low)
        low = np.nan_to_num(low)
        scaled = values - low
        scaled /= span
        gaps = np.isnan(scaled)
        has_gaps = bool(gaps.any())
        present = (len(values) - gaps.sum(axis=0)).clip(1) if has_gaps else len(values)
        scaled[gaps] = 0.0
        centre = scaled.sum(axis=0) / present
        scaled -= centre
        scaled[gaps] = 0.0
        spread = np.where(flat, 1.0, np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / present))
        scaled /= spread
        correlation = scaled.T @ scaled
        if has_gaps:
            correlation = _pairwise(correlation, scaled, ~gaps)
            scaled[gaps] = np.nan
        else:
            correlation /= len(values)
        _finish(correlation, names if strict else None)
        mean, scale = low + centre * span, spread * span
        return cls(names, mean, scale, correlation, len(values), scaled, has_gaps)

    @classmethod
    def of_matrix(cls, matrix: Any, label: str, count: int | None = None) -> Moments:
        if np.ndim(matrix) != 2 or not 2 <= np.shape(matrix)[0] == np.shape(matrix)[1]:
            raise ValueError(f"{label} must be square, and 2 x 2 or more; got {np.shape(matrix)}.")
        frame = tables.as_frame(matrix)
        names, values = tables.names_of(frame), tables.numbers(frame)
        _require_room(len(names))
        variance = values.diagonal()
        if not (variance > 0).all():
            name = names[(variance > 0).argmin()]
            raise ValueError(f"Column {name!r} of {label} is constant or has no positive variance.")
        scale = np.sqrt(variance)
        scaled = values / scale / scale[:, None]
        lopsided = ~(np.abs(scaled - scaled.T) <= _ROUNDING)
        if lopsided.any():
            i, j = np.argwhere(lopsided)[0]
            raise ValueError(
                f"{label} must be symmetric, without gaps; for {names[i]!r} and {names[j]!r} "
                f"it has {values[i, j]:.8g} and {values[j, i]:.8g}."
            )
        correlation = np.ascontiguousarray(scaled + scaled.T) / 2
        if not is_definite(correlation + _ROUNDING * np.eye(len(names))):
            raise np.linalg.LinAlgError(
                f"{label} is not positive semidefinite: as correlations, its least eigenvalue is "
                f"{np.linalg.eigvalsh(correlation)[0]:.3g}. If it came from samples with gaps, "
                "give the samples instead."
            )
        _finish(correlation, names)
        count = None if count is None else whole_number("sample_count", count, 2)
        return cls(names, np.zeros(len(names)), scale, correlation, count)

    @cached_property
    def consistent(self) -> Floats:
        """The correlations, less any negative eigenvalues that came from the gaps."""
        if not self.has_gaps or is_definite(self.correlation):
            return self.correlation
        values, vectors = np.linalg.eigh(self.correlation)
        root = vectors * np.sqrt(values.clip(0))
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        return np.asarray(root @ root.T)

    @cached_property
    def stand_ins(self) -> Floats:
        """Standardised samples, shape (p, rows), or fewer rows with the same second moments."""
        rows = self.standardized
        if rows is not None and (self.has_gaps or len(rows) <= 2 * len(self.names)):
            return np.ascontiguousarray(rows.T)
        root, pivots, rank, _ = lapack.dpstrf(self.correlation.T, tol=1e-12)
        return np.ascontiguousarray(np.triu(root[:rank]).T[np.argsort(pivots)] * np.sqrt(rank))


def is_matrix(frame: pd.DataFrame) -> bool:
    """Tell a covariance or correlation matrix, even a faulty one, from a square of samples."""
    if frame.shape[0] != frame.shape[1]:
        return False
    values = tables.numbers(frame)
    mirrored = np.abs(values - values.T) <= 1e-3 * np.abs(values)
    return bool(np.allclose(values.diagonal(), 1) or mirrored.mean() > 0.5 or len(values) < 3)


def _require_room(size: int) -> None:
    require_memory(8 * _WORKING_MATRICES * size**2, f"Learning on {size:,} columns")


def _pairwise(products: Floats, values: Floats, present: Bools) -> Floats:
    """Correlate each pair over the rows that have both. `values` are zero in the gaps."""
    mask = present.astype(np.float64)
    overlap = mask.T @ mask
    rows = overlap.clip(1)
    sums = values.T @ mask
    squares = (values**2).T @ mask - sums**2 / rows
    known = (overlap >= _LEAST_OVERLAP) & (np.minimum(squares, squares.T) > 1e-12 * rows)
    spread = np.sqrt(np.where(known, squares * squares.T, np.inf))
    correlation = (products - sums * sums.T / rows) / spread
    # A few shared rows may lie on a line by chance, and that makes no copy.
    few = 2 * overlap < np.minimum.outer(overlap.diagonal(), overlap.diagonal())
    return np.asarray(np.where(few, correlation.clip(-0.99, 0.99), correlation))


def _finish(correlation: Floats, names: Names | None) -> None:
    """Set the diagonal to one exactly. Given the columns' names, refuse copies."""
    np.fill_diagonal(correlation, 0.0)
    if names is not None and max(correlation.max(), -correlation.min()) > _COPY:
        first, second = np.argwhere(np.abs(correlation) > _COPY)[0]
        raise tables.duplicated(names[first], names[second])
    np.fill_diagonal(correlation, 1.0)
