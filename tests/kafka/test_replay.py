import json
import math

from streamsns.connectors import cli
from streamsns.connectors.kafka import replay as replay_module

from .harness import generate_events, read_json_records


def run_replay(broker, topic, *arguments):
    return cli.main(["replay", "--brokers", broker.address, "--topic", topic, *map(str, arguments)])


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_files_arrive_in_order_in_a_new_topic(broker, topic_name, tmp_path, capsys):
    rows = [*generate_events(2500), {"bytes": math.inf}]
    lines = write_lines(tmp_path / "a.jsonl", [row | {"label": 0} for row in rows])
    (tmp_path / "b.csv").write_text("method,label\nGET,1\nPUT,0\n")
    (tmp_path / "c.txt").write_text("0110\n1001\n")
    assert run_replay(broker, topic_name, lines, tmp_path / "b.csv", tmp_path / "c.txt", "--drop=label") == 0
    values = [record.value for record in broker.read_records(topic_name)]
    assert [json.loads(value) for value in values[:-2]] == [*rows, {"method": "GET"}, {"method": "PUT"}]
    assert values[-2:] == [b"0110", b"1001"]
    assert f"2,505 events sent to {topic_name}" in capsys.readouterr().err


def test_a_key_keeps_its_events_in_one_partition(broker, topic_name, tmp_path):
    path = write_lines(tmp_path / "a.jsonl", generate_events(90))
    assert run_replay(broker, topic_name, path, "--partitions=3", "--key=client.region") == 0
    records = broker.read_records(topic_name)
    assert all(record.key.decode() == json.loads(record.value)["client"]["region"] for record in records)
    assert len({(record.key, record.partition) for record in records}) == 3

    assert run_replay(broker, f"{topic_name}-even", path, "--partitions=3") == 0
    assert [record.partition for record in broker.read_records(f"{topic_name}-even")] == [0] * 30 + [
        1
    ] * 30 + [2] * 30


def test_loop_keeps_the_rate_until_interrupted(broker, topic, tmp_path, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds
            if self.now > 3.4:
                raise KeyboardInterrupt

    monkeypatch.setattr(replay_module, "time", Clock())
    path = write_lines(tmp_path / "a.jsonl", [{"n": n} for n in range(3)])
    assert run_replay(broker, topic, path, "--loop", "--rate=2") == 130
    assert [event["n"] for event in read_json_records(broker, topic)] == [0, 1, 2, 0, 1, 2, 0]


def test_missing_file_creates_no_topic(broker, topic_name, tmp_path, capsys):
    assert run_replay(broker, topic_name, tmp_path / "absent.jsonl") == 2
    assert "absent.jsonl" in capsys.readouterr().err
    assert topic_name not in broker.admin.list_topics()
