"""The settings and queries of the `cloudwatch` source."""

import re

from attrs import frozen

from autoscaler.config import clouds
from autoscaler.config.connections import max_connections
from autoscaler.config.source_common import LOAD_KEYS, Rate, rate
from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import Config
from autoscaler.text.duration import parse_duration

_AWS_KEYS = tuple(key for key in clouds.AGENT_KEYS["aws-asg"] if key.startswith("aws_"))
KEYS = (*_AWS_KEYS, "period", *LOAD_KEYS)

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
    aws: clouds.AwsAgent
    period: int
    rate: Rate
    max_connections: int


def parse(config: Config) -> Settings:
    period = read_period(config)
    aws = clouds.aws_agent({key: config[key] for key in _AWS_KEYS if key in config})
    most = max_connections(config, _MAX_CONNECTIONS)
    return Settings(aws=aws, period=period, rate=rate(config), max_connections=most)


def read_period(config: Config) -> int:
    try:
        period = parse_duration(config.get("period") or "1m")
    except ValueError as error:
        raise BadSetting("period", str(error)) from None
    if period not in (1, 5, 10, 20, 30) and (period <= 0 or period % 60):
        raise BadSetting("period", "must be 1s, 5s, 10s, 20s, 30s or a whole number of minutes")
    return int(period)


def period_of(query: str, configured: int) -> int:
    """A SEARCH's own period beats that of the request."""
    return max(map(int, _SEARCH_PERIOD.findall(query)), default=0) or configured


def check_query(text: str) -> None:
    if len(text) > _LONGEST_EXPRESSION:
        raise BadSetting("query", f"is longer than CloudWatch's {_LONGEST_EXPRESSION} characters")
    if re.search(r"lambda\s*\(", text, re.I):
        raise BadSetting("query", "cannot use LAMBDA(), which would let a policy run a function")
