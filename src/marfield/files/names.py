"""Finding the variable, band or column that a user means."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

_MOST_LISTED = 40


def find_name(wanted: str, names: Sequence[str], kind: str, path: Path) -> int:
    """Return the position of `wanted`: a name as written, in any case, or a number from 1."""
    matches = matching(wanted, names)
    if len(matches) == 1:
        return matches[0]
    if matches:
        numbers = " or ".join(str(index + 1) for index in matches)
        raise ValueError(f"{path} has more than one {kind} {wanted!r}. Give its number: {numbers}.")
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise ValueError(f"{path} has no {kind} {wanted!r}. Its {kind}s are: {listed(names)}.")


def matching(wanted: str, names: Sequence[str]) -> list[int]:
    """Return the positions of `wanted`, or failing that, of names that differ in case or spaces."""
    exact = [index for index, name in enumerate(names) if name == wanted]
    return exact or [index for index, name in enumerate(names) if _plain(name) == _plain(wanted)]


def listed(names: Sequence[str]) -> str:
    """Join names for a message."""
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _plain(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
