"""A group gets its work running again, and does not grow without end while it cannot."""

import pytest

from tests.cluster.test_safe_defaults import SHAPE, ZONE, batch, rule, within
from tests.sim.pools import NODES_NEEDED, Story, event, expect, policy, pool, work

WEB = work("web", count=6, memory=1900)


def by_demand(**keys):
    usual = {"high": 20, "cooldown": "5m", "interval": "30s"}
    return policy(check=NODES_NEEDED, **SHAPE, **usual | keys)


def die(at, *nodes):
    return "".join(event("node", at, do="fail", node=each) for each in nodes)


def test_blocked_work_for_a_device_grows_only_the_group_that_has_it():
    Story(
        policy("gpu", check=NODES_NEEDED, node_class="gpu", node_devices="nvidia/gpu", **SHAPE),
        policy("cpu", check=NODES_NEEDED, node_class="cpu", **SHAPE),
        within(pool(0, name="gpu"), 'devices = { "nvidia/gpu/T4" = 1 }'),
        pool(0, name="cpu"),
        within(work("train", count=8), "devices = { gpu = 1 }"),
        expect("15s", pool="gpu", desired=8),
        expect(pool="cpu", desired=0),
        duration="2m",
    )


def test_a_group_whose_nodes_lack_the_driver_does_not_grow():
    Story(
        by_demand(low=1),
        within(pool(1), 'drivers = ["exec"]'),
        work("web", count=4, memory=3000, driver="docker"),
        expect(desired=1),
        duration="2m",
    )


def test_a_group_whose_nodes_have_all_died_gets_new_ones():
    Story(
        by_demand(low=4),
        pool(4),
        WEB,
        die("1m", 1, 2, 3, 4),
        expect("3m", blocked=0, desired=7),
        expect(terminations=0),
        duration="8m",
    )


def test_more_blocked_work_gets_its_nodes_while_others_boot_and_none_is_ordered_twice():
    Story(
        by_demand(),
        pool(0, startup="7m"),
        batch("first", count=2),
        batch("second", count=3, at="2m"),
        expect("31s", until="2m", desired=2),
        expect("151s", desired=5, terminations=0),
        duration="12m",
    )


def test_nodes_that_someone_drains_are_replaced_during_the_notice():
    Story(
        by_demand(),
        pool(3),
        WEB,
        event("node", "1m", do="drain", node=3, deadline="2m"),
        expect("91s", desired=4),
        duration="4m",
    )


@pytest.mark.parametrize(("failures", "by"), [(1, "17m"), (2, "39m")])
def test_a_failed_boot_is_replaced_from_zero(failures, by):
    story = Story(
        by_demand(),
        pool(0, never_join=failures),
        work("web"),
        expect(until="15m", desired="<= 1"),
        expect(by, blocked=0),
        duration="42m",
    )
    assert list(story.world.pools["w"].machines) == [f"w-{failures + 1}"]


@pytest.mark.parametrize(("low", "high", "least"), [(2, 9, 2), (2, 2, 1)])
def test_any_policy_has_a_failed_boot_replaced_and_keeps_its_min_if_it_can(low, high, least):
    story = Story(
        policy(low=low, high=high, launch_timeout="2m"),
        pool(1, 2, never_join=1),
        expect("15s", desired=f">= {least}"),
        duration="6m",
    )
    assert story.left() == ["w-1", "w-3"]


@pytest.mark.parametrize(
    ("fault", "cure"),
    [({"never_join": 99}, {"never_join": 0}), ({"dies_after": "90s"}, {"dies_after": "0s"})],
)
def test_a_bad_image_does_not_run_a_group_up_to_max(fault, cure):
    Story(
        by_demand(launch_timeout="4m", interval="1m"),
        pool(3, **fault),
        WEB,
        die("1m", 1, 2, 3),
        event("cloud", "1h", **cure),
        expect(until="1h", desired="<= 12", logged="new nodes keep failing"),
        expect("115m", blocked=0),
        duration="2h",
    )


@pytest.mark.parametrize(("dead", "left"), [((1, 2), 8), ((1, 2, 3), 10)])
def test_a_key_terminates_nodes_that_stay_down_unless_over_a_fifth_are(dead, left):
    story = Story(
        policy(node_terminate_down_after="3m", high=10, cooldown="1h"),
        pool(10, 10),
        die("10s", *dead),
        expect(until="210s", terminations=0),
        expect("210s", terminations=10 - left),
        duration="5m",
    )
    assert bool(story.said("more than a fifth")) == (left == 10)


def test_a_node_that_nomad_has_forgotten_is_not_taken_for_a_failed_boot():
    def forget(time, world):
        for node in list(world.cluster.fleet.nodes.values()):
            if node.status == "down":
                world.cluster.fleet.purge(node)

    Story(
        policy(launch_timeout="2m"),
        pool(1, 2),
        die("5m", 2),
        expect(terminations=0),
        meddle=forget,
        duration="10m",
    )


def zoned(count, zones, **keys):
    return within(pool(count, **keys), f"zones = {list(zones)}".replace("'", '"'))


def large(*rules):
    return within(work("web", count=6, memory=3000), *rules)


@pytest.mark.parametrize(
    ("nodes", "job", "most"),
    [
        (zoned(3, "abc"), large(rule(ZONE, "1", "distinct_property")), 3),
        (pool(1), large(rule("node.unique.name", "^db-", "regexp")), 7),
        (zoned(2, "ab"), large(rule(ZONE, "c")), 9),
        (within(pool(1), 'node "1" { meta = { old = "y" } }'), large(rule("meta.old", "y")), 6),
    ],
    ids=["every-zone-is-used", "a-name", "another-zone", "an-older-image"],
)
def test_work_that_new_nodes_turn_out_not_to_suit_is_not_ordered_again(nodes, job, most):
    Story(by_demand(low=1), nodes, job, expect(desired=f"<= {most}"), duration="6m")


def test_work_for_one_zone_of_several_gets_its_nodes():
    job = within(work("web", count=3, memory=3000), rule(ZONE, "c"))
    Story(by_demand(), zoned(1, "abc"), job, expect("9m", blocked=0), duration="10m")


def test_a_failed_boot_in_the_smaller_zone_is_replaced_at_max():
    Story(
        by_demand(high=5, launch_timeout="3m"),
        zoned(3, "ab", never_join=1),
        work("web", count=5, memory=3000),
        expect("6m", blocked=0, desired=5),
        duration="9m",
    )


def test_a_dead_group_comes_back_though_its_metric_has_died_with_it():
    check = 'query = "percentage-allocated_memory"\nstrategy "target-value" { target = 70 }'
    Story(
        policy(check=check, low=2),
        pool(2),
        work("web", count=2, memory=2800),
        die("1m", 1, 2),
        expect("3m", blocked=0, desired=4),
        duration="9m",
    )


def test_replacements_that_each_last_a_while_are_failures_too():
    Story(
        by_demand(launch_timeout="2m", interval="1m"),
        pool(3, dies_after="5m"),
        WEB,
        die("1m", 1, 2, 3),
        expect(desired="<= 12", logged="new nodes keep failing"),
        duration="45m",
    )
