"""What the whole agent does with `nomad-apm`'s readings. tests/e2e has the same on real Nomad."""

from datetime import UTC, datetime

import pytest
import trio

from tests.support.fake_allocations import MIB, Allocation, Task, usage
from tests.support.world import check, policy


def by(query, **keys):
    return check(query, "target-value", {"target": 70}, source="nomad-apm", **keys)


def register(world, allocations, *checks):
    return world.nomad.register("web", policy(*checks), count=len(allocations), stats=allocations)


@pytest.mark.parametrize("crashed", [1, 3])
@pytest.mark.parametrize("query", ["avg_cpu-allocated", "avg_memory-allocated"])
async def test_a_crashed_service_beside_a_live_sidecar_is_not_idle(world, query, crashed):
    sidecar = Task(ticks=1, memory=MIB, hook="prestart", sidecar=True)
    down = Allocation(tasks={"app": Task(state="pending", restarts=1), "proxy": sidecar})
    idle = Allocation(tasks={"app": Task(ticks=1, memory=MIB), "proxy": sidecar})
    job = register(world, [down] * crashed + [idle] * (3 - crashed), by(query))
    await world.start()
    await trio.sleep(120)
    assert world.nomad.counts(job) == []
    assert "task 'app' is down" in (await world.shown("web"))["reason"]
    job.stats = [idle] * 3
    await trio.sleep(20)
    assert world.nomad.counts(job) == [1]


async def test_the_rest_can_grow_a_service_that_has_partly_crashed(world):
    down = Allocation(tasks={"app": Task(state="pending", restarts=1)})
    job = register(world, [down, usage(percent=90), usage(percent=90)], by("avg_cpu"))
    await world.start()
    await trio.sleep(20)
    assert world.nomad.counts(job) == [4]


async def test_a_finished_prestart_task_does_not_thin_out_the_use(world):
    tasks = {
        "app": Task(memory=98 * MIB, megabytes=120),
        "init": Task(hook="prestart", state="dead", megabytes=600),
    }
    job = register(world, [Allocation(tasks=tasks)] * 2, by("avg_memory-allocated"))
    await world.start()
    await trio.sleep(20)
    assert world.nomad.counts(job) == [3]


async def test_a_reserved_core_counts(world):
    tasks = {"app": Task(ticks=1000, mhz=3000, cores=(0,)), "proxy": Task(ticks=1, mhz=50)}
    job = register(world, [Allocation(tasks=tasks)], by("avg_cpu-allocated"))
    await world.start()
    await trio.sleep(120)
    assert (job.desired, (await world.shown("web"))["state"]) == (1, "steady")


@pytest.mark.parametrize(("keys", "counts"), [({}, []), ({"warmup": "0s"}, [2])])
async def test_cpu_that_is_burnt_at_the_start_grows_nothing(world, keys, counts):
    job = register(world, [usage(percent=140, started=world.now())], by("avg_cpu", **keys))
    await world.start()
    await trio.sleep(50)
    assert world.nomad.counts(job) == counts


@pytest.mark.parametrize("warm", [0, 2])
@pytest.mark.parametrize("on_error", ["ignore", "fail"])
async def test_warming_holds_a_shrink_and_is_no_failure(world, warm, on_error):
    young = [usage(percent=1, started=world.now())] * (3 - warm)
    cpu = by("avg_cpu", warmup="10m", on_error=on_error)
    job = register(world, [usage(percent=1)] * warm + young, cpu)
    await world.start()
    await trio.sleep(590)
    shown = await world.shown("web")
    assert (shown["state"], shown["severity"], job.desired) == ("warming-up", "ok", 3)
    assert f"{3 - warm} of 3 allocations are warming up" in shown["reason"]
    assert "of its 10m warmup left" in shown["reason"]
    assert world.complaints() == []
    await trio.sleep(21)
    assert world.nomad.counts(job) == [1]


@pytest.mark.parametrize(("percent", "counts"), [(140, []), (210, [6])])
async def test_the_warm_ask_for_what_they_need_and_the_new_count_toward_it(world, percent, counts):
    young = usage(percent=400, started=world.now())
    job = register(world, [usage(percent=percent)] * 2 + [young] * 2, by("avg_cpu"))
    await world.start()
    await trio.sleep(30)
    assert world.nomad.counts(job) == counts


async def test_checks_with_one_query_each_keep_their_own_warmup(world):
    checks = [{"patient": [by("avg_cpu")]}, {"eager": [by("avg_cpu", warmup="0s")]}]
    stats = [usage(percent=140, started=world.now())]
    job = world.nomad.register("web", policy() | {"check": checks}, count=1, stats=stats)
    await world.start()
    await trio.sleep(30)
    assert world.nomad.counts(job) == [2]


async def test_an_allocation_that_was_once_unhealthy_does_not_hold_a_shrink_for_ever(world):
    verdict = {"Healthy": False, "Timestamp": datetime.fromtimestamp(world.now(), UTC).isoformat()}
    marked = Allocation(tasks={"task": Task(percent=1)}, listed={"DeploymentStatus": verdict})
    job = register(world, [marked, usage(percent=1), usage(percent=1)], by("avg_cpu"))
    await world.start()
    await trio.sleep(290)
    assert "unhealthy" in (await world.shown("web"))["reason"]
    await trio.sleep(21)
    assert world.nomad.counts(job) == [1]


async def test_a_crash_loop_is_no_warm_up(world):
    looping = usage(percent=1, restarts=5, started=world.now())
    register(world, [looping, usage(percent=1)], by("avg_cpu"))
    await world.start()
    await trio.sleep(30)
    shown = await world.shown("web")
    assert (shown["state"], shown["severity"]) == ("partial-data", "warning")
    assert "has restarted 5 times" in shown["reason"]
