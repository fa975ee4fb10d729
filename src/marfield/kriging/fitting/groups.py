"""Small groups of data, each solved by dense algebra: the stuff of fitting and validation."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marfield._core.arrays import Floats, Ints, offsets
from marfield._core.jit import kernel
from marfield._core.lapack import at
from marfield._core.small import cholesky
from marfield._core.threads import batches, run_all
from marfield.covariance.base import Covariance
from marfield.covariance.pairs import Triangles, unpack_triangle

_BATCH_PAIRS = 120_000


@dataclass(frozen=True, eq=False)
class Groups:
    """The last `scored` members of each group are predicted from the members before them."""

    members: Ints
    size: Ints
    scored: Ints
    points: Floats  # Of all the data.

    @classmethod
    def of_rows(cls, given: Ints, scored: Ints, points: Floats) -> Groups:
        """Make a group of each row of two tables of data, in which -1 marks an empty place."""
        table = np.hstack([given, scored])
        return cls(
            table[table >= 0], np.sum(table >= 0, axis=1), np.sum(scored >= 0, axis=1), points
        )

    @cached_property
    def _member_points(self) -> Floats:
        return self.points.take(self.members, axis=0)

    def innovations(
        self, covariance: Covariance, noise: float | Floats, columns: Floats, workers: int | None
    ) -> tuple[Floats, Floats]:
        """Return the scored members' prediction errors over their deviations, and those.

        Raise `LinAlgError` if a group's covariance is not positive definite.
        """
        start, first = offsets(self.size), offsets(self.scored)
        values = columns.take(self.members, axis=0)
        noises = np.broadcast_to(noise, len(columns))[self.members]
        white, deviation = np.empty((first[-1], columns.shape[1])), np.full(first[-1], math.nan)

        def whiten(batch: tuple[int, int]) -> None:
            groups, (low, high) = slice(*batch), start[list(batch)]
            pairs = Triangles(self._member_points[low:high], start[batch[0] : batch[1] + 1] - low)
            largest = self.size[groups].max()
            out = slice(*first[list(batch)])
            _whiten(
                self.size[groups],
                self.scored[groups],
                covariance.evaluate(pairs),
                noises[low:high],
                values[low:high],
                np.empty(largest * (largest + columns.shape[1])),
                white[out],
                deviation[out],
            )

        run_all(whiten, batches(self.size**2 / 2, _BATCH_PAIRS), workers)
        if not np.isfinite(deviation).all():
            raise np.linalg.LinAlgError(f"{covariance!r} is not positive definite at the data.")
        return white, deviation


@kernel
def _whiten(
    sizes: Ints,
    scored: Ints,
    packed: Floats,
    noise: Floats,
    values: Floats,
    scratch: Floats,
    white: Floats,
    deviation: Floats,
) -> None:
    source, root, width = at(packed, 0), at(scratch, 0), values.shape[1]
    member = row = 0
    for group in range(sizes.size):
        size = sizes[group]
        # As further rows, the values are whitened by the factorisation itself.
        step = size + width
        source = unpack_triangle(size, source, root, step)
        for j in range(size):
            # The last term lets noise-free data and smooth covariances through.
            root[j * step + j] += max(noise[member + j], 1e-11 * root[j * step + j])
            for k in range(width):
                root[j * step + size + k] = values[member + j, k]
        if cholesky(step, size, root, step) >= 0:
            return
        for j in range(size - scored[group], size):
            deviation[row] = root[j * step + j]
            for k in range(width):
                white[row, k] = root[j * step + size + k]
            row += 1
        member += size
