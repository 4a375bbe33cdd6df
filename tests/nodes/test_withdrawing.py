"""Capacity that never arrived: when it may be given up without a drain, and when not."""

import functools

import pytest
import trio
from attrs import evolve

from autoscaler.clouds.node_group import NodeGroup
from autoscaler.sim.pool import LivePool
from tests.sim import pools
from tests.sim.pools import NODES_NEEDED, Story, edit, event, expect, fault, pool, work
from tests.sim.test_checkers import wrap

pytestmark = pytest.mark.slow

BY_METRIC = 'source = "prometheus"\nquery = "w"\nstrategy "target-value" { target = 70 }'
ONE_MISSING = pool(3, {"0s": 4, "2m": 1}, never_join=1)
policy = functools.partial(pools.policy, launch_timeout="5m")


def misread(monkeypatch, *instances):
    """These instances' nodes give an ID that the cloud does not know."""

    def instance_of(original, group, facts):
        found = original(group, facts)
        return f"wrong/{found}" if found in instances else found

    wrap(monkeypatch, NodeGroup, "instance_of", instance_of)


@pytest.mark.parametrize("wrong", [["w-1", "w-2", "w-3"], ["w-2"]])
def test_a_node_with_a_wrong_id_is_not_taken_for_an_instance_that_never_joined(monkeypatch, wrong):
    misread(monkeypatch, *wrong)
    story = Story(policy(), pool(3, 0), expect(logged="no Nomad node is known for"), duration="30m")
    assert story.left() == wrong


def test_a_node_that_loses_its_id_is_not_taken_for_an_instance_that_never_joined(monkeypatch):
    def instance_of(original, group, facts):
        found = original(group, facts)
        return None if found == "w-2" and trio.current_time() > 120 else found

    wrap(monkeypatch, NodeGroup, "instance_of", instance_of)
    assert Story(policy(), pool(3, {"0s": 3, "4m": 0}), duration="30m").left() == ["w-2"]


@pytest.mark.parametrize("new_id", [None, "renamed"])
@pytest.mark.parametrize("launch_timeout", ["2m", "4m"])
def test_nor_is_a_node_that_loses_its_id_while_it_drains(monkeypatch, new_id, launch_timeout):
    def instance_of(original, group, facts):
        found = original(group, facts)
        return new_id if found == "w-2" and trio.current_time() > 60 else found

    wrap(monkeypatch, NodeGroup, "instance_of", instance_of)
    story = Story(
        policy(launch_timeout=launch_timeout, node_drain_deadline="1h"),
        pool(2, 1),
        work("job", count=2, memory=3000, type="batch", lasts="40m"),
    )
    assert story.nodes("drain.began") == ["w-2"]
    assert story.steps("drain.began")[0].time < 60
    assert story.left() == ["w-1", "w-2"]


def test_nothing_is_withdrawn_until_some_instance_has_been_seen_to_join():
    # As when the agent talks to another Nomad than the one that the group's nodes join.
    Story(
        policy(), pool(0, {"0s": 2, "3m": 0}, never_join=2), expect("1m", desired=2), duration="30m"
    )


@pytest.mark.parametrize("node_class", ["w", "typo"])
def test_a_node_without_an_id_is_not_withdrawn_in_any_pool(node_class):
    Story(
        policy(node_class=node_class),
        pool(2, 1, on_premises="true", node_class="w"),
        expect(desired=2),
        duration="30m",
    )


def test_nodes_that_were_there_before_raise_no_doubt():
    racks = pool(1, name="racks", node_class="w", on_premises="true")
    Story(policy(), ONE_MISSING, racks, expect("10m", desired=1))


def test_after_a_restart_a_node_without_an_id_could_be_the_missing_instance():
    racks = pool(1, name="racks", node_class="w", on_premises="true")
    story = Story(policy(), ONE_MISSING, racks, event("crash", "1m"), expect("14m", running=1))
    assert "w-4" in story.world.pools["w"].machines


def test_an_instance_that_never_joins_is_replaced_and_then_withdrawn():
    story = Story(
        policy(check=NODES_NEEDED, node_cpu=4000, node_memory=4000),
        pool(2, never_join=1),
        work("job", count=3, memory=3000, node_class="w"),
        expect("19m", desired=3, running=3),
        duration="20m",
    )
    assert story.left() == ["w-1", "w-2", "w-4"]


@pytest.mark.parametrize("kind", ["error", "hang", "lost-reply"])
def test_a_withdrawal_that_fails_does_not_freeze_the_pool(kind):
    Story(
        policy(),
        ONE_MISSING,
        fault(kind, on="terminate", lasts="6m"),
        expect("19m", desired="1..2", running=1),
        duration="20m",
    )


def test_a_protected_instance_is_not_withdrawn_and_does_not_freeze_the_pool(monkeypatch):
    def describe(original, live):
        group = original(live)
        return evolve(
            group, instances=tuple(evolve(i, protected=i.id == "w-4") for i in group.instances)
        )

    wrap(monkeypatch, LivePool, "describe", describe)
    story = Story(policy(), ONE_MISSING, expect("10m", desired=2, running=1))
    assert "w-4" in story.world.pools["w"].machines


def test_a_lower_max_applies_beside_an_instance_that_never_joined():
    Story(policy(), pool(5, 6, never_join=1), edit("2m", policy(high=3)), expect("10m", desired=3))


@pytest.mark.parametrize("how", [{"node_class": "other"}, {"on_premises": "true"}])
def test_nodes_that_arrive_unusable_are_not_made_up_for(how):
    Story(policy(check=BY_METRIC), pool(3, 10, **how), expect(desired=3), duration="1h")
    Story(
        policy(check=NODES_NEEDED, node_cpu=4000, node_memory=4000),
        pool(0, node_class="other"),
        work("job", count=2, memory=3000, node_class="w"),
        expect("1m", desired=2),
        duration="1h",
    )


def test_a_dead_node_is_reported():
    Story(
        policy(), pool(1, 1), event("node", "0s", do="fail"), expect(logged="nodes are down while")
    )
