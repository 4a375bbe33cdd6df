"""The write of a resize, with all that is looked at just before it."""

import trio
from attrs import frozen

from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.nomad import api, job_state, job_updates
from autoscaler.nomad.client import NomadError
from autoscaler.nomad.job_api import JobClient
from autoscaler.nomad.job_updates import JobUpdate
from autoscaler.nomad.task_sizes import Json, resized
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
        job = next(iter(await nomad.versions(*self.key[:2])), {})
        head = api.structure(job, api.JobHead, "job")
        if head.job_modify_index != action.basis.revision:
            return _CHANGED
        undoes = own.resize if action.basis.undo else None
        # Its own release, be that under way or failed, is what an undo replaces.
        is_own = undoes and undoes.version == head.version
        if not is_own and (why := await self._release_in_the_way(head)):
            return Skipped(reason=why)
        update = JobUpdate(nomad, self.key.namespace, head)
        source = await update.source()
        if not undoes and (skipped := await self._without_room(job, action)):
            return skipped
        if not undoes and (skipped := await self._record(head, action)):
            return skipped
        return _Ready(update, resized(job, self.key, self.resource, action.count), source)

    async def _release_in_the_way(self, head: api.JobHead) -> str:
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
        has_failed = latest and latest.job_version == head.version and latest.status == "failed"
        if state.restriction or has_failed or (_has_deployments(head) and not head.stable):
            return (
                f"version {head.version} of the job has failed; release or revert to one that works"
            )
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


def _has_deployments(head: api.JobHead) -> bool:
    """Only a deployment makes a version stable."""
    updates = (group.get("Update") or {} for group in head.task_groups or ())
    return head.type == "service" and any(each.get("MaxParallel") for each in updates)
