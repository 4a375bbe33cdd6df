"""What a cluster's policies share. Nodes and jobs are read once for each version, not each tick."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import trio
from attrs import define, field

from autoscaler.nomad.jobspec_api import GroupKey, JobKey, JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.nodes import NodeClient, StubCache
from autoscaler.nomad.placement_api import PlacedAllocation
from autoscaler.nomad.visibility import Visibility, visibility_of
from autoscaler.sdk import PluginError
from autoscaler.tasks.concurrency import for_each

_AT_ONCE = 4
_ASK_AGAIN_AFTER = 60.0
_KEPT_UNUSED_FOR = 900.0
_CLAIMS_KEPT_FOR = 600.0


@define
class _Job:
    version: Hashable
    spec: JobSpec | None
    used: float


@define
class ClusterCache:
    """One cluster's. What a cancelled call has read is kept, so the next gets further."""

    _nodes: dict[str, Node] = field(factory=dict)
    _allocations: StubCache[PlacedAllocation] = field(factory=lambda: StubCache(PlacedAllocation))
    _stubs: StubCache[Node] = field(factory=lambda: StubCache(Node))
    _jobs: dict[tuple[JobKey, str], _Job] = field(factory=dict)
    _visibility: tuple[Visibility, float] = (Visibility(), -math.inf)
    _claims: dict[str, float] = field(factory=dict)
    _unmovable: dict[GroupKey, tuple[str, float]] = field(factory=dict)
    no_plans_until: dict[str, float] = field(factory=dict)
    """By namespace, after Nomad has refused to plan a job."""

    async def visibility(self, client: NodeClient) -> Visibility:
        if trio.current_time() - self._visibility[1] >= _ASK_AGAIN_AFTER:
            self._visibility = await visibility_of(client.nomad), trio.current_time()
        return self._visibility[0]

    def claim(self, node_ids: Iterable[str], shown_by: float) -> None:
        """Keep other policies from counting on these nodes until Nomad shows their drains."""
        since = trio.current_time() - _CLAIMS_KEPT_FOR
        self._claims = {key: time for key, time in self._claims.items() if time > since}
        self._claims |= dict.fromkeys(node_ids, shown_by)

    def claimed(self, read_at: float) -> frozenset[str]:
        """The nodes whose drains may be missing from what was read from then on."""
        return frozenset(key for key, time in self._claims.items() if time >= read_at)

    def do_not_move(self, groups: Iterable[GroupKey], why: str, seconds: float) -> None:
        self._unmovable |= dict.fromkeys(groups, (why, trio.current_time() + seconds))

    def unmovable(self) -> dict[GroupKey, str]:
        now = trio.current_time()
        self._unmovable = {key: each for key, each in self._unmovable.items() if now < each[1]}
        return {key: why for key, (why, _) in self._unmovable.items()}

    async def nodes(self, client: NodeClient) -> list[Node]:
        self._stubs.forget_unused(trio.current_time())
        listed = await client.nodes(self._stubs)
        ids = {node.id for node in listed}
        self._nodes = {key: node for key, node in self._nodes.items() if key in ids}
        return listed

    async def in_full(self, client: NodeClient, listed: Sequence[Node]) -> list[Node]:
        """Less any that has been purged since it was listed."""
        found: dict[str, Node] = {}
        for stub in listed:
            if (known := self._nodes.get(stub.id)) and _version(known) == _version(stub):
                found[stub.id] = known

        async def read(stub: Node) -> None:
            if node := await client.node(stub.id):
                found[stub.id] = self._nodes[stub.id] = node

        await for_each([stub for stub in listed if stub.id not in found], _AT_ONCE, read)
        return [found[stub.id] for stub in listed if stub.id in found]

    async def allocations(
        self, client: NodeClient, node_ids: Collection[str]
    ) -> list[PlacedAllocation]:
        self._allocations.forget_unused(trio.current_time())
        return await client.allocations(node_ids, self._allocations)

    async def jobs(
        self,
        client: NodeClient,
        versions: Mapping[JobKey, Hashable],
        purpose: str,
        patience: float = math.inf,
    ) -> tuple[dict[JobKey, JobSpec], str]:
        """Also return why some are missing. A job is read again when its version differs.

        Callers that mean different things by a version give different purposes.
        """
        now, failures = trio.current_time(), []
        self._jobs = {k: job for k, job in self._jobs.items() if now - job.used < _KEPT_UNUSED_FOR}
        found: dict[JobKey, JobSpec | None] = {}
        for key, version in versions.items():
            if (known := self._jobs.get((key, purpose))) and known.version == version:
                found[key], known.used = known.spec, now

        async def read(key: JobKey) -> None:
            try:
                if trio.current_time() - now < patience:
                    found[key] = await client.job(*key)
                    self._jobs[key, purpose] = _Job(versions[key], found[key], now)
            except PluginError as error:
                failures.append(f'cannot read job "{key[1]}": {error}')

        await for_each([key for key in versions if key not in found], _AT_ONCE, read)
        return {key: spec for key, spec in found.items() if spec}, min(failures, default="")


def versions_of(allocations: Iterable[PlacedAllocation]) -> dict[JobKey, Hashable]:
    """A job that is purged and run again starts its versions anew, but not its indexes."""
    versions: dict[JobKey, tuple[int, int]] = {}
    for each in allocations:
        version, index = versions.get(job := each.job, (0, 0))
        versions[job] = max(version, each.job_version), max(index, each.create_index)
    return dict(versions)


def _version(node: Node) -> object:
    # More than the index, which a restore from a snapshot can reuse.
    return node.modify_index, node.status, node.scheduling_eligibility, node.last_drain
