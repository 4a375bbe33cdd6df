import math
from collections.abc import Callable, Iterable, Sequence

import trio
from attrs import define, field

from autoscaler.config.agent import ApplicationSizing
from autoscaler.decide.policy import Policy
from autoscaler.sim.nomad.jobs import SimJob, same_tasks
from autoscaler.sim.scenario.model import PauseOrder, Setup, SizeKey
from autoscaler.sim.world import World

# Nomad's list, then a policy's fetch, each after the longest back-off.
_RETRY = 30 + 10 + 10 + 10

_Choice = Callable[[Setup], Sequence[Policy]]


@define
class _Offer:
    """One setup. The agent may act on any that has been offered and not surely replaced."""

    setup: Setup
    since: float
    files_replaced: float = math.inf
    jobs_replaced: float = math.inf


@define
class Knowledge:
    """What the world knows of the agent from outside: whether it is up, and what it was given."""

    world: World
    shards: dict[int, int] = field(factory=dict)
    """The number of shards that each agent was started with."""
    tokens: dict[str, float] = field(factory=dict)
    """Each config has its own token. For each, when the agent must have stopped using it."""
    changed: float = 0.0
    reloaded: float = -math.inf
    """When the last SIGHUP was sent."""
    pauses: dict[str, PauseOrder] = field(factory=dict)
    """Each service's latest."""
    releases: dict[tuple[str, str], int] = field(factory=dict)
    """The version by which someone else last changed each job's tasks, or reverted it."""
    _offers: list[_Offer] = field(factory=list)
    _reverted: set[tuple[str, str]] = field(factory=set)
    _up: set[int] = field(factory=set)
    _last_came_or_went: float = 0.0

    @property
    def up_since(self) -> float | None:
        """Since when every policy must have had an agent, if it must now."""
        now, locking = trio.current_time(), self.world.scenario.setup.config.high_availability
        if not (self._up and locking.enabled):
            return self._last_came_or_went if self._up else None
        faults = [f for f in self.world.scenario.faults if f.at <= now and f.on_locks]
        ends = [f.until + sum(g.delay for g in faults if g.at < f.until <= g.until) for f in faults]
        # A lock that was taken as they ended may have to expire, and then a shard's or a watch.
        failover = 2 * locking.lock_ttl + locking.lock_delay
        since = max([self._last_came_or_went, *ends]) + failover + 45
        return since if since <= now else None

    def came_up(self, agent: int) -> None:
        self._up.add(agent)
        self._last_came_or_went = trio.current_time()

    def went_down(self, agent: int) -> None:
        self._up.discard(agent)
        self._last_came_or_went = trio.current_time()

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

    def reverted(self, job: SimJob, automatic: bool) -> None:
        """Its policies are those of some earlier version again."""
        self.changed = trio.current_time()
        self._reverted.add((job.namespace, job.id))
        if not automatic:
            self.releases[job.namespace, job.id] = job.newest.number + 1

    def submitted(self, job: SimJob) -> None:
        groups = [each.spec["TaskGroups"] for each in job.versions[:2]]
        if len(groups[0]) != len(groups[-1]) or not all(map(same_tasks, groups[0], groups[-1])):
            self.releases[job.namespace, job.id] = job.newest.number

    def paused_until(self, service: str) -> float:
        return self.pauses[service].until if service in self.pauses else -math.inf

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
        quiet = self.world.faults.quiet_since(now, but_for_metrics=True)
        if len(self._offers) > 1 and now - quiet > self.time_to_catch_up:
            # After an index reset, the watch hears nothing until its wait is over.
            self.replaced(files_before=now - 30, jobs_before=now - self.time_to_catch_up)

    @property
    def standing(self) -> object:
        """While this stays the same, so do the answers of `certain`."""
        now = trio.current_time()
        offers = [(o.files_replaced >= now, o.jobs_replaced >= now) for o in self._offers]
        return offers, len(self._reverted)

    def possible(self, service: str, grace: float = 0.0) -> list[Policy]:
        """Every version of the service's policies that the agent may hold, or did `grace` ago."""
        key = self.world.services[service].spec.key
        return self._possible(lambda setup: setup.by_target.get(key, ()), key[:2], grace)

    def possible_for(self, size: SizeKey, grace: float = 0.0) -> list[Policy]:
        """The same for the policies that size one resource of a task."""
        return self._possible(lambda setup: setup.by_size.get(size, ()), size[0][:2], grace)

    def sizing_settings(self, grace: float = 0.0) -> list[ApplicationSizing]:
        """Those of every config that the agent may run on, or did `grace` ago."""
        standing = (o for o in self._offers if o.files_replaced >= trio.current_time() - grace)
        return [each.setup.config.dynamic_application_sizing for each in standing]

    def _possible(self, choose: _Choice, job: tuple[str, str], grace: float) -> list[Policy]:
        since = trio.current_time() - grace
        return [
            policy
            for offer in self._offers
            for policy in choose(offer.setup)
            if (offer.files_replaced if policy.origin == "file" else offer.jobs_replaced) >= since
            or (policy.origin != "file" and job in self._reverted)
        ]

    def in_force(self, policies: Iterable[Policy], grace: float = 0.0) -> list[Policy]:
        """Each with the min that its schedules give it now, and any they did within `grace`."""
        now = self.world.scenario.start + trio.current_time()
        # A window opens on a minute, so none can come and go between these times.
        minutes = range(math.ceil((now - grace) / 60) * 60, math.ceil(now), 60)
        times = (now - grace, *minutes, now)
        found: list[Policy] = []
        for policy in policies:
            versions = map(policy.in_force, times) if policy.scheduled_mins else [policy]
            found += {each.min: each for each in versions}.values()
        return found

    def certain(self, service: str) -> Sequence[Policy]:
        """As `possible`, or nothing if the agent may rightly have no policy for the service."""
        key = self.world.services[service].spec.key
        has_one = self._has_one(lambda setup: setup.by_target.get(key, ()))
        return self.possible(service) if has_one else ()

    def certain_for(self, size: SizeKey) -> Sequence[Policy]:
        has_one = self._has_one(lambda setup: setup.by_size.get(size, ()))
        return self.possible_for(size) if has_one else ()

    def _has_one(self, choose: _Choice) -> bool:
        now = trio.current_time()
        standing = [o for o in self._offers if max(o.files_replaced, o.jobs_replaced) >= now]
        return bool(set.intersection(*({p.id for p in choose(o.setup)} for o in standing)))
