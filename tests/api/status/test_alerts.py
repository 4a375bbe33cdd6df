"""A policy that needs a person tells one, by webhook and by metric."""

import pytest
import trio

from tests.api.status.test_webhooks import HOOK, Receiver, block
from tests.support.world import check, policy

HA = "high_availability { enabled = true }\n"


@pytest.fixture
def hook(world):
    world.wire.servers[HOOK] = receiver = Receiver()
    world.metrics.update(load=3, nine=9)
    return receiver


def told(hook):
    sent = [request.json() for request in hook.requests]
    return sorted((e["event"], e["alert"], e["policy"]["name"]) for e in sent if "alert" in e)


def gauges(world, name, *labels):
    names = {
        dict(s.labels)["policy_id"]: dict(s.labels)["policy_name"]
        for s in world.agent.exposition().metrics
        if s.name == "policy.info"
    }
    found = (s for s in world.agent.exposition().metrics if s.name == name)
    return sorted(
        (names[dict(s.labels)["policy_id"]], *map(dict(s.labels).get, labels), s.value)
        for s in found
    )


def troubled(world):
    register = world.nomad.register
    register("fine", policy("load"), count=3)
    register("blind", policy("nothing"))
    register("deploying", policy("load"), deploying=True)
    register("short", policy("nine"), high=1)
    return register("invalid", policy(check("load", "target-value")))


async def test_each_cause_is_posted_once_and_so_is_its_end(world, hook):
    invalid = troubled(world)
    await world.start(block())
    await trio.sleep(280)
    assert told(hook) == [("stall", "invalid", "default/invalid/app")]
    for _ in range(3):
        await world.agent.reload()
        await trio.sleep(60)
    assert told(hook) == [
        ("stall", "blocked", "default/deploying/app"),
        ("stall", "invalid", "default/invalid/app"),
        ("stall", "no-data", "default/blind/app"),
        ("stall", "short-at-max", "default/short/app"),
    ]
    reasons = " ".join(reason for (reason,) in hook.got("reason"))
    for cause in ("target is required", "its query matches nothing", "wants 9, but max is 1"):
        assert cause in reasons

    hook.requests.clear()
    world.metrics.update(nothing=1, nine=1)
    world.nomad.purge(invalid)
    await trio.sleep(80)
    assert [each[:2] for each in told(hook)] == [
        ("recovery", name) for name in ("invalid", "no-data", "short-at-max")
    ]


async def test_a_webhook_can_ask_for_one_alert(world, hook):
    troubled(world)
    await world.start(block('events = ["no-data"]'))
    await trio.sleep(400)
    assert hook.got("alert") == [("no-data",)]


async def test_the_metrics_have_every_policys_state_and_the_causes_of_alerts(world, hook):
    troubled(world)
    world.nomad.stop(world.nomad.register("stopped", policy("load")))
    world.nomad.register("off", policy("load"), enabled=False)
    await world.start()
    await trio.sleep(30)
    assert [
        (name.split("/")[1], *rest) for name, *rest in gauges(world, "policy.state", "state")
    ] == [
        ("blind", "steady", 1),
        ("deploying", "blocked", 1),
        ("fine", "steady", 1),
        ("invalid", "invalid", 1),
        ("off", "disabled", 1),
        ("short", "bounds", 1),
        ("stopped", "stopped", 1),
    ]
    alerts = [alert for _, alert, _ in gauges(world, "policy.alert", "alert")]
    assert alerts == ["no-data", "blocked", "invalid", "short-at-max"]
    assert ("default/deploying/app", 3) in gauges(world, "policy.wanted")
    assert ("default/short/app", "nine", 9) in gauges(world, "policy.check.value", "check")


@pytest.mark.parametrize(
    ("items", "hours"),
    [
        ({}, 4),
        ({"since": "2027-01-15T05:00:00Z"}, 1),
        ({"since": "2027-01-14T10:00:00Z", "until": "2027-02-01T00:00:00Z"}, 2),
        ({"since": "2027-01-14T10:00:00Z", "until": "2027-02-01T00:00:00Z", "min": "2"}, 2),
    ],
)
async def test_a_pause_or_a_pin_that_lasts_is_forgotten(world, hook, items, hours):
    world.nomad.register("web", policy("load", evaluation_interval="5m"), count=3)
    world.pause("nomad/default/web/app", **items)
    await world.start(block())
    await trio.sleep(hours * 3600 - 60)
    assert told(hook) == []
    await trio.sleep(120)
    assert told(hook) == [("stall", "forgotten", "default/web/app")]


async def test_an_empty_check_is_no_alert_at_zero_if_another_can_wake_the_job(world, hook):
    world.metrics["queue"] = 0
    world.nomad.register("web", policy("cpu", "queue"), count=0, low=0)
    await world.start(block())
    await trio.sleep(600)
    assert told(hook) == []


async def test_a_standby_tells_nobody_what_the_leader_does(world, hook):
    troubled(world)
    await world.start(HA + block())
    await trio.sleep(5)
    standby = await world.start_another(HA + block())
    await trio.sleep(400)
    assert len(told(hook)) == 4
    assert not [
        s for s in standby.exposition().metrics if s.name in ("policy.state", "policy.alert")
    ]


@pytest.mark.parametrize(("bad", "alert"), [(9, "short-at-max"), ([], "no-data")])
async def test_one_good_reading_in_a_while_does_not_keep_an_alert_from_firing(
    world, hook, bad, alert
):
    world.metrics["load"] = lambda: 1 if world.now() % 240 < 10 else bad
    world.nomad.register("web", policy("load"), high=1)
    await world.start(block())
    await trio.sleep(1800)
    assert told(hook) == [("stall", alert, "default/web/app")]


async def test_a_count_that_stays_unmet_is_told(world, hook):
    world.nomad.register("web", policy("nine"), count=9, running=1)
    await world.start(block())
    await trio.sleep(880)
    assert told(hook) == []
    await trio.sleep(60)
    assert hook.got("alert", "reason") == [("unmet", "1 of 9 run")]


@pytest.mark.parametrize(("most", "alerts"), [("4", ["short-at-max"]), ("3", [])])
async def test_only_a_pin_that_lowers_max_makes_a_shortage_meant(world, hook, most, alerts):
    world.nomad.register("web", policy("nine"), count=3, high=4)
    times = {"since": "2027-01-15T08:00:00Z", "until": "2027-01-15T10:00:00Z"}
    world.pause("nomad/default/web/app", max=most, **times)
    await world.start(block())
    await trio.sleep(400)
    assert [alert for _, alert, _ in told(hook)] == alerts
