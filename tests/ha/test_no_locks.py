"""Before Nomad 1.7, a call about a lock is a plain write."""

import pytest
import trio

from autoscaler.sim import wire
from tests.support.world import policy

WHY = "this Nomad has no locks; high availability needs Nomad 1.7 or later"


@pytest.mark.parametrize("shards", [1, 4])
async def test_nobody_leads_or_scales_until_nomad_has_locks(world, shards):
    async def plain_write(request, _):
        if not (body := request.json()).get("Items"):
            return wire.reply(400, "variable missing required Items object")
        return world.nomad.variables.put(("default", body["Path"]), body["Items"])

    upgrade = world.wire.inject(plain_write, lambda r: any("lock-" in key for key in r.params))
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load"))
    await world.start(f"high_availability {{\n enabled = true\n shards = {shards}\n}}")
    await trio.sleep(200)
    ready = await world.get("/v1/ready")
    assert (world.logged("leading"), job.desired, ready.status_code) == ([], 1, 503)
    assert ready.json()["problems"] == [f"the lock cannot be used: {WHY}"]
    assert [(line["@level"], line["error"]) for line in world.complaints()] == [("error", WHY)]
    upgrade()
    await trio.sleep(30)
    assert (job.desired, (await world.get("/v1/ready")).status_code) == (5, 200)
