"""Closes the incidents of one cause, and leaves others open."""

from typing import TYPE_CHECKING

import msgspec

from streamsns.results import Notice

from ..health import log

if TYPE_CHECKING:
    from streamsns import Detector


class Cause(msgspec.Struct):
    """An incident's top field and entity. Incidents in several partitions may match it."""

    field: str
    entity: dict[str, str]

    def matches_notice(self, notice: Notice) -> bool:
        return self.field in notice.fields and self.entity == notice.entity


def accept_matching_incidents(detector: Detector, cause: Cause, partition_name: str) -> list[Notice]:
    """Call `detector.accept()` if every incident that it would close matches `cause`; return the notices.

    `accept` applies to all pending changes, so it is first tried on a clone.
    """
    if not detector.status().open_incidents:
        return []
    matches = set(map(cause.matches_notice, detector.clone(include_attributes=True).accept()))
    if matches == {True, False}:
        log.warning(
            "%s: feedback ends no incident while another has escalated; `streamsns accept` ends all",
            partition_name,
        )
    return detector.accept() if matches == {True} else []
