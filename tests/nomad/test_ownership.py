"""A policy that Nomad lists under a job may have come from a job in another namespace."""

import contextlib

import httpx
import pytest
import trio

from autoscaler.nomad.ownership import check_owner
from autoscaler.sdk import PluginError
from tests.support.clients import nomad_client
from tests.support.wire import answer
from tests.support.world import policy

OWNER = {"Namespace": "prod", "Job": "web", "Group": "app"}
POLICY = {"ModifyIndex": 20, "Type": "horizontal", "Enabled": True, "Min": 0, "Max": 0}


def job(index, scaling=None):
    return {"JobModifyIndex": index, "TaskGroups": [{"Name": "app", "Scaling": scaling}]}


def status(index):
    return {"JobModifyIndex": index, "TaskGroups": {}}


@pytest.mark.parametrize(
    ("of_job", "of_status", "is_own"),
    [
        (job(20, POLICY), 500, True),
        (job(31, POLICY), 500, True),
        (job(10, POLICY | {"ModifyIndex": 10}), 500, True),
        (job(10), 500, False),
        (job(10, POLICY | {"Max": 9}), 500, False),
        (404, 404, False),
        (403, status(20), True),
        (403, status(19), False),
        (500, status(20), False),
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


async def test_a_check_that_fails_costs_no_last_good_version(world):
    world.metrics["load"] = 3
    job = world.nomad.register("web", policy("load"), count=1)

    def of_the_owner(request):
        return request.path == "/v1/job/web" and world.wire.requests[-2].path.endswith(
            job.policy_id
        )

    heal = world.wire.inject(answer(502), of_the_owner)
    await world.start()
    await trio.sleep(10)
    assert job.desired == 1
    heal()
    job = world.nomad.register("web", policy("load", cooldown="oops"), count=1)
    await trio.sleep(20)
    assert job.desired == 3
