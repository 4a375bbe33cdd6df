"""Counts that a deploy or a person has set."""

import pytest
import trio

from tests.support.world import check, policy

SLOW = {"cooldown": "1h"}
CPU = check("cpu", "target-value", {"target": 70})


def behavior(**ways):
    return {"behavior": [{way: [keys] for way, keys in ways.items()}]}


async def at_four(world, *checks, **keys):
    """The agent has just scaled 1 to 4, so it is in its cooldown."""
    job = world.nomad.register("web", policy(*checks or ["load"], **keys), count=1)
    world.metrics.update(load=4, cpu=lambda: 280 / job.desired)
    await world.start()
    await trio.sleep(75)
    assert job.desired == 4
    return job


async def deploy(world, job, count, seconds=60):
    world.nomad.release(job, cpu=900, count=count, deploying=True)
    await trio.sleep(seconds)
    assert job.desired == count
    world.nomad.finish_deployment(job)
    await trio.sleep(10.5)


@pytest.mark.parametrize("reading", [280, 70, 5, []])
async def test_the_count_returns_as_the_deployment_ends_whatever_the_checks_read(world, reading):
    job = await at_four(world, CPU, **SLOW)
    world.metrics["cpu"] = reading
    await deploy(world, job, 1)
    assert job.desired == 4
    assert job.events[0]["Meta"]["nomad_autoscaler.restored"] is True
    (warning,) = world.complaints("the count was changed")
    assert "from 4 to 1" in warning["error"]
    assert "-preserve-counts" in warning["error"]


async def test_it_is_restored_once_and_the_cooldown_then_holds_again(world):
    job = await at_four(world, **SLOW)
    await deploy(world, job, 1)
    world.metrics["load"] = 9
    await trio.sleep(600)
    assert world.nomad.counts(job) == [4, 4]


async def test_neither_a_window_nor_a_limit_slows_it(world):
    job = await at_four(world, **behavior(scale_up={"stabilization_window": "50s"}))
    await deploy(world, job, 1, seconds=5)
    assert job.desired == 4


async def test_it_outlasts_a_reload_and_a_second_deploy(world):
    job = await at_four(world, **SLOW)
    world.metrics["load"] = []
    world.nomad.release(job, cpu=700, count=2, deploying=True)
    await trio.sleep(30)
    await world.agent.reload()
    await deploy(world, job, 1)
    assert job.desired == 4


@pytest.mark.parametrize(("down_for", "count"), [(60, 4), (7200, 1)])
async def test_a_new_agent_goes_by_nomads_last_event_while_that_is_recent(world, down_for, count):
    job = await at_four(world, **SLOW)
    await world.stop()
    world.nomad.release(job, cpu=900, count=1)
    world.metrics["load"] = 1
    await trio.sleep(down_for)
    await world.start()
    await trio.sleep(15)
    assert job.desired == count


async def test_it_stays_within_the_limits_that_the_release_brings(world):
    job = await at_four(world, **SLOW)
    world.nomad.register("web", policy("load", **SLOW), count=1, high=3)
    await trio.sleep(25)
    assert job.desired == 3


async def test_a_release_of_a_new_fixed_value_is_not_undone(world):
    fixed = {"strategy": [{"fixed-value": [{"value": 2}]}]}
    job = await at_four(world, **SLOW)
    world.nomad.register("web", SLOW | {"check": [{"fixed": [fixed]}]}, count=1)
    await trio.sleep(25)
    assert world.nomad.counts(job) == [4, 2]


async def test_a_pause_holds_it(world):
    job = await at_four(world, **SLOW)
    world.pause("nomad/default/web/app")
    await deploy(world, job, 1)
    assert (job.desired, (await world.shown("web"))["state"]) == (1, "paused")


@pytest.mark.parametrize("deployed_first", [False, True])
async def test_a_count_that_a_person_scaled_to_is_not_restored(world, deployed_first):
    job = await at_four(world, **SLOW)
    if deployed_first:
        world.nomad.release(job, cpu=900, count=1, deploying=True)
        await trio.sleep(30)
        world.nomad.finish_deployment(job)
    world.nomad.scale(job, 2)
    await trio.sleep(600)
    assert job.desired == 2


@pytest.mark.parametrize(("load", "count"), [(4, 4), (1, 4), (6, 6), ([], 10), (12, 10)])
async def test_what_a_release_added_goes_only_as_far_as_the_checks_allow(world, load, count):
    job = await at_four(world, **SLOW)
    world.metrics["load"] = load
    await deploy(world, job, 10)
    await trio.sleep(100)
    assert job.desired == count


@pytest.mark.parametrize(
    ("way", "load", "set_to"), [("scale_down", 1, 4), ("scale_up", 4, 1)], ids=["down", "up"]
)
async def test_a_count_that_someone_else_set_gets_the_whole_window(world, way, load, set_to):
    keys = behavior(**{way: {"stabilization_window": "60s"}}) | {"cooldown": "1s"}
    job = world.nomad.register("web", policy("load", **keys), count=load)
    world.metrics["load"] = load
    await world.start()
    await trio.sleep(400)
    world.nomad.scale(job, set_to)
    await trio.sleep(59)
    assert (job.desired, (await world.shown("web"))["state"]) == (set_to, "stabilizing")
    await trio.sleep(22)
    assert job.desired == load


async def test_also_if_they_undo_our_change_before_the_next_tick(world):
    keys = behavior(scale_down={"stabilization_window": "60s"}) | {"cooldown": "1s"}
    job = world.nomad.register("web", policy("load", **keys), count=4)
    world.metrics["load"] = 1
    await world.start()
    for _ in range(100):
        await trio.sleep(1)
        if job.desired == 1:
            break
    assert job.desired == 1
    world.nomad.scale(job, 4)
    await trio.sleep(59)
    assert job.desired == 4


async def test_a_count_from_before_an_old_release_is_forgotten(world):
    job = await at_four(world, cooldown="1m")
    world.metrics["load"] = 9
    world.nomad.release(job, cpu=700, count=9)
    await trio.sleep(600)
    world.metrics["load"] = []
    await deploy(world, job, 1)
    assert job.desired == 9
