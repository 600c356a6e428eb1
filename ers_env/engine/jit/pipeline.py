"""Numba compiler pipelines tuned for the engine. Uses private Numba APIs."""

from typing import Any, override

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir import Expr, SetItem
from numba.core.typed_passes import NopythonRewrites


class EngineCompiler(Compiler):  # type: ignore[misc]
    """A compiler without index wraparound: computed array indices must be >= 0."""

    @override
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(_UnsignedIndices, NopythonRewrites)
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(EngineCompiler):
    def __init__(self, typing_context: Any, target_context: Any, _library: Any, *args: Any) -> None:
        library = _VectorisedLibrary(target_context.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *args)


class _VectorisedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Enables LLVM's SLP pass, the only pass that vectorises short loops after unrolling."""

    @override
    def _optimize_final_module(self) -> None:
        pass_manager, pass_builder = self._codegen._module_pass_manager(slp_vectorize=True)
        pass_manager.run(self._final_module, pass_builder)


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(FunctionPass):  # type: ignore[misc]
    """Makes array indices unsigned, which removes a three-instruction sign check per access."""

    _name = "unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    @override
    def run_pass(self, state: Any) -> bool:
        for node, signature in list(state.calltypes.items()):
            if _is_indexing(node) and isinstance(signature.args[0], numba.types.Array):
                array_type, index_type, *value_types = signature.args
                del state.calltypes[node]
                state.calltypes[node] = signature.replace(
                    args=(array_type, _to_unsigned(index_type), *value_types)
                )
        return True


def _is_indexing(node: Any) -> bool:
    return isinstance(node, SetItem) or (isinstance(node, Expr) and node.op == "getitem")


def _to_unsigned(index_type: Any) -> Any:
    if isinstance(index_type, numba.types.BaseTuple):
        return numba.types.Tuple([_to_unsigned(element_type) for element_type in index_type])
    return numba.uintp if isinstance(index_type, numba.types.Integer) else index_type
