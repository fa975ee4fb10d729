"""Checked access to the entries of a JSON object."""

import reprlib
from typing import Any

Json = dict[str, Any]
NUMBER = (int, float)
NULL = (type(None),)
_WORDS = {
    dict: "an object",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    type(None): "null",
}


def entries(found: Any, where: str, /, **kinds: tuple[type, ...]) -> Json:
    """Return an object that has exactly these entries, each of one of its types."""
    typed(found, where, (dict,))
    for name in found:
        if name not in kinds:
            raise ValueError(f"{where} has the unknown entry {reprlib.repr(name)}.")
    for name, allowed in kinds.items():
        if name not in found:
            raise ValueError(f"{where} lacks the entry {name!r}.")
        typed(found[name], repr(name), allowed)
    return dict(found)


def typed(found: Any, where: str, allowed: tuple[type, ...]) -> Any:
    """Return a value of one of these types. True and false are not numbers."""
    if type(found) not in allowed:
        words = [_WORDS[kind] for kind in allowed if kind is not int or float not in allowed]
        raise ValueError(f"{where} must be {' or '.join(words)}; got {reprlib.repr(found)}.")
    return found
