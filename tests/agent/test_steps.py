"""No limit of one drops nine, whatever states the limit."""

import pytest
import trio

from tests.support.world import check, policy

RATE_LIMIT = {"stabilization_window": "0s", "limit": [{"count": 1, "period": "1m"}]}


@pytest.mark.parametrize(
    "written",
    [
        policy(check("load", "target-value", {"target": 70, "max_scale_down": 1})),
        policy(check("load", "pass-through", {"max_scale_down": 1})),
        policy(check("load", "threshold", {"upper_bound": 50, "delta": -1})),
        policy(check("load", "threshold", {"upper_bound": 50, "percentage": -10})),
        policy(check("load", "target-value", {"target": 70}), behavior={"scale_down": RATE_LIMIT}),
    ],
)
async def test_with_two_of_ten_running_a_step_of_one_leaves_nine(world, written):
    world.metrics["load"] = 1
    job = world.nomad.register("web", written, count=10, running=2)
    await world.start()
    await trio.sleep(30)
    assert world.nomad.counts(job) == [9]
