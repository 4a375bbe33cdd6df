"""A sizing policy's check: it learns its task's use, and votes as the recommender advises."""

import math
import zlib
from collections.abc import Sequence
from functools import partial

import trio
from attrs import evolve, field, frozen

from autoscaler.decide.sizing.recommender import advise
from autoscaler.decide.sizing.usage import Usage
from autoscaler.decide.sizing.values import STEP, Advice, Resource, Sample, SizingRule
from autoscaler.sdk import Direction, PluginError, Point, Proposal, Query, Series, StrategyInput
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.vertical import usage_queries
from autoscaler.vertical.state import Learned, SizeState
from autoscaler.vertical.target import TaskTarget

_DEADLINE = 30.0
_RETRY_AFTER = 60.0
# A step's last samples have to reach the source, and not all policies should ask at once.
_LEAST_DELAY, _SPREAD = 40.0, 80
_LEAST_GROWTH = 1.1
_NEWS = 3600.0


@frozen
class ReadTurns:
    """The reads of all tasks, which must leave the source and its connections to other policies."""

    _of_history: trio.CapacityLimiter = field(factory=lambda: trio.CapacityLimiter(8))
    _of_news: trio.CapacityLimiter = field(factory=lambda: trio.CapacityLimiter(64))

    def to_read(self, seconds: float) -> trio.CapacityLimiter:
        """The last few samples are cheap, and must keep coming however slow the source is."""
        return self._of_news if seconds <= _NEWS else self._of_history


@frozen
class _Reading:
    samples: Sequence[Sample]
    has_page_cache: bool


@frozen
class Adviser:
    """It stands in as the check's source and as its strategy."""

    target: TaskTarget
    rule: SizingRule
    turns: ReadTurns

    @property
    def _own(self) -> SizeState:
        return self.target.run.state.of(SizeState)

    def begin(self) -> Learned:
        """What was learned of another query or another server is of no use."""
        own, target = self._own, self.target
        text = usage_queries.use(target.resource, target.plugin.settings, target.key)
        source = target.run.policy.checks[0].source
        basis = source, hash((target.plugin.addresses.get(source), text))
        if own.learned is None or own.learned.basis != basis:
            own.learned = Learned(basis, Usage(self.target.resource))
        return own.learned

    async def learn_forever(self, learned: Learned) -> None:
        """Beside the policy's loop, which never waits for a week of history."""
        run = self.target.run
        delay = _LEAST_DELAY + zlib.crc32(run.policy.id.encode()) % _SPREAD
        while True:
            is_first = learned.read_until == -math.inf
            await self.learn(learned, run.runtime.now() - delay)
            if is_first and not learned.trouble:
                run.state.wake()
            left = learned.read_until + STEP + delay - run.runtime.now()
            await trio.sleep(_RETRY_AFTER if learned.trouble else min(max(left, 1), STEP))

    async def learn(self, learned: Learned, until: float) -> None:
        end = until // STEP * STEP
        oldest = end - self.target.plugin.settings.metrics_preload_threshold // STEP * STEP
        # What an earlier answer lacked may be there by now, as after a proxy's or a store's outage.
        start = max(learned.usage.newest + STEP, oldest)
        if learned.read_until >= end or start > end:
            return
        news = start if _is_time_for_all(learned.empty_reads) else max(start, end - _NEWS)
        found = await self._read_in_turn(news, end)
        if isinstance(found, _Reading) and news > start:
            found = await self._read_in_turn(start, end)
        if isinstance(found, Failed):
            learned.trouble = found.reason
            return
        learned.read_until, learned.trouble, learned.latest = end, "", math.nan
        learned.empty_reads = 0 if found else learned.empty_reads + 1
        if found:
            learned.usage.observe(found.samples)
            learned.has_page_cache, last = found.has_page_cache, found.samples[-1]
            learned.latest = last.use if last.time >= end - STEP else math.nan

    async def _read_in_turn(self, start: float, end: float) -> _Reading | Failed | None:
        async with self.turns.to_read(end - start):
            return await bounded(_DEADLINE, partial(self._read, start, end))

    async def _read(self, start: float, end: float) -> _Reading | None:
        plugin, key, resource = self.target.plugin, self.target.key, self.target.resource
        # Nomad labels series with a job's name, and those of its runs with its ID.
        job = await plugin.shared.jobs.recent(plugin.client, key[:2])
        named = key._replace(job=job.name) if job and not job.head.is_a_template else key
        asked = resource, plugin.settings, named
        if not (use := await self._points(usage_queries.use(*asked), start, end)):
            return None
        sizes = dict(await self._points(usage_queries.reserved(*asked), start, end))
        cached: Sequence[Point] = ()
        if resource is Resource.MEMORY and usage_queries.chooses_the_metric(plugin.settings):
            text = usage_queries.has_page_cache(plugin.settings, named, STEP)
            cached = await self._points(text, use[-1].time, use[-1].time)
        return _Reading([Sample(time, value, sizes.get(time)) for time, value in use], bool(cached))

    async def _points(self, text: str, start: float, end: float) -> Sequence[Point]:
        run = self.target.run
        query = Query(text=text, start=start, end=end, step=STEP)
        found = await run.plugins.sources[run.policy.checks[0].source].query(query)
        if missing := next((each.missing for each in found if each.missing), ""):
            raise PluginError(missing)
        points = (point for each in found for point in each.points)
        return sorted(each for each in points if start <= each.time <= end)

    async def query(self, query: Query) -> Sequence[Series]:
        """The task's latest use, for people to see, and what keeps it from shrinking."""
        own, learned = self._own, self._own.learned
        assert learned is not None
        assert own.task is not None
        trouble = learned.trouble and f"the task's use cannot be read: {learned.trouble}"
        # Half of the time, so that a Nomad that hangs on them does not keep a task from growing.
        left = trio.current_effective_deadline() - trio.current_time()
        if isinstance(kills := await bounded(left / 2, self.target.kills), Failed):
            trouble = trouble or f"memory kills cannot be read: {kills.reason}"
        else:
            for kill in kills:
                learned.usage.killed(kill)
        task = evolve(own.task, has_page_cache=learned.has_page_cache)
        # Without oversubscription Nomad grants no memory_max, and only such a kill shows that.
        if any(kill.limit == task.reserved for kill in learned.usage.kills):
            task = evolve(task, limit=task.reserved)
        own.advice = advise(learned.usage, task, self.rule, query.end)
        waits = "its history has yet to be read" if learned.read_until == -math.inf else ""
        missing = trouble or waits or own.advice.missing
        point = Point(query.end, learned.latest)
        return [Series(points=(point,), missing=missing, warming=not trouble)]

    async def run(self, given: StrategyInput) -> Proposal:
        assert self._own.advice is not None
        advice = self._within_reach(self._own.advice, given.desired)
        direction = Direction.between(given.desired, advice.size)
        lead = "" if direction is Direction.NONE else f"scaling {direction} because "
        return Proposal(direction=direction, count=advice.size, reason=lead + advice.reason)

    def _within_reach(self, advice: Advice, size: int) -> Advice:
        own, most = self._own, self.target.run.policy.max
        if most < advice.size < size:
            return evolve(advice, size=size, reason=f"it needs more than max: {advice.reason}")
        is_memory = self.target.resource is Resource.MEMORY
        memory_max = own.spec.memory_max if own.spec and is_memory else 0
        ceilings = [(memory_max, "its memory_max is")] * (memory_max > 0)
        if trio.current_time() < own.ceiling[1]:
            ceilings.append((own.ceiling[0], "Nomad has room for about"))
        ceiling, what = min(ceilings, default=(advice.size, ""))
        if advice.size <= max(ceiling, size):
            return advice
        unit = self.target.resource.unit
        why = f"{advice.reason}; it should have {advice.size} {unit}, but {what} {ceiling} {unit}"
        # So small a step is not worth a restart.
        return evolve(advice, size=ceiling if ceiling >= _LEAST_GROWTH * size else size, reason=why)


def _is_time_for_all(empty_reads: int) -> bool:
    """A task with no series is asked for its whole gap ever more rarely, up to 5 hours apart."""
    return empty_reads.bit_count() == 1 or empty_reads % 64 == 0
