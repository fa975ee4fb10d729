"""Draw tree.png: python docs/images/draw_tree.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from marfield.domain.sites import Geometry, Sites
from marfield.solvers.pilot import ladder

COLOURS = ["#b2182b", "#ef8a1e", "#2166ac", "#1b9e77", "#c8c8c8"]

points = np.random.default_rng(0).random((9000, 2)) * [1.4, 1]
geometry = Geometry.of(Sites(points), np.eye(2))
cut = geometry.dissect(list(ladder(geometry))[1], None)
depth, across = np.zeros(cut.parent.size, dtype=int), np.zeros(cut.parent.size)
for node in range(cut.parent.size - 2, -1, -1):
    above = cut.parent[node]
    depth[node] = depth[above] + 1
    across[node] = across[above] + (1 if node == above - 1 else -1) / 2.0 ** depth[node]

figure, (plan, tree) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
shade = np.repeat(depth, cut.own).clip(max=4)
plan.scatter(*points[cut.order].T, c=np.take(COLOURS, shade), s=np.where(shade < 4, 7, 2), lw=0)
plan.set(title="9,000 points, by the separator that holds them", aspect=1)
for node in np.flatnonzero(depth <= 4):
    if depth[node]:
        ends = [node, cut.parent[node]]
        tree.plot(across[ends], -depth[ends], color="grey", lw=0.7, zorder=0)
    tree.scatter(across[node], -depth[node], s=4 * cut.own[node], color=COLOURS[depth[node]])
    if depth[node] < 3:
        tree.text(across[node], -depth[node], cut.own[node], ha="center", va="center", color="w")
tree.set(title="The top of the tree, with separators' sizes", ylim=(-4.3, 0.5))
plan.set_axis_off()
tree.set_axis_off()
figure.savefig(Path(__file__).with_name("tree.png"), dpi=100)
