"""The engine's JIT decorators and LLVM intrinsics.

This package uses private Numba APIs, so pyproject.toml sets an upper bound on the Numba version.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, cast

import numba
import numpy as np
from llvmlite import ir
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.core.typing.templates import infer_global
from numba.extending import intrinsic, overload

from ers_env.engine.jit.cache import enable_disk_cache
from ers_env.engine.jit.device_function import DeviceFunction
from ers_env.engine.jit.fields import RecordArray
from ers_env.engine.jit.pipeline import KernelCompiler

CACHE_LINE = 64  # In bytes.
_PREFETCH_FLAGS = 0, 3, 1  # `llvm.prefetch` arguments: read, highest locality, data cache.
_FLOAT_FLAGS = np.array([0, 1], np.float32)
# Numba resolves `is None` on an argument at compile time and prunes the guarded branch.
type CompileTimeFlag = Literal[True] | None

# The engine does not allocate, so reference counting is disabled, as are division checks.
_JIT_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _register_device_function[Function: Callable[..., Any]](
    function: Function, **options: bool
) -> Function:
    """Make `function` callable from kernels. It remains callable from Python."""
    vars(function)["compiled"] = dispatcher = DeviceFunction(function, _JIT_OPTIONS | options)
    infer_global(function, numba.typeof(dispatcher))
    return function


def inline_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels, and inline it into each caller."""
    return _register_device_function(function, forceinline=True)


def device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline_function` without forced inlining, for long or rarely executed code."""
    return _register_device_function(function, forceinline=False)


def macro_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline_function`, but never compiled separately, which saves 1 s per long function."""
    return cast(Function, numba.njit(inline="always", **_JIT_OPTIONS)(function))


def kernel[Function: Callable[..., Any]](
    function: Function, *dependencies: Callable[..., Any]
) -> Function:
    """Compile `function` for calls from Python. It releases the GIL and has no bounds checks.

    `dependencies` are callees that the file of `function` does not import. Their sources are added
    to the cache key.
    """
    compiled_kernel = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_JIT_OPTIONS)(
        function
    )
    return cast(Function, enable_disk_cache(compiled_kernel, dependencies))


def compile_parallel[Function: Callable[..., Any]](
    function: Function, *dependencies: Callable[..., Any]
) -> Function:
    """Like `kernel`, for a function whose `prange` runs on Numba's thread pool."""
    compiled_kernel = numba.njit(nogil=True, parallel=True)(function)
    return cast(Function, enable_disk_cache(compiled_kernel, dependencies))


class SpecializedKernel:
    """A kernel bound to the argument types of its first call, which skips type dispatch.

    For one game, Numba's dispatch takes three times as long as the step. Later calls are not
    validated, so their arrays must have the same dtypes, and be contiguous and writable.
    """

    call: Callable[..., Any]
    # Shared cache: inferring record types takes milliseconds, which would dominate a small batch.
    _entry_points: ClassVar[dict[tuple[Any, bytes], Callable[..., Any]]] = {}

    def __init__(self, compiled_kernel: Any) -> None:
        def compile_and_call(*arguments: Any) -> Any:
            if (key := (compiled_kernel, compute_fingerprint(arguments))) not in self._entry_points:
                self._entry_points[key] = compiled_kernel.compile(
                    tuple(map(numba.typeof, arguments))
                )
            self.call = self._entry_points[key]
            return self.call(*arguments)

        self.call = compile_and_call


def get_optional_row[Record](rows: RecordArray[Record] | None, row_index: int) -> Record | None:
    """Return `rows[row_index]`. If `rows` is None, return None: dependent code is not compiled."""
    return None if rows is None else rows[row_index]


@overload(get_optional_row, jit_options={"forceinline": True, **_JIT_OPTIONS}, strict=False)  # type: ignore[untyped-decorator]
def _compile_get_optional_row(rows: Any, row_index: Any) -> Callable[[Any, int], Any]:
    return (
        (lambda rows, row_index: None)
        if rows == numba.none
        else (lambda rows, row_index: rows[row_index])
    )


@inline_function
def to_float_flag(condition: int) -> float:
    """Return float32 1 or 0 by table lookup, since a cast can compile to a mispredicted branch."""
    return _FLOAT_FLAGS[np.uint8(condition)]  # type: ignore[no-any-return]


def _make_unary_intrinsic(return_type: Any, emit: Callable[..., Any]) -> Callable[[int], int]:
    def infer_signature(_context: Any, _bits: Any) -> Any:
        signature = return_type(numba.int64)
        return signature, lambda _target, builder, _signature, args: emit(builder, *args)

    return cast(Callable[[int], int], intrinsic(infer_signature))


count_bits = _make_unary_intrinsic(numba.int64, lambda builder, bits: builder.ctpop(bits))
find_lowest_bit = _make_unary_intrinsic(
    numba.int64, lambda builder, bits: builder.cttz(bits, cgutils.false_bit)
)


def _build_prefetch(_context: Any, rows: Any, _row_index: Any, _offset: Any) -> Any:
    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        array, row_index, offset = arguments
        array, int32_type = target.make_array(rows)(target, builder, array), cgutils.int32_t
        offset = builder.add(
            offset, builder.mul(row_index, builder.extract_value(array.strides, 0))
        )
        pointer = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        function_type = ir.FunctionType(
            ir.VoidType(), [pointer.type, int32_type, int32_type, int32_type]
        )
        prefetch_function = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer.type], function_type
        )
        builder.call(prefetch_function, [pointer, *map(int32_type, _PREFETCH_FLAGS)])

    return numba.void(rows, numba.int64, numba.int64), emit


_prefetch_line = cast(Callable[[Any, int, int], None], intrinsic(_build_prefetch))


@inline_function
def prefetch_row(rows: Any, row_index: int, num_bytes: int) -> None:
    """Prefetch `num_bytes` starting at `rows[row_index]`. The range may exceed the array."""
    for offset in range(0, num_bytes, CACHE_LINE):
        _prefetch_line(rows, row_index, offset)


def _build_copy_record(_context: Any, target: Any, source: Any, _num_bytes: Any) -> Any:
    def emit(_target: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        *records, num_bytes = arguments
        pointers = [builder.bitcast(record, cgutils.voidptr_t) for record in records]
        cgutils.raw_memcpy(builder, *pointers, num_bytes, 1)

    return numba.void(target, source, numba.int64), emit


# copy_record(target, source, num_bytes) copies the first `num_bytes` bytes of a record.
copy_record = cast(Callable[[Any, Any, int], None], intrinsic(_build_copy_record))


def make_stack_allocator(dtype: np.dtype[np.void]) -> Callable[[], Any]:
    """Return a compiled function that allocates an uninitialised record on its caller's stack.

    The optimiser keeps such a record in registers and eliminates fields that are never read.
    """
    record_type = numba.from_dtype(dtype)

    def emit(target: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        with builder.goto_entry_block():  # Numba's `alloca_once` would zero-initialise it.
            pointer = builder.alloca(target.get_data_type(record_type))
        pointer.align = CACHE_LINE
        return pointer

    return cast(Callable[[], Any], intrinsic(lambda _context: (record_type(), emit)))
