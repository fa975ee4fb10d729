"""What the Gaussian models share, and inference from a dense precision."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from marfield._core.arrays import Floats, Ints, Seed
from marfield._core.threads import run_all
from marfield.graph.model import GraphModel
from marfield.learn.definite import invert
from marfield.learn.model import LearnedModel, in_kind
from marfield.learn.samples import Name, aligned, numbers
from marfield.tree.model import checked_count

_BATCH_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class Estimates:
    """Conditional means and standard deviations. An entry that was given has a `std` of zero."""

    mean: Any
    std: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianModel(LearnedModel):
    """A Gaussian model of the standardised columns, ``(x - mean) / scale``."""

    mean: Floats
    scale: Floats

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.mean.shape == self.scale.shape == (len(self.columns),) or self.scale.min() <= 0:
            raise ValueError("Each column needs a mean and a positive scale.")

    @abstractmethod
    def _covariance(self) -> Floats: ...

    @abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def _score(self, rows: Floats, workers: int | None) -> Floats: ...

    @abstractmethod
    def _estimate(self, rows: Floats, hidden: bool, workers: int | None) -> tuple[Floats, Floats]:
        """Return the conditional means and variances of the columns, or of the hidden nodes."""

    def covariance(self) -> Floats:
        """Return the covariance of the columns, in their own units."""
        return self._covariance() * np.outer(self.scale, self.scale)

    def divergence(self, covariance: Any) -> float:
        """Return the KL divergence from a Gaussian with this covariance and the model's mean."""
        if np.shape(covariance) != (len(self.columns),) * 2:
            raise ValueError(f"covariance must be {len(self.columns)} x {len(self.columns)}.")
        given = np.asarray(covariance, dtype=np.float64) / np.outer(self.scale, self.scale)
        precision, log_determinant = invert(self._covariance())
        misfit = np.vdot(precision, given) - len(given)
        return float(misfit + log_determinant - invert(given)[1]) / 2

    def fill(self, samples: Any, *, workers: int | None = None) -> Estimates:
        """Estimate the missing entries of each row from the rest of it."""
        frame = aligned(samples, self.columns)
        values = numbers(frame)
        mean, variance = self._estimate((values - self.mean) / self.scale, False, workers)
        filled = np.where(np.isnan(values), self.mean + self.scale * mean, values)
        std = self.scale * np.sqrt(variance)
        return Estimates(in_kind(filled, samples, frame), in_kind(std, samples, frame))

    def hidden(self, samples: Any, *, workers: int | None = None) -> Estimates:
        """Estimate the hidden nodes in each row. Their signs and scales are arbitrary."""
        frame, names = aligned(samples, self.columns), self.nodes[len(self.columns) :]
        mean, variance = self._estimate((numbers(frame) - self.mean) / self.scale, True, workers)
        return Estimates(*(in_kind(part, samples, frame, names) for part in (mean, variance**0.5)))

    def sample(self, n: int, rng: Seed = None, *, given: Mapping[Name, Any] | None = None) -> Any:
        """Draw n rows, in which some columns' values may be `given`."""
        drawn = self._draw(checked_count(n), np.random.default_rng(rng))
        if given is None:
            return self._drawn_table(self.mean + self.scale * drawn)
        values = numbers(self._row(given))
        drawn += self._estimate((values - self.mean) / self.scale - drawn, False, None)[0]
        return self._drawn_table(np.where(np.isnan(values), self.mean + self.scale * drawn, values))

    def _log_densities(self, frame: pd.DataFrame, workers: int | None) -> Floats:
        rows = (numbers(frame) - self.mean) / self.scale
        return np.asarray(self._score(rows, workers) - ~np.isnan(rows) @ np.log(self.scale))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrecisionModel(GaussianModel):
    """A Gaussian model that is used through the dense precision of its nodes."""

    @abstractmethod
    def _joint(self) -> Floats:
        """Return the precision of the standardised columns and the hidden nodes."""

    @cached_property
    def _marginal(self) -> Floats:
        return marginal_precision(self._joint(), len(self.columns))

    @property
    def precision(self) -> Floats:
        """The inverse of `covariance`."""
        return self._marginal / np.outer(self.scale, self.scale)

    @cached_property
    def model(self) -> GraphModel:
        """The model for `marfield.solve`: the columns in their own units, then the hidden nodes."""
        scale = np.append(self.scale, np.ones(self.hidden_count))
        J = self._joint() / np.outer(scale, scale)
        return GraphModel(J, J[:, : len(self.columns)] @ self.mean)

    def _covariance(self) -> Floats:
        return invert(self._marginal)[0]

    def _draw(self, count: int, rng: np.random.Generator) -> Floats:
        root = np.linalg.cholesky(self._covariance())
        return np.asarray(rng.standard_normal((count, len(root))) @ root.T)

    def _score(self, rows: Floats, workers: int | None) -> Floats:
        return dense_scores(self._marginal, rows, workers)

    def _estimate(self, rows: Floats, hidden: bool, workers: int | None) -> tuple[Floats, Floats]:
        if not hidden:
            return _complete(self._marginal, rows, workers)[:2]
        padded = np.hstack([rows, np.full((len(rows), self.hidden_count), np.nan)])
        mean, variance, _ = _complete(self._joint(), padded, workers)
        return mean[:, rows.shape[1] :], variance[:, rows.shape[1] :]


def marginal_precision(joint: Floats, size: int) -> Floats:
    """Return the precision of the first `size` variables."""
    half = np.linalg.solve(np.linalg.cholesky(joint[size:, size:]), joint[size:, :size])
    return np.asarray(joint[:size, :size] - half.T @ half)


def dense_scores(precision: Floats, rows: Floats, workers: int | None) -> Floats:
    """Return the log-density of each row of a zero-mean Gaussian, with its gaps integrated out."""
    filled, _, gap_determinants = _complete(precision, rows, workers)
    root = np.linalg.cholesky(precision)
    misfit = np.sum((filled @ root) ** 2, axis=1) + gap_determinants
    misfit += np.log(2 * np.pi) * np.sum(~np.isnan(rows), axis=1)
    return np.asarray(np.log(root.diagonal()).sum() - misfit / 2)


def _complete(
    precision: Floats, rows: Floats, workers: int | None
) -> tuple[Floats, Floats, Floats]:
    """Return conditional means and variances, and the log-determinant of each row's gaps."""
    gaps = np.isnan(rows)
    mean, variance = np.where(gaps, 0.0, rows), np.zeros(rows.shape)
    determinants, missing = np.zeros(len(rows)), gaps.sum(axis=1)

    def solve(batch: Ints) -> None:
        where = np.nonzero(gaps[batch])[1].reshape(batch.size, -1)
        patterns = where[:1] if (where == where[0]).all() else where
        blocks = precision[patterns[:, :, None], patterns[:, None, :]]
        covariances = np.linalg.inv(blocks)
        pull = np.take_along_axis(mean[batch] @ precision, where, axis=1)
        mean[batch[:, None], where] = -(covariances @ pull[:, :, None])[:, :, 0]
        variance[batch[:, None], where] = covariances.diagonal(axis1=1, axis2=2)
        determinants[batch] = np.linalg.slogdet(blocks)[1]

    batches: list[Ints] = []
    for count in np.unique(missing[missing > 0]):
        alike = np.flatnonzero(missing == count)
        shared = (gaps[alike] == gaps[alike[0]]).all()
        parts = 1 if shared else min(alike.size, 1 + alike.size * count**2 // _BATCH_ENTRIES)
        batches += np.array_split(alike, parts)
    run_all(solve, batches, workers)
    return mean, variance, determinants
