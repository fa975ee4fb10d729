"""The pair tables that the discrete learners start from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from marfield._core.arrays import Floats, Ints
from marfield._core.memory import require_memory
from marfield.learn import samples as tables
from marfield.learn.samples import Names

_CHUNK_ROWS = 4096  # Counted in single precision, which is exact for so few.


@dataclass(frozen=True, eq=False)
class Counts:
    """``pairs[a, b, i, j]`` counts the rows with state a in column i and state b in column j.

    Columns with fewer categories than others leave their last states empty.
    """

    names: Names
    categories: tuple[Names, ...]
    codes: Ints
    pairs: Floats
    information: Floats  # The mutual information of each pair of columns, in nats.

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Counts:
        names, categories = tables.names_of(frame), tables.categories_of(frame)
        size, states = len(names), max(map(len, categories))
        require_memory(
            32 * (size * states) ** 2, f"Learning on {size:,} columns of {states} categories"
        )
        codes = tables.codes(frame, categories)
        total = np.zeros((states * size, states * size))
        for start in range(0, len(codes), _CHUNK_ROWS):
            marks = codes.T[:, start : start + _CHUNK_ROWS] == np.arange(states)[:, None, None]
            indicators = marks.reshape(len(total), -1).astype(np.float32)
            total += indicators @ indicators.T
        pairs = total.reshape(states, size, states, size).transpose(0, 2, 1, 3)
        return cls(names, categories, codes, pairs, _information(pairs, names))

    @property
    def sizes(self) -> Ints:
        return np.array([len(each) for each in self.categories])

    def tables(self, first: Ints, second: Ints) -> Floats:
        """Return the counts of these pairs of columns, with shape (pairs, K, K)."""
        return np.moveaxis(self.pairs[:, :, first, second], -1, 0)

    def distances(self) -> Floats:
        """Return ``-log(|det P| / sqrt(det D det D'))`` for each joint table P.

        That is the sum of ``-log`` over the canonical correlations, which serves for columns of
        unequal size too. All are cut to the least size, so that their distances compare.
        """
        pairs = self.pairs
        scaled = pairs / np.sqrt(pairs.sum(axis=0).clip(1))
        scaled /= np.sqrt(pairs.sum(axis=1).clip(1))[:, None]
        used = (np.einsum("aaii->ia", pairs) > 0).sum(axis=1).min()
        if len(pairs) == 2:
            volume = np.abs(scaled[0, 0] * scaled[1, 1] - scaled[0, 1] * scaled[1, 0])
        elif used == len(pairs):
            volume = np.abs(np.linalg.det(scaled.transpose(2, 3, 0, 1)))
        else:
            volume = np.linalg.svdvals(scaled.transpose(2, 3, 0, 1))[..., :used].prod(axis=-1)
        return distances_from(volume)


def distances_from(correlation: Floats) -> Floats:
    """Return ``-log |correlation|``, kept finite."""
    distance = np.abs(correlation, order="C")
    np.log(np.maximum(distance, 1e-13, out=distance), out=distance)
    return np.negative(distance, out=distance)


def _information(pairs: Floats, names: Names) -> Floats:
    def plogp(counts: Floats) -> Floats:
        return np.asarray(counts * np.log(counts.clip(1)))

    margins = pairs.sum(axis=1)
    rows = margins.sum(axis=0)
    joint, margin = plogp(pairs).sum(axis=(0, 1)), plogp(margins).sum(axis=0)
    information = (joint - (margin + margin.T) + plogp(rows)) / rows.clip(1)
    # Copies share all their rows, and each is certain given the other.
    copies = (np.maximum(margin, margin.T) - joint < 1e-3) & (information > 1e-12)
    copies &= rows == np.maximum.outer(rows.diagonal(), rows.diagonal())
    np.fill_diagonal(copies, False)
    if copies.any():
        first, second = np.argwhere(copies)[0]
        raise tables.duplicated(names[first], names[second])
    return np.ascontiguousarray(information.clip(0))
