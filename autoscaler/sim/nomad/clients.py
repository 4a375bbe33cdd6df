"""What becomes of an allocation once it is placed: it starts, crashes, restarts and ends."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import trio
from attrs import define

from autoscaler.sim.nomad.jobs import (
    TRACKED_KILLS,
    GroupKey,
    Json,
    SimAllocation,
    SimJob,
    SimTaskGroup,
    main_task,
    runs_beside_main,
)

if TYPE_CHECKING:
    from autoscaler.sim.nomad.state import State

LONG_AGO = 86_400.0
"""For how long a job that is there from the start has been running."""

# Nomad's defaults.
_RESTART: dict[str, Json] = {
    "service": {"Attempts": 2, "Delay": 15e9, "Interval": 1800e9},
    "batch": {"Attempts": 3, "Delay": 15e9, "Interval": 86_400e9},
}
_RESCHEDULE: dict[str, Json] = {
    "service": {"Unlimited": True, "Delay": 30e9, "DelayFunction": "exponential"},
    "batch": {"Attempts": 1, "Delay": 5e9, "DelayFunction": "constant"},
}
_LONGEST_DELAY = 3600e9


class Exit(NamedTuple):
    """How a task ends by itself."""

    after: float
    failed: bool


class Workload:
    """What tasks do. Unless a subclass says otherwise, they run until they are stopped."""

    def startup(self, group: SimTaskGroup) -> float:
        return 1.0

    def room_for(self, group: GroupKey) -> float:
        """How many can be placed, whatever room there is on nodes."""
        return math.inf

    def has_room(self, group: SimTaskGroup) -> bool:
        room = self.room_for(group.key)
        return room == math.inf or sum(each.live for each in group.listed()) < room

    def exit(self, allocation: SimAllocation) -> Exit | None:
        """Asked each time that its main task starts."""
        return None

    def shutdown(self, allocation: SimAllocation) -> float:
        """Asked once for each allocation that is told to stop."""
        return 1.0


@define
class SimClients:
    """Nomad's clients, all as one."""

    _state: "State"

    def start(
        self, job: SimJob, group: SimTaskGroup, placed: Sequence[SimAllocation], *, warm: bool
    ) -> None:
        for allocation in placed:
            self._state.allocations[allocation.id] = allocation
            self._publish(job, allocation, "PlanResult")
        if warm:
            self._run(job, group, placed, since=LONG_AGO)
        elif placed:
            run = partial(self._run, job, group, placed)
            self._state.timers.after(self._state.workload.startup(group), run)

    def stop(self, job: SimJob, allocation: SimAllocation) -> None:
        """Its tasks go on running, and keep their room, until they have shut down."""
        if allocation.stopping:
            return
        group, allocation.stopping = allocation.group, True
        group.serving -= allocation.serving
        if allocation.ended:
            group.stopped.append(allocation)
            self._publish(job, allocation, "PlanResult")
            return
        group.stopping[allocation] = None
        takes = self._state.workload.shutdown(allocation)
        # Room that is freed leads to placements, which must not begin within this one.
        if takes or self._state.room:
            self._publish(job, allocation, "PlanResult")
            if takes < math.inf:
                self._state.timers.after(takes, partial(self.end, job, allocation))
        else:
            self.end(job, allocation)

    def crash(self, job: SimJob, allocation: SimAllocation) -> None:
        """Its main task exits with an error."""
        if not (allocation.live and allocation.serving):
            return
        policy = _policy(_RESTART, allocation, "RestartPolicy")
        assert allocation.started is not None
        if self._state.now() - allocation.started > policy["Interval"] / 1e9:
            allocation.restarts = 0
        if allocation.restarts >= policy["Attempts"] and policy.get("Mode") != "delay":
            self._fail(job, allocation)
            return
        group, main = allocation.group, main_task(allocation.spec)
        others = (task for task in allocation.spec["Tasks"] if task is not main)
        allocation.status = "running" if any(map(runs_beside_main, others)) else "pending"
        allocation.serving, allocation.restarts = False, allocation.restarts + 1
        group.serving -= 1
        self._state.advance(job)
        self._publish(job, allocation, "AllocationUpdated")
        self._state.on_counts(group)
        again = partial(self._run, job, group, [allocation])
        self._state.timers.after(policy["Delay"] / 1e9, again)

    def kill(self, job: SimJob, allocation: SimAllocation, task: str) -> None:
        """For want of memory. Whichever task it is, the main one restarts."""
        allocation.kills = [*allocation.kills, (task, self._state.now())][-TRACKED_KILLS:]
        if allocation not in allocation.group.killed:
            allocation.group.killed.append(allocation)
        self.crash(job, allocation)

    def end(self, job: SimJob, allocation: SimAllocation, status: str = "complete") -> None:
        if allocation.ended:
            return
        group = allocation.group
        if allocation.stopping:
            del group.stopping[allocation]
            group.stopped.append(allocation)
        else:
            group.serving -= allocation.serving
        allocation.status, allocation.serving = status, False
        del self._state.allocations[allocation.id]
        self._publish(job, allocation, "AllocationUpdated")
        if not allocation.stopping:
            self._state.advance(job)
            self._state.on_counts(group)
            self._state.reconciler.update_status(job)
        if self._state.room:
            self._state.room.release(allocation)

    def _run(
        self, job: SimJob, group: SimTaskGroup, placed: Sequence[SimAllocation], since: float = 0
    ) -> None:
        state, started = self._state, [each for each in placed if each.live]
        state.advance(job)
        for each in started:
            each.status, each.serving, each.started = "running", True, state.now() - since
            if each.first_started is None:
                each.first_started = each.started
            self._publish(job, each, "AllocationUpdated")
            state.on_start(each)
            if ending := state.workload.exit(each):
                leave = partial(self._exit, job, each, each.started, ending.failed)
                state.timers.after(ending.after, leave)
        group.serving += len(started)
        state.deployments.watch_health(job, group, started)
        state.on_counts(group)

    def _exit(self, job: SimJob, allocation: SimAllocation, started: float, failed: bool) -> None:
        if allocation.live and allocation.started == started:
            # A service that exits is restarted, whatever its exit code.
            if failed or allocation.type != "batch":
                self.crash(job, allocation)
            else:
                self.end(job, allocation)

    def _fail(self, job: SimJob, allocation: SimAllocation) -> None:
        state, policy = self._state, _policy(_RESCHEDULE, allocation, "ReschedulePolicy")
        if policy.get("Unlimited") or allocation.reschedules < policy.get("Attempts", 0):
            doublings = 0 if policy["DelayFunction"] == "constant" else allocation.reschedules
            longest = policy.get("MaxDelay") or _LONGEST_DELAY
            delay = min(policy["Delay"] * 2 ** min(doublings, 32), longest) / 1e9
            allocation.followup = {"ID": state.new_id(), "WaitUntil": state.now() + delay}
            again = partial(self._reschedule, job, allocation)
            state.timers.at(trio.current_time() + delay, again)
        self.end(job, allocation, "failed")
        state.deployments.unhealthy(job, allocation)

    def _reschedule(self, job: SimJob, allocation: SimAllocation) -> None:
        if not allocation.stopping:
            allocation.due = True
            job.replies.clear()
            self._state.reconciler.reconcile(job, allocation.group)

    def _publish(self, job: SimJob, allocation: SimAllocation, kind: str) -> None:
        allocation.modify_index = max(self._state.index, allocation.modify_index + 1)
        stub = {
            "ID": allocation.id,
            "JobID": job.id,
            "TaskGroup": allocation.group.name,
            "ClientStatus": allocation.status,
        }
        self._state.publish(job, "Allocation", kind, allocation.id, stub)


def _policy(defaults: dict[str, Json], allocation: SimAllocation, key: str) -> Json:
    usual = defaults["batch" if allocation.type == "batch" else "service"]
    return usual | (allocation.spec.get(key) or {})
