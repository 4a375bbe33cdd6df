"""What a lock was granted on can change under an agent: the clock, or the cluster."""

import pytest
import trio

from tests.support.nomad import Nomad
from tests.support.world import is_write, policy

OTHER = "http://127.0.0.1:5646"


def register(nomad):
    nomad.register("web", policy("load", evaluation_interval="1s", cooldown="1s"), high=9)


def give_to_another(nomad, paths):
    for key in paths:
        if key not in nomad.variables.stored:
            nomad.variables.put(key, {})
        nomad.variables.stored[key].lock = "another agent's"


@pytest.fixture(params=[1, 2], ids=["one lock", "shards"])
def config(request):
    return f"high_availability {{\nenabled = true\nshards = {request.param}\n}}\n"


@pytest.fixture
async def locks(world, config):
    world.metrics["load"] = 3
    register(world.nomad)
    await world.start(config)
    await trio.sleep(5)
    assert world.agent.readiness().role == "leader"
    return list(world.nomad.variables.stored)


async def scale_calls(world):
    world.wire.requests.clear()
    world.metrics["load"] = 8
    await trio.sleep(30)
    return [each for each in world.wire.seen(is_write) if each.path.endswith("/scale")]


@pytest.mark.parametrize("still_ours", [True, False])
async def test_after_a_suspend_only_nomad_can_give_the_lease_back(
    world, locks, monkeypatch, still_ours
):
    monkeypatch.setattr("tests.support.world.EPOCH", world.now() + 3600)
    give_to_another(world.nomad, [] if still_ours else locks)
    assert bool(await scale_calls(world)) == still_ours


async def test_a_lease_does_not_follow_a_reload_to_another_cluster(world, locks, config):
    world.wire.servers[OTHER] = other = Nomad(world.nursery, world.now)
    register(other)
    give_to_another(other, locks)
    world.configure(f'{config}nomad {{ address = "{OTHER}" }}')
    await world.agent.reload()
    assert await scale_calls(world) == []
    assert world.agent.readiness().role == "standby"
