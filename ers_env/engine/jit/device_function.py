"""Compilation of device functions, which only compiled code calls. Uses private Numba APIs."""

from typing import Any, override

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher

from ers_env.engine.jit.pipeline import EngineCompiler


class DeviceFunction(CPUDispatcher):  # type: ignore[misc]
    """A dispatcher that widens integer arguments of fewer than 64 bits to int64.

    Otherwise Numba recompiles the function for each integer width, literal and type of caller.
    """

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        options = options | {"nopython": True, "no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_LinkingCompiler)

    @override
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(_widen_integer_type, arguments)), keywords)


def _widen_integer_type(numba_type: Any) -> Any:
    numba_type = numba.types.unliteral(numba_type)
    return (
        numba.int64
        if isinstance(numba_type, numba.types.Integer) and numba_type.bitwidth < 64
        else numba_type
    )


class _LinkingCompiler(EngineCompiler):
    def __init__(self, typing_context: Any, target_context: Any, _library: Any, *args: Any) -> None:
        super().__init__(
            typing_context,
            target_context,
            _LinkedLibrary(target_context.codegen(), "device_function"),
            *args,
        )


class _LinkedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A library that is only linked into a kernel, which is then optimised as one module.

    By default Numba optimises each device function with all its callees and emits machine code that
    never runs, which is about a third of the compile time.
    """

    @override
    def _optimize_final_module(self) -> None:
        pass

    @override
    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return self  # Numba only calls `set_env` on this property's value.

    def set_env(self, _name: str, _environment: Any) -> None:
        """Do nothing: there is no machine code, and device functions use no Python objects."""
