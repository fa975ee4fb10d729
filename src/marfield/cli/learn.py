"""``marfield learn``."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from marfield.cli import options
from marfield.cli.groups import with_groups
from marfield.cli.messages import counted, say

if TYPE_CHECKING:
    from marfield.learn.model import LearnedModel


class Method(StrEnum):
    chow_liu = "chow-liu"
    latent_tree = "latent-tree"
    graphical_lasso = "graphical-lasso"
    sparse_low_rank = "sparse-low-rank"
    sim = "sim"


_TREES = (Method.chow_liu, Method.latent_tree)
# The options that each method takes, by their names in Python.
_SETTINGS = {
    Method.chow_liu: {"discrete", "pseudocount"},
    Method.latent_tree: {"discrete", "pseudocount", "epsilon", "tau", "recursive", "sample_count"},
    Method.graphical_lasso: {"alpha"},
    Method.sparse_low_rank: {"alpha", "beta"},
    Method.sim: {"gamma", "hierarchy", "levels", "groups"},
}


@with_groups
def learn(
    source: Annotated[
        Path, Argument(metavar="DATA", help="A table with a row per sample. Cells may be empty.")
    ],
    method: Annotated[Method | None, Option(help="What to learn. chow-liu if left out.")] = None,
    output: Annotated[
        list[Path] | None,
        options.output(
            "The model (.json), its graph (.graphml), a tree (.nwk), or a table of edges. "
            "May be repeated. With no file to write, the edges are printed as CSV."
        ),
    ] = None,
    plot: options.Plot = None,
    fill: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Write DATA with its gaps filled, and their error bars."),
    ] = None,
    test: Annotated[
        Path | None, Option(metavar="TABLE", help="Score the model on these other rows.")
    ] = None,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Apply this saved model, and learn nothing.")
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="A,B,...", help="The variables. Every column if left out.")
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column that is no variable. May be repeated."),
    ] = None,
    discrete: Annotated[
        bool | None,
        Option(
            "--discrete/--gaussian",
            help="Whether a tree's columns hold categories. Their values decide if left out.",
        ),
    ] = None,
    matrix: Annotated[
        bool, Option("--matrix", help="DATA is a covariance or correlation matrix.")
    ] = False,
    sample_count: Annotated[
        int | None, Option(metavar="N", help="The samples behind --matrix, for a latent tree.")
    ] = None,
    pseudocount: Annotated[
        float | None, Option(help="Added to each cell of a discrete table. 0.5 if left out.")
    ] = None,
    recursive: Annotated[
        bool, Option("--recursive", help="Find a latent tree by recursive grouping.")
    ] = False,
    epsilon: Annotated[float | None, Option(help="A latent tree's slack. Else by BIC.")] = None,
    tau: Annotated[float | None, Option(help="Its longest trusted distance. Else by BIC.")] = None,
    alpha: Annotated[
        float | None, Option(help="The penalty on edges. Else cross-validated.")
    ] = None,
    beta: Annotated[float | None, Option(help="The same on hidden factors.")] = None,
    gamma: Annotated[float | None, Option(help="The same on a SIM model's edges.")] = None,
    hierarchy: Annotated[
        Path | None,
        Option(metavar="TABLE", help="For SIM: each variable's name, and then its groups."),
    ] = None,
    levels: Annotated[
        str | None, Option(metavar="A,B", help="The columns of --hierarchy to use.")
    ] = None,
    groups: Annotated[
        str | None, Option(metavar="N,M", help="Else cluster into these numbers of groups.")
    ] = None,
    sheet: options.Sheet = None,
    workers: options.Workers = None,
    quiet: options.Quiet = False,
    *,
    reading: options.Reading,
) -> None:
    """Learn how the columns of a table depend on each other.

    Finds a tree, a sparse graph or hidden factors. The model can fill the table's gaps, with
    error bars, and score new rows.
    """
    from marfield.cli import inputs, learned
    from marfield.files.sample_tables import SampleTable, read_hierarchy
    from marfield.files.table import Dialect

    given: dict[str, Any] = {
        "discrete": discrete,
        "sample_count": sample_count,
        "pseudocount": pseudocount,
        "recursive": recursive or None,
        "epsilon": epsilon,
        "tau": tau,
        "alpha": alpha,
        "beta": beta,
        "gamma": gamma,
        "hierarchy": hierarchy,
        "levels": levels,
        "groups": groups,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    if model and (settings or method or matrix or columns or drop):
        raise ValueError("--model applies a saved model, and takes no options for learning.")
    method = method or Method.chow_liu
    _check_settings(method, settings, matrix, fill)
    outputs = learned.Outputs(output or [], plot, fill)
    outputs.check([path for path in (source, test, model, hierarchy) if path])
    dialect, own_dialect = reading.dialect(), reading.dialect(sheet=sheet)

    if model:
        fitted = learned.load(model)
        data, samples = learned.read_for(fitted, source, own_dialect)
    else:
        outputs.check_kind(method in _TREES)
        data = SampleTable.read(source, own_dialect, inputs.names(columns) or (), drop or ())
        samples = (
            data.matrix() if matrix else data.variables(discrete if method in _TREES else False)
        )
        if hierarchy:
            chosen = inputs.names(settings.pop("levels", None)) or ()
            settings["hierarchy"] = read_hierarchy(
                hierarchy, Dialect(encoding=reading.encoding), chosen
            )
        if groups:
            counts = inputs.numbers(groups, "--groups") or ()
            settings["groups"] = [int(count) if count.is_integer() else count for count in counts]
        if not matrix:
            learned.check_samples(samples, source)
        fitted = _learned(method, samples, matrix, settings, workers)

    lines = [f"Read {counted(len(samples), 'row')} of {counted(samples.shape[1], 'variable')}."]
    lines += learned.summary(fitted, sample_count if matrix else len(samples), fresh=not model)
    if not matrix:
        lines.append(learned.score_line(fitted, samples, source, workers))
    if test:
        lines.append(
            learned.score_line(fitted, learned.read_for(fitted, test, dialect)[1], test, workers)
        )
    lines += outputs.write(fitted, data, samples, workers)
    say(*lines, quiet=quiet)


def _check_settings(method: Method, settings: dict[str, Any], matrix: bool, fill: object) -> None:
    if settings.get("discrete") is False and method not in _TREES:
        del settings["discrete"]
    for name in settings.keys() - _SETTINGS[method]:
        users = " or ".join(each for each in Method if name in _SETTINGS[each])
        raise ValueError(f"--{name.replace('_', '-')} needs --method {users}.")
    if "levels" in settings and "hierarchy" not in settings:
        raise ValueError("--levels needs --hierarchy.")
    if matrix and fill:
        raise ValueError("--fill needs samples, not --matrix.")
    if ("sample_count" in settings) != (matrix and method == Method.latent_tree):
        raise ValueError("A latent tree takes --matrix and --sample-count together.")


def _learned(
    method: Method, table: Any, matrix: bool, settings: dict[str, Any], workers: int | None
) -> "LearnedModel":
    from marfield import learn
    from marfield.learn.moments import Moments

    if settings.pop("recursive", False):
        settings["method"] = "recursive"
    if method in (Method.graphical_lasso, Method.sparse_low_rank):
        name = "correlation"
        if matrix:  # The penalties mean the same as they do with samples.
            table = table.copy()
            table[:] = Moments.of_matrix(table, "The matrix").correlation
    else:
        name = "covariance" if matrix else "samples"
    fitted: LearnedModel = getattr(learn, method.name)(**{name: table}, **settings, workers=workers)
    return fitted
