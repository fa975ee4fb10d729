"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Sums may be reordered so that they vectorise. NaN checks stay.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    "no_cfunc_wrapper": True,
}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial function that releases the GIL and is cached on disk."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable: compile in each run instead.
        return cast(Function, numba.njit(**_OPTIONS)(function))


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, and that allocates no arrays.

    It skips reference counting, whose atomic operations make threads contend.
    """
    options = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


def routine[Function: Callable[..., Any]](codes: str) -> Callable[[Function], Function]:
    """Compile a `helper` once, whatever constants its callers pass.

    `codes` has i, d or p for each argument: integer, double, or pointer to doubles.
    """
    kinds = {"i": types.int64, "d": types.float64, "p": types.CPointer(types.float64)}
    wanted = tuple(kinds[code] for code in codes)

    def decorate(function: Function) -> Function:
        compiled = helper(function)

        def declare(typing_context: Any, *given: Any) -> Any:
            callee: Any = numba.typeof(compiled)
            inner = callee.get_call_type(typing_context, wanted, {})

            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = zip(cgutils.unpack_tuple(builder, packed[0]), given, wanted, strict=True)
                converted = [context.cast(builder, *value) for value in values]
                return context.get_function(callee, inner)(builder, converted)

            return inner.return_type(types.StarArgTuple.from_types(given)), generate

        declare.__name__ = function.__name__
        return cast(Function, intrinsic(declare))

    return decorate
