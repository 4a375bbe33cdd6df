"""The kills for want of memory that Nomad still knows of.

It keeps a task's last ten events, for as long as it keeps the allocation.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from attrs import Factory, frozen

from autoscaler.decide.sizing.values import Kill, TaskKey
from autoscaler.net.http import Reply
from autoscaler.nomad import api, paging
from autoscaler.nomad.client import READS, NomadClient, NomadError, capability
from autoscaler.nomad.node_api import Cpu

PATH = "/v1/allocations"
FILTER = (
    "any TaskStates as _, state { any state.Events as event "
    '{ ("oom_killed" in event.Details and event.Details.oom_killed == "true") '
    'or ("signal" in event.Details and event.Details.signal == "9") } }'
)
_STOPS = ("Killing", "Restart Signaled", "Signaling")
"""The events after which Nomad itself may send SIGKILL."""
# The list does not name a job's parent, but Nomad makes a run's ID from it.
_RUN = re.compile(r"(/dispatch-([^/]*-)?\d+-[0-9a-f]{8})?(/periodic-\d+)?\Z")


@frozen(kw_only=True)
class _Event:
    type: str = ""
    time: int = 0
    details: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class _State:
    events: tuple[_Event, ...] = ()


@frozen(kw_only=True)
class _Memory:
    memory_mb: int = 0
    memory_max_mb: float = 0
    """-1 is no limit."""


@frozen(kw_only=True)
class Granted:
    """What an allocation has for one task."""

    cpu: Cpu = api.named("Cpu", Factory(Cpu))
    memory: _Memory = Factory(_Memory)

    @property
    def memory_limit(self) -> int:
        """Unless oversubscription is on, Nomad grants no `memory_max`, whatever the job says."""
        return max(self.memory.memory_mb, int(self.memory.memory_max_mb))


@frozen(kw_only=True)
class _Resources:
    tasks: dict[str, Granted] = Factory(dict)


@frozen(kw_only=True)
class _Allocation:
    namespace: str = "default"
    job_id: str
    job_type: str = ""
    task_group: str
    task_states: dict[str, _State] = Factory(dict)
    allocated_resources: _Resources = Factory(_Resources)


async def read(client: NomadClient, namespace: str) -> Mapping[TaskKey, Sequence[Kill]]:
    """Each task's kills, oldest first. The namespace may be `*`."""
    try:
        listed = await _list(client, namespace, {"filter": FILTER})
    except NomadError as error:
        # An older Nomad has no `any` in its filters.
        if error.status not in (400, 500):
            raise
        listed = await _list(client, namespace, {})
    found: dict[TaskKey, list[Kill]] = {}
    for kills in listed:
        for task, kill in kills:
            found.setdefault(task, []).append(kill)
    return {task: sorted(kills) for task, kills in found.items()}


def parent_of(job_id: str, job_type: str) -> str:
    """The periodic or parameterized job that this is a run of, or else the job itself."""
    return _RUN.sub("", job_id, count=1) if job_type in ("batch", "sysbatch") else job_id


async def _list(
    client: NomadClient, namespace: str, only: Mapping[str, str]
) -> list[list[tuple[TaskKey, Kill]]]:
    async def get(page: Mapping[str, str]) -> Reply:
        params, needs = {"resources": "true", **only, **page}, capability("read-job", namespace)
        return await client.send("GET", PATH, namespace, READS, params, needs=needs)

    return await paging.read_list(get, _kills_of, PATH)


def _kills_of(listed: object) -> list[tuple[TaskKey, Kill]]:
    found = api.structure(listed, _Allocation, "list of allocations")
    job, kills = parent_of(found.job_id, found.job_type), []
    for name, state in found.task_states.items():
        limit = found.allocated_resources.tasks.get(name, Granted()).memory_limit
        task = TaskKey(found.namespace, job, found.task_group, name)
        kills += [(task, each) for each in _kills_among(state.events, limit)]
    return kills


def _kills_among(events: Sequence[_Event], limit: int) -> Iterator[Kill]:
    is_being_stopped = False
    for each in events:
        if each.type in ("Started", *_STOPS):
            is_being_stopped = each.type in _STOPS
        elif each.details.get("oom_killed") == "true":
            yield Kill(each.time / 1e9, limit)
        elif each.details.get("signal") == "9" and not is_being_stopped:
            yield Kill(each.time / 1e9, limit, is_reported=False)
