"""A result as labelled facts, for a terminal, a notebook and the report."""

import html
from collections.abc import Sequence

import numpy as np

from marfield.kriging.estimate import Estimate
from marfield.kriging.result import Result
from marfield.kriging.sills import sill_facts
from marfield.kriging.stack import StackResult

Facts = list[tuple[str, str]]


def facts(estimate: Estimate) -> Facts:
    """Describe the maps and the model behind them."""
    found = [("Shape", " x ".join(f"{size:,}" for size in np.shape(estimate.mean)))]
    if estimate.parts:
        found.append(("Data", f"{sum(part.problem.values.size for part in estimate.parts):,}"))
    for name in ("mean", "std"):
        # Maps that are computed on demand stay so.
        if not getattr(values := getattr(estimate, name), "chunks", None) and np.size(values):
            low, high = np.nanmin(values), np.nanmax(values)
            found.append((name.capitalize(), f"from {low:.6g} to {high:.6g}"))
    if isinstance(estimate, StackResult):
        how = "one model" if estimate.has_one_model else "a model each, in .layers"
        found.append(("Layers", f"{len(estimate.layers):,}, with {how}"))
        if estimate.has_one_model:
            found += model_facts(next(layer for layer in estimate.layers if layer))
    elif isinstance(estimate, Result):
        found += model_facts(estimate)
    if isinstance(estimate, Result | StackResult):
        found.append(("Log-likelihood", f"{estimate.log_likelihood:.8g}"))
    return found


def model_facts(result: Result) -> Facts:
    noise, space = float(np.median(result.noise_variance)), result.space
    unit = space.unit if space else None
    if space and space.time:
        unit = f"{unit + ', ' if unit else ''}the last in time"
    found = [
        ("Covariance", repr(result.covariance)),
        ("Noise variance", f"{'median ' if np.ndim(result.noise_variance) else ''}{noise:.4g}"),
        ("Trend", result.trend + (" and covariates" if space and space.covariates else "")),
        *sill_facts(result.covariance, noise, unit),
    ]
    if (power := result.warp.power) is not None:
        name = "log" if power == 0 else f"Box-Cox with power {power:g}"
        found.append(("Transform", f"{name}, and the model is that of the transformed values"))
    ends = zip(("at least", "at most"), result.warp.bounds, strict=True)
    if bounds := [f"{word} {bound:g}" for word, bound in ends if bound is not None]:
        found.append(("Bounds", " and ".join(bounds)))
    if result.local_variance:
        found.append(("Variance", "local, so the sills are averages over the map"))
    if result.validation is not None:
        remark = (
            ", transformed" * (power is not None) + ", at even variance" * result.local_variance
        )
        found.append(("Cross-validation", f"{result.validation}{remark}"))
    return found


def as_text(estimate: Estimate) -> str:
    return "\n".join([type(estimate).__name__, *(f"  {a}: {b}" for a, b in facts(estimate))])


def as_html(rows: Sequence[Sequence[str]], caption: str = "", head: Sequence[str] = ()) -> str:
    """Return a table whose first column labels its rows. Every cell stays text."""

    def cells(tag: str, texts: Sequence[str]) -> str:
        return "".join(f'<{tag} style="text-align:left">{html.escape(x)}</{tag}>' for x in texts)

    lines = [f"<caption>{html.escape(caption)}</caption>"] if caption else []
    lines += [f"<tr>{cells('th', head)}</tr>"] if head else []
    lines += [f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows]
    return "\n".join(["<table>", *lines, "</table>"])
