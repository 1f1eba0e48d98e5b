"""SIGINT handling for code that a KeyboardInterrupt must not interrupt."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Defer the first SIGINT to the end of the block, so that model, counters and output stay consistent."""
    is_pending = False

    def record_interrupt(*_: object) -> None:
        nonlocal is_pending
        is_pending = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with _install_handler(record_interrupt):
        yield
    if is_pending:
        raise KeyboardInterrupt


def exit_on_interrupt() -> AbstractContextManager[None]:
    """Make SIGINT terminate the process. LLVM's callbacks would print and ignore a KeyboardInterrupt."""
    return _install_handler(signal.SIG_DFL)


@contextmanager
def _install_handler(handler: Callable[[int, FrameType | None], object] | int) -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # The application has its own handler, or this thread cannot install one.
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
