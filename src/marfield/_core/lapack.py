"""BLAS and LAPACK for cached kernels, called on pointers into flat arrays.

Each routine takes its Fortran arguments by value, in the Fortran order, with matrices as
pointers from `at` and stored by columns. LAPACK routines return ``info``. None of this runs
outside compiled code.
"""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

LOWER, LEFT, RIGHT, PLAIN, TRANSPOSED = (ord(flag) for flag in "LLRNT")
NON_UNIT = ord("N")

Pointer = Any
_compiled: Any = intrinsic
_ARGUMENT_TYPES = {"c": types.uint8, "i": types.int32, "d": types.float64}


@_compiled  # type: ignore[untyped-decorator]
def at(typing_context: Any, base: Any, offset: Any) -> Any:
    """Return a pointer to entry `offset` of a contiguous array, or that far past a pointer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(base, types.Array):
            start = context.make_array(base)(context, builder, start).data
        return builder.gep(start, [arguments[1]], inbounds=True)

    return types.CPointer(base.dtype)(base, types.int64), generate


def _routine(library: str, name: str, codes: str) -> Any:
    """Bind a routine. `codes` has c, i, d or p per argument: flag, integer, double, pointer."""
    symbol = f"marfield_{name}"
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    llvmlite.binding.add_symbol(symbol, address)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[0])
        references = []
        for code, value, given in zip(codes, values, signature.args[0], strict=True):
            if code != "p":
                converted = context.cast(builder, value, given, _ARGUMENT_TYPES[code])
                value = cgutils.alloca_once_value(builder, converted)
            references.append(value)
        info = cgutils.alloca_once_value(builder, ir.IntType(32)(0))
        if library == "lapack":
            references.append(info)
        kind = ir.FunctionType(ir.VoidType(), [reference.type for reference in references])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), references)
        return builder.load(info)

    def declare(typing_context: Any, *arguments: Any) -> Any:
        return types.int32(types.StarArgTuple.from_types(arguments)), generate

    declare.__name__ = name
    return _compiled(declare)


gemm = _routine("blas", "dgemm", "cciiidpipidpi")
symm = _routine("blas", "dsymm", "cciidpipidpi")
syrk = _routine("blas", "dsyrk", "cciidpidpi")
syr2k = _routine("blas", "dsyr2k", "cciidpipidpi")
trmm = _routine("blas", "dtrmm", "cccciidpipi")
trsm = _routine("blas", "dtrsm", "cccciidpipi")
potrf = _routine("lapack", "dpotrf", "cipi")
