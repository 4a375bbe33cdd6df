"""No write comes from a policy that Nomad no longer has, or that may be paused."""

import pytest
import trio
import trio.lowlevel

from autoscaler.agent.pause_watch import PauseWatch
from tests.sim.pools import Story, expect, pool, work
from tests.sim.pools import policy as pool_policy
from tests.support.wire import answer, delay, hang, refuse
from tests.support.world import file_policy, is_list, policy

WEB = "nomad/default/web/app"


def about_pauses(request):
    return request.path.startswith("/v1/var")


def is_fetch(request):
    return request.path.startswith("/v1/scaling/policy/")


async def steady_at_8(world, config="", **keys):
    """Its watches have settled into long waits."""
    world.metrics.update(load=8, other=8)
    job = world.nomad.register("web", policy("load", cooldown="1s", **keys), count=8, low=0)
    await world.start(config)
    await trio.sleep(700)
    return job


def restore(job, **changes):
    """Nomad has another version under the same index, and wakes no blocking query."""
    job.group.policy = job.group.policy | changes


@pytest.mark.parametrize("lists_hang", [False, True])
async def test_an_undone_policy_writes_nothing_and_nomads_version_runs_at_once(world, lists_hang):
    job = await steady_at_8(world)
    world.wire.inject(hang, lambda request: lists_hang and is_list(request))
    restore(job, Policy=policy("other", cooldown="1s"))
    world.metrics.update(load=0, other=9)
    await trio.sleep(21)
    assert world.nomad.counts(job) == [9]


@pytest.mark.parametrize("how", ["gone", "disabled", "invalid"])
async def test_a_policy_that_a_restore_took_away_stops(world, how):
    job = await steady_at_8(world)
    restore(job, **({"Enabled": False} if how == "disabled" else {"Policy": policy(cooldown=5)}))
    if how == "gone":
        world.nomad.state.groups_by_policy.pop(job.policy_id).policy = None
    world.metrics["load"] = 0
    await trio.sleep(12)
    assert (job.desired, len(world.emitted("policy.stopped"))) == (8, 1)


async def test_it_holds_for_a_target_other_than_the_policys_own_job(world):
    other = world.nomad.register("other", count=8)
    job = await steady_at_8(world, target=[{"nomad-target": [{"Job": "other", "Group": "app"}]}])
    world.metrics["load"] = 7
    await trio.sleep(11)
    restore(job, Min=7)
    world.metrics["load"] = 0
    await trio.sleep(60)
    assert world.nomad.counts(other) == [7]


async def test_an_edit_just_after_the_check_fails_the_write(world):
    job = await steady_at_8(world)
    world.wire.inject(hang, is_list)

    async def then_edit(request, proceed):
        reply = await proceed(request)
        heal()
        world.nomad.register("web", policy("other"), count=8, low=0)
        return reply

    heal = world.wire.inject(then_edit, is_fetch)
    world.metrics["load"] = 0
    await trio.sleep(60)
    assert job.desired == 8


async def test_a_policy_that_its_job_does_not_hold_writes_nothing(world):
    job = await steady_at_8(world)
    # Older Nomad files the policy of a job in another namespace under this one.
    world.nomad.register("other", policy("load"), namespace="other")
    restore(job, Max=9, ModifyIndex=world.nomad.state.policy_index)
    world.metrics["load"] = 2
    await trio.sleep(30)
    assert job.desired == 8
    assert "does not hold this policy" in (await world.shown("web"))["reason"]

    world.nomad.register("web", policy("load", cooldown=5), count=8)
    await trio.sleep(30)
    assert job.desired == 8


async def test_the_order_of_keys_is_no_change(world):
    """Nomad's differs from one read to the next."""
    job = await steady_at_8(world)
    restore(job, Policy=dict(reversed(job.group.policy["Policy"].items())))
    world.metrics["load"] = 2
    await trio.sleep(10)
    assert (job.desired, world.logged("has to wait")) == (2, [])


@pytest.mark.parametrize("trouble", [hang, answer(500)])
async def test_nothing_is_written_while_the_version_cannot_be_confirmed(world, trouble):
    job = await steady_at_8(world)
    heal = world.wire.inject(trouble, is_fetch)
    world.metrics["load"] = 9
    await trio.sleep(60)
    shown = await world.shown("web")
    assert (job.desired, shown["state"]) == (8, "blocked")
    assert "until Nomad confirms that it has this version" in shown["reason"]
    heal()
    await trio.sleep(25)
    assert job.desired == 9


PROXYS = [answer(status, "<html>Permission denied</html>") for status in (401, 403, 404, 405, 502)]


@pytest.mark.parametrize("trouble", [hang, refuse, answer(403, "ACL token not found"), *PROXYS])
async def test_an_agent_that_cannot_learn_of_pauses_grows_but_does_not_shrink(world, trouble):
    world.metrics["load"] = 5
    big = world.nomad.register("big", policy("load"), count=9)
    small, filed = world.nomad.register("small", policy("load")), world.nomad.register("f", count=9)
    world.policy_file("f", file_policy("f"))
    heal = world.wire.inject(trouble, about_pauses)
    await world.start()
    await trio.sleep(400)
    assert (big.desired, filed.desired, small.desired) == (9, 9, 5)
    assert "shrinks nothing until Nomad answers" in (await world.shown("big"))["reason"]
    heal()
    await trio.sleep(20)
    assert (big.desired, filed.desired) == (5, 5)


@pytest.mark.parametrize("load", [2, 9])
async def test_a_pause_holds_though_the_watch_is_on_a_dead_connection(world, load):
    world.wire.inject(hang, lambda r: about_pauses(r) and r.params.get("wait") == "300000ms")
    job = await steady_at_8(world)
    world.pause(WEB, by="ops")
    world.metrics["load"] = load
    await trio.sleep(30)
    assert job.desired == 8
    assert "paused by ops" in (await world.shown("web"))["reason"]


async def test_a_token_that_never_could_read_pauses_shrinks(world):
    world.nomad.allow_on_variables("")
    job = await steady_at_8(world)
    world.metrics["load"] = 2
    await trio.sleep(11)
    assert job.desired == 2


async def test_a_token_that_has_lost_the_right_shrinks_nothing_even_after_a_reload(world):
    job = await steady_at_8(world)
    world.nomad.allow_on_variables("")
    await world.agent.reload()
    world.metrics["load"] = 2
    await trio.sleep(400)
    assert job.desired == 8
    assert "until its token may read pauses again" in (await world.shown("web"))["reason"]
    world.metrics["load"] = 9
    await trio.sleep(11)
    assert job.desired == 9


async def test_with_pausing_turned_off_no_variable_is_read(world):
    job = await steady_at_8(world, 'policy { pause_path = "" }')
    world.metrics["load"] = 2
    await trio.sleep(11)
    assert (job.desired, world.wire.seen(about_pauses)) == (2, [])


@pytest.mark.parametrize("trouble", [hang, answer(500), answer(403), answer(200, "7"), delay(99)])
async def test_one_unreadable_pause_does_not_stall_the_watch(world, trouble):
    await steady_at_8(world)
    heal = world.wire.inject(trouble, lambda request: "/pauses/file/" in request.path)
    for name in "abc":
        world.pause(f"file/{name}")
    await trio.sleep(100)
    world.pause(WEB)
    await trio.sleep(12)
    assert (await world.shown("web"))["state"] == "paused"
    assert world.complaints("cannot read a pause")
    heal()
    await trio.sleep(60)
    assert len(world.logged("scaling is paused")) == 4


def test_no_node_is_terminated_while_pauses_cannot_be_read(monkeypatch):
    ask = PauseWatch.ask

    async def hang_for_a_while(*arguments):
        if 60 < trio.current_time() < 480:
            await trio.sleep_forever()
        return await ask(*arguments)

    monkeypatch.setattr(PauseWatch, "ask", hang_for_a_while)
    story = Story(
        pool_policy(),
        pool(3, 2),
        work("job", type="batch", count=3, memory=3000, lasts="3m", node_class="w"),
        expect("10m", desired=2, running=2),
    )
    assert story.steps("drain.terminated")[0].time >= 480
    assert story.said("a termination has to wait")
