"""Limits BLAS to one thread during this package's matrix products.

The products are small: more threads gain little, and on a loaded machine their spin-waiting costs
many times the computation.
"""

import functools
import threading
from typing import Any

from threadpoolctl import ThreadpoolController


class _SingleThreadLimit:
    """A context manager that limits BLAS to one thread.

    The limit is process-wide, so it is lifted only when the last Python thread leaves the context.
    threadpoolctl's own `limit` is not thread-safe, and slows a step against an LSTM by 30%.
    """

    def __init__(self) -> None:
        self._lock, self._active_count = threading.Lock(), 0
        self._original_limits: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            self._active_count += 1
            for library in _find_blas_libraries():
                if (num_threads := library.num_threads) > 1:
                    self._original_limits.append((library, num_threads))
                    library.set_num_threads(1)

    def __exit__(self, *_exception: object) -> None:
        with self._lock:
            self._active_count -= 1
            while self._original_limits and not self._active_count:
                library, num_threads = self._original_limits.pop()
                library.set_num_threads(num_threads)


@functools.cache
def _find_blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


SINGLE_BLAS_THREAD = _SingleThreadLimit()
