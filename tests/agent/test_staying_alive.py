"""Faults that stop other autoscalers, each with the outcome that we owe."""

import httpx
import pytest
import trio

from autoscaler.sim.checkers.base import GATHERING
from tests.support.nomad import NO_DEPLOYMENTS, ONE_ON_EACH_NODE, only_on, usage
from tests.support.wire import answer, cut, delay, hang, refuse
from tests.support.world import (
    NOMAD,
    PROMETHEUS,
    check,
    file_policy,
    is_list,
    is_write,
    policy,
    query_of,
    stats_from,
    status_of,
    task_count,
    to_nomad,
    to_prometheus,
)

FIXED = {"check": [{"n": [{"strategy": [{"fixed-value": [{"value": 3}]}]}]}], "cooldown": "5m"}


@pytest.mark.parametrize("attempt", range(20))  # trio picks another task order each time
async def test_two_checks_scale_on_the_first_evaluation_exactly_once(world, attempt):
    world.metrics.update(memory=95.8, cpu=47)
    checks = [check(name, "target-value", {"target": 70}) for name in ("memory", "cpu")]
    job = world.nomad.register("web", policy(*checks))
    await world.start()
    await trio.sleep(10)
    assert (world.evaluations(job), world.nomad.counts(job)) == (1, [2])


@pytest.mark.slow
async def test_a_day_of_fetch_errors_and_a_hung_status_leaks_no_task(world):
    world.metrics.update(a=1, b=1)
    good = world.nomad.register("good", policy("a", "b", evaluation_interval="1m"))
    stuck = world.nomad.register("stuck", policy("a", "b", evaluation_interval="1m"))
    broken = world.nomad.register("broken", policy("a"))
    world.wire.inject(hang, status_of(stuck))
    world.wire.inject(answer(500), lambda request: request.path.endswith(broken.policy_id))
    await world.start()
    tasks = []
    for _ in range(24):
        await trio.sleep(3600)
        tasks.append(task_count())
    assert world.evaluations(good) == 24 * 60
    assert world.evaluations(stuck) >= 24 * 60 - 1
    assert len(set(tasks)) == 1


async def test_every_policy_resumes_after_nomad_refuses_connections(world):
    world.metrics["load"] = 1
    jobs = [world.nomad.register(f"job-{n}", policy("load")) for n in range(5)]
    await world.start()
    await trio.sleep(15)
    heal = world.wire.inject(refuse, to_nomad)
    world.metrics["load"] = 4
    late = world.nomad.register("late", policy("load"))
    await trio.sleep(30)
    assert world.nomad.writes == []
    heal()
    await trio.sleep(20)
    assert [job.desired for job in [*jobs, late]] == [4] * 6


async def test_a_dead_prometheus_costs_other_policies_no_tick_and_no_cooldown(world):
    world.metrics["load"] = 2
    needs, other = world.nomad.register("a", policy("load")), world.nomad.register("b", FIXED)
    heal = world.wire.inject(refuse, to_prometheus)
    await world.start()
    await trio.sleep(10)
    # An event from long ago starts no cooldown, so only the agent's own memory holds it back.
    world.nomad.forget_events(other)
    world.nomad.scale(other, 1)
    with other.tampered_with():
        other.events[0]["Time"] = 1
    await trio.sleep(30)
    heal()
    await trio.sleep(20)
    assert world.evaluations(other) == 6
    assert world.nomad.counts(other) == [3]
    assert needs.desired == 2


async def test_a_proxy_that_ends_long_polls_with_504_is_no_error(world):
    async def idle_timeout(request, proceed):
        with trio.move_on_after(60):
            return await proceed(request)
        return httpx.Response(504, text="Gateway Timeout")

    world.wire.inject(idle_timeout, is_list)
    await world.start()
    await trio.sleep(3600)
    job = world.nomad.register("web", FIXED)
    await trio.sleep(11)
    assert job.desired == 3
    assert world.complaints() == []
    assert world.metric("policy.source.error_count") == 0
    assert len(world.wire.seen(is_list)) < 150


async def test_tasks_and_connections_are_as_at_the_start_after_500_disconnects(world):
    world.metrics["load"] = 1
    job = world.nomad.register("web", policy("load"))
    await world.start()
    # Until the spare connection has expired that the first reads take if they happen to overlap.
    await trio.sleep(90)
    before = (task_count(), dict(world.wire.open))
    heal, start = world.wire.inject(cut, lambda _: True), len(world.wire.requests)
    while len(world.wire.requests) < start + 500:  # noqa: ASYNC110
        await trio.sleep(10)
    heal()
    world.metrics["load"] = 2
    # Later, or its fetch would run beside the first policy's and rightly take a connection more.
    await trio.sleep(20)
    late = world.nomad.register("late", FIXED)
    await trio.sleep(30)
    assert (job.desired, late.desired) == (2, 3)
    world.nomad.purge(late)
    await trio.sleep(10)
    assert task_count() == before[0]
    # The one more is the connection that the writes used.
    assert world.wire.open == {NOMAD: before[1][NOMAD] + 1, PROMETHEUS: before[1][PROMETHEUS]}


@pytest.mark.slow
async def test_two_thousand_jobs_share_at_most_20_connections(world):
    jobs = [world.nomad.register(f"job-{n}", FIXED) for n in range(2000)]
    world.wire.inject(delay(0.02), to_nomad)
    await world.start()
    await trio.sleep(60)  # Each write takes eight requests, and ten are under way at a time.
    assert {job.desired for job in jobs} == {3}
    assert 8 < world.wire.most_open[NOMAD] <= 20


async def test_a_scale_call_that_never_returns_is_given_up_counted_and_read_back(world):
    job = world.nomad.register("web", FIXED)
    heal = world.wire.inject(hang, is_write)
    await world.start()
    await trio.sleep(10)
    heal()
    (sent,) = world.wire.seen(is_write)
    await trio.sleep_until(sent.time + 19.9)
    assert world.evaluations(job) >= 2
    assert (world.metric("scale.invoke.error_count"), len(world.wire.seen(is_write))) == (0, 1)
    await trio.sleep(11)
    assert world.metric("scale.invoke.error_count") == 1
    assert [each.landed for each in world.emitted("scale.read_back")] == [False]
    assert world.nomad.counts(job) == [3]


async def test_a_write_whose_reply_is_lost_is_not_repeated_and_starts_the_cooldown(world):
    world.metrics["load"] = 3
    job = world.nomad.register("web", policy("load"))
    heal = world.wire.inject(cut, is_write)
    await world.start()
    await trio.sleep(10)
    heal()
    world.metrics["load"] = 5
    world.nomad.forget_events(job)
    await trio.sleep(50)
    assert [each.landed for each in world.emitted("scale.read_back")] == [True]
    assert world.nomad.counts(job) == [3]
    await trio.sleep(20)
    assert world.nomad.counts(job) == [3, 5]


async def test_a_write_that_arrives_very_late_cannot_undo_a_newer_one(world):
    world.metrics["load"] = 3
    job = world.nomad.register("web", policy("load"))
    heal = world.wire.inject(hang, is_write)
    await world.start()
    await trio.sleep(10)
    heal()
    world.metrics["load"] = 9
    await trio.sleep(40)
    await world.nomad.handle(world.wire.seen(is_write)[0])
    assert world.nomad.counts(job) == [9]


async def test_a_hung_query_times_out_each_tick_and_holds_up_no_one(world):
    world.metrics["load"] = 1
    stuck, good = (
        world.nomad.register("a", policy("slow")),
        world.nomad.register("b", policy("load")),
    )
    world.wire.inject(hang, query_of("slow"))
    await world.start()
    await trio.sleep(100)
    assert len(world.wire.seen(query_of("slow"))) == world.evaluations(good) == 10
    (line,) = world.complaints()
    assert (line["policy_id"], line["error"]) == (stuck.policy_id, "timed out after 7.5s")


async def test_a_timeouts_block_in_a_policy_beats_the_agents(world):
    world.metrics["load"] = 2
    world.wire.inject(delay(5), to_prometheus)
    hasty = world.nomad.register("a", policy("load"))
    patient = world.nomad.register("b", policy("load", timeouts=[{"query": "6s"}]))
    await world.start('policy {\n timeouts { query = "2s" }\n}')
    await trio.sleep(30)
    assert (hasty.desired, patient.desired) == (1, 2)


async def test_broken_neighbours_get_a_line_each_at_most_and_the_good_policy_scales(world):
    world.metrics["load"] = 2
    good = world.nomad.register("good", policy("load"))
    world.nomad.register("limits-only", {})
    world.policy_file("no-policy", 'scaling "no-policy" {\n enabled = true\n max = 2\n}')
    world.policy_file("no-target", file_policy("no-target").replace('target "nomad-target"', "x"))
    world.policy_file("no-job", file_policy("no-job"))
    await world.start()
    await trio.sleep(7200)
    assert good.desired == 2
    assert sorted(line["policy"] for line in world.complaints()) == [
        "no-job",
        "no-policy",
        "no-target",
    ]
    assert world.logged("limits-only") == []


async def test_an_invalid_policy_gets_one_message_per_version(world):
    world.nomad.register("web", policy("load", cooldown="soon"), namespace="shop")
    world.policy_file("bad", file_policy("api", high='"many"'))
    agent = await world.start('nomad { namespace = "*" }')
    for _ in range(3):
        await trio.sleep(600)
        await agent.reload()
    in_file, in_job = (line["error"] for line in world.complaints())
    assert in_job.startswith(
        'namespace "shop", job "web", group "app": cooldown must be a duration'
    )
    assert f'{world.policies}/bad.hcl:5: scaling "api": max must be a whole number' in in_file
    world.nomad.register("web", policy("load", cooldown="soon"), namespace="shop", high=9)
    await trio.sleep(5)
    assert len(world.complaints()) == 3


@pytest.mark.parametrize(
    "body",
    ["", "null", "{}", "[1]", '"text"', "<html>", "[" * 100_000, '{"TaskGroups": 1}', "\xff"],
)
@pytest.mark.parametrize("route", ["/policies", "/policy/", "/scale", "/query_range"])
async def test_nonsense_from_a_server_changes_nothing_and_is_survived(world, route, body):
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load"), count=5)
    heal = world.wire.inject(answer(200, body), lambda request: route in request.path)
    await world.start()
    await trio.sleep(60)
    assert world.complaints()
    assert world.nomad.writes == []
    heal()
    world.metrics["load"] = 6
    world.nomad.register("web", policy("load"), count=5, high=30)
    await trio.sleep(25)
    assert job.desired == 6


async def test_a_stop_ends_a_hung_write_within_the_grace_period(world):
    world.nomad.register("web", FIXED)
    world.wire.inject(hang, is_write)
    await world.start()
    await trio.sleep(10)
    await world.stop()
    assert trio.current_time() == 13
    assert world.complaints()[0]["@message"].endswith("it may still land")
    assert set(world.wire.open.values()) == {0}


async def test_a_stop_lets_a_write_in_flight_finish(world):
    job = world.nomad.register("web", FIXED)

    async def stop_meanwhile(request, proceed):
        world.agent.stop()
        return await delay(2)(request, proceed)

    world.wire.inject(stop_meanwhile, is_write)
    await world.start()
    await world.stopped.wait()
    assert job.desired == 3


async def test_a_hung_node_holds_back_no_job_that_is_not_on_it(world):
    by_cpu = policy(check("avg_cpu", source="nomad-apm"))
    good, hung = world.nomad.add_nodes(2)

    def register(name, *constraints):
        keys = {"count": 8, "stats": [usage(percent=1)], "Update": NO_DEPLOYMENTS}
        return world.nomad.register(
            name, by_cpu, Constraints=[ONE_ON_EACH_NODE, *constraints], **keys
        )

    healthy = [register(f"ok-{n}", only_on(good)) for n in range(5)]
    for number in range(40):
        register(f"hit-{number}")
    world.wire.inject(hang, stats_from(world, [hung]))
    await world.start()
    await trio.sleep(11)
    assert [job.desired for job in healthy] == [1] * 5
    assert len(world.nomad.writes) == 5


async def test_one_jobspec_cannot_take_a_sources_connections(world):
    world.metrics["load"] = 1
    world.nomad.register(
        "greedy", policy(*(f"slow-{n}" for n in range(40)), timeouts={"query": "24h"})
    )
    good = world.nomad.register("good", policy("load"))
    world.wire.inject(hang, lambda request: request.form.get("query", "").startswith("slow"))
    await world.start()
    await trio.sleep(60)
    world.metrics["load"] = 2
    await trio.sleep(75)
    assert good.desired == 2
    assert world.complaints("timed out after 2m")


@pytest.mark.slow
@pytest.mark.parametrize("step", ["status", "query"])
async def test_calls_that_keep_hanging_leave_connections_for_the_others(world, step):
    world.wire.inject(answer(404), lambda request: request.path == "/v1/event/stream")
    world.metrics["load"] = 1
    good = world.nomad.register("good", policy("load"))
    for number in range(100):
        world.nomad.register(f"hung-{number}", policy(f"hung-{number}"))
    world.wire.inject(
        hang, lambda r: "hung" in (r.path if step == "status" else r.form.get("query", ""))
    )
    await world.start()
    await trio.sleep(120)
    world.wire.requests.clear()
    await trio.sleep(100)
    # Among so many queries, it waits for others to share its request.
    gathers = GATHERING * (step == "query")
    times = [request.time - gathers for request in world.wire.seen(query_of("load"))]
    assert times == pytest.approx([request.time for request in world.wire.seen(status_of(good))])
    assert times == pytest.approx([times[0] + 10 * tick for tick in range(10)])
    assert world.agent.state.store.states[good.policy_id].ticks.due == pytest.approx(times[-1] + 10)
