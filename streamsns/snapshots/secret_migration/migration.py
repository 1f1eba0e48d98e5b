"""The steps that scrub a detector's snapshot as it opens: its fields, its stored texts and its incidents."""

import msgspec

from ...alerting.incident import Incident, IncidentState
from ...alerting.reason_format import ReasonFormatter, format_entity
from ...alerting.snapshot_redaction import erase_secrets
from ...records.masking import mask_field
from ...records.rules import REDACT, SECRET, FieldRules
from ...records.secret_flags import VALUE_LEVELS_MASK, compute_pair_flags
from ...records.secrets.fingerprints import PLACEHOLDER, REDACTED
from ...records.secrets.scrubbing import scrub_text
from ..container import Arrays, Values
from .fields import hide_stored_secrets


def scrub_snapshot(rules: FieldRules, values: Values, arrays: Arrays) -> tuple[Values, Arrays]:
    """Return copies of a detector's `values` and `arrays` without the secrets that `rules` recognise."""
    arrays = {name: array.copy() for name, array in arrays.items()}
    changed_paths = hide_stored_secrets(arrays, rules)
    erase_secrets(arrays, ReasonFormatter(rules))
    state = msgspec.convert(values["incidents"], IncidentState)
    for incident in state.open:
        _scrub_incident(incident, rules, changed_paths)
    return values | {"incidents": msgspec.to_builtins(state)}, arrays


def _scrub_incident(incident: Incident, rules: FieldRules, changed_paths: set[str]) -> None:
    entity = tuple(
        (scrub_text(path), _scrub_entity_value(rules, path, value, changed_paths))
        for path, value in incident.entity
    )
    old_label, new_label = format_entity(incident.entity), format_entity(entity)

    def scrub_label(label: str) -> str:
        """Scrub a label of the form `path value`, which identifies an entity and is never shown."""
        if old_label and label.endswith(old_label):
            return label.removesuffix(old_label) + new_label
        for path in sorted(changed_paths):
            head, separator, value = f" {label}".rpartition(f" {path} ")
            if separator and value:
                return f"{head}{separator}{_scrub_entity_value(rules, path, value, changed_paths)}"[1:]
        return scrub_text(label)

    incident.entity = entity
    incident.primary_entities = list(map(scrub_label, incident.primary_entities))
    incident.field_strengths = {
        scrub_text(path): strength for path, strength in incident.field_strengths.items()
    }
    if _may_show_secret(incident.summary, incident.lead_field, rules, changed_paths):
        incident.summary, incident.band = f"unusual values of {scrub_text(incident.lead_field)}", None
    if any(
        _may_show_secret(f'"{incident.last_value}"', path, rules, changed_paths)
        for path in incident.field_strengths
    ):
        incident.last_value = REDACTED
    incident.lead_field = scrub_text(incident.lead_field)
    for member in incident.members:  # A migrated incident has one, which repeats its description.
        member.entity, member.primary_entity = entity, scrub_label(member.primary_entity)
        member.field, member.summary, member.band = incident.lead_field, incident.summary, incident.band


def _scrub_entity_value(rules: FieldRules, path: str, value: str, changed_paths: set[str]) -> str:
    masked = str(mask_field(rules, path, value, "…" in value))
    is_pair_value = path in changed_paths and compute_pair_flags(path) & VALUE_LEVELS_MASK
    return REDACTED if is_pair_value and not PLACEHOLDER.fullmatch(masked) else masked


def _may_show_secret(text: str, path: str, rules: FieldRules, changed_paths: set[str]) -> bool:
    """Return whether `text`, about the field at `path`, has a secret or lacks the context to rule one out."""
    if rules.get_rule(path) in (REDACT, SECRET) or path in changed_paths:
        return True
    is_pair_text = '"' in text and bool(compute_pair_flags(path) & VALUE_LEVELS_MASK)
    return is_pair_text or "…" in text or scrub_text(text, is_truncated=True) != text
