"""Options that more than one command takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from marfield.files.table import Dialect


def output(text: str, metavar: str = "FILE") -> Any:
    return Option("--output", "-o", metavar=metavar, help=text)


Workers = Annotated[int | None, Option(min=1, help="Threads to use. Every core if left out.")]
Nodata = Annotated[
    list[float] | None,
    Option(
        metavar="NUMBER",
        help="A value that means missing, such as -9999, or nan if none does. May be repeated.",
    ),
]
Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Draw the result in a .png, .jpg, .pdf or .svg file.")
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print nothing but results and errors.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook to read.")]
At = Annotated[
    Path | None,
    Option(metavar="FILE", help="Estimate at a table's rows, or over GeoJSON shapes."),
]
AtCoords = Annotated[str | None, Option(metavar="X,Y", help="The coordinate columns of --at.")]
Like = Annotated[
    str | None, Option(metavar="RASTER", help="Estimate on the cells of FILE or FILE:VARIABLE.")
]
Spacing = Annotated[
    str | None,
    Option(
        metavar="STEP[,STEP]",
        help="Estimate on a grid with this step: coordinate units, degrees or days.",
    ),
]
Block = Annotated[
    str | None,
    Option(
        metavar="SIZE[,SIZE]",
        help="Estimate the average over a block of this size around each target.",
    ),
]
Geographic = Annotated[
    bool | None,
    Option(
        "--geographic/--planar",
        help="Whether coordinates are longitude and latitude. The files decide if left out.",
    ),
]


def check_targets(at: Path | None, like: str | None, spacing: str | None) -> None:
    if sum(option is not None for option in (at, like, spacing)) > 1:
        raise ValueError("Give only one of --at, --like and --spacing.")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How tables are written. See `with_groups`."""

    nodata: Nodata = None
    separator: Annotated[
        str | None, Option(metavar="CHARACTER", help="The separator of cells, tab or space.")
    ] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of text files.")] = "utf-8"

    def dialect(self, **more: str | None) -> "Dialect":
        from marfield.files.table import Dialect

        given: dict[str, Any] = vars(self) | more | {"nodata": tuple(self.nodata or ())}
        return Dialect(**given)


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What is assumed about the field. See `with_groups`."""

    covariance: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Use this covariance as it is, written as the command prints it: "
            "'Matern(variance=4, length=30, smoothness=0.5)'.",
        ),
    ] = None
    family: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Fit only this family, such as exponential, matern32 or spherical, "
            "or start the fit from a MODEL.",
        ),
    ] = None
    trend: Annotated[
        str | None,
        Option(
            metavar="none|constant|linear", help="The trend. Chosen with the model if left out."
        ),
    ] = None
    transform: Annotated[
        str | None,
        Option(
            metavar="log|sqrt|box-cox|POWER",
            help="Krige a transform of skewed values. The outputs stay in the values' units.",
        ),
    ] = None
    lower_bound: Annotated[
        float | None, Option(help="The least value that the field can take, such as 0.")
    ] = None
    upper_bound: Annotated[float | None, Option(help="The greatest value.")] = None
    local_variance: Annotated[
        bool | None,
        Option(
            "--local-variance/--even-variance",
            help="Let error bars follow the local size of the errors. Even if left out.",
        ),
    ] = None
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Use the model that --save-model wrote.")
    ] = None
    tolerance: Annotated[
        float, Option(help="RMS error allowed in the mean, in posterior standard deviations.")
    ] = 0.05
    workers: Workers = None

    @property
    def inputs(self) -> list[Path]:
        return [self.model] if self.model else []

    def arguments(self) -> dict[str, Any]:
        """Return the arguments of `fill` and `krige` that these options stand for."""
        from marfield.cli.inputs import number_or_name
        from marfield.cli.model_text import model_arguments

        model = None
        if self.model:
            from marfield.files.model_file import load_model

            model = load_model(self.model, "kriging")
        given, saved = (self.lower_bound, self.upper_bound), model.bounds if model else (None, None)
        return model_arguments(self.covariance, self.family, self.trend) | {
            "transform": number_or_name(self.transform and self.transform.lower()),
            "bounds": [old if new is None else new for new, old in zip(given, saved, strict=True)],
            "local_variance": self.local_variance,
            "model": model,
            "tolerance": self.tolerance,
            "workers": self.workers,
        }


@dataclass(frozen=True, kw_only=True)
class Products:
    """What is wanted besides the mean and its error bars. See `with_groups`."""

    quantile: Annotated[
        list[float] | None,
        Option(metavar="P", help="Add a map of this quantile, such as 0.95. May be repeated."),
    ] = None
    exceed: Annotated[
        list[float] | None,
        Option(
            metavar="VALUE", help="Add a map of the probability of exceeding this. May be repeated."
        ),
    ] = None
    predictive: Annotated[
        bool,
        Option("--predictive", help="Make both those of a new measurement, not of the field."),
    ] = False
    samples: Annotated[
        int, Option(metavar="N", min=0, max=10_000, help="Add so many conditional samples.")
    ] = 0
    seed: Annotated[int, Option(min=0, help="Another seed gives other samples and folds.")] = 0
    validate: Annotated[
        list[str] | None,
        Option(metavar="leave-one-out|blocks", help="Cross-validate. May be repeated."),
    ] = None
    block_size: Annotated[
        float | None,
        Option(help="The side of the hidden blocks. About 100 cover the data if left out."),
    ] = None
    folds: Annotated[int, Option(min=2, help="The folds into which blocks are dealt.")] = 5
    residuals: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Write the cross-validated prediction of each datum."),
    ] = None
    variogram: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the variogram by direction, as a table or a picture."),
    ] = None
    check_approximation: Annotated[
        bool,
        Option("--check-approximation", help="Measure the solver's own error on these data."),
    ] = False
    save_model: Annotated[
        Path | None, Option(metavar="FILE", help="Write the model as JSON, for --model.")
    ] = None
    plot: Plot = None
    report: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write one HTML page: maps, variogram, validation and model."),
    ] = None
    quiet: Quiet = False


@dataclass(frozen=True, kw_only=True)
class Machine:
    """Where the work is done. See `with_groups`."""

    memory: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="Stay within this much memory, such as 2GB. Left out, most of the machine's.",
        ),
    ] = None
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Use the Dask cluster whose scheduler listens here."),
    ] = None
