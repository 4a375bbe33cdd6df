"""Places allocations on nodes, and blocks those that find no room."""

from collections.abc import Callable
from fnmatch import fnmatchcase

import trio
from attrs import Factory, define

from autoscaler.cluster.packing import Size, total
from autoscaler.sim.nomad.jobs import Allocation, Group, Job, Json
from autoscaler.sim.nomad.nodes import Machine, Node
from autoscaler.sim.nomad.state import State

_PHASES = {"prestart": "before", "poststop": "after"}


@define
class Scheduler:
    state: State
    nodes: dict[str, Node] = Factory(dict)
    on_change: Callable[[], None] = lambda: None
    on_ended: Callable[[Node], None] = lambda node: None

    def take(self, job: Job, group: Group, allocation: Allocation) -> bool:
        """Nomad packs tightly: of the nodes with room, the fullest gets it."""
        rooms = ((self._room_left(node, job, group), node) for node in self.nodes.values())
        found = [(room.share_of(node.machine.size), node) for room, node in rooms if room]
        if not found:
            return False
        node = min(found, key=lambda pair: pair[0])[1]
        allocation.node_id, allocation.size = node.id, size_of(group, node.machine)
        allocation.evaluation = job.blocked["ID"] if job.blocked else ""
        node.allocations.append(allocation)
        return True

    def release(self, allocation: Allocation) -> None:
        node = self.nodes.get(allocation.node_id)
        if node and allocation in node.allocations:
            node.allocations.remove(allocation)
            node.last_ended = trio.current_time()
            self.on_ended(node)
            self.retry()

    def settled(self, job: Job, *, anew: bool) -> None:
        """An evaluation that is retried keeps the counts that it was first blocked with."""
        failed = {
            name: {"CoalescedFailures": group.queued - 1}
            for name, group in job.groups.items()
            if group.queued
        }
        if not failed:
            job.blocked = None
        elif anew or job.blocked is None:
            job.blocked = {"ID": self.state.new_id(), "FailedTGAllocs": failed}
            job.blocked["CreateIndex"] = self.state.index
        self.on_change()

    def evict(self, allocation: Allocation, *, lost: bool = False) -> None:
        """Stop it, and look for another place for it."""
        if lost:
            self.nodes[allocation.node_id].allocations.remove(allocation)
        job = self.state.jobs.get(allocation.group.key[:2])
        if job and not allocation.stopping:
            self.state.reconciler.evict(job, allocation)
        if job and lost:
            self.state.clients.end(job, allocation, "lost")

    def retry(self) -> None:
        """There may be room now. System jobs come first."""
        for job in sorted(self.state.jobs.values(), key=lambda each: each.type != "system"):
            for group in job.groups.values():
                if group.queued or job.type == "system":
                    self.state.reconciler.reconcile(job, group, anew=False)
        self.on_change()

    def _room_left(self, node: Node, job: Job, group: Group) -> Size | None:
        if not node.usable or not suits(job, group, node.machine):
            return None
        by_job, by_group = _is_distinct(job.spec), job.type == "system" or _is_distinct(group.spec)
        for other in (each.group for each in node.allocations if not each.stopping):
            if (by_job and other.key[:2] == group.key[:2]) or (by_group and other is group):
                return None
        used = total([size_of(group, node.machine), *(each.size for each in node.allocations)])
        return node.machine.size.minus(used) if node.machine.size.holds(used) else None


def size_of(group: Group, machine: Machine) -> Size:
    per_core = machine.size.cpu // max(machine.size.cores, 1)

    def during(hook: str | None) -> Size:
        """Sidecars run beside each phase's own tasks."""
        return total(
            Size(cores * per_core or asked.get("CPU", 0), asked["MemoryMB"], cores)
            for task in group.spec["Tasks"]
            for stage, asked in [(task.get("Lifecycle") or {}, task["Resources"])]
            for cores in [asked.get("Cores", 0)]
            if stage.get("Sidecar") or _PHASES.get(stage.get("Hook", "")) == hook
        )

    return Size(*map(max, during("before"), during(None), during("after")))


def suits(job: Job, group: Group, machine: Machine) -> bool:
    """Of constraints, only = and != on a node's class, datacenter and pool are simulated."""
    facts = {
        "${node.class}": machine.node_class,
        "${node.datacenter}": machine.datacenter,
        "${node.pool}": machine.node_pool,
    }
    return (
        (job.spec.get("NodePool") or "default") in ("all", machine.node_pool)
        and any(fnmatchcase(machine.datacenter, p) for p in job.spec.get("Datacenters") or "*")
        and all(
            (facts[each["LTarget"]] == each["RTarget"]) == (each["Operand"] == "=")
            for spec in (job.spec, group.spec)
            for each in spec.get("Constraints") or ()
            if each.get("LTarget") in facts and each["Operand"] in ("=", "!=")
        )
    )


def _is_distinct(spec: Json) -> bool:
    return any(each["Operand"] == "distinct_hosts" for each in spec.get("Constraints") or ())
