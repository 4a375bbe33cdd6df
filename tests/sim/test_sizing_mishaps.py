"""Sizing when something else happens at an awkward moment."""

import pytest
import trio

from autoscaler.decide.sizing.values import Kill, TaskKey
from autoscaler.nomad import memory_kills
from autoscaler.sdk import PluginError
from autoscaler.vertical.adviser import Adviser
from autoscaler.vertical.resize_store import ResizeStore
from tests.sim import sizes as given
from tests.sim.scenarios import block, read
from tests.sim.sizes import APPLY, event, fault, job, scenario, step, story, use
from tests.sim.test_checkers import wrap

ONE_AT_A_TIME = APPLY, "max_parallel = 1"


def moves(text):
    return [each[1:] for each in story(text)[0]]


def test_a_killed_task_grows_in_steps_if_its_old_room_is_taken():
    nodes = block('pool "nodes"', count=2, memory=1200)
    other = block('work "other"', count=2, memory=800, at="3m")
    runs = block('expect "it runs"', service="web", at="8m", running=2)
    text = scenario(job(), use(shape=step("5m", 120)), nodes, other, runs, duration="8m")
    (_, small), (_, grown) = moves(text)
    assert small < 120 < grown < 200


def test_a_job_that_is_refused_each_time_keeps_no_other_waiting():
    refused = fault("error", on="scale", status=403, service="a")
    later = fault("refuse", on="metrics", service="b", lasts="1m")
    jobs = job("a"), use("a"), job("b"), use("b")
    assert len(moves(scenario(*jobs, refused, later, config=ONE_AT_A_TIME, duration="4m"))) == 1


def test_a_release_that_has_only_just_ended_keeps_a_task_from_shrinking():
    quick = job(policy=f'{APPLY}\nevaluation_interval = "2s"').replace('"20s"', '"1s"')
    events = event("pause", "0s", lasts="140s"), event("deploy", "125s", release="healthy")
    assert moves(scenario(quick, use().replace('"10s"', '"1s"'), *events, duration="3m")) == []


def test_history_that_is_empty_at_first_is_read_later():
    assert len(moves(given.PLAIN + fault("empty", on="metrics", lasts="1m"))) == 1


def test_a_task_without_series_is_asked_for_its_week_ever_more_rarely(monkeypatch):
    spans = []

    def noted(read, adviser, start, end):
        spans.append(end - start)
        return read(adviser, start, end)

    wrap(monkeypatch, Adviser, "_read", noted)
    story(scenario(job(), use(), fault("empty", on="metrics", lasts="1h"), duration="1h"))
    whole = [number for number, span in enumerate(spans) if span > 3600]
    assert (whole, len(spans) > 10) == ([0, 1, 2, 4, 8], True)


def test_a_task_with_a_long_interval_does_not_hold_up_the_shrinks_of_others():
    seldom = job("b", reserves=101, policy=f'{APPLY}\nevaluation_interval = "100h"')
    jobs = job("a").replace('"20s"', '"40s"'), seldom, job("c"), *map(use, "abc")
    waits = {"b": "30s", "c": "90s"}
    later = (fault("refuse", on="metrics", service=s, lasts=t) for s, t in waits.items())
    text = scenario(*jobs, *later, config=ONE_AT_A_TIME, duration="11m")
    assert [before for before, _ in moves(text)] == [1000, 1000]


def test_outside_its_schedule_it_advises_and_resizes_nothing():
    policy = APPLY + block("schedule", start="0 3 1 6 *", duration="1h")
    resizes, timeline = story(scenario(job(policy=policy), use(), duration="3m"))
    (advice,) = (each for each in timeline if each.kind == "advice")
    assert (resizes, "outside its schedule" in advice.text) == ([], True)


def test_a_slow_read_of_the_last_record_does_not_lose_the_next(monkeypatch):
    async def answered_late(read, *asked):
        found = await read(*asked)
        await trio.sleep(3)
        return found

    async def landing_late(write, *asked):
        await trio.sleep(2)
        await write(*asked)

    wrap(monkeypatch, ResizeStore, "read", answered_late)
    wrap(monkeypatch, ResizeStore, "write", landing_late)
    often = job(policy=f'{APPLY}\nevaluation_interval = "1s"' + block("timeouts", status="10s"))
    shrink, undo = moves(scenario(often, use(shape=given.START_UP_PEAK), duration="4m"))
    assert undo == shrink[::-1]


def test_a_task_grows_if_it_is_killed_below_a_memory_max_that_nomad_ignores(monkeypatch):
    async def without_oversubscription(*_):
        return {TaskKey("default", "web", "app", "server"): [Kill(start, 110)]}

    roomy = job(reserves="110\nmemory_max = 1000").replace("{ memory", "{\nmemory")
    text = scenario(roomy.replace("1000 }", "1000\n}"), use(), duration="2m")
    start = read(text)[0].start
    monkeypatch.setattr(memory_kills, "read", without_oversubscription)
    assert moves(text) == [(110, 142)]


def test_kills_that_cannot_be_read_are_not_asked_for_by_each_policy(monkeypatch):
    asked = []

    async def refused(*_):
        asked.append(trio.current_time())
        raise PluginError("Nomad is busy")

    monkeypatch.setattr(memory_kills, "read", refused)
    assert moves(scenario(job(), use(more="copies = 6"), duration="1m")) == []
    assert 1 <= len(asked) <= 4


def test_a_slot_is_not_held_by_a_job_that_may_no_longer_be_read():
    shut_out = fault("error", on="nomad", status=403, service="a", at="2m")
    later = fault("refuse", on="metrics", service="b", lasts="2m")
    jobs = job("a"), use("a"), job("b"), use("b")
    assert len(moves(scenario(*jobs, shut_out, later, config=ONE_AT_A_TIME, duration="6m"))) == 2


@pytest.mark.parametrize(("names", "reads"), [(["prometheus"], 1), (["old", "prometheus"], 2)])
def test_history_is_read_anew_if_a_reload_moves_the_source(monkeypatch, names, reads):
    """A simulated source has its address from its place in the config."""
    spans = []

    def noted(read, adviser, start, end):
        spans.append(end - start)
        return read(adviser, start, end)

    wrap(monkeypatch, Adviser, "_read", noted)
    sources = "".join(block(f'apm "{each}"', driver="prometheus") for each in names)
    reload = f'\nevent "reload" {{\nat = "1m"\nagent {{{sources}\n}}\n}}'
    story(scenario(job(), use(), reload, config=(), duration="2m"))
    assert spans.count(7 * 86_400) == reads
