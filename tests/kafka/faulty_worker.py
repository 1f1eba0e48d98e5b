"""`streamsns` with one fault at an exact point, for which the product has no hook.

    python -m tests.kafka.faulty_worker FAULT_POINT OCCURRENCE SIGNAL run ...

The process sends itself the signal when it reaches FAULT_POINT for the OCCURRENCE-th time.
"""

import itertools
import os
import signal
import sys

from streamsns.connectors import cli
from streamsns.connectors.kafka.client.producer import Producer
from streamsns.connectors.kafka.state.records import parse_key

FAULT_POINTS = ("before-snapshot", "before-manifest", "before-cleanup", "before-alerts", "before-commit")


def build_command(fault_point, occurrence=1, signal_name="SIGKILL"):
    assert fault_point in FAULT_POINTS
    return [sys.executable, "-m", "tests.kafka.faulty_worker", fault_point, str(occurrence), signal_name]


def _classify_delivery(messages):
    """Return the fault points just before and just after the delivery of `messages`."""
    if any(message.topic.endswith(".alerts") for message in messages):
        return "before-alerts", "before-commit"
    key = parse_key(messages[0].key) if messages and messages[0].value else None
    if key is None:
        return None, None
    return (None, "before-cleanup") if key.part == "manifest" else ("before-snapshot", "before-manifest")


def main(fault_point, occurrence, signal_name, *arguments):
    deliver, occurrences = Producer.deliver, itertools.count(1)

    def inject_due_fault(current_point):
        if current_point == fault_point and next(occurrences) == int(occurrence):
            print(f"fault: {signal_name} {fault_point}", flush=True)
            os.kill(os.getpid(), signal.Signals[signal_name])

    def deliver_with_fault(self, messages):
        messages = list(messages)
        before, after = _classify_delivery(messages)
        inject_due_fault(before)
        deliver(self, messages)
        inject_due_fault(after)

    Producer.deliver = deliver_with_fault
    return cli.main(arguments)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
