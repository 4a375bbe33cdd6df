"""`nomad-target`: the count of a job's task group."""

from collections.abc import Callable, Sequence

import structlog
import trio
from attrs import Factory, evolve, frozen

from autoscaler.config.policy import group_key
from autoscaler.config.problems import suggest
from autoscaler.decide import settings
from autoscaler.net.http import Reply
from autoscaler.nomad import api, overwrites
from autoscaler.nomad.client import NomadClient, NomadError
from autoscaler.nomad.readings import Key, Readings
from autoscaler.sdk import Action, Config, Direction, Event, PluginError, Refused, Skipped, Status
from autoscaler.sdk._errors import OverwroteRelease

log = structlog.get_logger(module="nomad")

_DEPLOYING = "a deployment is in progress"
# From 1.9.4, a scale call without a count panics the server if the job is a system job.
_SAFE_WITHOUT_A_COUNT = ("service", "batch", "sysbatch")
_LOOK_BACK_WITHIN = 5.0


@frozen
class _Revision:
    """What the read before a write learned of the job. Nothing, if the token may not read it."""

    type: str = ""
    version: int = 0
    index: int = 0

    def __str__(self) -> str:
        return f"{self.type}:{self.version}:{self.index}"

    @classmethod
    def of(cls, status: Status) -> "_Revision":
        if not status.revision:
            return cls()
        kind, version, index = status.revision.rsplit(":", 2)
        return cls(kind, int(version), int(index))


@frozen
class NomadTarget:
    client: NomadClient
    readings: Readings
    """They save asking for a status that cannot have changed."""
    cluster: str = ""
    """Empty for the agent's own Nomad, whose address may change across a reload."""
    newest_client: Callable[[], NomadClient | None] = lambda: None
    """A write outlives a reload, after which the token that it was sent with may be revoked."""
    _unreadable: set[str] = Factory(set)
    """The namespaces for which the lack of read-job has been logged."""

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
        return evolve(status, revision=str(_Revision(job.type, job.version, job.job_modify_index)))

    async def obstacle(self, config: Config) -> str:
        namespace, job, _ = group_key(config)
        return _DEPLOYING if await self.client.is_deploying(namespace, job) else ""

    async def scale(self, action: Action, config: Config) -> Skipped | None:
        namespace, job, group = group_key(config)
        read = _Revision.of(action.basis)
        if action.dry_run and read.type not in _SAFE_WITHOUT_A_COUNT:
            return None
        body = {
            "Count": None if action.dry_run else action.count,
            "Target": {"Job": job, "Group": group},
            "Message": action.reason,
            "Error": False,
            "Meta": dict(action.meta),
            "JobModifyIndex": read.index,
        }
        try:
            reply = await self.client.scale(namespace, job, body)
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
        if not action.dry_run:
            await self._look_back(action, config, reply)
        return None

    async def _look_back(self, action: Action, config: Config, reply: Reply) -> None:
        """Raise if the call overwrote a release. It has landed, so no other trouble fails it."""
        why = "Nomad did not answer in time"
        left = trio.current_effective_deadline() - trio.current_time()
        with trio.move_on_after(max(min(_LOOK_BACK_WITHIN, left / 2), 0)):
            try:
                loss = await self._loss(action, config, reply)
            except PluginError as error:
                why = str(error)
            else:
                if loss:
                    raise OverwroteRelease(loss)
                return
        message = "cannot check whether a scale call overwrote a release"
        log.warning(message, target=self.identify(config), error=why)

    async def _loss(self, action: Action, config: Config, reply: Reply) -> str:
        namespace, job, group = group_key(config)
        read = _Revision.of(action.basis)
        newest = self.newest_client()
        client = newest if newest and newest.cluster == self.client.cluster else self.client
        call = overwrites.ScaleCall(
            namespace=namespace,
            job=job,
            group=group,
            count=action.count,
            basis=action.basis,
            receipt=api.structure(reply.json(), api.Receipt, "reply to a scale call"),
        )
        if not read.index:
            if (status := await client.scale_status(namespace, job)) is None:
                return ""
            events = _group(_decoded(status), job, group).events
            found = await api.structure_list(events, api.ScalingEvent, "scaling event")
            return overwrites.loss_in_events(call, found)
        # Usually ours is the very next version, and there is no need to fetch six.
        now = await client.job_head(namespace, job)
        expected = read.version + 1, call.receipt.job_modify_index
        if now is None or (now.version, now.job_modify_index) == expected:
            return ""
        kept = await client.versions(namespace, job)
        versions = [await overwrites.read_version(each) for each in kept]
        return overwrites.loss_in_versions(call, read.index, versions)

    async def _read(self, key: Key) -> Status | None:
        began, last = trio.current_time(), self.readings.about_to_read(key)
        if (reply := await self.client.scale_status(*key[:2])) is None:
            return None
        digest = hash(reply.body)
        if last and last.digest == digest:
            status = last.status
        else:
            status = _status(_decoded(reply), *key[1:])
        self.readings.keep(key, status, digest, began)
        return status

    async def _job(self, config: Config) -> api.JobHead | None:
        namespace, name, _ = group_key(config)
        try:
            job = await self.client.job_head(namespace, name)
        except NomadError as error:
            # A token may be allowed to scale a job and not to read it.
            if error.status == 403 and namespace not in self._unreadable:
                self._unreadable.add(namespace)
                message = "cannot read jobs, so a scale call may overwrite a release unnoticed"
                log.warning(message, error=str(error))
            if error.status in (403, 405):
                return None
            raise
        except api.Misshapen:
            # Nomad takes a job called "a/versions" for a route of job "a".
            if "/" in name:
                return None
            raise
        return job if job and job.id == name else None


def _key(config: Config) -> Key:
    return *group_key(config), settings.flag(config, "dry-run")


def _decoded(reply: Reply) -> api.ScaleStatus:
    return api.structure(reply.json(), api.ScaleStatus, "scale status")


def _group(found: api.ScaleStatus, job: str, name: str) -> api.GroupStatus:
    if name not in found.task_groups:
        raise PluginError(f'job "{job}" has no group "{name}"{suggest(name, found.task_groups)}')
    return api.structure(found.task_groups[name], api.GroupStatus, "scale status")


def _status(found: api.ScaleStatus, job: str, name: str, dry_run: bool) -> Status:
    group = _group(found, job, name)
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
