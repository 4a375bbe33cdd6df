"""The settings of the `datadog` source."""

import re
from collections.abc import Mapping

from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.sdk import Config
from autoscaler.sources.common_keys import (
    BATCH_KEY,
    TLS_KEYS,
    Server,
    batches_queries,
    check_length,
    credential,
    server,
)

_KEYS = ("dd_api_key", "dd_app_key", "site", "endpoint", "dd_api_rate_per_sec", "rate_burst")


def parse(config: Config, env: Mapping[str, str] | None = None) -> Server:
    batches_queries(config)
    site = config.get("site", "").strip() or "datadoghq.com"
    if not re.fullmatch(r"([A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,63}", site):
        raise BadSetting("site", "must be a domain such as datadoghq.eu; a URL goes in endpoint")
    headers = {
        "DD-API-KEY": credential(config, "dd_api_key", env, "DD_API_KEY"),
        "DD-APPLICATION-KEY": credential(config, "dd_app_key", env, "DD_APP_KEY"),
    }
    return server(
        {**config, "endpoint": config.get("endpoint") or f"https://api.{site}"},
        "endpoint",
        headers,
        secrets=tuple(headers.values()),
        rate_key="dd_api_rate_per_sec",
    )


DRIVER = SourceDriver(
    name="datadog",
    module="autoscaler.sources.datadog.source",
    keys=(*_KEYS, "max_connections", *TLS_KEYS, BATCH_KEY),
    check_config=parse,
    check_text=check_length,
    needs_window=True,
)
