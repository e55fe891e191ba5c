"""Sets of up to 64 places as the bits of a word, for loops whose branches no processor could predict."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WORD = 64
_FLAGS, _LANE = ir.VectorType(ir.IntType(1), WORD), ir.IntType(32)


def _run_at(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), WORD).as_pointer())


@intrinsic
def above(typing_context: Any, values: Any, start: Any, floor: Any) -> Any:
    """Which of 64 float32 values exceed the floor. They must all lie within the contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run = builder.load(_run_at(context, builder, signature.args[0], *arguments[:2]), align=4)
        floors = builder.insert_element(run, arguments[2], _LANE(0))
        floors = builder.shuffle_vector(floors, floors, ir.VectorType(_LANE, WORD)(None))
        return builder.bitcast(builder.fcmp_ordered(">", run, floors), ir.IntType(WORD))

    return types.uint64(values, types.intp, types.float32), generate


@intrinsic
def tally(typing_context: Any, counts: Any, word: Any) -> Any:
    """Add one to each of 64 integer counts whose bit is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = _run_at(context, builder, signature.args[0], arguments[0], _LANE(0))
        before = builder.load(place, align=1)
        ones = builder.zext(builder.bitcast(arguments[1], _FLAGS), before.type)
        builder.store(builder.add(before, ones), place, align=1)

    return types.void(counts, types.uint64), generate


@intrinsic
def lowest(typing_context: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(arguments[0], ir.IntType(1)(1))


@intrinsic
def as_float(typing_context: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda _, builder, __, arguments: builder.bitcast(arguments[0], ir.FloatType())
