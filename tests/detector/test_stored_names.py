"""Stored names are the snapshot format: they are complete, and independent of attribute names."""

import collections
from pathlib import Path

import pytest

from streamsns import Detector
from streamsns.alerting.incident import Incident, IncidentState, Member
from streamsns.detector.state import Model
from streamsns.learners.mixture.kernels import MixtureState
from streamsns.runtime import table
from streamsns.runtime.schema import Float64, State
from streamsns.snapshots import columns, container
from streamsns.snapshots.stored_names import STORED_NAMES

RELEASED_SNAPSHOT = Path(__file__).parent / "snapshots" / f"detector-{container.VERSION}.snapshot"


def iterate_saved_classes(state):
    yield state
    for attribute, _ in columns.iterate_saved_attributes(state, ""):
        if not isinstance(attribute.column.element_type, str):
            yield from iterate_saved_classes(attribute.column.element_type)


def describe_columns(snapshot):
    _, arrays = container.unpack_snapshot(snapshot)
    return {name: (array.dtype, array.shape[1:]) for name, array in arrays.items()}


def test_stored_names_match_saved_attributes():
    expected = collections.defaultdict(set)
    for state in (*iterate_saved_classes(Model), MixtureState):
        for attribute, _ in columns.iterate_saved_attributes(state, ""):
            owner = next(base for base in state.__mro__ if attribute.name in base.__annotations__)
            expected[owner.__name__].add(attribute.name)
    expected |= {
        struct.__name__: set(struct.__struct_fields__) for struct in (Incident, IncidentState, Member)
    }
    assert {name: set(names) for name, names in STORED_NAMES.items()} == expected


def test_saved_classes_have_unique_names():
    classes = set(iterate_saved_classes(Model))
    assert len({state.__name__ for state in classes}) == len(classes)


def test_columns_match_released_snapshot():
    assert describe_columns(Detector().to_bytes()) == describe_columns(RELEASED_SNAPSHOT.read_bytes())


def test_incident_keys_match_released_snapshot():
    header, _ = container.unpack_snapshot(RELEASED_SNAPSHOT.read_bytes())
    incidents = header["values"]["incidents"]
    assert set(IncidentState.__struct_encode_fields__) == set(incidents)
    assert set(Incident.__struct_encode_fields__) == set(incidents["open"][0])


class Inner(State):
    renamed: Float64
    moved: Float64


class Group(State):
    inner: Inner


class Outer(State):
    group: Group


def test_export_uses_stored_names_for_renamed_moved_and_grouped_attributes(monkeypatch):
    monkeypatch.setitem(STORED_NAMES, "Outer", {"group": ""})
    monkeypatch.setitem(STORED_NAMES, "Group", {"inner": "a"})
    monkeypatch.setitem(STORED_NAMES, "Inner", {"renamed": "b", "moved": "/c.d"})
    source, target = table.StateBuffer(Outer), table.StateBuffer(Outer)
    source.array["group"]["inner"] = 1.0, 2.0
    arrays = columns.export_columns(source.array, Outer)
    assert {name: array.item() for name, array in arrays.items()} == {"a.b": 1.0, "c.d": 2.0}
    columns.restore_columns(target.array, Outer, arrays)
    assert target.array == source.array


def test_export_rejects_attribute_without_stored_name():
    with pytest.raises(LookupError, match=r"Outer\.group"):
        columns.export_columns(table.StateBuffer(Outer).array, Outer)
