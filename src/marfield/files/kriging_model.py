"""A kriging model and its covariance as JSON objects."""

from dataclasses import asdict, fields
from typing import Any

import marfield
from marfield.covariance import families, fractional
from marfield.covariance.base import Covariance, Leaf, Product, Sum
from marfield.files.entries import NULL, NUMBER, Json, entries, typed
from marfield.kriging.model import KrigingModel, Space

_COMBINATIONS: dict[str, type[Sum | Product]] = {"sum": Sum, "product": Product}
_FAMILIES: dict[str, type[Leaf]] = {
    name: kind
    for name, kind in (vars(families) | vars(fractional)).items()
    if name in dir(marfield) and isinstance(kind, type) and issubclass(kind, Leaf)
}


def family_named(name: str) -> type[Leaf]:
    """Return the public covariance class of this name."""
    if name not in _FAMILIES:
        raise ValueError(f"{name} is none of {', '.join(_FAMILIES)}.")
    return _FAMILIES[name]


def encode_kriging(model: KrigingModel) -> Json:
    return {
        "covariance": encode_covariance(model.covariance),
        "noise_variance": model.noise_variance,
        "trend": model.trend,
        "box_cox_power": model.power,
        "lower_bound": model.bounds[0],
        "upper_bound": model.bounds[1],
        "local_variance": model.local_variance,
        "space": model.space and asdict(model.space),
    }


def decode_kriging(body: Json) -> KrigingModel:
    found = entries(
        body,
        "the model",
        covariance=(dict,),
        noise_variance=NUMBER + NULL,
        trend=(str,),
        box_cox_power=NUMBER + NULL,
        lower_bound=NUMBER + NULL,
        upper_bound=NUMBER + NULL,
        local_variance=(bool,),
        space=(dict, *NULL),
    )
    return KrigingModel(
        covariance=decode_covariance(found["covariance"]),
        noise_variance=found["noise_variance"],
        trend=found["trend"],
        power=found["box_cox_power"],
        bounds=(found["lower_bound"], found["upper_bound"]),
        local_variance=found["local_variance"],
        space=None if found["space"] is None else _space(found["space"]),
    )


def encode_covariance(covariance: Covariance) -> Json:
    if isinstance(covariance, Sum | Product):
        return {type(covariance).__name__.lower(): list(map(encode_covariance, covariance.parts))}
    if not isinstance(covariance, Leaf) or type(covariance) not in _FAMILIES.values():
        raise ValueError(f"{covariance!r} is code, which a model file cannot hold.")
    return {"family": type(covariance).__name__, **asdict(covariance)}


def decode_covariance(found: Any) -> Covariance:
    for name, combination in _COMBINATIONS.items():
        if name in typed(found, "a covariance", (dict,)):
            if not (parts := entries(found, f"the {name}", **{name: (list,)})[name]):
                raise ValueError(f"the {name} of covariances is empty.")
            return combination(tuple(map(decode_covariance, parts)))
    family = family_named(typed(found.get("family"), "a covariance's 'family'", (str,)))
    kinds = {each.name: NUMBER + (list,) * (each.name == "length") for each in fields(family)}
    parameters = entries(found, f"the {family.__name__} covariance", family=(str,), **kinds)
    del parameters["family"]
    if isinstance(lengths := parameters.get("length"), list):
        parameters["length"] = tuple(typed(each, "each length", NUMBER) for each in lengths)
    return family(**parameters)


def _space(found: Json) -> Space:
    kinds = {"geographic": (bool,), "time": (bool,), "unit": (str, *NULL)}
    return Space(**entries(found, "the space", dimension=(int,), covariates=(int,), **kinds))
