"""What a running policy is given."""

import random
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Protocol

import trio
from attrs import field, frozen

from autoscaler.decide.adaptive.model import Model
from autoscaler.decide.policy import Policy
from autoscaler.decide.readings import Uses
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.state import PolicyStore
from autoscaler.runtime.writes import Writes
from autoscaler.sdk import Config, Proposal, Source, Strategy, StrategyInput, Target
from autoscaler.tasks.deadline import Failed


class Meter(Protocol):
    """Where counts, durations and gauges are recorded."""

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


class LearningStrategy(Protocol):
    """The built-in `adaptive`, which also teaches the model that its check keeps."""

    async def run_with(self, given: StrategyInput, model: Model, /) -> Proposal: ...


@frozen(kw_only=True)
class Plugins:
    """One generation's plugins, and what each can do, by the names that policies use."""

    sources: Mapping[str, Source]
    strategies: Mapping[str, Strategy]
    targets: Mapping[str, Target]
    learning: Mapping[str, LearningStrategy] = field(factory=dict)
    uses: Mapping[str, Uses] = field(factory=dict)
    """The points that each built-in strategy looks at."""
    node_groups: Collection[str] = ()
    """The targets whose count also moves by the steps of their own scale-ins."""
    without_history: Collection[str] = ()
    """The sources that tell only the present."""
    preflights: Mapping[str, Callable[[Config], Awaitable[str]]] = field(factory=dict)
    """For the targets that can tell, without trying one, why a write would be skipped now."""


@frozen(kw_only=True)
class Runtime:
    """What every controller shares. It outlives reloads."""

    store: PolicyStore
    leases: Leases
    writes: Writes
    meter: Meter
    now: Callable[[], float]
    """Unix seconds. Deadlines and ticks use trio's clock instead, which never jumps."""
    chance: random.Random
    on_policy: Callable[[Policy], None] = lambda policy: None
    """Called before a version of a policy first starts."""
    redact: Callable[[Any, str], Any] = lambda value, policy_id: value
    """Masks the secrets in a string, or in a value that is about to become JSON."""
    shadow: bool = False
