"""Naming, validation and creation of the worker's topics."""

import argparse
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource

from ...errors import UserError
from ..health import log
from . import adapter

COMPACTED_CONFIG = {"cleanup.policy": "compact"}
# Only closed segments are compacted, and a new owner reads the whole topic. Managed clusters refuse some
# or all of these settings, so a compacted topic gets the first set that the cluster accepts.
COMPACTION_TUNINGS: tuple[dict[str, str], ...] = (
    {"segment.bytes": str(32 << 20), "segment.ms": "600000", "min.cleanable.dirty.ratio": "0.1"},
    {"segment.bytes": str(50 << 20)},
    {},
)
_CLUSTER_DEFAULT = -1


class OutputTopics(NamedTuple):
    """The names of the topics that belong to one input topic."""

    alerts: str
    incidents: str
    escalations: str
    dead_letters: str
    feedback: str
    state: str


class TopicInfo(NamedTuple):
    id: str
    """Changes when the topic is deleted and created again. Empty where the broker has no topic ids."""
    partition_count: int
    replication_factor: int = _CLUSTER_DEFAULT


def check_topic_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
        raise UserError(f"{name!r} is not a topic name: Kafka allows 249 letters, digits, '.', '_' and '-'")


def resolve_output_topics(args: argparse.Namespace) -> dict[str, OutputTopics]:
    """Return the output topics of each input topic in `args`. Raises UserError if names conflict."""
    patterns = [getattr(args, f"{role}_topic") for role in OutputTopics._fields]
    outputs = {topic: OutputTopics(*(p.replace("{topic}", topic) for p in patterns)) for topic in args.topic}
    for topic, names in outputs.items():
        for name in (topic, *names):
            check_topic_name(name)
        if overlap := set(names) & set(outputs):
            raise UserError(f"{min(overlap)} is both an input and an output: the worker would read itself")
    for role, content in (("state", "the models"), ("feedback", "the feedback")):
        reserved = {getattr(names, role) for names in outputs.values()}
        others = {name for names in outputs.values() for k, name in names._asdict().items() if k != role}
        if shared := reserved & others:
            raise UserError(f"{min(shared)} holds {content}, and can hold nothing else")
    return outputs


def describe_topics(admin: KafkaAdminClient, names: Iterable[str]) -> dict[str, TopicInfo]:
    """Return the metadata of those topics in `names` that exist."""
    existing = {}
    for topic in admin.describe_topics(list(names)):
        error = errors.for_code(topic["error_code"])
        if error is errors.NoError:
            # The minimum, since a partition has extra replicas during a reassignment.
            replicas = min((len(partition["replica_nodes"]) for partition in topic["partitions"]), default=0)
            existing[topic["name"]] = TopicInfo(
                topic.get("topic_id") or "", len(topic["partitions"]), replicas or _CLUSTER_DEFAULT
            )
        elif error is not errors.UnknownTopicOrPartitionError:
            raise error(topic["name"])
    return existing


def require_topic(admin: KafkaAdminClient, name: str, option: str) -> TopicInfo:
    """Return the metadata of the topic `name`, or raise UserError that names the flag `option`."""
    check_topic_name(name)
    if not (existing := describe_topics(admin, [name])):
        raise UserError(f"the cluster has no topic {name}: check {option}")
    return existing[name]


def get_all_names(outputs: dict[str, OutputTopics]) -> set[str]:
    return set(outputs).union(*outputs.values())


def prepare_topics(admin: KafkaAdminClient, outputs: dict[str, OutputTopics]) -> None:
    """Check that the input topics exist, create missing output topics, and check cleanup policies."""
    existing = describe_topics(admin, get_all_names(outputs))
    if missing := sorted(set(outputs) - set(existing)):
        raise UserError(f"the cluster has no topic {', '.join(missing)}: check --topic, or create it")
    create_missing_topics(admin, outputs, existing)

    state_topics = {names.state for names in outputs.values()}
    for name, policy in _fetch_cleanup_policies(admin, [*outputs, *state_topics & set(existing)]).items():
        if name in state_topics and policy != "compact":
            raise UserError(
                f"{name} has cleanup.policy={policy}, so retention would delete the models. "
                f"Run: kafka-configs.sh --bootstrap-server BROKERS --alter --topic {name} "
                "--add-config cleanup.policy=compact"
            )
        if name in outputs and "compact" in policy:
            log.warning(
                "%s is compacted: a replay after a crash may see fewer events, and cannot be exact", name
            )


def create_missing_topics(
    admin: KafkaAdminClient, outputs: dict[str, OutputTopics], existing: Mapping[str, TopicInfo]
) -> None:
    """Create the missing outputs of the `existing` inputs, with the highest replication factor of those."""
    configs: dict[str, dict[str, str]] = {}
    replicas: dict[str, int] = {}
    for topic in outputs.keys() & existing.keys():
        for name in set(outputs[topic]).difference(existing):
            configs[name] = COMPACTED_CONFIG if name == outputs[topic].state else {}
            replicas[name] = max(existing[topic].replication_factor, replicas.get(name, _CLUSTER_DEFAULT))
    if configs:
        create_topics(admin, configs, replicas=replicas)


def create_topics(
    admin: KafkaAdminClient,
    configs: dict[str, dict[str, str]],
    partition_count: int = 1,
    replicas: Mapping[str, int] | None = None,
) -> None:
    """Create the topics in `configs`, or raise UserError with the commands that would create them."""
    rejected = dict.fromkeys(configs, "")
    for tuning in COMPACTION_TUNINGS:
        request = {
            name: {
                "num_partitions": partition_count,
                "replication_factor": (replicas or {}).get(name, _CLUSTER_DEFAULT),
                "configs": configs[name] | (tuning if configs[name] == COMPACTED_CONFIG else {}),
            }
            for name in rejected
        }
        if not (rejected := _request_creation(admin, request)):
            admin.wait_for_topics(list(configs))
            return
    commands = [
        f"kafka-topics.sh --bootstrap-server BROKERS --create --topic {name} --partitions {partition_count}"
        + "".join(f" --config {key}={value}" for key, value in configs[name].items())
        + (f" --replication-factor {replicas[name]}" if replicas and replicas[name] > 0 else "")
        for name in sorted(rejected)
    ]
    raise UserError(f"cannot create topics ({min(rejected.values())}). Run: {'; '.join(commands)}")


def _request_creation(admin: KafkaAdminClient, request: Mapping[str, object]) -> dict[str, str]:
    """Send the creation `request`, and return the error message for each rejected topic."""
    adapter.invalidate_controller(admin)
    rejected = {}
    for result in admin.create_topics(request, raise_errors=False)["topics"]:
        error = errors.for_code(result["error_code"])
        if error is errors.NoError:
            log.info("created the topic %s", result["name"])
        elif issubclass(error, errors.RetriableError):
            raise error(result["name"])
        elif error is not errors.TopicAlreadyExistsError:  # Otherwise another worker created it.
            rejected[result["name"]] = result.get("error_message") or error.__name__
    return rejected


def _fetch_cleanup_policies(admin: KafkaAdminClient, names: list[str]) -> dict[str, str]:
    """Return the cleanup.policy of each topic in `names` that this client may describe."""
    policies = {}
    for name in names:
        resource = ConfigResource("TOPIC", name, ["cleanup.policy"])
        try:
            config = admin.describe_configs([resource], config_filter="all")["topic"][name]
            policies[name] = config["cleanup.policy"]["value"]
        except errors.AuthorizationError, KeyError:
            log.warning("cannot check the cleanup.policy of %s without the DescribeConfigs right", name)
    return policies


def format_partition(partition: TopicPartition) -> str:
    return f"{partition.topic}[{partition.partition}]"
