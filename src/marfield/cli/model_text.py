"""Covariances written as text, the way that they print."""

import ast
import operator
from typing import Any

from marfield.covariance.base import Covariance
from marfield.files.kriging_model import family_named

_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul}


def model_arguments(
    covariance: str | None, family: str | None, trend: str | None
) -> dict[str, Any]:
    """Turn --covariance, --family and --trend into arguments of `fill` and `krige`."""
    return {
        "covariance": None if covariance is None else parse_covariance(covariance),
        "family": family and (parse_covariance(family) if "(" in family else family.lower()),
        "trend": trend and trend.lower(),
    }


def parse_covariance(text: str) -> Covariance:
    """Build a covariance from class names, numbers, + and *. The text is never run as code."""
    try:
        covariance = _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"Cannot read the covariance {text!r}: {error}") from error
    if not isinstance(covariance, Covariance):
        raise ValueError(f"{text!r} is not a covariance.")
    return covariance


def _value(node: ast.expr) -> Any:
    match node:
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            terms = _value(left), _value(right)
            if not all(isinstance(term, Covariance | int | float) for term in terms):
                raise ValueError("only covariances and numbers add and multiply.")
            return _OPERATORS[type(operation)](*terms)
        case ast.Call(ast.Name(name), [], keywords):
            return family_named(name)(**{str(each.arg): _value(each.value) for each in keywords})
        case ast.Call() | ast.Name():
            raise ValueError(
                "write it as Matern(variance=4, length=30, smoothness=0.5), "
                "or fit a family by name with --family."
            )
    return ast.literal_eval(node)
