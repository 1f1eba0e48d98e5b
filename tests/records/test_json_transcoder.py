"""The JSON transcoder either declines a text, or outputs the same bytes as msgspec."""

import json
import math
import random
import struct
from decimal import Decimal

import msgspec
import pytest

from streamsns import Detector
from streamsns.records.json_transcoder import JsonTranscoder

FRAGMENTS = [
    *(bytes([byte]) for byte in b'"\\{}[],: \t\n\r\0\x1f\x7f\x80\xc3\xff-+.eE019tfnu/'),
    b"\\u",
    b"\\ud83d",
]
CHARACTERS = 'ab "\\/\b\f\n\r\t\0\x1f\x7f\x80é\u07ff\u0800€\uffff😀\U0010ffff'
POWERS = [(1 << bits) + step for bits in (0, 5, 7, 8, 15, 16, 31, 32, 53, 63) for step in (-1, 0, 1)]
INTEGERS = [*POWERS, *(-power for power in POWERS if power <= 1 << 63), 99, 100, 10**19, 2**64 - 1]


@pytest.fixture(scope="module")
def transcoder():
    return JsonTranscoder(["payload", "é"])


def check_transcoding(transcoder, *texts):
    """Return whether `texts` are accepted, and assert that accepted output matches msgspec's."""
    result = transcoder.transcode(texts)
    if result is not None:
        records = list(map(msgspec.json.decode, texts))
        expected = b"".join(map(msgspec.msgpack.encode, records))
        assert result.records.data[: len(expected)] == expected, texts
        assert list(result.records) == records
    return result is not None


def generate_float(rng):
    number = struct.unpack("d", rng.randbytes(8))[0]
    return number if math.isfinite(number) else -0.0


def generate_text(rng):
    length = rng.choice([0, 1, 7, 8, 9, 31, 32, 255, 256] if rng.random() < 0.3 else range(12))
    return "".join(rng.choices(CHARACTERS if rng.random() < 0.4 else "abc", k=length))


def generate_value(rng, depth):
    choice, size = rng.randrange(9 if depth < 3 else 7), rng.choice([0, 1, 2, 3, 15, 16, 17][: 7 - depth])
    if choice == 7:
        items = [generate_value(rng, depth + 1) for _ in range(size)]
        return items if depth else [[item] if isinstance(item, dict) else item for item in items]
    if choice == 8:
        return {f"k{generate_text(rng)}": generate_value(rng, depth + 1) for _ in range(size)}
    numbers = [rng.choice(INTEGERS), rng.randrange(-300, 300), rng.gauss(0, 10), generate_float(rng)]
    return [*numbers, rng.choice([None, True, False]), generate_text(rng), generate_text(rng)][choice]


def generate_record(rng):
    record = {f"k{generate_text(rng)}": generate_value(rng, 0) for _ in range(rng.choice([0, 1, 2, 5, 16]))}
    layout = rng.choice([{}, {"separators": (",", ":")}, {"indent": "\t", "separators": (" ,\r", " : ")}])
    return (" " * rng.randrange(2) + json.dumps(record, ensure_ascii=rng.random() < 0.5, **layout)).encode()


def test_valid_records_are_accepted_singly_and_in_batches(transcoder):
    rng = random.Random(0)
    for _ in range(1500):
        assert check_transcoding(transcoder, *(generate_record(rng) for _ in range(rng.choice([1, 1, 5]))))


def test_corrupted_text_is_declined_or_matches_msgspec(transcoder):
    rng, accepted_count = random.Random(1), 0
    for _ in range(2000):
        original = generate_record(rng)
        for _ in range(20):
            text = bytearray(original)
            for _ in range(rng.choice([1, 1, 2, 3])):
                offset = rng.randrange(len(text) + 1)
                text[offset : offset + rng.choice([0, 0, 1, 1, 5, 10**6])] = rng.choice(
                    [b"", rng.choice(FRAGMENTS)]
                )
            accepted_count += check_transcoding(transcoder, b"{}", bytes(text), b'{"a": "b"}')
    assert 5000 < accepted_count < 35_000


def test_number_rounding_matches_msgspec(transcoder):
    rng = random.Random(2)

    def generate_numerals():
        digits = str(rng.randrange(1, 10 ** rng.randint(1, 24)))
        point = rng.randint(1, len(digits))
        yield f"{digits[:point]}.{digits[point:]}0"
        yield f"-0.{'0' * rng.randrange(9)}{digits}"
        yield f"{digits[:20]}{rng.choice(['e', 'E+', 'e-', 'e-0'])}{rng.randrange(40)}"
        # Values near the midpoint of two adjacent floats, and near a power of two.
        for low in rng.uniform(0, 10 ** rng.randint(-3, 17)), math.nextafter(2.0 ** rng.randint(-9, 55), 0):
            midpoint = (Decimal(low) + Decimal(math.nextafter(low, math.inf))) / 2
            yield from (f"{midpoint:.{precision}e}" for precision in (15, 16, 17, 18, 19))

    for _ in range(200):
        joined = ",".join(numeral for _ in range(100) for numeral in generate_numerals())
        assert check_transcoding(transcoder, f'{{"a": [{joined}]}}'.encode())
    assert check_transcoding(
        transcoder, b'{"a": [-0, -0.0, 0e0, -0e-5, 1e-999, 5e-324, 1.7976931348623157e308]}'
    )


def make_nested_object(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def make_wide_object(count):
    return json.dumps(dict.fromkeys(map(str, range(count)))).encode()


def wrap_in_object(value):
    return b'{"a":' + value + b"}"


def test_records_at_size_limits_are_accepted(transcoder):
    lengths = (65_535, 65_536, (1 << 20) - 10)
    strings = [
        wrap_in_object(b'"' + start + b"x" * length + b'"') for length in lengths for start in (b"", b"\\n")
    ]
    max_expansion = wrap_in_object(b"[" + b",".join([b"1e1"] * 65_535) + b"]")
    for text in (
        make_nested_object(32),
        make_wide_object(4096),
        max_expansion,
        *strings,
        wrap_in_object(b'{"payload":1,"b":{"a":1},"c":[{"a":1}]}'),
    ):
        assert check_transcoding(transcoder, text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            b"",
            b" ",
            b"[]",
            b"1",
            b'"a"',
            b"{",
            b"{}{}",
            b"{}\0{}",
            b"{}\0",
            b"\xef\xbb\xbf{}",
            b'{"a":1,}',
            b"{,}",
        ),
        *(b'{"a":1,"a":2}', b'{"a":1,"\\u0061":2}', wrap_in_object(b'{"b":1,"c":{},"b":2}')),
        *(b'{"payload":1}', b'{"b":{},"p\\u0061yload":1}', '{"é":1}'.encode(), wrap_in_object(b"[{}]")),
        *map(
            wrap_in_object, b"01 - +1 1. .5 1e 1e+ 1e999 -1e999 NaN Infinity nul True [1,] [1} [,1]".split()
        ),
        *(
            wrap_in_object(str(number).encode())
            for number in (2**64, -(2**63) - 1, 2 * 10**19, 3 * 10**19, 10**400)
        ),
        *map(
            wrap_in_object,
            rb'"\ud83d" "\ude00" "\ud83dx" "\ud83d\u0041" "\ude00\ude00" "\u12" "\x" "\"'.split(),
        ),
        *map(wrap_in_object, (b'"\n"', b'"\xff"', b'"\xed\xa0\xbd"', b'"\xc0\x80"')),
        *(
            make_nested_object(33),
            make_nested_object(100_000),
            make_wide_object(4097),
            wrap_in_object(b"[" + b"0," * 65_535 + b"0]"),
        ),
        wrap_in_object(b'"' + b"x" * (1 << 20) + b'"'),
    ],
    ids=lambda text: repr(text[:30]),
)
def test_one_unsupported_text_declines_whole_batch(transcoder, text):
    assert not check_transcoding(transcoder, text)
    assert not check_transcoding(transcoder, b"{}", text, b"{}")
    assert check_transcoding(transcoder, b'{"a":1}')


def test_strings_output_lists_object_member_values(transcoder):
    result = transcoder.transcode([rb'{"a": "1\/2", "b": ["no"], "c": {"d": ""}}', b'{"e": 1, "f": "5 ms"}'])
    assert result.strings == rb':"1\/2":"":"5 ms"'


def test_detector_results_match_for_packed_and_dict_records(transcoder):
    rng = random.Random(3)
    texts = [generate_record(rng) for _ in range(600)]
    texts[300] = wrap_in_object(json.dumps([[0]] * 5000).encode())
    packed_detector, dict_detector = Detector(), Detector()
    packed = packed_detector.process_many(transcoder.transcode(texts).records, skip_refused=True)
    expected = dict_detector.process_many(list(map(json.loads, texts)), skip_refused=True)
    assert 300 in packed.refused
    assert (packed.refused, packed.score.tobytes()) == (expected.refused, expected.score.tobytes())
    assert packed_detector.to_bytes() == dict_detector.to_bytes()
