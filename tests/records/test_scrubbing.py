import json
import random
import time

import pytest

from streamsns.records.secrets.fingerprints import FINGERPRINT, hash_card_number
from streamsns.records.secrets.scrubbing import find_secret_arguments, scrub_text

from . import secret_samples as samples

SECRET = "S3cr3tXy9zQw8vLm7"
# Each is a text with a secret at {}, and the expected start of the scrubbed text.
EXPECTED_TEXTS = [
    ("Bearer {}", "Bearer {}"),
    ("sent bearer {} to us", "sent bearer {} to us"),
    ("Basic {}==", "Basic {}"),
    ("got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{} back", "got {} back"),
    ("a -----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY----- b", "a {} b"),
    ("postgres://app:{}@db:5432/x", "postgres://app:{}@db:5432/x"),
    ("redis://:{}@p/ss@cache/0", "redis://:{}"),
    ("amqp://app:{}@x@mq/ and bob@example.org", "amqp://app:{}@mq/ and bob@example.org"),
    ("https://ghp_{}@example.org", "https://{}@example.org"),
    ("/login?user=bo&password={}&next=1", "/login?user=bo&password={}&next=1"),
    ('"GET /?api_key={}" 200', '"GET /?api_key={}" 200'),
    ("Server=a;Pwd={},x;Database=b", "Server=a;Pwd={};Database=b"),
    ('{{"token": "a \\" {}", "n": 1}}', '{{"token": "{}", "n": 1}}'),
    ('"{{\\"token\\": \\"{} x\\", \\"n\\": 1}}"', '"{{\\"token\\": \\"{}\\", \\"n\\": 1}}"'),
    ("{{'secret': '{} x'}}", "{{'secret': '{}'}}"),
    ('{{"secrets": {{"a": ["]"], "b": "{}"}}, "n": 1}}', '{{"secrets": {}, "n": 1}}'),
    ('{{"name": "X-Api-Key", "value": "{}"}}', '{{"name": "X-Api-Key", "value": "{}"}}'),
    ("Cookie: a=1; sid={}\nHost: x", "Cookie: {}\nHost: x"),
    ('Authorization: Digest user="a", response="{}"', "Authorization: {}"),
    ("authorization=Bearer {} status=200", "authorization={} status=200"),
    ("<a><password>{} x</password></a>", "<a><password>{}</password></a>"),
    ("mysql --password {} -h db", "mysql --password {} -h db"),
    ("curl -s -u bob:{} localhost", "curl -s -u bob:{} localhost"),
    ("user[password]={}", "user[password]={}"),
    ("next=%2F%3Ftoken%3D{}", "next=%2F%3Ftoken%3D{}"),
    ("key sk-proj-{} used", "key {} used"),
]


@pytest.mark.parametrize(("template", "expected"), EXPECTED_TEXTS)
def test_secret_is_replaced_wherever_text_ends(template, expected):
    text = template.format(SECRET)
    assert scrub_text(text).startswith(expected.format("[redacted]"))
    for end in range(text.index(SECRET) + 4, len(text) + 1):
        assert SECRET[:4] not in scrub_text(text[:end])


@pytest.mark.parametrize("template", samples.SECRET_TEXTS)
def test_secret_is_replaced_in_text_and_in_json_string(template):
    secret = samples.generate_secret(random.Random(template))
    text = template.replace("SECRET", secret)
    for variant in (text, json.dumps({"message": text.replace("\0", " ").replace("\n", " ")})):
        scrubbed = scrub_text(variant)
        assert secret[:4] not in scrubbed and secret[-4:] not in scrubbed
        assert scrubbed != "[redacted]" and scrub_text(scrubbed) == scrubbed


@pytest.mark.parametrize("template", samples.SECRET_TEXTS)
def test_secret_is_replaced_in_every_truncated_prefix(template):
    text = template.replace("SECRET", SECRET)
    for end in range(text.index(SECRET) + 4, len(text)):
        scrubbed = scrub_text(text[:end], is_truncated=True)
        assert SECRET[:4] not in scrubbed
        assert scrub_text(scrubbed, is_truncated=True) == scrubbed


@pytest.mark.parametrize("template", samples.ARGUMENT_LISTS, ids=" ".join)
def test_password_is_replaced_in_serialized_argument_list(template):
    arguments = [argument.replace("SECRET", SECRET) for argument in template]
    assert SECRET[:4] not in scrub_text(json.dumps(arguments)) + scrub_text(repr(arguments))


@pytest.mark.parametrize("text", samples.HARMLESS_TEXTS)
def test_harmless_text_is_unchanged(text):
    assert scrub_text(text) is text


@pytest.mark.parametrize("arguments", samples.HARMLESS_COMMANDS, ids=" ".join)
def test_harmless_arguments_are_unchanged(arguments):
    assert find_secret_arguments(arguments) == {}


@pytest.mark.parametrize(
    ("prefix", "length"),
    [("4", 16), ("4", 13), ("4", 19), ("51", 16), ("2221", 16), ("37", 15), ("6011", 16)],
)
def test_card_number_has_one_fingerprint_in_every_format(prefix, length):
    number = samples.generate_card_number(random.Random(prefix), prefix, length)
    fingerprint = scrub_text(number)
    assert FINGERPRINT.fullmatch(fingerprint)
    group_starts = {13: [0], 15: [0, 4, 10], 16: [0, 4, 8, 12], 19: [0, 4, 8, 12, 16]}[length]
    groups = [number[start:end] for start, end in zip(group_starts, [*group_starts[1:], None], strict=True)]
    for separator in ("", " ", "-"):
        text = f"paid with {separator.join(groups)}, thanks"
        assert scrub_text(text) == f"paid with {fingerprint}, thanks"
        for end in range(text.index(groups[0]) + 9, len(text)):
            assert sum(map(str.isdigit, FINGERPRINT.sub("", scrub_text(text[:end], is_truncated=True)))) == 0


def test_card_fingerprint_is_shared_by_hundreds_of_numbers_with_same_outer_digits():
    number = samples.generate_card_number(random.Random(0))
    fingerprint = hash_card_number(int(number), True)
    # Each of the 10^5 choices of five middle digits has one sixth digit that passes the Luhn check.
    sample = (int(f"{number[:6]}{middle:04d}{number[10:]}") for middle in range(10_000))
    assert sum(hash_card_number(candidate, True) == fingerprint for candidate in sample) >= 100


def test_scrubbing_is_idempotent_on_random_fragments():
    fragments = [
        *"\"'\\=: &,;@/[]{}<>\n|?",
        "token",
        "Cookie",
        "Bearer ",
        "Basic ",
        "eyJa",
        "://",
        "aB1",
        "--",
        "80",
    ]
    fragments += ["mysql ", " -p", " -u ", "name", "value", "password", "key=", "4111111111111111", "echo "]
    rng = random.Random(0)
    for _ in range(10_000):
        text, is_truncated = "".join(rng.choices(fragments, k=rng.randint(1, 12))), rng.random() < 0.5
        scrubbed = scrub_text(text, is_truncated)
        assert scrub_text(scrubbed, is_truncated) == scrubbed, text


def measure_cpu_seconds(text):
    start = time.process_time()
    scrub_text(text, is_truncated=True)
    return time.process_time() - start


@pytest.mark.parametrize(
    "fragment",
    [
        *[
            "a",
            "1",
            " ",
            "\\",
            '"',
            "a:",
            "a:b@",
            "://a:",
            "?key=",
            "=sig=",
            "sk-",
            "mysql -p",
            "-u a -p ",
            "echo ",
        ],
        *['{"value":', "name=token value=[", "<password>", "password='", "insert into a (pwd) values ", "\n"],
    ],
)
def test_scrubbing_time_grows_linearly(fragment):
    short_text, long_text = (fragment * (length // len(fragment)) for length in (2_000, 32_000))
    # With 16 times the length, quadratic growth would take 256 times as long.
    assert measure_cpu_seconds(long_text) < 64 * measure_cpu_seconds(short_text) + 0.01
