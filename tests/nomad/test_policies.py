import pytest
import trio

from tests.support.wire import answer, delay, hang, refuse
from tests.support.world import is_list, policy


async def test_policies_follow_their_jobs(world):
    world.metrics["load"] = 50
    await world.start()
    await trio.sleep(100)
    job = world.nomad.register("web", policy("load", cooldown="1s"), high=2)
    await trio.sleep(11)
    world.nomad.register("web", policy("load", cooldown="1s"), count=2, high=4)
    await trio.sleep(11)
    world.nomad.register("web", policy("load"), count=4, high=9, enabled=False)
    await trio.sleep(100)
    assert world.nomad.counts(job) == [2, 4]
    assert [line["@message"] for line in world.logged("policy ")] == [
        "policy started",
        "policy updated",
        "policy stopped",
    ]


async def test_an_invalid_update_leaves_the_last_good_version_running(world):
    world.metrics["load"] = 1
    job = world.nomad.register("web", policy("load"), high=2)
    agent = await world.start()
    await trio.sleep(1)
    world.nomad.register("web", policy("load", cooldown=5), high=9)
    await trio.sleep(2)
    await agent.reload()
    world.metrics["load"] = 50
    await trio.sleep(10)
    assert job.desired == 2


async def test_indexes_that_go_back_are_followed(world):
    world.metrics["load"] = 50
    world.nomad.state.index = 1000
    job = world.nomad.register("web", policy("load", cooldown="1s"), high=2)
    await world.start()
    await trio.sleep(20)
    world.nomad.state.reset_indexes()
    world.nomad.register("web", policy("load", cooldown="1s"), count=2, high=4)
    await trio.sleep(60)
    assert job.desired == 4


async def test_a_policy_that_cannot_be_fetched_is_retried_and_delays_no_other(world):
    world.metrics["load"] = 2
    stuck, good = (world.nomad.register(name, policy("load")) for name in "ab")
    heal = world.wire.inject(hang, lambda request: request.path.endswith(stuck.policy_id))
    await world.start()
    await trio.sleep(10)
    assert (stuck.desired, good.desired) == (1, 2)
    heal()
    await trio.sleep(30)
    assert stuck.desired == 2


async def test_a_blocking_query_waits_no_longer_than_its_watch_has_lived(world):
    await world.start()
    await trio.sleep(3600)
    waits = [(r.time, int(r.params["wait"][:-2]) / 1000) for r in world.wire.seen(is_list)[1:]]
    assert all(wait <= max(round(time, 3), 1) for time, wait in waits)
    assert waits[-1][1] == 300
    assert len(waits) < 25


async def test_a_server_that_never_blocks_is_not_hammered(world):
    world.wire.inject(answer(200, "[]"), is_list)
    await world.start()
    await trio.sleep(60)
    assert len(world.wire.seen(is_list)) <= 61


async def test_retries_back_off_to_ten_seconds_and_log_once(world):
    world.wire.inject(answer(500, "No cluster leader"), is_list)
    await world.start()
    await trio.sleep(300)
    times = [request.time for request in world.wire.seen(is_list)]
    gaps = [later - earlier for earlier, later in zip(times, times[1:], strict=False)]  # noqa: RUF007
    assert gaps[0] == 0.25
    assert all(5 <= gap <= 10 for gap in gaps[6:])
    assert len(world.complaints()) == 1
    assert world.metric("policy.source.error_count", policy_source="nomad") == len(times)


@pytest.mark.parametrize("fault", [refuse, hang])
async def test_an_edit_that_lands_on_a_known_index_during_an_outage_is_found(world, fault):
    world.metrics["load"] = 50
    job = world.nomad.register("web", policy("load", cooldown="1s"), high=2)
    await world.start()
    await trio.sleep(20)
    heal = world.wire.inject(fault, is_list)
    await trio.sleep(40)
    job.group.policy = job.group.policy | {"Max": 4}
    heal()
    await trio.sleep(120)
    assert job.desired == 4


def is_fetch(request):
    return request.path.startswith("/v1/scaling/policy/")


async def test_time_in_the_queue_counts_toward_the_first_evaluation(world):
    world.metrics["load"] = 1
    jobs = [world.nomad.register(f"job{number}", policy("load")) for number in range(80)]
    world.wire.inject(delay(1), is_fetch)
    await world.start()
    await trio.sleep(20.5)
    assert all(world.evaluations(job) for job in jobs)
    await trio.sleep(50)
    before = [world.evaluations(job) for job in jobs]
    await trio.sleep(60)
    assert {world.evaluations(job) - n for job, n in zip(jobs, before, strict=True)} == {6}


async def test_a_standby_that_loaded_slowly_spreads_its_first_evaluations(world):
    world.metrics["load"] = 1
    jobs = [world.nomad.register(f"job{number}", policy("load")) for number in range(80)]
    world.wire.inject(delay(1), is_fetch)
    undo = world.wire.inject(refuse, lambda request: "/lock" in request.path)
    await world.start("high_availability { enabled = true }")
    await trio.sleep(30)
    undo()
    for _ in range(600):
        await trio.sleep(0.5)
        if begun := sum(map(world.evaluations, jobs)):
            break
    assert 0 < begun < len(jobs) * 0.7
