"""What a lock was granted on can change under an agent: the clock, or the cluster."""

import httpx
import pytest
import trio

from tests.support.world import NOMAD, is_write, policy

OTHER = "http://127.0.0.1:5646"


class Locks:
    """A fake of one agent's view of Nomad's locks: all are granted, or all are another's."""

    def __init__(self):
        self.ours, self.paths = True, {}

    async def __call__(self, request, _):
        await trio.sleep(1 if "index" in request.params else 0)
        if request.path == "/v1/vars":
            return httpx.Response(200, json=[{"Path": path} for path in self.paths])
        if request.method == "GET":
            return httpx.Response(404, text="variable not found")
        if not (self.ours and request.server == NOMAD):
            return httpx.Response(409)
        self.paths[request.path.removeprefix("/v1/var/")] = None
        sent = request.json()
        return httpx.Response(200, json=sent | {"Lock": sent["Lock"] | {"TTL": "1m"}})


@pytest.fixture(params=[1, 2], ids=["one lock", "shards"])
def config(request):
    return f"high_availability {{\nenabled = true\nshards = {request.param}\n}}\n"


@pytest.fixture
async def locks(world, config):
    world.wire.servers[OTHER] = world.nomad
    world.wire.inject(locks := Locks(), lambda request: request.path.startswith("/v1/var"))
    world.metrics["load"] = 3
    world.nomad.register("web", policy("load", evaluation_interval="1s", cooldown="1s"), high=9)
    await world.start(config)
    await trio.sleep(5)
    assert world.agent.readiness().role == "leader"
    return locks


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
    locks.ours = still_ours
    assert bool(await scale_calls(world)) == still_ours


async def test_a_lease_does_not_follow_a_reload_to_another_cluster(world, locks, config):
    world.configure(f'{config}nomad {{ address = "{OTHER}" }}')
    await world.agent.reload()
    assert await scale_calls(world) == []
    assert world.agent.readiness().role == "standby"
