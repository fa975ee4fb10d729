"""Graph solvers beside SciPy's splu and CHOLMOD, and at the published sizes.

python benchmarks/graphs.py [small] [grid] [general] [sweeps] [variances] [pyramid]

"general" needs scikit-sparse 0.4, which builds on the system's SuiteSparse. Give that an optimised
BLAS, such as Debian's libopenblas0-pthread.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from harness import measure, report, run_parts
from peers import splu
from scipy import linalg, sparse
from scipy.spatial import Delaunay, KDTree

import marfield as mf
from marfield.solvers.graph.belief import BeliefPropagation
from marfield.solvers.graph.iteration import Stopping
from marfield.solvers.graph.system import System


def observed(prior, share, rng):
    raster = rng.standard_normal(prior.shape)
    return prior.observe(np.where(rng.random(prior.shape) < share, raster, np.nan))


def everything(J, h, shape=None):
    """From the bare matrix to the means, all variances and the log-determinant."""
    solution = mf.solve(mf.GraphModel(J, h, shape=shape))
    return solution.mean, solution.variance, solution.log_determinant


def errors(ours, solve, h):
    """Compare the means, and a few variances, with those from a peer's factor."""
    mean, variance, _ = ours.value
    nodes = np.linspace(0, h.size - 1, 3, dtype=int)
    theirs = [solve((np.arange(h.size) == node) * 1.0)[node] for node in nodes]
    mean_error = np.abs(mean - solve(h)).max()
    return f"mean {mean_error:.0e}, variance {np.abs(variance[nodes] / theirs - 1).max():.0e}"


def small():
    """The peers do the whole job here, as they can at these sizes."""

    def by_splu(J, h):
        lu = splu(J.tocsc())
        return lu.solve(h), lu.solve(np.eye(h.size)).diagonal(), np.log(lu.U.diagonal()).sum()

    def densely(J, h):
        root = linalg.cholesky(J.toarray(), lower=True)
        inverse = linalg.cho_solve((root, True), np.eye(h.size))
        return inverse @ h, inverse.diagonal(), 2 * np.log(root.diagonal()).sum()

    for side in 5, 10, 16, 32:
        model = observed(mf.membrane((side, side)), 0.3, np.random.default_rng(0))
        ours = measure(partial(everything, model.J, model.h, model.shape), 200)
        for name, work in ("splu", by_splu), ("dense", densely):
            peer = measure(partial(work, model.J, model.h), 200 if side < 20 else 10)
            error = max(np.abs(a - b).max() for a, b in zip(ours.value, peer.value, strict=True))
            report(f"membrane {model.shape}", ours, name, peer, f"differ by {error:.0e}")


def grid():
    """The peer only factorises."""
    rng = np.random.default_rng(0)
    for name, prior in [
        ("membrane", mf.membrane((64, 64))),
        ("membrane", mf.membrane((256, 256))),
        ("membrane", mf.membrane((1024, 1024))),
        ("thin plate", mf.thin_plate((300, 500))),
    ]:
        model = observed(prior, 0.1, rng)
        work = partial(everything, model.J, model.h, model.shape)
        runs = []
        for side in work, partial(splu, model.J.tocsc()):
            side()  # A virtual machine is slow to hand out memory for the first time.
            runs.append(measure(side, 50))
        ours, peer = runs
        report(f"{name} {model.shape}", ours, "splu", peer, errors(ours, peer.value.solve, model.h))


def general():
    """The peer only orders and factorises."""
    from sksparse.cholmod import cholesky

    rng = np.random.default_rng(0)

    def graph(first, second):
        half = sparse.csr_array((np.ones(first.size), (first.ravel(), second.ravel())))
        half.resize((max(half.shape),) * 2)
        return mf.car(half + half.T, ridge=0.1)

    def triangulation(count):
        corners = Delaunay(rng.random((count, 2))).simplices
        return graph(corners, np.roll(corners, 1, axis=1))

    def nearest(count):
        points = rng.random((count, 3))
        near = KDTree(points).query(points, 7)[1]
        return graph(np.repeat(near[:, 0], 6), near[:, 1:])

    for name, model in [
        ("triangulation, 3,000", triangulation(3000)),
        ("triangulation, 200,000", triangulation(200_000)),
        ("nearest 6 in a cube, 100,000", nearest(100_000)),
        ("50 x 50 x 50 without its shape", mf.membrane((50, 50, 50), ridge=0.1)),
        ("random, 10,000", graph(*rng.integers(10_000, size=(2, 25_000)))),
    ]:
        J, h = model.J, rng.standard_normal(model.size)
        if model.size < 1e4:
            everything(J, h)
        peer = measure(partial(cholesky, sparse.csc_matrix(J), ordering_method="metis"), 2)
        means = measure(lambda J=J, h=h: mf.solve(mf.GraphModel(J, h)), 2)
        rest = measure(lambda found=means.value: (found.mean, found.variance, None), 1)
        ours = replace(
            rest, seconds=means.seconds + rest.seconds, gigabytes=means.gigabytes + rest.gigabytes
        )
        report(f"{name}: means", means, "CHOLMOD", peer)
        report("  with all variances", ours, "CHOLMOD", peer, errors(ours, peer.value, h))


def sweeps():
    """Time single steps, on one thread as SciPy's product is."""
    for side in 64, 1024:
        model = observed(mf.membrane((side, side)), 0.1, np.random.default_rng(0))
        tree = mf.preconditioner(model, "embedded-trees", workers=1)
        steps = BeliefPropagation(System.of(model), Stopping()).steps(
            model.h[:, None].copy(), np.zeros((model.size, 1))
        )
        product = measure(partial(model.J.dot, model.h), 20)
        for name, step in (
            ("BP sweep", partial(next, steps)),
            ("tree solve", partial(tree.dot, model.h)),
        ):
            step()
            run = measure(step, 10)
            report(
                f"{name}, {side} x {side}",
                run,
                note=f"{run.seconds / product.seconds:.1f} sparse products",
            )


def variances():
    """Sparse data leave long correlations, which need wavelets."""
    model = observed(mf.membrane((1024, 1024)), 0.001, np.random.default_rng(0))
    options = {"probes": "wavelets", "levels": 4, "rng": 0}
    run = measure(partial(mf.low_rank_variances, model, "auto", **options), 1)
    error = np.sqrt(np.mean((run.value.variance / mf.solve(model).variance - 1) ** 2))
    note = f"{run.value.solves} solves, RMS error {error:.2%}, "
    note += f"estimated {run.value.relative_error:.2%}"
    report("spliced wavelets, 1024 x 1024", run, note=note)


def pyramid():
    rng, shape, count = np.random.default_rng(0), (1757, 1284), 377_384
    seen = np.unravel_index(rng.choice(np.prod(shape), count, replace=False), shape)
    model = mf.pyramid(shape).observe(rng.standard_normal(count), seen)
    before = mf.solve(model, "multigrid", tolerance=1e-8)
    row, column = np.divmod(rng.choice(17**2, 100, replace=False), 17)
    values, at = 3 + rng.standard_normal(100), (row + shape[0] // 3, column + shape[1] // 3)

    set_up = measure(partial(mf.Reestimator, before))
    running, copies = set_up.value, [mf.Reestimator(before) for _ in range(5)]
    running.add(values, at)
    unused = iter(copies)  # The list keeps them, so that freeing one is not timed.
    local = measure(lambda: next(unused).add(values, at), len(copies))
    again = measure(partial(mf.solve, running.model(), "multigrid", tolerance=1e-8), 1)
    missed, needed = (np.linalg.norm(again.value.mean - x) for x in (running.mean, before.mean))
    note = f"left: {local.value.residual_left:.1%} of the residual, "
    note += f"{missed / needed:.1%} of the change"
    report(f"pyramid, {model.size:,} nodes: update", local, "solving again", again, note)
    report("  making the Reestimator, once", set_up)


if __name__ == "__main__":
    run_parts([small, grid, general, sweeps, variances, pyramid])
