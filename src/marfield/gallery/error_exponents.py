"""A star is harder to learn than a chain with the same edges (Tan, Anandkumar & Willsky 2010)."""

from pathlib import Path

import numpy as np
from scipy import stats

import marfield as mf
from marfield._core.arrays import Floats
from marfield.gallery.learning import draw_graphs, read_samples
from marfield.gallery.page import Page

CORRELATIONS = [0.0, 0.6, 0.5, 0.4, 0.3]
PARENTS = {"Star": [-1, 0, 0, 0, 0], "Chain": [-1, 0, 1, 2, 3]}


def run(page: Page) -> None:
    if page.file:
        _fragile_edges(page, page.file)
        return
    rng = np.random.default_rng(0)
    trials = page.pick(small=3000, default=100_000, full=2_000_000)
    counts = np.linspace(50, page.pick(small=300, default=600, full=850), 6).astype(int)
    rows = []
    with page.figure("decay", panel=(6, 4.2)) as axes:
        for name, parent in PARENTS.items():
            tree = mf.learn.GaussianTree.of(parent, CORRELATIONS, len(parent))
            exponent = mf.learn.error_exponent(tree)
            chance = np.array([error_rate(tree, count, trials, rng) for count in counts])
            seen = chance > 0
            slope, _ = np.polyfit(counts[seen][-4:], np.log(chance[seen][-4:]), 1)
            rows.append([name, exponent, -slope, chance[0], chance[seen][-1]])
            (dots,) = axes.semilogy(counts[seen], chance[seen], "o", label=f"{name}, simulated")
            theory = chance[seen][-1] * np.exp(-exponent * (counts - counts[seen][-1]))
            axes.semilogy(counts, theory, color=dots.get_color(), label=f"{name}, slope in theory")
        axes.set(xlabel="Samples", ylabel="Chance of a wrong tree")
        axes.legend()
    chances = [f"Wrong at n = {count}" for count in counts[[0, -1]]]
    page.table(["Tree", "Exponent in theory", "Simulated slope", *chances], rows)
    page.say("The theory is an approximation for near-ties, and its slope a limit for large n.")


def error_rate(
    tree: mf.learn.GaussianTree, count: int, trials: int, rng: np.random.Generator
) -> float:
    """Return how often some pair is more correlated than an edge on the path that joins it."""
    size, wrong = len(tree.columns), 0
    for start in range(0, trials, 100_000):
        batch = min(100_000, trials - start)
        scatter: Floats = stats.wishart.rvs(count - 1, tree.covariance(), batch, rng)
        spread = np.sqrt(scatter.diagonal(axis1=1, axis2=2))
        strength = np.abs(scatter) / spread[:, :, None] / spread[:, None, :]
        weakest = np.full_like(strength, np.inf)  # On each path. Parents come before children.
        for node in range(1, size):
            above = tree.parent[node]
            path = np.minimum(weakest[:, above, :node], strength[:, node, above, None])
            weakest[:, node, :node] = weakest[:, :node, node] = path
        wrong += int(np.tril(strength > weakest, -1).any(axis=(1, 2)).sum())
    return wrong / trials


def _fragile_edges(page: Page, path: Path) -> None:
    """Set each edge's exponent beside how often it is lost in new samples from the tree."""
    samples, rng = read_samples(page, path), np.random.default_rng(0)
    tree = mf.learn.chow_liu(samples, workers=page.workers)
    table = mf.learn.edge_exponents(tree)
    edges = list(zip(table["source"], table["target"], strict=True))
    kept, trials = np.zeros(len(edges)), page.pick(small=10, default=50, full=500)
    for _ in range(trials):
        drawn = set(mf.learn.chow_liu(tree.sample(len(samples), rng), workers=page.workers).edges)
        kept += [edge in drawn for edge in edges]
    lost, evidence = 1 - kept / trials, len(samples) * table["exponent"].to_numpy()
    theory = stats.norm.sf(np.sqrt(2 * evidence))
    rivals = zip(table["rival_source"], table["rival_target"], strict=True)
    rows = [
        [" - ".join(map(str, edge)), " - ".join(map(str, rival)), *figures]
        for edge, rival, *figures in zip(edges, rivals, evidence, theory, lost, strict=True)
    ]
    page.table(["Most fragile edges", "Rival", "n K", "Lost, in theory", "Simulated"], rows[:10])
    with page.figure("fragility", panel=(6, 4.2)) as axes:
        axes.semilogx(evidence, lost, "o", label="Simulated from the tree")
        axes.semilogx(evidence, theory, label="To its closest rival, in theory")
        axes.set(xlabel="Rows times exponent", ylabel="Chance that the edge is lost")
        axes.legend()
    draw_graphs(page, {"Chow-Liu tree": tree})
