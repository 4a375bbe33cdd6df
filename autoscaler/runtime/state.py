"""What is kept of each policy above the generations, so that a reload loses nothing."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from attrs import define, field

from autoscaler.decide.decision import Decision
from autoscaler.decide.history import History
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.readings import SeriesProgress
from autoscaler.decide.stabilization import StabilizationWindow
from autoscaler.runtime.conditions import Conditions
from autoscaler.runtime.decision_log import DecisionLog
from autoscaler.runtime.pauses import Pauses
from autoscaler.runtime.ticks import Ticks
from autoscaler.runtime.waits import Waits
from autoscaler.runtime.writes import Pace
from autoscaler.sdk import Status
from autoscaler.sdk._upkeep import Drain, PlanSummary

_RECENT = 4
_SLOW_TURN = 5.0
_STALLED_AFTER = 60.0


class CheckKey(NamedTuple):
    """Of a check's trouble. Two checks in a file may share a name."""

    name: str
    query: str | None

    @classmethod
    def of(cls, check: Check) -> "CheckKey":
        return cls(check.name, check.query)


class QueryKey(NamedTuple):
    """Checks that agree in these share one query."""

    source: str
    query: str | None
    window: float
    offset: float
    warmup: float

    @classmethod
    def of(cls, check: Check) -> "QueryKey":
        return cls(check.source, check.query, check.window, check.offset, check.warmup)


@define
class QueryState:
    """What a query's earlier answers have shown."""

    progress: SeriesProgress | None = None
    repeated: tuple[float, float] | None = None
    """A change of the count, and until when the source repeated samples from before it."""


@define
class PolicyState:
    policy: Policy
    target: str
    ticks: Ticks
    shard: int = 0
    history: History = field(factory=History)
    stabilization: StabilizationWindow | None = None
    earlier_stabilization: StabilizationWindow | None = None
    """As the latest evaluation found it, for deciding that one again."""
    decision: Decision | None = None
    """That of the latest evaluation."""
    last_with_status: Decision | None = None
    """The latest that had a status, if it is one of the last few."""
    _blind: int = 0
    conditions: Conditions = field(factory=Conditions)
    waits: Waits = field(factory=Waits)
    term: object = None
    """The lease that it last ran under."""
    last_success: float = 0.0
    """The Unix time of the last evaluation in which nothing failed, or else of the term's start."""
    writing: bool = False
    pace: Pace = field(factory=Pace)
    warned_of_overlap: bool = False
    blocked_since: float | None = None
    """On trio's clock."""
    unready_since: float | None = None
    """When the target began to say that it has no count to give."""
    blocked_by: str = ""
    blocked_as_expected: bool = False
    obstacle: tuple[str, float] | None = None
    """The ID that the target last gave for what is in the way, and when it first did."""
    scale_error: str = ""
    """That of the latest write, for as long as one is wanted."""
    decision_log: DecisionLog = field(factory=DecisionLog)
    learned: dict[object, object] = field(factory=dict)
    """What its strategies have learned."""
    drains: Sequence[Drain] = ()
    node_plan: PlanSummary | None = None
    queries: dict[QueryKey, QueryState] = field(factory=dict)
    compared: Counter[str] | None = None
    """For a shadow: how often it "would_scale", and "agreed" or "differed" with a real change."""

    @property
    def status(self) -> Status | None:
        return self.last_with_status.status if self.last_with_status else None

    def note(self, decision: Decision) -> None:
        self.decision, self._blind = decision, 0 if decision.status else self._blind + 1
        if decision.status or self._blind >= _RECENT:
            self.last_with_status = decision if decision.status else None

    def is_stalled(self, now: float) -> bool:
        return now - self.last_success > max(3 * self.policy.interval, _STALLED_AFTER)

    def begin_term(self, lease: object, now: float, *, shared: bool) -> None:
        """Another agent may have acted since the last, and the target's status will tell."""
        self.term, self.last_success = lease, now
        self.blocked_since = self.unready_since = self.obstacle = None
        self.ticks = Ticks.first(self.policy.id, self.policy.interval, now if shared else 0)
        self.history = History(write=self.history.unconfirmed or self.history.write)
        self.decision = self.last_with_status = None
        self.stabilization = self.earlier_stabilization = None
        self.blocked_by, self.scale_error, self.drains = "", "", ()


@define
class PolicyStore:
    states: dict[str, PolicyState] = field(factory=dict)
    conditions: Conditions = field(factory=Conditions)
    """Those of policy sources and plugins."""
    readable: dict[str, bool] = field(factory=dict)
    """Whether each policy source that has to be waited for could last be read."""
    pauses: Pauses = field(factory=Pauses)
    confirmers: dict[str, Callable[[str], Awaitable[bool]]] = field(factory=dict)
    """By policy source: asks it, for a policy ID, whether it still has what it last gave us."""
    refused: dict[str, str] = field(factory=dict)
    """By policy ID, why its target would not have it."""
    origins: dict[str, str] = field(factory=dict)
    """By policy ID, the source of each that has a record or was refused."""

    def open(self, policy: Policy, target: str) -> PolicyState:
        """The policy's record, brought up to date with this version of it."""
        ticks, state = Ticks.first(policy.id, policy.interval), self.states.get(policy.id)
        if state is None or state.target != target:
            state = self.states[policy.id] = PolicyState(policy, target, ticks)
        state.ticks.resume(ticks)
        if state.policy is not policy:
            state.conditions.retain(CheckKey, {CheckKey.of(each) for each in policy.checks})
            asked = set(map(QueryKey.of, policy.checks))
            state.queries = {key: each for key, each in state.queries.items() if key in asked}
        state.policy, self.origins[policy.id] = policy, policy.origin
        state.pace.slow_after = min(_SLOW_TURN, policy.deadline("status"), policy.deadline("scale"))
        self.refused.pop(policy.id, None)
        return state

    def refuse(self, policy: Policy, cause: str) -> None:
        self.refused[policy.id], self.origins[policy.id] = cause, policy.origin

    def forget(self, policy_id: str) -> PolicyState | None:
        self.refused.pop(policy_id, None)
        self.origins.pop(policy_id, None)
        self.pauses.forget(policy_id)
        return self.states.pop(policy_id, None)
