"""Checks what becomes of sizes over time."""

import math
from collections import defaultdict
from collections.abc import Iterator

import trio
from attrs import define, field

from autoscaler.decide.sizing.values import STEP
from autoscaler.sim.calls import Call
from autoscaler.sim.checkers.base import SLACK, STEPS, Checker
from autoscaler.sim.load import DAY, Load
from autoscaler.sim.resizes import Resizing
from autoscaler.sim.scenario.model import SizeKey

# Stated here and not imported, so that a change to the agent's limits has to be meant.
_UNDONE_WITHIN = 150.0
_WATCHED_FOR = DAY
_NOT_TRIED_AGAIN_FOR = 3600.0
_MOST_TURNS = 2


@define
class HarmIsUndone(Checker):
    """Checks that the old size comes back after a failed deployment, or kills after a shrink."""

    _since: dict[Resizing, float] = field(factory=dict)
    """Since when each has been the agent's to undo."""

    def sweep(self) -> None:
        if not self.world.sizes.resizes.latest:
            return
        now, latest = trio.current_time(), self.world.sizes.resizes.latest.values()
        owed = {each: why for each in latest if (why := _harm(each)) and self._can_undo(each)}
        self._since = {each: self._since.get(each, now) for each in owed}
        calm = max(self.calm_since(but_for_metrics=True), self.knowledge.reloaded)
        slow = sum(map(self.longest, STEPS)) if self.world.scenario.faults else 0
        for resizing, why in owed.items():
            since = max(calm, self._since[resizing], self.knowledge.paused_until(resizing.service))
            if now - since > _UNDONE_WITHIN + slow:
                self.report("undo", f'"{resizing.name}" stays at {resizing.after}, though {why}')

    def _can_undo(self, resizing: Resizing) -> bool:
        job, knowledge = resizing.job, self.knowledge
        use = self.world.sizes.uses.get(resizing.key)
        policies = knowledge.certain_for(resizing.key)
        return (
            bool(policies and use and use.reserved == resizing.after)
            and all(each.applies and not each.dry_run for each in policies)
            and all(each.apply for each in knowledge.sizing_settings())
            and all(knowledge.current.config.policy_eval.slots[each.type] for each in policies)
            # After someone else's release, it is no longer known what did the harm.
            and resizing.version > knowledge.releases.get((job.namespace, job.id), -1)
        )


def _harm(resizing: Resizing) -> str:
    killed = resizing.killed_at_this_size - resizing.time
    if resizing.is_undo:
        return ""
    # Growth that has proved too little is better followed by more.
    if resizing.has_failed and not resizing.job.newest.stable:
        return "its deployment failed" if resizing.shrinks or killed == math.inf else ""
    # The agent needs a moment to see a kill at the very end of its watch.
    is_watched = killed < _WATCHED_FOR - _UNDONE_WITHIN
    return "it was killed after the shrink" if resizing.shrinks and is_watched else ""


@define
class SizesComeToRest(Checker):
    """Checks that a size does not swing while use is steady, and that harm is not done again."""

    _earlier: dict[SizeKey, list[Resizing]] = field(factory=lambda: defaultdict(list))

    def resizing(self, resizing: Resizing) -> None:
        earlier = self._earlier[resizing.key]
        changed = max(self.knowledge.changed, self._steady_since(resizing.key))
        if len(earlier) > 1 and earlier[-1].is_undo and not resizing.is_undo:
            undone = earlier[-2]
            is_soon = self.knowledge.changed <= undone.time > resizing.time - _NOT_TRIED_AGAIN_FOR
            if is_soon and resizing.shrinks == undone.shrinks:
                self.report("rest", f'"{resizing.name}" was resized again as had just been undone')
        earlier[:] = [*earlier[-50:], resizing]
        ways = [each.shrinks for each in earlier if each.time > changed and not each.is_undo]
        if sum(map(bool.__ne__, ways, ways[1:])) > _MOST_TURNS:
            self.report("rest", f'"{resizing.name}" goes up and down, though its use is steady')

    def _steady_since(self, key: SizeKey) -> float:
        if (use := self.world.sizes.uses.get(key)) is None or use.spec.per_load:
            return math.inf
        return max(_changes(use.spec.shape), default=0)


def _changes(shape: Load) -> Iterator[float]:
    """When each of its parts last moves it."""
    if shape.trace or shape.daily_swing or shape.noise:
        yield math.inf
    yield from (ramp.at + ramp.over for ramp in shape.ramps)
    yield from (b.at + b.lasts if b.every == math.inf else math.inf for b in shape.bursts)


@define
class UseKeepsBeingRead(Checker):
    """Checks that each sizing policy goes on learning, once faults have stopped."""

    _read: dict[SizeKey, float] = field(factory=dict)
    _next: float = 0.0

    def ended(self, call: Call) -> None:
        if call.kind != "query" or call.status != 200:
            return
        if use := self.world.prometheus.usage.of_use.get(call.query):
            self._read[use.key] = trio.current_time()

    def sweep(self) -> None:
        if (now := trio.current_time()) < self._next or not self.world.sizes.uses:
            return
        self._next, knowledge = now + STEP / 5, self.knowledge
        caught_up = max(knowledge.changed + knowledge.time_to_catch_up, knowledge.reloaded)
        calm = max(self.calm_since(but_for_metrics=False), caught_up)
        for key, use in self.world.sizes.uses.items():
            is_late = now - max(calm, self._read.get(key, 0)) > 2 * STEP + SLACK
            if is_late and knowledge.certain_for(key):
                self.report("convergence", f'the use of "{use.name}" is no longer read')
