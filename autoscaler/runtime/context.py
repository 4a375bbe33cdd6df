"""What a running policy is given."""

import random
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import trio
from attrs import field, frozen

from autoscaler.decide.policy import Policy
from autoscaler.decide.readings import Uses
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.notices import Notice
from autoscaler.runtime.state import PolicyStore
from autoscaler.runtime.writes import Writes
from autoscaler.sdk import Source, Strategy, Target
from autoscaler.tasks.deadline import Failed

T = TypeVar("T")


class Meter(Protocol):
    def count(self, name: str, /, **labels: str) -> None: ...

    def time(self, name: str, seconds: float, labels: Mapping[str, str], /) -> None: ...

    def gauge(self, name: str, value: float, /, **labels: str) -> None: ...

    def forget(self, policy_id: str, /) -> None:
        """Drop the series of a policy that no longer runs."""


class Timer:
    """Times a `with` block, unless a reload cancels it."""

    __slots__ = ("_labels", "_meter", "_name", "_started")

    def __init__(self, meter: Meter, name: str, /, **labels: str) -> None:
        self._meter, self._name, self._labels = meter, name, labels

    def __enter__(self) -> None:
        self._started = trio.current_time()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None:
            self._meter.time(self._name, trio.current_time() - self._started, self._labels)


def count_failure(meter: Meter, policy_id: str, step: str, result: object) -> None:
    if isinstance(result, Failed):
        kind = "timeout" if result.error is None else "error"
        meter.count(f"policy.step.{kind}_count", policy_id=policy_id, step=step)


@frozen(kw_only=True)
class Plugins:
    """One generation's plugins, by the names that policies use."""

    sources: Mapping[str, Source]
    strategies: Mapping[str, Strategy]
    targets: Mapping[str, Target]
    configured: Mapping[int, trio.Event] = field(factory=dict)
    """By `id`, for the plugins that have to be configured before they are called."""
    adaptive: frozenset[str] = frozenset()
    """The names under which the built-in `adaptive` strategy goes."""
    uses: Mapping[str, Uses] = field(factory=dict)
    """The points that each built-in strategy looks at."""
    history_turns: dict[tuple[str, bool], trio.Lock] = field(factory=dict)
    """For the queries that warm those strategies up, by source and by whether the last failed."""

    async def ready(self, plugin: T) -> T:
        """Wait, within the caller's deadline, until the plugin may be called."""
        configured = self.configured.get(id(plugin))
        if configured is not None and not configured.is_set():
            await configured.wait()
        return plugin


@frozen(kw_only=True)
class Runtime:
    """Everything that outlives a reload."""

    store: PolicyStore
    leases: Leases
    writes: Writes
    meter: Meter
    now: Callable[[], float]
    """Unix seconds. Deadlines and ticks use trio's clock instead, which never jumps."""
    chance: random.Random
    on_policy: Callable[[Policy], None] = lambda policy: None
    """Called before a version of a policy starts."""
    announce: Callable[[Notice], None] = lambda notice: None
    """It never waits."""
    redact: Callable[[Any, str], Any] = lambda value, policy_id: value
    """Masks the secrets in a string, or in a value that is about to become JSON."""
    shadow: bool = False
