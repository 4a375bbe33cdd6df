"""The messages of the plugin protocol, as far as we send or read them."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# By field number. On the wire an enum is an int32, and a map is a list of entries.
_FIELDS = {
    "Empty": {},
    "Entry": {1: "key string", 2: "value string"},
    "Time": {1: "seconds int64", 2: "nanos int32"},
    "Json": {2: "value bytes"},
    "Metric": {1: "time Time", 2: "value double"},
    "Range": {1: "end Time", 2: "start Time"},
    "Action": {1: "count int64", 2: "reason string", 4: "direction int32", 5: "meta Json"},
    "Strategy": {1: "name string", 2: "config Entry[]"},
    "Check": {
        1: "name string",
        2: "source string",
        3: "query string",
        4: "window Time",
        5: "strategy Strategy",
    },
    "Info": {1: "name string", 2: "kind int32"},
    "Configured": {1: "config Entry[]"},
    "Query": {1: "query string", 2: "range Range"},
    "Metrics": {1: "metrics Metric[]"},
    "Run": {1: "action Action", 2: "check Check", 3: "metrics Metric[]", 4: "count int64"},
    "Proposed": {1: "action Action"},
    "Scale": {1: "action Action", 2: "config Entry[]"},
    "Status": {1: "ready bool", 2: "count int64", 3: "meta Entry[]"},
    "Printed": {1: "channel int32", 2: "data bytes"},
}
_SERVICE = "/hashicorp.nomad_autoscaler.plugins.{}.proto.v1.{}PluginService/{}"
METHODS = {
    "PluginInfo": (_SERVICE.format("base", "Base", "PluginInfo"), "Empty", "Info"),
    "SetConfig": (_SERVICE.format("base", "Base", "SetConfig"), "Configured", "Empty"),
    "Query": (_SERVICE.format("apm", "APM", "Query"), "Query", "Metrics"),
    "Run": (_SERVICE.format("strategy", "Strategy", "Run"), "Run", "Proposed"),
    "Status": (_SERVICE.format("target", "Target", "Status"), "Configured", "Status"),
    "Scale": (_SERVICE.format("target", "Target", "Scale"), "Scale", "Empty"),
    "Shutdown": ("/plugin.GRPCController/Shutdown", "Empty", "Empty"),
    "StreamStdio": ("/plugin.GRPCStdio/StreamStdio", "Empty", "Printed"),
}
"""The path, the request and the reply."""
KINDS = {1: "apm", 2: "strategy", 3: "target"}


def _classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="plugins.proto", package="p", syntax="proto3")
    for message, fields in _FIELDS.items():
        described = file.message_type.add(name=message)
        for number, text in fields.items():
            name, kind = text.removesuffix("[]").split()
            label = field.LABEL_REPEATED if text.endswith("[]") else field.LABEL_OPTIONAL
            added = described.field.add(name=name, number=number, label=label)
            if kind in _FIELDS:
                added.type, added.type_name = field.TYPE_MESSAGE, f".p.{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        n: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"p.{n}")) for n in _FIELDS
    }


MESSAGES = _classes()


def entries(config: Any) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in config.items()]


def time(seconds: float) -> dict[str, int]:
    whole, micros = divmod(round(seconds * 1e6), 1_000_000)
    return {"seconds": whole, "nanos": micros * 1000}
