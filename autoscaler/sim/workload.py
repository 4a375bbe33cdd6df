"""What a scenario's tasks do: how long they take to start and stop, and how they end."""

import math
from collections import Counter

from autoscaler.sim.nomad.clients import Exit, Workload
from autoscaler.sim.nomad.jobs import Allocation, Group, GroupKey
from autoscaler.sim.scenario.model import Scenario


class ScenarioWorkload(Workload):
    """The tasks of its services, and of the work on its pools."""

    def __init__(self, scenario: Scenario) -> None:
        self._services = {service.key: service for service in scenario.services.values()}
        self._work = {work.key: work for work in scenario.work}
        self._usual_shutdown = 1.0 if scenario.has_pools else 0.0
        self._stops: Counter[GroupKey] = Counter()

    def startup(self, group: Group) -> float:
        return self._services[group.key].startup if group.key in self._services else 0.0

    def exit(self, allocation: Allocation) -> Exit | None:
        work = self._work.get(allocation.group.key)
        if work and allocation.type == "batch" and work.lasts < math.inf:
            return Exit(work.lasts, failed=False)
        return None

    def shutdown(self, allocation: Allocation) -> float:
        key = allocation.group.key
        if (work := self._work.get(key)) is None:
            return self._usual_shutdown
        self._stops[key] += 1
        return math.inf if self._stops[key] <= work.ghosts else work.shutdown
