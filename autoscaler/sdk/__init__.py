"""The public Python API: the values and Protocols that plugins are written against.

Times are Unix seconds. Construct values with keywords: later releases may add fields with defaults.
"""

from autoscaler.sdk._errors import PluginError, Refused
from autoscaler.sdk._plugins import ConfirmingTarget, Source, Strategy, Target
from autoscaler.sdk._values import (
    Action,
    Config,
    Direction,
    Event,
    Point,
    Proposal,
    Query,
    Series,
    Skipped,
    Status,
    StrategyInput,
)

__all__ = [
    "Action",
    "Config",
    "ConfirmingTarget",
    "Direction",
    "Event",
    "PluginError",
    "Point",
    "Proposal",
    "Query",
    "Refused",
    "Series",
    "Skipped",
    "Source",
    "Status",
    "Strategy",
    "StrategyInput",
    "Target",
]
