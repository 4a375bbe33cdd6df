"""The settings of the built-in metric sources. Reading them imports no client."""

from collections.abc import Callable, Mapping

from autoscaler.config import (
    connections,
    source_cloudwatch,
    source_common,
    source_datadog,
    source_http,
    source_influxdb,
    source_instana,
)
from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import Config

AGENT_KEYS: Mapping[str, tuple[str, ...]] = {
    "prometheus": connections.PROMETHEUS_KEYS,
    "cloudwatch": source_cloudwatch.KEYS,
    "datadog": source_datadog.KEYS,
    "http": source_http.KEYS,
    "influxdb": source_influxdb.KEYS,
    "instana": source_instana.KEYS,
}
"""A key that ends in * stands for all that begin so."""

_SETTINGS: Mapping[str, Callable[[Config], object]] = {
    "prometheus": lambda config: (
        connections.prometheus_connection(config),
        connections.max_connections(config),
    ),
    "cloudwatch": source_cloudwatch.parse,
    "datadog": source_datadog.parse,
    "http": source_http.parse,
    "influxdb": source_influxdb.parse,
    "instana": source_instana.parse,
}
_QUERIES: Mapping[str, Callable[[str], object]] = {
    "cloudwatch": source_cloudwatch.check_query,
    "http": source_http.parse_query,
    "influxdb": source_influxdb.check_query,
    "instana": source_instana.parse_query,
}
_NO_INSTANT = ("cloudwatch", "datadog", "influxdb", "instana")


def check_agent(driver: str, config: Config) -> None:
    """Raise BadSetting for what is wrong whatever the environment holds."""
    if parse := _SETTINGS.get(driver):
        parse(config)


def check_query(driver: str, query: str, *, instant: bool) -> None:
    """Raise BadSetting, naming a key of the check, if this source could never answer.

    Sources call it again before each query, since some of it guards the server.
    """
    if instant and driver in _NO_INSTANT:
        raise BadSetting("query_window", f'cannot be "instant" for {driver}')
    if driver in (*_QUERIES, "datadog"):
        source_common.check_text(query)
    if parse := _QUERIES.get(driver):
        parse(query)
