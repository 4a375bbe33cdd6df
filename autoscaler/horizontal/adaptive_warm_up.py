"""Keeps each `adaptive` check's model, and warms it up from its source's history."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import structlog
import trio
from attrs import define, field, frozen

from autoscaler.decide import readings
from autoscaler.decide.adaptive.model import Model
from autoscaler.decide.adaptive.profile import DAY
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.strategies import Adaptive
from autoscaler.runtime.controller import PolicyRun
from autoscaler.sdk import PluginError, Point, Query
from autoscaler.tasks.bugs import keep_running
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.text.duration import format_duration

log = structlog.get_logger(module="runtime")

HISTORY = 7 * DAY
_POINTS_A_SLICE = 50
_FIRST_RETRY, _LONGEST_RETRY = 60.0, 3600.0
# Whatever a policy allows its own queries, since others wait for their turn.
_LONGEST_READ = 30.0
_STALE_AFTER = 3600.0
# A Prometheus plugin binary asks for a point a second, and may have 11,000.
_SHORT_PAGE = 3 * 3600.0


class _Key(NamedTuple):
    """A model is of no use once any of these has changed."""

    source: str
    query: str | None
    offset: float
    rule: tuple[tuple[str, str], ...]
    interval: float


@define
class _Replay:
    model: Model
    read_until: float
    """Kept, so that neither a failure nor a storm of reloads makes it start again."""
    page: float = DAY
    """A day at a time is light on the source, and quick to parse."""
    is_failing: bool = False


@define
class Learning:
    """A check's model, and how far its warm-up has got."""

    model: Model
    expects_history: bool = True
    """Until the first attempt ends. A restart must not shrink what the model would have kept."""
    warmed_with_lead: int | None = None
    is_done: bool = False
    replay: _Replay | None = None
    backoff: float = 0.0
    """The wait after the latest attempt, if that failed."""
    retry_at: float = -math.inf
    """On trio's clock."""


Models = dict[_Key, Learning]
HistoryTurns = dict[tuple[str, bool], trio.Lock]
"""The queues of the queries for history, by source and by whether the asker's last one failed."""


def learning_of(policy: Policy, check: Check, models: Models) -> Learning:
    if (key := _key(policy, check)) not in models:
        models[key] = Learning(Adaptive.parse(check.strategy_config).new_model(policy.interval))
    return models[key]


def _key(policy: Policy, check: Check) -> _Key:
    rule = tuple(sorted(check.strategy_config.items()))
    return _Key(check.source, check.query, check.offset, rule, policy.interval)


@frozen
class WarmUp:
    """Replays history into a policy's models, beside its loop, which never waits for that."""

    run: PolicyRun
    models: Models
    turns: HistoryTurns
    next_tick: float = field(init=False)
    """In Unix time. History is sampled as the ticks would have sampled it."""

    @next_tick.default
    def _next_tick(self) -> float:
        return self.now() + self.run.state.ticks.due - trio.current_time()

    def now(self) -> float:
        return self.run.runtime.now()

    def start(self, nursery: trio.Nursery) -> None:
        policy, learning = self.run.policy, self.run.plugins.learning
        checks = {_key(policy, each): each for each in policy.checks if each.strategy in learning}
        for key in self.models.keys() - checks.keys():
            del self.models[key]
        for check in checks.values():
            nursery.start_soon(keep_running, self._run, check, name="warm-up")

    async def _run(self, check: Check) -> None:
        learning = learning_of(self.run.policy, check, self.models)
        if learning.model.steps and self.now() - check.offset - learning.model.time > max(
            _STALE_AFTER, 2 * learning.model.step
        ):
            # As when another agent held the lease.
            learning.expects_history, learning.warmed_with_lead = True, None
            learning.is_done = False
        while not learning.is_done:
            is_known = learning.model.startup.is_known
            # History that was replayed on a guess of the start-up time is replayed once more.
            if learning.warmed_with_lead != learning.model.lead:
                await self._until_warm(check, learning)
            learning.is_done = is_known
            if not is_known:
                await trio.sleep(learning.model.step)

    async def _until_warm(self, check: Check, learning: Learning) -> None:
        lead = learning.model.lead
        while failed := await self._replay(check, learning):
            learning.expects_history = False
            if not learning.backoff:
                log.warning("cannot read history to warm up", check=check.name, error=failed.reason)
            learning.backoff = min(2 * learning.backoff or _FIRST_RETRY, _LONGEST_RETRY)
            learning.retry_at = trio.current_time() + learning.backoff
        learning.backoff = 0.0
        assert learning.replay is not None
        model, learning.replay = learning.replay.model, None
        learning.expects_history, learning.warmed_with_lead = False, lead
        # A source may keep much less than the running model has seen.
        if 2 * model.steps > min(learning.model.steps, HISTORY / model.step):
            learning.model, history = model, format_duration(model.steps * model.step)
            log.info("warmed up", check=check.name, history=history)

    async def _replay(self, check: Check, learning: Learning) -> Failed | None:
        await trio.sleep_until(learning.retry_at)
        step, rule = learning.model.step, Adaptive.parse(check.strategy_config)
        oldest = self.now() - check.offset - HISTORY
        if learning.replay is None or learning.replay.read_until < oldest - DAY:
            model = rule.new_model(self.run.policy.interval, learning.model.startup)
            phase = (self.next_tick - check.offset - oldest) % step
            learning.replay = _Replay(model, oldest + phase - step)
        replay = learning.replay
        while (left := (self.now() - check.offset - replay.read_until) // step) > 0:
            end = replay.read_until + min(left, math.ceil(replay.page / step)) * step
            # One at a time, so that a restart leaves the source's connections to the ticks.
            # Those whose last read failed queue apart, so that they keep no other waiting.
            queue = check.source, replay.is_failing
            async with self.turns.setdefault(queue, trio.Lock()):
                # Until it is answered, so that a reload does not put a hung read back in front.
                replay.is_failing = True
                points = await self._read(check, replay.read_until, end, step)
                if isinstance(points, Failed):
                    if replay.page == _SHORT_PAGE:
                        return points
                    replay.page = _SHORT_PAGE
                    continue
                replay.is_failing = False
                await _feed(replay.model, points)
            replay.read_until = end
            if left * step <= replay.page:
                break  # A slow source would never catch up with the clock.
        return None

    async def _read(
        self, check: Check, start: float, end: float, step: float
    ) -> Sequence[Point] | Failed:
        target = self.run.policy.target_config
        query = Query(text=check.query or "", start=start, end=end, step=step, target=target)

        def is_usable(point: Point) -> bool:
            # Some sources ignore the range. Others round its ends.
            return start - 1 <= point.time <= end + 1 and math.isfinite(point.value)

        async def call() -> Sequence[Point]:
            found = await self.run.plugins.sources[check.source].query(query)
            if missing := next((each.missing for each in found if each.missing), ""):
                raise PluginError(f"its data is incomplete: {missing}")
            usable = [points for each in found if (points := [*filter(is_usable, each.points)])]
            if len(usable) > 1:
                raise PluginError(readings.too_many(len(usable)))
            # A source that knows only the present answers with one point, whatever is asked.
            return sorted(usable[0]) if usable and len(usable[0]) > 1 else ()

        return await bounded(min(self.run.policy.deadline("query"), _LONGEST_READ), call)


async def _feed(model: Model, points: Sequence[Point]) -> None:
    for index, point in enumerate(points, 1):
        if point.time > model.time:
            model.observe(*point)
        if index % _POINTS_A_SLICE == 0:
            await trio.lowlevel.checkpoint()
