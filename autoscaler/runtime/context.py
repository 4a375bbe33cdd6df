"""What a running policy is given."""

import random
from collections.abc import Callable, Mapping
from typing import Protocol

from attrs import frozen

from autoscaler.runtime.ledger import Ledger
from autoscaler.runtime.writes import Writes
from autoscaler.sdk import Source, Strategy, Target


class Meter(Protocol):
    def count(self, name: str, /, **labels: str) -> None: ...

    def time(self, name: str, seconds: float, /, **labels: str) -> None: ...

    def gauge(self, name: str, value: float, /, **labels: str) -> None: ...

    def forget(self, policy_id: str, /) -> None:
        """Drop the series of a policy that no longer runs."""


@frozen(kw_only=True)
class Plugins:
    """One generation's plugins, by the names that policies use."""

    sources: Mapping[str, Source]
    strategies: Mapping[str, Strategy]
    targets: Mapping[str, Target]


@frozen(kw_only=True)
class Runtime:
    """Everything that outlives a reload."""

    ledger: Ledger
    writes: Writes
    meter: Meter
    now: Callable[[], float]
    """Unix seconds. Deadlines and ticks use trio's clock instead, which never jumps."""
    chance: random.Random
