from collections.abc import Callable, Iterable, Iterator
from functools import partial

import structlog
import trio
from attrs import Factory, evolve, frozen

from autoscaler.config.policy import group_key
from autoscaler.config.problems import suggest
from autoscaler.decide import settings
from autoscaler.net.http import Reply
from autoscaler.nomad import api, job_state, overwrites
from autoscaler.nomad.client import NomadClient, NomadError
from autoscaler.nomad.deployments import Blocker, origin_of
from autoscaler.nomad.driver_settings import NomadTargetSettings
from autoscaler.nomad.job_api import JobClient
from autoscaler.nomad.job_state import JobState
from autoscaler.nomad.restrictions import Restrictions
from autoscaler.nomad.status_cache import CachedStatus, Key, StatusCache
from autoscaler.sdk import Action, Config, Direction, Event, PluginError, Refused, Skipped, Status
from autoscaler.sdk._errors import OverwroteRelease
from autoscaler.sdk._values import Restriction

log = structlog.get_logger(module="nomad")

_DEPLOYING = "a deployment is in progress"
_CHANGED = "the job changed after it was read"
# From 1.9.4, a scale call without a count panics the server if the job is a system job.
_SAFE_WITHOUT_A_COUNT = ("service", "batch", "sysbatch")
_LOOK_BACK_WITHIN = 5.0


@frozen(kw_only=True)
class _Revision:
    """What the read before a write learned of the job. Nothing, if the token may not read it."""

    type: str = ""
    version: int = 0
    index: int = 0
    blocker: Blocker | None = None
    releasing: bool = False

    @classmethod
    def of(cls, status: Status) -> "_Revision":
        return status.revision if isinstance(status.revision, cls) else cls()

    @property
    def obstacle(self) -> str:
        if self.releasing:
            return f"version {self.version} has been released, and its deployment has yet to begin"
        return str(self.blocker or "")


@frozen
class NomadTarget:
    """`nomad-target`: the target that reads and sets the count of a job's task group."""

    client: NomadClient
    readings: StatusCache
    """They save asking for a status that cannot have changed."""
    cluster: str = ""
    """Empty for the agent's own Nomad, whose address may change across a reload."""
    newest_client: Callable[[], NomadClient | None] = lambda: None
    """A write outlives a reload, after which the token that it was sent with may be revoked."""
    restrictions: Restrictions = Factory(Restrictions)
    settings: NomadTargetSettings = Factory(NomadTargetSettings)

    def identify(self, config: Config) -> str:
        namespace, job, group = group_key(config)
        return f"group {group!r} of job {job!r} in {namespace!r} {self.cluster}".rstrip()

    async def status(self, config: Config) -> Status | None:
        key = _key(config)
        if (reading := self.readings.unchanged(key) or await self._read(key)) is None:
            return None
        if reading.status.stopped:
            return reading.status
        job, index = key[:2], reading.job_index
        if not self.restrictions.is_current(job, index):
            await self.restrictions.refresh(job, index, partial(self._job_state, config))
        return self.restrictions.added_to(reading.status, job, index)

    async def confirm(self, config: Config) -> Status | None:
        """Add the job's index, so that the write fails if anything changes the job first."""
        # The job is read first: a change between the two reads then fails the write too.
        # The scale status has a field of the same name, but it is a different index.
        key, state = _key(config), await self._job_state(config)
        if (fetched := await self._fetch(key)) is None:
            return None
        (reading, reply), job = fetched, state.job
        self.restrictions.keep(key[:2], job.modify_index if job else reading.job_index, state)
        if job is None:
            return evolve(reading.status, restriction=state.restriction)
        blocker = None
        if deployment := state.deployment:
            origin = origin_of(deployment, job, _decoded(reply).task_groups)
            blocker = Blocker(deployment=deployment, job=job, origin=origin)
        revision = _Revision(
            type=job.type,
            version=job.version,
            index=job.job_modify_index,
            blocker=blocker,
            releasing=state.releasing,
        )
        return evolve(
            reading.status,
            revision=revision,
            restriction=state.restriction,
            abandoned=state.abandoned,
        )

    async def obstacle(self, config: Config) -> str:
        if (status := await self.confirm(config)) is None:
            return ""
        return status.restriction.reason if status.restriction else _Revision.of(status).obstacle

    async def scaling_events(self, config: Config) -> list[api.ScalingEvent]:
        """The group's last 20, by anyone."""
        namespace, job, group = group_key(config)
        reply = await self.client.scale_status(namespace, job)
        return list(_events(_group(_decoded(reply), job, group))) if reply else []

    async def scale(self, action: Action, config: Config) -> Skipped | None:
        namespace, job, group = group_key(config)
        read = _Revision.of(action.basis)
        if action.dry_run and read.type not in _SAFE_WITHOUT_A_COUNT:
            return None
        # Nomad would refuse the call, unless the deployment had failed since, which is worse.
        if not action.dry_run and (skipped := await self._clear_the_way(action, config)):
            return skipped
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
                return Skipped(reason=_CHANGED)
            if 400 <= error.status < 500:
                raise Refused(str(error)) from None
            raise
        finally:
            self.readings.touch(namespace, job)
        if not action.dry_run:
            await self._look_back(action, config, reply)
        return None

    async def _clear_the_way(self, action: Action, config: Config) -> Skipped | None:
        """End the deployment that blocks the action if that is safe, or else say why it waits."""
        if restriction := action.basis.restriction:
            return Skipped(reason=restriction.reason)
        read = _Revision.of(action.basis)
        if (blocker := read.blocker) is None:
            return Skipped(reason=read.obstacle) if read.releasing else None
        allowed = self.settings.ends_own_deployments(config)
        waited = action.waited.get(blocker.deployment.id, 0)
        if (why := blocker.why_it_stays(allowed=allowed, waited=waited)) is None:
            try:
                why = await self._end(blocker, config)
            except PluginError as error:
                why = f"it cannot be ended: {error}"
        if why is not None:
            reason = f"{blocker}; {why}" if why else str(blocker)
            return Skipped(reason=reason, obstacle=blocker.deployment.id)
        # Older Nomad ignores the index in a scale call.
        try:
            now = await self._job_state(config)
        except PluginError as error:
            raise Refused(str(error)) from None
        same = now.job is not None and now.job.job_modify_index == read.index
        return None if same and not now.restriction else Skipped(reason=_CHANGED)

    async def _end(self, blocker: Blocker, config: Config) -> str | None:
        """Return why it was not ended, if it was not."""
        client = JobClient(self.client, *group_key(config)[:2])
        # Nomad keeps the Stable flag through auto_revert, and older ones through `job revert`.
        if await job_state.earlier_release(client, blocker.job) is not None:
            return "it is left to run, since it also replaces allocations of an earlier release"
        # An operator may have paused it since it was read.
        latest = await client.deployment()
        if latest is None or (latest.id, latest.status) != (blocker.deployment.id, "running"):
            return "it has just changed"
        await client.fail(latest)
        message = "ended a deployment that the autoscaler's own scale call began"
        log.info(message, target=self.identify(config), deployment=latest.id)
        return None

    async def _job_state(self, config: Config) -> JobState:
        state = await job_state.read(JobClient(self.client, *group_key(config)[:2]))
        if state.job is None and self.settings.require_read_job:
            why = "it cannot tell whether a scale call would roll out a failed release or run"
            why += f" finished work again: {state.refusal}"
            return evolve(state, restriction=Restriction("blocked", why))
        return state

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

    async def _read(self, key: Key) -> CachedStatus | None:
        return fetched[0] if (fetched := await self._fetch(key)) else None

    async def _fetch(self, key: Key) -> tuple[CachedStatus, Reply] | None:
        # In this order, or a job's first reading would seem to be from before it was followed.
        last, began = self.readings.about_to_read(key), trio.current_time()
        if (reply := await self.client.scale_status(*key[:2])) is None:
            return None
        digest = hash(reply.body)
        if last and last.digest == digest:
            status, job_index = last.status, last.job_index
        else:
            found = _decoded(reply)
            status, job_index = _status(found, *key[1:]), found.job_modify_index
        return self.readings.keep(key, status, job_index, digest, began), reply


def _key(config: Config) -> Key:
    return *group_key(config), "dry-run" in config and settings.flag(config, "dry-run")


def _decoded(reply: Reply) -> api.ScaleStatus:
    return api.structure(reply.json(), api.ScaleStatus, "scale status")


def _group(found: api.ScaleStatus, job: str, name: str) -> api.GroupStatus:
    if name not in found.task_groups:
        raise PluginError(f'job "{job}" has no group "{name}"{suggest(name, found.task_groups)}')
    return api.structure(found.task_groups[name], api.GroupStatus, "scale status")


def _status(found: api.ScaleStatus, job: str, name: str, dry_run: bool) -> Status:
    group = _group(found, job, name)
    last_set = next((each.count for each in _events(group) if each.count is not None), None)
    return Status(
        desired=group.desired,
        running=group.running,
        stopped=found.job_stopped,
        last_event=_last_event(_events(group), dry_run=dry_run),
        set_by_release=last_set != group.desired,
    )


def _events(group: api.GroupStatus) -> Iterator[api.ScalingEvent]:
    return (api.structure(each, api.ScalingEvent, "scaling event") for each in group.events)


def _last_event(events: Iterable[api.ScalingEvent], *, dry_run: bool) -> Event | None:
    for event in events:
        if event.count is not None:
            direction = Direction.between(event.previous_count, event.count)
            return Event(time=event.time / 1e9, direction=direction, count=event.count)
        # Neither a reported error nor a rehearsal holds back a policy that really scales.
        if not event.error and (dry_run or not event.meta.get("nomad_autoscaler.dry_run")):
            return Event(time=event.time / 1e9)
    return None
