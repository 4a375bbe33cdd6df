"""The world's part in sizing: the tasks that have a use, and the agent's resizes of them."""

from collections.abc import Mapping
from functools import partial

from autoscaler.decide.decision import Decision, Hold
from autoscaler.sim.calls import Watchers
from autoscaler.sim.nomad.jobs import GroupKey, SimAllocation, SimJob, SimTaskGroup
from autoscaler.sim.nomad.server import SimNomad
from autoscaler.sim.resizes import Resizes, changes
from autoscaler.sim.scenario.model import Scenario, SizeKey, size_of
from autoscaler.sim.service import LiveService
from autoscaler.sim.task_use import LiveUse
from autoscaler.sim.wire import Request


class SimSizes:
    """Connects the tasks' use and the agent's resizes to Nomad and to the watchers."""

    def __init__(
        self,
        scenario: Scenario,
        services: Mapping[GroupKey, LiveService],
        nomad: SimNomad,
        watchers: Watchers,
        seed: int,
    ) -> None:
        self._services, self._watchers, self._state = services, watchers, nomad.state
        self.resizes = Resizes()
        self._by_group = {
            key: [
                LiveUse(service, task, resource, scenario, nomad.state, seed)
                for task in service.spec.tasks
                for resource in task.uses
            ]
            for key, service in services.items()
        }
        self.uses = {use.key: use for uses in self._by_group.values() for use in uses}
        for use in self.uses.values():
            use.on_measured = partial(watchers.measured, use)
            use.on_killed = partial(self._killed, use)
        nomad.state.on_start = self._started
        nomad.before_register, nomad.on_register = self._registering, self.resizes.registered

    def populate(self) -> None:
        for use in self.uses.values():
            use.measure_forever()

    def group_changed(self, group: SimTaskGroup) -> None:
        for use in self._by_group.get(group.key, ()):
            self._watchers.job_changed(use)

    def decided(self, decision: Decision) -> None:
        """Nomad is told neither the advice nor why a task is resized."""
        key, action = size_of(decision.policy), decision.action
        if action:
            self.resizes.reasons[key] = action.reason
        if (use := self.uses.get(key)) and decision.wanted is not None:
            is_all = decision.hold is Hold.ADVISED or (action and action.dry_run)
            why_not = f"{decision.choice}; {decision.reason}" if decision.hold else decision.reason
            self._watchers.advised(use, decision.wanted, why_not if is_all else "")

    def changed_by(self, request: Request) -> SizeKey | None:
        """The size that a write of a whole job is about."""
        spec = request.json()["Job"]
        job = self._state.jobs.get((spec["Namespace"], spec["ID"]))
        index = request.json().get("JobModifyIndex")
        # The job may have moved on since it was read.
        read = next((v for v in job.versions if v.index == index), job.newest) if job else None
        return next((key for key, _, _ in changes(read.spec, spec)), None) if read else None

    def _started(self, allocation: SimAllocation) -> None:
        for use in self._by_group.get(allocation.group.key, ()):
            use.started(allocation)

    def _killed(self, use: LiveUse, allocation: SimAllocation) -> None:
        self.resizes.killed(use.key, allocation)
        self._watchers.out_of_memory(use, int(use.limit(allocation)))

    def _registering(self, job: SimJob, request: Request) -> None:
        self._watchers.registering(job, request)
        services = filter(None, (self._services.get(each.key) for each in job.groups.values()))
        names = {each.spec.key[2]: each.spec.name for each in services}
        for resizing in self.resizes.add(job, request, names):
            self._watchers.resizing(resizing)
