"""Follows deployments: health, deadlines, promotion, pauses, failure and auto_revert."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import trio
from attrs import Factory, define

from autoscaler.sim.nomad.jobs import (
    DeploymentState,
    SimAllocation,
    SimDeployment,
    SimJob,
    SimJobVersion,
    SimTaskGroup,
)

if TYPE_CHECKING:
    from autoscaler.sim.nomad.state import State

_RUNNING = "Deployment is running"
_SUCCESSFUL = "Deployment completed successfully"


@define
class DeploymentWatcher:
    """It holds the rules for each job's latest deployment."""

    _state: "State"
    jobs: dict[str, SimJob] = Factory(dict)
    """By the ID of each deployment that they have begun."""

    def begin(self, job: SimJob, groups: dict[str, DeploymentState], lasts: float) -> None:
        deployment, description = self._add(job, groups), _RUNNING
        self.jobs[deployment.id] = job
        if gated := [each for each in groups.values() if each.awaits_promotion]:
            automatic = all(each.update.auto_promote for each in gated)
            description += (
                " pending automatic promotion" if automatic else " but requires manual promotion"
            )
        self._set(job, "running", description)
        if lasts:
            deployment.not_before = trio.current_time() + lasts
            self._state.timers.after(lasts, partial(self._check, job))

    def record_past(self, job: SimJob, groups: dict[str, DeploymentState]) -> None:
        """For a job that is there from the start."""
        for each in groups.values():
            each.placed = each.healthy = each.desired_total
        self._add(job, groups)
        self._succeed(job)

    def cancel(self, job: SimJob) -> None:
        if job.deploying:
            why = "because job is stopped" if job.stopped else "due to newer version of job"
            self._set(job, "cancelled", f"Cancelled {why}")

    def pause(self, job: SimJob, *, paused: bool) -> None:
        if paused:
            self._set(job, "paused", "Deployment is paused")
            return
        self._set(job, "running", _RUNNING)
        for group in job.groups.values():
            self._state.reconciler.reconcile(job, group)
        self._check(job)

    def promote(self, job: SimJob) -> str:
        """Return why not, if it is refused."""
        assert job.deployment is not None
        gated = {n: each for n, each in job.deployment.groups.items() if each.awaits_promotion}
        if not gated:
            return "no canaries to promote"
        for name, each in gated.items():
            healthy = sum(bool(canary.healthy) for canary in job.groups[name].canaries)
            if healthy < each.desired_canaries:
                of = f"{healthy}/{each.desired_canaries}"
                return f'Task group "{name}" has {of} healthy allocations'
        for each in gated.values():
            each.promoted = True
            self._extend_deadline(job, each)
        self._set(job, job.deployment.status, _RUNNING)
        for name in gated:
            self._state.reconciler.promote(job, job.groups[name])
        self._check(job)
        return ""

    def fail(
        self, job: SimJob, description: str = "Deployment marked as failed"
    ) -> SimJobVersion | None:
        """Return the version that auto_revert went back to, if it did."""
        assert job.deployment is not None
        target = None
        if any(each.update.auto_revert for each in job.deployment.groups.values()):
            stable = next((each for each in job.versions if each.stable), None)
            if stable is None:
                description += " - no stable job version to auto revert to"
            elif stable.spec == job.spec:
                description += f" - not rolling back to stable job version {stable.number}"
                description += " as current job has same specification"
            else:
                target = stable
                description += f" - rolling back to job version {stable.number}"
        self._set(job, "failed", description)
        if target:
            self._state.revert(job, target, automatic=True)
            return target
        for group in job.groups.values():
            self._state.reconciler.drop_canaries(job, group)
            self._state.reconciler.reconcile(job, group)
        return None

    def placed(
        self, job: SimJob, group: SimTaskGroup, allocations: Sequence[SimAllocation]
    ) -> None:
        """They are new, or were updated in place."""
        deployment = job.deployment if job.deploying else None
        progress = deployment.groups.get(group.name) if deployment else None
        ours = [each for each in allocations if each.version is job.newest]
        for each in ours:
            each.deployment, each.healthy = deployment if progress else None, None
        if progress and ours:
            progress.placed += len(ours)
            job.replies.clear()
            if progress.progress_by == math.inf:
                self._extend_deadline(job, progress)
            self.watch_health(job, group, [each for each in ours if each.serving])

    def watch_health(
        self, job: SimJob, group: SimTaskGroup, running: Sequence[SimAllocation]
    ) -> None:
        """Those that still run after min_healthy_time are healthy."""
        deployment = job.deployment
        watched = [
            (each, each.started)
            for each in running
            if each.deployment is deployment and each.healthy is None
        ]
        if deployment and watched:
            wait = deployment.groups[group.name].update.min_healthy_time
            judge = partial(self._judge, job, group, deployment, watched)
            self._state.timers.after(wait, judge)

    def unhealthy(self, job: SimJob, allocation: SimAllocation) -> None:
        """It has failed. That is no concern of its deployment's if it had proved healthy."""
        deployment = allocation.deployment
        if deployment is None or allocation.healthy is not None:
            return
        progress, allocation.healthy = deployment.groups[allocation.group.name], False
        progress.unhealthy += 1
        job.replies.clear()
        hopeless = not (progress.update.progress_deadline and allocation.followup)
        if deployment.active and hopeless:
            self.fail(job, "Failed due to unhealthy allocations")

    def _add(self, job: SimJob, groups: dict[str, DeploymentState]) -> SimDeployment:
        job.deployment = SimDeployment(id=self._state.new_id(), version=job.newest, groups=groups)
        job.deployments.appendleft(job.deployment)
        return job.deployment

    def _judge(
        self,
        job: SimJob,
        group: SimTaskGroup,
        deployment: SimDeployment,
        watched: Sequence[tuple[SimAllocation, float | None]],
    ) -> None:
        healthy = [
            each
            for each, started in watched
            if each.deployment is deployment and each.live and each.serving
            if each.started == started
        ]
        if not healthy:
            return
        for each in healthy:
            each.healthy = True
        progress = deployment.groups[group.name]
        progress.healthy += len(healthy)
        job.replies.clear()
        if not deployment.active:
            return
        self._extend_deadline(job, progress)
        gated = [each for each in deployment.groups.values() if each.awaits_promotion]
        if gated and all(each.update.auto_promote for each in gated):
            self.promote(job)
        elif any(each.outdated for each in group.allocations):
            self._state.reconciler.reconcile(job, group)
        self._check(job)

    def _check(self, job: SimJob) -> None:
        deployment = job.deployment
        if deployment is None or not deployment.active:
            return
        if trio.current_time() >= deployment.not_before and all(
            each.healthy >= each.desired_total
            and not each.awaits_promotion
            and self._state.reconciler.is_complete(job, job.groups[name])
            for name, each in deployment.groups.items()
        ):
            self._succeed(job)

    def _succeed(self, job: SimJob) -> None:
        self._set(job, "successful", _SUCCESSFUL)
        if not job.newest.stable:
            job.newest.stable = True
            self._state.modify(job, "PlanResult")
        self._state.reconciler.update_status(job)

    def _extend_deadline(self, job: SimJob, progress: DeploymentState) -> None:
        if progress.update.progress_deadline:
            progress.progress_by = trio.current_time() + progress.update.progress_deadline
            if not progress.deadline_armed:
                self._arm(job, progress)

    def _arm(self, job: SimJob, progress: DeploymentState) -> None:
        assert job.deployment is not None
        progress.deadline_armed = True
        expire = partial(self._expire, job, job.deployment, progress)
        self._state.timers.at(progress.progress_by, expire)

    def _expire(self, job: SimJob, deployment: SimDeployment, progress: DeploymentState) -> None:
        progress.deadline_armed = False
        needed = progress.desired_canaries if progress.awaits_promotion else progress.desired_total
        if deployment.active and trio.current_time() < progress.progress_by:
            self._arm(job, progress)
        elif deployment.status == "running" and progress.healthy < needed:
            self.fail(job, "Failed due to progress deadline")

    def _set(self, job: SimJob, status: str, description: str) -> None:
        deployment = job.deployment
        assert deployment is not None
        deployment.status, deployment.description = status, description
        self._state.advance(job)
        stub = {"ID": deployment.id, "JobID": job.id, "Status": status}
        self._state.publish(job, "Deployment", "PlanResult", deployment.id, stub)
