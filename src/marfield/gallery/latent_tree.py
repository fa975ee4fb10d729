"""Hidden nodes found from the observed ones (Choi, Tan, Anandkumar & Willsky 2011)."""

from functools import partial

import numpy as np

import marfield as mf
from marfield.gallery.learning import Learners, compare_held_out, draw_graphs, read_samples
from marfield.gallery.page import Page
from marfield.learn.shapes import upward

_LEARNERS: Learners = {
    "Recursive grouping": partial(mf.learn.latent_tree, method="recursive"),
    "CLGrouping": mf.learn.latent_tree,
}


def run(page: Page) -> None:
    learners: Learners = {"Chow-Liu": mf.learn.chow_liu, **_LEARNERS}
    if page.file:
        draw_graphs(page, compare_held_out(page, read_samples(page, page.file), learners))
        return
    rng = np.random.default_rng(0)
    truth = random_tree(40, rng)
    models = compare_held_out(page, truth.sample(8000, rng), learners)
    draw_graphs(
        page, {"Truth": truth, **{name: models[name] for name in ("Chow-Liu", "CLGrouping")}}
    )

    counts = page.pick(small=[10_000], default=[500, 2000, 10_000], full=[300, 1000, 3000, 10_000])
    trees = [random_tree(24, rng) for _ in range(page.pick(small=3, default=20, full=100))]
    rows = []
    for count in counts:
        found = np.zeros(len(_LEARNERS), dtype=np.int64)
        for tree in trees:
            samples = tree.sample(count, rng)
            found += [
                splits(learn(samples, em=False)) == splits(tree) for learn in _LEARNERS.values()
            ]
        rows.append([f"{count:,} samples", *found])
    page.table([f"Exact recoveries of {len(trees)} trees", *_LEARNERS], rows)


def random_tree(size: int, rng: np.random.Generator) -> mf.learn.GaussianTree:
    """Attach each node to an earlier one, and hide 70 % of those with three or more neighbours."""
    parent = np.append(-1, rng.integers(np.arange(1, size)))
    degree = np.bincount(parent[1:], minlength=size) + (parent >= 0)
    hidden = (degree >= 3) & (rng.random(size) < 0.7)
    order = np.argsort(hidden, kind="stable")
    renumbered = np.append(np.argsort(order), -1)[parent[order]]
    return mf.learn.GaussianTree.of(renumbered, rng.uniform(0.5, 0.8, size), int(np.sum(~hidden)))


def splits(tree: mf.learn.GaussianTree | mf.learn.CategoricalTree) -> list[int]:
    """Describe a tree by how its edges part the columns, each as a mask of bits."""
    size = len(tree.columns)
    below = [1 << node if node < size else 0 for node in range(tree.parent.size + 1)]
    for node in upward(tree.parent):
        below[tree.parent[node]] |= below[node]
    return sorted(min(mask, below[-1] ^ mask) for mask in below[:-1])
