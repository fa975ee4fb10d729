"""The compiled Kalman filter and smoother of `markov.py`.

A Matérn field f of order p has the state ``(d/dx + 1)^k f`` for k < p, with x in units of
1 / rate. Terms' states follow one another, and the very first entry is replaced by their total.

Covariances are held as ``L diag(d) L'``, with L unit lower triangular, and are updated by weighted
Gram-Schmidt. So variances are sums of squares, however close noise-free data lie. The smoother
works on u, the filter's error in the coordinates of L, whose first entry is the field's error.

The length of `rates` is part of its type, so each size of state compiles to unrolled code.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import helper, kernel
from marfield._core.lapack import Pointer, at

Rates = tuple[float, ...]

_FAR = 200.0  # Beyond this many lengths, nothing is remembered.
_SERIES = tuple(120 / math.factorial(5 + k) for k in reversed(range(16)))
_compiled: Any = intrinsic


class Steps(NamedTuple):
    """What each position contributes, apart from the data's values."""

    forward: Floats  # (N, D, D): the transition to it.
    gain: Floats  # (N, D + 1): of its datum's whitened innovation; then the whitening factor.
    backward: Floats  # (N, D, D): the regression of its u on the next position's, less `gain`.
    spread: Floats  # (N, D, D): that regression's error, as L with d on its diagonal.


@_compiled  # type: ignore[untyped-decorator]
def _scratch(typing_context: Any, rates: Any) -> Any:
    """Return stack memory for a (2D, 2D) matrix, which the compiler can keep in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = ir.ArrayType(ir.DoubleType(), max(4 * len(rates) ** 2, 5))
        with builder.goto_entry_block():
            return builder.gep(builder.alloca(room), [ir.IntType(32)(0)] * 2)

    return types.CPointer(types.float64)(rates), generate


def _inlined(function: Callable[..., None]) -> Callable[..., None]:
    compiled: Any = helper(function)
    compiled.targetoptions["forceinline"] = True
    return cast(Callable[..., None], compiled)


@_inlined
def _forgotten(y: float, decay: float, share: Pointer) -> None:
    """Set ``share[n]`` to the regularised incomplete gamma function P(n + 1, y), for n <= 4."""
    first = decay * y
    second = first * y * 0.5
    third = second * y * (1 / 3)
    fourth = third * y * 0.25
    if y < 1.0:
        total = 0.0
        for coefficient in _SERIES:
            total = total * y + coefficient
        share[4] = fourth * y * 0.2 * total
        share[3] = share[4] + fourth
        share[2] = share[3] + third
        share[1] = share[2] + second
        share[0] = share[1] + first
    else:
        share[0] = 1.0 - decay
        share[1] = share[0] - first
        share[2] = share[1] - second
        share[3] = share[2] - third
        share[4] = share[3] - fourth


@_inlined
def _discretise(
    rates: Rates, left: Ints, stationary: Floats, gap: float, forward: Pointer, noise: Pointer
) -> None:
    """Compute the transition over a gap, and the noise that it adds to the terms' own states."""
    size, share = len(rates), _scratch(rates)
    x, decay = 0.0, 0.0
    for i in range(size):
        starts_term = i == 0 or left[i - 1] == 0
        if starts_term:
            x = min(rates[i] * gap, _FAR)
            decay = math.exp(-x) if x < _FAR else 0.0
            _forgotten(2 * x, decay * decay, share)
        power = decay
        for j in range(size):
            forward[i * size + j] = 0.0
            if j >= i:
                inside = j - i <= left[i]
                forward[i * size + j] = power if inside else 0.0
                power *= x * (1 / (j - i + 1))
                noise[i * size + j] = stationary[i, j] * share[left[i] + left[j]]
                noise[j * size + i] = noise[i * size + j]
        if i > 0 and starts_term:
            forward[i] -= forward[0]
            for j in range(size):
                forward[j] += forward[i * size + j]


@_inlined
def _orthogonalise(
    rates: Rates, variance: Pointer, noise: Pointer, rows: Pointer, factor: Pointer
) -> None:
    """Factor the covariance of ``rows @ (u, w)``, given the variances of u and covariance of w."""
    size, weighted = len(rates), _scratch(rates)
    width = 2 * size
    for i in range(width):
        for j in range(size):
            weighted[j] = variance[j] * rows[i * width + j]
            weighted[size + j] = 0.0
            for k in range(size):
                weighted[size + j] += noise[j * size + k] * rows[i * width + size + k]
        square = 0.0
        for j in range(width):
            square += weighted[j] * rows[i * width + j]
        factor[i * width + i] = max(square, 0.0)
        inverse = 1 / square if square > 1e-300 else 0.0
        for below in range(width):
            if below > i:
                product = 0.0
                for j in range(width):
                    product += weighted[j] * rows[below * width + j]
                factor[below * width + i] = product * inverse
                for j in range(width):
                    rows[below * width + j] -= product * inverse * rows[i * width + j]


@kernel
def factorize(
    rates: Rates,
    left: Ints,
    stationary: Floats,
    positions: Floats,
    datum: Ints,
    noise_variance: Floats,
    steps: Steps,
) -> None:
    """Fill `steps`. `left` counts the entries after each in its term; `datum` is -1 at a target."""
    size, count = len(rates), positions.size
    width = 2 * size
    forward, noise = _scratch(rates), _scratch(rates)
    rows, factor, variance = _scratch(rates), _scratch(rates), _scratch(rates)
    for i in range(width * width):
        factor[i] = 0.0
    # A last step to infinity leaves the last position's whole covariance in its `spread`.
    for point in range(count + 1):
        gap = positions[point] - positions[point - 1] if 0 < point < count else math.inf
        _discretise(rates, left, stationary, gap, forward, noise)
        for i in range(size):
            variance[i] = factor[i * width + i]
            for j in range(size):
                moved = forward[i * size + j]
                for k in range(size):
                    if k > j:
                        moved += forward[i * size + k] * factor[k * width + j]
                adds = i == j or (i == 0 and left[j - 1] == 0)
                rows[i * width + j], rows[i * width + size + j] = moved, 1.0 if adds else 0.0
                rows[(size + i) * width + j] = 1.0 if i == j else 0.0
                rows[(size + i) * width + size + j] = 0.0
        _orthogonalise(rates, variance, noise, rows, factor)

        if point > 0:
            backward = at(steps.backward, (point - 1) * size * size)
            spread = at(steps.spread, (point - 1) * size * size)
            for i in range(size):
                for j in range(size):
                    backward[i * size + j] = factor[(size + i) * width + j]
                    spread[i * size + j] = factor[(size + i) * width + size + j]
        if point < count:
            whitening, predicted = 0.0, factor[0]
            if datum[point] >= 0:
                precision = 1 / (predicted + noise_variance[datum[point]])
                factor[0] *= noise_variance[datum[point]] * precision
                whitening = math.sqrt(precision)
            gain = at(steps.gain, point * (size + 1))
            transition = at(steps.forward, point * size * size)
            for i in range(size):
                gain[i] = predicted * whitening * (factor[i * width] if i > 0 else 1.0)
                for j in range(size):
                    transition[i * size + j] = forward[i * size + j]
            gain[size] = whitening


@_inlined
def _multiply(rates: Rates, matrix: Pointer, vector: Pointer) -> None:
    size, product = len(rates), _scratch(rates)
    for i in range(size):
        product[i] = 0.0
        for j in range(size):
            product[i] += matrix[i * size + j] * vector[j]
    for i in range(size):
        vector[i] = product[i]


@kernel
def filter_means(
    rates: Rates,
    steps: Steps,
    datum: Ints,
    columns: Floats,
    states: Floats,
    whitened: Floats,
    means: Floats,
) -> None:
    """Whiten `columns`, from `states` of zero. Smooth them into `means`, unless it is empty."""
    size, count = len(rates), columns.shape[1]
    for point in range(datum.size):
        forward, gain = at(steps.forward, point * size * size), at(steps.gain, point * (size + 1))
        for column in range(count):
            state = at(states, column * size)
            _multiply(rates, forward, state)
            if datum[point] >= 0:
                innovation = (columns[datum[point], column] - state[0]) * gain[size]
                for i in range(size):
                    state[i] += gain[i] * innovation
                whitened[datum[point], column] = innovation
            if means.size:
                means[point, column] = state[0]
    for point in range(means.shape[0] - 1, -1, -1):
        for column in range(count):
            state = at(states, column * size)
            _multiply(rates, at(steps.backward, point * size * size), state)
            means[point, column] += state[0]
            if datum[point] >= 0:
                state[0] += steps.gain[point, 0] * whitened[datum[point], column]


@kernel
def smooth_variances(rates: Rates, steps: Steps, variances: Floats) -> None:
    size, covariance, half = len(rates), _scratch(rates), _scratch(rates)
    for i in range(size * size):
        covariance[i] = 0.0
    for point in range(variances.size - 1, -1, -1):
        backward, spread = at(steps.backward, point * size**2), at(steps.spread, point * size**2)
        for i in range(size):
            _multiply(rates, backward, at(covariance, i * size))
            for j in range(size):
                half[j * size + i] = covariance[i * size + j]
        for i in range(size):
            _multiply(rates, backward, at(half, i * size))
            for j in range(size):
                total = half[i * size + j]
                for k in range(size):
                    row = 1.0 if k == i else spread[i * size + k]
                    column = 1.0 if k == j else spread[j * size + k]
                    total += row * column * spread[k * size + k]
                covariance[i * size + j] = total
        variances[point] = max(covariance[0], 0.0)


@kernel
def draw_errors(
    rates: Rates, steps: Steps, first: int, white: Floats, states: Floats, errors: Floats
) -> None:
    """Carry `states` back through the positions from `first` on that `white` covers."""
    size, scale = len(rates), _scratch(rates)
    for offset in range(white.shape[0] - 1, -1, -1):
        point = first + offset
        for i in range(size):
            scale[i] = math.sqrt(steps.spread[point, i, i])
        for column in range(white.shape[1]):
            state = at(states, column * size)
            _multiply(rates, at(steps.backward, point * size * size), state)
            for i in range(size):
                for j in range(i + 1):
                    weight = 1.0 if i == j else steps.spread[point, i, j]
                    state[i] += weight * scale[j] * white[offset, column, j]
            errors[point, column] = state[0]
