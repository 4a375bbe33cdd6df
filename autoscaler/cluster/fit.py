"""Whether a node's work would fit on the nodes that stay. Pure."""

import functools
from collections.abc import Callable

from autoscaler.cluster.census import Census
from autoscaler.cluster.constraints import Host, Placement
from autoscaler.cluster.packing import Bin, Packer, Work, largest_first
from autoscaler.cluster.selection import Allocations
from autoscaler.cluster.work import Jobs, as_bin, capacity_of
from autoscaler.nomad.node_api import Node


def fit_check(census: Census, allocations: Allocations, jobs: Jobs) -> Callable[[Node], bool]:
    """A yes takes the node away, and its work then takes up room on the others."""
    hosts = {member.node.id: Host.of(member.node) for member in census.usable}
    bins = {
        node.id: as_bin(node, allocations.get(node.id, ()), jobs)
        for node in (member.node for member in (*census.usable, *census.unusable))
    }

    @functools.cache
    def placement(job: tuple[str, str], node_id: str) -> Placement:
        return Placement(jobs[job], hosts[node_id])

    def allows(work: Work, into: Bin) -> bool:
        job = jobs.get(work.group[:2])
        group = job.group(work.group[2]) if job else None
        return not (group and placement(work.group[:2], into.node_id).why_not(group))

    def fits(node: Node) -> bool:
        rest = [each.copy() for key, each in bins.items() if key in hosts and key != node.id]
        work = largest_first(bins[node.id].work, capacity_of(node))
        if not all(each.movable for each in work) or not all(map(Packer(rest, allows).place, work)):
            return False
        del bins[node.id]
        bins.update({each.node_id: each for each in rest})
        return True

    return fits
