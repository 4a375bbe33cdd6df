"""The write of a resize, with all that is looked at just before it."""

from collections.abc import Sequence
from functools import partial

import trio
from attrs import evolve, frozen

from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.nomad import api, job_state, job_updates, overwrites
from autoscaler.nomad.client import NomadError
from autoscaler.nomad.job_api import JobClient
from autoscaler.nomad.job_updates import JobUpdate
from autoscaler.nomad.task_sizes import Json, resized, tasks_of, without_sizes
from autoscaler.runtime.controller import PolicyRun
from autoscaler.sdk import Action, Direction, PluginError, Refused, Skipped
from autoscaler.tasks.deadline import bounded
from autoscaler.vertical.resize import KILLED, Resize
from autoscaler.vertical.resize_store import ResizeStore
from autoscaler.vertical.state import ClusterSizes, SizeState

_CHANGED = Skipped(reason="the job changed after it was read")
_SLOTS_ASKED_EVERY = 15.0
_CEILING_LASTS = 600.0
# A jobspec sets its own interval, and must not hold up the shrinks of all others by that.
_LONGEST_PRECEDENCE = 450.0
_HALVINGS = 3
_TO_TAKE_BACK = 5.0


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
        earlier = self.run.state.of(SizeState).resize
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
                if not action.basis.undo:
                    await bounded(_TO_TAKE_BACK, partial(self._take_back, earlier))
                raise Refused(str(error)) from None
            raise
        finally:
            self.shared.jobs.doubt(self.key[:2])
        return None

    async def _take_back(self, earlier: Resize | None) -> None:
        """Or a job that is refused each time would keep its slot, and lose its earlier record."""
        if refused := self.run.state.of(SizeState).resize:
            await self.store.give_back(self.key, refused)
            await self._store(earlier or evolve(refused, closed=self.run.runtime.now()))

    async def _prepare(self, action: Action) -> _Ready | Skipped:
        nomad, own = self.store.nomad, self.run.state.of(SizeState)
        versions = await nomad.versions(*self.key[:2])
        head = api.structure(job := next(iter(versions), {}), api.JobHead, "job")
        if head.job_modify_index != action.basis.revision:
            return _CHANGED
        undoes, last = bool(action.basis.undo), own.resize
        if last and not undoes and last.is_tried_again(action.count, self.run.runtime.now()):
            return Skipped(reason=f"it was killed at {last.after} MB too, and can have no more")
        # What a resize of ours has broken is no failed release, and is ours to mend.
        mends = last and last.failure and await self._is_still_ours(last, versions, action)
        if not (mends and undoes) and (why := await self._release_in_the_way(head, bool(mends))):
            return Skipped(reason=why)
        update = JobUpdate(nomad, self.key.namespace, head)
        source = await update.source()
        if last and undoes and (skipped := await self._without_room_to_undo(job, last)):
            return skipped
        if not undoes and (skipped := await self._without_room(job, action)):
            return skipped
        if not undoes and (skipped := await self._record(head, action)):
            return skipped
        return _Ready(update, resized(job, self.key, self.resource, action.count), source)

    async def _is_still_ours(
        self, resize: Resize, versions: Sequence[Json], action: Action
    ) -> bool:
        """Whether the job has since changed only in counts, and by our putting the size back.

        While the harmful size stands, other sizes may differ: it can fail their resizes too.
        """
        specs, stands = [], action.basis.desired == resize.after
        for each in versions:
            head = api.structure(each, api.JobHead, "job")
            if head.version < resize.version or head.create_index != resize.job_created:
                break
            sizes = {t.size(self.resource).reserved for t in tasks_of(each) if t.key == self.key}
            if sizes.isdisjoint((resize.before, resize.after)):
                return False
            plain = without_sizes(each) if stands else resized(each, self.key, self.resource, 0)
            specs.append((await overwrites.read_version(plain)).spec)
        return bool(specs) and all(each == specs[0] for each in specs)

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

    async def _fits(self, job: Json, size: int) -> bool:
        """Nomad stops an allocation first, whether or not the new one has a place."""
        changed = resized(job, self.key, self.resource, size)
        unplaced = await job_updates.unplaced(self.store.nomad, self.key.namespace, changed)
        return self.key.group not in unplaced

    async def _without_room_to_undo(self, job: Json, resize: Resize) -> Skipped | None:
        """The room that a shrink freed may be gone. The kill then grows the task as any other."""
        try:
            if resize.failure != KILLED or await self._fits(job, resize.before):
                return None
        except PluginError:
            return None
        await self._store(evolve(resize, closed=self.run.runtime.now()))
        why = f"Nomad could not place it at {resize.before} MB again, so it grows in steps"
        return Skipped(reason=why)

    async def _without_room(self, job: Json, action: Action) -> Skipped | None:
        fits = partial(self._fits, job)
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
        clock = trio.current_time()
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
                until_it_asks = min(1.5 * self.run.policy.interval, _LONGEST_PRECEDENCE)
                self.shared.growth_waits_until = clock + until_it_asks
            return Skipped(reason=why, expected=True)
        await self._store(resize)
        return None

    async def _store(self, resize: Resize) -> None:
        own = self.run.state.of(SizeState)
        # Until it is answered, what is stored is not known.
        own.has_read_the_record = False
        await self.store.write(self.key, self.resource, resize)
        own.resize, own.has_read_the_record, own.is_rolling = resize, True, True


def _has_deployments(head: api.JobHead) -> bool:
    """Only a deployment makes a version stable."""
    updates = (group.get("Update") or {} for group in head.task_groups or ())
    return head.type == "service" and any(each.get("MaxParallel") for each in updates)
