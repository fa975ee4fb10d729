"""MAR-wavelet models, after Daoudi, Frakt and Willsky (1999).

With R vanishing moments, node (j, n) holds the scaling coefficients and the details of scale j at
``n - R + 1 .. n + R - 1``. These give 2R scaling coefficients of the next scale, and have 2R - 2
directions left over. An internal model hands half of those to each child. Each half then travels
down towards the middle of the node that it came from, so that a node carries two: a *recent* one
from its parent, and an *old* one.
"""

from typing import NamedTuple

import numpy as np
import pywt
from numpy.typing import ArrayLike
from scipy import linalg

from marfield._core.arrays import Floats, Ints
from marfield._core.threads import run_all
from marfield.covariance.base import Covariance, Sum, as_covariance, positive, terms_of
from marfield.covariance.fractional import FractionalBrownian
from marfield.covariance.pairs import MatrixFunction
from marfield.priors.builder import Builder, checked_shape, depth_of, project
from marfield.priors.correlation import standardise
from marfield.priors.wavelet_covariance import Cross, coarser
from marfield.tree.model import TreeModel

_MOST_DENSE_SAMPLES = 8192
_MOST_MOMENTS = 10
_BATCH_ENTRIES = 2**18


def wavelet_model(
    covariance: Covariance | MatrixFunction | ArrayLike,
    size: int | None = None,
    *,
    wavelet: str = "haar",
    internal: bool = False,
    spacing: float = 1.0,
    workers: int | None = None,
) -> TreeModel:
    """Make a tree whose states are the periodic wavelet coefficients of a series.

    Each node's details are predicted from its parent's state. Every sample's variance is exact,
    and the covariance is approximate. Node (j, n) of a whole tree has the number ``2^j - 1 + n``.

    Parameters
    ----------
    covariance : Covariance, callable or (N, N) matrix
        Stationary covariances, fractional Brownian motion and their sums take near-linear time.
        Others go through their matrix, up to 8,192 samples.
    size : int
        For a function: the samples lie at ``spacing * (1, ..., size)``.
    wavelet : str
        An orthogonal wavelet of PyWavelets with 2R taps: "haar", "db2", "sym4" and so on.
    internal : bool
        Widen states from 4R - 2 to 6R - 4 entries, so that each is a function of its children's.

    Examples
    --------
    >>> import marfield as mf
    >>> model = mf.wavelet_model(mf.FractionalBrownian(hurst=0.5), 5, wavelet="db2")
    >>> model.covariance().diagonal().round(6)
    array([1., 2., 3., 4., 5.])
    """
    filters = _Filters.of(wavelet, internal)
    if callable(covariance):
        if size is None:
            raise ValueError("A covariance function needs size, the number of samples.")
        (count,) = checked_shape(size, 20 * filters.synthesis.shape[1] ** 2 * (1 + 2 * internal))
        times = positive("spacing", spacing) * np.arange(1, 2 ** max(depth_of(count), 1) + 1)
        finest, drift = _of_function(as_covariance(covariance), times, count, filters.moments)
    else:
        correlation, std = standardise(covariance)
        if size not in (None, std.size):
            raise ValueError(f"size is {size}, but the matrix has {std.size} rows.")
        count, finest, drift = std.size, _of_matrix(correlation * std * std[:, None]), None
    return _grow(_Scales(finest, drift, filters.low), filters, count, workers)


def orthogonal_wavelet(name: str) -> pywt.Wavelet:
    """Look up an orthogonal wavelet."""
    known = name in pywt.wavelist(kind="discrete") and name != "dmey"
    if not known or not pywt.Wavelet(name).orthogonal:
        raise ValueError(
            f"wavelet must be an orthogonal one, such as haar, db4, sym8 or coif2; got {name!r}."
        )
    return pywt.Wavelet(name)


class _Filters(NamedTuple):
    moments: int
    low: Floats
    analysis: Floats  # A basic state, from 6R - 4 scaling coefficients of the next scale.
    synthesis: Floats  # The middle 2R of those, from the basic state.
    spare: Floats  # (2, R - 1 or 0, 4R - 2): the directions that each child inherits.

    @classmethod
    def of(cls, name: str, internal: bool) -> _Filters:
        wavelet = orthogonal_wavelet(name)
        taps, moments = np.array([wavelet.rec_lo, wavelet.rec_hi]), wavelet.rec_len // 2
        if moments > _MOST_MOMENTS:
            raise ValueError(f"{name} is too long: at most {2 * _MOST_MOMENTS} taps are allowed.")
        analysis = np.zeros((2, 2 * moments - 1, 6 * moments - 4))
        for row in range(2 * moments - 1):
            analysis[:, row, 2 * row : 2 * row + 2 * moments] = taps
        flat = analysis.reshape(-1, 6 * moments - 4)
        synthesis = flat[:, 2 * moments - 2 : 4 * moments - 2].T
        spare = linalg.svd(synthesis)[2][2 * moments :]
        where = spare @ flat * np.arange(flat.shape[1]) @ flat.T @ spare.T
        leftmost_first = np.linalg.eigh(where)[1].T @ spare
        halves = leftmost_first.reshape(2, moments - 1, len(flat))
        return cls(moments, taps[0], flat, synthesis, halves if internal else halves[:, :0])


class _Rows(NamedTuple):
    """For each of some nodes, functions of a window of one scale's scaling coefficients."""

    scale: int
    start: Ints
    weights: Floats

    @classmethod
    def of_state(cls, scale: int, node: Ints, weights: Floats, moments: int) -> _Rows:
        return cls(scale + 1, 2 * node - 3 * moments + 3, weights)

    def window(self, nodes: Ints | slice) -> Ints:
        return (self.start[nodes, None] + np.arange(self.weights.shape[1])) % (1 << self.scale)


class _Scales:
    """The covariances of the field's scaling coefficients.

    With a `drift`, the field's covariance gains ``drift 1' + 1 drift'``.
    """

    def __init__(self, finest: Cross, drift: Floats | None, taps: Floats) -> None:
        self.depth, self._taps = depth_of(finest.rows.size), taps
        self._crosses = {(self.depth, self.depth): finest}
        self.drifts = [] if drift is None else [drift]
        for scale in range(self.depth - 1, 0, -1):
            half = self._cross(scale, scale + 1).transposed
            self._crosses[scale, scale] = half.with_coarser_rows(taps)
            self.drifts[:0] = [coarser(taps, each) for each in self.drifts[:1]]

    def _cross(self, coarse: int, fine: int) -> Cross:
        if (coarse, fine) not in self._crosses:
            self._crosses[coarse, fine] = self._cross(coarse + 1, fine).with_coarser_rows(
                self._taps
            )
            if fine - coarse > 3:  # Far scales are asked for one after another, ever coarser.
                del self._crosses[coarse + 1, fine]
        return self._crosses[coarse, fine]

    def gains(self, rows: list[_Rows], workers: int | None) -> tuple[Floats, Ints]:
        """Regress the last rows on the others. Return distinct gains, and each node's."""
        alone = np.zeros(rows[0].start.size, dtype=np.bool_)
        for each in rows:
            axis = self._cross(each.scale, each.scale).rows
            last = each.start + each.weights.shape[1] - 1
            alone |= axis.is_listed(each.start) | axis.is_listed(last)
        distinct = np.flatnonzero(alone | (np.arange(alone.size) == alone.argmin()))
        which = np.searchsorted(distinct, np.where(alone, np.arange(alone.size), alone.argmin()))
        lower = [[self._between(a, b, distinct) for b in rows[: i + 1]] for i, a in enumerate(rows)]
        joint = np.block(
            [[*row, *(below[i].mT for below in lower[i + 1 :])] for i, row in enumerate(lower)]
        )
        given = joint.shape[1] - len(rows[-1].weights)
        if not self.drifts:
            return project(joint, given), which

        sums = [each.weights.sum(axis=1) * 2 ** ((self.depth - each.scale) / 2) for each in rows]

        def regress(nodes: slice) -> Floats:
            drift = [self.drifts[a.scale - 1][a.window(nodes)] @ a.weights.T for a in rows]
            half = np.hstack(drift)[:, :, None] * np.concatenate(sums)
            return project(joint[which[nodes]] + half + half.mT, given)

        step = max(_BATCH_ENTRIES // joint[0].size, 1)
        parts = [slice(start, start + step) for start in range(0, alone.size, step)]
        return np.concatenate(run_all(regress, parts, workers)), np.arange(alone.size)

    def _between(self, a: _Rows, b: _Rows, nodes: Ints) -> Floats:
        if a.scale > b.scale:
            return self._between(b, a, nodes).mT
        windows = a.window(nodes)[:, :, None], b.window(nodes)[:, None, :]
        return a.weights @ self._cross(a.scale, b.scale).entries(*windows) @ b.weights.T


def _of_matrix(matrix: Floats) -> Cross:
    """Extend a series to a power of two by its mirror image."""
    if len(matrix) > _MOST_DENSE_SAMPLES:
        raise _too_long()
    extra = 2 ** max(depth_of(len(matrix)), 1) - len(matrix)
    return Cross.of_matrix(np.pad(matrix, (0, extra), mode="symmetric"))


def _too_long() -> ValueError:
    return ValueError(
        f"Beyond {_MOST_DENSE_SAMPLES:,} samples the covariance must be a stationary function, "
        "fractional Brownian motion or a sum of those."
    )


def _of_function(
    covariance: Covariance, times: Floats, count: int, moments: int
) -> tuple[Cross, Floats | None]:
    brownian = [term for term in terms_of(covariance) if isinstance(term, FractionalBrownian)]
    others = [term for term in terms_of(covariance) if term not in brownian]
    if not all(term.stationary for term in others):
        if count > _MOST_DENSE_SAMPLES:
            raise _too_long()
        return _of_matrix(covariance(times[:count])), None
    lags = Sum(tuple(others))(times[:1], times)[0] if others else np.zeros(times.size)
    if not brownian:
        return Cross.of_lags(lags, moments), None
    drift = np.sum([term.variance / 2 * times ** (2 * term.hurst) for term in brownian], axis=0)
    return Cross.of_lags(lags - np.r_[0.0, drift[:-1]], moments), drift


def _grow(scales: _Scales, filters: _Filters, count: int, workers: int | None) -> TreeModel:
    R, depth, builder = filters.moments, scales.depth, Builder()
    half, spare = 2 * R - 1, filters.spare.shape[1]

    def with_samples(gains: Floats, scale: int) -> Floats:
        if scale < depth - 1:
            return gains
        return np.concatenate([gains, filters.synthesis[R - 1 : R + 1] @ gains[:, : 2 * half]], 1)

    root = _Rows.of_state(0, np.zeros(1, dtype=np.int64), filters.analysis, R)
    nodes = builder.add([-1], [], with_samples(scales.gains([root], workers)[0], 0))
    origin = np.array([-1])  # The scale from which each node's old half came.
    for scale in range(depth - 1):
        child = np.arange(((count - 1) >> (depth - scale - 1)) + 1)
        held = 2 * half + 2 * spare * (scale > 0)
        kind = 4 * origin[child // 2] + child % 4 if spare else child % 2
        which, parts = np.empty_like(child), list[Floats]()
        for code in np.unique(kind)[::-1]:
            some = child[kind == code]
            rows = _family(filters, scale, some, int(origin[some[0] // 2]))
            details, index = scales.gains(rows, workers)
            which[some] = index + sum(map(len, parts))
            parts.append(with_samples(_child_gains(filters, details, some[0], held), scale + 1))
        nodes = builder.add(nodes[child // 2], np.arange(held), np.concatenate(parts), which)
        same_way = (child % 2 == child // 2 % 2) | (scale == 0)
        origin = np.where(same_way, origin[child // 2], scale - 1)
    first = 2 * half + 2 * spare * (depth > 1)
    return builder.model(nodes.repeat(2)[:count], first + np.arange(count) % 2)


def _family(filters: _Filters, scale: int, child: Ints, origin: int) -> list[_Rows]:
    """Return the rows of some like children's parents, and last, of their details."""
    R, parent = filters.moments, child // 2
    rows = [_Rows.of_state(scale, parent, filters.analysis, R)]
    for source in (scale - 1, origin):
        if source >= 0 and filters.spare.size:
            side = (parent[0] >> (scale - source - 1)) % 2
            weights = filters.spare[side] @ filters.analysis
            rows.append(_Rows.of_state(source, parent >> (scale - source), weights, R))
    return [*rows, _Rows.of_state(scale + 1, child, filters.analysis[2 * R - 1 :], R)]


def _child_gains(filters: _Filters, details: Floats, child: int, held: int) -> Floats:
    """Complete the gains of a child's details with what it takes from its parent unchanged."""
    half, spare, side = details.shape[1], filters.spare.shape[1], child % 2
    gains = np.zeros((len(details), 2 * half + 2 * spare, half + held))
    gains[:, half : 2 * half, : details.shape[2]] = details
    basic = slice(half, 3 * half)
    gains[:, :half, basic] = filters.synthesis[side : side + half]
    gains[:, 2 * half : 2 * half + spare, basic] = filters.spare[side]
    if held > 2 * half:
        passed = 3 * half + spare * (side == child // 2 % 2)
        gains[:, 2 * half + spare :, passed : passed + spare] = np.eye(spare)
    return gains
