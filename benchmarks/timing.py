"""CPU time measurement, which is less sensitive to other processes than wall time."""

import time


def measure_cpu_seconds(function, *arguments):
    """Return the CPU seconds that `function(*arguments)` takes."""
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start
