"""Checks on paths, and writing that leaves either the whole output or nothing."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from marfield.files.suffixes import ZARR, has_suffix

_STORE_MARKS = ("zarr.json", ".zgroup")


def is_store(path: Path) -> bool:
    """Tell whether a path is a Zarr store: the one kind of folder that counts as a file."""
    return has_suffix(path, ZARR) and any((path / m).is_file() for m in _STORE_MARKS)


def check_readable(path: Path) -> None:
    """Refuse a path that is not a file with something in it."""
    if is_store(path):
        return
    if not path.is_file():
        raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if not os.access(path, os.R_OK):
        raise ValueError(f"{path} may not be read: permission denied.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty.")


def check_writable(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or each other."""
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("Two outputs have the same name. Give each its own.")
    sources = [source for source in inputs if source.exists()]
    for path in outputs:
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if path.exists() and not path.is_file() and not is_store(path):
            raise ValueError(f"Cannot write {path}: it exists and is not a file.")
        if not all(os.access(each, os.W_OK) for each in (path.parent, path) if each.exists()):
            raise ValueError(f"Cannot write {path}: permission denied.")
        held = (place for source in sources for place in (source, *source.resolve().parents))
        if path.exists() and any(map(path.samefile, held)):
            raise ValueError(f"The output {path} is also an input. Choose another name.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a stand-in for `path`. On success it, and any file written beside it, move there."""
    with tempfile.TemporaryDirectory(prefix=".marfield-", dir=path.parent) as folder:
        yield Path(folder) / path.name
        for written in sorted(Path(folder).iterdir()):
            target = path.parent / written.name
            if written.is_dir() and target.exists():  # A folder cannot replace anything.
                target.replace(Path(folder) / f"{written.name}.old")
            written.replace(target)


def write_together(writers: Mapping[Path, Callable[[Path], object]]) -> list[Path]:
    """Call each writer on a stand-in. Returns the files, which appear only if all succeed."""
    files: list[Path] = []
    with ExitStack() as stack:
        for path, write in writers.items():
            write(stand_in := stack.enter_context(staged(path)))
            files += sorted(path.with_name(file.name) for file in stand_in.parent.iterdir())
    return files


def save_text(text: str, path: Path) -> None:
    check_writable([path], [])
    with staged(path) as stand_in:
        stand_in.write_text(text, encoding="utf-8")
