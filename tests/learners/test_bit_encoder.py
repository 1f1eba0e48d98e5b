import math

import numpy as np
import pytest

from streamsns import BernoulliMixture, BitEncoder
from tests.oracles import generators


def encode_rows(encoder, X):
    return np.array([list(bits.values()) for bits in encoder.transform_many(X)])


def test_encoder_matches_paper_encoding():
    points, encoder = generators.sample_stibor_points(2000, np.random.default_rng(0)), BitEncoder()
    encoder.learn_many(points)
    assert (encode_rows(encoder, points) == generators.encode_stibor_bits(points)).all()


@pytest.mark.parametrize("first_batch", [0, 1000])
def test_codes_are_stable_after_range_freezes(first_batch):
    encoder, values = BitEncoder(), np.random.default_rng(0).normal(size=(2000, 1))
    encoder.learn_many(values[:first_batch])
    for row in values[first_batch : first_batch + 300]:
        encoder.transform_one(row)
        encoder.learn_one(row)
    initial_codes = encode_rows(encoder, values)
    encoder.learn_many(values * 1e6)
    assert (encode_rows(encoder, values) == initial_codes).all()
    assert len(np.unique(initial_codes, axis=0)) > 100


def test_outermost_bins_are_reserved_for_outliers_after_constant_prefix():
    encoder, values = BitEncoder(), np.random.default_rng(0).normal(size=(2000, 1))
    encoder.transform_one([0.0])
    encoder.learn_many(np.r_[np.zeros((500, 1)), values])
    assert not encode_rows(encoder, values).all(axis=1).any()
    assert encode_rows(encoder, [[50.0]]).all()


def test_gray_codes_of_adjacent_bins_differ_in_one_bit():
    bits = encode_rows(BitEncoder(gray=True, bounds={0: (0, 255)}), np.arange(256)[:, None])
    assert len(np.unique(bits, axis=0)) == 256
    assert (np.abs(np.diff(bits, axis=0)).sum(axis=1) == 1).all()


def test_encoder_handles_extreme_constant_and_missing_values():
    encoder = BitEncoder(bits=2, bounds={"fixed": (0, 3)})
    for value in 1e308, -1e308, math.inf, None:
        encoder.learn_one({"wide": value, "fixed": 100, "constant": 5})

    def encode_value(name, value):
        return "".join(map(str, encoder.transform_one({name: value}).values()))

    assert [encode_value("fixed", value) for value in (-9, 0.5, 0.51, 2, math.inf, None)] == [
        "00",
        "00",
        "01",
        "10",
        "11",
        "",
    ]
    assert [encode_value("wide", value) for value in (-1e308, 4e307, 1e308)] == ["00", "10", "11"]
    assert [encode_value("constant", value) for value in (4, 5, 6)] == ["00", "01", "11"]
    assert encode_value("unknown", 1) == ""


def test_invalid_bounds_error_names_field():
    with pytest.raises(ValueError, match="bounds of 'a'"):
        BitEncoder(bounds={"a": (1, 1)})


@pytest.mark.parametrize("gray", [False, True])
def test_pipeline_scores_non_self_above_self(gray):
    model = BitEncoder(gray=gray) | BernoulliMixture()
    for x, y in generators.sample_stibor_points(3000, np.random.default_rng(0)):
        model.learn_one({"x": x, "y": y})
    assert model.score_one({"x": 6, "y": -2}) > model.score_one({"x": 4, "y": 3}) + 2
