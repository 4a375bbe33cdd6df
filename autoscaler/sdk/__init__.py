"""The public Python API: the values and Protocols that plugins are written against.

Times are Unix seconds. Construct values with keywords: later releases may add fields with defaults.

Imports nothing else of ours.
"""

from autoscaler.sdk._errors import Busy, NotReady, PluginError, Refused
from autoscaler.sdk._groups import Cloud, Group, Instance, Stage
from autoscaler.sdk._plugins import (
    ConfirmingTarget,
    Source,
    Strategy,
    SyncSource,
    SyncStrategy,
    SyncTarget,
    Target,
)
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
    "Busy",
    "Cloud",
    "Config",
    "ConfirmingTarget",
    "Direction",
    "Event",
    "Group",
    "Instance",
    "NotReady",
    "PluginError",
    "Point",
    "Proposal",
    "Query",
    "Refused",
    "Series",
    "Skipped",
    "Source",
    "Stage",
    "Status",
    "Strategy",
    "StrategyInput",
    "SyncSource",
    "SyncStrategy",
    "SyncTarget",
    "Target",
]
