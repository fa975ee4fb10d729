"""How large a file of text, or a table, this machine can hold."""

from pathlib import Path

from marfield._core.memory import machine_memory

_MEMORY_PER_BYTE = 25  # Text grows about this much on its way to numbers.


def size_limit() -> int:
    """Return the most bytes that a table may have, once uncompressed."""
    return machine_memory() // _MEMORY_PER_BYTE


def check_size(path: Path, size: int) -> None:
    """Refuse a table of `size` bytes if it could not be held."""
    if size > size_limit():
        raise ValueError(
            f"{path} is too large: this machine's memory allows files of up to "
            f"{size_limit() / 1e6:,.0f} MB, uncompressed."
        )
