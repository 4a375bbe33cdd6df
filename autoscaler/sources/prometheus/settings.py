"""The settings of the `prometheus` source."""

from autoscaler.decide.policy import Check
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.sdk import Config
from autoscaler.sources.common_keys import (
    BATCH_KEY,
    LOGIN_KEYS,
    Server,
    batches_queries,
    own_headers,
    server,
)

_CONNECTION_KEYS = ("ca_cert", "skip_verify", "max_connections")


def parse(config: Config) -> Server:
    """It has no rate limit and no client certificate, so those keys are left out."""
    batches_queries(config)
    known = {key: config[key] for key in ("address", *_CONNECTION_KEYS) if key in config}
    return server(known, "address", own_headers(config))


def _too_few_points(check: Check, config: Config, wanted: int) -> str | None:
    if wanted > check.window + 1:
        return "query_window has fewer seconds, so it never fires"
    return None


def _doubt_about(query: str) -> str | None:
    # Imported here so that a command loads the parser only if there is PromQL.
    from autoscaler.sources.prometheus.syntax import doubt_about

    return doubt_about(query)


DRIVER = SourceDriver(
    name="prometheus",
    module="autoscaler.sources.prometheus.source",
    keys=(*LOGIN_KEYS, *_CONNECTION_KEYS, BATCH_KEY),
    check_config=parse,
    doubt_about=_doubt_about,
    honours_step=True,
    too_few_points=_too_few_points,
)
