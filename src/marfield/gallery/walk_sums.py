"""Where belief propagation converges, on the 4-cycle with a chord of Willsky (2010)."""

import numpy as np

import marfield as mf
from marfield.gallery.page import Page

# For each r: the radius of |R|, the computation trees' radius, and BP's variances and means.
_PUBLISHED = {
    0.39: (0.9990, "< 1", "converge", "converge"),
    0.395: (1.0118, "< 1", "converge", "converge"),
    0.39867: (1.0212, "< 1", "converge", "fail"),
    0.4: (1.0246, "> 1", "fail", "fail"),
}


def run(page: Page) -> None:
    models = {r: _model(r) for r in _PUBLISHED}
    depth = page.pick(small=200, default=1000, full=5000)
    for r, model in models.items():
        measured = (
            mf.walk_sum_radius(model),
            mf.computation_tree_radius(model, depth),
            _outcome(mf.GraphModel(model.J)),
            _outcome(model),
        )
        names = "Radius of |R|", "Computation-tree radius", "BP variances", "BP means"
        page.compare(f"r = {r}", zip(names, measured, _PUBLISHED[r], strict=True))

    with page.figure("convergence", 1, 3) as (variances, means, walks):
        for r, model in models.items():
            beliefs, label = mf.bp_sweeps(model, 600), f"r = {r}"
            variances.plot(beliefs.variance[:, 0], label=label)
            means.semilogy(np.abs(beliefs.mean - mf.solve(model).mean).max(axis=1))
            walks.semilogy(np.arange(2, 101), mf.walk_sums(model, 0, 100, absolute=True)[2:, 0])
        variances.set(title="BP variance at node 1", xlabel="Sweeps", xlim=(0, 150), ylim=(0, 10))
        means.set(title="Error of the BP means", xlabel="Sweeps")
        walks.set(title="Walks from node 1 to itself, in magnitude", xlabel="Length")
        variances.legend()


def _model(r: float) -> mf.GraphModel:
    J = [[1, r, -r, -r], [r, 1, -r, 0], [-r, -r, 1, -r], [-r, 0, -r, 1]]
    return mf.GraphModel(J, [1, 2, 3, 4])


def _outcome(model: mf.GraphModel) -> str:
    try:
        mf.solve(model, "bp")
    except mf.ConvergenceError:
        return "fail"
    return "converge"
