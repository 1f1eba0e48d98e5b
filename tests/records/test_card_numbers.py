"""A card number is recognised by its exact digits, whether it is an integer or a string."""

import random

import pandas as pd
import pyarrow as pa
import pytest

from streamsns import Detector

from .secret_samples import generate_card_number

RNG = random.Random(0)
VALID_NUMBERS = [int(generate_card_number(RNG, length=19)) for _ in range(30)]
# Each differs from a valid number in its check digit.
INVALID_NUMBERS = [number - number % 10 + (number + 1) % 10 for number in VALID_NUMBERS]
ROUNDS_TO_VALID_NUMBER = 4307515423138195876  # Only the nearest float passes the Luhn check.
BATCH_BUILDERS = {
    "integers": lambda field, values: [{field: value} for value in values],
    "strings": lambda field, values: [{field: value and str(value)} for value in values],
    "decimal strings": lambda field, values: [{field: value and f"{value}.0"} for value in values],
    "pandas": lambda field, values: pd.DataFrame({field: [value for value in values if value]}),
    "arrow": lambda field, values: pa.table({field: values}),
}


@pytest.mark.parametrize("convert", [int, str])
def test_only_numbers_with_valid_check_digit_are_redacted(convert):
    detector = Detector()
    for number in [ROUNDS_TO_VALID_NUMBER, *INVALID_NUMBERS]:
        assert detector.redacted({"trace": convert(number)}) == {"trace": convert(number)}
    for number in VALID_NUMBERS:
        redacted = detector.redacted({"trace": convert(number)})
        assert redacted == detector.redacted({"trace": str(number)}) != {"trace": str(number)}


@pytest.mark.parametrize("batch_type", BATCH_BUILDERS)
@pytest.mark.parametrize("field", ["trace", "card"])
def test_model_and_redacted_event_show_same_fingerprint(field, batch_type):
    for number in VALID_NUMBERS[:3]:
        detector = Detector()
        detector.learn_many([{field: "none"}] * 600)
        verdicts = detector.process_many(BATCH_BUILDERS[batch_type](field, [number, None]))
        assert verdicts.reasons[0][0].value == detector.redacted({field: str(number)})[field]


@pytest.mark.parametrize("batch_type", BATCH_BUILDERS)
def test_model_hides_no_number_with_invalid_check_digit(batch_type):
    detector = Detector()
    detector.learn_many([{"trace": "none"}] * 600)
    verdicts = detector.process_many(BATCH_BUILDERS[batch_type]("trace", [ROUNDS_TO_VALID_NUMBER, None]))
    assert float(verdicts.reasons[0][0].value) == float(ROUNDS_TO_VALID_NUMBER)
