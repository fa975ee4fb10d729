"""Models as readable, versioned JSON files."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from marfield._core.memory import machine_memory
from marfield.files import learned_model as learned
from marfield.files.entries import Json
from marfield.files.kriging_model import decode_kriging, encode_kriging
from marfield.files.paths import check_readable, save_text
from marfield.kriging.model import KrigingModel
from marfield.learn import CategoricalTree, GaussianTree, SimModel, SparseLowRank

FORMAT, VERSION = "marfield-model", 1
_MEMORY_PER_BYTE = 50  # What Python's objects may take, for each byte of JSON.
# With an indent, json puts each number of a list on a line of its own. No text holds a line break.
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+.\deE,\s]+\]")


class Kind(NamedTuple):
    """`encode` gives the entries that follow the envelope, and `decode` gets only those.

    `decode` raises ValueError, with a sentence in lower case, for entries that make no model.
    """

    model_type: type
    encode: Callable[[Any], Json]
    decode: Callable[[Json], Any]


KINDS = {
    "kriging": Kind(KrigingModel, encode_kriging, decode_kriging),
    "gaussian-tree": Kind(GaussianTree, learned.encode_gaussian_tree, learned.decode_gaussian_tree),
    "categorical-tree": Kind(
        CategoricalTree, learned.encode_categorical_tree, learned.decode_categorical_tree
    ),
    "sparse-low-rank": Kind(
        SparseLowRank, learned.encode_sparse_low_rank, learned.decode_sparse_low_rank
    ),
    "sim": Kind(SimModel, learned.encode_sim, learned.decode_sim),
}


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model, or the ``model`` of a result, as JSON. The file appears whole or not at all.

    Examples
    --------
    >>> import marfield as mf
    >>> path = getfixture("tmp_path") / "model.json"
    >>> mf.save_model(mf.KrigingModel(covariance=mf.Spherical(length=900), power=0), path)
    >>> mf.load_model(path).covariance
    Spherical(variance=1, length=900)
    """
    save_text(model_json(model), Path(path))


def model_json(model: Any) -> str:
    """Return the text of a model's file."""
    name = _kind_of(model) or _kind_of(model := getattr(model, "model", model))
    if name is None:
        kinds = ", ".join(kind.model_type.__name__ for kind in KINDS.values())
        raise ValueError(f"A model file holds one of {kinds}; got {type(model).__name__}.")
    envelope = {"format": FORMAT, "version": VERSION, "kind": name}
    text = json.dumps(envelope | KINDS[name].encode(model), indent=2, allow_nan=False)
    return _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[0][1:-1].split())}]", text) + "\n"


def load_model(path: str | os.PathLike[str], kind: str | None = None) -> Any:
    """Read a model that `save_model` wrote. With `kind`, refuse models of the other kinds."""
    body = _parsed(Path(path))
    if not isinstance(body, dict) or body.pop("format", None) != FORMAT:
        raise ValueError(f'{path} is not a marfield model: it lacks "format": "{FORMAT}".')
    version, found = body.pop("version", None), body.pop("kind", None)
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} is from a newer marfield: its format has version {version}, and this one "
            f"reads up to {VERSION}. Install a newer one."
        )
    if type(version) is not int or version < 1 or not isinstance(found, str):
        raise ValueError(f"{path} is damaged: it needs a version from 1 and a kind.")
    if found not in (wanted := [kind] if kind else list(KINDS)):
        raise ValueError(f"{path} holds a model of kind {found!r}, not {' or '.join(wanted)}.")
    try:
        return KINDS[found].decode(body)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks the entry {error}.") from error
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _kind_of(model: Any) -> str | None:
    return next((name for name, kind in KINDS.items() if isinstance(model, kind.model_type)), None)


def _parsed(path: Path) -> Any:
    check_readable(path)
    if (size := path.stat().st_size) * _MEMORY_PER_BYTE > machine_memory():
        raise ValueError(f"{path} is too large to read as a model: {size / 1e6:,.0f} MB.")
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_once_each, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not JSON: {error}.") from error


def _once_each(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        name, _ = Counter(name for name, _ in pairs).most_common(1)[0]
        raise ValueError(f"the entry {name!r} is given twice")
    return found


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number that a model can hold")
