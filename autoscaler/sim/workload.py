import math
from collections import Counter

from autoscaler.sim.nomad.clients import Exit, Workload
from autoscaler.sim.nomad.jobs import GroupKey, SimAllocation, SimTaskGroup, main_task
from autoscaler.sim.scenario.jobs import CRASHES
from autoscaler.sim.scenario.model import RUN, Scenario, WorkSpec

_CRASHES_AFTER = 1.0


class ScenarioWorkload(Workload):
    """What a scenario's tasks do: how long they take to start and stop, and how they end."""

    def __init__(self, scenario: Scenario) -> None:
        self._services = {service.key: service for service in scenario.services.values()}
        self._work = {work.key: work for work in scenario.work}
        self._usual_shutdown = 1.0 if scenario.has_pools else 0.0
        self._stops: Counter[GroupKey] = Counter()
        self.room = {key: service.room for key, service in self._services.items()}

    def startup(self, group: SimTaskGroup) -> float:
        return self._services[group.key].startup if group.key in self._services else 0.0

    def room_for(self, group: GroupKey) -> float:
        return self.room.get(group, math.inf)

    def exit(self, allocation: SimAllocation) -> Exit | None:
        if main_task(allocation.spec).get(CRASHES):
            return Exit(_CRASHES_AFTER, failed=True)
        work = self._work_of(allocation.group.key)
        if work is None or allocation.type != "batch":
            return None
        run = allocation.group.key[1].partition(RUN)[2]
        lasts = work.tasks[int(run) - 1].lasts if work.tasks else work.lasts
        return Exit(lasts, failed=False) if lasts < math.inf else None

    def shutdown(self, allocation: SimAllocation) -> float:
        key = allocation.group.key
        if (work := self._work_of(key)) is None:
            own = self._services[key].shutdown if key in self._services else None
            return self._usual_shutdown if own is None else own
        self._stops[work.key] += 1
        return math.inf if self._stops[work.key] <= work.ghosts else work.shutdown

    def _work_of(self, key: GroupKey) -> WorkSpec | None:
        return self._work.get((key[0], key[1].partition(RUN)[0], key[2]))
