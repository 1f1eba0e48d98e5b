import json
import random
import struct
from compression import zstd

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamsns import Detector, from_bytes
from streamsns.records.secrets.fingerprints import FINGERPRINT, REDACTED

from ..records import secret_samples as samples

PASSWORDS = ["hunter2-secret", "s3cond-secret"]
SALARY = 73215.0625


def generate_staff_event(rng, password):
    return {
        "kind": str(rng.choice(["a", "b"])),
        "password": password,
        "pay": SALARY,
        "user": {"tokens": [password], password: 1},
        "user_kind": "staff",
        "cards": [{"number": password, "brand": "x"}],
        "flat.key": password,
    }


def decompress_snapshot(detector):
    return zstd.decompress(detector.to_bytes()[38:])


def collect_outputs(detector, *results):
    """Return `results` and everything else that leaves `detector`, including its decompressed snapshot."""
    snapshot = decompress_snapshot(detector)
    outputs = [
        results,
        detector.fields(),
        from_bytes(detector.to_bytes()).fields(),
        detector.close_incidents(),
    ]
    return repr(outputs).encode() + snapshot


@pytest.fixture
def detector():
    rng = np.random.default_rng(0)
    names = ["password", "pay", "user", "cards.number", "flat"]
    detector = Detector(redact=names, types={"password": "text", "user.tokens": "category"})
    detector.learn_many([generate_staff_event(rng, PASSWORDS[0]) for _ in range(2000)])
    return detector


def test_redacted_field_is_scored_but_never_shown(detector):
    outlier = generate_staff_event(np.random.default_rng(1), PASSWORDS[1]) | {"pay": 1e9 + 0.5}
    verdict = detector.process_one(outlier)
    assert verdict.is_alert
    assert {reason.value for reason in verdict.reasons} == {REDACTED}
    outputs = repr([verdict, detector.fields(), detector.redacted(outlier)]).encode()
    snapshot = decompress_snapshot(detector)
    for leak in (b"secret", b"73215", b"1000000000", struct.pack("d", SALARY), struct.pack("d", 1e9 + 0.5)):
        assert leak not in outputs + snapshot
    assert b"staff" in snapshot


def test_model_and_mask_hide_same_fields(detector):
    masked = detector.redacted(generate_staff_event(np.random.default_rng(1), PASSWORDS[0]))
    assert masked["cards"] == [{"number": REDACTED, "brand": "x"}]
    assert masked["user_kind"] == "staff"
    hidden = {field.name for field in detector.fields() if field.normal == REDACTED}
    assert hidden == {name for name, value in masked.items() if value == REDACTED} | {"cards.0.number"}


NAMED_SECRETS = [
    {"Password": "SECRET"},
    {"request": {"headers": {"X-Api-Key": "SECRET"}}},
    {"env": {"STRIPE_KEY": "SECRET"}},
    {"query": {"sig": "SECRET"}},
    {"sent": "Bearer SECRET"},
    {"sent": "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJSECRETIn0.c2lnbmF0dXJlLXNpZ25hdHVyZQ"},
    {"dsn": "postgres://app:SECRET@db.internal:5432/orders?sslmode=require"},
    {"line": "the call to the billing service was made with Bearer SECRET and failed"},
    {"user": "Bearer SECRET"},
]
PAIRS = [
    {"name": "password", "value": "SECRET"},
    {"value": "SECRET", "name": "Passwort"},
    {"tags": [{"Key": "env", "Value": "prod"}, {"Key": "db-password", "Value": "SECRET"}]},
    {"Parameters": [{"ParameterValue": "SECRET", "ParameterKey": "DBPassword"}]},
    {"attributes": [{"key": "http.request.header.authorization", "value": {"stringValue": "SECRET"}}]},
    {"change": {"field": "api_key", "old_value": "SECRET", "new_value": "SECRET"}},
    {"p": {"k": "STRIPE_KEY", "v": "SECRET"}},
    {"param.name": "client_secret", "param.val": "SECRET"},
    {"PARAM_NAME": "pwd", "PARAM_VALUE": "SECRET"},
    {"Data": [{"@Name": "Password", "#text": "SECRET"}]},
    {"login": {"type": "password", "value": "SECRET"}},
    {"filter": {"name": "пароль", "values": ["SECRET"]}},
    {"sent": [["Accept", "json"], ["X-Api-Key", "SECRET"]]},
    {"sent": [["Cookie", ["SECRET"]]]},
]


def fill_template(template, secret):
    return json.loads(json.dumps(template).replace("SECRET", secret))


def generate_secret_change(template, seed=0):
    """Return (events, secrets): 600 events with the first secret, then 40 with the second."""
    rng = random.Random(seed)
    secrets = [samples.generate_secret(rng), samples.generate_secret(rng)]
    usual, changed = (fill_template(template, secret) for secret in secrets)
    return [event | {"ms": rng.gauss(50, 5)} for event in [usual] * 600 + [changed] * 40], secrets


def assert_no_leak(detector, verdicts, events, secrets):
    outputs = collect_outputs(detector, verdicts.reasons, verdicts.notices, detector.redacted(events[-1]))
    assert [secret for secret in secrets if secret[:5].encode() in outputs] == []


@pytest.mark.parametrize("template", NAMED_SECRETS + PAIRS, ids=json.dumps)
def test_changed_secret_alerts_and_reaches_no_output(template):
    events, secrets = generate_secret_change(template)
    detector = Detector(alert_rate=0.01)
    verdicts = detector.process_many(events)
    assert verdicts.is_alert[600]
    assert_no_leak(detector, verdicts, events, secrets)


def test_secret_in_list_reaches_no_output():
    templates = [
        {"cookies": ["SECRET", "theme"]},
        *({"args": arguments} for arguments in samples.ARGUMENT_LISTS),
    ]
    for template in templates:
        events, secrets = generate_secret_change(template)
        detector = Detector(alert_rate=0.01)
        assert_no_leak(detector, detector.process_many(events), events, secrets)


@pytest.mark.parametrize("byte_limit", [37, 200, 1024])
def test_secret_that_kernel_truncates_reaches_no_output(byte_limit):
    rng = random.Random(byte_limit)
    for text in samples.SECRET_TEXTS:
        padding = "x" * (byte_limit - text.index("SECRET") - rng.randint(7, 22))
        template = {"message": f"{padding} {text}", "lines": [f"{padding} {text}"]}
        events, secrets = generate_secret_change(template)
        detector = Detector(alert_rate=0.01)
        assert_no_leak(detector, detector.process_many(events[300:]), events, secrets)


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pylist])
def test_pair_in_data_frame_reaches_no_output(convert):
    events, secrets = generate_secret_change({"name": "password", "value": "SECRET"})
    detector = Detector(alert_rate=0.01)
    assert_no_leak(detector, detector.process_many(convert(events)), events, secrets)


@pytest.mark.parametrize(("settings", "name"), [({}, "pin"), ({"redact": ["net_pay"]}, "NetPay")])
@pytest.mark.parametrize("value", [482913, "482913"])
def test_numeric_pair_value_is_not_stored(settings, name, value):
    detector = Detector(**settings)
    detector.learn_many([{"name": name, "value": value}] * 300)
    outputs = collect_outputs(detector)
    assert b"482913" not in outputs and struct.pack("d", 482913) not in outputs


def test_plain_pair_value_is_shown_beside_secret_pair():
    def build_event(region):
        return {"tags": [{"name": "password", "value": "a"}, {"name": "region", "value": region}]}

    detector = Detector()
    detector.learn_many([build_event("eu")] * 1000)
    assert detector.process_one(build_event("us")).reasons[0][:3] == ("tags.1.value", "us", '"eu"')


def test_pair_results_do_not_depend_on_batching_or_restoring():
    rng = random.Random(0)
    names = ["password", "region", "api_key", "keyboard", *(f"token_{index}" for index in range(300))]
    events = [{"name": rng.choice(names), "value": rng.choice(["a", "b", 1234])} for _ in range(1000)]
    batched, single = Detector(), Detector()
    batched.learn_many(events)
    for index, event in enumerate(events):
        single = from_bytes(single.to_bytes()) if index == 500 else single
        single.learn_one(event)
    assert single.to_bytes() == batched.to_bytes()


def generate_tokens(rng):
    return [samples.generate_secret(rng, 32) for _ in range(12)]


def generate_card_numbers(rng):
    return [samples.generate_card_number(rng) for _ in range(12)]


def group_digits(number):
    return " ".join(number[start : start + 4] for start in range(0, 16, 4))


def generate_entity_events(field, entities, rng, count, start=0):
    """Return events whose `amount` has a different mean for each of `entities`."""
    indices = [(start + step) % len(entities) for step in range(count)]
    return [
        {
            "ts": 1_750_000_000 + 5 * (start + step),
            field: entities[index],
            "amount": rng.gauss(20 * index + 50, 1),
        }
        for step, index in enumerate(indices)
    ]


@pytest.mark.parametrize(
    ("field", "generate_entities", "convert", "settings"),
    [
        ("session_token", generate_tokens, str, {}),
        ("api_key", generate_tokens, str, {"by": ["api_key"]}),
        ("session", generate_tokens, lambda token: "eyJhbGciOiJIUzI1NiJ9." + "e" * 300 + token, {}),
        ("card_number", generate_card_numbers, str, {}),
        ("card", generate_card_numbers, int, {}),
        ("account", generate_card_numbers, group_digits, {}),
        ("reference", generate_card_numbers, str, {"by": ["reference"]}),
    ],
)
def test_entity_has_same_fingerprint_in_notice_and_event(field, generate_entities, convert, settings):
    rng = random.Random(1)
    secrets = generate_entities(rng)
    entities = list(map(convert, secrets))
    detector = Detector(**settings)
    detector.learn_many(generate_entity_events(field, entities, rng, 3000))
    detector = from_bytes(detector.to_bytes())
    events = generate_entity_events(field, entities, rng, 600, 3000)
    events = [event | {"amount": 200.0} if event[field] == entities[2] else event for event in events]
    verdicts = detector.process_many(events)

    shown = [Detector(**settings).redacted({field: entity})[field] for entity in entities]
    assert len(set(shown)) == len(shown) and all(map(FINGERPRINT.fullmatch, shown))
    assert {field: shown[2]} in [notice.entity for notice in verdicts.notices if notice.kind == "escalated"]
    outputs = collect_outputs(detector, verdicts.reasons, verdicts.notices)
    for secret in secrets:
        assert secret[-10:].encode() not in outputs and group_digits(secret).encode() not in outputs
        assert not secret.isdigit() or struct.pack("d", int(secret)) not in outputs


def test_reason_and_event_show_same_value_for_random_card_like_input():
    rng = random.Random(0)
    fields = ["reference", "card", "card_number", "flow_id", "session_token"]
    for field in fields:
        detector = Detector(alert_rate=0.01)
        detector.learn_many([{field: True}] * 1000)
        detector.freeze()
        for _ in range(60):
            length = rng.choice([12, 13, 15, 16, 16, 19])
            digits = samples.generate_card_number(rng, rng.choice(["1", "37", "4", "55", "62"]), length)
            grouped = "-".join(digits[start : start + 4] for start in range(0, length, 4))
            event = {field: rng.choice([digits, f" {digits}", int(digits), grouped, f"paid by {digits}"])}
            value, masked = detector.process_one(event).reasons[0].value, detector.redacted(event)[field]
            if FINGERPRINT.search(f"{value} {masked}"):
                assert value == masked, event


def test_reveal_shows_field_that_is_hidden_by_default():
    records = [{"token": "EUR", "password": "RIGHTKEY", "prompt_tokens": 7}] * 1000
    detector = Detector(reveal=["token"])
    detector.learn_many(records)
    assert detector.hidden_fields() == ["password"]
    reason = from_bytes(detector.to_bytes()).process_one(records[0] | {"token": "BTC"}).reasons[0]
    assert reason[:3] == ("token", "BTC", '"EUR"')
    assert detector.redacted(records[0]) == records[0] | {"password": REDACTED}
