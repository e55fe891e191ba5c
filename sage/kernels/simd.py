"""The two inner loops whose sums must stay in vector registers, which Numba cannot arrange by itself.

They are written once as LLVM vectors, and sized for the processor that compiles them. Arguments are addresses of
float32 values and strides in values, so callers check the shapes. As with `jit`, delete `__pycache__` after an edit.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from sage.kernels.jit import emit_prefetch

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# A tile's sums, one row of its right operand and one broadcast value fill the registers: 16 with AVX2, else 32.
TILE_ROWS, TILE_COLUMNS = 6, LANES * (2 if LANES == 8 else 4)
SUM_COLUMNS = 8 * LANES
HAS_BF16 = "+avx512bf16" in _FEATURES
_AHEAD = 16
_PAIR, _TRIPLE = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)
_FLOAT, _FLAG, _WORD, _INDEX = ir.FloatType(), ir.IntType(1), ir.IntType(32), ir.IntType(64)
_VECTOR, _MASK = ir.VectorType(_FLOAT, LANES), ir.VectorType(_FLAG, LANES)


class _Columns:
    """Emits code on a run of columns that takes `count` vectors. Unless it is `full`, the last one is masked."""

    def __init__(self, builder: Any, columns: Any, count: int, full: bool) -> None:
        self.builder, self.count, self._last = builder, count, builder.sub(columns, _INDEX(1))
        left = builder.trunc(builder.sub(columns, _INDEX((count - 1) * LANES)), _WORD)
        inside = builder.icmp_signed("<", ir.VectorType(_WORD, LANES)(list(range(LANES))), self.repeated(left))
        self._mask = _MASK([1] * LANES) if full else inside

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        shape = ir.FunctionType(result, [it.type for it in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, shape, name), arguments)

    def _places(self, start: Any) -> list[Any]:
        firsts = (self.builder.gep(start, [_INDEX(number * LANES)]) for number in range(self.count))
        return [self.builder.bitcast(it, _VECTOR.as_pointer()) for it in firsts]

    def repeated(self, value: Any) -> Any:
        vector = self.builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _WORD(0))
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_WORD, LANES)(None))

    def load(self, start: Any) -> list[Any]:
        *whole, last = self._places(start)
        part = self._call(f"llvm.masked.load.v{LANES}f32.p0", _VECTOR, last, _WORD(4), self._mask, _VECTOR(None))
        return [*(self.builder.load(it, align=4) for it in whole), part]

    def store(self, start: Any, values: list[Any]) -> None:
        *whole, last = self._places(start)
        for place, value in zip(whole, values, strict=False):
            self.builder.store(value, place, align=4)
        self._call(f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), values[-1], last, _WORD(4), self._mask)

    def prefetch(self, start: Any) -> None:
        for column in (*map(_INDEX, range(0, self.count * LANES, 16)), self._last):  # a cache line has 16
            emit_prefetch(self.builder, self.builder.gep(start, [column]))

    def sums(self, values: list[Any]) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, it) for it in values]

    def add(self, sums: list[Any], scale: Any, values: list[Any], bf16: bool = False) -> None:
        scales = self.repeated(scale)
        for total, value in zip(sums, values, strict=True):
            if bf16:
                pairs = (self.builder.bitcast(it, ir.VectorType(_WORD, LANES)) for it in (value, scales))
                added = self._call("llvm.x86.avx512bf16.dpbf16ps.512", _VECTOR, self.builder.load(total), *pairs)
            else:
                added = self._call(f"llvm.fmuladd.v{LANES}f32", _VECTOR, scales, value, self.builder.load(total))
            self.builder.store(added, total)


def _by_width(builder: Any, columns: Any, most: int) -> Iterator[_Columns]:
    """The caller's code is emitted once for each number of vectors, and the one that fits runs."""
    with builder.if_else(builder.icmp_signed("==", columns, _INDEX(most))) as (full, short):
        with full:  # only AVX-512 masks for nothing
            yield _Columns(builder, columns, most // LANES, full=True)
        with short:
            count = builder.sdiv(builder.add(columns, _INDEX(LANES - 1)), _INDEX(LANES))
            for wanted in range(most // LANES, 0, -1):
                with builder.if_then(builder.icmp_signed("==", count, _INDEX(wanted))):
                    yield _Columns(builder, columns, wanted, full=False)


def _at(builder: Any, matrix: Sequence[Any], *steps: Any) -> Any:
    """A pointer into a matrix that is given as an address and its strides."""
    place = builder.inttoptr(matrix[0], _FLOAT.as_pointer())
    for step, stride in zip(steps, matrix[1:], strict=False):
        place = builder.gep(place, [builder.mul(step, stride)])
    return place


@intrinsic
def tile(typing_context: Any, left: Any, right: Any, start: Any, out: Any, shape: Any, floor: Any, bf16: Any) -> Any:
    """out = max(start + left @ right, floor), for at most TILE_ROWS rows and TILE_COLUMNS columns.

    `shape` is (rows, depth, columns). `left` is (address, row stride, depth stride), and the others are
    (address, row stride). With `bf16`, each value of `left` and `right` holds those of two depths.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        left, right, start, out, (rows, depth, columns) = (cgutils.unpack_tuple(builder, it) for it in arguments[:5])

        at = partial(_at, builder)
        # Rows past the end repeat the first, so that a short tile needs no code of its own.
        numbers = [_INDEX(row) for row in range(TILE_ROWS)]
        numbers = [builder.select(builder.icmp_signed("<", it, rows), it, _INDEX(0)) for it in numbers]
        for run in _by_width(builder, columns, TILE_COLUMNS):
            sums = [run.sums(run.load(at(start, row))) for row in numbers]
            for paired in (False, True)[: 1 + HAS_BF16]:
                steps = builder.select(builder.icmp_unsigned("==", arguments[6], _FLAG(paired)), depth, _INDEX(0))
                with cgutils.for_range(builder, steps) as loop:
                    values = run.load(at(right, loop.index))
                    emit_prefetch(builder, at(left, _INDEX(4 * TILE_ROWS), loop.index))  # for a later tile
                    for row, own in zip(numbers, sums, strict=True):
                        run.add(own, builder.load(at(left, row, loop.index)), values, paired)
            least = run.repeated(arguments[5])
            for row, own in zip(numbers, sums, strict=True):
                totals = map(builder.load, own)
                run.store(
                    at(out, row), [builder.select(builder.fcmp_ordered("<", it, least), least, it) for it in totals]
                )

    return types.void(_TRIPLE, _PAIR, _PAIR, _PAIR, _TRIPLE, types.float32, types.boolean), generate


@intrinsic
def sum_rows(typing_context: Any, table: Any, indices: Any, weights: Any, edges: Any, share: Any, out: Any) -> Any:
    """out = the sum of weights[e] * table[indices[e]], or with no weights of share * table[indices[e]].

    `edges` is (first, stop). `table` is (address, row stride), and `out` is (address, at most SUM_COLUMNS columns).
    The rows of later edges are prefetched.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        table, (first, stop), (out, columns) = (cgutils.unpack_tuple(builder, arguments[it]) for it in (0, 3, 5))
        arrays = {it: context.make_array(signature.args[it])(context, builder, arguments[it]) for it in (1, 2)}
        last, weight = builder.sub(arrays[1].nitems, _INDEX(1)), cgutils.alloca_once_value(builder, arguments[4])

        def item(number: int, edge: Any, kind: Any) -> Any:
            place = cgutils.get_item_pointer(context, builder, signature.args[number], arrays[number], [edge])
            return context.cast(builder, builder.load(place), signature.args[number].dtype, kind)

        for run in _by_width(builder, columns, SUM_COLUMNS):
            sums = run.sums([_VECTOR(None)] * run.count)
            with cgutils.for_range(builder, stop, start=first) as loop:
                ahead = builder.add(loop.index, _INDEX(_AHEAD))
                ahead = builder.select(builder.icmp_signed("<", ahead, last), ahead, last)
                run.prefetch(_at(builder, table, item(1, ahead, types.int64)))
                with builder.if_then(builder.icmp_signed(">", arrays[2].nitems, _INDEX(0))):
                    builder.store(item(2, loop.index, types.float32), weight)
                run.add(sums, builder.load(weight), run.load(_at(builder, table, item(1, loop.index, types.int64))))
            run.store(_at(builder, [out]), [builder.load(it) for it in sums])

    return types.void(_PAIR, indices, weights, _PAIR, types.float32, _PAIR), generate
