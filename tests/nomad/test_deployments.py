"""The deployment that blocks a change."""

import pytest
import trio

from tests.support.wire import answer, edit, ignore_index
from tests.support.world import NOMAD, is_write, policy

OFF = {"end_own_deployments": "false"}
ON = {"end_own_deployments": "true"}


async def scaled_out(world, config="", target=None):
    """The agent has scaled 2 to 9, that deployment waits for room, and the cooldown is over."""
    keys = {"target": [{"nomad-target": [target]}]} if target else {}
    job = world.nomad.register("web", policy("load", **keys), count=2)
    world.nomad.set_room(job, 4)
    world.metrics["load"] = 9
    await world.start(config)
    await trio.sleep(100)
    assert job.desired == 9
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
    with job.tampered_with() as stored:  # So long ago that it starts no cooldown.
        job.events[0]["Time"] = stored.newest.submit_time = 1
    await trio.sleep(25)
    assert world.nomad.failed == []
    await trio.sleep(30)
    assert job.desired == 3


def released(world, job):
    world.nomad.release(job, cpu=900)


def reverted_by_nomad(world, job):
    """Such a version is a copy, with the Stable flag and the time of the scale call."""
    world.nomad.state.revert(job.stored, job.stored.newest, automatic=True)


def scaled_by_hand(world, job):
    world.nomad.scale(job, 9, Meta=None)


def paused(world, job):
    world.nomad.state.deployments.pause(job.stored, paused=True)


def never_stable(world, job):
    with job.tampered_with() as stored:
        stored.newest.stable = False


def with_canaries(world, job):
    groups = {"app": dict.fromkeys(("DesiredCanaries", "PlacedAllocs", "HealthyAllocs"), 1)}
    groups["app"]["DesiredTotal"] = 9
    spoil = edit(lambda deployment: deployment | {"TaskGroups": groups})
    world.wire.inject(spoil, lambda request: request.path == "/v1/job/web/deployment")


def over_an_earlier_release(world, job):
    with job.tampered_with() as stored:
        job.allocations[0].version = first = stored.versions[-1]
        first.spec = first.spec | {"Meta": {"image": "old"}}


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
    change(world, job := await scaled_out(world))
    assert said in await reason_once_it_wants(world, 3, 1000)
    assert (job.desired, world.nomad.failed) == (9, [])


async def test_a_rolling_release_that_takes_its_turns_is_not_said_to_wait_for_room(world):
    job = world.nomad.register("web", policy("load"), count=9)
    world.nomad.release(job, cpu=900, Update={"MinHealthyTime": 100e9})
    await trio.sleep(200)
    await world.start()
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
    world.wire.alter(NOMAD, ignore_index, lambda each: is_write(each) and "/scale" in each.path)
    job = await scaled_out(world)

    async def then_release(request, proceed):
        reply = await proceed(request)
        world.nomad.release(job, cpu=900)
        world.nomad.state.deployments.fail(job.stored)  # Or it would refuse the call itself.
        return reply

    world.wire.inject(then_release, lambda each: "/fail/" in each.path)
    world.metrics["load"] = 3
    await trio.sleep(100)
    assert (len(world.nomad.failed), job.desired) == (1, 9)


async def test_a_shadow_ends_nothing(world):
    job = world.nomad.register("web", policy("load"), count=2)
    world.nomad.set_room(job, 4)
    world.nomad.scale(job, 9, Meta={"nomad_policy_id": job.policy_id})
    await world.start("shadow = true")
    assert "own scale call began" in await reason_once_it_wants(world, 3, 300)
    assert world.nomad.failed == []
