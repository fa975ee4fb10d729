"""The entries of the model file for each kind of learned model."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Ints
from marfield._core.memory import machine_memory
from marfield.files.entries import NULL, NUMBER, Json, entries, typed
from marfield.learn.definite import is_definite
from marfield.learn.discrete_tree import CategoricalTree
from marfield.learn.gaussian import GaussianModel
from marfield.learn.gaussian_tree import GaussianTree
from marfield.learn.penalized import SparseLowRank
from marfield.learn.samples import Names
from marfield.learn.sim_model import SimModel
from marfield.tree.discrete import DiscreteTree

_LIST, _NAME = (list,), (str, int, float, bool)
_SCALES = {"columns": _LIST, "mean": _LIST, "scale": _LIST}
_TREE = {"parent": _LIST, "correlation": _LIST}
_WORKING_BYTES = 64  # For each entry of a dense precision.


def encode_gaussian_tree(tree: GaussianTree) -> Json:
    return _encode_scales(tree) | {name: getattr(tree, name).tolist() for name in _TREE}


def decode_gaussian_tree(body: Json) -> GaussianTree:
    body = entries(body, "the model", **_SCALES, **_TREE)
    return GaussianTree(**_decode_scales(body), **_decode_tree(body))


def encode_categorical_tree(tree: CategoricalTree) -> Json:
    return {
        "columns": _plain(tree.columns),
        "categories": [_plain(values) for values in tree.categories],
        "parent": tree.parent.tolist(),
        "prior": tree.model.prior.tolist(),
        "transition": tree.model.transition.tolist(),
    }


def decode_categorical_tree(body: Json) -> CategoricalTree:
    names = "columns", "categories", "parent", "prior", "transition"
    body = entries(body, "the model", **dict.fromkeys(names, _LIST))
    parent, prior = _integers(body, "parent"), _floats(body, "prior")
    return CategoricalTree(
        columns=_names(body["columns"], "'columns'"),
        categories=tuple(_names(values, "'categories'") for values in body["categories"]),
        parent=parent,
        model=DiscreteTree(parent, prior, _floats(body, "transition", 3)),
    )


def encode_sparse_low_rank(model: SparseLowRank) -> Json:
    return _encode_scales(model) | {
        "sparse": _encode_symmetric(model.sparse),
        "loadings": model.loadings.T.tolist(),
        "alpha": model.alpha,
        "beta": model.beta if model.beta < math.inf else None,
        "objective": model.objective,
        "violation": model.violation,
    }


def decode_sparse_low_rank(body: Json) -> SparseLowRank:
    figures = dict.fromkeys(("alpha", "objective", "violation"), NUMBER)
    body = entries(
        body, "the model", **_SCALES, **figures, sparse=(dict,), loadings=_LIST, beta=NUMBER + NULL
    )
    size = len(body["columns"])
    loadings = _floats(body, "loadings", 2).T if body["loadings"] else np.empty((size, 0))
    if len(loadings) != size or loadings.shape[1] > size:
        raise ValueError(f"'loadings' must hold up to {size} factors of {size} numbers.")
    model = SparseLowRank(
        **_decode_scales(body),
        sparse=_decode_symmetric(body, "sparse", size).toarray(),
        loadings=loadings,
        beta=math.inf if body["beta"] is None else float(body["beta"]),
        alpha=float(body["alpha"]),
        objective=float(body["objective"]),
        violation=float(body["violation"]),
    )
    _require_definite(model.sparse - model.low_rank)
    return model


def encode_sim(model: SimModel) -> Json:
    return encode_gaussian_tree(model.tree) | {
        "conditional_covariance": _encode_symmetric(model.conditional_covariance),
        "labels": list(model.labels),
        "gamma": model.gamma,
    }


def decode_sim(body: Json) -> SimModel:
    own = {"conditional_covariance": (dict,), "labels": _LIST, "gamma": NUMBER}
    body = entries(body, "the model", **_SCALES, **_TREE, **own)
    conditional = _decode_symmetric(body, "conditional_covariance", len(body["parent"]))
    model = SimModel(
        **_decode_scales(body),
        **_decode_tree(body),
        conditional_covariance=conditional,
        labels=tuple(typed(label, "each of 'labels'", (str,)) for label in body["labels"]),
        gamma=float(body["gamma"]),
    )
    _require_definite(conditional.toarray())
    # The precision Jh + Sc^-1, multiplied by Sc on both sides.
    _require_definite((conditional @ model.links @ conditional + conditional).toarray())
    return model


def _encode_scales(model: GaussianModel) -> Json:
    mean, scale = model.mean.tolist(), model.scale.tolist()
    return {"columns": _plain(model.columns), "mean": mean, "scale": scale}


def _decode_scales(body: Json) -> Json:
    mean, scale = _floats(body, "mean"), _floats(body, "scale")
    return {"columns": _names(body["columns"], "'columns'"), "mean": mean, "scale": scale}


def _decode_tree(body: Json) -> Json:
    return {"parent": _integers(body, "parent"), "correlation": _floats(body, "correlation")}


def _encode_symmetric(matrix: Any) -> Json:
    upper = sparse.triu(sparse.coo_array(matrix), format="coo")
    return {"row": upper.row.tolist(), "column": upper.col.tolist(), "value": upper.data.tolist()}


def _decode_symmetric(body: Json, name: str, size: int) -> Any:
    if _WORKING_BYTES * size**2 > machine_memory():
        raise ValueError(f"a model of {size:,} nodes would not fit in this machine's memory.")
    parts = entries(body[name], repr(name), row=_LIST, column=_LIST, value=_LIST)
    row, column = _integers(parts, "row"), _integers(parts, "column")
    value = _floats(parts, "value")
    if not row.size == column.size == value.size or not np.all(
        (row >= 0) & (row <= column) & (column < size)
    ):
        raise ValueError(f"{name!r} must list the upper triangle of a {size} x {size} matrix.")
    upper = sparse.csr_array((value, (row, column)), shape=(size, size))
    return sparse.csr_array(upper + sparse.triu(upper, 1).T)


def _require_definite(matrix: Floats) -> None:
    if not (np.isfinite(matrix).all() and is_definite(matrix)):
        raise ValueError("its precision is not positive definite.")


def _plain(names: Names) -> list[Any]:
    values = [name.item() if isinstance(name, np.generic) else name for name in names]
    for value in values:
        if type(value) not in _NAME:
            raise ValueError(f"A model file takes text or numbers as names; got {value!r}.")
    return values


def _names(found: Any, where: str) -> Names:
    return tuple(typed(name, f"each of {where}", _NAME) for name in typed(found, where, _LIST))


def _integers(body: Json, name: str) -> Ints:
    return np.array([typed(each, f"each of {name!r}", (int,)) for each in body[name]], np.int64)


def _floats(body: Json, name: str, axes: int = 1) -> Floats:
    cells = np.array(body[name], dtype=object)
    if cells.ndim != axes or not set(map(type, cells.ravel())) <= set(NUMBER):
        raise ValueError(f"{name!r} must be a list of {'equal lists of ' * (axes - 1)}numbers.")
    values = cells.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError(f"{name!r} must be finite.")
    return values
