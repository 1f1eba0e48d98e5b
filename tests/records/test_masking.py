import random

import numpy as np
import pytest

from streamsns.records import rules
from streamsns.records.masking import has_fingerprint, mask_event, mask_field
from streamsns.records.rules import FieldRules
from streamsns.records.secrets.fingerprints import FINGERPRINT, REDACTED

from . import secret_samples as samples

DEFAULTS = FieldRules()


def test_redacted_item_does_not_leak_through_its_list():
    field_rules = FieldRules(redact=["pins.0"])
    assert field_rules.get_rule("pins") == rules.REDACT
    assert mask_field(field_rules, "pins", [1234, 5]) == REDACTED
    assert mask_event(field_rules, {"pins": [1234, 5]}) == {"pins": [REDACTED, 5]}


def test_revealed_fields_are_shown_unless_redacted():
    field_rules = FieldRules(redact=["password"], reveal=["token", "url", "password", "credentials.user"])
    event = {"token": "a", "url": "x://a:b@c", "password": "p", "credentials": {"user": "bo", "code": "c"}}
    expected = event | {"password": REDACTED, "credentials": {"user": "bo", "code": REDACTED}}
    assert mask_event(field_rules, event) == expected
    assert mask_event(field_rules, {"credentials": "bo:c"}) == {"credentials": REDACTED}
    assert mask_field(field_rules, "url", event["url"]) == event["url"]


def test_ignored_secret_is_masked():
    field_rules = FieldRules(ignore=["token"])
    assert field_rules.get_rule("token") == rules.IGNORE
    assert mask_event(field_rules, {"token": "a"}) == {"token": REDACTED}


def test_text_is_scrubbed_in_every_container_type():
    text, expected = "Bearer abc", f"Bearer {REDACTED}"
    event = {"a": (text,), "b": {text}, "c": np.array([text]), "d": text.encode(), text: 1}
    masked = {"a": [expected], "b": [expected], "c": [expected], "d": expected, expected: 1}
    assert mask_event(DEFAULTS, event) == masked
    assert mask_field(DEFAULTS, "a", [text, 1]) == [expected, 1]


def test_pair_name_hides_its_value():
    secret = [{"name": "Cookie", "value": "a"}, {"Key": "pay", "Value": 5}, ["X-Api-Key", "k"]]
    plain = [{"name": "Accept", "value": "json"}, {"name": "token", "value": 5}, ["Host", "h"]]
    masked = [
        {"name": "Cookie", "value": REDACTED},
        {"Key": "pay", "Value": REDACTED},
        ["X-Api-Key", REDACTED],
    ]
    assert mask_event(FieldRules(redact=["pay"]), {"headers": secret + plain}) == {"headers": masked + plain}


@pytest.mark.parametrize("template", samples.ARGUMENT_LISTS + samples.UNKNOWN_PROGRAM_ARGUMENTS, ids=" ".join)
def test_only_password_is_replaced_in_argument_list(template):
    secret = samples.generate_secret(random.Random(0))
    masked = mask_event(DEFAULTS, {"args": [argument.replace("SECRET", secret) for argument in template]})
    assert secret[:4] not in repr(masked)
    assert [a for a, b in zip(template, masked["args"], strict=True) if a != b and "SECRET" not in a] == []
    assert mask_event(DEFAULTS, masked) == masked


def test_password_argument_with_shell_syntax_is_replaced_entirely():
    assert mask_field(DEFAULTS, "args", ["sshpass", "-p", 'a "b; c', "ssh"]) == [
        "sshpass",
        "-p",
        REDACTED,
        "ssh",
    ]


def test_card_number_has_one_fingerprint_in_every_type():
    number = samples.generate_card_number(random.Random(0))
    values = [number, int(number), float(number), np.int64(number), number.encode(), f" {number} "]
    masked = [mask_field(DEFAULTS, path, value) for value in values for path in ("ref", "pan", "card_number")]
    assert len(set(masked)) == 1 and FINGERPRINT.fullmatch(masked[0])
    assert mask_field(DEFAULTS, "card_number", masked[0]) == masked[0]


@pytest.mark.parametrize(("path", "value"), [("session_token", "Zq7abc"), ("reference", 4111111111111111)])
def test_fingerprint_matches_only_its_value(path, value):
    shown = mask_field(DEFAULTS, path, value)
    assert has_fingerprint(value, shown) and not has_fingerprint("other", shown)


@pytest.mark.parametrize(
    "event",
    [
        {"auth": {"user": "bo"}, "prompt_tokens": 5, "tags": ["a", {"b": None}], "at": "10:00"},
        {"name": "password_reset", "data": {"user": "bo"}},
        {"name": "token_refreshes", "value": 5000},
        {"missing": ["password", "email"], "ElevatedToken": "%%1842"},
        {"flow_id": 4111111111111111, "rx_bytes": "4111111111111111", "card": "visa", "pan": 12.5},
        {"commands": samples.HARMLESS_COMMANDS},
    ],
)
def test_event_without_secrets_is_not_copied(event):
    assert mask_event(DEFAULTS, event) is event


def test_masking_terminates_on_cyclic_event():
    event = {}
    event["self"] = event
    assert REDACTED in repr(mask_event(DEFAULTS, event))
