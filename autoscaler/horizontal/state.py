"""What the controller for counts keeps of a policy. Each part has one module that changes it."""

from typing import NamedTuple

from attrs import define, evolve, field

from autoscaler.decide import history as histories
from autoscaler.decide.decision import Decision
from autoscaler.decide.history import History, Write
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.readings import SeriesProgress
from autoscaler.decide.stabilization import StabilizationWindow
from autoscaler.decide.votes import Vote, as_found
from autoscaler.horizontal.adaptive_warm_up import Models
from autoscaler.sdk import Status

_RECENT = 4


class CheckKey(NamedTuple):
    """The key of a check's condition. Two checks in a file may share a name."""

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


@define(weakref_slot=False)
class QueryState:
    """What a query's earlier answers have shown. `query_calls.py` changes it."""

    progress: SeriesProgress | None = None
    repeated: tuple[float, float] | None = None
    """A change of the count, and until when the source repeated samples from before it."""


@define(weakref_slot=False)
class EvaluationState:
    """The latest decisions. `evaluation.py` changes it."""

    latest: Decision | None = None
    last_with_status: Decision | None = None
    """The latest that had a status, if it is one of the last few."""
    stabilization: StabilizationWindow | None = None
    earlier_stabilization: StabilizationWindow | None = None
    """As the latest evaluation found it, for deciding that one again."""
    last_short: Decision | None = None
    last_without_data: Decision | None = None
    """These two are the latest that were so, for alerts that one good reading must not end."""
    unready_since: float | None = None
    """When the target began to say that it has no count to give."""
    _without_status: int = 0

    @property
    def status(self) -> Status | None:
        return self.last_with_status.status if self.last_with_status else None

    def note(self, decision: Decision) -> None:
        self.latest = decision
        if decision.is_short:
            self.last_short = decision
        if any(isinstance(vote, Vote) and vote.no_data for vote in map(as_found, decision.ballots)):
            self.last_without_data = decision
        if decision.status:
            self.last_with_status, self._without_status = decision, 0
            self.earlier_stabilization = self.stabilization
            self.stabilization = decision.stabilization
        else:
            self._without_status += 1
            if self._without_status >= _RECENT:
                self.last_with_status = None


@define
class Blockage:
    """What keeps a wanted change from being written. Times are on trio's clock."""

    since: float
    reason: str = ""
    expected: bool = False
    """It is no fault, however long it lasts."""
    obstacle: tuple[str, float] | None = None
    """The ID that the target last gave for what is in the way, and when it first did."""


@define(weakref_slot=False)
class ActionState:
    """How the latest action is faring. `action.py` changes it."""

    writing: bool = False
    blockage: Blockage | None = None
    error: str = ""
    """Why the latest write failed, for as long as a change is still wanted."""
    unfollowed_since: float | None = None
    """Since when a shadow has wanted a change that nobody has made."""


@define
class CountState:
    """All that the controller for counts keeps of one policy."""

    history: History = field(factory=History)
    evaluations: EvaluationState = field(factory=EvaluationState)
    actions: ActionState = field(factory=ActionState)
    queries: dict[QueryKey, QueryState] = field(factory=dict)
    models: Models = field(factory=dict)
    """What its `adaptive` checks have learned."""

    def observe(self, status: Status, now: float) -> None:
        self.history = histories.observe(self.history, status, now)

    def wrote(self, write: Write, *, confirmed: bool) -> None:
        self.history = histories.wrote(self.history, write, confirmed=confirmed)

    def scaled_by_others(self) -> None:
        self.actions.unfollowed_since = None

    def nothing_to_restore(self) -> None:
        """Or a later release, perhaps weeks later, would bring an old count back."""
        if self.history.before_release is not None:
            self.history = evolve(self.history, before_release=None)

    def keep_queries_of(self, policy: Policy) -> None:
        asked = set(map(QueryKey.of, policy.checks))
        self.queries = {key: each for key, each in self.queries.items() if key in asked}

    def begin_term(self) -> None:
        self.history = History(write=self.history.unconfirmed or self.history.write)
        self.evaluations = EvaluationState()
        self.actions.blockage, self.actions.error = None, ""
