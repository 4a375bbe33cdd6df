import math
from collections import defaultdict

import trio
from attrs import define, field

from autoscaler.decide.behavior import RateLimit
from autoscaler.sim.calls import Scaling
from autoscaler.sim.checkers.base import Checker

_WRITES = ("all", "nomad", "scale")


@define
class BehaviorHolds(Checker):
    """Checks that a job scales no faster and no sooner than its policy's `behavior` allows."""

    _started: dict[int, float] = field(factory=dict)
    _since_then: dict[str, list[Scaling]] = field(factory=lambda: defaultdict(list))

    def restarted(self, agent: int) -> None:
        self._started[agent] = trio.current_time()
        self._since_then.clear()

    def scaled(self, scaling: Scaling) -> None:
        if scaling.count == scaling.before:
            return  # A count that is sent again moves neither way.
        name, grows = scaling.service, scaling.count > scaling.before
        policies = self.knowledge.possible(name, grace=math.inf)
        behaviors = {policy.behavior for policy in policies}
        if scaling.dry_run or len(behaviors) != 1 or (behavior := behaviors.pop()) is None:
            return
        earlier = self._since_then[name]
        earlier[:] = (
            each for each in earlier if scaling.time - each.time < behavior.longest_period
        )
        earlier.append(scaling)
        if not all(
            policy.min <= scaling.before <= policy.max for policy in self.as_decided(policies)
        ):
            return
        way = behavior.up if grows else behavior.down
        if way.disabled:
            self.report("behavior", f'"{name}" was scaled in a direction that is disabled')
        elif scaling.after_release and grows:
            return  # It may go straight back to the count that the release replaced.
        elif not grows and scaling.time - min(self._started.values()) < way.window - 0.001:
            self.report("behavior", f'"{name}" was shrunk before its window had filled')
        elif self._is_countable(scaling, len({policy.id for policy in policies})):
            allowed = [self._room(limit, earlier) for limit in way.limits]
            if abs(scaling.count - scaling.before) > (max if way.select == "max" else min)(allowed):
                self.report("behavior", f'"{name}" was scaled faster than its limits allow')

    def _is_countable(self, scaling: Scaling, policies: int) -> bool:
        """Whether one agent's one policy surely knew of every change that we have seen."""
        scenario, known = self.world.scenario, self.knowledge.possible(scaling.service)
        in_doubt = any(fault.at <= scaling.time for fault in scenario.faults if fault.on in _WRITES)
        at_zero = 0 in (scaling.before, scaling.count) and any(each.to_zero for each in known)
        alone = policies == scenario.agents == 1 and scaling.service not in self.world.pools
        return alone and not (in_doubt or at_zero or self.knowledge.changed)

    def _room(self, limit: RateLimit, scalings: list[Scaling]) -> int:
        *earlier, last = scalings
        moved = sum(
            e.count - e.before for e in earlier if last.time - e.time < limit.period - 0.001
        )
        step = limit.count or max(math.ceil((last.before - moved) * (limit.percent or 0) / 100), 1)
        return step - moved if last.count > last.before else step + moved
