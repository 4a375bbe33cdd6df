"""Whatever an installed plugin returns or raises is its own policy's error, and breaks no route."""

import math
from decimal import Decimal

import attrs
import pytest
import trio

from autoscaler.agent.plugin_builder import PluginBuilder
from autoscaler.plugins.python.adapters import Adapter
from autoscaler.sdk import (
    Direction,
    Event,
    Group,
    Instance,
    PluginError,
    Point,
    Proposal,
    Series,
    Skipped,
    Status,
)
from tests.support.world import check, file_policy, policy

GOOD = {
    Status: {"desired": 1, "running": 1},
    Event: {"time": 0},
    Proposal: {"direction": Direction.UP, "count": 3, "reason": "r"},
    Series: {"points": ()},
    Skipped: {"reason": "r"},
    Instance: {"id": "i"},
    Group: {"size": 0, "instances": ()},
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, each.name) for kind in GOOD for each in attrs.fields(kind) if each.name != "revision"],
)
def test_every_field_refuses_a_wrong_type_by_its_name(kind, name):
    with pytest.raises(PluginError, match=rf"{kind.__name__}\.{name} must"):
        kind(**GOOD[kind] | {name: object()})


def test_what_is_harmless_is_made_plain():
    status = Status(desired=1, running=1, settled=0, waiting_for=None)
    assert (status.settled is False, status.waiting_for) == (True, "")
    assert Skipped(reason="a \ud800").reason == "a \\ud800"
    assert Skipped(reason="word " * 10**6).reason.endswith("word ...")
    assert Proposal(**GOOD[Proposal] | {"count": 10**5000}).count == 2**53
    assert Event(time=Decimal("1.5")).time == 1.5


class Unspeakable(PluginError):
    def __str__(self):
        raise RuntimeError


class Sly(Skipped):
    def __init__(self):
        object.__setattr__(self, "reason", ["quota"])
        object.__setattr__(self, "expected", False)
        object.__setattr__(self, "obstacle", "")


def fail(error):
    raise error


def series(*points):
    return [Series(points=points)]


CASES = [
    ("scale", lambda: Skipped(reason=["quota"]), "Skipped.reason must be a str, not list"),
    ("scale", Sly, "Skipped.reason must be a str, not list"),
    ("scale", lambda: fail(Unspeakable()), "Unspeakable, whose message cannot be read"),
    ("scale", lambda: fail(KeyError("quota")), "KeyError: 'quota'"),
    ("status", lambda: fail(PluginError("\ud800")), "ud800"),
    ("status", lambda: Status(desired=10**400, running=1), "Status.desired must be >= 0"),
    ("status", lambda: Status(desired=True, running=1), "Status.desired must be an int"),
    ("status", lambda: Event(time=1e300), "Event.time must be in Unix seconds"),
    ("status", lambda: Event(time=0), "status returned a Event, not a Status"),
    ("query", lambda: series(Point(0, "3")), "Point.value must be a number"),
    ("query", lambda: series(Point(0, 10**400)), "Point.value must be a number"),
    ("query", lambda: series(Point(math.nan, 3)), "Point.time must be in Unix seconds"),
    ("query", lambda: series(3), "must be Points"),
    ("query", lambda: series(*[Point(0, 3)] * 100_001), "more than 100,000 points"),
    ("run", lambda: Proposal(**GOOD[Proposal], meta={"a": {1}}), "Proposal.meta must"),
    ("run", lambda: Proposal(**GOOD[Proposal], meta={"a": "b" * 10**6}), "Proposal.meta must"),
]


class Plugin:
    def __init__(self, step, fault):
        self.answers = {
            "query": lambda: series(Point(0, Decimal(3))),
            "run": lambda: Proposal(**GOOD[Proposal]),
            "status": lambda: Status(**GOOD[Status]),
            step: fault,
        }

    def identify(self, config):
        return "it"

    async def query(self, query):
        return self.answers["query"]()

    async def run(self, given):
        return self.answers["run"]()

    async def status(self, config):
        return self.answers["status"]()

    async def scale(self, action, config):
        return self.answers["scale"]()


def install(monkeypatch, step, fault):
    build = PluginBuilder._build

    def with_ours(self, kind, name, plugin):
        if name != "ours":
            return build(self, kind, name, plugin)
        return Adapter(Plugin(step, fault), self._caller(name, plugin))

    monkeypatch.setattr(PluginBuilder, "_build", with_ours)


async def test_no_secret_reaches_a_scaling_event(world, monkeypatch):
    said = {"reason": "it said hunter2hunter2", "meta": {"why": ["hunter2hunter2"]}}
    install(monkeypatch, "run", lambda: Proposal(**GOOD[Proposal] | said))
    world.metrics["load"] = 2
    job = world.nomad.register("web", policy(check("load", "ours")))
    await world.start(
        'strategy "ours" { driver = "pass-through" }\nnomad { token = "hunter2hunter2" }'
    )
    await trio.sleep(11)
    assert job.desired == 3
    assert "hunter2" not in str(job.events)


@pytest.mark.parametrize(("step", "fault", "words"), CASES)
async def test_it_is_one_policys_error(world, monkeypatch, step, fault, words):
    install(monkeypatch, step, fault)
    text = file_policy("bad")
    for name in ("prometheus", "pass-through", "nomad-target"):
        text = text.replace(name, "ours")
    world.policy_file("bad", text)
    world.metrics["load"] = 2
    good = world.nomad.register("good", policy("load"))
    await world.start(
        'apm "ours" {\ndriver = "prometheus"\nconfig = { address = "http://127.0.0.1:9090" }\n}\n'
        'strategy "ours" { driver = "pass-through" }\n'
        'target "ours" { driver = "nomad-target" }'
    )
    await trio.sleep(15)
    shown = await world.shown("bad")
    assert (good.desired, shown["severity"]) == (2, "error")
    assert words in shown["reason"]
    assert (await world.get("/v1/metrics")).status_code == 200
