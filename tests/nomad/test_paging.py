"""Lists come whole from a Nomad that compares page tokens as text, as before 1.10.2."""

import json
import random

import pytest

from autoscaler.nomad.nodes import NodeClient
from autoscaler.sdk import PluginError
from autoscaler.sim import wire
from tests.support.clients import nomad_client


class Allocations:
    def __init__(self, world, indexes):
        self.indexes, self.requests = sorted(indexes), 0
        self.between_pages = lambda: None
        self.header = "X-Nomad-NextToken"
        self.client = NodeClient(nomad_client(world))
        world.wire.inject(self.answer, lambda request: request.path == "/v1/allocations")

    async def answer(self, request, _):
        self.requests += 1
        assert self.requests < 50
        if sought := request.params.get("next_token", ""):
            self.between_pages()
        left = list(self.indexes)
        while left and f"{left[0]}.id{left[0]}" < sought:
            del left[0]
        size = int(request.params.get("per_page", len(left)))
        more = {self.header: f"{left[size]}.id{left[size]}"} if left[size:] else {}
        return wire.reply(200, json.dumps([stub(index) for index in left[:size]]), more)

    async def read(self):
        return [each.create_index for each in await self.client.allocations(["n"])]


def stub(index):
    names = dict.fromkeys(("JobID", "TaskGroup", "JobType", "DesiredStatus", "ClientStatus"), "x")
    return names | {"ID": f"id{index}", "CreateIndex": index, "NodeID": "n"}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("autoscaler.nomad.paging.PAGE", 2)


async def test_pages_that_follow_each_other_are_read_once(world):
    listed = Allocations(world, [10, 11, 12, 13, 14])
    assert (await listed.read(), listed.requests) == ([10, 11, 12, 13, 14], 3)


async def test_a_token_that_leads_back_to_the_first_page_is_not_followed_for_ever(world):
    assert await Allocations(world, [98, 99, 100, 101]).read() == [98, 99, 100, 101]


async def test_nothing_is_skipped_when_the_allocation_that_a_token_names_ends(world):
    listed = Allocations(world, [97, 98, 99, 100, 101])
    listed.between_pages = lambda: listed.indexes.remove(99)
    assert await listed.read() == [97, 98, 100, 101]


async def test_a_proxy_that_drops_the_token_does_not_shorten_the_list(world):
    listed = Allocations(world, [10, 11, 12])
    listed.header = "X-Dropped"
    assert await listed.read() == [10, 11, 12]


@pytest.mark.parametrize("seed", range(30))
async def test_what_exists_throughout_is_listed_once(world, seed):
    chance = random.Random(seed)
    listed = Allocations(world, chance.sample([*range(5, 15), *range(95, 105)], 12))

    def churn():
        if chance.random() < 0.5:
            listed.indexes.remove(chance.choice(listed.indexes))

    listed.between_pages = churn
    found = await listed.read()
    assert set(listed.indexes) <= set(found)
    assert len(set(found)) == len(found)


@pytest.mark.parametrize("indexes", [[1, 2], [1], []])
async def test_a_server_that_always_promises_more_is_an_error(world, indexes):
    async def answer(request, _):
        assert len(world.wire.requests) <= 3
        body = json.dumps([stub(index) for index in indexes])
        return wire.reply(200, body, {"X-Nomad-NextToken": "1.id1"})

    world.wire.inject(answer, lambda request: True)
    with pytest.raises(PluginError, match="only a part of /v1/allocations"):
        await NodeClient(nomad_client(world)).allocations(["n"])
