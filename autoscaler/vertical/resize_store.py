"""The variables behind resizes: a record for each policy, and a slot for each job that rolls out.

No slot has to be given back, so none is lost in a crash. Whoever needs one looks whether the
deployment that it stands for has ended.
"""

import hashlib
import json
from collections.abc import Mapping

from attrs import frozen

from autoscaler.config.agent import ApplicationSizing
from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.nomad.client import READS, WRITES, NomadClient, NomadError
from autoscaler.nomad.job_api import JobClient
from autoscaler.nomad.variables import VariableClient
from autoscaler.vertical.resize import FORMAT, LANDS_WITHIN, Resize


@frozen
class ResizeStore:
    """One cluster's."""

    nomad: NomadClient
    settings: ApplicationSizing

    @property
    def _variables(self) -> VariableClient:
        return VariableClient(self.nomad, self.settings.variable_namespace)

    async def read(self, task: TaskKey, resource: Resource) -> Resize | None:
        found = await self._variables.read(self._path(task, resource), budget=READS)
        return Resize.from_items(found.items) if found else None

    async def write(self, task: TaskKey, resource: Resource, resize: Resize) -> None:
        await self._variables.put(self._path(task, resource), resize.as_items(), budget=WRITES)

    async def take_a_slot(self, task: TaskKey, resize: Resize) -> list[str]:
        """Return the jobs that hold them all, or nothing if it has one."""
        own = _holder(task, resize)
        items, holders = own | {"format": FORMAT, "time": f"{resize.time:.0f}"}, []
        for path in self._slots():
            slot = await self._variables.read(path, budget=READS)
            # The same version again is an earlier try of ours, or one that cannot land beside it.
            is_own = slot and own.items() <= slot.items.items()
            if slot and not is_own and await self._is_in_use(slot.items, resize.time):
                holders.append(slot.items.get("job", ""))
            elif await self._variables.replace(path, items, slot.modify_index if slot else 0):
                return []
            else:
                holders.append("another agent's")
        return holders

    async def give_back(self, task: TaskKey, resize: Resize) -> None:
        """The slot of a resize that Nomad has refused. Another's of that version still holds it."""
        for path in self._slots():
            slot = await self._variables.read(path, budget=READS)
            if slot and _holder(task, resize).items() <= slot.items.items():
                await self._variables.replace(path, {**slot.items, "time": "0"}, slot.modify_index)

    def _slots(self) -> list[str]:
        path, count = self.settings.variable_path, self.settings.max_parallel
        return [f"{path}/slots/{number}" for number in range(count)]

    async def _is_in_use(self, slot: Mapping[str, str], now: float) -> bool:
        version, time = slot.get("version", ""), slot.get("time", "")
        if not (version.isdecimal() and time.isdecimal() and slot.get("job")):
            return False
        job = JobClient(self.nomad, slot.get("namespace", "default"), slot["job"])
        try:
            latest = await job.deployment()
        except NomadError as error:
            # The token has lost that namespace, perhaps for good, and the slot would never be free.
            if error.status != 403:
                raise
            latest = None
        if latest and latest.job_version >= int(version):
            # One that waits for a person must not keep every other task from growing.
            waits = latest.status == "paused" or "manual promotion" in latest.status_description
            return latest.is_active and latest.job_version == int(version) and not waits
        # It has yet to begin, or the job has no deployments.
        return abs(now - int(time)) < LANDS_WITHIN

    def _path(self, task: TaskKey, resource: Resource) -> str:
        """A variable's path cannot hold every name."""
        digest = hashlib.sha256(json.dumps([*task, resource]).encode()).hexdigest()
        return f"{self.settings.variable_path}/tasks/{digest[:32]}"


def _holder(task: TaskKey, resize: Resize) -> dict[str, str]:
    return {"namespace": task.namespace, "job": task.job, "version": str(resize.version)}
