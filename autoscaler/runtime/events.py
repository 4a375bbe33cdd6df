"""What happens in the agent, as values. Each is emitted once, and subscribers do the telling.

An event's `name` is public: the JSON log carries it as `@event`.
"""

import contextlib
import contextvars
import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar, Literal

from attrs import field, frozen

from autoscaler.config.problems import Problem
from autoscaler.decide.decision import Decision
from autoscaler.decide.pause import Order
from autoscaler.decide.policy import Policy
from autoscaler.sdk import Action
from autoscaler.tasks import bugs


@frozen(kw_only=True)
class AgentEvent:
    """Anything that a subscriber is given."""

    NAME: ClassVar[str]

    @property
    def name(self) -> str:
        return self.NAME


@frozen(kw_only=True)
class PolicyEvent(AgentEvent):
    """An event about one running policy."""

    policy: Policy
    target: str
    """The name of what it scales."""


@frozen(kw_only=True)
class PolicyStarted(PolicyEvent):
    """A policy, or a new version of one, has begun to run."""

    NAME = "policy.started"
    is_update: bool


@frozen(kw_only=True)
class PolicyStopped(PolicyEvent):
    """A policy is gone, and all that was kept of it can go."""

    NAME = "policy.stopped"


@frozen
class Subject:
    """The policy that an event is about, which need not run."""

    id: str
    name: str
    origin: str = ""
    dry_run: bool = False


@frozen(kw_only=True)
class AlertFired(AgentEvent):
    """A policy has needed a person for some time."""

    NAME = "alert.fired"
    subject: Subject
    alert: str
    message: str
    cause: str


@frozen(kw_only=True)
class AlertResolved(AgentEvent):
    """The cause of an alert has ended."""

    NAME = "alert.resolved"
    subject: Subject
    alert: str
    message: str
    """That of the alert."""
    is_last: bool
    """No other alert stands for the policy."""


@frozen(kw_only=True)
class Decided(PolicyEvent):
    """A tick has ended in a decision, to act or not."""

    NAME = "policy.decided"
    decision: Decision


@frozen(kw_only=True)
class Scaled(PolicyEvent):
    """The target took a count, or in a dry run would have been given it."""

    NAME = "scale.done"
    decision: Decision
    action: Action
    shadow: bool

    @property
    def message(self) -> str:
        pretence = "shadow" if self.shadow else "dry run"
        verb = f"{pretence}: would scale" if self.action.dry_run else "scaled"
        return f"{verb} {self.action.direction}"


@frozen(kw_only=True)
class ScaleBlocked(PolicyEvent):
    """A change is wanted, and something is in the way. It comes again on each attempt."""

    NAME = "scale.blocked"
    decision: Decision
    reason: str
    seconds: float
    is_repeat: bool


@frozen(kw_only=True)
class ScaleUnblocked(PolicyEvent):
    """Nothing is in the way now, or no change is wanted."""

    NAME = "scale.unblocked"


@frozen(kw_only=True)
class ScaleReadBack(PolicyEvent):
    """A status has shown what became of a scale call that got no answer."""

    NAME = "scale.read_back"
    landed: bool
    count: int


@frozen(kw_only=True)
class ScaledByOthers(PolicyEvent):
    """The count is not what the agent last saw or set."""

    NAME = "scale.observed"
    before: int | None
    count: int
    reason: str
    shadow: bool
    wanted: int | None = None
    """The count that a shadow would have set, if it can tell."""


@frozen(kw_only=True)
class ShadowUnfollowed(PolicyEvent):
    """A shadow has wanted a change for longer than another autoscaler could take to make it."""

    NAME = "shadow.unfollowed"
    decision: Decision
    count: int
    reason: str


@frozen(kw_only=True)
class ConditionRaised(AgentEvent):
    """A fault or a warning. It comes each time that it is seen, mostly as a repeat."""

    NAME = "condition.raised"
    message: str
    cause: str
    level: str = "warning"
    details: Mapping[str, object] = field(factory=dict)
    is_repeat: bool = False
    """People have lately been told of it."""
    repeats: int = 0
    """How many came since they were last told."""


@frozen(kw_only=True)
class ConditionCleared(AgentEvent):
    """A condition that people were told of has ended."""

    NAME = "condition.cleared"
    message: str
    details: Mapping[str, object]


@frozen(kw_only=True)
class ScaleFailed(ConditionRaised):
    """A scale call was refused, got no answer, or undid someone's release."""

    policy: Policy
    target: str
    decision: Decision
    action: Action
    outcome: Literal["refused", "unknown", "overwrote"]

    @property
    def name(self) -> str:
        return f"scale.{self.outcome}"


class DrainStage(enum.StrEnum):
    """What the agent has done to a node or an instance."""

    BEGAN = enum.auto()
    FORCED = enum.auto()
    DEADLINE_LIFTED = enum.auto()
    GAVE_UP_WAITING = enum.auto()
    PUT_BACK = enum.auto()
    TERMINATED = enum.auto()
    PURGED = enum.auto()
    WRITTEN_OFF = enum.auto()
    """An instance that is no live node was terminated without a drain."""


@frozen(kw_only=True)
class DrainAdvanced(AgentEvent):
    """One step of a scale-in was taken."""

    stage: DrainStage
    node: str | None = None
    instance: str | None = None
    reason: str | None = None
    details: Mapping[str, object] = field(factory=dict)

    @property
    def name(self) -> str:
        return f"drain.{self.stage}"


@frozen(kw_only=True)
class DrainFailed(ConditionRaised):
    """A step of a scale-in failed, and a later pass will decide again."""

    NAME = "drain.failed"
    policy: Policy | None
    """None for a drain whose policy is gone."""


@frozen(kw_only=True)
class OrderChanged(AgentEvent):
    """A pause or a pin has been stored, or with no `order`, removed."""

    NAME = "order.changed"
    variable: str
    order: Order | None


@frozen(kw_only=True)
class LeaseChanged(AgentEvent):
    """The agent leads, stands by, or holds other shards than before."""

    NAME = "lease.changed"
    message: str
    level: str = "info"
    details: Mapping[str, object]


@frozen(kw_only=True)
class ConfigReloaded(AgentEvent):
    """A new generation runs."""

    NAME = "reload.done"


@frozen(kw_only=True)
class ConfigRefused(AgentEvent):
    """A reload changed nothing, because of these errors."""

    NAME = "reload.refused"
    errors: Sequence[Problem]


@frozen(kw_only=True)
class PolicyFileBroke(AgentEvent):
    """A policy file has an error that it did not have before."""

    NAME = "policy_file.broke"
    error: Problem


Subscriber = Callable[[AgentEvent], None]
"""It runs in the emitter's task, so it must not block. Slow work goes in a queue of its own."""

# In the context, as the log's fields are, so that several agents can share a simulation.
_subscribers = contextvars.ContextVar[Sequence[Subscriber]]("subscribers", default=())


@contextlib.contextmanager
def subscribed(subscribers: Sequence[Subscriber]) -> Iterator[None]:
    """They alone get the events of this block, and of the tasks that it starts."""
    token = _subscribers.set(subscribers)
    try:
        yield
    finally:
        _subscribers.reset(token)


def emit(event: AgentEvent) -> None:
    """It never waits, and a subscriber's bug reaches neither the caller nor the others."""
    for subscriber in _subscribers.get():
        try:
            subscriber(event)
        except Exception as error:
            bugs.explain(error)
