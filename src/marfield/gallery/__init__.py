"""Worked examples that draw figures and print their numbers beside the published ones.

The entry ``some-name`` is the module ``some_name``, with a function ``run(page)`` that uses the
public API and reports through `marfield.gallery.page.Page`. It is imported only when it runs.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    summary: str
    takes: str = ""  # What a user's file must hold, if the entry can run on one.


_SAMPLES = "a table with a row per sample"

ENTRIES: tuple[Entry, ...] = (
    # Tree models
    Entry("realization", "MSEE beside canonical correlations, with their times against N."),
    Entry("fractal", "A fitted 1/f surface, optical flow, and the Hurst exponent."),
    Entry("midpoint", "Exact trees for Brownian motion, the bridge and a Markov process."),
    Entry("groundwater", "Conductivity from wells and heads, and a travel time's interval."),
    Entry("overlap", "Averaged and overlapping trees hide the seams of one tree."),
    Entry("wavelet", "Haar and Daubechies models of fractional Brownian motion."),
    Entry("texture", "Textures told apart by likelihood, in noise and with gaps."),
    Entry("denoise", "Hidden Markov trees clean a signal and an image.", "a clean photograph"),
    Entry("particles", "Particle belief propagation locates sensors from ranges."),
    # Graph solvers
    Entry("walk-sums", "Where belief propagation converges, on a 4-cycle with a chord."),
    Entry("embedded-trees", "Fixed, cycling and adaptive trees on random grids."),
    Entry("feedback", "A few feedback nodes mend belief propagation on a grid where it fails."),
    Entry("low-rank-variance", "All variances from a few hundred solves."),
    Entry("cavity", "Sea-surface temperature and its error map.", "a raster of it"),
    Entry("re-estimation", "A local update of a pyramid's estimate after new data."),
    # Structure learning
    Entry("error-exponents", "How fast Chow-Liu errors fall: star against chain.", _SAMPLES),
    Entry("latent-tree", "Find a tree's hidden nodes from its observed ones.", _SAMPLES),
    Entry("sparse-low-rank", "Tell a sparse graph from hidden factors.", _SAMPLES),
    Entry("sim", "Edges within a tree's scales, and multipole inference.", _SAMPLES),
)
