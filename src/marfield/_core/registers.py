"""The two innermost steps of `small`, each on a tile that is held in vector registers.

Matrices are pointers. Those that are read by the vector are stored by columns, `step` apart; those
read by the entry have a step down and a step across. LLVM maps vectors onto the processor's own.
"""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = llvmlite.binding.get_host_cpu_features().flatten()
# A tile's sums must fill three quarters of the registers: 32 of 8 numbers, or 16 of 4.
_LANES, COLUMNS = (8, 8) if "+avx512f" in _FEATURES else (4, 4)
_VECTORS = 3
ROWS = _VECTORS * _LANES
# The entries of a left factor that stay in cache. Without masked loads, BLAS is always better.
CACHED = 50_000 if "+avx2" in _FEATURES else 0

_INDEX, _WORD = ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)
_MASK = ir.VectorType(ir.IntType(1), _LANES)
_ZEROS = ir.Constant(_VECTOR, [0.0] * _LANES)
_compiled: Any = intrinsic


def _splat(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, _LANES), None)
    first = builder.insert_element(blank, scalar, _WORD(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_WORD, _LANES), None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


class _Tile:
    """Emits loads and stores of `rows` rows, in `vectors` vectors of which the last is partial."""

    def __init__(self, builder: Any, vectors: int, rows: Any) -> None:
        self.builder = builder
        lanes = ir.Constant(ir.VectorType(_INDEX, _LANES), list(range(_LANES)))
        left = _splat(builder, builder.sub(rows, _INDEX((vectors - 1) * _LANES)))
        whole = ir.Constant(_MASK, [1] * _LANES)
        self._masks = [*[whole] * (vectors - 1), builder.icmp_signed("<", lanes, left)]

    def _places(self, base: Any, column: Any, step: Any) -> list[Any]:
        builder = self.builder
        start = builder.gep(base, [builder.mul(column, step)])
        places = [builder.gep(start, [_INDEX(v * _LANES)]) for v in range(len(self._masks))]
        return [builder.bitcast(place, _VECTOR.as_pointer()) for place in places]

    def load(self, base: Any, column: Any, step: Any, unless_zero: Any = None) -> list[Any]:
        builder, masks = self.builder, self._masks
        if unless_zero is not None:
            masks = [builder.and_(mask, _splat(builder, unless_zero)) for mask in masks]
        return [
            _call(builder, f"llvm.masked.load.v{_LANES}f64.p0", _VECTOR, at, _WORD(8), mask, _ZEROS)
            for at, mask in zip(self._places(base, column, step), masks, strict=True)
        ]

    def store(self, values: list[Any], base: Any, column: Any, step: Any) -> None:
        name, places = f"llvm.masked.store.v{_LANES}f64.p0", self._places(base, column, step)
        for value, place, mask in zip(values, places, self._masks, strict=True):
            _call(self.builder, name, ir.VoidType(), value, place, _WORD(8), mask)

    def add_multiple(self, scalar: Any, parts: list[Any], sums: list[Any]) -> list[Any]:
        name, factor = f"llvm.fmuladd.v{_LANES}f64", _splat(self.builder, scalar)
        pairs = zip(parts, sums, strict=True)
        return [_call(self.builder, name, _VECTOR, part, factor, total) for part, total in pairs]


def _multiply(builder: Any, vectors: int, arguments: list[Any]) -> None:
    rows, columns, depth, alpha, a, a_step, b, b_down, b_across, adds, c, c_step = arguments
    tile = _Tile(builder, vectors, rows)
    # Columns past the last repeat the first, and are not stored.
    is_real = [builder.icmp_signed("<", _INDEX(j), columns) for j in range(COLUMNS)]
    starts = [
        builder.gep(b, [builder.mul(builder.select(real, _INDEX(j), _INDEX(0)), b_across)])
        for j, real in enumerate(is_real)
    ]
    sums = [[cgutils.alloca_once_value(builder, _ZEROS) for _ in range(vectors)] for _ in starts]
    with cgutils.for_range(builder, depth) as loop:
        parts = tile.load(a, loop.index, a_step)
        for start, slots in zip(starts, sums, strict=True):
            entry = builder.load(builder.gep(start, [builder.mul(loop.index, b_down)]))
            totals = tile.add_multiple(entry, parts, list(map(builder.load, slots)))
            for total, slot in zip(totals, slots, strict=True):
                builder.store(total, slot)
    for j, slots in enumerate(sums):
        with builder.if_then(is_real[j], likely=True):
            before = tile.load(c, _INDEX(j), c_step, adds)
            after = tile.add_multiple(alpha, list(map(builder.load, slots)), before)
            tile.store(after, c, _INDEX(j), c_step)


def _substitute(builder: Any, vectors: int, arguments: list[Any]) -> None:
    rows, columns, t, t_down, t_across, x, x_step = arguments
    tile, done = _Tile(builder, vectors, rows), builder.append_basic_block()
    solved: list[list[Any]] = []
    for j in range(COLUMNS):
        more = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", _INDEX(j), columns), more, done)
        builder.position_at_end(more)
        start = builder.gep(t, [builder.mul(_INDEX(j), t_across)])
        *above, pivot = (
            builder.load(builder.gep(start, [builder.mul(_INDEX(i), t_down)])) for i in range(j + 1)
        )
        left = tile.load(x, _INDEX(j), x_step)
        for entry, column in zip(above, solved, strict=True):
            left = tile.add_multiple(builder.fneg(entry), column, left)
        inverse = _splat(builder, builder.fdiv(ir.DoubleType()(1.0), pivot))
        solved.append([builder.fmul(part, inverse) for part in left])
        tile.store(solved[-1], x, _INDEX(j), x_step)
    builder.branch(done)
    builder.position_at_end(done)


def _step(emit: Callable[[Any, int, list[Any]], None]) -> Any:
    """Make a compiled function, with a version for each number of vectors."""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, packed[0])
        for vectors in range(1, _VECTORS + 1):
            fits = builder.icmp_signed("<=", arguments[0], _INDEX(vectors * _LANES))
            fills = builder.icmp_signed(">", arguments[0], _INDEX((vectors - 1) * _LANES))
            with builder.if_then(builder.and_(fits, fills)):
                emit(builder, vectors, arguments)

    def declare(typing_context: Any, *given: Any) -> Any:
        return types.none(types.StarArgTuple.from_types(given)), generate

    declare.__name__ = emit.__name__
    return _compiled(declare)


# (rows, columns, depth, alpha, a, step, b, down, across, adds, c, step): store or add alpha a b.
multiply_tile = _step(_multiply)
# (rows, columns, t, down, across, x, step): x becomes x t^-1, for an upper triangle t.
substitute_tile = _step(_substitute)
