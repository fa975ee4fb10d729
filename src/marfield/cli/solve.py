"""``marfield solve``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marfield.cli import options
from marfield.cli.groups import with_groups
from marfield.cli.messages import counted, say, wrote


@with_groups
def solve(
    source: Annotated[
        Path,
        Argument(
            metavar="MATRIX",
            help="A precision matrix J (Matrix Market, SciPy .npz), or a graph (INLA).",
        ),
    ],
    output: Annotated[
        Path | None,
        options.output("A table. Left out, CSV is printed."),
    ] = None,
    potential: Annotated[
        Path | None,
        Option(metavar="FILE", help="h = J mean, as a table or Matrix Market. Zero if left out."),
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="TABLE", help="Noisy measurements of the nodes.")
    ] = None,
    value: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column of --data to use, or else of --potential."),
    ] = None,
    node: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="The column that numbers nodes as MATRIX does. Without one, a row is a node.",
        ),
    ] = None,
    noise_variance: Annotated[
        str | None, Option(metavar="NUMBER|COLUMN", help="The variance of the noise in --data.")
    ] = None,
    adjacency: Annotated[
        bool,
        Option(
            "--adjacency",
            help="MATRIX holds a graph's weights W. As for any graph, J = weight (D - rho W).",
        ),
    ] = False,
    rho: Annotated[float | None, Option(help="For a graph. 1, the default, is intrinsic.")] = None,
    weight: Annotated[float | None, Option(help="For a graph. 1 if left out.")] = None,
    ridge: Annotated[float, Option(min=0, help="Add this to the diagonal of J.")] = 0.0,
    sum_to_zero: Annotated[
        bool, Option("--sum-to-zero", help="Constrain each connected part to sum to zero.")
    ] = False,
    shape: Annotated[
        str | None, Option(metavar="ROWS,COLUMNS", help="The nodes are a grid's cells, by rows.")
    ] = None,
    node_size: Annotated[int, Option(min=1, help="The variables in each node.")] = 1,
    method: Annotated[
        str,
        Option(
            metavar="NAME",
            help="auto, tree, nested-dissection, bp, embedded-trees, feedback, cavity, multigrid.",
        ),
    ] = "auto",
    option: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE", help="An option of the method, such as width=8. May be repeated."
        ),
    ] = None,
    tolerance: Annotated[
        float, Option(help="The relative residual that ends an iteration.")
    ] = 1e-10,
    max_iterations: Annotated[int, Option(min=1, help="The most steps of an iteration.")] = 10_000,
    means_only: Annotated[bool, Option("--means-only", help="Leave out the std column.")] = False,
    radius: Annotated[bool, Option("--radius", help="Also report the walk-sum radius.")] = False,
    sheet: options.Sheet = None,
    workers: options.Workers = None,
    quiet: options.Quiet = False,
    *,
    reading: options.Reading,
) -> None:
    """Find the means and standard deviations of a Gaussian graphical model.

    Writes node, mean and std, with nodes numbered as in MATRIX, and reports log det J.
    """
    import warnings

    import numpy as np
    import pandas as pd

    from marfield.cli import graph_inputs
    from marfield.files.matrices import read_matrix
    from marfield.files.paths import check_writable
    from marfield.files.tables import check_table_output, save_table
    from marfield.solvers.graph.solve import solve as solve_model
    from marfield.solvers.graph.walks import walk_sum_radius

    if output is not None:
        check_table_output(output)
        check_writable([output], [path for path in (source, potential, data) if path])
    if (data is None) != (noise_variance is None):
        raise ValueError("--data and --noise-variance go together.")
    if (value or node) and not (data or potential):
        raise ValueError("--value and --node name columns of --data or --potential.")
    settings = graph_inputs.method_options(option or [])
    file = read_matrix(source, reading.encoding)
    columns = graph_inputs.NodeColumns(file, reading.dialect(sheet=sheet))
    with graph_inputs.numbered_from(file.first_node):
        J = graph_inputs.precision(file, adjacency, rho, weight, ridge)
    h = None
    if potential is not None:
        h = columns.potential(potential, *((None, None) if data else (value, node)))
    model = graph_inputs.graph_model(J, h, shape, node_size)
    if data is not None and noise_variance is not None:
        model = columns.observe(model, data, value, node, noise_variance)
    if output is not None:
        check_table_output(output, model.size)

    with graph_inputs.numbered_from(file.first_node), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # The notes say the same.
        solution = solve_model(
            model.sum_to_zero() if sum_to_zero else model,
            method,
            tolerance=tolerance,
            max_iterations=max_iterations,
            workers=workers,
            **settings,
        )
        table = pd.DataFrame(
            {"node": np.arange(model.size) + file.first_node, "mean": solution.mean}
        )
        if not means_only:
            table["std"] = solution.std
    lines = [f"Solved {counted(model.node_count, 'node')} by {solution.method}."]
    if solution.residuals.size:
        steps = counted(solution.iterations, "step")
        lines.append(f"Relative residual: {solution.residuals[-1]:.2g} after {steps}.")
    if solution.log_determinant is not None:
        lines.append(f"Log-determinant: {solution.log_determinant:.12g}")
    if radius:
        lines.append(f"Walk-sum radius: {walk_sum_radius(model):.7f}")
    say(*lines, *wrote(save_table(table, output)), *solution.notes, quiet=quiet)
    if not (means_only or solution.exact_variances):
        error = solution.variance_error
        size = "" if error is None else f", with variances in error by about {error:.1%}"
        say(f"Warning: std is approximate ({solution.variance_method}){size}.")
