"""Checks the agent as a process: which config it runs on, and what it holds."""

import trio
from attrs import define

from autoscaler.sim.calls import Call
from autoscaler.sim.checkers.base import Checker
from autoscaler.sim.world import NOMAD

MAX_CONNECTIONS = 28
_OF_A_RESIZE = ("register", "record", "job", "allocations")


class ReloadsApplyWholeOrNot(Checker):
    """Checks that the agent uses no config that it had to refuse or that a reload replaced."""

    def began(self, call: Call) -> None:
        if call.request and call.request.server == NOMAD:
            until = self.knowledge.tokens.get(call.request.token)
            # A write may have been waiting for a connection since before the reload.
            # A pool's writes also read.
            writes = ("scale", "drain", "nodes", "job") if self.world.pools else ("scale",)
            of_a_resize = self.world.scenario.has_sizing and call.kind in _OF_A_RESIZE
            grace = self.longest("scale") if call.kind in writes or of_a_resize else 0
            if call.kind == "lock":
                grace = 10  # The same goes for these.
            if until is None:
                self.report("reload", "the agent uses a config that it had to refuse")
            elif call.started > until + grace:
                self.report("reload", "the agent still uses a config that a reload replaced")


@define
class NothingLeaks(Checker):
    """Checks that the agent's connections and tasks stay bounded."""

    _most_tasks: int = 0

    def __attrs_post_init__(self) -> None:
        scenario = self.world.scenario
        checks = {policy.id: len(policy.checks) for policy in scenario.every_policy}
        # A loop, an action and a write; and twice over, each check with its readers of stats.
        per_agent = 40 + sum(3 + 10 * n for n in checks.values())
        self._most_tasks = scenario.agents * per_agent + len(scenario.events)

    def sweep(self) -> None:
        if max(wire.most_open[NOMAD] for wire in self.world.wires) > MAX_CONNECTIONS:
            self.report("resources", f"the agent held over {MAX_CONNECTIONS} connections to Nomad")
        if trio.lowlevel.current_statistics().tasks_living > self._most_tasks:
            self.report("resources", f"the agent has over {self._most_tasks} tasks")
