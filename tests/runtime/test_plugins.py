"""The runtime against plugins that misbehave."""

import random
import sys

import pytest
import trio
from attrs import define, evolve
from structlog.testing import capture_logs

from autoscaler.events.metrics.store import Metrics
from autoscaler.horizontal import evaluation
from autoscaler.horizontal.controller import CountController
from autoscaler.plugins.python.adapters import Adapter
from autoscaler.plugins.python.calls import Caller, GivenUp
from autoscaler.runtime.context import Plugins, Runtime
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.state import PolicyStore
from autoscaler.runtime.supervisor import Supervisor
from autoscaler.runtime.writes import Writes
from autoscaler.sdk import Direction, Point, Proposal, Series, Status
from autoscaler.tasks.sdk_threads import Threads
from tests.support.builders import a_check, a_policy
from tests.support.events import capture_events, news


@define
class Everything:
    """A source, a strategy and a target that together grow the count from 1 to 3."""

    broken_step: str = ""
    fault: object = None
    count: int = 1

    def identify(self, config):
        return str(id(self))

    async def query(self, query):
        return await self._do("query", [Series(points=(Point(0, 3),))])

    async def run(self, given):
        return await self._do("run", Proposal(direction=Direction.UP, count=3, reason="r"))

    async def status(self, config):
        return await self._do("status", Status(desired=self.count, running=self.count))

    async def scale(self, action, config):
        await self._do("scale", None)
        self.count = action.count

    async def _do(self, step, result):
        return await self.fault() if step == self.broken_step else result


async def raises():
    raise KeyError("oops")


async def exits():
    sys.exit(1)


async def raises_when_cancelled():
    try:
        await trio.sleep_forever()
    finally:
        raise RuntimeError("in clean-up")


async def raises_in_a_nursery():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(raises)


async def returns_nonsense():
    return 42


def supervise(nursery, **installed):
    plugins = {
        name: Adapter(each, Caller(name, Threads(), GivenUp())) for name, each in installed.items()
    }
    leases = Leases(None, trio.current_time)
    writes = Writes(nursery, leases)
    writes.set_slots({"horizontal": 10})
    runtime = Runtime(
        store=PolicyStore(),
        leases=leases,
        writes=writes,
        meter=Metrics(trio.current_time),
        now=trio.current_time,
        chance=random.Random(0),
    )
    supervisor = Supervisor(
        nursery,
        Plugins(sources=plugins, strategies=plugins, targets=plugins),
        runtime,
        [CountController()],
    )
    for name in plugins:
        checks = (a_check(source=name, strategy=name),)
        supervisor.put(name, a_policy(id=name, target=name, checks=checks))
    return supervisor


FAULTS = [trio.sleep_forever, raises, exits, raises_when_cancelled, raises_in_a_nursery]


@pytest.mark.parametrize(
    ("step", "fault"),
    [(step, fault) for step in ("status", "query", "run", "scale") for fault in FAULTS]
    + [(step, returns_nonsense) for step in ("status", "query", "run")],
)
async def test_a_fault_stays_in_its_policy_and_ends_with_its_cause(
    autojump_clock, nursery, step, fault
):
    bad, good = Everything(step, fault), Everything()
    with capture_logs() as logs, capture_events() as events:
        supervise(nursery, bad=bad, good=good)
        await trio.sleep(60)
    assert (bad.count, good.count) == (1, 3)
    assert (len(news(events)), logs) == (1, [])
    bad.broken_step = ""
    await trio.sleep(40)
    assert bad.count == 3


@pytest.mark.parametrize("step", ["status", "query", "run"])
async def test_a_policy_is_replaced_though_its_plugin_raises_when_cancelled(
    autojump_clock, nursery, step
):
    bad = Everything(step, raises_when_cancelled)
    supervisor = supervise(nursery, bad=bad)
    record = supervisor.runtime.store.states["bad"]
    await trio.sleep_until(record.ticks.due + 1)
    bad.broken_step = ""
    supervisor.put("bad", evolve(record.policy, max=2))
    await trio.sleep(60)
    assert bad.count == 2
    assert len(nursery.child_tasks) == 1


async def test_a_bug_of_ours_restarts_only_that_loop(autojump_clock, nursery, monkeypatch):
    plugin = Everything()
    with monkeypatch.context() as patch, capture_logs() as logs:
        patch.setattr(evaluation, "decide", lambda *_: 1 / 0)
        supervise(nursery, plugin=plugin)
        await trio.sleep(60)
    await trio.sleep(20)
    assert plugin.count == 3
    assert [line["event"] for line in logs if line["log_level"] == "error"] == ["internal error"]


@pytest.mark.parametrize(("interval", "seconds"), [(1, 1), (10, 7.5), (600, 30)])
def test_default_deadlines(interval, seconds):
    policy = a_policy(interval=interval)
    assert [policy.deadline(s) for s in ("status", "query", "strategy", "scale")] == [
        seconds
    ] * 3 + [20]
