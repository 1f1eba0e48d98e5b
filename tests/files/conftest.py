import pytest
from streamsns.connectors.files import ReadOptions, read_events

from . import samples


@pytest.fixture
def read_content(tmp_path):
    """A function that writes `content` to a file and returns its events and its bad lines by number."""

    def read_content(content, name="events", **options):
        bad_lines = {}
        path = samples.write_file(tmp_path / name, content)
        return list(read_events(path, ReadOptions(**options), bad_lines.__setitem__)), bad_lines

    return read_content


@pytest.fixture(scope="session")
def events():
    return samples.generate_requests()


@pytest.fixture
def jsonl(tmp_path, events):
    return samples.write_file(tmp_path / "events.jsonl", samples.to_jsonl(events))
