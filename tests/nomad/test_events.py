"""With many jobs, the event stream stands in for a request on each tick, until it is in doubt."""

import itertools

import pytest
import trio

from autoscaler.horizontal.state import CountState
from autoscaler.nomad import status_cache
from autoscaler.nomad.event_stream import EventStream
from autoscaler.sim import wire
from autoscaler.sim.fuzz import services
from autoscaler.sim.nomad.events import Refusal, StreamEvents
from autoscaler.sim.run import simulate
from tests.support.wire import answer, refuse
from tests.support.world import check, policy, status_of, to_nomad

STEADY = policy(check("load", "target-value", {"target": 50}))


def is_stream(request):
    return request.path == "/v1/event/stream"


def is_status(request):
    return request.method == "GET" and request.path.endswith("/scale")


def streaming(chunks):
    async def fault(request, proceed):
        return wire.streamed(chunks)

    return fault


class Script:
    """A stream that says what it is told to."""

    def __init__(self, *first):
        self._send, self._receive = trio.open_memory_channel(1000)
        self.say, self.next = self._send.send_nowait, self._receive.receive
        for chunk in first:
            self.say(chunk)


@pytest.fixture
async def jobs(world):
    world.metrics["load"] = 50
    return [
        world.nomad.register(f"job-{n}", STEADY, count=2) for n in range(status_cache.FEWEST_JOBS)
    ]


async def reads_in(world, seconds, when=is_status):
    before = len(world.wire.seen(when))
    await trio.sleep(seconds)
    return len(world.wire.seen(when)) - before


def status(world, job):
    return world.agent.state.store.states[job.policy_id].of(CountState).evaluations.latest.status


async def settled(world, config=""):
    await world.start(config)
    await trio.sleep(25)


@pytest.mark.parametrize("others_change", [False, True])
async def test_an_unchanged_job_is_seldom_read_and_is_evaluated_on_every_tick(
    world, jobs, others_change
):
    await settled(world)
    evaluations, reads = world.evaluations(jobs[0]), 0
    for count in range(120):
        if others_change:
            world.nomad.release(jobs[1], count=2 + count % 2)
        reads += await reads_in(world, 10, status_of(jobs[0]))
    assert 1 <= reads <= 2
    assert world.evaluations(jobs[0]) - evaluations == 120
    assert len(world.wire.seen(is_stream)) == 1


@pytest.mark.parametrize("fault", [answer(403), answer(200, "[]")], ids=["refused", "no index"])
async def test_unless_the_leader_vouches_for_the_stream_a_job_is_read_every_minute_or_two(
    world, jobs, fault
):
    world.wire.inject(fault, lambda request: request.path == "/v1/evaluations")
    await settled(world)
    assert 5 * len(jobs) <= await reads_in(world, 600) <= 10 * len(jobs)
    assert world.complaints() == []


@pytest.mark.parametrize("quiet_for", [0, 20, 300])
@pytest.mark.parametrize("what", ["job", "allocation"])
async def test_a_change_that_a_cut_off_stream_misses_is_seen_within_two_minutes(
    world, jobs, quiet_for, what
):
    await settled(world)
    await trio.sleep(100)
    world.nomad.state.changes = StreamEvents()
    await trio.sleep(quiet_for)
    for job in jobs:
        world.nomad.release(job, count=3) if what == "job" else world.nomad.set_room(job, 1)
    await trio.sleep(status_cache.OLDEST + 10)
    found = {(status(world, job).desired, status(world, job).running) for job in jobs}
    assert found == {(3, 3) if what == "job" else (2, 1)}


async def test_a_cut_off_stream_is_not_vouched_for_by_indexes_that_have_gone_back(world, jobs):
    await settled(world)
    await trio.sleep(100)
    world.nomad.state.changes = StreamEvents()
    world.nomad.state.reset_indexes()
    world.nomad.release(jobs[0], count=3)
    await trio.sleep(status_cache.OLDEST + 10)
    assert status(world, jobs[0]).desired == 3


async def test_a_scaling_event_that_is_recorded_very_late_is_seen_within_two_minutes(world, jobs):
    await settled(world)
    world.nomad.scale(jobs[0], 7)
    with jobs[0].tampered_with():
        event = jobs[0].events.pop()
    await trio.sleep(25)
    with jobs[0].tampered_with():
        jobs[0].events.append(event)
    await trio.sleep(status_cache.OLDEST)
    assert status(world, jobs[0]).last_event.count == 7


async def test_a_few_jobs_open_no_stream(world, jobs):
    world.nomad.purge(jobs.pop())
    await settled(world)
    assert await reads_in(world, 60) == 6 * len(jobs)
    assert world.wire.seen(is_stream) == []


async def test_every_kind_of_change_shows_at_the_next_tick(world, jobs):
    await settled(world)
    world.nomad.scale(jobs[0], 7)
    world.nomad.set_room(jobs[1], 1)
    await trio.sleep(10)
    assert (status(world, jobs[0]).desired, status(world, jobs[1]).running) == (7, 1)


async def test_a_scaling_event_that_is_recorded_after_the_jobs_event_is_not_missed(world, jobs):
    await settled(world)
    due = world.agent.state.store.states[jobs[0].policy_id].ticks.due
    await trio.sleep_until(due + 10 - 0.01)
    world.nomad.scale(jobs[0], 7)
    with jobs[0].tampered_with():
        event = jobs[0].events.pop()
    await trio.sleep(0.04)  # Its query waits 20 ms for a batch.
    assert (status(world, jobs[0]).desired, status(world, jobs[0]).last_event) == (7, None)
    with jobs[0].tampered_with():
        jobs[0].events.append(event)
    await trio.sleep(10)
    assert status(world, jobs[0]).last_event.count == 7


async def test_an_answer_that_an_event_overtook_is_not_kept(world, jobs):
    async def overtaken(request, proceed):
        reply = await proceed(request)
        world.nomad.scale(jobs[0], 7)
        await trio.sleep(5)
        heal()
        return reply

    await settled(world)
    heal = world.wire.inject(overtaken, status_of(jobs[0]))
    world.nomad.set_room(jobs[0], 1)
    await trio.sleep(25)
    assert status(world, jobs[0]).desired == 7


async def test_a_change_with_no_event_is_seen_in_time_and_no_write_goes_by_the_old_status(
    world, jobs
):
    world.metrics["own"] = 50
    world.nomad.register("job-0", policy(check("own", "target-value", {"target": 50})), count=2)
    await settled(world)
    # The stream stays open, and hears of nothing more.
    world.nomad.state.changes = StreamEvents()
    world.nomad.release(jobs[0], count=9)
    world.metrics["own"] = 100
    # One tick finds the new count, and the next has a reading from after it.
    await trio.sleep(20)
    assert [(name, count) for _, name, count in world.nomad.writes] == [("job-0", 18)]
    world.nomad.release(jobs[1], count=5)
    await trio.sleep(status_cache.OLDEST + 10)
    assert status(world, jobs[1]).desired == 5


@pytest.mark.parametrize(
    ("last_words", "within"),
    [(b"", 10), (b"nonsense\n", 10), (b'{"Events":[1]}\n', 10), (None, 45)],
)
async def test_a_stream_that_ends_or_falls_silent_is_trusted_no_longer(
    world, jobs, last_words, within
):
    world.wire.inject(streaming(script := Script(b"{}\n")), is_stream)
    await settled(world)
    for job in jobs:
        world.nomad.release(job, count=3)
    if last_words is not None:
        script.say(last_words)
    await trio.sleep(within)
    assert {status(world, job).desired for job in jobs} == {3}


async def test_an_event_may_come_in_pieces(world, jobs):
    world.wire.inject(streaming(script := Script(b"{}\n")), is_stream)
    await settled(world)
    world.nomad.release(jobs[3], count=3)
    line = '{"Events":[{"Topic":"Job","Key":"job-3","Namespace":"default","X":"\u2028"}]}\n{}\n'
    for byte in line.encode():
        script.say(bytes([byte]))
    await trio.sleep(10)
    assert (status(world, jobs[3]).desired, len(world.wire.seen(is_stream))) == (3, 1)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [streaming(Refusal()), answer(404)], ids=["silent", "404"])
async def test_a_refused_stream_means_polling_said_once_and_tried_again(world, jobs, fault):
    heal = world.wire.inject(fault, is_stream)
    await settled(world)
    assert await reads_in(world, 700) == 70 * len(jobs)
    assert (len(world.wire.seen(is_stream)), len(world.logged("on every tick"))) == (2, 1)
    heal()
    await trio.sleep(600)
    assert await reads_in(world, 60) <= len(jobs)
    assert world.complaints() == []


async def test_a_flood_of_other_jobs_events_means_polling(world, jobs):
    world.wire.inject(streaming(script := Script(b"{}\n")), is_stream)
    await settled(world)
    for _ in range(50):
        script.say(b'{"Index":"%s"}\n' % (b"x" * 200_000))
        await trio.sleep(1)
    assert "cost more" in world.logged("on every tick")[0]["reason"]
    assert await reads_in(world, 60) == 6 * len(jobs)


async def test_a_namespace_that_is_newer_than_the_stream_is_polled_until_it_is_followed(
    world, jobs
):
    await settled(world, 'nomad { namespace = "*" }')
    late = world.nomad.register("late", STEADY, count=2, namespace="new")
    for count in range(3, 15):
        world.nomad.scale(late, count)
        await trio.sleep(11)
        assert status(world, late).desired == count
    assert [each.params["namespace"] for each in world.wire.seen(is_stream)] == ["default", "*"]
    await trio.sleep(15)
    assert await reads_in(world, 60, status_of(late)) <= 1


async def test_a_reload_keeps_the_stream_unless_nomad_is_reached_another_way(world, jobs):
    await settled(world)
    await world.agent.reload()
    assert await reads_in(world, 10) == 0
    world.configure('nomad { token = "another" }')
    await world.agent.reload()
    assert await reads_in(world, 10) == len(jobs)
    await trio.sleep(10)
    assert await reads_in(world, 10) == 0
    assert [each.token for each in world.wire.seen(is_stream)] == ["", "another"]


async def test_an_outage_shows_at_the_next_tick(world, jobs):
    world.wire.inject(streaming(script := Script(b"{}\n")), is_stream)
    await settled(world)
    world.wire.inject(refuse, to_nomad)
    script.say(b"")
    await trio.sleep(10)
    assert {status(world, job) for job in jobs} == {None}


@pytest.mark.slow
@pytest.mark.parametrize("first", [1, 21])
def test_the_guarantees_hold_in_fuzzed_runs_that_follow_the_stream(monkeypatch, first):
    monkeypatch.setattr(status_cache, "FEWEST_JOBS", 1)
    seeds = range(first, first + 20)
    assert [seed for seed in seeds if not simulate(services.fuzzed(seed), seed).passed] == []


def test_those_runs_fail_an_agent_that_passes_over_the_events(monkeypatch):
    monkeypatch.setattr(status_cache, "FEWEST_JOBS", 1)
    monkeypatch.setattr(EventStream, "_note", lambda self, line: None)
    assert not simulate(services.fuzzed(1), 1).passed


async def test_a_new_job_is_read_once_though_time_passes_between_two_looks_at_the_clock(
    world, jobs, monkeypatch
):
    clock, looks = trio.current_time, itertools.count()
    monkeypatch.setattr(trio, "current_time", lambda: clock() + next(looks) * 1e-10)
    await world.start()
    await trio.sleep(20)
    new = world.nomad.register("new", STEADY, count=2)
    assert await reads_in(world, 45, status_of(new)) == 1
