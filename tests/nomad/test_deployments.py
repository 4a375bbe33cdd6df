"""The deployment that blocks a change. The agent on the mock clock, and a fake Nomad."""

import pytest
import trio

from tests.support.wire import answer
from tests.support.world import policy

OFF = {"end_own_deployments": "false"}
ON = {"end_own_deployments": "true"}


def progress(total, placed, healthy, canaries=0):
    counts = {"DesiredTotal": total, "PlacedAllocs": placed, "HealthyAllocs": healthy}
    return {"TaskGroups": {"app": counts | {"DesiredCanaries": canaries}}}


async def scaled_out(world, config="", target=None):
    """The agent has scaled 2 to 9, that deployment goes on, and the cooldown is over."""
    world.nomad.scaling_deploys = True
    keys = {"target": [{"nomad-target": [target]}]} if target else {}
    job = world.nomad.register("web", policy("load", **keys), count=2)
    world.metrics["load"] = 9
    await world.start(config)
    await trio.sleep(100)
    assert job.desired == 9
    job.deployment = progress(9, 4, 4)
    return job


async def reason_once_it_wants(world, count, seconds):
    world.metrics["load"] = count
    await trio.sleep(seconds)
    shown = await world.shown("web")
    assert shown["state"] == "blocked"
    return shown["reason"]


@pytest.mark.parametrize("wanted", [3, 12])
async def test_our_own_is_ended_once_it_has_blocked_a_change_for_30_seconds(world, wanted):
    job, began = await scaled_out(world), trio.current_time()
    assert world.nomad.failed == []
    reason = await reason_once_it_wants(world, wanted, 15)
    assert "of version 1, which the autoscaler's own scale call began" in reason
    assert "waits for the placement of 5 allocations" in reason
    await world.agent.reload()
    await trio.sleep(40)
    ((ended, _),) = world.nomad.failed
    assert 30 <= ended - began <= 50.5
    assert world.nomad.writes[-1] == (pytest.approx(ended), "web", wanted)
    assert (job.desired, world.complaints()) == (wanted, [])


async def test_the_30_seconds_start_again_if_the_change_was_not_wanted_throughout(world):
    await scaled_out(world)
    for load in (3, 9) * 5:
        world.metrics["load"] = load
        await trio.sleep(20)
    assert world.nomad.failed == []


async def test_and_for_each_deployment(world):
    job = await scaled_out(world)
    world.nomad.scale(job, 9)
    await reason_once_it_wants(world, 3, 100)
    world.nomad.scale(job, 9, Meta={"nomad_policy_id": "of another group"})
    job.events[0]["Time"] = job.submitted = 1
    await trio.sleep(25)
    assert world.nomad.failed == []
    await trio.sleep(30)
    assert job.desired == 3


def released(nomad, job):
    nomad.release(job, cpu=900)


def reverted_by_nomad(nomad, job):
    """Such a version is a copy, with the Stable flag and the time of the scale call."""
    submitted = job.submitted
    nomad.index += 5
    nomad.release(job, cpu=500)
    job.submitted = submitted


def scaled_by_hand(nomad, job):
    nomad.scale(job, 9, Meta=None)


def paused(nomad, job):
    job.deployment["Status"] = "paused"


def never_stable(nomad, job):
    job.fields["Stable"] = False


def with_canaries(nomad, job):
    job.deployment = progress(9, 1, 1, canaries=1)


def over_an_earlier_release(nomad, job):
    job.versions[-1] = job.versions[-1] | {"Meta": {"image": "old"}}
    job.allocations = [{"ID": "a", "JobVersion": 0, "ClientStatus": "running"}]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (released, "of version 2, which a release began"),
        (reverted_by_nomad, "which a release began"),
        (scaled_by_hand, "which someone else's scale call began"),
        (paused, "is paused"),
        (never_stable, "not yet stable"),
        (with_canaries, "waits for its canaries to be promoted"),
        (over_an_earlier_release, "replaces allocations of an earlier release"),
    ],
)
async def test_no_other_is_ever_ended(world, change, said):
    change(world.nomad, job := await scaled_out(world))
    assert said in await reason_once_it_wants(world, 3, 1000)
    assert (job.desired, world.nomad.failed) == (9, [])


async def test_a_rolling_release_that_takes_its_turns_is_not_said_to_wait_for_room(world):
    released(world.nomad, job := await scaled_out(world))
    job.deployment = progress(9, 3, 2)
    assert "with 2 of 9 allocations healthy" in await reason_once_it_wants(world, 3, 15)


@pytest.mark.parametrize(
    ("agents", "policys", "ends"),
    [("false", None, False), ("true", OFF, False), ("false", ON, True)],
)
async def test_a_key_turns_it_off_and_the_policys_wins(world, agents, policys, ends):
    keys = f'driver = "nomad-target"\n config = {{ end_own_deployments = {agents} }}'
    await scaled_out(world, f'target "nomad-target" {{\n {keys}\n}}', policys)
    world.metrics["load"] = 3
    await trio.sleep(100)
    assert bool(world.nomad.failed) == ends
    assert ends or "end_own_deployments is false" in (await world.shown("web"))["reason"]


async def test_a_token_that_may_not_end_it_is_told_the_right(world):
    job = await scaled_out(world)
    world.wire.inject(answer(403, "Permission denied"), lambda each: "/fail/" in each.path)
    reason = await reason_once_it_wants(world, 3, 60)
    assert '"fail-deployment" in namespace "default"' in reason
    assert job.desired == 9


async def test_a_release_that_lands_as_it_is_ended_gets_no_scale_call(world):
    """Before Nomad 1.8.2 nothing else would stop the call."""
    job, world.nomad.checks_index = await scaled_out(world), False

    async def then_release(request, proceed):
        reply = await proceed(request)
        world.nomad.release(job, cpu=900)
        job.allocations = [{"ID": "a", "JobVersion": 1, "ClientStatus": "running"}]
        return reply

    world.wire.inject(then_release, lambda each: "/fail/" in each.path)
    world.metrics["load"] = 3
    await trio.sleep(100)
    assert (len(world.nomad.failed), job.desired) == (1, 9)


async def test_a_shadow_ends_nothing(world):
    world.nomad.scaling_deploys = True
    job = world.nomad.register("web", policy("load"), count=2)
    world.nomad.scale(job, 9, Meta={"nomad_policy_id": job.policy_id})
    await world.start("shadow = true")
    assert "own scale call began" in await reason_once_it_wants(world, 3, 300)
    assert world.nomad.failed == []
