import math
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from attrs import define, field, frozen

from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Reply, segment
from autoscaler.nomad import api, job_updates, paging
from autoscaler.nomad.client import (
    READS,
    WRITES,
    NomadClient,
    NomadError,
    blocking_params,
    capability,
    index_of,
)
from autoscaler.nomad.job_api import JobSummary
from autoscaler.nomad.jobspec_api import JobKey, JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.placement_api import Evaluation, PlacedAllocation
from autoscaler.sdk import PluginError, Refused

T = TypeVar("T")

_KEPT_UNUSED_FOR = 120.0
# More than the index, which a restore from a snapshot can reuse.
_VERSION = ("ModifyIndex", "DesiredStatus", "ClientStatus", "Status", "SchedulingEligibility")


@define
class StubCache(Generic[T]):
    """A cache of listed nodes or allocations, in two halves so that forgetting needs no search."""

    kind: type[T]
    _recent: dict[str, T] = field(factory=dict)
    _older: dict[str, T] = field(factory=dict)
    _next_turnover: float = -math.inf

    def forget_unused(self, now: float) -> None:
        if now >= self._next_turnover:
            self._recent, self._older = {}, self._recent
            self._next_turnover = now + _KEPT_UNUSED_FOR

    def convert(self, stub: Any) -> T:
        if not (isinstance(stub, dict) and isinstance(key := stub.get("ID"), str)):
            return api.structure(stub, self.kind, "list")
        # As text, which the garbage collector need not visit.
        version = str([key, *map(stub.get, _VERSION), stub.get("LastDrain")])
        known = self._recent.get(version) or self._older.get(version)
        if known is None:
            known = api.structure(stub, self.kind, f"entry for {key[:8]}")
        self._recent[version] = known
        return known


_ENDED = ("complete", "failed", "lost")
# Beyond this many, a filter by node would make the URL too long for some proxies.
_MOST_IN_A_FILTER = 200
_NEWEST = 32
_READ_JOBS = capability("read-job", "*")
_LIST_JOBS = capability("list-jobs", "*")


@frozen
class NodeClient:
    """A client for Nomad's nodes and the work on them."""

    nomad: NomadClient

    @property
    def cluster(self) -> tuple[str, str]:
        return str(self.nomad.http.route.address), self.nomad.region

    async def nodes(self, known: StubCache[Node] | None = None) -> list[Node]:
        convert = (known or StubCache(Node)).convert
        return await self._pages("/v1/nodes", convert, {"resources": "true"}, _node_policy("read"))

    async def node(self, node_id: str) -> Node | None:
        path = f"/v1/node/{segment(node_id)}"
        return await retried(
            lambda: self.nomad.find(path, "default", Node, needs=_node_policy("read"))
        )

    async def allocations(
        self, node_ids: Collection[str], known: StubCache[PlacedAllocation] | None = None
    ) -> list[PlacedAllocation]:
        """The allocations on these nodes that have not ended."""
        if not (wanted := set(node_ids)):
            return []
        terms = [f'ClientStatus != "{status}"' for status in _ENDED]
        prefixes = sorted({each[:8] for each in wanted})
        if len(prefixes) <= _MOST_IN_A_FILTER and re.fullmatch("[0-9a-f]+", "".join(prefixes)):
            terms.append(f'NodeID matches "^({"|".join(prefixes)})"')
        params = {"resources": "true", "task_states": "false", "filter": " and ".join(terms)}
        found = await self._pages(
            "/v1/allocations", (known or StubCache(PlacedAllocation)).convert, params, _READ_JOBS
        )
        return [a for a in found if a.node_id in wanted and a.client_status not in _ENDED]

    async def blocked(self) -> list[Evaluation]:
        found = await self._list("/v1/evaluations", Evaluation, {"status": "blocked"}, _READ_JOBS)
        return [each for each in found if each.status == "blocked"]

    async def newest_blocked(self, *, after: int, wait: float) -> tuple[list[Evaluation], int]:
        """A few, however many are blocked, and the index. With `after`, wait for a later one."""
        params = {"status": "blocked", "reverse": "true", "per_page": str(_NEWEST)}
        params |= blocking_params(after, wait)
        # One address may serve several regions.
        budget = Budget(f"blocked work {self.nomad.region}".strip(), 1)
        path = "/v1/evaluations"
        reply = await self.nomad.send("GET", path, "*", budget, params, needs=_READ_JOBS)
        found = await api.structure_list(reply.json(), Evaluation, f"reply to {path}")
        return [each for each in found if each.status == "blocked"], index_of(reply)

    async def system_jobs(self) -> list[JobSpec]:
        found = await self._list("/v1/jobs", JobSpec, {"filter": 'Type == "system"'}, _LIST_JOBS)
        return [job for job in found if job.type == "system" and not job.stop]

    async def job(self, namespace: str, job: str) -> JobSpec | None:
        path = f"/v1/job/{segment(job)}"
        return await retried(lambda: self.nomad.find(path, namespace, JobSpec))

    async def summary(self, namespace: str, job: str) -> JobSummary | None:
        path = f"/v1/job/{segment(job)}/summary"
        return await retried(lambda: self.nomad.find(path, namespace, JobSummary))

    async def unplaced_without(self, key: JobKey, node_ids: Collection[str]) -> list[str]:
        """The groups that Nomad's dry run of the job cannot place if it avoids these nodes."""
        namespace, path = key[0], f"/v1/job/{segment(key[1])}"
        if (job := await self.nomad.find(path, namespace, dict[str, Any])) is None:
            return []
        avoid = [{"LTarget": "${node.unique.id}", "Operand": "!=", "RTarget": n} for n in node_ids]
        job["Constraints"] = [*(job.get("Constraints") or ()), *avoid]
        return await job_updates.unplaced(self.nomad, namespace, job)

    async def drain(
        self, node_id: str, deadline: float, ignore_system: bool, meta: Mapping[str, str]
    ) -> None:
        spec = {"Deadline": round(deadline * 1e9), "IgnoreSystemJobs": ignore_system}
        await self._write(node_id, "drain", {"DrainSpec": spec, "Meta": meta})

    async def cancel_drain(self, node_id: str, *, eligible: bool, meta: Mapping[str, str]) -> None:
        body = {"DrainSpec": None, "MarkEligible": eligible, "Meta": meta}
        await self._write(node_id, "drain", body)

    async def make_eligible(self, node_id: str) -> None:
        await self._write(node_id, "eligibility", {"Eligibility": "eligible"})

    async def purge(self, node_id: str) -> None:
        await self._write(node_id, "purge", {})

    async def _write(self, node_id: str, action: str, body: Mapping[str, object]) -> None:
        path, needs = f"/v1/node/{segment(node_id)}/{action}", _node_policy("write")
        try:
            await self.nomad.send(
                "PUT", path, "default", WRITES, body={"NodeID": node_id, **body}, needs=needs
            )
        except NomadError as error:
            if 400 <= error.status < 500 or "node not found" in str(error):
                raise Refused(str(error)) from None
            raise

    async def _list(
        self, path: str, kind: type[T], params: Mapping[str, str], needs: str
    ) -> list[T]:
        convert = partial(api.structure, kind=kind, what=f"reply to {path}")
        return await self._pages(path, convert, params, needs)

    async def _pages(
        self, path: str, convert: Callable[[Any], T], params: Mapping[str, str], needs: str
    ) -> list[T]:
        def get(page: Mapping[str, str]) -> Awaitable[Reply]:
            asked = {**params, **page}
            return retried(lambda: self.nomad.send("GET", path, "*", READS, asked, needs=needs))

        return await paging.read_list(get, convert, path)


async def retried(read: Callable[[], Awaitable[T]]) -> T:
    """A step takes several reads, so a proxy that drops some must not stop every step."""
    for _ in range(2):
        try:
            return await read()
        except NomadError as error:
            if error.status not in (502, 503, 504):
                raise
        except Refused:
            raise
        except PluginError:
            continue
    return await read()


def _node_policy(level: str) -> str:
    return f'node {{ policy = "{level}" }}'
