"""What the whole agent does with `nomad-apm`'s readings. tests/e2e has the same on real Nomad."""

from datetime import UTC, datetime

import pytest
import trio

from tests.support.nomad import MIB, task, usage
from tests.support.wire import edit
from tests.support.world import check, policy


def by(query, **keys):
    return check(query, "target-value", {"target": 70}, source="nomad-apm", **keys)


def register(world, stats, *checks, young=0, **keys):
    """The last `young` allocations have only just started."""
    job = world.nomad.register("web", policy(*checks), count=len(stats), stats=stats, **keys)
    with job.tampered_with():
        for allocation in job.allocations[len(stats) - young :]:
            allocation.started = world.now()
    return job


def crash(world, job, count, *, back_after):
    with job.tampered_with():
        job.group.spec["RestartPolicy"] = {"Delay": back_after * 1e9}
    for allocation in job.allocations[:count]:
        world.nomad.state.clients.crash(job.stored, allocation)


@pytest.mark.parametrize("crashed", [1, 3])
@pytest.mark.parametrize("query", ["avg_cpu-allocated", "avg_memory-allocated"])
async def test_a_crashed_service_beside_a_live_sidecar_is_not_idle(world, query, crashed):
    tasks = [task("app"), task("proxy", hook="prestart", sidecar=True)]
    idle = dict.fromkeys(("app", "proxy"), usage(ticks=1, memory=MIB))
    job = register(world, [idle] * 3, by(query), tasks=tasks)
    crash(world, job, crashed, back_after=121)
    await world.start()
    await trio.sleep(120)
    assert world.nomad.counts(job) == []
    assert "task 'app' is down" in (await world.shown("web"))["reason"]
    await trio.sleep(80)  # For its first minute, it may be between two crashes.
    assert world.nomad.counts(job) == [1]


@pytest.mark.parametrize(("sidecar", "percent"), [(True, 90), (False, 110)])
async def test_the_rest_can_grow_a_service_that_has_partly_crashed(world, sidecar, percent):
    """Without a sidecar, Nomad does not count the crashed allocation as running."""
    tasks = [task("app"), *[task("proxy", hook="prestart", sidecar=True)] * sidecar]
    stats = [{"app": usage(percent=percent), "proxy": usage()}] * 3
    job = register(world, stats, by("avg_cpu"), tasks=tasks)
    crash(world, job, 1, back_after=60)
    await world.start()
    await trio.sleep(20)
    assert world.nomad.counts(job) == [4]


async def test_a_finished_prestart_task_does_not_thin_out_the_use(world):
    tasks = [task("app", MemoryMB=120), task("init", hook="prestart", MemoryMB=600)]
    stats = [{"app": usage(memory=98 * MIB), "init": usage()}] * 2
    job = register(world, stats, by("avg_memory-allocated"), tasks=tasks)
    await world.start()
    await trio.sleep(20)
    assert world.nomad.counts(job) == [3]


async def test_a_reserved_core_counts(world):
    tasks = [task("app", Cores=1, CPU=0), task("proxy", CPU=50)]
    stats = [{"app": usage(ticks=1000), "proxy": usage(ticks=1)}]
    job = register(world, stats, by("avg_cpu-allocated"), tasks=tasks)
    await world.start()
    await trio.sleep(120)
    assert (job.desired, (await world.shown("web"))["state"]) == (1, "steady")


@pytest.mark.parametrize(("keys", "counts"), [({}, []), ({"warmup": "0s"}, [2])])
async def test_cpu_that_is_burnt_at_the_start_grows_nothing(world, keys, counts):
    job = register(world, [usage(percent=140)], by("avg_cpu", **keys), young=1)
    await world.start()
    await trio.sleep(50)
    assert world.nomad.counts(job) == counts


@pytest.mark.parametrize("warm", [0, 2])
@pytest.mark.parametrize("on_error", ["ignore", "fail"])
async def test_warming_holds_a_shrink_and_is_no_failure(world, warm, on_error):
    cpu = by("avg_cpu", warmup="10m", on_error=on_error)
    job = register(world, [usage(percent=1)] * 3, cpu, young=3 - warm)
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
    stats = [usage(percent=percent)] * 2 + [usage(percent=400)] * 2
    job = register(world, stats, by("avg_cpu"), young=2)
    await world.start()
    await trio.sleep(30)
    assert world.nomad.counts(job) == counts


async def test_checks_with_one_query_each_keep_their_own_warmup(world):
    checks = [{"patient": [by("avg_cpu")]}, {"eager": [by("avg_cpu", warmup="0s")]}]
    job = world.nomad.register("web", policy(check=checks), count=0, stats=[usage(percent=140)])
    world.nomad.release(job, count=1)
    await world.start()
    await trio.sleep(30)
    assert world.nomad.counts(job) == [2]


async def test_an_allocation_that_was_once_unhealthy_does_not_hold_a_shrink_for_ever(world):
    verdict = {"Healthy": False, "Timestamp": datetime.fromtimestamp(world.now(), UTC).isoformat()}
    job = register(world, [usage(percent=1)] * 3, by("avg_cpu"))
    world.wire.inject(
        edit(lambda listed: [listed[0] | {"DeploymentStatus": verdict}, *listed[1:]]),
        lambda request: request.path == "/v1/job/web/allocations",
    )
    await world.start()
    await trio.sleep(290)
    assert "unhealthy" in (await world.shown("web"))["reason"]
    await trio.sleep(21)
    assert world.nomad.counts(job) == [1]


async def test_a_crash_loop_is_no_warm_up(world):
    job = register(world, [usage(percent=1)] * 2, by("avg_cpu"), young=1)
    with job.tampered_with():
        job.allocations[-1].restarts = 5
    await world.start()
    await trio.sleep(30)
    shown = await world.shown("web")
    assert (shown["state"], shown["severity"]) == ("partial-data", "warning")
    assert "has restarted 5 times" in shown["reason"]
