"""Reads what the placement model is given."""

from collections.abc import Collection, Iterable, Sequence

import trio
from attrs import frozen

from autoscaler.nodes.cluster_cache import ClusterCache, versions_of
from autoscaler.nodes.drain_marks import listed_mark
from autoscaler.nodes.placement.cluster import ClusterSnapshot, by_node
from autoscaler.nomad.jobspec_api import GroupKey, GroupSpec, JobKey, JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.placement_api import Evaluation, PlacedAllocation

# Jobs that are not read in this time keep their nodes, and are read on later ticks.
_TO_READ_JOBS = 3.0


@frozen
class ClusterReader:
    """Reads a cluster's nodes, allocations and jobs through the shared cache."""

    nomad: NodeClient
    cache: ClusterCache

    async def blocked(self) -> list[Evaluation]:
        """The newest of each job. No number of nodes satisfies a system job."""
        found = sorted(await self.nomad.blocked(), key=lambda each: each.create_index)
        return list({e.job: e for e in found if e.type not in ("system", "sysbatch")}.values())

    async def blocked_jobs(
        self, blocked: Iterable[Evaluation]
    ) -> tuple[dict[JobKey, JobSpec], str]:
        return await self.cache.jobs(self.nomad, {e.job: e.id for e in blocked}, "blocked")

    async def with_marks_in_full(self, listed: Sequence[Node]) -> list[Node]:
        """The list of nodes lacks their events, which tell whether a mark still stands."""
        marked = [node for node in listed if not (node.down or node.drain) and listed_mark(node)]
        full = {node.id: node for node in await self.cache.in_full(self.nomad, marked)}
        return [full.get(node.id, node) for node in listed]

    async def cluster(
        self, movers: Collection[str], blocked: Sequence[Evaluation]
    ) -> ClusterSnapshot:
        """All of it, with the jobs on these nodes and on those that are draining."""
        began = trio.current_time()
        return await self.part(await self.cache.nodes(self.nomad), movers, blocked, began)

    async def part(
        self,
        listed: Sequence[Node],
        movers: Collection[str],
        blocked: Sequence[Evaluation] = (),
        listed_at: float | None = None,
    ) -> ClusterSnapshot:
        began = trio.current_time() if listed_at is None else listed_at
        nodes = await self.cache.in_full(self.nomad, [n for n in listed if not n.down])
        placed = by_node(await self.cache.allocations(self.nomad, [node.id for node in nodes]))
        leaving = self.cache.claimed(began)
        moving = [n for n in nodes if n.id in movers or n.drain or n.id in leaving]
        jobs = await self._jobs(each for node in moving for each in placed.get(node.id, ()))
        if any(v.type == "csi" for g in _groups(jobs.values()) for v in g.volumes.values()):
            # How many volumes a node has mounted shows only in its jobs.
            mounting = [*moving, *(node for node in nodes if node.csi_plugins)]
            jobs = await self._jobs(each for node in mounting for each in placed.get(node.id, ()))
        why = "Nomad has no place for more of it"
        unmovable = self.cache.unmovable() | dict.fromkeys(blocked_services(blocked), why)
        return ClusterSnapshot(
            nodes=nodes, allocations=placed, jobs=jobs, unmovable=unmovable, leaving=leaving
        )

    async def _jobs(self, placed: Iterable[PlacedAllocation]) -> dict[JobKey, JobSpec]:
        versions = versions_of(placed)
        return (await self.cache.jobs(self.nomad, versions, "placed", _TO_READ_JOBS))[0]


def blocked_services(blocked: Iterable[Evaluation]) -> frozenset[GroupKey]:
    return frozenset((*e.job, name) for e in blocked if e.type == "service" for name in e.failed)


def counts_across_nodes(jobs: Collection[JobSpec]) -> bool:
    """Whether one's place depends on where the rest of it runs, in the whole cluster."""
    specs: list[JobSpec | GroupSpec] = [*jobs, *_groups(jobs)]
    return any(
        spec.spreads or any(each.operand == "distinct_property" for each in spec.constraints)
        for spec in specs
    )


def _groups(jobs: Iterable[JobSpec]) -> Iterable[GroupSpec]:
    return (group for job in jobs for group in job.task_groups)
