"""A group gets its work running again, and does not grow without end while it cannot."""

import pytest
from attrs import evolve

from autoscaler.sim.pool import LivePool
from tests.nodes.test_safe_defaults import SHAPE, ZONE, batch, rule, within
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


@pytest.mark.slow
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


def test_a_replacement_that_joined_before_the_failures_does_not_end_the_backoff():
    story = Story(
        by_demand(interval="1m"),
        pool(3),
        WEB,
        die("1m", 1),
        event("cloud", "20m", dies_after="90s"),
        die("21m", 2),
        expect(desired="<= 9"),
        duration="65m",
    )
    assert story.said("keep failing")


def test_a_new_node_that_is_cordoned_does_not_hold_up_the_next_try():
    Story(
        by_demand(interval="1m"),
        pool(3),
        WEB,
        die("1m", 1),
        event("node", "25m", do="disable", node=4),
        event("cloud", "26m", never_join=2),
        die("27m", 2),
        expect("75m", blocked=0),
        duration="76m",
    )


def test_zones_that_the_group_lacks_do_not_use_up_a_limit_on_zones():
    Story(
        by_demand(),
        zoned(1, "ab"),
        within(pool(2, name="v", node_class="v"), 'zones = ["c", "d"]'),
        within(work("web", count=4, memory=3000), rule(ZONE, "1", "distinct_property")),
        expect("5m", pool="w", desired=2, blocked=0),
        duration="6m",
    )


def test_a_zone_that_the_cloud_passes_over_gets_one_round_of_turns_for_each_node():
    elsewhere = "\n".join(f'node "{n}" {{ zone = "{"ab"[n % 2]}" }}' for n in range(4, 40))
    Story(
        by_demand(low=3),
        within(zoned(3, "abc", rebalances=False), elsewhere),
        within(work("web", count=5, memory=3000), rule(ZONE, "c")),
        expect(desired=f"<= {3 + 3 * 4}"),
        duration="12m",
    )


def test_a_failed_boot_that_only_the_operator_can_remove_is_named():
    story = Story(
        by_demand(high=3, low=0),
        pool(2, oldest_first=True, never_join=1),
        work("web", count=3, memory=3000),
        duration="25m",
    )
    assert story.said("which has failed, or raise max")


def test_a_group_that_a_heavy_instance_took_past_max_still_shrinks(monkeypatch):
    describe, resize = LivePool.describe, LivePool.resize

    def weighted(self):
        group = describe(self)
        instances = [evolve(each, weight=4) for each in group.instances]
        return evolve(group, size=group.size * 4, instances=instances)

    monkeypatch.setattr(LivePool, "describe", weighted)
    monkeypatch.setattr(LivePool, "resize", lambda self, n, by: resize(self, -(-n // 4), by))
    Story(
        policy(low=0, high=10),
        pool(1, {"0s": 4, "1m": 50, "10m": 0}),
        expect("5m", until="10m", desired=3),
        expect("25m", desired=0),
        duration="26m",
    )
