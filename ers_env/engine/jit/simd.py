"""SIMD intrinsics on float32 vectors.

Numba vectorises array loops but keeps their accumulators in memory, which is much slower.
"""

from collections.abc import Callable
from typing import Any, NewType, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

VECTOR_SIZE = 32
Vector = NewType("Vector", object)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_SIZE)
_ZERO_VECTOR = ir.Constant(_LLVM_VECTOR, None)
_FLOAT_BYTES = 4
_NUM_LANES, _LANE_BITS = 8, 32  # Floats per register, and bits per lane.


class _VectorType(numba.types.Type):  # type: ignore[misc]
    """The Numba type of a vector. Numba registers data models per class, so it needs a subclass."""


_NUMBA_VECTOR = _VectorType("vector")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR)
)


def _emit_vector_pointer(
    target: Any, builder: Any, array_type: Any, array: Any, offset: Any
) -> Any:
    pointer = builder.gep(target.make_array(array_type)(target, builder, array).data, [offset])
    return builder.bitcast(pointer, _LLVM_VECTOR.as_pointer())


def _emit_intrinsic_call(
    builder: Any, name: str, return_type: Any, *arguments: Any, **options: Any
) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{VECTOR_SIZE}f32"
    )
    return builder.call(function, arguments, **options)


def _build_load(_context: Any, array: Any, _offset: Any) -> Any:
    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(
            _emit_vector_pointer(target, builder, array, *arguments), align=_FLOAT_BYTES
        )

    return _NUMBA_VECTOR(array, numba.int64), emit


def _build_store(_context: Any, array: Any, _offset: Any, _vector: Any) -> Any:
    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        *location, vector = arguments
        builder.store(
            vector, _emit_vector_pointer(target, builder, array, *location), align=_FLOAT_BYTES
        )

    return numba.void(array, numba.int64, _NUMBA_VECTOR), emit


def _build_relu(_context: Any, _vector: Any) -> Any:
    def emit(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(
            builder.fcmp_ordered(">", *arguments, _ZERO_VECTOR), *arguments, _ZERO_VECTOR
        )

    return _NUMBA_VECTOR(_NUMBA_VECTOR), emit


def _build_add_scaled(_context: Any, _total: Any, _vector: Any, _factor: Any) -> Any:
    def emit(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        total, vector, factor = arguments
        first_lane_vector = builder.insert_element(_ZERO_VECTOR, factor, ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(
            first_lane_vector, _ZERO_VECTOR, ir.VectorType(ir.IntType(32), VECTOR_SIZE)(None)
        )
        return _emit_intrinsic_call(builder, "fmuladd", _LLVM_VECTOR, vector, broadcast, total)

    return _NUMBA_VECTOR(_NUMBA_VECTOR, _NUMBA_VECTOR, numba.float32), emit


def _build_dot(_context: Any, _left: Any, _right: Any) -> Any:
    def emit(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        products, zero = builder.fmul(*arguments), ir.FloatType()(0)
        return _emit_intrinsic_call(
            builder, "vector.reduce.fadd", zero.type, zero, products, fastmath=["reassoc"]
        )

    return numba.float32(_NUMBA_VECTOR, _NUMBA_VECTOR), emit


def _build_zeros(_context: Any) -> Any:
    """Build a vector of -0.0, since LLVM turns a store of +0.0 into a slower memset call."""
    return _NUMBA_VECTOR(), lambda *_: ir.Constant(_LLVM_VECTOR, [-0.0] * VECTOR_SIZE)


def _build_nonzero(_context: Any, _vector: Any) -> Any:
    def emit(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_ordered("!=", *arguments, _ZERO_VECTOR)
        return builder.zext(builder.bitcast(flags, ir.IntType(VECTOR_SIZE)), ir.IntType(64))

    return numba.int64(_NUMBA_VECTOR), emit


zeros = cast(Callable[[], Vector], intrinsic(_build_zeros))
# nonzero(vector) returns a mask in which bit i is set if element i != 0.
nonzero = cast(Callable[[Vector], int], intrinsic(_build_nonzero))
# load(array, offset) and store(array, offset, vector) access a 1-d array.
load = cast(Callable[[Any, int], Vector], intrinsic(_build_load))
store = cast(Callable[[Any, int, Vector], None], intrinsic(_build_store))
relu = cast(Callable[[Vector], Vector], intrinsic(_build_relu))
# add_scaled(total, vector, factor) returns `total + vector * factor`.
add_scaled = cast(Callable[[Vector, Vector, float], Vector], intrinsic(_build_add_scaled))
dot = cast(Callable[[Vector, Vector], float], intrinsic(_build_dot))


def make_flag_writer(width: int) -> Callable[[Any, int], None]:
    """Return a compiled function that writes `width` bits to a 1-d array, as 0.0 and 1.0."""
    vector_type = ir.VectorType(ir.IntType(_LANE_BITS), _NUM_LANES)
    lane_type = ir.IntType(_LANE_BITS)
    one_vector, zero_vector = (
        ir.VectorType(ir.FloatType(), _NUM_LANES)([value] * _NUM_LANES) for value in (1.0, 0.0)
    )

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (array, bits), (array_type, _) = arguments, signature.args
        data_pointer = target.make_array(array_type)(target, builder, array).data
        # The last chunk may overlap the previous one.
        for offset in (*range(0, width - _NUM_LANES, _NUM_LANES), width - _NUM_LANES):
            shift = min(offset, _LANE_BITS) if offset + _NUM_LANES > _LANE_BITS else 0
            lane_bits = builder.trunc(builder.lshr(bits, bits.type(shift)), lane_type)
            first_lane_vector = builder.insert_element(vector_type(None), lane_bits, lane_type(0))
            lane_masks = vector_type(
                [1 << (offset - shift + lane_index) for lane_index in range(_NUM_LANES)]
            )
            masked_bits = builder.and_(
                builder.shuffle_vector(first_lane_vector, first_lane_vector, vector_type(None)),
                lane_masks,
            )
            flags = builder.select(
                builder.icmp_unsigned("==", masked_bits, lane_masks), one_vector, zero_vector
            )
            pointer = builder.bitcast(
                builder.gep(data_pointer, [lane_type(offset)]), one_vector.type.as_pointer()
            )
            builder.store(flags, pointer, align=_FLOAT_BYTES)

    write_flags = intrinsic(lambda _context, array, _bits: (numba.void(array, numba.int64), emit))
    return cast(Callable[[Any, int], None], write_flags)


def make_row_copier(width: int) -> Callable[[Any, int, Any, int], None]:
    """Return a compiled function that copies one row of a table with `width` float32 columns.

    Its arguments are the 1-d destination array, the destination offset, the table and the row
    index.
    """

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (array, offset, table, row_index), (array_type, _, table_type, _) = (
            arguments,
            signature.args,
        )
        source = _emit_vector_pointer(
            target, builder, table_type, table, builder.mul(row_index, row_index.type(width))
        )
        pointer = _emit_vector_pointer(target, builder, array_type, array, offset)
        cgutils.raw_memcpy(builder, pointer, source, row_index.type(width), _FLOAT_BYTES)

    def infer_signature(
        _context: Any, array: Any, _offset: Any, table: Any, _row_index: Any
    ) -> Any:
        return numba.void(array, numba.int64, table, numba.int64), emit

    return cast(Callable[[Any, int, Any, int], None], intrinsic(infer_signature))
