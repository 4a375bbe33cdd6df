"""A pin acts, where a pause only holds. So does a schedule that raises min."""

import re

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.agent.pause_watch import PauseWatch
from autoscaler.config.validate import validate
from autoscaler.decide.pause import Pause, Pin
from autoscaler.decide.policy import ScheduledMin
from autoscaler.decide.schedule import Schedule
from autoscaler.nomad.pauses import as_items, from_items
from autoscaler.plugins.registry import BUILT_IN
from tests.support import builders
from tests.support.wire import hang
from tests.support.world import EPOCH, file_policy, policy, query_of

WEB = "nomad/default/web/app"
SLOW = {"cooldown": "1h", "evaluation_interval": "10m"}
# As a pin is stored. Every later release has to read this.
STORED = {
    "format": "1",
    "policy": "default/web/app",
    "since": "2027-01-15T08:00:00Z",
    "until": "2027-01-15T10:00:00Z",
    "min": "0",
    "max": "0",
    "by": "ops",
}


def pin(world, *, lasts=3600, after=0, key=WEB, **limits):
    since = int(world.now()) + after
    world.pause(key, **as_items(Pin(since=since, until=since + lasts, **limits), "web"))


def test_the_stored_form():
    order = Pin(since=EPOCH, until=EPOCH + 7200, min=0, max=0, by="ops")
    assert (from_items(STORED), as_items(order, "default/web/app")) == (order, STORED)


@pytest.mark.parametrize(
    ("limits", "only"),
    [({"min": 3}, "scale-in"), ({"max": 3}, "scale-out"), ({"min": 3, "max": 3}, None)],
)
def test_to_an_agent_that_knows_no_pins_it_is_a_pause_that_ends_with_it(limits, only):
    items = as_items(Pin(since=EPOCH, until=EPOCH + 60, **limits), "web")
    known = {key: text for key, text in items.items() if key not in ("min", "max")}
    assert from_items(known) == Pause(since=EPOCH, until=EPOCH + 60, only=only)


@pytest.mark.parametrize("change", [{"min": "few"}, {"min": "-1"}, {"min": "1"}, {"until": ""}])
def test_a_pin_that_cannot_be_read_pauses_everything(change):
    assert "cannot read" in from_items(STORED | change).reason


counts = st.integers(0, 12)


@given(counts, counts, counts, st.none() | counts, st.none() | counts)
def test_nothing_widens_a_policys_limits(one, other, floor, low, high):
    always = ScheduledMin(Schedule("* * * * *", duration=120), floor)
    written = builders.a_policy(min=min(one, other), max=max(one, other), scheduled_mins=(always,))
    narrowed = written.in_force(EPOCH, Pin(since=0, until=2 * EPOCH, min=low, max=high))
    assert written.min <= narrowed.min <= narrowed.max <= written.max


@pytest.mark.parametrize(
    ("limits", "count"),
    [({"min": 9, "max": 9}, 9), ({"min": 2, "max": 2}, 2), ({"min": 7}, 7), ({"max": 3}, 3)],
)
async def test_it_acts_at_once_whatever_the_interval_and_the_cooldown(world, limits, count):
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load", **SLOW))
    await world.start()
    await trio.sleep(610)
    pin(world, **limits, by="ops", reason="a sale")
    await trio.sleep(2)
    assert world.nomad.counts(job) == [5, count]
    assert "pinned" in job.events[0]["Message"]

    await trio.sleep(610)
    shown = await world.shown("web")
    assert (shown["state"], shown["severity"]) == ("pinned", "warning")
    assert shown["reason"].endswith("by ops until 2027-01-15 09:10 UTC (a sale)")
    assert (shown["own_min"], shown["own_max"], shown["pause"]) == (1, 20, None)
    assert (shown["min"], shown["max"]) == (limits.get("min", 1), limits.get("max", 20))


async def test_the_checks_go_on_within_a_min_and_take_over_when_it_ends(world):
    world.metrics["load"] = 2
    job = world.nomad.register("web", policy("load", cooldown="1s"), count=2)
    await world.start()
    pin(world, min=6, after=100, lasts=200)
    await trio.sleep(95)
    shown = await world.shown("web")
    assert (job.desired, shown["state"], shown["pin"]["min"]) == (2, "steady", 6)
    await trio.sleep(6)
    assert job.desired == 6
    for load in (9, 2):
        world.metrics["load"] = load
        await trio.sleep(60)
    await trio.sleep(81)
    assert world.nomad.counts(job) == [6, 9, 6, 2]
    assert (await world.shown("web"))["pin"] is None


@pytest.mark.parametrize("deployed", [1, 15])
async def test_it_restores_the_count_after_a_deploy(world, deployed):
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load", cooldown="1h"), count=5)
    await world.start()
    pin(world, min=8, max=8)
    await trio.sleep(30)
    world.nomad.release(job, cpu=200, count=deployed)
    await trio.sleep(11)
    assert world.nomad.counts(job) == [8, 8]


async def test_it_needs_no_metric_and_outranks_a_behavior_idleness_and_a_schedule(world):
    world.metrics["idle"] = 0
    one_way = {"behavior": [{"scale_down": [{"disabled": True}]}]}
    never = {"schedule": [{"start": "0 0 1 1 *", "duration": "1m"}]}
    policies = {
        "blind": policy("hangs"),
        "one-way": policy("idle", **one_way),
        "asleep": policy("idle", scale_to_zero=[{"idle_period": "30s"}]),
        "night": policy("idle", **never),
    }
    jobs = [world.nomad.register(name, each, count=6, low=0) for name, each in policies.items()]
    world.wire.inject(hang, query_of("hangs"))
    for name in policies:
        pin(world, key=f"nomad/default/{name}/app", min=3, max=3)
    await world.start()
    await trio.sleep(900)
    assert [world.nomad.counts(job) for job in jobs] == [[3]] * 4


async def test_one_beyond_the_policys_limits_is_cut_to_them(world):
    world.metrics["load"] = 2
    job = world.nomad.register("web", policy("load"), count=2, high=10)
    pin(world, min=30, max=30)
    await world.start()
    await trio.sleep(60)
    assert world.nomad.counts(job) == [10]
    assert (await world.shown("web"))["note"].endswith("30 is above its max of 10")


async def test_no_write_goes_against_a_pin_that_the_watch_has_not_seen(world, monkeypatch):
    async def dead(*_):
        await trio.sleep_forever()

    monkeypatch.setattr(PauseWatch, "_read_changes", dead)
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load", cooldown="1s"), count=5)
    await world.start()
    await trio.sleep(30)
    pin(world, min=4, max=4)
    world.metrics["load"] = 1
    await trio.sleep(30)
    assert world.nomad.counts(job) == [4]
    # Nor is one obeyed that has been lifted.
    world.resume(WEB)
    world.nomad.scale(job, 1)
    await trio.sleep(30)
    assert (world.nomad.counts(job), job.desired) == ([4], 1)


async def test_a_pinned_dry_run_pretends_once_for_each_cooldown(world):
    world.metrics["load"] = 5
    job = world.nomad.register("web", count=5)
    world.policy_file("web", file_policy("web", cooldown="5m", target='dry-run = "true"'))
    pin(world, key="file/web", max=2)
    await world.start()
    await trio.sleep(290)
    assert (job.desired, len(world.emitted("scale.done"))) == (5, 1)


async def test_a_schedule_raises_min_whatever_the_cooldown_and_a_pin_outranks_it(world):
    world.metrics["load"] = 2
    peaks = [
        {"start": "10 8 * * *", "duration": "1h", "min": 6},
        {"start": "20 8 * * *", "end": "30 8 * * *", "min": 9},
    ]
    job = world.nomad.register("web", policy("load", cooldown="15m", schedule=peaks))
    await world.start()
    seen = []
    for minute in (9, 10.2, 20.2, 36, 40, 41, 45, 90):
        await trio.sleep_until(minute * 60)
        seen.append(job.desired)
        if minute == 40:
            pin(world, max=4, lasts=120)
    assert seen == [2, 6, 9, 6, 6, 4, 6, 2]
    assert 'the schedule "20 8 * * *" raises min to 9' in [
        each.action.reason.partition("because ")[2] for each in world.emitted("scale.done")
    ]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        (["min = 21"], "error: .*min \\(21\\) is greater than the policy's max \\(20\\)"),
        (["min = 1"], "warning: .*does nothing"),
        (["", "min = 3", ""], "error: .*only one schedule block without a min"),
    ],
)
def test_a_schedule_that_cannot_work_is_named(tmp_path, keys, problem):
    blocks = "".join(f'schedule {{\nstart = "0 8 * * *"\nduration = "1h"\n{k}\n}}\n' for k in keys)
    (path := tmp_path / "p.hcl").write_text(file_policy("web").replace("check", blocks + "check"))
    (found,) = map(str, validate([str(path)], BUILT_IN).problems)
    assert re.search(problem, found)


async def test_outside_its_schedule_a_max_pin_adds_nothing(world):
    never = [{"start": "0 0 1 1 *", "duration": "1h"}]
    job = world.nomad.register("web", policy("load", schedule=never), count=0, low=3)
    pin(world, max=5)
    await world.start()
    await trio.sleep(60)
    assert world.nomad.counts(job) == []
