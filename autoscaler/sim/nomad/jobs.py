"""What the simulated Nomad stores of jobs: versions, groups, allocations and deployments."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import Factory, define, frozen

from autoscaler.sim.nomad.needs import Needs, SimSize

Json: TypeAlias = dict[str, Any]
GroupKey: TypeAlias = tuple[str, str, str]
"""Namespace, job and group."""

_TRACKED_EVENTS = 20
_TRACKED_VERSIONS = 6
# Nomad lists every stopped allocation until it collects them. A few show as much.
_TRACKED_STOPS = 3
_TRACKED_KILLED = 16
# Nomad keeps a task's last ten events, and each kill makes three.
TRACKED_KILLS = 3


@frozen(kw_only=True)
class UpdateStrategy:
    """A group's `update` block."""

    max_parallel: int
    canary: int
    auto_promote: bool
    auto_revert: bool
    min_healthy_time: float
    progress_deadline: float
    """0 fails the deployment at its first unhealthy allocation."""

    @classmethod
    def of(cls, job: Json, group: Json) -> "UpdateStrategy":
        update = (job.get("Update") or {}) | (group.get("Update") or {})
        return cls(
            max_parallel=update.get("MaxParallel", 1),
            canary=update.get("Canary", 0),
            auto_promote=update.get("AutoPromote", False),
            auto_revert=update.get("AutoRevert", False),
            min_healthy_time=update.get("MinHealthyTime", 10e9) / 1e9,
            progress_deadline=update.get("ProgressDeadline", 600e9) / 1e9,
        )


@define(eq=False, kw_only=True)
class SimJobVersion:
    """One version of a job."""

    number: int
    index: int
    spec: Json
    """The whole job as it was registered, with its counts."""
    submit_time: int
    """Unix nanoseconds."""
    stable: bool
    scale_meta: Json | None = None
    """For the checkers: the Meta of the scale call that made it, which Nomad does not record."""


@define(eq=False, kw_only=True)
class DeploymentState:
    """How far a deployment has got with one group."""

    update: UpdateStrategy
    desired_total: int
    desired_canaries: int
    promoted: bool = False
    placed: int = 0
    healthy: int = 0
    unhealthy: int = 0
    progress_by: float = math.inf
    """On trio's clock. There is no deadline until something has been placed."""
    deadline_armed: bool = False

    @property
    def awaits_promotion(self) -> bool:
        return self.desired_canaries > 0 and not self.promoted


@define(eq=False, kw_only=True)
class SimDeployment:
    """The rollout of one version."""

    id: str
    version: SimJobVersion
    groups: dict[str, DeploymentState]
    status: str = "running"
    description: str = "Deployment is running"
    not_before: float = 0.0
    """A scenario can make it last longer than its allocations need."""

    @property
    def active(self) -> bool:
        return self.status in ("running", "paused")


@define(eq=False, kw_only=True)
class SimAllocation:
    """One instance of a group."""

    id: str
    group: "SimTaskGroup"
    type: str
    index: int
    version: SimJobVersion
    spec: Json
    """Its group, as that version has it."""
    status: str = "pending"
    """Its ClientStatus."""
    stopping: bool = False
    """Whether its DesiredStatus is "stop"."""
    serving: bool = False
    """Whether its main task runs. A sidecar can keep the allocation running without it."""
    first_started: float | None = None
    started: float | None = None
    """When its main task last did. Both are Unix times."""
    restarts: int = 0
    reschedules: int = 0
    """How many failed allocations came before it."""
    followup: Json | None = None
    """The evaluation that will replace it, once it has failed."""
    due: bool = False
    """Whether it is to be replaced now."""
    next_id: str = ""
    deployment: SimDeployment | None = None
    healthy: bool | None = None
    canary: bool = False
    kills: Sequence[tuple[str, float]] = ()
    """The latest for want of memory: which task, and the Unix time."""
    # The rest applies only where there are nodes.
    node_id: str = ""
    size: SimSize = Factory(SimSize)
    ports: frozenset[int] = frozenset()
    devices: Mapping[str, Sequence[str]] = Factory(dict)
    """Their IDs, by model."""
    evaluation: str = ""
    number: int = 0
    """The index in its name."""
    created: float = 0.0
    """Unix time."""
    modify_index: int = 0

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")

    @property
    def live(self) -> bool:
        """What Nomad calls not terminal."""
        return not self.stopping and self.status in ("pending", "running")

    @property
    def outdated(self) -> bool:
        """Whether it runs other tasks than its group now has, so that only a new one will do."""
        return self.spec is not self.group.spec and not same_tasks(self.spec, self.group.spec)


@define(eq=False)
class SimTaskGroup:
    """A task group of a job's newest version."""

    key: GroupKey
    spec: Json
    count: int = 0
    queued: int = 0
    serving: int = 0
    """How many allocations do its work."""
    policy: Json | None = None
    allocations: list[SimAllocation] = Factory(list)
    """One for each of `count`. One that failed, finished or was evicted keeps its place."""
    canaries: list[SimAllocation] = Factory(list)
    stopping: dict[SimAllocation, None] = Factory(dict)
    stopped: deque[SimAllocation] = Factory(lambda: deque(maxlen=_TRACKED_STOPS))
    events: deque[Json] = Factory(lambda: deque(maxlen=_TRACKED_EVENTS))
    killed: deque[SimAllocation] = Factory(lambda: deque(maxlen=_TRACKED_KILLED))
    """Those with kills, which are listed for longer than other stopped ones."""
    _needs: tuple[SimJobVersion, Needs] | None = None

    @property
    def name(self) -> str:
        return self.key[2]

    def needs(self, job: "SimJob") -> Needs:
        if self._needs is None or self._needs[0] is not job.newest:
            self._needs = job.newest, Needs.of(job.spec, self.spec)
        return self._needs[1]

    def listed(self) -> Iterator[SimAllocation]:
        every = (*self.allocations, *self.canaries, *self.stopping, *self.stopped, *self.killed)
        return iter(dict.fromkeys(every))


@define(eq=False)
class SimJob:
    """A job, with the versions that Nomad keeps of it."""

    namespace: str
    id: str
    create_index: int
    groups: dict[str, SimTaskGroup] = Factory(dict)
    versions: list[SimJobVersion] = Factory(list)
    """Newest first."""
    status: str = "pending"
    deployment: SimDeployment | None = None
    """The latest."""
    deployments: deque[SimDeployment] = Factory(lambda: deque(maxlen=2 * _TRACKED_VERSIONS))
    """Newest first."""
    sources: dict[int, Json] = Factory(dict)
    """What was submitted, by version. Not every version has one."""
    blocked: Json | None = None
    """Its blocked evaluation."""
    modify_index: int = 0
    """It moves with a new version, with Stable and with Status."""
    index: int = 0
    """Its summary's, which allocations move too."""
    replies: dict[str, bytes] = Factory(dict)
    """By route. Encoded once for each change, since the agent asks on every tick."""

    @property
    def newest(self) -> SimJobVersion:
        return self.versions[0]

    @property
    def spec(self) -> Json:
        return self.versions[0].spec

    @property
    def source(self) -> Json | None:
        return self.sources.get(self.versions[0].number)

    @property
    def type(self) -> str:
        return str(self.versions[0].spec["Type"])

    @property
    def stopped(self) -> bool:
        return bool(self.versions[0].spec["Stop"])

    @property
    def is_parent(self) -> bool:
        """Such a job runs nothing itself."""
        spec = self.spec
        dispatches = spec.get("ParameterizedJob") is not None and not spec.get("Dispatched")
        return dispatches or spec.get("Periodic") is not None

    @property
    def deploying(self) -> bool:
        return self.deployment is not None and self.deployment.active

    @property
    def runs_an_earlier_release(self) -> bool:
        return any(a.live and a.outdated for g in self.groups.values() for a in g.allocations)

    @property
    def unfinished_deployment(self) -> SimDeployment | None:
        """The newest version's, unless it succeeded."""
        latest = self.deployment
        current = latest is not None and latest.version is self.versions[0]
        return latest if latest and current and latest.status != "successful" else None

    def keep(self, version: SimJobVersion, source: Json | None) -> None:
        self.versions.insert(0, version)
        if source:
            self.sources[version.number] = source
        if len(self.sources) > _TRACKED_VERSIONS:
            del self.sources[min(self.sources)]
        if len(self.versions) > _TRACKED_VERSIONS:
            # The newest stable version outlives the others, so that auto_revert has its target.
            spared = next((each for each in self.versions if each.stable), None)
            del self.versions[-2 if spared is self.versions[-1] else -1]


def main_task(group: Json) -> Json:
    """The one that does the work, and that a crash strikes: the first with no lifecycle."""
    tasks: list[Json] = group["Tasks"]
    return next((task for task in tasks if not task.get("Lifecycle")), tasks[0])


def task_named(group: Json, name: str) -> Json | None:
    return next((task for task in group["Tasks"] if task_name(task) == name), None)


def same_tasks(one: Json, other: Json) -> bool:
    """Of two groups. A change to a task's scaling blocks replaces no allocation."""

    def running(group: Json) -> list[Json]:
        return [task | {"ScalingPolicies": None} for task in group["Tasks"]]

    return one["Tasks"] == other["Tasks"] or running(one) == running(other)


def runs_beside_main(task: Json) -> bool:
    """Unlike a task that runs to its end before or after the others."""
    lifecycle = task.get("Lifecycle")
    return not lifecycle or bool(lifecycle.get("Sidecar"))


def task_name(task: Json) -> str:
    return str(task.get("Name") or "task")
