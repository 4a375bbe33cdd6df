"""Nomad's dry run of a job, as far as it says which groups find no room."""

from autoscaler.sim.nomad import feasibility
from autoscaler.sim.nomad.job_specs import canonical
from autoscaler.sim.nomad.jobs import Json
from autoscaler.sim.nomad.needs import Needs, SimSize, total
from autoscaler.sim.nomad.nodes import SimNode
from autoscaler.sim.nomad.state import State


def plan(state: State, submitted: Json) -> Json:
    """Every allocation is placed afresh and at once, as when no `update` block paces them."""
    job, failed = canonical(submitted), {}
    key = job["Namespace"], job["ID"]
    nodes = [each for each in state.room.nodes.values() if each.usable] if state.room else []
    left = {node.id: _left_for(key, node) for node in nodes}
    for group in job["TaskGroups"]:
        missing = max(group["Count"] - state.workload.room_for((*key, group["Name"])), 0)
        if state.room:
            needs, volumes = Needs.of(job, group), state.room.volumes.get(key[0], {})
            suited = [
                node
                for node in nodes
                if feasibility.in_scope(needs, node.machine)
                and not feasibility.unsuitable(needs, node, volumes)
            ]
            everywhere = job["Type"] == "system"
            count = len(suited) if everywhere else group["Count"]
            apart = everywhere or any(each.operand == "distinct_hosts" for each in needs.distinct)
            missing = max(missing, _place(needs, count, 1 if apart else count, suited, left))
        if missing:
            failed[group["Name"]] = {"CoalescedFailures": int(missing) - 1}
    return {"FailedTGAllocs": failed or None}


def _left_for(job: tuple[str, str], node: SimNode) -> SimSize:
    others = (each.size for each in node.allocations if each.group.key[:2] != job)
    return node.machine.size.minus(total([SimSize(), *others]))


def _place(
    needs: Needs, count: int, on_each: int, nodes: list[SimNode], left: dict[str, SimSize]
) -> int:
    """Take their room out of `left`, and return how many have found none."""
    for node in nodes:
        size = needs.size_on(node.machine.size)
        for _ in range(min(count, on_each)):
            if not left[node.id].holds(size):
                break
            left[node.id], count = left[node.id].minus(size), count - 1
    return count
