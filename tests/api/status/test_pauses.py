import itertools
import re

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.agent import agent
from autoscaler.agent.pause_watch import PauseWatch
from autoscaler.decide.pause import Pause
from autoscaler.nomad.pauses import as_items, from_items
from autoscaler.runtime.pauses import pause_key
from tests.sim.pools import Story, event, expect, fault, pool, work
from tests.sim.pools import policy as pool_policy
from tests.support.wire import answer, delay, hang, refuse
from tests.support.world import file_policy, policy, to_nomad

WEB = "nomad/default/web/app"
# As version 1 is stored. Every later release has to read this.
FORMAT_1 = {
    "format": "1",
    "policy": "default/web/app",
    "since": "2027-01-15T08:00:00Z",
    "until": "2027-01-15T10:00:00Z",
    "only": "scale-in",
    "by": "ops",
    "reason": "a sale",
}


def about_pauses(request):
    return request.path.startswith("/v1/var")


def busy_job(world, **details):
    world.metrics["load"] = 5
    return world.nomad.register("web", policy("load", cooldown="1s"), **details)


def test_the_stored_form():
    pause = Pause(since=1.8e9, until=1.8e9 + 7200, only="scale-in", by="ops", reason="a sale")
    assert (from_items(FORMAT_1), as_items(pause, "default/web/app")) == (pause, FORMAT_1)
    assert pause_key("nomad", "default/web/v1.2 é/app") == "nomad/default/web/v1~2E2~20~C3~A9/app"
    assert pause_key("file", "x" * 99) == f"file/{'x' * 64}~~5042742454e6a6a4"


@pytest.mark.parametrize(
    "change",
    [{"format": "2"}, {"only": "up"}, {"until": "soon"}, {"until": "2001-01-01T00:00:00"}],
)
def test_what_cannot_be_read_pauses_everything_without_end(change):
    pause = from_items(FORMAT_1 | change)
    assert (pause.until, pause.only, "cannot read" in pause.reason) == (None, None, True)


@pytest.mark.slow
@given(st.text(), st.text())
def test_every_name_has_a_path_of_its_own_that_nomad_takes(name, other):
    path = f"{'p' * 40}/{pause_key('nomad', name)}"
    assert re.fullmatch(r"[A-Za-z0-9_~/-]{1,128}", path)
    assert "" not in path.split("/")
    assert (pause_key("nomad", name) == pause_key("nomad", other)) == (name == other)


async def test_a_pause_holds_one_policy_until_it_is_resumed_and_even_below_min(world):
    job, other = busy_job(world, count=1, low=2), world.nomad.register("api", policy("load"))
    world.pause(WEB)
    await world.start()
    await trio.sleep(600)
    assert (job.desired, other.desired) == (1, 5)

    world.resume(WEB)
    await trio.sleep(25)
    assert job.desired == 5
    assert [line["@message"] for line in world.logged("variable")] == [
        "scaling is paused",
        "resumed",
    ]


async def test_a_pause_of_one_way_lets_the_other_through_and_ends_by_itself(world):
    job = busy_job(world)
    world.pause(WEB, **FORMAT_1)
    await world.start()
    await trio.sleep(20)
    world.metrics["load"] = 2
    await trio.sleep_until(7195)
    assert job.desired == 5
    await trio.sleep(20)
    assert job.desired == 2


async def test_a_pause_that_comes_while_an_action_waits_for_its_turn_stops_it(world):
    job = busy_job(world)
    world.wire.inject(delay(5), lambda request: request.path == "/v1/job/web")
    await world.start()
    while not world.wire.seen(lambda request: request.path == "/v1/job/web"):  # noqa: ASYNC110
        await trio.sleep(0.1)
    world.pause(WEB)
    await trio.sleep(60)
    assert job.desired == 1


@pytest.mark.parametrize("trouble", [hang, answer(500), answer(403)])
async def test_a_pause_outlasts_a_reload_and_an_outage_or_a_lost_right(world, trouble):
    job = busy_job(world)
    world.pause(WEB)
    await world.start()
    await trio.sleep(1)
    world.wire.inject(trouble, about_pauses)
    await world.agent.reload()
    await trio.sleep(900)
    assert job.desired == 1
    assert world.complaints("cannot read pauses")


async def test_a_token_that_can_no_longer_list_them_lifts_no_pause(world):
    job = busy_job(world)
    world.pause(WEB)
    await world.start()
    await trio.sleep(1)
    world.nomad.allow_on_variables("")
    await trio.sleep(900)
    assert job.desired == 1


async def test_a_new_agent_waits_to_know_of_pauses_but_not_for_ever(world):
    job = busy_job(world)
    world.wire.inject(answer(500, "no keyring yet"), about_pauses)
    await world.start()
    await trio.sleep(55)
    assert job.desired == 1
    assert "has yet to read its pauses" in (await world.shown("web"))["reason"]
    await trio.sleep(20)
    assert job.desired == 5


async def test_without_the_right_it_scales_and_says_once_that_pausing_is_off(world):
    job = busy_job(world)
    world.nomad.allow_on_variables("")
    world.pause(WEB)
    await world.start()
    await trio.sleep(10)
    assert job.desired == 5
    await world.agent.reload()
    await trio.sleep(3600)
    assert (len(world.logged("pausing is off")), world.complaints()) == (1, [])
    assert (await world.get("/v1/policies")).json()["agent"]["pausing"] is False

    world.nomad.allow_on_variables("read list")
    await trio.sleep(61)
    assert (await world.shown("web"))["state"] == "paused"


@pytest.mark.parametrize(
    ("only", "left"), [({}, 3), ({"only": "scale-in"}, 3), ({"only": "scale-out"}, 2)]
)
def test_pausing_a_scale_in_puts_its_nodes_back(only, left):
    def pause(time, world):
        if time == 60:
            world.nomad.variables.put(
                ("default", "nomad-autoscaler/pauses/file/w"), {"format": "1"} | only
            )

    Story(
        pool_policy(),
        pool(3, 2),
        work("job", type="batch", count=3, memory=3000, lasts="3m", node_class="w"),
        expect("6m", desired=left, running=left, ineligible=0),
        meddle=pause,
    )


@pytest.mark.parametrize(
    ("trouble", "lasts"),
    [
        (answer(403, "ACL token not found"), 5),
        (answer(403, "Permission denied"), 5),
        *((refuse, seconds) for seconds in (70, 83, 97, 121, 155, 200)),
    ],
)
async def test_a_pause_holds_though_the_agent_starts_during_a_fault(world, trouble, lasts):
    world.metrics["load"] = 2
    by_file = world.nomad.register("api", count=9)
    world.policy_file("api", file_policy("api"))
    by_job = world.nomad.register("web", policy("load"), count=9)
    free = world.nomad.register("free", policy("load"), count=9)
    world.pause("file/api")
    world.pause(WEB)
    heal = world.wire.inject(trouble, to_nomad)
    await world.start()
    await trio.sleep(lasts)
    heal()
    await trio.sleep(120)
    assert (by_file.desired, by_job.desired, free.desired) == (9, 9, 2)


BATCH = work("job", type="batch", count=3, memory=3000, lasts="3m", node_class="w")


def pausing_at(when):
    def pause(time, world):
        key = ("default", "nomad-autoscaler/pauses/file/w")
        if time == when:
            world.nomad.variables.put(key, {"format": "1"})

    return pause


def test_an_agent_of_another_name_puts_back_the_nodes_of_a_paused_pool(monkeypatch):
    names = itertools.count()
    monkeypatch.setattr(agent, "_identity", lambda *_: f"host {next(names)}")
    Story(
        pool_policy(),
        pool(3, 2),
        BATCH,
        event("crash", "62s", down="10s"),
        expect("4m", desired=3, running=3, ineligible=0),
        meddle=pausing_at(65),
    )


def test_a_pause_after_an_unanswered_termination_strands_no_node():
    story = Story(
        pool_policy(),
        pool(3, 2),
        fault("hang", on="terminate", at="0s", lasts="60s"),
        expect("4m", desired=3, running=3, ineligible=0),
        meddle=pausing_at(15),
    )
    assert story.steps("drain.put_back")


@pytest.mark.slow
@pytest.mark.parametrize("when", range(5, 215, 5))
def test_nothing_begins_after_a_pause_however_slow_the_cloud_is_to_read(when):
    story = Story(
        pool_policy(),
        pool(3, 2),
        BATCH,
        fault("latency", on="cloud", at="0s", lasts="10m", delay="6s"),
        duration="6m",
        meddle=pausing_at(when),
    )
    # A termination is told when its answer comes, one delay after it was sent.
    assert all(each.time <= when + 1 for each in story.steps("drain.began"))
    assert all(each.time <= when + 7 for each in story.steps("drain.terminated"))


def test_a_pause_that_only_the_last_look_finds_puts_the_node_back(monkeypatch):
    async def deaf(*_):
        await trio.sleep_forever()

    monkeypatch.setattr(PauseWatch, "run", deaf)
    story = Story(
        pool_policy(),
        pool(3, 2),
        BATCH,
        expect("6m", desired=3, running=3, ineligible=0),
        meddle=pausing_at(60),
    )
    assert story.steps("drain.put_back")


async def test_a_pause_that_comes_while_the_watch_is_failing_holds(world):
    job = busy_job(world, count=5)
    await world.start()
    await trio.sleep(5)
    world.wire.inject(answer(500), lambda request: request.path == "/v1/vars")
    await trio.sleep(60)
    world.pause(WEB)
    world.metrics["load"] = 2
    await trio.sleep(120)
    assert job.desired == 5
