"""The write of a resize, with all that is looked at just before it."""

from collections.abc import Sequence

import trio
from attrs import frozen

from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.nomad import api, job_state, job_updates, overwrites
from autoscaler.nomad.client import NomadError
from autoscaler.nomad.job_api import JobClient
from autoscaler.nomad.job_updates import JobUpdate
from autoscaler.nomad.task_sizes import Json, resized, without_sizes
from autoscaler.runtime.controller import PolicyRun
from autoscaler.sdk import Action, Direction, PluginError, Refused, Skipped
from autoscaler.vertical.resize import Resize
from autoscaler.vertical.resize_store import ResizeStore
from autoscaler.vertical.state import ClusterSizes, SizeState

_CHANGED = Skipped(reason="the job changed after it was read")
_SLOTS_ASKED_EVERY = 15.0
_CEILING_LASTS = 600.0
_HALVINGS = 3


@frozen
class _Ready:
    update: JobUpdate
    job: Json
    source: Json | None


@frozen
class JobResizer:
    """Registers a task's job again with one number changed."""

    run: PolicyRun
    store: ResizeStore
    shared: ClusterSizes
    key: TaskKey
    resource: Resource

    async def apply(self, action: Action) -> Skipped | None:
        try:
            ready = await self._prepare(action)
        except PluginError as error:
            raise Refused(str(error)) from None
        if isinstance(ready, Skipped):
            return ready
        try:
            if why := action.paused():
                return Skipped(reason=why, expected=True)
            await ready.update.register(ready.job, ready.source)
        except NomadError as error:
            if "conflicting job modify index" in str(error):
                return _CHANGED
            # Nomad answers 500 to a job that it finds invalid.
            if 400 <= error.status < 500 or "error occurred" in error.said:
                raise Refused(str(error)) from None
            raise
        finally:
            self.shared.jobs.doubt(self.key[:2])
        return None

    async def _prepare(self, action: Action) -> _Ready | Skipped:
        nomad, own = self.store.nomad, self.run.state.of(SizeState)
        versions = await nomad.versions(*self.key[:2])
        head = api.structure(job := next(iter(versions), {}), api.JobHead, "job")
        if head.job_modify_index != action.basis.revision:
            return _CHANGED
        undoes, last = bool(action.basis.undo), own.resize
        # What a resize of ours has broken is no failed release, and is ours to mend.
        mends = last and last.failure and await _is_the_latest_release(last, versions)
        if not (mends and undoes) and (why := await self._release_in_the_way(head, bool(mends))):
            return Skipped(reason=why)
        update = JobUpdate(nomad, self.key.namespace, head)
        source = await update.source()
        if not undoes and (skipped := await self._without_room(job, action)):
            return skipped
        if not undoes and (skipped := await self._record(head, action)):
            return skipped
        return _Ready(update, resized(job, self.key, self.resource, action.count), source)

    async def _release_in_the_way(self, head: api.JobHead, may_have_failed: bool) -> str:
        client = JobClient(self.store.nomad, *self.key[:2])
        if head.type in ("batch", "sysbatch"):
            return ""  # Only a periodic or parameterized job gets here, and it runs nothing itself.
        state = await job_state.read(client)
        if state.job is None:
            raise PluginError(state.refusal)
        latest = state.deployment or await client.deployment()
        # A first version has no earlier one, by whose allocations its release would show.
        if state.releasing or (latest and latest.is_active) or await client.awaits_scheduler():
            return f"version {head.version} of the job is still being rolled out"
        ended_so = latest and latest.job_version == head.version and latest.status == "failed"
        has_failed = ended_so or state.restriction or (_has_deployments(head) and not head.stable)
        if has_failed and not may_have_failed:
            advice = "release or revert to one that works"
            return f"version {head.version} of the job has failed; {advice}"
        return ""

    async def _without_room(self, job: Json, action: Action) -> Skipped | None:
        """Nomad stops an allocation first, whether or not the new one has a place."""

        async def fits(size: int) -> bool:
            changed = resized(job, self.key, self.resource, size)
            unplaced = await job_updates.unplaced(self.store.nomad, self.key.namespace, changed)
            return self.key.group not in unplaced

        if await fits(action.count):
            return None
        if action.direction is Direction.UP:
            low, high = action.basis.desired, action.count
            for _ in range(_HALVINGS):
                middle = (low + high) // 2
                low, high = (middle, high) if await fits(middle) else (low, middle)
            self.run.state.of(SizeState).ceiling = low, trio.current_time() + _CEILING_LASTS
        return Skipped(reason=f"Nomad could not place it at {action.count} {self.resource.unit}")

    async def _record(self, head: api.JobHead, action: Action) -> Skipped | None:
        own, clock = self.run.state.of(SizeState), trio.current_time()
        resize = Resize(
            policy=self.run.policy.name,
            before=action.basis.desired,
            after=action.count,
            time=self.run.runtime.now(),
            job_created=head.create_index,
            version=head.version + 1,
        )
        if holders := await self.store.take_a_slot(self.key, resize):
            why = f"max_parallel jobs are being resized: {', '.join(holders)}"
            self.shared.slots_taken = clock + _SLOTS_ASKED_EVERY, why
            if action.direction is Direction.UP:
                self.shared.growth_waits_until = clock + 1.5 * self.run.policy.interval
            return Skipped(reason=why, expected=True)
        # Until it is answered, what is stored is not known.
        own.has_read_the_record = False
        await self.store.write(self.key, self.resource, resize)
        own.resize, own.has_read_the_record, own.is_rolling = resize, True, True
        return None


async def _is_the_latest_release(resize: Resize, versions: Sequence[Json]) -> bool:
    """Whether the job has changed in nothing but counts and sizes since. Nomad keeps six."""
    read = [await overwrites.read_version(without_sizes(each)) for each in versions]
    since = [each.spec for each in read if each.number >= resize.version]
    is_same_job = api.structure(versions[0], api.JobHead, "job").create_index == resize.job_created
    return is_same_job and bool(since) and all(each == since[0] for each in since)


def _has_deployments(head: api.JobHead) -> bool:
    """Only a deployment makes a version stable."""
    updates = (group.get("Update") or {} for group in head.task_groups or ())
    return head.type == "service" and any(each.get("MaxParallel") for each in updates)
