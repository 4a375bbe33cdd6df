"""`nomad-target`: the count of a job's task group."""

from collections.abc import Sequence

import trio
from attrs import evolve, frozen

from autoscaler.config.policy import group_key
from autoscaler.config.problems import suggest
from autoscaler.decide import settings
from autoscaler.nomad import api
from autoscaler.nomad.client import NomadClient, NomadError
from autoscaler.nomad.readings import Key, Readings
from autoscaler.sdk import Action, Config, Direction, Event, PluginError, Refused, Skipped, Status

_DEPLOYING = "a deployment is in progress"


@frozen
class NomadTarget:
    client: NomadClient
    readings: Readings
    """They save asking for a status that cannot have changed."""
    cluster: str = ""
    """Empty for the agent's own Nomad, whose address may change across a reload."""

    def identify(self, config: Config) -> str:
        namespace, job, group = group_key(config)
        return f"group {group!r} of job {job!r} in {namespace!r} {self.cluster}".rstrip()

    async def status(self, config: Config) -> Status | None:
        key = _key(config)
        return self.readings.unchanged(key) or await self._read(key)

    async def confirm(self, config: Config) -> Status | None:
        """Add the job's index, so that the write fails if anything changes the job first."""
        # The job is read first: a change between the two reads then fails the write too.
        # The scale status has a field of the same name, but it is a different index.
        job = await self._job(config)
        status = await self._read(_key(config))
        if status is None or job is None:
            return status
        return evolve(status, revision=f"{job.type}:{job.job_modify_index}")

    async def obstacle(self, config: Config) -> str:
        namespace, job, _ = group_key(config)
        return _DEPLOYING if await self.client.is_deploying(namespace, job) else ""

    async def scale(self, action: Action, config: Config) -> Skipped | None:
        namespace, job, group = group_key(config)
        job_type, _, index = action.basis.revision.rpartition(":")
        if action.dry_run and job_type == "system":
            # Nomad 1.11 dereferences a system job's count without checking that there is one.
            return None
        body = {
            "Count": None if action.dry_run else action.count,
            "Target": {"Job": job, "Group": group},
            "Message": action.reason,
            "Error": False,
            "Meta": dict(action.meta),
            "JobModifyIndex": int(index or 0),
        }
        try:
            await self.client.scale(namespace, job, body)
        except NomadError as error:
            if "blocked due to active deployment" in str(error):
                return Skipped(reason=_DEPLOYING)
            if "conflicting job modify index" in str(error):
                return Skipped(reason="the job changed after it was read")
            if 400 <= error.status < 500:
                raise Refused(str(error)) from None
            raise
        finally:
            self.readings.touch(namespace, job)
        return None

    async def _read(self, key: Key) -> Status | None:
        began, last = trio.current_time(), self.readings.about_to_read(key)
        if (reply := await self.client.scale_status(*key[:2])) is None:
            return None
        digest = hash(reply.body)
        if last and last.digest == digest:
            status = last.status
        else:
            status = _status(api.structure(reply.json(), api.ScaleStatus, "scale status"), *key[1:])
        self.readings.keep(key, status, digest, began)
        return status

    async def _job(self, config: Config) -> api.Job | None:
        namespace, name, _ = group_key(config)
        try:
            job = await self.client.job(namespace, name)
        except NomadError as error:
            # A token may be allowed to scale a job and not to read it.
            if error.status in (403, 405):
                return None
            raise
        except PluginError:
            # Nomad takes a job called "a/versions" for a route of job "a".
            if "/" in name:
                return None
            raise
        return job if job and job.id == name else None


def _key(config: Config) -> Key:
    return *group_key(config), settings.flag(config, "dry-run")


def _status(found: api.ScaleStatus, job: str, name: str, dry_run: bool) -> Status:
    if name not in found.task_groups:
        raise PluginError(f'job "{job}" has no group "{name}"{suggest(name, found.task_groups)}')
    group = api.structure(found.task_groups[name], api.GroupStatus, "scale status")
    return Status(
        desired=group.desired,
        running=group.running,
        stopped=found.job_stopped,
        last_event=_last_event(group.events, dry_run=dry_run),
    )


def _last_event(events: Sequence[object], *, dry_run: bool) -> Event | None:
    for event in (api.structure(each, api.ScalingEvent, "scaling event") for each in events):
        if event.count is not None:
            direction = Direction.between(event.previous_count, event.count)
            return Event(time=event.time / 1e9, direction=direction, count=event.count)
        # Neither a reported error nor a rehearsal holds back a policy that really scales.
        if not event.error and (dry_run or not event.meta.get("nomad_autoscaler.dry_run")):
            return Event(time=event.time / 1e9)
    return None
