"""A valid policy, with every default filled in."""

import enum

from attrs import evolve, field, frozen

from autoscaler.decide.behavior import Behavior, Fallback, ToZero
from autoscaler.decide.pause import Pin
from autoscaler.decide.schedule import Schedule
from autoscaler.decide.sizing.values import Resource
from autoscaler.sdk import Config, Direction, Status

DEFAULT_WARMUP = 60.0
SIZING_TYPES = {f"vertical_{each.label}": each for each in Resource}
TASKS_FEED = "nomad-tasks"
NO_MAX = 10**9
"""The max of a task's policy that sets none."""


class OnError(enum.StrEnum):
    """What a check's failure does to the decision."""

    HOLD_DOWN = "hold-down"
    """The default, which has no spelling: other checks may grow the target but not shrink it."""
    IGNORE = "ignore"
    FAIL = "fail"


@frozen(kw_only=True)
class Timeouts:
    """A policy's deadline for each step, in seconds. None leaves a step to its default."""

    status: float | None = None
    query: float | None = None
    strategy: float | None = None
    scale: float | None = None


@frozen(kw_only=True)
class Check:
    """A query, and the strategy that turns its answer into a count."""

    name: str
    source: str
    query: str | None
    """None for a strategy that needs no metric."""
    strategy: str
    strategy_config: Config
    window: float = 60.0
    """Zero for an instant query."""
    offset: float = 0.0
    warmup: float = DEFAULT_WARMUP
    """For how long after a task starts `nomad-apm` sets its CPU aside."""
    group: str = ""
    on_error: OnError = OnError.HOLD_DOWN
    schedule: Schedule | None = None
    fallback: Fallback | None = None
    activation_threshold: float | None = None
    """None leaves it to the policy's `to_zero`."""

    def is_active(self, now: float) -> bool:
        return self.schedule is None or self.schedule.is_open(now)


@frozen
class ScheduledMin:
    """A `schedule` block with a `min`: a higher floor for a recurring peak."""

    schedule: Schedule
    min: int


@frozen(kw_only=True, weakref_slot=False)
class Policy:
    """How to size one target: its limits and its checks."""

    id: str
    name: str
    origin: str
    """The policy source: "file" or "nomad"."""
    type: str
    min: int
    max: int
    interval: float
    cooldown: float
    cooldown_on_scale_up: float
    target: str
    target_config: Config
    checks: tuple[Check, ...]
    dry_run: bool = False
    settle_timeout: float = 300.0
    schedule: Schedule | None = None
    timeouts: Timeouts = field(factory=Timeouts)
    behavior: Behavior | None = None
    to_zero: ToZero | None = None
    scheduled_mins: tuple[ScheduledMin, ...] = ()
    applies: bool = False
    """It sizes a task, and says `apply = true`."""
    pin: Pin | None = None
    raised_by: ScheduledMin | None = None
    is_max_pinned: bool = False
    """These three say what has narrowed the limits. Only `in_force` sets them."""
    resource: Resource | None = field(init=False, eq=False, repr=False)
    """What it sizes, if it sizes a task. Its count is then what the task reserves of that."""
    stabilizes: bool = field(init=False, eq=False, repr=False)
    _usual_deadline: float = field(init=False, eq=False, repr=False)

    # Every tick reads these several times, so they are worked out once.
    @resource.default
    def _resource(self) -> Resource | None:
        return SIZING_TYPES.get(self.type)

    @stabilizes.default
    def _stabilizes(self) -> bool:
        return bool(self.behavior or self.to_zero) or any(each.fallback for each in self.checks)

    @_usual_deadline.default
    def _most_of_the_interval(self) -> float:
        return min(max(0.75 * self.interval, 1.0), 30.0)

    def in_force(self, now: float, pin: Pin | None = None) -> "Policy":
        """With its limits narrowed by its open schedules, and then by an active pin.

        All that follows from min and max then holds for a pin too. It never widens them.
        """
        if not (pin or self.scheduled_mins):
            return self
        floors = (each for each in self.scheduled_mins if each.schedule.is_open(now))
        raised_by = max(floors, key=lambda each: each.min, default=None)
        low, high = max(self.min, raised_by.min if raised_by else 0), self.max
        if pin and pin.max is not None:
            high = max(self.min, min(pin.max, high))
        if pin and pin.min is not None:
            low = max(low, pin.min)
        low = min(low, high)
        policy = evolve(
            self,
            min=low,
            max=high,
            to_zero=None if low else self.to_zero,
            pin=pin,
            raised_by=raised_by,
            is_max_pinned=high < self.max,
        )
        if pin is None or self.is_active(now):
            return policy
        # Outside the policy's schedule only the pin acts, so one that sets a max adds nothing.
        return evolve(policy, min=0 if pin.min is None else low, schedule=None, checks=())

    @property
    def feed(self) -> str:
        """What supplies it. Nomad lists the policies of groups, but not those of tasks."""
        return TASKS_FEED if self.resource and self.origin == "nomad" else self.origin

    def is_active(self, now: float) -> bool:
        return self.schedule is None or self.schedule.is_open(now)

    def max_for(self, status: Status) -> int:
        """A heavy instance can take a count past max, with no way down but to go far below it."""
        if self.resource:
            # A task that is cut to max unseen may be killed, so only its check shrinks it.
            return max(self.max, status.desired)
        return status.desired if 0 < status.desired - self.max < status.least_step else self.max

    def plugin_names(self, kind: str) -> list[str]:
        """The "apm", "strategy" or "target" plugins that the policy calls."""
        if kind == "apm":
            return [check.source for check in self.checks if check.query is not None]
        return [check.strategy for check in self.checks] if kind == "strategy" else [self.target]

    def cooldown_after(self, direction: Direction) -> float:
        return self.cooldown_on_scale_up if direction is Direction.UP else self.cooldown

    def deadline(self, step: str) -> float:
        """Seconds allowed for "status", "query", "strategy" or "scale"."""
        chosen: float | None = getattr(self.timeouts, step)
        return chosen or (20.0 if step == "scale" else self._usual_deadline)
