"""The further maps and the checks that a command's options ask for."""

from typing import Any

import numpy as np

from marfield.cli.options import Products
from marfield.covariance.base import positive
from marfield.files.findings import Findings
from marfield.kriging.checks.validation import METHODS
from marfield.kriging.estimate import Estimate, checked_probability
from marfield.kriging.labelled import labelled_like

MAPS = {
    "mean": "estimate of the field",
    "std": "standard deviation of the estimate's error",
    "predictive_std": "standard deviation of a new measurement about the estimate",
}


def meanings(products: Products) -> dict[str, str]:
    """Check the options, and return the name and the meaning of each map to be written."""
    validation_methods(products)
    if products.predictive and not (products.quantile or products.exceed):
        raise ValueError("--predictive needs a --quantile or an --exceed.")
    if not np.isfinite(products.exceed or 0).all():
        raise ValueError("--exceed takes a finite number.")
    what = "a new measurement" if products.predictive else "the field"
    found = dict(MAPS)
    for level in map(checked_probability, products.quantile or ()):
        found[f"quantile_{level:.10g}"] = f"{level:.10g} quantile of {what}"
    for level in products.exceed or ():
        found[f"exceedance_{level:.10g}"] = f"probability that {what} exceeds {level:.10g}"
    return found | dict.fromkeys(sample_names(products), "conditional sample of the field")


def sample_names(products: Products) -> list[str]:
    digits = len(str(products.samples))
    return [f"sample_{number + 1:0{digits}}" for number in range(products.samples)]


def validation_methods(products: Products) -> list[str]:
    methods = [{"loo": METHODS[0]}.get(x.lower(), x.lower()) for x in products.validate or ()]
    if unknown := set(methods) - set(METHODS):
        raise ValueError(f"--validate takes {' or '.join(METHODS)}; got {unknown.pop()!r}.")
    if products.block_size is not None:
        positive("--block-size", products.block_size)
        methods.append("blocks")
    return list(dict.fromkeys(methods)) or [METHODS[0]] * bool(products.residuals)


def findings_of(result: Estimate, products: Products) -> Findings:
    options: dict[str, Any] = {"predictive": products.predictive}
    drawn = result.sample(products.samples, products.seed) if products.samples else ()
    return Findings(
        quantiles={
            f"quantile_{level:.10g}": result.quantile(level, **options)
            for level in products.quantile or ()
        },
        exceedances={
            f"exceedance_{level:.10g}": result.exceedance(level, **options)
            for level in products.exceed or ()
        },
        samples={
            name: labelled_like(result.mean, values, name)
            for name, values in zip(sample_names(products), drawn, strict=True)
        },
        validations=[
            result.cross_validate(
                method,
                block_size=products.block_size if method == "blocks" else None,
                folds=products.folds,
                rng=products.seed,
            )
            for method in validation_methods(products)
        ],
        variogram=result.variogram() if products.variogram else None,
        approximation=result.approximation_error() if products.check_approximation else None,
    )
