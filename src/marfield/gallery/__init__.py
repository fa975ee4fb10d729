"""Worked examples that draw figures and print their numbers beside the published ones.

The entry ``some-name`` is the module ``some_name``, with a function ``run(page)`` that uses the
public API and reports through `marfield.gallery.page.Page`. It is imported only when it runs.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    summary: str
    takes: str = ""  # What a user's file must hold, if the entry can run on one.


ENTRIES: tuple[Entry, ...] = (
    # Tree models
    # Graph solvers
    # Structure learning
)
