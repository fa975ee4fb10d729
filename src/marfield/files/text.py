"""Text files, gzipped or not, within the limit of size."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marfield.files.limits import check_size, size_limit
from marfield.files.suffixes import has_suffix

_TEXT_PER_CELL = 20
_MOST_QUOTED_LINES = 300


def read_text(path: Path, encoding: str) -> str:
    """Return the whole text."""
    check_size(path, path.stat().st_size)
    with _opened(path, encoding) as file:
        return _checked(path, file.read(size_limit() + 1))


def batches(path: Path, encoding: str, size: int) -> Iterator[str]:
    """Yield runs of whole lines, which do not end within quotes if they can help it."""
    total = 0
    with _opened(path, encoding) as file:
        while text := file.read(size):
            lines = [text + file.readline(size_limit() + 1)]
            is_open = lines[0].count('"') % 2
            while is_open and len(lines) < _MOST_QUOTED_LINES:
                lines.append(file.readline(size))
                is_open ^= lines[-1].count('"') % 2
            yield _checked(path, text := "".join(lines))
            total += len(text)
            check_size(path, total // _TEXT_PER_CELL)


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[Any]:
    opener = gzip.open if has_suffix(path, ".gz") else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except (OSError, EOFError, LookupError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


def _checked(path: Path, text: str) -> str:
    check_size(path, len(text))
    if "\0" in text:  # pandas would end a cell there without a word.
        raise ValueError(f"{path} holds NUL bytes: it is damaged, or needs another --encoding.")
    return text.removeprefix("\ufeff")
