"""What the world knows of the agent from outside: whether it is up, and what it was given."""

import math
from collections.abc import Sequence

import trio
from attrs import define, field

from autoscaler.decide.policy import Policy
from autoscaler.sim.scenario.model import Setup, target_of
from autoscaler.sim.world import World

# Nomad's list, then a policy's fetch, each after the longest back-off.
_RETRY = 30 + 10 + 10 + 10


@define
class _Offer:
    """One setup. The agent may act on any that has been offered and not surely replaced."""

    setup: Setup
    since: float
    files_replaced: float = math.inf
    jobs_replaced: float = math.inf


@define
class Knowledge:
    world: World
    up_since: float | None = None
    tokens: dict[str, float] = field(factory=dict)
    """Each config has its own token. For each, when the agent must have stopped using it."""
    changed: float = 0.0
    _offers: list[_Offer] = field(factory=list)

    @property
    def current(self) -> Setup:
        return self._offers[-1].setup

    @property
    def time_to_catch_up(self) -> float:
        """After the last fault, until a black-holed watch has been given up and made again."""
        waits = (offer.setup.config.nomad.block_query_wait_time for offer in self._offers)
        return max(waits) * 17 / 16 + 30 + _RETRY

    def offer(self, setup: Setup) -> None:
        self.changed = trio.current_time()
        self._offers.append(_Offer(setup, self.changed))

    def replaced(self, *, files_before: float = -math.inf, jobs_before: float = -math.inf) -> None:
        """The agent now has all that was offered by these times."""
        now = trio.current_time()
        for offer, successor in zip(self._offers, self._offers[1:], strict=False):
            if successor.since <= files_before:
                offer.files_replaced = min(offer.files_replaced, now)
            if successor.since <= jobs_before:
                offer.jobs_replaced = min(offer.jobs_replaced, now)

    def catch_up(self) -> None:
        now = trio.current_time()
        if (
            len(self._offers) > 1
            and now - self.world.faults.quiet_since(now) > self.time_to_catch_up
        ):
            # After an index reset, the watch hears nothing until its wait is over.
            self.replaced(files_before=now - 30, jobs_before=now - self.time_to_catch_up)

    def possible(self, service: str, grace: float = 0.0) -> list[Policy]:
        """Every version of the service's policies that the agent may hold, or did `grace` ago."""
        key, since = self.world.services[service].spec.key, trio.current_time() - grace
        return [
            policy
            for offer in self._offers
            for policy in offer.setup.policies
            if target_of(policy) == key
            and (offer.files_replaced if policy.origin == "file" else offer.jobs_replaced) >= since
        ]

    def certain(self, service: str) -> Sequence[Policy]:
        """The same, or nothing if the agent may rightly have no policy for the service."""
        key, now = self.world.services[service].spec.key, trio.current_time()
        standing = [o for o in self._offers if max(o.files_replaced, o.jobs_replaced) >= now]
        names = [{p.id for p in o.setup.policies if target_of(p) == key} for o in standing]
        return self.possible(service) if set.intersection(*names) else ()
