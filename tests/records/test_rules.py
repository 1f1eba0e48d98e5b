import pytest

from streamsns.records import rules
from streamsns.records.rules import FieldRules


def get_rules(field_rules, *paths):
    return [field_rules.get_rule(path) for path in paths]


def test_ignore_and_types_match_from_root_and_may_omit_indices():
    field_rules = FieldRules({"a": "text", "a.n": "counter", "token": "category"}, ignore=["cards.number"])
    assert get_rules(field_rules, "cards.0.number", "cards.number.x") == [rules.IGNORE] * 2
    assert get_rules(field_rules, "x.cards.number", "Cards.number", "cards", "ab") == [rules.NO_RULE] * 4
    assert get_rules(field_rules, "a.b", "a.2.n", "token") == [rules.AS_TEXT, rules.AS_COUNTER, rules.SECRET]


def test_redact_matches_at_any_depth_and_in_any_spelling():
    field_rules = FieldRules(redact=["net_pay", "0"])
    assert get_rules(field_rules, "net_pay", "user.NetPay", "a.1.net-pay.x", "0") == [rules.REDACT] * 4
    assert get_rules(field_rules, "net_pay_day", "subnet_pay", "list.0") == [rules.NO_RULE] * 3


def test_reveal_overrides_defaults_but_not_redact():
    field_rules = FieldRules(redact=["password"], reveal=["token", "password", "credentials.user"])
    assert get_rules(field_rules, "token", "credentials", "credentials.user") == [rules.NO_RULE] * 3
    assert get_rules(field_rules, "password", "credentials.code") == [rules.REDACT, rules.SECRET]


def test_header_values_are_secret_and_metric_values_are_not():
    assert get_rules(FieldRules(), "headers.0.value", "metrics.0.value") == [rules.SECRET, rules.NO_RULE]


def test_only_unguessable_entities_are_fingerprinted():
    field_rules = FieldRules(redact=["user"], by=["api_key", "password", "user", "cookies.sid"])
    paths = ["session_token", "card_number", "api_key", "cookies.sid", "access_token", "password", "user"]
    expected = [rules.FINGERPRINTED] * 4 + [rules.HIDDEN] * 3
    assert [field_rules.get_policy(path).visibility for path in paths] == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"types": {"a": "float"}},
        {"ignore": [""]},
        {"redact": [3]},
        {"reveal": ["x" * 161]},
        {"ignore": ["a"] * 1025},
    ],
)
def test_invalid_settings_raise_value_error(settings):
    with pytest.raises(ValueError, match=r"choose from|name"):
        FieldRules(**settings)
