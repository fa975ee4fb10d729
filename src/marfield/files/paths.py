"""Checks on paths, and writing that leaves either the whole output or nothing."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def check_readable(path: Path) -> None:
    """Refuse a path that is not a file with something in it."""
    if not path.is_file():
        raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if not os.access(path, os.R_OK):
        raise ValueError(f"{path} may not be read: permission denied.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty.")


def check_writable(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse outputs that cannot be written, or that would replace an input."""
    sources = [source for source in inputs if source.exists()]
    for path in outputs:
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if path.exists() and not path.is_file():
            raise ValueError(f"Cannot write {path}: it exists and is not a file.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: permission denied.")
        if path.exists() and any(path.samefile(source) for source in sources):
            raise ValueError(f"The output {path} is also an input. Choose another name.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a stand-in for `path`. On success it, and any file written beside it, move there."""
    with tempfile.TemporaryDirectory(prefix=".marfield-", dir=path.parent) as folder:
        yield Path(folder) / path.name
        for written in sorted(Path(folder).iterdir()):
            written.replace(path.parent / written.name)
