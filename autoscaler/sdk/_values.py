import enum
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from attrs import field, frozen

from autoscaler.sdk import _checks
from autoscaler.sdk._checks import Count, Time, checked

Config = Mapping[str, str]


class Direction(enum.StrEnum):
    """Which way a count moves."""

    DOWN = "down"
    NONE = "none"
    UP = "up"

    @classmethod
    def between(cls, current: float, wanted: float) -> "Direction":
        if wanted == current:
            return cls.NONE
        return cls.UP if wanted > current else cls.DOWN


class Point(NamedTuple):
    """One sample of a metric."""

    time: float
    value: float


@frozen(kw_only=True, field_transformer=checked)
class Series:
    """The points of one time series, and what is missing from them."""

    points: Annotated[tuple[Point, ...], _checks.sequence]
    missing: str = ""
    """What the points leave out, if anything. Partial data may grow a target but not shrink it."""
    warming: bool = False
    """`missing` names only instances that have just started, which is no fault."""
    warm_share: Annotated[float, _checks.share] = 1.0
    """The share of the running instances that are not set aside for having just started."""
    period: Annotated[float, _checks.seconds] = 0.0
    """If each point sums up a bucket that begins at its time, the bucket's length."""
    urgent: bool = False
    """Work is waiting, and the newest value is the count that it needs, with what is on its way.
    Growth up to that count cannot be ordered twice, and so waits for no cooldown."""


@frozen(kw_only=True)
class Query:
    """What a source is asked: a check's query, over a range of time."""

    text: str
    start: float
    end: float
    """Equal to `start` for an instant query."""
    warmup: float = 0.0
    """The check's `warmup` in seconds, for a source that knows the age of each instance."""
    target: Config = field(factory=dict)
    """The policy's target config, for queries that refer to what is being scaled."""
    step: float | None = None
    """A hint that one point in so many seconds is enough, as for a long stretch of history."""
    newest_only: bool = False
    """A hint that only the newest point is used."""


@frozen(kw_only=True)
class StrategyInput:
    """What a strategy is given: its keys, the metric and the target's counts."""

    config: Config
    points: tuple[Point, ...]
    """Finite values, oldest first. Empty only for a check that has no query."""
    desired: int
    """Count a step down from this: far fewer may be running."""
    running: int
    """What a figure for each instance was measured on."""
    unremovable: int = 0
    """As in `Status`."""
    unusable: int = 0
    """As in `Status`."""
    warm_share: float = 1.0
    """As in `Series`."""
    strategy: str = ""
    """The name by which the check calls the strategy."""
    check: str = ""
    source: str = ""
    query: str = ""
    window: float = 0.0
    """The check's `query_window` in seconds."""


@frozen(kw_only=True, field_transformer=checked)
class Proposal:
    """A strategy's answer. The agent lets no "up" lower the count, and no "down" raise it."""

    direction: Direction
    count: Annotated[int, _checks.capped]
    reason: str
    meta: Annotated[Mapping[str, object], _checks.json_object] = field(factory=dict, hash=False)
    """JSON values, which reach the target in `Action.meta` if this proposal wins."""


@frozen(kw_only=True, field_transformer=checked)
class Event:
    """The latest scaling of a target, by anyone."""

    time: Time
    direction: Direction = Direction.NONE
    """NONE where the target does not know."""
    count: Count | None = None
    """The count that it set, if known."""


class Restriction(NamedTuple):
    """Internal: why a job may not be scaled either way, and the state that its policy shows."""

    state: Literal["release-failed", "not-scalable", "blocked", "advised"]
    reason: str
    only: Direction | None = None
    """For "advised", which shows only while a change is wanted: the one way that it holds."""


class Undo(NamedTuple):
    """Internal: the size that a task had before a resize that has done harm."""

    size: int
    reason: str


@frozen(kw_only=True, field_transformer=checked)
class Status:
    """A target's counts, and what it is busy with."""

    desired: Count
    running: Count
    """A target that knows one count reports it as both."""
    settled: bool = True
    """False while capacity is arriving or leaving."""
    waiting_for: str = ""
    """What has yet to settle, for the reader of a decision."""
    unusable: Count = 0
    """The part of `desired` that exists and is no capacity, such as an ineligible node."""
    unremovable: Count = 0
    """The part of `desired` that a scale-in neither counts nor removes, such as a dead node."""
    stopped: bool = False
    """A stopped target is never scaled."""
    last_event: Event | None = None
    revision: Annotated[Any, _checks.opaque] = ""
    """Opaque. It returns in `Action.basis`, so that a write can be a compare-and-set."""
    set_by_release: bool = False
    """`desired` comes from a deploy and not from a scale call, so an earlier one is restored."""
    restriction: Restriction | None = None
    undo: Undo | None = None
    """These two are for the built-in targets."""
    abandoned: bool = False
    """The target has given up on reaching `desired`, and tries again if it is asked again."""
    shrinking_to: Count | None = None
    """The aim of a scale-in that goes in steps and is ready for the next. If the checks still
    want fewer, steps down to that count wait neither for the cooldown nor to settle."""
    least_step: Count = 1
    """The least by which it can shrink, such as the weight of its lightest instance. A count that
    is less than this above the policy's max is taken to be at max."""


@frozen(kw_only=True)
class Action:
    """A change of a target's count that has been decided."""

    count: int
    """The absolute count to set."""
    direction: Direction
    reason: str
    basis: Status
    """The status that the action was decided on."""
    dry_run: bool = False
    """Change nothing; at most, record that the action would have been taken."""
    meta: Mapping[str, object] = field(factory=dict)
    max: int | None = None
    """The policy's, for a target that holds more than `count` while some of it is leaving."""
    waited: Mapping[str, float] = field(factory=dict)
    """By `Skipped.obstacle`, the seconds for which it has blocked this policy without a break."""
    policy_id: str = ""
    paused: Callable[[], str] = field(default=lambda: "", eq=False, repr=False)
    """Gives the pause that has come to hold this action back, if one has. A call that makes
    several changes can ask between them."""


@frozen(kw_only=True, field_transformer=checked)
class Skipped:
    """The target cannot take the action now and changed nothing. The next tick tries again."""

    reason: str
    expected: bool = False
    """It is no fault however long it lasts, so it gets no warning."""
    obstacle: str = ""
    """Any ID of what is in the way, for a target that wants it timed in `Action.waited`."""
