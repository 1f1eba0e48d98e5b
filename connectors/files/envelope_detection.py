"""Detection of a file that is a single envelope with an unknown list name."""

from collections.abc import Iterable, Iterator, Sequence

from ..formats import envelopes
from ..formats.normalizer import EventNormalizer
from .batch import Batch

# A file's only event is treated as an envelope if it has a list of at least this many objects.
_MIN_WRAPPED_EVENTS = 50


def unwrap_single_document(
    name: str, batches: Iterable[Batch], normalizer: EventNormalizer
) -> Iterator[Batch]:
    """Yield `batches`, or the items of the longest list if the file `name` contains only one event."""
    remaining = iter(batches)
    first_batch = next(remaining, None)
    if first_batch is None:
        return
    (event, *other_events) = first_batch.get_events(range(min(len(first_batch), 2)))
    lists = envelopes.iter_object_lists(event) if isinstance(event, dict) and not other_events else ()
    path, items = max(lists, key=lambda candidate: len(candidate[1]), default=("", []))
    if len(items) >= _MIN_WRAPPED_EVENTS and not normalizer.options.no_unwrap and _are_objects(items):
        if (second_batch := next(remaining, None)) is None:
            normalizer.note(f"{name} is one document; its events are taken from {path}")
            events = normalizer.normalize_all(items)
            yield Batch(events, first_batch.lines and [first_batch.lines[0]] * len(events))
            return
        yield from (first_batch, second_batch)
    else:
        yield first_batch
    yield from remaining


def _are_objects(items: Sequence[object]) -> bool:
    return all(isinstance(item, dict) for item in items)
