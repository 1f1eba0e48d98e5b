"""The alert rate and type inference on public data. These tests skip if the data directory is absent.

`make bench` measures accuracy on the same data.
"""

from pathlib import Path

import numpy as np
import pytest
from streamsns.connectors.files import read_events

from benchmarks import accuracy, streams
from streamsns import Detector

from .helpers import clone_via_snapshot, mark_known_failure
from .seeds import make_rng, pin_seed

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason=f"no labeled streams at {DATA_DIRECTORY}")


@pytest.fixture(scope="module")
def labeled_streams():
    return dict(streams.iterate_shuffled_streams(DATA_DIRECTORY))


def compute_permuted_alerts(stream, rate, with_anomalies, rng):
    """Return `is_alert` for the normal rows of `stream`, processed in an order that `rng` draws."""
    records, labels = stream
    order = rng.permutation(len(records))
    return accuracy.compute_false_alerts([records[row] for row in order], labels[order], rate, with_anomalies)


def exceeds_rate(is_alert, rate):
    """Return whether `is_alert` is true more often than `rate` by over two standard deviations."""
    limit = rate * len(is_alert)
    return is_alert.sum() > limit + 2 * np.sqrt(limit)


@pytest.mark.parametrize("rate", [1e-2, 1e-3])
@pytest.mark.parametrize("with_anomalies", [True, False])
def test_normal_rows_alert_at_most_twice_the_rate_overall(labeled_streams, rate, with_anomalies):
    rng = make_rng()
    alerts = {
        name: compute_permuted_alerts(stream, rate, with_anomalies, rng)
        for name, stream in labeled_streams.items()
    }
    assert np.concatenate(list(alerts.values())).mean() <= 2 * rate
    assert not [name for name, is_alert in alerts.items() if exceeds_rate(is_alert, 5 * rate)]


@mark_known_failure("depending on the row order, one stream alerts at 4 to 5 times the rate")
def test_normal_rows_alert_at_most_twice_the_rate_in_each_stream(labeled_streams):
    rng = make_rng(pin_seed(0))
    for name, stream in labeled_streams.items():
        assert not exceeds_rate(compute_permuted_alerts(stream, 1e-3, False, rng), 2e-3), name


EXPECTED_TYPES = {
    "argus.binetflow.gz": {"StartTime": "time", "Dport": "code", "TotBytes": "number", "Proto": "category"},
    "nginxplus_status.jsonl.gz": {
        "timestamp": "time",
        "requests.total": "counter",
        "caches.http_cache.bypass.bytes": "counter",
        "connections.idle": "number",
        "nginx_version": "constant",
    },
    "suricata_eve.json.gz": {
        "timestamp": "time",
        "flow_id": "id",
        "dest_port": "code",
        "alert.signature_id": "code",
        "metadata.flowbits": "list",
    },
    "zeek_conn.json.log.gz": {"ts": "time", "uid": "id", "id.resp_p": "code", "duration": "number"},
    "zeek_conn.tsv.log.gz": {"ts": "time", "uid": "id", "conn_state": "category", "orig_bytes": "number"},
    "zeek_dns.tsv.log.gz": {"ts": "time", "uid": "id"},
}


@pytest.mark.parametrize("name", EXPECTED_TYPES)
def test_raw_logs_get_correct_types_and_few_alerts(name):
    detector = Detector()
    verdicts = detector.process_many(read_events(str(DATA_DIRECTORY / "raw" / name)))
    types = {field.name: field.type for field in detector.fields()}
    assert {field: types[field] for field in EXPECTED_TYPES[name]} == EXPECTED_TYPES[name]
    assert verdicts.is_alert.mean() <= 0.03
    assert detector.status().escalations <= 10
    assert not [notice for notice in verdicts.notices if " nan " in notice.summary]
    assert clone_via_snapshot(detector).status() == detector.status()
    assert not {types.get(reasons[0].field) for reasons in verdicts.reasons if reasons} & {"time", "id"}


@mark_known_failure("pcap_cnt is inferred as a number")
def test_suricata_packet_count_is_a_counter():
    detector = Detector()
    detector.learn_many(read_events(str(DATA_DIRECTORY / "raw" / "suricata_eve.json.gz")))
    assert {field.name: field.type for field in detector.fields()}["pcap_cnt"] == "counter"
