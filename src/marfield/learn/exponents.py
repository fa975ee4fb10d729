"""How fast the chance of a wrong Chow-Liu tree falls (Tan, Anandkumar & Willsky 2010).

An edge e is lost when a pair f, whose path in the tree runs through e, has more mutual
information in the sample. That has a chance of about ``exp(-n K)``, where
``K = (I_e - I_f)^2 / (2 var(s_e - s_f))`` and s is a pair's log-likelihood ratio against
independence. For a Gaussian tree the closest rival of e = (a, b) is a pair (a, c), with c a
neighbour of b, so only those are tried.
"""

from typing import Any

import numpy as np
import pandas as pd

from marfield._core.arrays import Floats, Ints, offsets, ranges
from marfield.learn.discrete_tree import CategoricalTree
from marfield.learn.gaussian_tree import GaussianTree
from marfield.learn.model import LearnedModel
from marfield.learn.spanning import chow_liu

_MOST_RIVALS = 8  # The strongest edges at a node, through which rivals are sought.


def error_exponent(tree: Any) -> float:
    """Return K, for which n samples give a wrong Chow-Liu tree with a chance near ``exp(-n K)``.

    K is a rate, approximated for near-ties, and not a bound at any finite n.
    `tree` is a Chow-Liu tree, or a covariance matrix.

    Examples
    --------
    >>> import marfield as mf
    >>> chain = [[1, 0.6, 0.3], [0.6, 1, 0.5], [0.3, 0.5, 1]]
    >>> round(mf.learn.error_exponent(chain), 4)
    0.0266
    """
    return float(edge_exponents(tree)["exponent"].min())


def edge_exponents(tree: Any) -> pd.DataFrame:
    """Return a row for each edge of a Chow-Liu tree, or a covariance's, the most fragile first.

    The columns are source, target, weight, the pair that would most likely take the edge's place
    (rival_source, rival_target), and the exponent. With n samples, an edge is in doubt if
    ``n * exponent`` is below about 2: it then leads its rival by under two standard errors.
    """
    if not isinstance(tree, LearnedModel):
        tree = chow_liu(covariance=tree)
    if not isinstance(tree, GaussianTree | CategoricalTree) or tree.hidden_count:
        raise ValueError(f"Error exponents are those of a Chow-Liu tree; got {tree!r}.")
    table, names = tree.edge_table(), pd.Index(tree.columns, tupleize_cols=False)
    edges = len(table)
    if edges == 1:
        return table.assign(rival_source=None, rival_target=None, exponent=np.inf)

    # Each edge in both directions, from `far` to `near`, and then the ways on from `near`.
    far = names.get_indexer([*table["source"], *table["target"]])
    near, weight = np.roll(far, edges), np.tile(table["weight"].to_numpy(), 2)
    leaving = np.lexsort((-np.abs(weight), far))
    degree = np.bincount(far)
    tried = degree.clip(max=_MOST_RIVALS)[near]
    step, onward = np.repeat(np.arange(2 * edges), tried), ranges(offsets(degree)[near], tried)
    onward = leaving[onward]
    step, onward = (each[near[onward] != far[step]] for each in (step, onward))
    if isinstance(tree, GaussianTree):
        rates = _gaussian_rates(weight[step], weight[onward])
    else:
        rates = _discrete_rates(tree, far[step], near[step], near[onward])
    order = np.lexsort((rates, step % edges))
    least = order[np.unique(step[order] % edges, return_index=True)[1]]
    rival = np.sort([far[step[least]], near[onward[least]]], axis=0)
    table = table.assign(
        rival_source=names[rival[0]], rival_target=names[rival[1]], exponent=rates[least]
    )
    return table.sort_values("exponent", kind="stable", ignore_index=True)


def _gaussian_rates(edge: Floats, onward: Floats) -> Floats:
    """Return ``(I_e - I_f)^2 / tr(((M_e - M_f) P)^2)`` on a chain with these two correlations."""
    e, f = edge**2, (edge * onward) ** 2
    gap = (np.log1p(-f) - np.log1p(-e)) / 2
    return _ratio(gap**2 * (1 - f), 2 * (e - f))


def _discrete_rates(tree: CategoricalTree, a: Ints, b: Ints, c: Ints) -> Floats:
    def joint(first: Ints, second: Ints) -> Floats:
        down = (tree.parent[second] == first)[:, None, None]
        return np.where(down, tree.joint_tables[second], tree.joint_tables[first].swapaxes(1, 2))

    def density(pair: Floats) -> Floats:
        apart = pair.sum(axis=2, keepdims=True) * pair.sum(axis=1, keepdims=True)
        return np.log(np.where(pair > 0, _ratio(pair, apart), 1.0))

    ab, bc = joint(a, b), joint(b, c)
    onward = _ratio(bc, bc.sum(axis=2, keepdims=True))
    ac = ab @ onward
    edge, rival = density(ab), density(ac)
    gap = np.sum(ab * edge - ac * rival, axis=(1, 2))
    square = np.sum(ab * edge**2 + ac * rival**2 - 2 * rival * ((ab * edge) @ onward), axis=(1, 2))
    return _ratio(gap**2, 2 * (square - gap**2))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """Divide, with zero where the divisor vanishes."""
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))
