"""A disk cache for compiled kernels, keyed on a hash of all their source files."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, override

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_PROJECT_IMPORT = re.compile(r"^from (ers_[\w.]+) import", re.MULTILINE)


def enable_disk_cache(kernel: Any, dependencies: Iterable[Callable[..., Any]]) -> Any:
    """Cache `kernel` on disk, keyed on its sources and those of `dependencies`.

    Numba's default key covers only the kernel's file and name, so it misses edits to callees.
    """
    if numba.config.DISABLE_JIT:  # Allow the import; creating a game raises the error.
        return kernel
    function = kernel.py_func
    root_paths = {Path(inspect.getfile(callee)) for callee in (function, *dependencies)}
    digest = hash_sources(*sorted({path for root in root_paths for path in find_sources(root)}))
    function.__qualname__ += f"_{digest}_{numba.config.BOUNDSCHECK}"
    with contextlib.suppress(RuntimeError):  # No writable directory: compile in every process.
        kernel._cache = _FaultTolerantCache(function)
    return kernel


@functools.cache
def find_sources(path: Path) -> frozenset[Path]:
    """Return `path` and every project file that it imports, directly or transitively."""
    module_names = _PROJECT_IMPORT.findall(path.read_text("utf-8"))
    imported_paths = [Path(inspect.getfile(sys.modules[name])) for name in module_names]
    return frozenset([path]).union(*map(find_sources, imported_paths))


@functools.cache
def hash_sources(*paths: Path) -> str:
    """Hash the files in `paths`, with line endings normalised."""
    sources = [path.read_bytes().replace(b"\r\n", b"\n") for path in paths]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()[:12]


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """A cache that tolerates corrupt files and a full disk, since it is only an optimisation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _KeyedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)

    @override
    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compile_result = super().load_overload(signature, context)
        except Exception:  # Unpickling a corrupt file can raise any exception.
            _warn_once(f"the compiled code in {self.cache_path} was damaged; compiling it again.")
            with contextlib.suppress(OSError):
                self.flush()
            return None
        if compile_result is None:
            _warn_once("compiling the engine; later runs reuse it.")
        return compile_result

    @override
    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, compile_result)

    @override
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Omit Numba's closure hash, which varies between processes if a kernel is captured.
        return signature, codegen.magic_tuple()


class _KeyedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Stores the key in each code file and verifies it on load.

    Numba writes its index before the code, and reuses file names. After a failed write, the index
    can point to code compiled for another CPU or another signature.
    """

    @override
    def save(self, key: Any, code: Any) -> None:
        super().save(key, (key, code))

    @override
    def load(self, key: Any) -> Any:
        stored_key, code = super().load(key) or (None, None)
        return code if stored_key == key else None


@functools.cache
def _warn_once(message: str) -> None:
    print(f"ers-env: {message}", file=sys.stderr)
