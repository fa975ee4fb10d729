"""Dense and brute-force answers for the learners, sharing no code with them."""

import itertools

import networkx as nx
import numpy as np


def tree_covariance(parent, correlation):
    """All nodes' covariance, from ``x = A x + noise``."""
    parent, rho = np.asarray(parent), np.where(np.asarray(parent) < 0, 0, correlation)
    A = np.zeros((len(parent),) * 2)
    A[np.arange(len(parent)), parent] = rho
    spread = np.linalg.inv(np.eye(len(parent)) - A) * np.sqrt(1 - rho**2)
    return spread @ spread.T


def random_latent_tree(size, rng, hide=0.7, signed=False):
    """Return a graph whose observed nodes are 0, 1, ..., and their covariance."""
    parent = np.array([-1] + [rng.integers(node) for node in range(1, size)])
    rho = rng.uniform(0.5, 0.8, size) * (rng.choice([-1, 1], size) if signed else 1)
    graph = nx.Graph([(node, parent[node]) for node in range(1, size)])
    seen = [node for node in range(size) if graph.degree[node] < 3 or rng.random() >= hide]
    names = {node: seen.index(node) if node in seen else size + node for node in graph}
    return nx.relabel_nodes(graph, names), tree_covariance(parent, rho)[np.ix_(seen, seen)]


def splits(graph, observed):
    """The observed nodes beyond each edge, seen from node 0. They identify a minimal tree."""
    tree, below = nx.dfs_tree(graph, 0), {}
    for node in nx.dfs_postorder_nodes(tree, 0):
        below[node] = [node] * int(node < observed) + [
            x for child in tree[node] for x in below[child]
        ]
    return sorted(map(sorted, below.values()))


def conditional(mean, covariance, row):
    """Return the mean and covariance of a Gaussian, given the entries of `row` that are present."""
    seen = ~np.isnan(row)
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    return mean + gain @ (row - mean)[seen], covariance - gain @ covariance[seen]


def enumerate_tree(tree):
    """Return every joint state of a discrete tree, and its probability."""
    states = np.array(list(itertools.product(range(tree.states), repeat=tree.size)))
    chance = np.ones(len(states))
    for node, above in enumerate(tree.parent):
        table = tree.transition[node]
        chance *= (
            tree.prior[states[:, node]] if above < 0 else table[states[:, above], states[:, node]]
        )
    return states, chance


def optimality_errors(C, S, L, alpha, beta):
    """Return how far each optimality condition of the sparse plus low-rank problem is off."""
    G, off = np.linalg.inv(S - L) - C, ~np.eye(len(C), dtype=bool)
    errors = [
        np.abs(G.diagonal()).max(),
        np.abs(G[off]).max() - alpha,
        np.abs(G - alpha * np.sign(S))[off & (S != 0)].max(initial=0),
        -np.linalg.eigvalsh(L)[0],
    ]
    if np.isfinite(beta):
        slack = G + beta * np.eye(len(C))
        errors += [-np.linalg.eigvalsh(slack)[0], np.abs(slack @ L).max()]
    return np.array(errors)
