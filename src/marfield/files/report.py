"""One self-contained HTML page about a result."""

import base64
import html
import io
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from marfield.files.findings import Findings
from marfield.files.paths import save_text
from marfield.kriging.checks.approximation import Approximation
from marfield.kriging.checks.validation import Validation
from marfield.kriging.checks.variogram import Variogram
from marfield.kriging.display import pictures
from marfield.kriging.display.facts import as_html, facts, model_facts
from marfield.kriging.estimate import Estimate
from marfield.kriging.stack import StackResult

_MOST_MAPS, _MOST_LAYERS = 4, 60  # In a row of pictures, and in the table of models.
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1c2126; background: white;
  max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h2 {{ margin-top: 2.2rem; border-bottom: 1px solid #d5dae0 }}
img {{ display: block; max-width: 100%; margin: 1rem 0 }}
table {{ border-collapse: collapse }}
th, td {{ padding: 0.2rem 1.5rem 0.2rem 0; vertical-align: top; border-bottom: 1px solid #edf0f2 }}
th {{ overflow-wrap: normal }}
.note, footer {{ color: #56616b }}
footer {{ margin-top: 2rem }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
<footer>Made with marfield {version}.</footer>
</body>
</html>
"""
_WORDS = (
    "The partial sill is the field's variance, and the total sill adds the noise (the nugget). The "
    "length is the covariance's own parameter. At the practical range the correlation has fallen "
    "to 0.05, or for a spherical covariance to zero."
)


def save_report(
    result: Estimate,
    path: str | os.PathLike[str],
    *,
    validations: Sequence[Validation] = (),
    variogram: Variogram | None = None,
    approximation: Approximation | None = None,
) -> None:
    """Write a page with the maps, the variogram, the validation and the model of a result.

    Unless they are given, it computes the default variogram and leave-one-out.
    """
    found = Findings(validations=validations, variogram=variogram, approximation=approximation)
    save_text(report_html(result, found), Path(path))


def report_html(result: Estimate, found: Findings, notes: Sequence[str] = ()) -> str:
    body = [
        *map(_paragraph, notes),
        _section("Maps", lambda: _maps(result, found)),
        _section("Model", lambda: _model(result)),
        _section("Variogram", lambda: _variogram(found.variogram or result.variogram())),
        _section("Validation", lambda: _validation(found.validations or [result.cross_validate()])),
    ]
    if found.approximation:
        body.append(_section("Approximation", lambda: [_paragraph(repr(found.approximation))]))
    title = html.escape(f"Estimate of {(result.layout and result.layout.name) or 'the field'}")
    return _PAGE.format(title=title, body="\n".join(body), version=version("marfield"))


def _section(title: str, content: Callable[[], list[str]]) -> str:
    try:
        parts = content()
    except ValueError as error:  # A single datum has a map, say, but no variogram.
        parts = [_paragraph(f"Not available. {error}", "note")]
    return "\n".join([f"<h2>{title}</h2>", *parts])


def _maps(result: Estimate, found: Findings) -> list[str]:
    main = partial(pictures.estimate_figure, estimate=result)
    parts = [_image(main, "The data, the estimate and its standard deviation")]
    for group in (found.quantiles, found.exceedances, found.samples):
        if shown := dict(list(group.items())[:_MOST_MAPS]):
            scene, unitless = pictures.scene_of(result), group is found.exceedances
            draw = partial(pictures.extras_figure, scene=scene, extras=shown, unitless=unitless)
            parts.append(_image(draw, ", ".join(shown)))
    return parts


def _model(result: Estimate) -> list[str]:
    parts = [as_html(facts(result))]
    if isinstance(result, StackResult) and not result.has_one_model:
        each = {i: dict(model_facts(x)) for i, x in enumerate(result.layers[:_MOST_LAYERS]) if x}
        head = ["Covariance", "Noise variance", "Partial sill", "Total sill", "Practical range"]
        rows = [[str(i + 1), *(row.get(label, "") for label in head)] for i, row in each.items()]
        parts.append(as_html(rows, head=["Layer", *head]))
    return [*parts, _paragraph(_WORDS, "note")]


def _variogram(variogram: Variogram) -> list[str]:
    return [
        _image(partial(pictures.variogram_figure, variogram=variogram), "The variogram"),
        _paragraph(
            "Half the mean squared difference of the data, after any transform and less their "
            "trend. Larger dots hold more pairs. Angles turn from x towards y.",
            "note",
        ),
    ]


def _validation(validations: Sequence[Validation]) -> list[str]:
    head = ["Hidden", "RMSE", "MAE", "CRPS", "95 % coverage", "Values"]
    rows = [
        [
            x.method,
            *(f"{y:.4g}" for y in (x.rmse, x.mae, x.crps)),
            f"{x.coverage:.3f}",
            f"{x.count:,}",
        ]
        for x in validations
    ]
    images = [
        _image(partial(pictures.validation_figure, validation=x), x.method) for x in validations
    ]
    return [as_html(rows, head=head), *images]


def _paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{html.escape(text)}</p>'


def _image(draw: pictures.Drawing, description: str) -> str:
    pictures.save(draw, picture := io.BytesIO(), dpi=110)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{encoded}">'
