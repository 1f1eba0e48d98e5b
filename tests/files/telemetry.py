"""OTLP requests, built with OpenTelemetry's own message classes."""

import json

from google.protobuf import json_format
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

START = 1_706_792_738


def build_attributes(**values):
    field_by_type = {str: "string_value", int: "int_value", float: "double_value", bool: "bool_value"}
    return [
        KeyValue(key=key.replace("_", "."), value=AnyValue(**{field_by_type[type(value)]: value}))
        for key, value in values.items()
    ]


def build_gauge_request(second, values_by_host):
    """Return a request with one gauge point at `START + second` per host and metric in `values_by_host`."""
    request = MetricsData()
    for host, values in values_by_host.items():
        resource = request.resource_metrics.add(resource={"attributes": build_attributes(host_name=host)})
        scope = resource.scope_metrics.add(scope={"name": "hostmetrics"})
        for name, value in values.items():
            point = {"time_unix_nano": (START + second) * 10**9, "as_double": value}
            scope.metrics.add(name=name, gauge={"data_points": [point]})
    return request


def to_otlp_json(request):
    return json.dumps(json_format.MessageToDict(request, use_integers_for_enums=True))
