"""A valid scenario. Times are seconds from its start."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from attrs import frozen

from autoscaler.config.agent import AgentConfig
from autoscaler.config.document import Body
from autoscaler.config.policy import group_key
from autoscaler.decide.policy import Policy
from autoscaler.sim.load import Load
from autoscaler.sim.nomad.state import GroupKey, Json

MEASURES = ("load", "load_per_instance", "utilization", "needed", "running", "constant")


@frozen(kw_only=True)
class Metric:
    measures: str
    scale: float = 1.0
    max: float = math.inf
    delay: float = 0.0
    interval: float = 15.0
    queries: tuple[str, ...] = ()
    """What a metric source answers with it."""
    stats: tuple[tuple[str, str], ...] = ()
    """The (operation, metric) pairs for which allocations' stats answer with it."""


@frozen(kw_only=True)
class Service:
    name: str
    key: GroupKey
    capacity: float
    startup: float
    load: Load
    count: int = 0
    """At the start."""
    metrics: Sequence[Metric] = ()


@frozen(kw_only=True)
class Setup:
    """What the operator has written, at one moment."""

    config: AgentConfig
    policy_files: Mapping[str, Body]
    jobs: Mapping[tuple[str, str], Json]
    """As Nomad's API takes them."""
    policies: Sequence[Policy]
    """All that the agent should run, from both sources."""


@frozen(kw_only=True)
class Fault:
    kind: str
    on: str
    at: float
    until: float
    service: str | None = None
    plugin: str | None = None
    rate: float = 1.0
    delay: float = 0.0
    status: int = 500

    @property
    def in_plugin(self) -> bool:
        return self.kind.startswith("plugin-")

    @property
    def delays(self) -> bool:
        return self.kind in ("hang", "latency", "plugin-hangs") or self.stops_configuring

    @property
    def stops_configuring(self) -> bool:
        return self.in_plugin and self.on in ("all", "configure") and not self.service


@frozen(kw_only=True)
class Reload:
    at: float
    setup: Setup
    broken: str | None = None
    """What is unreadable for this one reload: the "config" or the "policies" files."""
    times: int = 1
    every: float = 1.0


@frozen(kw_only=True)
class Deploy:
    at: float
    setup: Setup
    jobs: Sequence[Json]
    lasts: float = 0.0


@frozen(kw_only=True)
class ScaleByHand:
    at: float
    service: str
    count: int


@frozen(kw_only=True)
class Restart:
    at: float
    down: float
    crash: bool


@frozen(kw_only=True)
class IndexReset:
    at: float


Event: TypeAlias = Reload | Deploy | ScaleByHand | Restart | IndexReset


@frozen
class Wanted:
    measure: str
    least: float
    most: float
    text: str


@frozen(kw_only=True)
class Expectation:
    name: str
    service: str
    start: float
    end: float
    wanted: Sequence[Wanted]
    logged: str | None = None


@frozen(kw_only=True)
class Scenario:
    name: str
    start: float
    """Unix time."""
    duration: float
    setup: Setup
    services: Mapping[str, Service]
    faults: Sequence[Fault] = ()
    events: Sequence[Event] = ()
    expectations: Sequence[Expectation] = ()

    def every_policy(self) -> list[Policy]:
        later = (event.setup for event in self.events if isinstance(event, Reload | Deploy))
        return [policy for setup in (self.setup, *later) for policy in setup.policies]


def target_of(policy: Policy) -> GroupKey:
    return group_key(policy.target_config)
