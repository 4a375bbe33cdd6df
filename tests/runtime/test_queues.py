"""Policies that hang keep no healthy one waiting, and a reload does not change that."""

from types import SimpleNamespace

import pytest
import trio

from autoscaler.plugins.go.adapters import BinaryTarget
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.writes import Writes
from autoscaler.sdk import Action, Direction, Refused, Status
from tests.support.wire import answer, hang
from tests.support.world import check, is_list, is_write, policy, to_prometheus


@pytest.mark.parametrize("call", ["the scale call", "the read before it"])
async def test_hung_writes_leave_workers_for_the_rest(world, call):
    world.metrics.update(stuck=2, load=1)
    for number in range(12):
        world.nomad.register(f"stuck-{number}", policy("stuck", cooldown="1s"))
    job = world.nomad.register("web", policy("load", cooldown="1s"))

    def hangs(request):
        matches = is_write(request) if call == "the scale call" else request.path.count("/") == 3
        return matches and "stuck" in request.path

    world.wire.inject(hang, hangs)
    await world.start("policy_eval { workers = { horizontal = 2 } }")
    await trio.sleep(300)
    for count in range(2, 8):
        await world.agent.reload()
        world.metrics["load"] = count
        await trio.sleep(11)
        assert job.desired == count


async def test_a_write_is_not_sent_as_the_lease_ends(autojump_clock, nursery):
    leases, sent = Leases(1, trio.current_time), trio.Event()
    leases.grant(0, trio.current_time() + 0.5)

    async def send():
        sent.set()

    async with Writes(nursery, leases).turn("it", None, 1) as turn:
        result = await turn.bounded(20, send)
    assert isinstance(result.error, Refused)
    assert not sent.is_set()


def hang_fetches_of(world, jobs):
    ids = tuple(job.policy_id for job in jobs)
    return world.wire.inject(hang, lambda request: request.path.endswith(ids))


async def test_policies_that_cannot_be_fetched_delay_no_edit_and_cost_no_other_request(world):
    world.metrics["load"] = 1
    hang_fetches_of(world, [world.nomad.register(f"stuck-{n}", policy("load")) for n in range(20)])
    job = world.nomad.register("web", policy("load"))
    await world.start()
    await trio.sleep(600)
    assert len(world.wire.seen(is_list)) < 15
    assert world.agent.readiness().problems == []
    assert world.complaints("cannot read a policy")
    await world.agent.reload()
    await trio.sleep(3)
    world.nomad.register("web", policy("load"), high=7)
    await trio.sleep(1)
    assert world.agent.state.store.states[job.policy_id].policy.max == 7


async def test_an_agent_that_can_fetch_no_policy_is_not_ready(world):
    world.nomad.register("web", policy("load"))
    heal = world.wire.inject(answer(403), lambda request: "/policy/" in request.path)
    await world.start()
    await trio.sleep(30)
    assert world.agent.readiness().problems == ["the policies in Nomad cannot be read"]
    heal()
    await trio.sleep(11)
    assert world.agent.readiness().problems == []


def is_history(request):
    form = request.form if to_prometheus(request) else {}
    return float(form.get("end", 0)) - float(form.get("start", 0)) > 3600


async def test_history_that_hangs_delays_no_other_warm_up_and_backs_off_across_reloads(world):
    def adaptive(query):
        world.metrics[query] = 1
        return policy(check(query, "adaptive", {"capacity": 1}))

    def hangs(request):
        return is_history(request) and request.form["query"] == "stuck"

    for number in range(10):
        world.nomad.register(f"stuck-{number}", adaptive("stuck"))
    world.wire.inject(hang, hangs)
    await world.start()
    await trio.sleep(170)
    await world.agent.reload()
    world.nomad.register("web", adaptive("load"))
    await trio.sleep(2)
    assert len([each for each in world.wire.seen(is_history) if not hangs(each)]) >= 7

    await trio.sleep(1000)
    before = len(world.wire.seen(hangs))
    for _ in range(20):
        await world.agent.reload()
        await trio.sleep(1)
    assert len(world.wire.seen(hangs)) - before < 10


async def test_nothing_is_kept_of_old_queries_or_of_a_refused_policy(world):
    await world.start()
    for number in range(24):
        job = world.nomad.register("web", policy(f"no_data_{number}"))
        await trio.sleep(11)
    store = world.agent.state.store
    assert len(store.states[job.policy_id].conditions._known) == 1

    store.refuse(store.forget(job.policy_id).policy, "a cause")
    world.nomad.purge(job)
    await trio.sleep(2)
    assert (store.refused, store.origins) == ({}, {})


async def test_no_write_goes_to_a_binary_that_took_most_of_the_time_to_start(autojump_clock):
    class Keeper:
        spec = SimpleNamespace(driver="it")

        async def process(self):
            await trio.sleep(19)

    basis = Status(desired=1, running=1)
    action = Action(count=2, direction=Direction.UP, reason="r", basis=basis)
    with trio.fail_after(20), pytest.raises(Refused, match="nothing was sent"):
        await BinaryTarget(Keeper(), {}).scale(action, {})
