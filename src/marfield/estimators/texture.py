"""Texture discrimination by likelihood, after Luettgen and Willsky (1995)."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, special

from marfield._core.arrays import Floats
from marfield.priors.builder import as_raster
from marfield.priors.msee import realize_matrix
from marfield.tree.model import TreeModel
from marfield.tree.posterior import log_likelihoods

_MOST_WINDOW = 64
_LEAF_SIZE = 16
_FLOOR = 1e-6  # White noise in every model, as a share of its variance.


@dataclass(frozen=True, eq=False)
class Textures:
    """A Gaussian tree model for each class of texture, on a square `window` of pixels.

    Make one with `learn`. Patches may have any shape: they are cut into windows, which are scored
    as independent. NaN is a gap.

    Examples
    --------
    >>> import numpy as np
    >>> import marfield as mf
    >>> white = np.random.default_rng(0).standard_normal((100, 100))
    >>> streaks = (white + np.roll(white, 1, axis=0)) / np.sqrt(2)
    >>> textures = mf.Textures.learn({"white": white[:80], "streaks": streaks[:80]}, window=8)
    >>> textures.classify([white[80:], streaks[80:]], noise_variance=0.01).tolist()
    ['white', 'streaks']
    """

    labels: tuple[Hashable, ...]
    means: tuple[float, ...]
    models: tuple[TreeModel, ...]  # Of a window less its class's mean.
    window: int

    @classmethod
    def learn(
        cls,
        examples: Mapping[Any, ArrayLike | Sequence[ArrayLike]],
        *,
        window: int = 32,
        max_state_dim: int = 48,
        workers: int | None = None,
    ) -> Textures:
        """Estimate each class's mean and stationary covariance, and realize that on a quadtree.

        Parameters
        ----------
        examples : mapping
            From each label to a grey image or several, without gaps. They may differ in size.
        window : int
            The side of the models, at most 64.
        """
        if not isinstance(examples, Mapping) or not examples:
            raise ValueError("examples must map each label to one image or several.")
        if not isinstance(window, int | np.integer) or not 2 <= window <= _MOST_WINDOW:
            raise ValueError(f"window must be from 2 to {_MOST_WINDOW}; got {window!r}.")
        means, models = [], []
        for label, given in examples.items():
            mean, matrix = _moments(_images(given, label), window, label)
            options: Any = {"max_state_dim": max_state_dim, "leaf_size": _LEAF_SIZE}
            means.append(mean)
            models.append(realize_matrix(matrix, shape=(window,) * 2, workers=workers, **options))
        return cls(tuple(examples), tuple(means), tuple(models), int(window))

    def log_likelihoods(
        self, patches: ArrayLike, noise_variance: float = 0.0, *, workers: int | None = None
    ) -> Floats:
        """Score patches of shape (..., rows, columns) in white noise, as (..., classes)."""
        values, side = as_raster(patches, "patches"), self.window
        if values.ndim < 2 or np.ndim(noise_variance):
            raise ValueError("Give patches of shape (..., rows, columns) and one noise_variance.")
        *batch, rows, columns = values.shape
        padding = (0, 0), (0, -rows % side), (0, -columns % side)
        padded = np.pad(values.reshape(-1, rows, columns), padding, constant_values=np.nan)
        tiles = padded.reshape(len(padded), -1, side, padded.shape[2] // side, side).swapaxes(2, 3)
        windows = tiles.reshape(-1, side**2)
        scores = [
            log_likelihoods(model, windows - mean, noise_variance, workers=workers)
            for mean, model in zip(self.means, self.models, strict=True)
        ]
        return np.asarray(np.stack(scores, axis=-1).reshape(*batch, -1, len(scores)).sum(axis=-2))

    def probabilities(
        self,
        patches: ArrayLike,
        noise_variance: float = 0.0,
        *,
        prior: ArrayLike | None = None,
        workers: int | None = None,
    ) -> Floats:
        """Return each class's probability, in the order of `labels`, from equal odds or `prior`."""
        count = len(self.labels)
        odds = np.full(count, 1 / count) if prior is None else np.asarray(prior, dtype=np.float64)
        if odds.shape != (count,) or (odds < 0).any() or not abs(odds.sum() - 1) <= 1e-6:
            raise ValueError(f"prior must be {count} probabilities that sum to one; got {odds}.")
        scores = self.log_likelihoods(patches, noise_variance, workers=workers)
        return np.asarray(special.softmax(scores + special.xlogy(1, odds), axis=-1))

    def classify(
        self,
        patches: ArrayLike,
        noise_variance: float = 0.0,
        *,
        prior: ArrayLike | None = None,
        workers: int | None = None,
    ) -> NDArray[Any]:
        """Return the most probable label of each patch."""
        chances = self.probabilities(patches, noise_variance, prior=prior, workers=workers)
        return np.asarray(np.fromiter(self.labels, dtype=object)[chances.argmax(axis=-1)])


def _images(given: Any, label: Hashable) -> list[Floats]:
    several = np.iterable(given) and np.ndim(next(iter(given), 0)) > 1
    images = [as_raster(each, f"An example of {label}") for each in (given if several else [given])]
    for image in images:
        if image.ndim != 2 or min(image.shape) <= 4 or np.isnan(image).any():
            raise ValueError(
                f"The examples of {label} must be grey images of at least 5 x 5 pixels, "
                f"without gaps; one has shape {image.shape} and {np.isnan(image).sum()} gaps."
            )
    return images


def _moments(images: list[Floats], window: int, label: Hashable) -> tuple[float, Floats]:
    """Return the mean, and a window's covariance by Welch's method, which keeps it definite."""
    length = 4 * window
    power, weight, levels = np.zeros((length, length // 2 + 1)), 0.0, []
    for image in images:
        shape = np.minimum(image.shape, 2 * window)
        taper = np.outer(*(np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in shape))
        segments = np.lib.stride_tricks.sliding_window_view(image, tuple(shape))
        rows, columns = (
            np.linspace(0, room - 1, 1 + -(-2 * (room - 1) // side)).astype(np.int64)
            for room, side in zip(segments.shape, shape, strict=False)
        )
        for row in rows:
            some = segments[row, columns]
            level = some.mean(axis=(1, 2), keepdims=True)
            spectra = fft.rfft2((some - level) * taper, (length, length))
            power += np.sum(np.abs(spectra) ** 2, axis=0)
            weight += len(some) * np.sum(taper**2)
            levels.extend(level.ravel())
    by_lag = fft.irfft2(power, (length, length)) / weight
    variance = by_lag[0, 0]
    if not variance > 1e-24 * np.mean(np.square(levels)):
        raise ValueError(f"The examples of {label} are flat, so they have no texture.")
    lag = np.subtract.outer(np.arange(window), np.arange(window))
    matrix = by_lag[lag[:, None, :, None], lag[None, :, None, :]].reshape(window**2, -1)
    matrix += np.var(levels) + _FLOOR * variance * np.eye(window**2)
    return float(np.mean(levels)), matrix
