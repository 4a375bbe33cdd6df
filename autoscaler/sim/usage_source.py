"""The simulated Prometheus's answers about what tasks use and reserve."""

import math
from collections.abc import Iterable, Iterator

from autoscaler.decide.sizing.values import STEP
from autoscaler.sim.scenario.model import Fault, Scenario
from autoscaler.sim.task_use import LiveUse
from autoscaler.vertical import usage_queries


class UsageSource:
    """It knows the agent's own queries by their text."""

    def __init__(self, uses: Iterable[LiveUse], scenario: Scenario) -> None:
        self._start = scenario.start
        self.of_use: dict[str, LiveUse] = {}
        self._of_size: dict[str, LiveUse] = {}
        self._of_page_cache: dict[str, LiveUse] = {}
        """These have no series, since a simulated task has no page cache."""
        every = {each.config.dynamic_application_sizing for each in scenario.setups}
        for use in uses:
            for settings in every:
                self.of_use[usage_queries.use(use.resource, settings, use.task)] = use
                self._of_size[usage_queries.reserved(use.resource, settings, use.task)] = use
                self._of_page_cache[usage_queries.has_page_cache(settings, use.task, STEP)] = use

    def about(self, query: str) -> LiveUse | None:
        return self.of_use.get(query) or self._of_size.get(query) or self._of_page_cache.get(query)

    def points(
        self, query: str, first: float, last: float, spoil: Fault | None
    ) -> Iterator[tuple[float, float | str]]:
        use, kind = self.about(query), spoil.kind if spoil else ""
        if use is None or kind == "empty" or query in self._of_page_cache:
            return
        if spoil and kind == "stale":
            last = min(last, self._start + spoil.at)
        for step in range(math.ceil(first / STEP), math.floor(last / STEP) + 1):
            if reading := use.step(step * STEP):
                value = reading.use if query in self.of_use else reading.reserved
                spoiled = "NaN" if kind == "nan" else value / 2 if kind == "partial" else value
                yield step * STEP, spoiled
