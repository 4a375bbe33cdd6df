"""Registers a job again with a change, as `nomad job run -check-index` would."""

from typing import Any

from attrs import frozen

from autoscaler.net.http import segment
from autoscaler.nomad import api
from autoscaler.nomad.client import READS, WRITES, NomadClient, capability
from autoscaler.nomad.job_locks import turn_at
from autoscaler.nomad.placement_api import JobPlan
from autoscaler.nomad.task_sizes import Json


async def unplaced(client: NomadClient, namespace: str, job: Json) -> list[str]:
    """The groups that Nomad's dry run of this version cannot place in full."""

    def all_at_once(spec: Json) -> Json:
        # Or the plan would cover only the first step of a rolling update.
        update = {"MaxParallel": 0, "Canary": 0, "AutoPromote": False}
        return {**spec, "Update": (spec.get("Update") or {}) | update}

    groups = list(map(all_at_once, job.get("TaskGroups") or ()))
    body = {"Job": {**all_at_once(job), "TaskGroups": groups}}
    path, needs = f"/v1/job/{segment(job['ID'])}/plan", capability("plan-job", namespace)
    reply = await client.send("POST", path, namespace, READS, body=body, needs=needs)
    return list(api.structure(reply.json(), JobPlan, "plan").failed)


@frozen
class JobUpdate:
    """Of one version of a job, as it was read."""

    client: NomadClient
    namespace: str
    head: api.JobHead

    async def source(self) -> Json | None:
        """The jobspec that `nomad job inspect -hcl` shows. A version need not have its own."""
        path = f"/v1/job/{segment(self.head.id)}/submission"
        for version in await self.client.versions(self.namespace, self.head.id):
            params = {"version": str(api.structure(version, api.JobHead, "job").version)}
            if found := await self.client.find(path, self.namespace, dict[str, Any], params=params):
                return found
        return None

    async def register(self, job: Json, source: Json | None) -> None:
        """Nomad refuses it if the job has changed since it was read."""
        # Nomad would give the tag to both versions, and a revert to it would find the new one.
        job = {key: value for key, value in job.items() if key != "VersionTag"}
        body = {"Job": job, "EnforceIndex": True, "JobModifyIndex": self.head.job_modify_index}
        needs = f'{capability("register-job", self.namespace)} (before Nomad 1.11.2, "submit-job")'
        key = self.client.cluster, self.namespace, self.head.id
        async with turn_at(key, writes=True, alone=True):
            sent = body | {"Submission": source}
            await self.client.send(
                "PUT", "/v1/jobs", self.namespace, WRITES, body=sent, needs=needs
            )
