"""Runs a function in a forked process, on a copy-on-write snapshot of this one."""

import gc
import os
import signal
from collections.abc import Callable

# A lock that another thread held at the fork is never released in the child.
_TIMEOUT_SECONDS = 120


def run_in_child(function: Callable[[], bytes]) -> Callable[[], bytes]:
    """Start `function` in a child process, and return a callable that waits for its result.

    Both this function and that callable may raise OSError.
    """
    if not hasattr(os, "fork"):
        raise OSError("this system cannot fork")
    read_fd, write_fd = os.pipe()
    try:
        child_pid = os.fork()
    except OSError:
        os.close(read_fd)
        os.close(write_fd)
        raise
    if not child_pid:
        try:
            gc.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_TIMEOUT_SECONDS)
            # Close inherited sockets, so that they are released if the parent is killed.
            os.closerange(0, write_fd)
            os.closerange(write_fd + 1, os.sysconf("SC_OPEN_MAX"))
            with open(write_fd, "wb") as pipe:
                pipe.write(function())
            os._exit(0)
        finally:
            os._exit(1)
    os.close(write_fd)

    def wait_for_result() -> bytes:
        with open(read_fd, "rb") as pipe:
            data = pipe.read()
        if status := os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]):
            raise ChildProcessError(f"the child process ended with status {status}")
        return data

    return wait_for_result
