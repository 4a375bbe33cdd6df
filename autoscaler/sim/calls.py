"""What the world sees of the agent, and the hooks by which checkers watch it."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from attrs import define, frozen

from autoscaler.sim.nomad.jobs import SimAllocation, SimJob
from autoscaler.sim.nomad.nodes import SimNode
from autoscaler.sim.pool import CloudInstance, LivePool, Why
from autoscaler.sim.resizes import Resizing
from autoscaler.sim.scenario.model import SizeKey
from autoscaler.sim.task_use import LiveUse
from autoscaler.sim.wire import Request

WRITES = ("scale", "register", "deployment", "drain", "resize", "terminate")


@define(eq=False)
class Call:
    """A request, one query of a batch, or a call of a plugin that a fault has taken over."""

    kind: str
    """Of Nomad: list, search, events, policy, status, job, allocations, stats, scale, deployment,
    register, kills, record, nodes, drain, lock or pauses. Of the cloud: describe, resize or
    terminate. Else query or strategy."""
    started: float
    service: str | None = None
    request: Request | None = None
    query: str = ""
    """As its author wrote it."""
    place: int | None = None
    """Among the queries of a batch, from 0. None if it has the request to itself."""
    status: int | None = None
    """None unless the agent got a whole reply."""
    has_data: bool = False
    is_partial: bool = False
    """The reply warns that data is missing, and does not say which query's."""
    size: SizeKey | None = None
    """That which a write of a whole job changes."""
    samples: tuple[float, float] | None = None
    """For a task's use, the Unix times of the first and the last sound sample in the answer."""
    abandoned: bool = False
    """Whether the agent hung up on it."""


@frozen(kw_only=True)
class Scaling:
    """A scale request of the agent's that Nomad applied, or an action that it logged on a pool."""

    time: float
    service: str
    before: int
    count: int
    reason: str
    dry_run: bool
    after_release: bool = False
    """A release, and no scale call, had set the count that it changes."""


class Watcher:
    """The hooks by which checkers and reports follow a run. Each does nothing by default."""

    def began(self, call: Call) -> None: ...

    def ended(self, call: Call) -> None:
        """It was answered, it failed, or the agent hung up."""

    def scaled(self, scaling: Scaling) -> None: ...

    def scaling(self, job: SimJob) -> None:
        """A scale call of the agent's is about to make a new version of the job."""

    def registering(self, job: SimJob, request: Request) -> None:
        """The agent is about to register the job again."""

    def resizing(self, resizing: Resizing) -> None:
        """For each size that such a write is about to change."""

    def advised(self, use: LiveUse, size: int, why_not: str) -> None:
        """The agent wants this size. `why_not` is empty unless it will only advise it."""

    def measured(self, use: LiveUse, wanted: float | None) -> None:
        """What the task's busiest allocation would use if it had no limit, if any runs."""

    def out_of_memory(self, use: LiveUse, limit: int) -> None:
        """One instance of the task is about to be killed, for wanting more than that."""

    def job_changed(self, use: LiveUse) -> None:
        """The task may reserve another size now."""

    def failing(self, job: SimJob) -> None:
        """The agent is about to fail the job's deployment."""

    def changing(self, pool: LivePool, node: SimNode, action: str, request: Request) -> None:
        """A write of the agent's to a node is about to be applied."""

    def terminating(self, pool: LivePool, instance: CloudInstance | None, asked: float) -> None:
        """An instance is about to go, because of a call that the agent made at `asked`."""

    def ending_another(
        self, pool: LivePool, instance: CloudInstance, why: Why, asked: float
    ) -> None:
        """The cloud is about to end an instance that no call has named."""

    def evicted(self, pool: LivePool, node: SimNode, allocation: SimAllocation) -> None:
        """Someone's drain has stopped it, and Nomad has looked for another place."""

    def killed(self, pool: LivePool) -> None:
        """A batch allocation was stopped before its end."""

    def restarted(self, agent: int) -> None:
        """It is about to start, and remembers nothing."""

    def logged(self, line: str) -> None: ...

    def sweep(self) -> None:
        """Called every few seconds, and at the end."""


class Watchers:
    """Has each hook of a `Watcher`, and passes its calls on to the watchers that it was given."""

    def __init__(self) -> None:
        # Only the hooks that a watcher has written, since some are called for every request.
        self._hooks: dict[str, list[Callable[..., None]]] = defaultdict(list)

    def replace(self, watchers: Sequence[Watcher]) -> None:
        for name in (each for each in vars(Watcher) if not each.startswith("_")):
            own = (w for w in watchers if getattr(type(w), name) is not getattr(Watcher, name))
            self._hooks[name][:] = (getattr(each, name) for each in own)

    def __getattr__(self, name: str) -> Callable[..., None]:
        def tell(*arguments: object) -> None:
            for hook in self._hooks[name]:
                hook(*arguments)

        setattr(self, name, tell)
        return tell
