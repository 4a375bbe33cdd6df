"""The contract that is shipped for authors: it passes sound clouds, and finds each planted bug."""

import contextlib
import itertools
from pathlib import Path

import pytest
import trio
from attrs import evolve

from autoscaler.sdk import Busy, Group, Instance, PluginError, Refused, Stage
from autoscaler.sdk.testing import check_cloud
from tests.support.fake_example_cloud import FakeExampleCloud


class InMemory:
    GROUP_KEYS = ("name",)
    INSTANCE_ATTRIBUTE = "id"

    def __init__(self):
        self.numbers, self.size, self.ids = itertools.count(1), 0, []
        InMemory.resize(self, {}, 2)

    def describe(self, config):
        instances = [Instance(id=each) for each in self.ids]
        return Group(size=self.size, instances=instances) if config["name"] == "g" else None

    def resize(self, config, size):
        self.ids += [f"i{next(self.numbers)}" for _ in range(size - len(self.ids))]
        self.size = size

    def remove(self, config, instance_id):
        if instance_id not in self.ids:
            raise Refused("no such instance")
        self.ids.remove(instance_id)
        self.size -= 1


class Async(InMemory):
    async def describe(self, config):
        await trio.lowlevel.checkpoint()
        return super().describe(config)


def _raise(error):
    raise error


def _describe_with(**fields):
    return lambda self, c: (group := InMemory.describe(self, c)) and evolve(group, **fields)


def _remove_or(instead):
    return lambda self, c, key: InMemory.remove(self, c, key) if key in self.ids else instead(self)


def test_a_sound_cloud_passes_and_is_left_as_it_was():
    for cloud in InMemory(), Async():
        check_cloud(cloud, {"name": "g"})
        assert (cloud.size, cloud.ids) == (2, ["i1", "i2"])


def test_only_the_instances_that_it_added_are_ever_named_in_a_removal():
    asked, cloud = [], InMemory()
    cloud.remove = lambda config, key: asked.append(key) or InMemory.remove(cloud, config, key)
    check_cloud(cloud, {"name": "g"})
    assert set(asked) == {"i3", "i4"}


def test_the_example_cloud_passes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "docs/example-plugin")
    from example_plugin.cloud import ExampleCloud

    with contextlib.closing(FakeExampleCloud(2)) as fake:
        check_cloud(ExampleCloud(fake.agent_config()), fake.policy_config())
        assert fake.received("remove")


@pytest.mark.parametrize(
    ("member", "bug", "complaint"),
    [
        ("GROUP_KEYS", "name", "must be a tuple"),
        ("GROUP_KEYS", ("name", "zone"), "each of GROUP_KEYS"),
        ("INSTANCE_ATTRIBUTE", "", "must name a node attribute"),
        (
            "describe",
            lambda self, c: Group(size=0, instances=()),
            "None for a group that does not exist",
        ),
        ("describe", lambda self, c: {"size": 2} if c["name"] == "g" else None, "return a Group"),
        (
            "describe",
            lambda self, c: (
                InMemory.describe(self, c)
                and Group(size=1, instances=[Instance(id="a", stage=Stage.ARRIVING)])
            ),
            "did not settle at the start",
        ),
        (
            "describe",
            lambda self, c: (
                InMemory.describe(self, c) and Group(size=2, instances=[Instance(id="a")] * 2)
            ),
            "an ID of its own",
        ),
        ("describe", _describe_with(oldest_first=True), "must start empty"),
        ("describe", _describe_with(balanced_zones=("a", "b")), "instances need a zone"),
        ("resize", lambda self, c, n: InMemory.resize(self, c, self.size + 2), "and is 6"),
        ("resize", lambda self, c, n: self.ids.clear() or InMemory.resize(self, c, n), "must keep"),
        ("remove", lambda self, c, key: self.ids.remove(key), "must lower the size to 3"),
        ("remove", lambda self, c, key: InMemory.remove(self, c, self.ids[0]), "LEAVING or absent"),
        ("remove", _remove_or(lambda self: setattr(self, "size", 1)), "must change nothing"),
        ("remove", _remove_or(lambda self: _raise(PluginError("404"))), "must raise Refused"),
        ("remove", _remove_or(lambda self: _raise(Busy("404"))), "must not raise Busy"),
    ],
)
def test_a_planted_bug_is_found(member, bug, complaint):
    cloud = type("Buggy", (InMemory,), {member: bug})()
    with pytest.raises(AssertionError, match=complaint):
        check_cloud(cloud, {"name": "g"}, patience=0)
