"""The calls that we make to Nomad."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from attrs import frozen

from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Client, Reply, json_list, segment
from autoscaler.nomad import api
from autoscaler.nomad.job_locks import turn_at
from autoscaler.nomad.token_file import TokenFile
from autoscaler.sdk import PluginError

T = TypeVar("T")

# 20 connections with the one for pauses, and 7 more for stats, whatever the number of jobs.
# A cluster with `nodes_needed` policies adds one, for its blocked work.
WATCHES = Budget("watches", 2)
EVENTS = Budget("events", 1)
READS = Budget("reads", 10)
WRITES = Budget("writes", 4)
LOCKS = Budget("locks", 2)
# Nomad forwards these to its clients, so they hang when a node does.
STATS = Budget("stats", 7)
_POLICY = "/v1/scaling/policy/"
# Nomad looks a prefix up, where it would apply a filter to every item.
_NO_ITEMS = {"prefix": "00000000"}


class NomadError(PluginError):
    """A reply from Nomad other than 200. For a 403, it names the right that the token needs."""

    def __init__(self, reply: Reply, needs: str) -> None:
        # Before 1.9.6, Nomad refuses an event stream with a 500.
        denied = reply.status == 500 and reply.body.strip() == b"Permission denied"
        self.status = 403 if denied else reply.status
        self.said = reply.excerpt()
        hint = f"; the token needs {needs}" if self.status == 403 else ""
        super().__init__(f"Nomad at {reply.describe()}{hint}")


def capability(name: str, namespace: str) -> str:
    """A right, as a refusal should name it."""
    note = ' (policy = "scale" has it only from Nomad 1.11.1)' if name == "read-job" else ""
    return f'the capability "{name}" in namespace "{namespace}"{note}'


def blocking_params(after: int, wait: float) -> dict[str, str]:
    return {"index": str(after), "wait": f"{max(round(wait * 1000), 1)}ms"} if after else {}


def index_of(reply: Reply) -> int:
    index = reply.headers.get("x-nomad-index", "")
    return int(index) if index.isdecimal() and len(index) <= 20 else 0


@frozen
class PolicyList:
    """Nomad's list of scaling policies. Decoding it can take a second, and is often needless."""

    _reply: Reply

    @property
    def index(self) -> int:
        return index_of(self._reply)

    @property
    def stamp(self) -> tuple[int, int]:
        """The size tells of a change in what the token may see. The bytes differ on each read."""
        return self.index, len(self._reply.body)

    async def stubs(self) -> list[api.PolicyStub]:
        stub = partial(api.structure, kind=api.PolicyStub, what="list of scaling policies")
        stubs = await json_list(self._reply, stub)
        # Only Nomad Enterprise lists those of tasks, so they are found in their jobs.
        return [each for each in stubs if not each.target.get("Task")]


@frozen
class NomadClient:
    """A client for one Nomad cluster's API."""

    http: Client
    region: str = ""
    token_file: TokenFile | None = None

    @property
    def cluster(self) -> object:
        """A key that is equal for clients that surely speak to the same cluster."""
        return self.http.route.address, self.region

    async def policies(self, namespace: str, *, after: int = 0, wait: float = 0) -> PolicyList:
        """With `after`, wait for an index beyond that one."""
        params = blocking_params(after, wait)
        path, needs = "/v1/scaling/policies", capability("list-scaling-policies", namespace)
        reply = await self.send("GET", path, namespace, WATCHES, params, needs=needs, decode=False)
        return PolicyList(reply)

    async def policy(self, namespace: str, policy_id: str) -> dict[str, Any] | None:
        needs = capability("read-scaling-policy", namespace)
        return await self.find(_POLICY + segment(policy_id), namespace, dict[str, Any], needs=needs)

    async def job_head(self, namespace: str, job: str) -> api.JobHead | None:
        # Nomad takes a job called "a/scale" for a route of job "a", unless a route follows it.
        if "/" in job:
            versions = await self.versions(namespace, job)
            head = api.structure(versions[0], api.JobHead, "job") if versions else None
        else:
            head = await self.find(f"/v1/job/{segment(job)}", namespace, api.JobHead)
        return head if head and head.id == job else None

    async def versions(self, namespace: str, job: str) -> list[dict[str, Any]]:
        """The job's versions, of which Nomad keeps the last six."""
        found = await self.find(f"/v1/job/{segment(job)}/versions", namespace, api.JobVersions)
        return found.versions if found else []

    async def scale_status(self, namespace: str, job: str) -> Reply | None:
        """Not decoded, because it is usually the same as last time."""
        needs = capability("read-job-scaling", namespace)
        async with turn_at((self.cluster, namespace, job), writes=False):
            return await self._get(f"/v1/job/{segment(job)}/scale", namespace, READS, needs)

    async def scale(self, namespace: str, job: str, body: Mapping[str, object]) -> Reply:
        path, needs = f"/v1/job/{segment(job)}/scale", capability("scale-job", namespace)
        async with turn_at((self.cluster, namespace, job), writes=True):
            return await self.send("PUT", path, namespace, WRITES, body=body, needs=needs)

    async def events(self, namespace: str, listen: Callable[[bytes], None]) -> None:
        """Hand over the lines about jobs and allocations as they come, until Nomad ends them."""
        path = "/v1/event/stream?topic=Job&topic=Allocation"
        kind = "before Nomad 1.9.6, to be an ACL token and not a workload identity"
        needs = f"{capability('read-job', namespace)} and, {kind}"
        await self.send("GET", path, namespace, EVENTS, needs=needs, listen=listen)

    async def latest_change(self, namespace: str) -> int | None:
        """The index of the last change to any allocation or evaluation, which a new count makes.

        The list of jobs would need another right. None if a proxy has dropped the index.
        """
        needs, indexes = capability("read-job", namespace), []
        for path in ("/v1/allocations", "/v1/evaluations"):
            reply = await self.send("GET", path, namespace, READS, _NO_ITEMS, needs=needs)
            indexes.append(index_of(reply))
        return max(indexes) if all(indexes) else None

    async def find(
        self,
        path: str,
        namespace: str,
        kind: type[T],
        budget: Budget = READS,
        needs: str = "",
        params: Mapping[str, str] | None = None,
    ) -> T | None:
        """GET one object, or None for a 404. `needs` is the right it takes, by default read-job."""
        needs = needs or capability("read-job", namespace)
        reply = await self._get(path, namespace, budget, needs, params)
        return api.structure(reply.json(), kind, f"reply to {path}") if reply else None

    async def find_all(self, path: str, namespace: str, kind: type[T]) -> list[T]:
        """A list that belongs to a job. It is empty if there is no such job."""
        reply = await self._get(path, namespace, READS, capability("read-job", namespace))
        return await api.structure_list(reply.json() if reply else [], kind, f"reply to {path}")

    async def _get(
        self,
        path: str,
        namespace: str,
        budget: Budget,
        needs: str,
        params: Mapping[str, str] | None = None,
    ) -> Reply | None:
        try:
            return await self.send("GET", path, namespace, budget, params, needs=needs)
        except NomadError as error:
            if error.status == 404:
                return None
            raise

    async def send(
        self,
        method: str,
        path: str,
        namespace: str,
        budget: Budget,
        params: Mapping[str, str] | None = None,
        body: object = None,
        *,
        needs: str,
        listen: Callable[[bytes], None] | None = None,
        decode: bool = True,
    ) -> Reply:
        """`needs` is the ACL that a refusal should suggest."""
        query = {"namespace": namespace, **(params or {})}
        once = "index" in query or "next_token" in query or path.startswith(_POLICY)
        if self.region:
            query["region"] = self.region
        # What a watch or a lock took last time says nothing of the next.
        about = f"{method} {namespace} {path}" if budget in (READS, WRITES) else ""

        async def request(token: str | None) -> Reply:
            header = ("X-Nomad-Token", token) if token else None
            call = partial(self.http.request, method, path, budget, params=query, json_body=body)
            return await call(about=about, once=once, header=header, listen=listen, decode=decode)

        file = self.token_file
        reply = await request(token := await file.current() if file else None)
        if file and reply.status in (401, 403) and await file.current(afresh=True) != token:
            reply = await request(file.token)
        if reply.status != 200:
            raise NomadError(reply, needs)
        return reply
