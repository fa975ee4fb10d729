"""Photographs: PNG, JPEG, BMP and WebP."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from marfield._core.arrays import Floats
from marfield.files.paths import check_readable
from marfield.kriging.capacity import check_fits

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}
PHOTOGRAPH_SUFFIXES = tuple(_FORMATS)
_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True},
}


@dataclass(frozen=True, eq=False)
class Photograph:
    """Upright pixels of shape (rows, columns, 1 or 3), NaN where they are wholly transparent."""

    values: Floats
    alpha: NDArray[np.uint8] | None
    deep: bool  # Sixteen bits a pixel, not eight.
    info: dict[str, Any]  # The colour profile and resolution.

    def check_output(self, path: Path) -> None:
        """Refuse a format that would lose the photograph's depth or transparency."""
        kind = _FORMATS.get(path.suffix.lower())
        if kind is None:
            raise ValueError(f"A photograph is written as {', '.join(_FORMATS)}; got {path}.")
        if (self.deep and kind != "PNG") or (self.alpha is not None and kind in ("JPEG", "BMP")):
            raise ValueError(f"{kind} holds neither 16 bits nor transparency. Write a .png file.")


def read_photograph(path: Path) -> Photograph:
    check_readable(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=sorted(set(_FORMATS.values()))) as image:
                return _decoded(image, path)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as a photograph: {error}") from error


def _decoded(image: Any, path: Path) -> Photograph:
    check_fits(image.size[::-1])
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise ValueError(f"{path} is an animation. Save the frame that you want by itself.")
    deep = image.mode.startswith("I")
    if not deep and any(";16B" in str(tile[3]) for tile in image.tile):
        raise ValueError(f"{path} has several channels of 16 bits. Save it as TIFF to keep them.")
    info = {key: image.info[key] for key in ("icc_profile", "dpi") if key in image.info}
    if image.mode == "CMYK":
        info.pop("icc_profile", None)
    upright: Any = ImageOps.exif_transpose(image)
    if deep:
        return Photograph(np.asarray(upright, dtype=np.float64)[:, :, None], None, True, info)
    grey = image.mode in ("1", "L", "LA")
    pixels = np.asarray(upright.convert("LA" if grey else "RGBA"))
    values, alpha = pixels[:, :, :-1].astype(np.float64), pixels[:, :, -1]
    values[alpha == 0] = np.nan
    return Photograph(values, alpha if alpha.min() < 255 else None, False, info)


def write_photograph(values: Floats, like: Photograph, path: Path) -> None:
    """Write new values with a photograph's depth, transparency and colour profile."""
    depth = np.uint16 if like.deep else np.uint8
    pixels = np.nan_to_num(values).round().clip(0, np.iinfo(depth).max).astype(depth)
    if like.alpha is not None:
        pixels = np.dstack([pixels, like.alpha])
    kind = _FORMATS[path.suffix.lower()]
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image.save(path, kind, **like.info, **_OPTIONS.get(kind, {}))
