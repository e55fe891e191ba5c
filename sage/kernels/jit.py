"""How kernels are compiled, and the primitives that they share.

Numba's cache misses edits to a callee in another file: after changing this one, delete `__pycache__`.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# Numba types the calls: it takes Python and NumPy scalars alike.
Function = Callable[..., Any]

# Sums may be reordered, for SIMD; infinities and NaNs keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def kernel(function: Function) -> Function:
    """Compile on first use. Numba caches beside the source or, if that is read-only, in the user's cache."""
    try:
        return cast(Function, njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function))
    except RuntimeError:  # neither is writable
        return cast(Function, njit(**_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A helper that only kernels call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(_nrt=False, **options, **_OPTIONS)(function))


def emit_prefetch(builder: Any, pointer: Any) -> None:
    word = ir.IntType(32)
    shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), word(0), word(3), word(1)])


@intrinsic
def prefetch(typing_context: Any, array: Any, element: Any) -> Any:
    """Start loading a contiguous array's element, counted flat. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        position = context.cast(builder, arguments[1], signature.args[1], types.intp)
        emit_prefetch(builder, builder.gep(data, [position]))

    return types.void(array, element), generate


@intrinsic
def claim(typing_context: Any, ticket: Any) -> Any:
    """Add one to an int64 array's first element and return what it was. No two threads get the same."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, ir.IntType(64)(1), "monotonic")

    return types.int64(ticket), generate


@inline
def prefetch_row(table: np.ndarray, row: int) -> None:
    width = table.shape[1]
    for column in range(0, min(width, 256) + 15, 16):
        prefetch(table, row * width + column)


@inline
def mix(value: Any) -> Any:
    """SplitMix64's finaliser: a bijection on uint64."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inline
def unit(stream: Any, counter: int) -> float:
    """The stream's counter-th draw, in [0, 1)."""
    return np.int64(mix(stream + GOLDEN * np.uint64(counter + 1)) >> np.uint64(11)) * 2.0**-53


@inline
def first_above(values: np.ndarray, start: int, stop: int, limit: float) -> int:
    """A binary search with no branch on the values, which no processor could predict."""
    length = stop - start
    while length > 1:
        half = length >> 1
        start += half & -np.int64(values[np.uint64(start + half - 1)] <= limit)
        length -= half
    return start + np.int64(length > 0 and values[np.uint64(start)] <= limit)
