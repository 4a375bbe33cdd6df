"""Whether a scale call would change a job's count and nothing else.

A scale call registers the newest spec again as a new version, and the scheduler then brings every
allocation up to that version. So after a failed release it rolls the failed spec out further, and
in a batch job it runs finished work again.
"""

import shlex
from collections import Counter
from collections.abc import Sequence

from attrs import frozen

from autoscaler.nomad import api, overwrites
from autoscaler.nomad.client import NomadError
from autoscaler.nomad.job_api import Deployment, JobClient, VersionedAllocation
from autoscaler.sdk._values import Restriction

_BATCH = ("batch", "sysbatch")


@frozen(kw_only=True)
class JobState:
    """A job, and whatever would make a scale call on it unsafe or futile."""

    job: api.JobHead | None = None
    refusal: str = ""
    """Why there is no `job`."""
    restriction: Restriction | None = None
    deployment: Deployment | None = None
    """The job's deployment, if it is active."""
    releasing: bool = False
    """A release has been registered, and its deployment has yet to begin."""
    abandoned: bool = False
    """A scale call's deployment has failed, and Nomad places nothing more until the next call."""
    is_final: bool = False
    """This state lasts until the job itself changes."""


async def read(client: JobClient) -> JobState:
    try:
        if (job := await client.nomad.job_head(client.namespace, client.job)) is None:
            return JobState(refusal="Nomad does not return the job")
        return await (_of_batch if job.type in _BATCH else _of_service)(client, job)
    except NomadError as error:
        # A token may be allowed to scale a job and not to read it, and a proxy may do the same.
        if error.status in (403, 405):
            return JobState(refusal=str(error))
        raise


async def _of_batch(client: JobClient, job: api.JobHead) -> JobState:
    if why := _as_template_or_child(job) or await _as_finished(client, job):
        return JobState(job=job, restriction=Restriction("not-scalable", why), is_final=True)
    return JobState(job=job)


def _as_template_or_child(job: api.JobHead) -> str:
    kind = "periodic" if job.periodic is not None else "parameterized"
    if job.parent_id:
        return f'it is one run of job "{job.parent_id}", and a scale call would run its work again'
    if job.is_a_template:
        return f"it is a {kind} job, so its count is that of each future run and follows no load"
    return ""


async def _as_finished(client: JobClient, job: api.JobHead) -> str:
    groups = await api.structure_list(job.task_groups, api.GroupCount, "job")
    if job.status == "dead":
        # One that has been scaled to zero is dead too, and has nothing to run again.
        what = "has finished" if any(each.count for each in groups) else ""
    else:
        listed = await client.allocations()
        finished = any(each.has_finished and each.job_version == job.version for each in listed)
        finished = finished or await _has_collected(client, groups, listed)
        what = "has finished allocations" if finished else ""
    return what and f"it is a batch job that {what}, and a scale call would run that work again"


async def _has_collected(
    client: JobClient, groups: Sequence[api.GroupCount], listed: Sequence[VersionedAllocation]
) -> bool:
    """Whether garbage collection has removed finished allocations, which leaves a gap."""
    if not _gaps(groups, listed) or await client.awaits_scheduler():
        return False
    # In this order, so that an allocation which is placed meanwhile is seen at least once.
    summary = await client.summary()
    gaps = _gaps(groups, await client.allocations())
    return any(each.complete and gaps[name] > max(each.queued, 0) for name, each in summary.items())


def _gaps(groups: Sequence[api.GroupCount], listed: Sequence[VersionedAllocation]) -> Counter[str]:
    kept = Counter(each.task_group for each in listed if each.keeps_its_place)
    return Counter({each.name: each.count for each in groups}) - kept


async def _of_service(client: JobClient, job: api.JobHead) -> JobState:
    deployment = await client.deployment()
    if deployment and deployment.is_active:
        return JobState(job=job, deployment=deployment)
    ended = deployment if deployment and deployment.job_version == job.version else None
    if ended and ended.status == "successful":
        return JobState(job=job, is_final=True)
    if (earlier := await earlier_release(client, job)) is None:
        # If the version is not stable, it is a release that has failed, and nothing resumes that.
        return JobState(job=job, abandoned=bool(ended) and job.stable, is_final=True)
    # A release that has only just been registered has no deployment yet. Nor has one that failed
    # with its canaries, once Nomad has collected the garbage.
    if ended is None and (
        await client.awaits_scheduler()
        or await client.deployment() != deployment
        or await earlier_release(client, job) is None
    ):
        return JobState(job=job, releasing=True)
    why = await _halted(client, job, ended, earlier)
    return JobState(job=job, restriction=Restriction("release-failed", why))


async def earlier_release(client: JobClient, job: api.JobHead) -> int | None:
    """The newest version that allocations still run and that differs in more than its counts."""
    allocations = await client.allocations()
    behind = {a.job_version: a for a in allocations if a.is_live and a.job_version < job.version}
    if not behind:
        return None
    kept = await client.nomad.versions(client.namespace, client.job)
    by_number = {api.structure(each, api.JobHead, "job").version: each for each in kept}
    if job.version not in by_number:
        raise api.Misshapen(f"Nomad does not list version {job.version} of the job")
    newest = await overwrites.read_version(by_number[job.version])
    for number in sorted(behind, reverse=True):
        version = by_number.get(number) or await client.version_run_by(behind[number])
        if version and (await overwrites.read_version(version)).spec != newest.spec:
            return number
    return None


async def _halted(
    client: JobClient, job: api.JobHead, ended: Deployment | None, earlier: int
) -> str:
    how = "is no longer being rolled out"
    if ended:
        how = f"has failed (deployment {ended.id[:8]}: {ended.status_description or ended.status})"
    advice = "release a version that works"
    if (good := await _last_good(client)) is not None:
        revert = shlex.join([f"-namespace={client.namespace}", client.job, str(good)])
        advice = f"run `nomad job revert {revert}` or {advice}"
    return (
        f"version {job.version} of the job {how}, and a scale call would roll it out over the "
        f"allocations that still run version {earlier}; to go on, {advice}"
    )


async def _last_good(client: JobClient) -> int | None:
    """The version to go back to. One that still runs may itself have failed, or not be kept."""
    kept = await client.nomad.versions(client.namespace, client.job)
    specs = [(await overwrites.read_version(each)).spec for each in kept]
    for version, spec in zip(kept, specs, strict=True):
        if (head := api.structure(version, api.JobHead, "job")).stable and spec != specs[0]:
            return head.version
    return None
