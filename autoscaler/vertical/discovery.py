"""Finds the `scaling` blocks of tasks, which open-source Nomad accepts but does not list.

One filtered list names the jobs that have any, and a job is read only when its index moves. The
list is polled: a blocking query would return on each change of any job's allocations.
"""

from collections.abc import Awaitable, Iterator, Mapping, Sequence
from functools import partial

import structlog
import trio
from attrs import define, field, frozen

from autoscaler.config.agent import Nomad
from autoscaler.config.catalog import Catalog, PolicyFeed
from autoscaler.config.jobspec import fetched_task_draft
from autoscaler.config.policy import PolicyDraft, group_key
from autoscaler.config.rules import Rules
from autoscaler.net.http import Reply
from autoscaler.nomad import api, paging
from autoscaler.nomad.client import READS, NomadClient, NomadError, capability
from autoscaler.nomad.jobspec_api import JobKey
from autoscaler.sdk import PluginError
from autoscaler.tasks.concurrency import for_each
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.vertical.jobs import JobReadings, SizedJob

log = structlog.get_logger(module="policy")

FILTER = "any TaskGroups as g { any g.Tasks as t { t.ScalingPolicies is not empty } }"
_EVERY = 30.0
_AFTER_A_REFUSAL = 600.0
_DEADLINE = 30.0
_AT_ONCE = 2


@frozen(kw_only=True)
class JobStub:
    """An entry in Nomad's list of jobs."""

    id: str
    namespace: str = "default"
    parent_id: str = ""
    job_modify_index: int = 0

    @property
    def key(self) -> JobKey:
        return self.namespace, self.id


@define
class KnownTaskPolicies:
    """What the search has found. It outlives reloads."""

    settings: Nomad | None = None
    """Those with which it last searched."""
    catalog: Catalog = field(factory=Catalog)
    by_job: dict[JobKey, tuple[SizedJob, Sequence[PolicyDraft]]] = field(factory=dict)
    due: float = 0.0
    was_refused: bool = False


async def jobs_with_policies(client: NomadClient, namespace: str) -> list[JobStub]:
    """Less the runs of periodic and parameterized jobs, which copy their parent's blocks."""
    needs = capability("list-jobs", namespace)

    def get(page: Mapping[str, str]) -> Awaitable[Reply]:
        params = {"filter": FILTER, **page}
        return client.send("GET", "/v1/jobs", namespace, READS, params, needs=needs)

    convert = partial(api.structure, kind=JobStub, what="list of jobs")
    return [each for each in await paging.read_list(get, convert, "/v1/jobs") if not each.parent_id]


def drafts_of(job: SizedJob) -> Iterator[PolicyDraft]:
    for task in job.tasks.values():
        yield from filter(None, (fetched_task_draft(task.key, each) for each in task.scaling))


@frozen
class TaskPolicies:
    """The policy source for the `scaling` blocks of tasks."""

    client: NomadClient
    config: Nomad
    rules: Rules
    known: KnownTaskPolicies
    jobs: JobReadings
    feed: PolicyFeed

    async def run(self) -> None:
        known = self.known
        if (before := known.settings) != self.config:
            here = self.config.address, self.config.region
            is_same = before is not None and (before.address, before.region) == here
            self._retain([key for key in known.by_job if is_same and self.config.watches(key[0])])
            known.settings, known.due = self.config, 0.0
        # After a reload, go on with what we knew, whether or not Nomad answers now.
        for key in list(known.by_job):
            self._offer(key)
            await trio.lowlevel.checkpoint()
        while True:
            await trio.sleep_until(known.due)
            wait = await self._search()
            known.due = trio.current_time() + wait

    async def confirm(self, policy_id: str) -> bool:
        """Whether its job still has this version of the policy."""
        if (draft := self.known.catalog.draft(policy_id)) is None:
            return False
        job = await self.jobs.read(self.client, key := group_key(draft.owner)[:2])
        if job is None or draft not in drafts_of(job):
            self._admit(key, job)
            return False
        return True

    async def _search(self) -> float:
        """Return the time until the next."""
        names = self.config.namespaces
        ask = partial(jobs_with_policies, self.client, names[0] if len(names) == 1 else "*")
        if isinstance(listed := await bounded(_DEADLINE, ask), Failed):
            return self._failed(listed)
        stubs = [each for each in listed if self.config.watches(each.namespace)]
        self._retain([each.key for each in stubs])
        failures = []

        async def follow(stub: JobStub) -> None:
            read = partial(self.jobs.at_index, self.client, stub.key, stub.job_modify_index)
            if isinstance(job := await bounded(_DEADLINE, read), Failed):
                failures.append(f'cannot read job "{stub.id}": {job.reason}')
            else:
                self._admit(stub.key, job)
            await trio.lowlevel.checkpoint()

        await for_each(stubs, _AT_ONCE, follow)
        self.known.was_refused = False
        if failures:
            self.feed.failed(PluginError(min(failures)))
        else:
            self.feed.recovered()
        return _EVERY

    def _failed(self, failed: Failed) -> float:
        error, known = failed.error, self.known
        if known.by_job:
            self.feed.failed(PluginError(failed.reason))
        # Most tokens are only meant for counts, and that Nomad is down is said elsewhere.
        elif isinstance(error, NomadError) and 400 <= error.status < 500:
            if not known.was_refused:
                log.info("the scaling blocks of tasks are not looked for", reason=failed.reason)
            known.was_refused = True
            return _AFTER_A_REFUSAL
        return _EVERY

    def _admit(self, key: JobKey, job: SizedJob | None) -> None:
        before, drafts = self.known.by_job.get(key, (None, ()))
        if job is before:
            return
        if job is None:
            del self.known.by_job[key]
        else:
            self.known.by_job[key] = job, list(drafts_of(job))
        for gone in {each.id for each in drafts} - set(self._offer(key)):
            self.known.catalog.forget(gone)
            self.feed.put(gone, None)

    def _offer(self, key: JobKey) -> list[str]:
        _, drafts = self.known.by_job.get(key, (None, ()))
        for draft in drafts:
            self.feed.put(draft.id, self.known.catalog.admit(draft, self.rules))
        return [each.id for each in drafts]

    def _retain(self, keys: Sequence[JobKey]) -> None:
        known = self.known
        known.by_job = {key: known.by_job[key] for key in keys if key in known.by_job}
        ids = {draft.id for _, drafts in known.by_job.values() for draft in drafts}
        known.catalog.retain(ids)
        self.feed.retain(ids)
