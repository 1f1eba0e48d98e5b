"""Validates the dashboard against the types of Grafana's Foundation SDK."""

import copy
import enum
import importlib
import re
import types
import typing

import pytest
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import dashboard, prometheus

from .monitoring import DASHBOARD, PANELS


def find_schema_errors(value, expected_type, path):
    """Return the errors of `value` against `expected_type`. The SDK's `from_json` validates nothing."""
    origin, arguments = typing.get_origin(expected_type), typing.get_args(expected_type)
    if expected_type is Dataquery:
        return find_schema_errors(value, prometheus.Dataquery, path)
    if expected_type is object:
        return []
    if origin in (typing.Union, types.UnionType):
        choices = [choice for choice in arguments if choice is not types.NoneType or value is None]
        return min((find_schema_errors(value, choice, path) for choice in choices), key=len)
    if origin is list and isinstance(value, list):
        return [
            error
            for i, item in enumerate(value)
            for error in find_schema_errors(item, arguments[0], f"{path}[{i}]")
        ]
    if origin is dict and isinstance(value, dict):
        return [
            error for key in value for error in find_schema_errors(value[key], arguments[1], f"{path}.{key}")
        ]
    if hasattr(expected_type, "to_json") and isinstance(value, dict):
        return find_object_errors(value, expected_type, path)
    if origin is typing.Literal or isinstance(expected_type, enum.EnumType):
        is_valid = value in (arguments or list(expected_type))
    else:
        is_valid = type(value) is expected_type or (type(value), expected_type) == (int, float)
    return [] if is_valid else [f"{path}: {value!r} is no {expected_type}"]


def find_object_errors(value, expected_type, path):
    fields = {
        re.sub(r"_(.)", lambda match: match[1].upper(), name.removesuffix("_val")): hint
        for name, hint in typing.get_type_hints(expected_type).items()
    }
    errors = [f"{path}.{key}: unknown" for key in value.keys() - fields.keys()]
    for key in value.keys() & fields.keys():
        errors += find_schema_errors(value[key], fields[key], f"{path}.{key}")
    return errors


def find_dashboard_errors(dashboard_json):
    errors = find_schema_errors(dashboard_json, dashboard.Dashboard, "dashboard")
    for panel in dashboard_json["panels"]:
        if panel["type"] != "row":
            plugin = importlib.import_module(f"grafana_foundation_sdk.models.{panel['type']}")
            errors += find_schema_errors(panel["options"], plugin.Options, panel["title"])
            config = panel["fieldConfig"]
            overrides = [item for override in config["overrides"] for item in override["properties"]]
            custom = {item["id"].removeprefix("custom."): item["value"] for item in overrides}
            for settings in filter(None, (config["defaults"].get("custom"), custom)):
                errors += find_schema_errors(settings, plugin.FieldConfig, panel["title"])
    return errors


def test_dashboard_matches_the_schema():
    assert find_dashboard_errors(DASHBOARD) == []


@pytest.mark.parametrize(
    "mistake",
    [
        {"titel": "misspelt"},
        {"gridPos": {"h": "4"}},
        {"options": {"colorMode": "loud"}},
        {"targets": [{"expression": "up"}]},
    ],
)
def test_the_schema_check_finds_a_mistake(mistake):
    dashboard_json = copy.deepcopy(DASHBOARD)
    dashboard_json["panels"][1] |= mistake
    assert len(find_dashboard_errors(dashboard_json)) == 1


def test_dashboard_rows_are_in_order():
    panels = sorted(DASHBOARD["panels"], key=lambda panel: panel["gridPos"]["y"])
    assert [panel["title"] for panel in panels if panel["type"] == "row"] == [
        "Is something strange now?",
        "In which fields?",
        "Is the detector healthy?",
    ]


def test_panels_fill_the_grid_without_overlap():
    positions = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(p["y"] + y, p["x"] + x) for p in positions for y in range(p["h"]) for x in range(p["w"])]
    assert sorted(cells) == [divmod(cell, 24) for cell in range(len(cells))]
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(positions)


def test_every_panel_has_a_description_and_uses_the_variables():
    for panel in PANELS:
        assert panel["description"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert all('group=~"$group"' in target["expr"] for target in panel["targets"]), panel["title"]
