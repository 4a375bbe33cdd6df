"""The settings and queries of the `cloudwatch` source."""

import contextlib
import math
import re

from attrs import frozen

from autoscaler.clouds.aws.settings import CREDENTIAL_KEYS, AwsAgent, aws_agent
from autoscaler.decide import settings
from autoscaler.decide.policy import Check
from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.sdk import Config
from autoscaler.sources.common_keys import (
    BATCH_KEY,
    LOAD_KEYS,
    Rate,
    batches_queries,
    check_length,
    max_connections,
    rate,
)
from autoscaler.text.duration import format_duration

_LONGEST_EXPRESSION = 2048
# Each takes a thread.
_MAX_CONNECTIONS = 256
# What follows the search term: its statistic, if any, and its period.
_SEARCH_PERIOD = re.compile(
    r"""SEARCH\s*+\(\s*+ (?: (?:'(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+") \s*+,\s*+ ){1,2}
    ([0-9]{1,7}) \s*+\)""",
    re.VERBOSE | re.IGNORECASE,
)


@frozen(kw_only=True)
class Settings:
    aws: AwsAgent
    period: int
    rate: Rate
    max_connections: int
    batches_queries: bool


def parse(config: Config) -> Settings:
    period = _period(config)
    aws = aws_agent({key: config[key] for key in CREDENTIAL_KEYS if key in config})
    most = max_connections(config, _MAX_CONNECTIONS)
    return Settings(
        aws=aws,
        period=period,
        rate=rate(config),
        max_connections=most,
        batches_queries=batches_queries(config),
    )


def _period(config: Config) -> int:
    period = settings.duration(config, "period", 60)
    if period not in (1, 5, 10, 20, 30) and (period <= 0 or period % 60):
        raise BadSetting("period", "must be 1s, 5s, 10s, 20s, 30s or a whole number of minutes")
    return int(period)


def period_of(query: str, configured: int) -> int:
    """A SEARCH's own period beats that of the request."""
    return max(map(int, _SEARCH_PERIOD.findall(query)), default=0) or configured


def _check_text(text: str) -> None:
    check_length(text)
    if len(text) > _LONGEST_EXPRESSION:
        raise BadSetting("query", f"is longer than CloudWatch's {_LONGEST_EXPRESSION} characters")
    if re.search(r"lambda\s*\(", text, re.I):
        raise BadSetting("query", "cannot use LAMBDA(), which would let a policy run a function")


def _too_few_points(check: Check, config: Config, wanted: int) -> str | None:
    configured = 60
    with contextlib.suppress(BadSetting):  # It is reported with the source.
        configured = _period(config)
    period = period_of(check.query or "", configured)
    if wanted <= (points := math.ceil(check.window / period)):
        return None
    fix = f"lower it, or make query_window {format_duration(wanted * period)}"
    return f"CloudWatch gives {points} for this query_window, so it never fires; {fix}"


DRIVER = SourceDriver(
    name="cloudwatch",
    module="autoscaler.sources.cloudwatch.source",
    keys=(*CREDENTIAL_KEYS, "period", *LOAD_KEYS, BATCH_KEY),
    check_config=parse,
    check_text=_check_text,
    needs_window=True,
    too_few_points=_too_few_points,
    lint_keys=("period",),
)
