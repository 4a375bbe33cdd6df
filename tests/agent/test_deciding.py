"""Decisions as Nomad sees them, through the whole agent."""

import math

import pytest
import trio

from autoscaler.decide.decision import Hold
from autoscaler.horizontal.state import CountState
from tests.support.nomad import usage
from tests.support.wire import answer, delay, hang, refuse
from tests.support.world import (
    check,
    file_policy,
    is_write,
    policy,
    query_of,
    status_of,
    to_prometheus,
)

DRY_RUN = [{"nomad-target": [{"dry-run": True}]}]


def latest(world, job):
    return world.agent.state.store.states[job.policy_id].of(CountState).evaluations.latest


@pytest.mark.parametrize("cpu", [math.nan, math.inf, [1, 2], "error"])
@pytest.mark.parametrize(
    ("mode", "memory", "expected"),
    [(None, 2, 5), (None, 8, 8), ("ignore", 2, 2), ("fail", 2, 5), ("fail", 8, 5)],
)
async def test_a_failed_check_holds_a_shrink_unless_ignored(world, cpu, mode, memory, expected):
    world.metrics.update(cpu=cpu, memory=memory)
    world.wire.inject(answer(503), lambda request: cpu == "error" and query_of("cpu")(request))
    job = world.nomad.register("web", policy("cpu", "memory", on_check_error=mode), count=5)
    await world.start()
    await trio.sleep(30)
    assert job.desired == expected
    (line,) = world.complaints()
    assert (line["@message"], line["check"], line["query"]) == ("check failed", "cpu", "cpu")


async def test_no_data_is_not_zero(world):
    job = world.nomad.register("web", policy("absent"), count=5, low=0)
    await world.start()
    await trio.sleep(30)
    assert job.desired == 5
    assert "no data" in latest(world, job).reason


@pytest.mark.parametrize("fault", [refuse, hang])
async def test_a_count_below_min_is_raised_though_metrics_are_down(world, fault):
    world.wire.inject(fault, to_prometheus)
    job = world.nomad.register("web", policy("load", on_check_error="fail"), count=1, low=5)
    world.nomad.scale(job, 0)
    await world.start()
    await trio.sleep(10)
    assert world.nomad.counts(job) == [5]


async def test_one_more_than_running_is_no_write_when_more_are_already_desired(world):
    world.metrics["load"] = 90
    grow = check("load", "threshold", {"lower_bound": 80, "delta": 1})
    job = world.nomad.register("web", policy(grow), count=10, running=4)
    await world.start()
    await trio.sleep(60)
    assert world.wire.seen(is_write) == []
    assert latest(world, job).hold is Hold.CONVERGING


@pytest.mark.parametrize(("group", "expected"), [("", 5), ("load", 4)])
async def test_a_high_threshold_vetoes_a_low_one_unless_they_share_a_group(world, group, expected):
    world.metrics.update(high=10, low=10)
    high = check("high", "threshold", {"lower_bound": 80, "delta": 1}, group=group)
    low = check("low", "threshold", {"upper_bound": 20, "delta": -1}, group=group)
    job = world.nomad.register("web", policy(high, low), count=5)
    await world.start()
    await trio.sleep(10)
    assert job.desired == expected
    if not group:
        veto = 'check "low" wants 4, but check "high" votes none and shares no group with it'
        assert latest(world, job).reason.startswith(veto)


async def test_a_misspelt_dry_run_never_scales(world):
    world.metrics["load"] = 5
    world.nomad.register("web", policy("load", target=[{"nomad-target": [{"dry_run": True}]}]))
    await world.start()
    await trio.sleep(30)
    assert world.wire.seen(is_write) == []
    assert 'did you mean "dry-run"' in world.complaints()[0]["error"]


async def test_a_stuck_deployment_is_retried_each_tick_and_reported_once_it_lasts(world):
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load", cooldown="1h"), deploying=True)
    await world.start()
    await trio.sleep(290)
    assert (world.evaluations(job), world.wire.seen(is_write), world.complaints()) == (29, [], [])
    await trio.sleep(3310)
    assert len(world.complaints("which a release began, is in progress")) == 6
    assert world.metric("policy.blocked_seconds") == pytest.approx(3590)
    assert world.metric("scale.invoke.error_count") == 0
    world.nomad.finish_deployment(job)
    await trio.sleep(10)
    assert (job.desired, world.metric("policy.blocked_seconds")) == (5, 0)


@pytest.mark.parametrize("reset_after", [10, 100])
async def test_a_deploy_that_resets_the_count_is_reported_and_corrected(world, reset_after):
    world.metrics["load"] = 19
    job = world.nomad.register("web", policy("load"))
    await world.start()
    await trio.sleep(reset_after)
    world.nomad.release(job, count=6, deploying=True)
    await trio.sleep(100)
    (line,) = world.complaints()
    assert line["error"].startswith("from 19 to 6")
    world.nomad.finish_deployment(job)
    await trio.sleep(10)
    assert world.nomad.counts(job) == [19, 19]


@pytest.mark.parametrize(("percent", "expected"), [(70, 5), (10, 5), (140, 10)])
async def test_an_allocation_without_stats_is_not_a_zero(world, percent, expected):
    cpu = check("avg_cpu", "target-value", {"target": 70}, source="nomad-apm")
    stats = [usage(percent=percent)] * 4 + [None]
    job = world.nomad.register("web", policy(cpu), count=5, stats=stats)
    await world.start()
    await trio.sleep(30)
    assert job.desired == expected
    if expected == 5:
        assert "publish_allocation_metrics" in world.complaints()[0]["error"]


async def test_each_direction_has_its_cooldown(world):
    wanted = {1: 5, 5: 9, 9: 2, 2: 3, 3: 3}
    world.metrics["load"] = lambda: wanted[job.desired]
    job = world.nomad.register("web", policy("load", cooldown="115s", cooldown_on_scale_up="25s"))
    await world.start()
    await trio.sleep(300)
    times = [time for time, _, _ in world.nomad.writes]
    assert [round(time - times[0]) for time in times] == [0, 30, 60, 180]


async def test_a_restart_and_an_outside_scaling_both_get_the_cooldown(world):
    world.metrics["load"] = 2
    job = world.nomad.register("web", policy("load"))
    await world.start()
    await trio.sleep(10)
    await world.stop()
    world.metrics["load"] = 3
    await world.start()
    await trio.sleep(40)
    world.nomad.scale(job, 7)
    await trio.sleep(59)
    assert world.nomad.counts(job) == [2]
    await trio.sleep(11)
    assert world.nomad.counts(job) == [2, 3]
    assert world.complaints() == []


async def test_a_dry_run_records_an_event_and_cools_down(world):
    world.metrics["load"] = 50
    job = world.nomad.register("web", policy("load", target=DRY_RUN, cooldown="55s"))
    await world.start()
    await trio.sleep(120)
    assert (job.desired, world.nomad.counts(job)) == (1, [None, None])
    assert job.events[0]["Message"] == "capped count from 50 to 20 to stay within limits"
    assert job.events[0]["Meta"] == {
        "nomad_autoscaler.check": "load",
        "nomad_autoscaler.check.value": 50,
        "nomad_policy_id": job.policy_id,
        "nomad_autoscaler.count.capped": True,
        "nomad_autoscaler.count.original": 50,
        "nomad_autoscaler.reason_history": ["scaling up because metric is 50"],
        "nomad_autoscaler.dry_run": True,
        "nomad_autoscaler.dry_run.count": 20,
    }


async def test_a_rehearsal_does_not_hold_back_the_real_policy(world):
    world.metrics.update(load=1, other=9)
    job = world.nomad.register("web", policy("load"))
    world.policy_file("trial", file_policy("web", "other", target="dry-run = true"))
    await world.start()
    await trio.sleep(30)
    world.metrics["load"] = 4
    await trio.sleep(10)
    assert None in world.nomad.counts(job)
    assert (job.desired, world.complaints()) == (4, [])


async def test_a_stopped_job_is_never_scaled(world):
    world.metrics["load"] = 5
    # Nomad disables the policy of a stopped job, but not a file's.
    world.nomad.stop(world.nomad.register("web", count=0))
    world.policy_file("web", file_policy("web"))
    await world.start()
    await trio.sleep(30)
    assert world.wire.seen(is_write) == []
    (state,) = world.agent.state.store.states.values()
    assert state.of(CountState).evaluations.latest.hold is Hold.STOPPED


async def test_schedules_gate_the_policy_and_each_check(world):
    world.metrics.update(base=2, rush=8)
    rush = check("rush", schedule=[{"start": "20 8 * * *", "duration": "5m"}])
    window = {"start": "10 8 * * FRI", "end": "0 9 * * *"}
    job = world.nomad.register("web", policy("base", rush, schedule=window))
    await world.start()
    await trio.sleep(599)
    assert world.wire.seen(status_of(job)) == []
    await trio.sleep(1200)
    assert [(time // 60, n) for time, _, n in world.nomad.writes] == [(10, 2), (20, 8), (25, 2)]


async def test_equal_queries_share_one_request_and_others_run_side_by_side(world):
    world.metrics.update(a=3, b=2)
    world.wire.inject(delay(5), to_prometheus)
    checks = [{"one": [check("a")]}, {"two": [check("a")]}, {"three": [check("b")]}]
    job = world.nomad.register("web", policy(check=checks, evaluation_interval="1m"))
    await world.start()
    while not world.nomad.writes:  # noqa: ASYNC110
        await trio.sleep(1)
    first, second = world.wire.seen(to_prometheus)
    assert first.time == second.time
    assert world.nomad.writes == [(pytest.approx(first.time + 5), job.id, 3)]


async def test_two_policies_on_one_target_act_in_turn_and_are_warned_of(world):
    world.metrics.update(a=4, b=6)
    world.wire.inject(delay(15), is_write)
    job = world.nomad.register("web", policy("a", cooldown="5m"))
    world.policy_file("rival", file_policy("web", "b", cooldown="5m"))
    agent = await world.start()
    await trio.sleep(100)
    await agent.reload()
    await trio.sleep(100)
    assert len(world.wire.seen(is_write)) == len(world.nomad.counts(job)) == 1
    assert len(world.complaints("same target")) == 1


async def test_an_action_that_waited_for_a_slot_decides_again(world):
    world.metrics["load"] = 5
    world.wire.inject(delay(19), is_write)
    for name in "abc":
        world.nomad.register(name, policy("load"))
    await world.start("policy_eval { workers = { horizontal = 1 } }")
    await trio.sleep(11)
    assert world.metric("policy.queue.horizontal") == 1
    world.metrics["load"] = 1
    await trio.sleep(45)
    assert len(world.wire.seen(is_write)) == 1


async def test_zero_workers_never_scale(world):
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load"))
    await world.start("policy_eval { workers = { horizontal = 0 } }")
    await trio.sleep(60)
    assert (job.desired, world.evaluations(job)) == (1, 6)


async def test_a_count_that_moves_during_the_query_is_not_overwritten(world):
    async def deploy_meanwhile(request, proceed):
        world.nomad.release(job, count=10)
        return await proceed(request)

    world.metrics["load"] = 90
    world.wire.inject(deploy_meanwhile, to_prometheus)
    grow = check("load", "threshold", {"lower_bound": 80, "delta": 1})
    job = world.nomad.register("web", policy(grow), count=2, running=2)
    await world.start()
    await trio.sleep(30)
    assert (job.desired, world.wire.seen(is_write)) == (10, [])


async def test_a_refused_write_starts_no_cooldown(world):
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load", cooldown="1h"))
    heal = world.wire.inject(answer(403, "Permission denied"), is_write)
    await world.start()
    await trio.sleep(30)
    heal()
    await trio.sleep(10)
    assert (job.desired, world.metric("scale.invoke.error_count")) == (5, 3)
    assert (
        'needs the capability "scale-job" in namespace "default"' in world.complaints()[0]["error"]
    )


async def test_first_ticks_are_spread_over_one_interval(world):
    jobs = [world.nomad.register(f"job-{n}", policy("load")) for n in range(100)]
    await world.start()
    # A fleet's ticks move on to whole seconds, so the last fall just after the tenth.
    await trio.sleep(10.1)
    firsts = [world.wire.seen(status_of(job))[0].time for job in jobs]
    assert {int(time) % 10 for time in firsts} == set(range(10))


@pytest.mark.parametrize(("mode", "expected"), [(None, 10), ("fail", 10), ("ignore", 2)])
async def test_a_group_does_not_shrink_past_a_check_with_no_data(world, mode, expected):
    world.metrics["memory"] = 2
    checks = [check(name, group="both", on_error=mode) for name in ("absent", "memory")]
    job = world.nomad.register("web", policy(*checks), count=10)
    await world.start()
    await trio.sleep(3600)
    assert job.desired == expected
    assert [(line["@message"], line["query"]) for line in world.complaints()] == [
        ("check has no data", "absent")
    ]
