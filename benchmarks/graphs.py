"""Graph solvers beside SciPy's splu and CHOLMOD, and at the published sizes.

python benchmarks/graphs.py [grid] [general] [sweeps] [variances] [pyramid]

"general" needs scikit-sparse, which builds on the system's SuiteSparse.
"""

import sys
from functools import partial

import numpy as np
from harness import measure, report
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay, KDTree

import marfield as mf
from marfield.solvers.graph.belief import BeliefPropagation
from marfield.solvers.graph.iteration import Stopping
from marfield.solvers.graph.system import System


def observed(prior, share, rng):
    raster = rng.standard_normal(prior.shape)
    return prior.observe(np.where(rng.random(prior.shape) < share, raster, np.nan))


def everything(J, h, shape=None, workers=None):
    """From the bare matrix to the means, all variances and the log-determinant."""
    solution = mf.solve(mf.GraphModel(J, h, shape=shape), workers=workers)
    return solution.mean, solution.variance, solution.log_determinant


def errors(ours, solve, h):
    """Compare the means, and a few variances, with those from a peer's factor."""
    mean, variance, _ = ours.value
    nodes = np.linspace(0, h.size - 1, 3, dtype=int)
    theirs = [solve((np.arange(h.size) == node) * 1.0)[node] for node in nodes]
    mean_error = np.abs(mean - solve(h)).max()
    return f"mean {mean_error:.0e}, variance {np.abs(variance[nodes] / theirs - 1).max():.0e}"


def grid():
    rng = np.random.default_rng(0)
    for name, prior in [
        ("membrane", mf.membrane((64, 64))),
        ("membrane", mf.membrane((256, 256))),
        ("membrane", mf.membrane((1024, 1024))),
        ("thin plate", mf.thin_plate((300, 500))),
    ]:
        model = observed(prior, 0.1, rng)
        work = partial(everything, model.J, model.h, model.shape)
        options = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
        if model.size < 1e4:
            work()
        ours = measure(work)
        peer = measure(partial(splu, model.J.tocsc(), "MMD_AT_PLUS_A", **options))
        report(f"{name} {model.shape}", ours, "splu", peer, errors(ours, peer.value.solve, model.h))
        if model.size > 1e6:
            report("  the same", ours, "one thread", measure(partial(work, workers=1)))


def general():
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
        peer = measure(partial(cholesky, sparse.csc_matrix(J), ordering_method="metis"), 3)
        means = measure(lambda J=J, h=h: mf.solve(mf.GraphModel(J, h)).mean, 3)
        ours = measure(partial(everything, J, h), 3)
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
    rng = np.random.default_rng(0)
    for share, options in [
        (0.1, {"probes": "colouring", "spacing": 14}),
        (0.001, {"probes": "wavelets", "levels": 4}),
    ]:
        model = observed(mf.membrane((1024, 1024)), share, rng)
        exact = mf.solve(model).variance
        run = measure(
            partial(
                mf.low_rank_variances,
                model,
                "auto",
                rng=0,
                **options,
            ),
            1,
        )
        estimate = run.value
        error = np.sqrt(np.mean((estimate.variance / exact - 1) ** 2))
        own = f", estimated {estimate.relative_error:.2%}"
        report(
            f"{options['probes']}, {share:.1%} observed",
            run,
            note=f"{estimate.solves} solves, RMS error {error:.2%}{own}",
        )


def pyramid():
    for shape, count in ((110, 80), 1500), ((1757, 1284), 377_384):
        rng = np.random.default_rng(0)
        seen = np.unravel_index(rng.choice(np.prod(shape), count, replace=False), shape)
        model = mf.pyramid(shape).observe(rng.standard_normal(count), seen)
        before = mf.solve(model, "multigrid", tolerance=1e-8)
        at = tuple(
            side // 3 + index
            for side, index in zip(
                shape, np.divmod(rng.choice(289, 100, replace=False), 17), strict=True
            )
        )
        values = 3 + rng.standard_normal(100)
        set_up = measure(partial(mf.Reestimator, before))
        copies = [mf.Reestimator(before) for _ in range(3)]
        local = measure(
            lambda copies=copies, values=values, at=at: copies.pop(0).add(values, at), 3
        )
        running, updated = set_up.value, model.observe(values, at)
        running.add(values, at)
        again = partial(mf.solve, updated, "multigrid", tolerance=1e-8)
        cold, warm = measure(again, 1), measure(partial(again, initial=before.mean), 1)
        missed, needed = (np.linalg.norm(cold.value.mean - x) for x in (running.mean, before.mean))
        note = f"left: {local.value.residual_left:.1%} of the residual, "
        note += f"{missed / needed:.1%} of the change"
        report(f"pyramid, {model.size:,} nodes: update", local, "solving again", cold, note)
        report("  the same", local, "a warm start", warm)
        report("  making the Reestimator, once", set_up)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (grid, general, sweeps, variances, pyramid)}
    for name in sys.argv[1:] or parts:
        parts[name]()
