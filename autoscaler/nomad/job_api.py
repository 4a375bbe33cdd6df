"""What Nomad says of a job's releases: its deployment, and which versions still run."""

from typing import Any

from attrs import Factory, frozen

from autoscaler.net.http import segment
from autoscaler.nomad.client import WRITES, NomadClient, capability

_ACTIVE = ("running", "paused", "blocked", "unblocking", "initializing", "pending")


@frozen(kw_only=True)
class GroupProgress:
    """How far a deployment has got with one task group."""

    desired_total: int = 0
    desired_canaries: int = 0
    placed_allocs: int = 0
    healthy_allocs: int = 0
    unhealthy_allocs: int = 0
    promoted: bool = False

    @property
    def awaits_promotion(self) -> bool:
        return self.desired_canaries > 0 and not self.promoted


@frozen(kw_only=True)
class Deployment:
    """Nomad's watch over one version of a job, which a release or a scale call begins."""

    id: str = ""
    job_version: int = 0
    job_create_index: int = 0
    status: str = ""
    status_description: str = ""
    task_groups: dict[str, GroupProgress] = Factory(dict)

    @property
    def is_active(self) -> bool:
        return self.status in _ACTIVE


@frozen(kw_only=True)
class VersionedAllocation:
    """An allocation, as far as it tells what a new version of its job would replace or rerun."""

    id: str
    task_group: str = ""
    job_version: int = 0
    desired_status: str = "run"
    client_status: str = ""
    next_allocation: str = ""
    followup_eval_id: str = ""

    @property
    def is_live(self) -> bool:
        # One on a node that is disconnected may well be running.
        may_run = self.client_status in ("pending", "running", "unknown")
        return self.desired_status == "run" and may_run

    @property
    def keeps_its_place(self) -> bool:
        """It is one of its group's count, whether or not it runs."""
        return self.desired_status == "run" and not self.next_allocation

    @property
    def has_finished(self) -> bool:
        """It ended by itself, and Nomad will not run it again."""
        retried = self.next_allocation or self.followup_eval_id
        ended = self.client_status == "complete" or (self.client_status == "failed" and not retried)
        return self.desired_status == "run" and ended


@frozen(kw_only=True)
class _Evaluation:
    status: str = ""
    wait_until: str = ""

    @property
    def is_due(self) -> bool:
        # Go writes a time that is not set as the year 1.
        return self.status == "pending" and self.wait_until[:4] in ("", "0001")


@frozen(kw_only=True)
class GroupCounts:
    """A group's allocations by state. The counts outlive garbage collection."""

    queued: Any = 0
    """Nomad's bookkeeping can take it below zero."""
    complete: Any = 0


@frozen(kw_only=True)
class JobSummary:
    """How many allocations each of a job's groups has in each state."""

    summary: dict[str, GroupCounts] = Factory(dict)
    modify_index: int = 0


@frozen(kw_only=True)
class _AllocationWithJob:
    job: dict[str, Any]


@frozen
class JobClient:
    """A client for one job's deployments, allocations and evaluations."""

    nomad: NomadClient
    namespace: str
    job: str

    async def deployment(self) -> Deployment | None:
        """The job's latest deployment."""
        # For a job that has had none, Nomad answers 200 and null.
        kind: Any = Deployment | None
        found: Deployment | None = await self.nomad.find(
            self._path("deployment"), self.namespace, kind
        )
        return found

    async def deployments(self) -> list[Deployment]:
        return await self.nomad.find_all(self._path("deployments"), self.namespace, Deployment)

    async def allocations(self) -> list[VersionedAllocation]:
        return await self.nomad.find_all(
            self._path("allocations"), self.namespace, VersionedAllocation
        )

    async def summary(self) -> dict[str, GroupCounts]:
        found = await self.nomad.find(self._path("summary"), self.namespace, JobSummary)
        return found.summary if found else {}

    async def awaits_scheduler(self) -> bool:
        found = await self.nomad.find_all(self._path("evaluations"), self.namespace, _Evaluation)
        return any(each.is_due for each in found)

    async def version_run_by(self, allocation: VersionedAllocation) -> dict[str, Any] | None:
        path = f"/v1/allocation/{segment(allocation.id)}"
        found = await self.nomad.find(path, self.namespace, _AllocationWithJob)
        return found.job if found else None

    async def fail(self, deployment: Deployment) -> None:
        needs = capability("fail-deployment", self.namespace)
        needs += ' (before Nomad 1.11.2, "submit-job")'
        path = f"/v1/deployment/fail/{segment(deployment.id)}"
        body = {"DeploymentID": deployment.id}
        await self.nomad.send("PUT", path, self.namespace, WRITES, body=body, needs=needs)

    def _path(self, part: str) -> str:
        return f"/v1/job/{segment(self.job)}/{part}"
