"""The folder in which a long run keeps its finished parts, so that it can resume."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from marfield.kriging.large.tasks import task

_DIGEST = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True, eq=False)
class Saved(Mapping[str, NDArray[Any]]):
    """Named arrays in a file that is whole or absent. Each is read when it is asked for."""

    path: Path

    def exists(self) -> bool:
        return self.path.exists()

    def save(self, arrays: Mapping[str, Any]) -> None:
        unfinished = self.path.with_name(uuid4().hex)
        try:
            with unfinished.open("wb") as file:
                np.savez(file, **arrays)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self.path)
        except OSError as error:
            raise OSError(f"Cannot write in {self.path.parent}: {error.strerror}.") from error
        finally:
            unfinished.unlink(missing_ok=True)

    def load(self) -> dict[str, NDArray[Any]]:
        with np.load(self.path) as arrays:
            return dict(arrays)

    def __getitem__(self, name: str) -> NDArray[Any]:
        with np.load(self.path) as arrays:
            return np.asarray(arrays[name])

    def __iter__(self) -> Iterator[str]:
        with np.load(self.path) as arrays:
            return iter(list(arrays.files))

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class Scratch:
    """Holds each part's input and its result. It is a `Source` of the inputs."""

    folder: Path

    @classmethod
    def beside(cls, output: Path, inputs: Iterable[Path], settings: str) -> Scratch:
        """Find what a run with the same inputs and settings left, and drop what any other did."""
        digest = hashlib.blake2b(f"{version('marfield')} {settings}".encode(), digest_size=16)
        for source in inputs:
            for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
                stat = file.stat()
                digest.update(repr((file.resolve(), stat.st_size, stat.st_mtime_ns)).encode())
        folder = _partial(output) / digest.hexdigest()
        folder.parent.mkdir(exist_ok=True)
        for other in folder.parent.iterdir():
            if other != folder and _DIGEST.fullmatch(other.name):
                shutil.rmtree(other)
        folder.mkdir(exist_ok=True)
        return cls(folder)

    def input(self, layer: int, part: int) -> Saved:
        return Saved(self.folder / f"input-{layer}-{part}.npz")

    def result(self, layer: int, part: int) -> Saved:
        return Saved(self.folder / f"result-{layer}-{part}.npz")

    def has_results(self) -> bool:
        return any(self.folder.glob("result-*"))

    def piece(self, layer: int, part: int) -> Any:
        return task(Saved.load, self.input(layer, part))

    def remove(self) -> None:
        # After a failure, tasks may still be writing.
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # Somebody keeps other files there.
            self.folder.parent.rmdir()


def check_room(output: Path, size: float) -> None:
    """Refuse work that needs more of the output's disk than is free, or is held by its parts."""
    needed = size - sum(file.stat().st_size for file in _partial(output).glob("*/*"))
    if needed > (free := shutil.disk_usage(output.parent).free):
        raise ValueError(
            f"This work needs about {needed / 1e9:,.1f} GB of disk space in "
            f"{output.absolute().parent}, and {free / 1e9:,.1f} GB are free."
        )


def _partial(output: Path) -> Path:
    return output.absolute().with_name(f"{output.name}.partial")
