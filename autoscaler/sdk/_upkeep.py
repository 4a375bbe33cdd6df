"""Internal, for now: what the built-in targets do beyond `status` and `scale`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from attrs import frozen

from autoscaler.sdk._values import Config

T = TypeVar("T")


@frozen(kw_only=True)
class ReconcileRequest:
    """The policy on whose behalf a target is tended."""

    policy_id: str
    config: Config
    min: int
    max: int
    wanted: int | None
    """The count that its latest evaluation asked for."""
    dry_run: bool
    """It may change nothing, which is also so for a shadow."""
    paused: Callable[[], bool]
    """Whether scale-in is known to be paused, so that what can be undone is undone."""
    paused_in_nomad: Callable[[], Awaitable[bool | None]]
    """The same, read just before each termination. None if that has to wait, because the pause
    or the policy's version cannot be confirmed."""


@frozen(kw_only=True)
class Drain:
    node: str
    node_id: str
    instance: str
    stage: str
    """draining, drained or terminating."""
    deadline: float | None
    """The Unix time after which its work is no longer waited for."""
    waiting_for: str = ""


@frozen(kw_only=True)
class JobDemand:
    job: str
    running: int
    blocked: int
    nodes: float
    left_out: str


@frozen(kw_only=True)
class NodeFate:
    node: str
    node_id: str
    goes: bool
    reason: str


@frozen(kw_only=True)
class PlanSummary:
    """What a node group's work needs, which nodes would go, and what keeps the others."""

    needed: int | None
    jobs: Sequence[JobDemand]
    nodes: Sequence[NodeFate]


class ReconcileContext(Protocol):
    """What the agent lends to a target that it tends."""

    async def read(self, call: Callable[[], Awaitable[T]], /) -> T | None:
        """Run `call` under a deadline. A failure is reported, and gives None."""

    async def write(self, target: str, call: Callable[[], Awaitable[object]], /) -> None:
        """The same, while holding the target. A reload does not cancel it."""

    def warn(self, message: str, cause: str, /) -> None:
        """Keep a warning standing, or with an empty cause, end it."""

    def gauge(self, name: str, value: float, /) -> None: ...

    def show(self, drains: Sequence[Drain], /) -> None: ...

    def show_plan(self, node_plan: PlanSummary | None, /) -> None: ...


@runtime_checkable
class Reconciler(Protocol):
    async def reconcile(self, request: ReconcileRequest, context: ReconcileContext, /) -> None:
        """Take the steps that are due. It is called every few seconds, and may be cancelled."""


@runtime_checkable
class Preflight(Protocol):
    async def obstacle(self, config: Config, /) -> str:
        """Why a write would be skipped now, if it can be seen without trying one."""
