"""A shadow and `explain` evaluate everything, and write nothing."""

import math
import random

import pytest
import trio

from autoscaler.agent.loading import Inputs
from autoscaler.api.history.views import Period
from autoscaler.api.status import terminal_text
from autoscaler.cli.oneshot.explanation import explain
from autoscaler.config.variables import JobspecVariables
from autoscaler.events.redaction import Redactor
from autoscaler.sdk import PluginError
from tests.api.status.test_pins import pin
from tests.support.wire import refuse
from tests.support.world import EPOCH, check, file_policy, policy, to_nomad, to_prometheus

SHADOW = "shadow = true\n"
SHARED_WITH_THE_REAL_AGENT = """
high_availability { enabled = true }
telemetry { statsd_address = "127.0.0.1:8125" }
webhook "chat" { url = "http://127.0.0.1:1/" }
"""


def writes(world):
    return world.wire.seen(lambda request: request.method != "GET" and not to_prometheus(request))


async def explained(world, subject):
    inputs = Inputs(paths=[str(world.directory)])
    found = await explain(str(subject), JobspecVariables(), inputs, world.host(), Redactor())
    return found, "\n".join(
        line for each in found for line in terminal_text.explanation(each, None)
    )


async def test_a_shadow_takes_no_lock_and_writes_nothing_anywhere(world):
    world.metrics["load"] = 5
    world.nomad.register("web", policy("load"))
    world.nomad.register("low", policy("load"), count=1, low=2)
    world.nomad.register("api")
    world.policy_file("api", file_policy("api", target='dry-run = "true"'))
    await world.start(SHADOW + SHARED_WITH_THE_REAL_AGENT)
    await trio.sleep(290)

    assert writes(world) == []
    assert not world.wire.seen(lambda request: "lock" in request.path)
    assert world.agent.config.telemetry.statsd_address == ""
    shown = await world.shown("web")
    assert shown["shadow"] == {"would_scale": 5, "agreed": 0, "differed": 0}
    assert set(zip(shown["samples"]["desired"], shown["samples"]["wanted"], strict=True)) == {
        (1, 5)
    }
    assert {line["policy"] for line in world.logged("shadow: would scale up")} == {
        "default/web/app",
        "default/low/app",
        "api",
    }
    assert (await world.get("/v1/policies")).json()["agent"]["role"] == "shadow"


@pytest.mark.parametrize("other_is_first", [False, True])
@pytest.mark.parametrize(("real", "outcome"), [(6, "agreed"), (9, "differed")])
async def test_a_real_change_is_set_beside_what_it_would_have_done(
    world, other_is_first, real, outcome
):
    world.metrics["cpu"] = 70
    job = world.nomad.register("web", policy(check("cpu", "target-value", {"target": 70})), count=3)
    await world.start(SHADOW)
    await trio.sleep(20)
    world.metrics["cpu"] = 140
    await trio.sleep(0 if other_is_first else 10)
    world.nomad.set_room(job, 3)
    world.nomad.scale(job, real)
    await trio.sleep(20)

    shown = await world.shown("web")
    (seen,) = (each for each in shown["history"] if each["kind"] == "observed")
    assert (seen["before"], seen["count"], seen["wanted"]) == (3, real, 6)
    assert (shown["shadow"][outcome], world.metric(f"shadow.{outcome}_count")) == (1, 1)
    assert world.emitted("scale.observed")[0].wanted == 6


async def test_a_change_on_a_later_reading_is_no_difference(world):
    world.metrics["load"] = 4
    job = world.nomad.register("web", policy("load"))
    await world.start(SHADOW)
    await trio.sleep(10)
    world.metrics["load"] = 5
    await trio.sleep(20)
    world.nomad.scale(job, 5)
    await trio.sleep(10)
    (seen,) = world.emitted("scale.observed")
    assert (seen.wanted, seen.reason) == (5, "scaling up because metric is 5")


@pytest.mark.parametrize("later_by", [1, 4.5, 9])
@pytest.mark.parametrize(("target", "differs"), [(10, False), (13, True)])
async def test_it_differs_from_another_agent_only_if_their_policies_do(
    world, nursery, tmp_path_factory, later_by, target, differs
):
    def total(time):
        return 60 + 45 * math.sin(time / 200) + random.Random(int(time)).uniform(-15, 15)

    def running(time):
        counts = [n for at, _, n in world.nomad.writes if at + EPOCH < time]
        return counts[-1] if counts else 6

    def with_target(value):
        strategy = f'strategy "target-value" {{ target = {value} }}'
        return file_policy("web", cooldown="45s").replace('strategy "pass-through" {}', strategy)

    world.prometheus.at["load"] = lambda time: total(time) / running(time)
    job = world.nomad.register("web", count=6)
    world.policy_file("web", with_target(10))
    await world.start()
    await trio.sleep(later_by)
    (copy := tmp_path_factory.mktemp("copy") / "web.hcl").write_text(with_target(target))
    shadow = await world.start_another(SHADOW + f'policy {{ dir = "{copy.parent}" }}')
    await trio.sleep(1800)
    world.nomad.release(job, cpu=200, count=19)
    await trio.sleep(1800)

    report = await shadow.status.report(Period(since=EPOCH, until=world.now()))
    (row,) = report.policies
    assert row.agreed + row.differed > 40
    assert (row.differed > 20, row.differed > 0) == (differs, differs)
    assert report.verdict.startswith("it differs on 1 of 1" if differs else "no difference")


async def compared(world, shadow):
    (row,) = (await shadow.status.report(Period(since=EPOCH, until=world.now()))).policies
    return row.agreed, row.differed


@pytest.mark.parametrize("later_by", [1, 5, 9])
async def test_a_schedule_and_a_pin_are_no_difference(world, later_by):
    world.metrics["load"] = 2
    peaks = [{"start": "10 * * * *", "duration": "20m", "min": 6}]
    world.nomad.register("web", policy("load", schedule=peaks), count=2)
    await world.start()
    await trio.sleep(later_by)
    shadow = await world.start_another(SHADOW)
    await trio.sleep(2400)
    pin(world, min=8, max=8, lasts=200)
    await trio.sleep(3600)
    assert await compared(world, shadow) == (6, 0)


@pytest.mark.parametrize("later_by", [1, 5, 9])
async def test_a_step_in_the_load_hides_no_overshoot(world, tmp_path_factory, later_by):
    def peaks(height):
        return lambda time: height if time % 600 >= 500 else 2

    world.prometheus.at.update(real=peaks(4), mine=peaks(12))
    world.nomad.register("web", count=2)
    world.policy_file("web", file_policy("web", "real", cooldown="1m"))
    await world.start()
    await trio.sleep(later_by)
    (copy := tmp_path_factory.mktemp("copy") / "web.hcl").write_text(
        file_policy("web", "mine", cooldown="1m")
    )
    shadow = await world.start_another(SHADOW + f'policy {{ dir = "{copy.parent}" }}')
    await trio.sleep(1900)
    assert await compared(world, shadow) == (3, 3)


@pytest.mark.parametrize(("dry_run", "missed"), [("", 1), ('dry-run = "true"', 0)])
async def test_a_change_that_nobody_makes_is_one_difference(world, dry_run, missed):
    world.metrics["load"] = 4
    world.nomad.register("web")
    world.policy_file("web", file_policy("web", cooldown="1m", target=dry_run))
    await world.start(SHADOW, durable=True)
    await trio.sleep(140)
    assert not world.emitted("shadow.unfollowed")
    await trio.sleep(900)
    report = (await world.get("/v1/report")).json()
    assert report["policies"][0]["missed"] == missed
    assert ("wanted 1 that nobody made" in report["verdict"]) == bool(missed)


async def test_a_shadow_that_cannot_read_the_metric_neither_agrees_nor_differs(world):
    job = world.nomad.register("web", policy("load"))
    world.wire.inject(refuse, to_prometheus)
    await world.start(SHADOW)
    await trio.sleep(20)
    world.nomad.scale(job, 4)
    await trio.sleep(20)
    assert (await world.shown("web"))["shadow"] == {"would_scale": 0, "agreed": 0, "differed": 0}


@pytest.mark.parametrize(("before", "after"), [(SHADOW, ""), ("", SHADOW)])
async def test_a_reload_makes_no_shadow_real_nor_the_reverse(world, before, after):
    await world.start(before)
    world.configure(after)
    assert "shadow cannot be turned on or off" in (await world.agent.reload()).errors[0]


async def test_explain_evaluates_a_job_by_name_and_writes_nothing(world):
    world.metrics.update(cpu=3, memory=5)
    world.nomad.register("web", policy("cpu", "memory"), count=5, namespace="shop")
    world.configure(SHARED_WITH_THE_REAL_AGENT)
    _, told = await explained(world, "web")
    assert 'check "cpu" wants 3, but check "memory" votes none and shares no group with it' in told
    assert "stay at 5" in told

    world.metrics["memory"] = 4
    (detail,), told = await explained(world, "shop/web")
    assert "would scale down from 5 to 4" in told
    assert (detail.state, detail.cooldown_left, detail.dry_run) == ("would-scale", 0, False)
    assert (writes(world), world.lines) == ([], [])


async def test_explain_knows_of_a_deployment_a_cooldown_and_a_pause(world):
    world.metrics["load"] = 5
    world.nomad.register("deploying", policy("load"), deploying=True)
    world.nomad.scale(world.nomad.register("cooling", policy("load")), 2)
    world.nomad.register("paused", policy("load"))
    world.pause("nomad/default/paused/app")
    states = [
        (await explained(world, name))[0][0].state for name in ("deploying", "cooling", "paused")
    ]
    assert states == ["blocked", "cooldown", "paused"]


async def test_explain_takes_a_policy_file_or_a_jobspec_that_is_not_deployed(
    world, tmp_path_factory
):
    world.metrics["load"] = 4
    world.nomad.register("web")
    (draft := tmp_path_factory.mktemp("drafts") / "p.hcl").write_text(
        file_policy("web") + file_policy("web", name="typo").replace("cooldown", "coldown")
    )
    found, told = await explained(world, draft)
    assert [each.state for each in found] == ["would-scale", "invalid"]
    assert 'p.hcl:26: scaling "typo": unknown key "coldown"' in told

    scaling = file_policy("web", high=3).replace('scaling "web"', "scaling")
    draft.write_text(f'job "web" {{\n group "app" {{{scaling}\n}}\n}}')
    assert "would scale up from 1 to 3" in (await explained(world, draft))[1]


async def test_explain_says_why_it_cannot_find_a_policy(world):
    world.policy_file("broken", "{")
    world.wire.inject(refuse, to_nomad)
    with pytest.raises(PluginError, match=r'no policy "web"; .*broken\.hcl.*cannot connect'):
        await explained(world, "web")
