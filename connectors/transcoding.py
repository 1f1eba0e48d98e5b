"""The fast path that transcodes many single-event JSON records to the detector's packed format."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from .formats import envelopes
from .formats.normalizer import EventNormalizer
from .interrupts import defer_interrupt

if TYPE_CHECKING:
    from streamsns.records.json_transcoder import JsonTranscoder
    from streamsns.records.packing import PackedRecords


def transcode_events(texts: Sequence[bytes], normalizer: EventNormalizer) -> PackedRecords | None:
    """Return the packed equivalent of `decode_json` on each of `texts`, or None if any needs that path."""
    if not texts or normalizer.options.unwrap or not normalizer.has_plain_strings(texts[0]):
        return None
    result = load_transcoder().transcode(texts)
    return result.records if result and normalizer.has_plain_strings(result.strings) else None


@cache
def load_transcoder() -> JsonTranscoder:
    """Return the shared transcoder. The first call loads or compiles its kernel."""
    with defer_interrupt():
        from streamsns.records.json_transcoder import JsonTranscoder

        return JsonTranscoder(envelopes.ENVELOPE_KEYS)
