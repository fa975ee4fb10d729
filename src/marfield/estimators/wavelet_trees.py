"""A periodic wavelet transform of a signal or an image, arranged as a batch of like trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pywt
from scipy import sparse

from marfield._core.arrays import Floats, Ints, offsets

_MODE = "periodization"

Bands = dict[str, Floats]  # By orientation: a row per node of a tree, and a column per tree.


@dataclass(frozen=True, eq=False)
class WaveletTrees:
    """Each of the coarsest details is a root. Nodes are numbered by scale, then in C order."""

    shape: tuple[int, ...]  # Multiples of 2 ** levels.
    wavelet: Any
    levels: int

    @cached_property
    def scale(self) -> Ints:
        return np.repeat(np.arange(self.levels), np.diff(self._start))

    @cached_property
    def parent(self) -> Ints:
        parents = [np.array([-1])]
        for scale in range(1, self.levels):
            halves = np.indices([2**scale] * len(self.shape)).reshape(len(self.shape), -1) // 2
            above = np.ravel_multi_index(tuple(halves), [2 ** (scale - 1)] * len(self.shape))
            parents.append(self._start[scale - 1] + above)
        return np.concatenate(parents)

    def analyse(self, values: Floats) -> tuple[Floats, Bands]:
        """Return the coarsest scaling coefficients, and the details."""
        smooth, scales, dimension = values, list[Bands](), len(self.shape)
        for _ in range(self.levels):
            details = pywt.dwtn(smooth, self.wavelet, _MODE)
            smooth = details.pop("a" * dimension)
            scales.insert(0, details)
        return smooth, {
            key: np.concatenate([self._by_tree(details[key]) for details in scales])
            for key in scales[0]
        }

    def synthesise(self, smooth: Floats, bands: Bands) -> Floats:
        for scale in range(self.levels):
            details = {key: self._on_grid(band, scale) for key, band in bands.items()}
            smooth = pywt.idwtn({"a" * len(self.shape): smooth, **details}, self.wavelet, _MODE)
        return smooth

    def variances(self, smooth: float, bands: Bands) -> Floats:
        """Return the samples' variances, given those of uncorrelated coefficients."""
        coarsest = np.full([side >> self.levels for side in self.shape], smooth)
        total = self._spread(coarsest, "a" * len(self.shape))
        for key, band in bands.items():
            for scale in range(self.levels):
                total += self._spread(self._on_grid(band, scale), key)
        return total

    @cached_property
    def _start(self) -> Ints:
        return offsets(2 ** (len(self.shape) * np.arange(self.levels)))

    def _by_tree(self, details: Floats) -> Floats:
        trees, axes = [side >> self.levels for side in self.shape], np.arange(2 * len(self.shape))
        blocks = details.reshape([n for count in trees for n in (count, len(details) // trees[0])])
        return blocks.transpose(*axes[1::2], *axes[::2]).reshape(-1, np.prod(trees))

    def _on_grid(self, band: Floats, scale: int) -> Floats:
        trees, dimension = [side >> self.levels for side in self.shape], len(self.shape)
        blocks = band[self._start[scale] : self._start[scale + 1]]
        blocks = blocks.reshape([2**scale] * dimension + trees)
        axes = [place for axis in range(dimension) for place in (dimension + axis, axis)]
        return blocks.transpose(axes).reshape([count << scale for count in trees])

    def _spread(self, variances: Floats, key: str) -> Floats:
        """Apply the squares of a band's basis functions, axis by axis."""
        for axis, (kind, side) in enumerate(zip(key, self.shape, strict=True)):
            count = variances.shape[axis]
            unit, step = np.eye(1, min(count, 2 * self.wavelet.rec_len))[0], side // count
            basis = pywt.idwt(*((unit, None) if kind == "a" else (None, unit)), self.wavelet, _MODE)
            while basis.size < unit.size * step:
                basis = pywt.idwt(basis, None, self.wavelet, _MODE)
            where = np.flatnonzero(basis)
            centred = np.where(where < basis.size // 2, where, where - basis.size)
            rows = (centred + step * np.arange(count)[:, None]) % side
            entries = (
                np.tile(basis[where] ** 2, count),
                rows.ravel(),
                np.arange(count + 1) * where.size,
            )
            moved = np.moveaxis(variances, axis, 0)
            variances = np.moveaxis(sparse.csc_array(entries, (side, count)) @ moved, 0, axis)
        return variances
