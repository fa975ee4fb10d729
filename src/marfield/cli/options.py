"""Options that more than one command takes."""

from pathlib import Path
from typing import Annotated

from typer import Option

Covariance = Annotated[
    str | None,
    Option(
        metavar="MODEL",
        help="Use this covariance as it is, written as the command prints it: "
        "'Matern(variance=4, length=30, smoothness=0.5)'.",
    ),
]
Family = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Fit only this family, such as exponential, matern32 or spherical, "
        "or start the fit from a MODEL.",
    ),
]
Trend = Annotated[
    str | None,
    Option(metavar="none|constant|linear", help="The trend. Chosen with the model if left out."),
]
Tolerance = Annotated[
    float, Option(help="RMS error allowed in the mean, in posterior standard deviations.")
]
Workers = Annotated[int | None, Option(min=1, help="Threads to use. Every core if left out.")]
Nodata = Annotated[
    list[float] | None,
    Option(metavar="NUMBER", help="A value that means missing, such as -9999. May be repeated."),
]
Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Draw the result in a .png, .jpg, .pdf or .svg file.")
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print nothing but results and errors.")]
