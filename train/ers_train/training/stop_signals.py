"""Converts Ctrl-C and SIGTERM to a stop request, so that a run can save a checkpoint first."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Set the yielded event on a signal, and re-raise the signal when the block exits.

    A second Ctrl-C takes effect immediately.
    """
    stop = threading.Event()
    received_signals: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {signum: signal.getsignal(signum) for signum in _SIGNALS if in_main_thread}

    def handle_signal(received_signum: int, _frame: object) -> None:
        if received_signum == signal.SIGINT and received_signum in received_signals:
            raise KeyboardInterrupt
        received_signals.append(received_signum)
        stop.set()

    for signum, handler in previous_handlers.items():
        if handler != signal.SIG_IGN:
            signal.signal(signum, handle_signal)
    try:
        yield stop
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
    if received_signals:
        signal.raise_signal(received_signals[0])
