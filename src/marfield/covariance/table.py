"""Piecewise polynomials that stand in, to rounding, for a correlation function.

A piece is picked by the leading bits of the squared distance, so that pieces narrow towards
zero, where rough correlations are singular, and a value costs no root, exponential or Bessel call.
"""

from collections.abc import Callable

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import kernel
from marfield._core.lapack import at

_TERMS = 8
_PIECE_BITS = 5  # 32 pieces an octave, which with 8 terms leaves an error of about 1e-17.
_REST_BITS = 52 - _PIECE_BITS
_LOWEST_OCTAVE, _HIGHEST_OCTAVE = -100, 64
_FIRST_PIECE = (1023 + _LOWEST_OCTAVE) << _PIECE_BITS
_PIECES = (_HIGHEST_OCTAVE - _LOWEST_OCTAVE) << _PIECE_BITS


def tabulate(correlation: Callable[[Floats], Floats]) -> Floats:
    """Fit the pieces to a function of distance that is smooth except at powers of two."""
    edges = ((_FIRST_PIECE + np.arange(_PIECES + 1)) << _REST_BITS).view(np.float64)
    nodes = np.cos(np.pi * (np.arange(_TERMS) + 0.5) / _TERMS) / 2
    values = correlation(np.sqrt(edges[:-1] + np.diff(edges) * (nodes[:, None] + 0.5)))
    table = np.linalg.solve(np.vander(nodes, increasing=True), values - values[0]).T.copy()
    table[:, 0] += values[0]
    # The end pieces are constants, for distance zero and for distances beyond the table.
    table[[0, -1], 1:] = 0.0
    table[0, 0] = correlation(np.zeros(1))[0]
    return table


def look_up(table: Floats, squares: Floats, scale: float) -> Floats:
    """Overwrite squared distances with `scale` times their correlations."""
    flat = squares.reshape(-1)
    _look_up(table, flat.view(np.int64), scale, flat)
    return squares


@kernel
def _look_up(table: Floats, bits: Ints, scale: float, out: Floats) -> None:
    source, result = at(bits, 0), at(out, 0)
    for i in range(out.size):
        piece = min(max((source[i] >> _REST_BITS) - _FIRST_PIECE, 0), _PIECES - 1)
        t = (source[i] & ((1 << _REST_BITS) - 1)) * 2.0**-_REST_BITS - 0.5
        terms = at(table, piece * _TERMS)
        total = terms[_TERMS - 1]
        for power in range(_TERMS - 2, -1, -1):
            total = total * t + terms[power]
        result[i] = scale * total
