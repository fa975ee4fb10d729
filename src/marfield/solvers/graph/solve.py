"""One call for every method, and the same methods as preconditioners and as probes' solvers."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from marfield._core.arrays import Floats, Seed, finite, read_only
from marfield._core.errors import ConvergenceError
from marfield._core.memory import machine_memory
from marfield._core.threads import blas_threads, worker_count
from marfield.covariance.base import positive
from marfield.graph.fronts import Fronts
from marfield.graph.model import GraphModel, check_model
from marfield.solvers.graph.belief import BeliefPropagation
from marfield.solvers.graph.cavity import Cavity
from marfield.solvers.graph.direct import exact_plan, solve_exactly
from marfield.solvers.graph.embedded import EmbeddedTrees
from marfield.solvers.graph.feedback import Feedback
from marfield.solvers.graph.iteration import Method, StallError, Stopping, check_choice
from marfield.solvers.graph.multigrid import Multigrid
from marfield.solvers.graph.probing import ONE_COLOUR_EACH, LowRankVariances, estimate_variances
from marfield.solvers.graph.screening import screened
from marfield.solvers.graph.solution import Solution, Variances
from marfield.solvers.graph.system import System
from marfield.solvers.graph.walks import walk_sum_radius

EXACT = "auto", "tree", "nested-dissection"
ITERATIVE: dict[str, type[Method]] = {
    "bp": BeliefPropagation,
    "embedded-trees": EmbeddedTrees,
    "feedback": Feedback,
    "cavity": Cavity,
    "multigrid": Multigrid,
}

_MEMORY_SHARE = 0.7
_PROBE_TOLERANCE = 1e-6
_WORST_PROBE_RESIDUAL = 1e-3


def solve(
    model: GraphModel,
    method: str = "auto",
    *,
    tolerance: float = 1e-10,
    max_iterations: int = 10_000,
    initial: ArrayLike | None = None,
    memory: float | None = None,
    workers: int | None = None,
    **options: Any,
) -> Solution:
    """Find a model's means and variances.

    Parameters
    ----------
    method : str
        Exact: ``"tree"`` for forests, ``"nested-dissection"`` for any graph. Iterative: ``"bp"``,
        ``"embedded-trees"``, ``"feedback"``, ``"cavity"``, ``"multigrid"``. ``"auto"`` is exact if
        that fits in `memory`. Otherwise it warns, and uses multigrid and low-rank variances.
    tolerance : float
        Iterations stop at this relative residual, with J scaled to unit diagonal.
    max_iterations : int
    initial : array, shape (n,), optional
        The mean from which an iteration starts.
    memory : float, optional
        The bytes that ``"auto"`` may spend on a factor. By default, 70 % of the machine's.
    workers : int, optional
        Threads. Every core if left out.
    **options
        bp: `schedule`, `damping`. embedded-trees: `variant`, `block_size`, `tree_steps`.
        feedback: `size`, `nodes`, `rest`, `local`. cavity: `width`, `leaf_size`, `refinement`.
        multigrid: `variant`. The manual's page on graphs describes them.

    Raises
    ------
    numpy.linalg.LinAlgError
        If J is singular or indefinite.
    ConvergenceError
        If an iteration fails. The message gives the likely cause and a method that would work.
    """
    _check_request(model, method, options)
    stopping, notes = Stopping(tolerance, max_iterations), []
    if method in EXACT:
        name, plan = exact_plan(model, method)
        budget = _MEMORY_SHARE * machine_memory() if memory is None else positive("memory", memory)
        too_large = isinstance(plan, Fronts) and plan.memory > budget
        if method != "auto" or not too_large or model.constraints is not None:
            return solve_exactly(model, name, plan, worker_count(workers))
        assert isinstance(plan, Fronts)
        notes.append(
            f"An exact factor needs {plan.memory / 1e9:.3g} GB, and {budget / 1e9:.3g} GB are "
            "allowed. The means are by multigrid, and the variances are approximate."
        )
        warnings.warn(notes[0], stacklevel=2)
        method, plan = "multigrid", None  # type: ignore[assignment]

    system = screened(model, workers)
    start = None if initial is None else _start(initial, system)
    with _explained(model, method, options):
        solver = ITERATIVE[method](system, stopping, **options)
        x, residuals = solver.solve(system.model.h[:, None], start)

    def variances() -> Variances:
        with _explained(model, method, options):
            scaled = solver.variances(_probe)
        return scaled._replace(values=scaled.values * system.scale**2)

    unscaling = -2 * float(np.log(system.scale).sum())
    return Solution(
        model,
        method,
        read_only(x[:, 0] * system.scale),
        variances,
        None if solver.log_determinant is None else solver.log_determinant + unscaling,
        read_only(residuals),
        (*notes, *solver.notes),
        dict(solver.details),
    )


def preconditioner(
    model: GraphModel, method: str = "embedded-trees", *, workers: int | None = None, **options: Any
) -> Any:
    """Return a method's approximation of ``J^-1`` as a SciPy ``LinearOperator``.

    ``"embedded-trees"`` gives the maximum spanning tree, and ``"multigrid"`` the quadtree or a
    V-cycle; both suit ``cg``. ``"cavity"`` is not symmetric, so it needs ``gmres``.
    ``"feedback"`` and the exact methods give the inverse itself.
    """
    _check_request(model, method, options)
    if method == "bp":
        raise ValueError('"bp" is not a preconditioner. Use "embedded-trees".')
    apply = _inverse(model, method, Stopping(), workers, options, converged=False)

    def product(columns: Floats) -> Floats:
        return apply(np.array(columns, dtype=np.float64, order="C").reshape(model.size, -1))

    return LinearOperator(model.J.shape, product, matmat=product, dtype=np.float64)


def low_rank_variances(
    model: GraphModel,
    solver: Any = "multigrid",
    *,
    probes: str = "auto",
    spacing: int | None = None,
    colours: int | None = None,
    levels: int | None = None,
    wavelet: str = "db2",
    repeats: int = 2,
    tolerance: float = _PROBE_TOLERANCE,
    rng: Seed = None,
    workers: int | None = None,
) -> LowRankVariances:
    """Estimate every variance from far fewer solves than there are variables.

    Parameters
    ----------
    solver : str, callable or object
        A method of `solve`, a function from one vector b to ``J^-1 b``, or an object with such
        a ``solve`` method, as PyAMG's hierarchies and SciPy's ``splu`` have.
    probes : str
        ``"colouring"`` suits short correlations, and ``"wavelets"`` long ones on a grid.
        ``"auto"`` tries wavelets too if colouring errs by over 5 %, and keeps the better.
    spacing : int, optional
        On a grid, colours repeat every so many cells: 8 in 2-D, or 4 within a wavelet subband.
    colours : int, optional
        Colour by distance in the graph instead. 64 on a model without a shape.
    levels : int, optional
        Of the wavelet transform. By default, down to about `spacing` coefficients a side.
    repeats : int
        Runs with new signs. They are averaged, and their spread gives the error.
    tolerance : float
        Of an iterative method named as `solver`.
    """
    check_model(model)
    if isinstance(solver, str):
        _check_request(model, solver, {})
    elif not callable(getattr(solver, "solve", solver)):
        raise TypeError(f"solver must be a name or a function, or have solve(); got {solver!r}.")
    if model.constraints is not None:
        raise ValueError("Low-rank variances do not take constraints. The exact methods do.")
    if isinstance(solver, str):
        inverse = _inverse(model, solver, Stopping(tolerance), workers, {}, converged=True)
    else:
        inverse = _checked(screened(model, workers), getattr(solver, "solve", solver))
    return estimate_variances(
        model,
        inverse,
        np.random.default_rng(rng),
        probes=probes,
        spacing=spacing,
        colours=colours,
        levels=levels,
        wavelet=wavelet,
        repeats=repeats,
    )


def _check_request(model: GraphModel, method: str, options: dict[str, Any]) -> None:
    check_model(model)
    check_choice("method", method, (*EXACT, *ITERATIVE))
    known = [] if method in EXACT else list(inspect.signature(ITERATIVE[method]).parameters)[2:]
    if unknown := sorted(set(options) - set(known)):
        takes = f"It takes {', '.join(known)}." if known else "It takes none."
        raise ValueError(f'The method "{method}" has no option {unknown[0]}. {takes}')
    if method in ITERATIVE and model.constraints is not None:
        raise ValueError(f'The method "{method}" takes no constraints. The exact methods do.')


def _start(initial: ArrayLike, system: System) -> Floats:
    mean = finite(initial, "initial").ravel()
    if mean.size != system.scale.size:
        raise ValueError(f"initial must have {system.scale.size:,} entries; got {mean.size:,}.")
    return (mean / system.scale)[:, None]


def _unscaled(system: System, inverse: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    scale = system.scale[:, None]
    return lambda columns: scale * inverse(scale * columns)


def _inverse(
    model: GraphModel,
    method: str,
    stopping: Stopping,
    workers: int | None,
    options: dict[str, Any],
    converged: bool,
) -> Callable[[Floats], Floats]:
    if method in EXACT:
        factor = solve_exactly(model, *exact_plan(model, method), workers)._factor
        assert factor is not None
        return factor.solve
    system = screened(model, workers)
    with _explained(model, method, options):
        solver = ITERATIVE[method](system, stopping, **options)

    def apply(columns: Floats) -> Floats:
        with _explained(model, method, options):
            return solver.solve(columns)[0] if converged else solver.precondition(columns)

    return _unscaled(system, apply)


def _checked(system: System, solve_one: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """Wrap a caller's solver, whose failures would otherwise pass for variances."""
    scale = system.scale[:, None]

    def apply(columns: Floats) -> Floats:
        x = np.column_stack([np.ravel(solve_one(column.copy())) for column in columns.T])
        left = system.residual(scale * columns, x / scale, np.empty(x.shape))
        worst = np.linalg.norm(left) / np.linalg.norm(scale * columns)
        if not worst <= _WORST_PROBE_RESIDUAL:
            raise ConvergenceError(
                f"The solver left a relative residual of {worst:.2g}. Tighten its tolerance, "
                'or use solver="multigrid".'
            )
        return x

    return apply


def _probe(solver: Method) -> Variances:
    system = solver.system
    if system.model.size > ONE_COLOUR_EACH:
        loose = max(solver.stopping.tolerance, _PROBE_TOLERANCE)
        solver.stopping = replace(solver.stopping, tolerance=loose)
    inverse = _unscaled(system, lambda columns: solver.solve(columns)[0])
    J = system.model.J
    original = J.multiply(1 / system.scale[:, None]).multiply(1 / system.scale).tocsr()
    estimate = estimate_variances(
        system.model.replaced(J=original), inverse, np.random.default_rng(0)
    )
    values = (estimate.std / system.scale) ** 2
    if estimate.probes == "exact":
        return Variances(values, "exact")
    return Variances(values, f"low-rank {estimate.probes}", estimate.relative_error)


@contextmanager
def _explained(model: GraphModel, method: str, options: dict[str, Any]) -> Iterator[None]:
    """Add the likely cause, and a way out, to the bare reason why an iteration failed."""
    try:
        with blas_threads(1):
            yield
    except ConvergenceError as error:
        cause = _likely_cause(model, method, options.get("variant", "cg"), error)
        raise ConvergenceError(
            f'"{method}" did not converge: {str(error).rstrip(".")}. '
            f'{cause} method="nested-dissection" is exact.'
        ) from None


def _likely_cause(model: GraphModel, method: str, variant: str, error: ConvergenceError) -> str:
    if isinstance(error, StallError):
        return "J is too ill-conditioned for this tolerance: give a larger one."
    if method == "cavity":
        return "Thinning dropped too much: give a larger width."
    if method in ("bp", "feedback") or variant in ("one", "cycle", "adaptive", "tree-blocks"):
        radius = walk_sum_radius(model, tolerance=1e-5 if model.size < 1e5 else 1e-3)
        if radius > 1:
            return (
                f"The model is not walk-summable: its radius is {radius:.5g}. A full feedback set, "
                'or "embedded-trees" with variant="cg", converges for any positive definite J.'
            )
        return (
            f"The walk-sum radius is about {radius:.5g}, and steps gain little near 1: "
            'raise max_iterations, or use "multigrid".'
        )
    return "J is ill-conditioned, if it is positive definite at all: raise max_iterations."
