"""`app-sizing-nomad`: the target whose count is what a task reserves of one resource."""

import math
from collections.abc import Mapping, Sequence

import trio
from attrs import evolve, field, frozen

from autoscaler.config.agent import ApplicationSizing
from autoscaler.config.policy import task_key
from autoscaler.config.problems import suggest
from autoscaler.decide.sizing.values import Kill, Resource, TaskKey
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.job_api import JobClient
from autoscaler.nomad.task_sizes import SizedTask
from autoscaler.runtime.controller import PolicyRun
from autoscaler.sdk import Action, Config, Direction, Event, PluginError, Skipped, Status
from autoscaler.sdk._values import Restriction, Undo
from autoscaler.vertical.job_resizer import JobResizer
from autoscaler.vertical.jobs import SizedJob
from autoscaler.vertical.resize import LANDS_WITHIN, Resize, judged
from autoscaler.vertical.resize_store import ResizeStore
from autoscaler.vertical.rivals import Rivals
from autoscaler.vertical.state import ClusterSizes, SizeState


@frozen(kw_only=True)
class SizingPlugin:
    """A block of the agent's config. Each policy works through a `TaskTarget` of its own."""

    client: NomadClient
    settings: ApplicationSizing
    shared: ClusterSizes
    addresses: Mapping[str, str | None] = field(repr=False)
    """Of the agent's sources, by name. One may hold a password."""
    cluster: str = ""
    """Empty for the agent's own Nomad, whose address may change across a reload."""

    def identify(self, config: Config) -> str:
        namespace, job, group, task = task_key(config)
        what = "CPU" if config["Resource"] == Resource.CPU else "memory"
        of_job = f"job {job!r} in {namespace!r} {self.cluster}".rstrip()
        return f"{what} of task {task!r} in group {group!r} of {of_job}"


@frozen
class TaskTarget:
    """One policy's task."""

    plugin: SizingPlugin
    run: PolicyRun
    resource: Resource
    rivals: Rivals

    @property
    def key(self) -> TaskKey:
        return task_key(self.run.policy.target_config)

    @property
    def applies(self) -> bool:
        return self.plugin.settings.apply and self.run.policy.applies

    @property
    def _own(self) -> SizeState:
        return self.run.state.of(SizeState)

    @property
    def _store(self) -> ResizeStore:
        return ResizeStore(self.plugin.client, self.plugin.settings)

    def identify(self, config: Config) -> str:
        return self.plugin.identify(config)

    async def status(self, config: Config) -> Status | None:
        return await self._status(afresh=False)

    async def confirm(self, config: Config) -> Status | None:
        return await self._status(afresh=True)

    async def scale(self, action: Action, config: Config) -> Skipped | None:
        if action.dry_run:
            return None
        resizer = JobResizer(self.run, self._store, self.plugin.shared, self.key, self.resource)
        return await resizer.apply(action)

    async def kills(self) -> Sequence[Kill]:
        if self.resource is not Resource.MEMORY or (spec := self._own.spec) is None:
            return ()
        return spec.memory_kills(await self.plugin.shared.kills(self.plugin.client, self.key))

    async def _status(self, *, afresh: bool) -> Status | None:
        own, jobs = self._own, self.plugin.shared.jobs
        if self.applies and not own.has_read_the_record:
            stored = await self._store.read(self.key, self.resource)
            # A write that ended meanwhile knows better.
            if not own.has_read_the_record:
                own.resize, own.has_read_the_record, own.is_rolling = stored, True, bool(stored)
        is_open = self.applies and own.resize and not own.resize.closed
        read = jobs.read if afresh or (is_open and own.is_rolling) else jobs.recent
        if (job := await read(self.plugin.client, self.key[:2])) is None:
            return None
        task = own.spec = self._task_in(job)
        size = evolve(task.size(self.resource), released=job.released.get(self.key))
        own.task = size
        status = Status(
            desired=size.reserved,
            running=size.reserved,
            stopped=job.is_stopped,
            revision=job.head.job_modify_index,
        )
        if is_open and own.resize:
            await self._follow(own.resize, job, size.reserved)
        resize = own.resize if self.applies else None
        # It is recorded before it is sent, and one that did not land starts no cooldown.
        if resize and (resize.failure or size.reserved == resize.after):
            status = evolve(status, last_event=Event(time=resize.time, direction=resize.direction))
        if resize and resize.is_to_be_undone and size.reserved == resize.after:
            why = f"putting back {resize.before} {self.resource.unit}, as {self._harm(resize)}"
            return evolve(status, undo=Undo(resize.before, why))
        return evolve(status, restriction=self._restriction(job, task, afresh=afresh))

    def _harm(self, resize: Resize) -> str:
        return f"at {resize.after} {self.resource.unit} {resize.failure}"

    def _task_in(self, job: SizedJob) -> SizedTask:
        key, region = self.key, self.run.policy.target_config.get("Region")
        if region and region != job.region:
            raise PluginError(f'the policy is for region "{region}", and this is "{job.region}"')
        if key not in job.tasks:
            hint = suggest(key.task, [each.task for each in job.tasks if each.group == key.group])
            raise PluginError(f'job "{key.job}" has no task "{key.task}" in "{key.group}"{hint}')
        return job.tasks[key]

    async def _follow(self, resize: Resize, job: SizedJob, size: int) -> None:
        """Note what has come of a resize."""
        own, now, deployment = self._own, self.run.runtime.now(), None
        if own.is_rolling:
            listed = await JobClient(self.plugin.client, *self.key[:2]).deployments()
            ours = (each for each in listed if each.job_create_index == resize.job_created)
            deployment = next((e for e in ours if e.job_version == resize.version), None)
        try:
            kills = await self.kills()
        except PluginError:
            kills = ()  # The check says so, and a failed deployment is undone all the same.
        found = judged(resize, job.head, size, deployment, kills, now)
        # A write may have replaced it meanwhile.
        if own.resize is not resize:
            return
        if found != resize and not self.run.policy.dry_run:
            await self._store.write(self.key, self.resource, found)
        if own.resize is resize:
            has_ended = not deployment.is_active if deployment else now - resize.time > LANDS_WITHIN
            own.resize, own.is_rolling = found, bool(found.failure) or not has_ended

    def _restriction(self, job: SizedJob, task: SizedTask, *, afresh: bool) -> Restriction | None:
        if task.cores and self.resource is Resource.CPU:
            why = "the task reserves whole cores, which only `autoscaler rightsize` advises on"
            return Restriction("not-scalable", why)
        if why := self._why_it_only_advises(job, afresh=afresh):
            return Restriction("advised", why)
        shared, resize, clock = self.plugin.shared, self._own.resize, trio.current_time()
        released = job.released.get(self.key)
        if resize and (left := resize.held_until(released) - self.run.runtime.now()) > 0:
            why = f"{self._harm(resize)}, so it waits {math.ceil(left / 3600)}h or for a release"
            return Restriction("advised", why, resize.direction)
        if clock < shared.growth_waits_until:
            return Restriction("advised", "a task that is to grow goes first", Direction.DOWN)
        until, why = shared.slots_taken
        return Restriction("advised", why, Direction.DOWN) if clock < until else None

    def _why_it_only_advises(self, job: SizedJob, *, afresh: bool) -> str:
        policy, head = self.run.policy, job.head
        if not self.applies:
            places = ["its policy"] * (not policy.applies)
            places += ["the agent's dynamic_application_sizing"] * (not self.plugin.settings.apply)
            return f"it only advises: resizing needs apply = true in {' and in '.join(places)}"
        if head.parent_id or (head.type in ("batch", "sysbatch") and not head.is_a_template):
            return "it only advises: a new version of a batch job would run its work again"
        if job.is_multiregion:
            return "it only advises: a new version of the job would reach other regions"
        store = self.run.runtime.store
        if not all(store.readable.values()):
            return "the policies that set counts cannot all be read, and a resize might fight one"
        if rival := self.rivals.of(store, self.key, self.resource, afresh=afresh):
            return f"it only advises: {rival} sets the count by the share of this that is used"
        is_open = policy.checks[0].is_active(self.run.runtime.now())
        return "" if is_open else "it is outside its schedule"
