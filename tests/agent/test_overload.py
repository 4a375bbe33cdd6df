"""Slow and hung servers under hundreds of policies. Overload sheds work, and always ends."""

from types import SimpleNamespace

import pytest
import trio

from autoscaler.sim import wire
from tests.support.nomad import ONE_ON_EACH_NODE, only_on, usage
from tests.support.wire import delay, hang, refuse
from tests.support.world import (
    PROMETHEUS,
    check,
    policy,
    stats_from,
    to_nomad,
    to_prometheus,
)

pytestmark = pytest.mark.slow

RATED = "http://127.0.0.1:9999"


class _Silence:
    async def next(self):
        await trio.sleep_forever()


async def stall(request, proceed):
    """The headers come, and then nothing."""
    return wire.streamed(_Silence())


def limited(most):
    config = f'address = "{PROMETHEUS}", max_connections = {most}'
    return f'apm "prometheus" {{\n driver = "prometheus"\n config = {{ {config} }}\n}}'


def crowd(world, prefix, size, **keys):
    names = [f"{prefix}-{number}" for number in range(size)]
    world.metrics.update(dict.fromkeys(names, 1))
    return [world.nomad.register(name, policy(name, **keys), count=1) for name in names]


def queries(prefix):
    """It matches a batch that holds one of them, too."""
    return lambda request: to_prometheus(request) and f"{prefix}-" in request.form["query"]


def oldest_success(world, jobs):
    """In seconds before now."""
    states = world.agent.state.store.states
    return max(world.now() - states[job.policy_id].last_success for job in jobs)


async def assert_no_tick_is_missed(world, jobs, seconds, *, late=0.0):
    for _ in range(seconds):
        await trio.sleep(1)
        assert oldest_success(world, jobs) <= 10.001 + late


@pytest.fixture(autouse=True)
def _read_on_every_tick(monkeypatch):
    monkeypatch.setattr("autoscaler.nomad.status_cache.FEWEST_JOBS", 10**6)


@pytest.mark.parametrize(
    ("server", "takes", "config"),
    [
        (to_prometheus, 1, ""),
        (to_prometheus, 7, ""),
        (to_prometheus, 1, limited(24)),
        (lambda request: to_nomad(request) and request.path.endswith("/scale"), 0.4, ""),
    ],
    ids=["source", "very slow source", "source near its limit", "nomad near its limit"],
)
async def test_all_are_answered_within_two_intervals_of_a_hang(world, server, takes, config):
    jobs = crowd(world, "load", 200)
    heal = world.wire.inject(delay(takes), server)
    await world.start(config)
    await trio.sleep(30)
    await assert_no_tick_is_missed(world, jobs, 10, late=1)
    heal()
    heal = world.wire.inject(hang, server)
    await trio.sleep(30)
    heal()
    world.wire.inject(delay(takes), server)
    # Near the limit, the calls that still hang use up most of the first interval.
    await trio.sleep(30 if config or takes < 1 else 20)
    await assert_no_tick_is_missed(world, jobs, 20, late=3)


@pytest.mark.parametrize("fault", [hang, stall])
@pytest.mark.parametrize("config", ["", limited(60)], ids=["default", "limited"])
async def test_queries_that_hang_for_good_delay_no_other_even_across_reloads(world, fault, config):
    healthy, _ = crowd(world, "good", 200), crowd(world, "bad", 200)
    world.wire.inject(fault, queries("bad"))
    world.wire.inject(delay(0.7), queries("good"))
    await world.start(config)
    await trio.sleep(60)
    await assert_no_tick_is_missed(world, healthy, 20)
    await world.agent.reload()
    # A tick that the reload cut short is begun again.
    await assert_no_tick_is_missed(world, healthy, 25, late=0.7)
    assert world.wire.most_open[PROMETHEUS] <= (60 if config else 1024)


async def test_nor_do_new_queries_that_hang_as_soon_as_they_are_deployed(world):
    # Enough that their ticks are on a fleet's wide slots already, and do not move as it grows.
    healthy = crowd(world, "good", 30)
    world.wire.inject(hang, queries("bad"))
    await world.start(limited(20))
    await trio.sleep(30)
    for deploy in range(3):
        crowd(world, f"bad-{deploy}", 30, timeouts=[{"query": "2m"}])
        await assert_no_tick_is_missed(world, healthy, 30)


async def test_queries_that_are_only_slow_are_all_answered(world):
    jobs = crowd(world, "slow", 300)
    world.wire.inject(delay(3), to_prometheus)
    await world.start()
    # The first to be loaded move to a fleet's wide slots only with their second tick.
    await trio.sleep(25)
    await assert_no_tick_is_missed(world, jobs, 20)
    assert not world.complaints()


async def test_answers_that_take_minutes_leave_connections_for_the_others(world):
    healthy = crowd(world, "good", 5)
    crowd(world, "bad", 20, timeouts=[{"query": "2m"}])
    world.wire.inject(delay(110), queries("bad"))
    await world.start(limited(10))
    await trio.sleep(250)
    await assert_no_tick_is_missed(world, healthy, 240)


async def test_past_its_limit_a_source_is_kept_busy_and_the_policies_take_turns(world):
    jobs = crowd(world, "load", 100)
    world.wire.inject(delay(2), to_prometheus)
    await world.start(limited(10))
    await trio.sleep(60)
    world.wire.requests.clear()
    timeouts = world.metric("policy.step.timeout_count")
    await trio.sleep(100)
    assert len(world.wire.seen(to_prometheus)) >= 495
    assert world.metric("policy.step.timeout_count") == timeouts == 0
    assert oldest_success(world, jobs) <= 50
    assert world.wire.most_open[PROMETHEUS] == 10
    assert world.complaints("raise its max_connections")

    world.configure(limited(40))
    await world.agent.reload()
    await trio.sleep(12)
    await assert_no_tick_is_missed(world, jobs, 20)


@pytest.mark.parametrize("upset", ["hang", "reload"])
async def test_and_they_all_still_take_turns_after_an_upset(world, upset):
    jobs = crowd(world, "load", 40)
    heal = world.wire.inject(delay(2), to_prometheus)
    await world.start(limited(5))
    await trio.sleep(60)
    if upset == "hang":
        heal()
        heal = world.wire.inject(hang, to_prometheus)
        await trio.sleep(120)
        heal()
        world.wire.inject(delay(2), to_prometheus)
        await trio.sleep(180)
    else:
        await world.agent.reload()
    await trio.sleep(60)
    assert oldest_success(world, jobs) <= 50


@pytest.mark.parametrize("hanging", [5, 6, 12])
async def test_jobs_that_hang_for_good_lock_out_none_that_an_outage_caught(world, hanging):
    healthy, _ = crowd(world, "good", 20), crowd(world, "bad", hanging)
    world.wire.inject(hang, lambda request: "/job/bad" in request.path)
    await world.start()
    await trio.sleep(60)
    heal = world.wire.inject(hang, lambda request: request.path.endswith("/scale"))
    await trio.sleep(120)
    heal()
    await trio.sleep(60)
    await assert_no_tick_is_missed(world, healthy, 30)


async def test_a_slow_policy_costs_another_with_the_same_query_nothing(world):
    async def by_window(request, proceed):
        await trio.sleep(
            4 if float(request.form["end"]) - float(request.form["start"]) > 600 else 0
        )
        return await proceed(request)

    world.metrics["load"] = 1
    quick = world.nomad.register("quick", policy("load", timeouts=[{"query": "3s"}]), count=1)
    long = check("load", "threshold", {"lower_bound": 100, "delta": 1}, query_window="1h")
    world.nomad.register("slow", policy(long), count=1)
    world.wire.inject(by_window, to_prometheus)
    await world.start()
    await trio.sleep(11)
    await assert_no_tick_is_missed(world, [quick], 60)


async def start_at_one_query_a_second(world, size):
    async def handle(request):
        return wire.json_reply({f"v{number}": 1 for number in range(size)})

    world.wire.servers[RATED] = SimpleNamespace(handle=handle)
    checks = [check(f"v{number}", source="h") for number in range(size)]
    jobs = [world.nomad.register(each["query"], policy(each), count=1) for each in checks]
    config = f'address = "{RATED}", rate_per_sec = 1'
    await world.start(f'apm "h" {{\n driver = "http"\n config = {{ {config} }}\n}}')
    return jobs


@pytest.mark.parametrize("size", [15, 40])
async def test_past_a_rate_limit_the_policies_take_turns_until_the_load_fits(world, size):
    jobs = await start_at_one_query_a_second(world, size)
    await trio.sleep(400)
    assert oldest_success(world, jobs) <= 150
    assert len(world.wire.seen(lambda request: request.server == RATED)) >= 300
    for job in jobs[8:]:
        world.nomad.purge(job)
    await trio.sleep(90)
    await assert_no_tick_is_missed(world, jobs[:8], 30, late=3)


async def test_a_rate_limit_does_not_keep_an_outage_alive(world):
    heal = world.wire.inject(hang, lambda request: request.server == RATED)
    jobs = await start_at_one_query_a_second(world, 8)
    await trio.sleep(180)
    heal()
    await trio.sleep(30)
    await assert_no_tick_is_missed(world, jobs, 30, late=3)


async def test_a_job_whose_read_fails_gets_no_write_without_its_index(world):
    world.metrics["load"] = 5
    job = world.nomad.register("team/web", policy("load"), count=1)
    heal = world.wire.inject(refuse, lambda request: request.path == "/v1/job/team/web/versions")
    await world.start()
    await trio.sleep(30)
    assert job.desired == 1
    heal()
    await trio.sleep(10)
    assert job.desired == 5


async def test_a_query_with_too_little_time_left_is_not_sent(world):
    world.metrics["load"] = 1
    world.nomad.register("web", policy("load", timeouts=[{"query": "9s"}]), count=1)
    heal = world.wire.inject(delay(4), to_prometheus)
    await world.start()
    await trio.sleep(20)
    (record,) = world.agent.state.store.states.values()
    await trio.sleep_until(record.ticks.due + 5)
    heal()
    world.wire.requests.clear()
    job = world.nomad.register("web", policy("load", timeouts=[{"query": "3s"}]), count=1)
    await trio.sleep(10)
    assert world.complaints("not sent, since it last took longer than the time that is left")
    assert not world.wire.seen(to_prometheus)
    await trio.sleep(10)
    await assert_no_tick_is_missed(world, [job], 20)


async def test_nodes_that_hang_delay_no_job_on_other_nodes_even_across_reloads(world):
    by_cpu = policy(check("avg_cpu", source="nomad-apm"))
    first, *others = world.nomad.add_nodes(30)
    good = [
        world.nomad.register(
            f"good-{n}", by_cpu, stats=[usage(percent=1)], Constraints=[only_on(first)]
        )
        for n in range(5)
    ]
    everywhere = {"count": 30, "high": 30, "Constraints": [ONE_ON_EACH_NODE]}
    for number in range(5):
        world.nomad.register(f"bad-{number}", by_cpu, stats=[usage(percent=30)], **everywhere)
    world.wire.inject(hang, stats_from(world, others))
    await world.start()
    await trio.sleep(200)
    await assert_no_tick_is_missed(world, good, 40)
    await world.agent.reload()
    await assert_no_tick_is_missed(world, good, 40)
    assert world.complaints("29 of 30 allocations")
