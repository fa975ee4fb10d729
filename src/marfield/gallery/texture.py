"""Telling textures apart by likelihood, in noise and with gaps."""

import numpy as np
from scipy import ndimage

import marfield as mf
from marfield._core.arrays import Floats
from marfield.gallery.page import Page

_NOISES = (0.0, 0.5, 1.0, 2.0, 3.0, 5.0)  # Standard deviations. Each texture's is one.


def run(page: Page) -> None:
    window, across = page.pick(small=(8, 8), default=(24, 16), full=(32, 32))
    rng, side = np.random.default_rng(0), window * across
    images = _textures(side, rng)
    examples = {name: image[: side // 2] for name, image in images.items()}
    textures = mf.Textures.learn(examples, window=window, workers=page.workers)

    held_out = np.array([image[side // 2 :] for image in images.values()])
    patches = held_out.reshape(len(images), -1, window, across, window).swapaxes(2, 3)
    gaps = np.where(rng.random((window, window)) < 0.5, np.nan, 0.0)
    truth, accuracy = np.reshape(list(images), (-1, 1, 1)), []
    for noise in _NOISES:
        noisy = rng.normal(patches, noise)
        labels = textures.classify([noisy, noisy + gaps], noise**2, workers=page.workers)
        accuracy.append(np.mean(labels == truth, axis=(1, 2, 3)))
    names = ["Whole patches", "Half the pixels"]
    page.say(f"Accuracy on {labels[0].size} held-out patches of {window} x {window}:")
    page.table(["Noise", *names], zip(_NOISES, *np.transpose(accuracy), strict=True))
    page.images("classes", {n: image[:96, :96] for n, image in images.items()}, cmap="gray")
    with page.figure("accuracy") as axes:
        axes.plot(_NOISES, accuracy, "o-", label=names)
        axes.axhline(1 / len(images), color="0.6", linestyle=":", label="Chance")
        axes.set(xlabel="Noise, in the textures' standard deviations", ylabel="Accuracy")
        axes.legend()


def _textures(side: int, rng: np.random.Generator) -> dict[str, Floats]:
    def smooth(width: float | tuple[float, float]) -> Floats:
        return np.asarray(ndimage.gaussian_filter(rng.standard_normal((side, side)), width))

    images = {
        "wood": smooth((4.0, 0.8)) + 0.05 * smooth(0.5),
        "pebbles": np.tanh(12 * smooth(1.8)) + 0.4 * smooth(0.5),
        "cloth": smooth((2.5, 0.8)) + smooth((0.8, 2.5)) + 0.05 * smooth(0.5),
    }
    return {name: (image - image.mean()) / image.std() for name, image in images.items()}
