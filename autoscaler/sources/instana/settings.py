"""The settings and queries of the `instana` source."""

from collections.abc import Mapping

from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.sdk import Config
from autoscaler.sources import common_keys
from autoscaler.text.json_objects import json_object

_FIELDS = {"plugin": str, "metrics": list, "query": str, "snapshotIds": list, "rollup": int}
_LONGEST_ROLLUP = 86_400
_KINDS = {str: "a string", list: "a list of strings", int: "a whole number"}


def parse(config: Config, env: Mapping[str, str] | None = None) -> common_keys.Server:
    token = common_keys.credential(config, "api_token", env, "INSTANA_API_TOKEN")
    return common_keys.server(
        config, "endpoint", {"Authorization": f"apiToken {token}"}, secrets=(token,)
    )


def parse_query(text: str) -> dict[str, object]:
    """The body of a request, but for its time frame. Other fields are dropped."""
    common_keys.check_length(text)
    if (written := json_object(text)) is None:
        raise BadSetting("query", 'must be a JSON object with "plugin" and "metrics"')
    # The Go agent matches names whatever their case.
    written = {name.lower(): value for name, value in written.items()}
    body = {}
    for name, kind in _FIELDS.items():
        value = written.get(name.lower())
        if value is not None and not _is_a(kind, value):
            raise BadSetting("query", f'must have {_KINDS[kind]} as its "{name}"')
        if isinstance(value, int) and not 0 <= value <= _LONGEST_ROLLUP:
            raise BadSetting("query", f'must have from 1 to {_LONGEST_ROLLUP} as its "{name}"')
        if value:
            body[name] = value
        elif name in ("plugin", "metrics"):
            raise BadSetting("query", f'needs "{name}"')
    return body


def _is_a(kind: type, value: object) -> bool:
    if isinstance(value, list) and not all(isinstance(each, str) for each in value):
        return False
    return type(value) is kind


DRIVER = SourceDriver(
    name="instana",
    module="autoscaler.sources.instana.source",
    keys=("endpoint", "api_token", *common_keys.LOAD_KEYS, *common_keys.TLS_KEYS),
    check_config=parse,
    check_text=parse_query,
    needs_window=True,
)
