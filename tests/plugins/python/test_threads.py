"""Plugins whose methods block."""

import asyncio
import threading

import pytest
import trio

from autoscaler.clouds.node_group import NodeGroup
from autoscaler.plugins.python.adapters import Adapter, CloudAdapter
from autoscaler.plugins.python.calls import Caller, GivenUp
from autoscaler.sdk import (
    Action,
    Busy,
    Direction,
    Group,
    Instance,
    PluginError,
    Point,
    Proposal,
    Query,
    Refused,
    Series,
    Status,
)
from autoscaler.tasks import fence
from autoscaler.tasks.sdk_threads import Threads
from tests.support.waiting import until

QUERY = Query(text="q", start=0, end=1)
SERIES = Series(points=(Point(1, 2),))


def action(count, **details):
    basis = Status(desired=0, running=0)
    return Action(count=count, direction=Direction.UP, reason="", basis=basis, **details)


class Blocking:
    GROUP_KEYS = ("zone", "name")
    INSTANCE_ATTRIBUTE = "server"

    def __init__(self):
        self.gate, self.began, self.ended = threading.Event(), [], []

    def _block(self, note):
        self.began.append(note)
        assert self.gate.wait(60)
        self.ended.append(note)

    def query(self, query):
        self._block("query")
        yield SERIES

    def identify(self, config):
        return config["name"]

    def scale(self, action, config):
        self._block(action.count)


@pytest.fixture
def plugin():
    yield (plugin := Blocking())
    plugin.gate.set()


def caller(given_up=None):
    return Caller("driver/block", Threads(), given_up or GivenUp())


async def give_up(plugin, call, *arguments):
    before = len(plugin.began)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(call, *arguments)
        await until(lambda: len(plugin.began) > before)
        nursery.cancel_scope.cancel()
    assert plugin.ended == []


async def test_a_call_that_blocks_leaves_the_loop_free_and_can_be_given_up(plugin):
    source = Adapter(plugin, caller())
    await give_up(plugin, source.query, QUERY)
    plugin.gate.set()
    assert await source.query(QUERY) == [SERIES]


async def test_a_query_that_keeps_hanging_leaves_threads_for_the_others(plugin, monkeypatch):
    monkeypatch.setattr("autoscaler.plugins.python.calls._FIRST_PAUSE", 3600)
    source = Adapter(plugin, caller())
    for _ in range(2):
        await give_up(plugin, source.query, QUERY)
    with pytest.raises(PluginError, match="2 calls like this one"):
        await source.query(QUERY)
    await give_up(plugin, source.query, Query(text="other", start=0, end=1))

    monkeypatch.undo()
    monkeypatch.setattr("autoscaler.plugins.python.calls._FIRST_PAUSE", 0)
    await give_up(plugin, source.query, QUERY)


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, KeyboardInterrupt])
async def test_nothing_that_a_plugin_raises_gets_past_it(plugin, error):
    def fail(*_):
        raise error

    plugin.query = plugin.identify = fail
    with pytest.raises(PluginError, match=error.__name__):
        await Adapter(plugin, caller()).query(QUERY)
    with pytest.raises(PluginError, match=error.__name__):
        Adapter(plugin, caller()).identify({})


async def test_a_plugin_cannot_change_the_policy(plugin):
    target = {"Job": "web"}
    plugin.query = lambda query: query.target.clear() or []
    await Adapter(plugin, caller()).query(Query(text="q", start=0, end=1, target=target))
    assert target == {"Job": "web"}


@pytest.mark.parametrize("meta", [None, {"a": {1}}, {"a": float("nan")}])
def test_a_proposals_meta_has_to_be_json(meta):
    with pytest.raises((TypeError, ValueError)):
        Proposal(direction=Direction.UP, count=1, reason="", meta=meta)


async def test_a_write_that_was_given_up_holds_its_target_even_across_a_reload(plugin):
    locks = GivenUp()
    await give_up(plugin, Adapter(plugin, caller(locks)).scale, action(1), {"name": "a"})
    reloaded = Adapter(plugin, caller(locks))
    with pytest.raises(Busy, match="given up"):
        await reloaded.scale(action(2), {"name": "a"})

    plugin.gate.set()
    await until(lambda: not any(lock.locked() for lock in locks.write_locks.values()))
    await reloaded.scale(action(3), {"name": "a"})
    assert plugin.ended == [1, 3]


async def test_neither_a_dry_run_nor_a_write_without_the_lease_reaches_the_plugin(plugin):
    target = Adapter(plugin, caller())
    await target.scale(action(1, dry_run=True), {"name": "a"})
    with fence.fenced(lambda: False), pytest.raises(Refused, match="lease"):
        await target.scale(action(1), {"name": "a"})
    assert plugin.began == []


async def test_an_async_method_behind_a_decorator_is_awaited(plugin):
    async def query(query):
        await trio.lowlevel.checkpoint()
        return [SERIES]

    plugin.query = lambda given: query(given)
    assert await Adapter(plugin, caller()).query(QUERY) == [SERIES]


@pytest.mark.parametrize("result", [None, 3.5, SERIES, [3.5]])
async def test_a_result_of_the_wrong_type_is_named(plugin, result):
    plugin.query = lambda query: result
    with pytest.raises(PluginError, match=r"query returned a \w+, not a"):
        await Adapter(plugin, caller()).query(QUERY)


async def test_a_group_is_named_by_its_block_and_keys_and_a_bug_proves_nothing(plugin):
    cloud = CloudAdapter(plugin, caller())
    group = NodeGroup(cloud, {"zone": "a/b", "name": "c"})
    plugin.remove = lambda config, key: config["absent"]
    plugin.describe = lambda config: Group(size=2, instances=[Instance(id="x")] * 2)

    assert (
        group.name == "driver/block/a%2Fb/c" != NodeGroup(cloud, {"zone": "a", "name": "b/c"}).name
    )
    assert (group.instance_of({"server": "x"}), group.instance_of({"server": ""})) == ("x", None)
    with pytest.raises(PluginError, match="KeyError: 'absent'") as failure:
        await group.remove("x")
    assert not isinstance(failure.value, Refused)
    with pytest.raises(PluginError, match="an instance twice"):
        await group.describe(before_write=False)
    with pytest.raises(PluginError, match="zone is required"):
        NodeGroup(cloud, {"name": "c"})
