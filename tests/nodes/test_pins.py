"""Pins and scheduled mins on node groups, run by the agent that ships."""

from datetime import UTC, datetime

import pytest
import trio

from autoscaler.agent.pause_watch import PauseWatch
from autoscaler.decide.pause import Pin
from autoscaler.nomad.pauses import as_items
from autoscaler.runtime.events import DrainStage
from autoscaler.runtime.pauses import pause_key
from autoscaler.sim.world import PAUSES
from tests.sim.pools import Story, event, expect, fault, policy, pool, work

START = datetime(2030, 1, 7, tzinfo=UTC)
AT_ONCE = {"node_drain_max_parallel": 5}


def batch(count, lasts="10m"):
    """One on each node."""
    return work("train", type="batch", count=count, memory=3000, lasts=lasts)


def pinned(*parts, at, until=86_400, duration="15m", **limits):
    """A story in which the pin is written at `at`. Times are in seconds."""

    def write(world):
        start = world.scenario.start
        pin = Pin(since=start + int(at), until=start + until, **limits)
        path = f"{PAUSES}/{pause_key('file', 'w')}"
        world.nomad.variables.put(("default", path), as_items(pin, "w"))

    def meddle(time, world):
        if time == 5:
            world.timers.at(at, lambda: write(world))

    return Story(*parts, meddle=meddle, duration=duration)


def scheduled(text, *parts, at, until=3540, duration="15m", min):
    """The same, with a schedule in the policy `text`. Times are whole minutes."""
    window = f'start = "{at // 60} 0 * * *"\nduration = "{until - at}s"\nmin = {min}'
    text = text.replace("policy {", f"policy {{\nschedule {{\n{window}\n}}", 1)
    return Story(f'\nstart = "{START:%Y-%m-%dT%H:%M:%SZ}"', text, *parts, duration=duration)


@pytest.fixture(params=[pinned, scheduled])
def raised(request):
    """Each way to raise a policy's min for a time."""
    return request.param


@pytest.fixture
def dead_watch(monkeypatch):
    """It looks once, and then hears of nothing, as on a connection that has silently died."""
    look = PauseWatch._look

    async def once(self, after, wait):
        if after:
            await trio.sleep_forever()
        return await look(self, after, wait)

    monkeypatch.setattr(PauseWatch, "_look", once)


def times(story, name):
    return [each.time for each in story.steps(name)]


def test_a_raised_min_grows_a_group_whatever_the_cooldown(raised):
    raised(
        policy(cooldown="1h"),
        pool(2, 3),
        expect("30s", until="299s", desired=3),
        expect("311s", desired=5),
        at=300,
        min=5,
    )


@pytest.mark.parametrize(("count", "step"), [(5, "scale.done"), (1, "drain.began")])
def test_a_pin_acts_at_once_whatever_the_cooldown_and_the_interval(count, step):
    story = pinned(
        policy(cooldown="1h", interval="2m"),
        pool(2, 3),
        expect("4m", until="299s", desired=3),
        expect("303s", desired=count) if count > 3 else expect("303s", running=count),
        expect("10m", running=count, ineligible=0),
        at=301,
        min=count,
        max=count,
    )
    assert 301 <= times(story, step)[-1] < 303


def test_a_scale_in_under_a_pin_kills_no_batch_work():
    story = pinned(
        policy(node_drain_deadline="30s"),
        pool(3, 3),
        batch(3),
        expect(killed=0),
        expect(until="599s", terminations=0),
        expect("13m", desired=1, running=1, ineligible=0),
        at=60,
        max=1,
    )
    assert times(story, "drain.began")[0] < 62


@pytest.mark.parametrize("least", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(
    "job",
    [batch(4), work("slow", count=4, memory=3000, shutdown="10m")],
    ids=["parked", "unsettled"],
)
def test_a_raised_min_in_mid_drain_puts_back_as_many_as_it_needs(raised, job, least):
    story = raised(
        policy(low=0, cooldown="1h", node_drain_check_fit="false", **AT_ONCE),
        pool(4, 1),
        job,
        expect("1m", until="119s", running=1, ineligible=3),
        expect("126s", until="3m", running=min(least, 4)),
        expect("140s", until="9m", desired=max(least, 4)),
        expect("14m", running=least, ineligible=0),
        at=120,
        min=least,
    )
    assert len(story.nodes("drain.began")) == 3
    assert len(story.nodes("drain.put_back")) == min(least, 4) - 1
    assert len(story.nodes("drain.terminated")) == max(4 - least, 0)


def test_a_pin_that_the_watch_has_not_seen_stops_a_termination(dead_watch):
    story = pinned(
        policy(),
        pool(3, 2),
        batch(3, "3m"),
        expect(terminations=0),
        expect("4m", running=3),
        at=60,
        min=3,
    )
    assert [time >= 180 for time in times(story, "drain.put_back")] == [True]


def test_a_pin_that_the_watch_has_not_seen_and_that_allows_a_termination_only_delays_it(dead_watch):
    story = pinned(policy(), pool(3, 2), batch(3, "3m"), expect("5m", running=2), at=60, min=2)
    assert (story.nodes("drain.put_back"), len(story.left())) == ([], 2)
    assert not story.said("a termination has to wait")


SLOW_CLOUD = fault("latency", on="cloud", delay="2s")


@pytest.mark.parametrize("moment", range(60, 71))
@pytest.mark.parametrize("edge", ["start", "end"])
def test_a_pin_that_allows_a_drain_does_not_undo_it_whenever_it_starts_or_ends(edge, moment):
    """With a slow cloud, some of these fall while a step is being decided."""
    span = {"at": moment} if edge == "start" else {"at": 30, "until": moment}
    story = pinned(
        policy(cooldown="1h", **AT_ONCE),
        pool(4, 2),
        batch(4, "1m"),
        SLOW_CLOUD,
        expect("3m", desired=2, running=2, ineligible=0),
        duration="4m",
        min=2,
        **span,
    )
    assert (len(story.nodes("drain.began")), story.nodes("drain.put_back")) == (2, [])


@pytest.mark.parametrize("ends", range(111, 121))
def test_no_termination_is_sent_below_a_min_that_was_raised_while_it_was_decided(raised, ends):
    story = raised(
        policy(), pool(3, 2), batch(3, f"{ends}s"), SLOW_CLOUD, at=120, min=3, duration="5m"
    )
    # The cloud answers two seconds after it was asked.
    assert all(time <= 122 for time in times(story, "drain.terminated"))
    assert len(story.left()) == 3


@pytest.mark.parametrize(("wanted", "put_back"), [(3, 2), (2, 1)])
def test_when_a_pin_ends_in_mid_drain_the_checks_take_back_what_they_want(wanted, put_back):
    story = pinned(
        policy(**AT_ONCE),
        pool(3, {"0s": 3, "2m": wanted}),
        batch(3),
        expect("70s", until="179s", ineligible=2),
        expect("12m", desired=wanted, running=wanted, ineligible=0),
        expect(killed=0),
        at=60,
        until=180,
        max=1,
    )
    assert len(story.nodes("drain.put_back")) == put_back
    assert set(story.left()) <= {"w-1", "w-2", "w-3"}


@pytest.mark.parametrize("wanted", [2, 6, 9])
def test_a_dead_node_is_replaced_under_a_count_pin(wanted):
    story = pinned(
        policy(node_terminate_down_after="3m", cooldown="1h"),
        pool(6, {"0s": 6, "1m": wanted}),
        event("node", "2m", do="fail", node=1),
        expect(desired="<= 6"),
        expect("9m", desired=6, running=6),
        at=30,
        min=6,
        max=6,
    )
    assert [each.instance for each in story.steps(f"drain.{DrainStage.WRITTEN_OFF}")] == ["w-1"]
    assert story.nodes("drain.began") == []
