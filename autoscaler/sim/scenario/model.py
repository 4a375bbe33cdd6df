"""A valid scenario. Times are seconds from its start."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from attrs import Factory, field, frozen

from autoscaler.config.agent import AgentConfig
from autoscaler.config.document import Body
from autoscaler.config.node_groups import has_a_node_filter
from autoscaler.config.policy import PolicyDraft, group_key, task_key
from autoscaler.decide.policy import Policy
from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sdk import Config
from autoscaler.sim.load import Load
from autoscaler.sim.nomad.feasibility import CsiVolume
from autoscaler.sim.nomad.jobs import GroupKey, Json
from autoscaler.sim.nomad.nodes import Machine

RUN = "/run-"
"""In the ID of a job that is submitted again, between the work's name and a number."""
MEASURES = ("load", "load_per_instance", "utilization", "needed", "running", "constant")
RESOURCES = {"cpu": Resource.CPU, "memory": Resource.MEMORY}
"""By the name that a scenario has for each."""

SizeKey: TypeAlias = tuple[TaskKey, Resource]


@frozen(kw_only=True)
class MetricSpec:
    """A `metric` block: what a query measures, and how late and how often it is sampled."""

    measures: str
    scale: float = 1.0
    max: float = math.inf
    delay: float = 0.0
    interval: float = 15.0
    queries: tuple[str, ...] = ()
    """What a metric source answers with it."""
    stats: tuple[tuple[str, str], ...] = ()
    """The (operation, metric) pairs for which allocations' stats answer with it."""

    def taken(self, time: float) -> float:
        """When the last sample that has arrived by then was taken."""
        return (time - self.delay) // self.interval * self.interval


@frozen(kw_only=True)
class CloudState:
    """A node group's limits and faults in the cloud, which a `cloud` event changes."""

    min: int = 0
    max: int | None = None
    quota: int | None = None
    never_join: int = 0
    """So many of the next instances boot and never reach Nomad."""
    termination_suspended: bool = False
    refreshing: bool = False
    dies_after: float = 0.0
    """The nodes of instances that are launched now die so long after joining. 0 is never."""
    out_of_capacity: bool = False
    template: str = ""
    """Instances that were launched under another value are outdated."""


@frozen(kw_only=True)
class Override:
    """How one numbered instance differs from the rest of its pool."""

    machine: Machine
    """With a zone only if the scenario gives it one."""
    protected: bool = False


@frozen(kw_only=True)
class PoolSpec:
    """A `pool` block: a node group's machines, and how its cloud behaves."""

    machine: Machine
    cloud: CloudState
    has_load: bool
    """Otherwise what it needs follows from the work."""
    on_premises: bool
    zones: Sequence[str] = ()
    rebalances: bool = False
    oldest_first: bool = False
    protects_instances: bool = False
    """A lower size ends none of its instances."""
    price: float | None = None
    """Of one machine for an hour."""
    overrides: Mapping[int, Override] = Factory(dict)


@frozen(kw_only=True)
class Task:
    """One row of a task trace: a job with one allocation."""

    at: float
    lasts: float
    """From when it is first placed."""
    type: str
    cpu: int
    memory: int


@frozen(kw_only=True)
class WorkSpec:
    """A `work` block: a job that runs on the node groups, and that no policy scales."""

    job: Json
    at: float = 0.0
    lasts: float
    shutdown: float
    ghosts: int
    every: float = math.inf
    until: float = math.inf
    """A batch job is submitted again at that interval, until then."""
    csi_volumes: Mapping[str, CsiVolume] = Factory(dict)
    tasks: Sequence[Task] = ()
    """With a trace, `job` is only the pattern for these, which are its runs from 1 upwards."""

    @property
    def key(self) -> GroupKey:
        return self.job["Namespace"], self.job["ID"], "work"


@frozen(kw_only=True)
class StartupCpu:
    """The CPU that a task's stats show for a while after it starts, whatever the load."""

    lasts: float
    cpu: float


@frozen(kw_only=True)
class UseSpec:
    """What each instance of a task uses of one resource, in MHz or MB."""

    shape: Load
    per_load: float = 0.0
    """More for each unit of the service's load that falls to the instance."""
    startup_adds: float = 0.0
    startup_lasts: float = 0.0


@frozen(kw_only=True)
class TaskSpec:
    """A `task` block of a service."""

    name: str
    history: float
    """How long before the run's start the metric source began to record it."""
    uses: Mapping[Resource, UseSpec]


@frozen(kw_only=True)
class Service:
    """What a policy scales: a task group, or a node group."""

    name: str
    key: GroupKey
    capacity: float
    startup: float
    load: Load
    count: int = 0
    """At the start."""
    shutdown: float | None = None
    warmup: StartupCpu | None = None
    room: float = math.inf
    """How many of its allocations can be placed at first."""
    metrics: Sequence[MetricSpec] = ()
    pool: PoolSpec | None = None
    tasks: Sequence[TaskSpec] = ()
    has_load: bool = True
    """Without one it is only there for its tasks, and its count gets no score."""

    @property
    def sizes(self) -> list[SizeKey]:
        return [(TaskKey(*self.key, task.name), each) for task in self.tasks for each in task.uses]


@frozen(kw_only=True)
class Setup:
    """The agent's config, policy files and jobs at one moment."""

    config: AgentConfig
    policy_files: Mapping[str, Body]
    jobs: Mapping[tuple[str, str], Json]
    """As Nomad's API takes them."""
    policies: Sequence[Policy]
    """All that the agent should run to set counts, from both sources."""
    sizing: Sequence[Policy] = ()
    """Those that size tasks."""
    drafts: Mapping[str, PolicyDraft] = field(eq=False)
    """What was written for each, by its ID."""

    @functools.cached_property
    def by_target(self) -> Mapping[GroupKey, Sequence[Policy]]:
        found: dict[GroupKey, list[Policy]] = {}
        for policy in self.policies:
            found.setdefault(target_of(policy), []).append(policy)
        return found

    @functools.cached_property
    def by_size(self) -> Mapping[SizeKey, Sequence[Policy]]:
        found: dict[SizeKey, list[Policy]] = {}
        for policy in self.sizing:
            found.setdefault(size_of(policy), []).append(policy)
        return found


@frozen(kw_only=True)
class Fault:
    """A `fault` block: which calls go wrong, how, and when."""

    kind: str
    on: str
    at: float
    until: float
    service: str | None = None
    copies: frozenset[str] = frozenset()
    """The names of that service's copies, which it strikes too."""
    plugin: str | None = None
    rate: float = 1.0
    delay: float = 0.0
    status: int = 500
    agent: int | None = None

    def covers(self, service: str | None) -> bool:
        return self.service in (None, service) or service in self.copies

    @property
    def on_locks(self) -> bool:
        return not self.in_plugin and self.on in ("all", "nomad", "lock") and not self.service

    @property
    def in_plugin(self) -> bool:
        return self.kind.startswith("plugin-")

    @property
    def delays(self) -> bool:
        return self.kind in ("hang", "stall", "latency", "plugin-hangs")


@frozen(kw_only=True)
class Event:
    """An `event` block."""

    at: float


@frozen(kw_only=True)
class JobEvent(Event):
    """An event that happens to one service's job."""

    service: str


@frozen(kw_only=True)
class Reload(Event):
    """An event: a SIGHUP, perhaps after an edit of the files."""

    setup: Setup
    broken: str | None = None
    """What is unreadable for this one reload: the "config" or the "policies" files."""
    times: int = 1
    every: float = 1.0


@frozen(kw_only=True)
class Deploy(Event):
    """An event: jobs are submitted to Nomad."""

    setup: Setup
    jobs: Sequence[Json]
    lasts: float = 0.0
    preserve_counts: bool = False
    preserve_resources: bool = False


@frozen(kw_only=True)
class DeploymentCommand(JobEvent):
    """An event: `nomad deployment <do>`, or `nomad job revert` to the last stable release."""

    do: str


@frozen(kw_only=True)
class TaskCrash(JobEvent):
    """An event: the main tasks of `count` allocations exit with an error, once."""

    count: int


@frozen(kw_only=True)
class RoomChange(JobEvent):
    """An event: from now on, only `room` of a service's allocations can be placed."""

    room: float


@frozen(kw_only=True)
class ScaleByHand(JobEvent):
    """An event: someone runs `nomad job scale`."""

    count: int


@frozen(kw_only=True)
class PauseOrder(JobEvent):
    """An event: someone pauses every policy of a service, its tasks' included."""

    until: float


@frozen(kw_only=True)
class Restart(Event):
    """An event: an agent stops or crashes, and starts again after `down` seconds."""

    down: float
    crash: bool
    agent: int = 1
    shards: int | None = None


@frozen(kw_only=True)
class IndexReset(Event):
    """An event: Nomad's indexes go back, as after a restore from a snapshot."""


@frozen(kw_only=True)
class CloudChange(Event):
    """An event: a node group's `CloudState` changes."""

    pool: str
    values: Mapping[str, Any]


@frozen(kw_only=True)
class NodeChange(Event):
    """An event: someone drains, disables, enables or protects a node, or it fails."""

    pool: str
    do: str
    node: int | None
    deadline: float
    by: str


@frozen
class ExpectedRange:
    """The range that one measure of an `expect` block must keep to."""

    measure: str
    least: float
    most: float
    text: str


@frozen(kw_only=True)
class Expectation:
    """An `expect` block: what must hold for a service over a span of time."""

    name: str
    service: str
    start: float
    end: float
    wanted: Sequence[ExpectedRange]
    logged: str | None = None
    task: str = ""
    """That which the measures of sizes are about."""


@frozen(kw_only=True)
class Scenario:
    """A valid scenario. Its times, and those of its parts, are seconds from its start."""

    name: str
    start: float
    """Unix time."""
    duration: float
    setup: Setup
    services: Mapping[str, Service]
    faults: Sequence[Fault] = ()
    events: Sequence[Event] = ()
    expectations: Sequence[Expectation] = ()
    work: Sequence[WorkSpec] = ()
    agents: int = 1

    @property
    def has_pools(self) -> bool:
        return any(service.pool for service in self.services.values())

    @property
    def setups(self) -> list[Setup]:
        """The first, and then that of each reload and deploy."""
        return [self.setup, *(e.setup for e in self.events if isinstance(e, Reload | Deploy))]

    @functools.cached_property
    def every_policy(self) -> Sequence[Policy]:
        """Each version that the run will see."""
        found = (each for setup in self.setups for each in (*setup.policies, *setup.sizing))
        return [*{id(each): each for each in found}.values()]

    @functools.cached_property
    def has_sizing(self) -> bool:
        return any(setup.sizing for setup in self.setups)


_NAME_KEYS = [cloud.group_keys[0] for cloud in BUILT_IN.clouds.values()]


def group_named_in(target: Config) -> str | None:
    names = filter(None, map(target.get, _NAME_KEYS))
    return next(names, None) if has_a_node_filter(target) else None


def pool_key(group: str) -> GroupKey:
    """No namespace is empty, so this is no task group's."""
    return "", "cloud group", group


def key_of(target: Config) -> GroupKey:
    return pool_key(group) if (group := group_named_in(target)) else group_key(target)


def target_of(policy: Policy) -> GroupKey:
    return key_of(policy.target_config)


def size_of(policy: Policy) -> SizeKey:
    assert policy.resource is not None
    return task_key(policy.target_config), policy.resource


def resource_name(resource: Resource) -> str:
    return next(name for name, each in RESOURCES.items() if each is resource)
