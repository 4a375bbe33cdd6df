"""Whether a scaling policy really comes from the job that Nomad lists it under.

Nomad 1.7 files a policy under the namespace that its jobspec names, even if the request put the job
in another. So an author with rights in one namespace can add a policy to a job in any other, or
replace the one that it has. Nomad 1.9.7 no longer does this, and no route that the agent's token
may read tells which release a server is.
"""

from collections.abc import Mapping
from typing import Any

from attrs import Factory, frozen

from autoscaler.config.policy import group_key
from autoscaler.net.http import segment
from autoscaler.nomad import api
from autoscaler.nomad.client import NomadClient, NomadError
from autoscaler.sdk import Config, PluginError

POLICY_CONTENT = ("Type", "Enabled", "Min", "Max", "Policy")


class NotHeld(PluginError):
    """A scaling policy that is not in the job that Nomad lists it under."""


@frozen(kw_only=True)
class _GroupPolicy:
    name: str
    scaling: dict[str, Any] = Factory(dict)


@frozen(kw_only=True)
class _JobPolicies:
    job_modify_index: int = 0
    task_groups: list[_GroupPolicy] = Factory(list)


async def check_owner(client: NomadClient, owner: Config, policy: Mapping[str, Any]) -> None:
    """Raise NotHeld unless the job holds this policy, which must have been read first.

    Each new version of a job rewrites its policies, so a true one is no newer than its job.
    """
    namespace, name, group = group_key(owner)
    written_at = policy.get("ModifyIndex", 0)
    if job := await _job(client, namespace, name):
        held = next((each.scaling for each in job.task_groups if each.name == group), {})
        is_own = written_at <= job.job_modify_index or all(
            held.get(key) == policy.get(key) for key in POLICY_CONTENT
        )
    elif reply := await client.scale_status(namespace, name):
        status = api.structure(reply.json(), api.ScaleStatus, "scale status")
        is_own = not 0 < status.job_modify_index < written_at
    else:
        is_own = False
    if not is_own:
        raise NotHeld(
            f'job "{name}" in namespace "{namespace}" does not hold this policy. Older Nomad lists '
            "one there if a job that was submitted to another namespace names this one"
        )


async def _job(client: NomadClient, namespace: str, name: str) -> _JobPolicies | None:
    """None where only the scale status can tell."""
    # Nomad takes a job called "a/versions" for a route of job "a".
    if "/" in name:
        return None
    try:
        return await client.find(f"/v1/job/{segment(name)}", namespace, _JobPolicies)
    except NomadError as error:
        # A token may be allowed to scale a job and not to read it.
        if error.status == 403:
            return None
        raise
