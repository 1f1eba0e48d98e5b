import json
import random
from compression import zstd

import pytest

from ..records import secret_samples
from .commands import run_cli

RNG = random.Random(0)
SECRETS = [secret_samples.generate_secret(RNG) for _ in range(2)]
CARD_NUMBERS = [secret_samples.generate_card_number(RNG) for _ in range(5)]


def generate_rows():
    """Yield (timestamp, card number, amount, secret). At the end, one card changes both."""
    rng = random.Random(1)
    for index in range(2200):
        is_changed = index >= 2000 and index % 5 == 0
        amount = round(rng.gauss(50 + 30 * (index % 5) + 300 * is_changed, 1), 2)
        yield 1_750_000_000 + 5 * index, CARD_NUMBERS[index % 5], amount, SECRETS[is_changed]


def format_json_line(timestamp, card, amount, secret):
    pair, arguments = {"Key": "password", "Value": secret}, ["sshpass", "-p", secret, "ssh"]
    return json.dumps({"ts": timestamp, "card": card, "amount": amount, "tags": [pair], "args": arguments})


def format_csv_line(timestamp, card, amount, secret):
    return f"{timestamp},{card},{amount},password,{secret},sig={secret}&a=1"


def format_access_log_line(timestamp, card, amount, secret):
    minute, second = divmod((timestamp - 1_750_000_000) // 5, 60)
    request = f"GET /pay?key={secret}&card={card} HTTP/1.1"
    return f'10.0.0.1 - - [15/Jun/2025:10:{minute:02}:{second:02} +0000] "{request}" 200 {int(amount)}'


@pytest.mark.parametrize(
    ("name", "header", "format_line"),
    [
        ("events.jsonl", [], format_json_line),
        ("events.csv", ["ts,card,amount,name,value,query"], format_csv_line),
        ("access.log", [], format_access_log_line),
    ],
)
def test_scan_writes_no_secret(tmp_path, name, header, format_line):
    source, report, model = tmp_path / name, tmp_path / "report.html", tmp_path / "model.snapshot"
    source.write_text("\n".join([*header, *(format_line(*row) for row in generate_rows())]) + "\n")
    result = run_cli("scan", source, "--fields", "--report", report, "--save-model", model)
    assert result.lines
    outputs = (result.out + result.err + report.read_text()).encode() + zstd.decompress(
        model.read_bytes()[38:]
    )
    assert [secret for secret in (*SECRETS, *CARD_NUMBERS) if secret[:12].encode() in outputs] == []
