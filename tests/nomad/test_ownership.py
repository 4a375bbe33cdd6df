"""A policy that Nomad lists under a job may have come from a job in another namespace."""

import contextlib

import httpx
import pytest

from autoscaler.nomad.ownership import check_owner
from autoscaler.sdk import PluginError
from tests.support.clients import nomad_client

OWNER = {"Namespace": "prod", "Job": "web", "Group": "app"}
POLICY = {"ModifyIndex": 20, "Type": "horizontal", "Enabled": True, "Min": 0, "Max": 0}


def job(index, scaling=None):
    return {"JobModifyIndex": index, "TaskGroups": [{"Name": "app", "Scaling": scaling}]}


@pytest.mark.parametrize(
    ("of_job", "of_status", "is_own"),
    [
        (job(20, POLICY), 500, True),
        (job(31, POLICY), 500, True),
        (job(10, POLICY | {"ModifyIndex": 10}), 500, True),
        (job(10), 500, False),
        (job(10, POLICY | {"Max": 9}), 500, False),
        (404, 404, False),
        (403, {"JobModifyIndex": 20}, True),
        (403, {"JobModifyIndex": 19}, False),
        (500, {"JobModifyIndex": 20}, False),
    ],
)
async def test_a_policy_that_is_newer_than_its_job_is_not_the_jobs(
    world, of_job, of_status, is_own
):
    async def nomad(request, proceed):
        reply = of_status if request.path.endswith("/scale") else of_job
        assert request.params["namespace"] == "prod"
        return httpx.Response(reply) if isinstance(reply, int) else httpx.Response(200, json=reply)

    world.wire.inject(nomad, lambda request: True)
    with contextlib.nullcontext() if is_own else pytest.raises(PluginError):
        await check_owner(nomad_client(world), OWNER, POLICY)
