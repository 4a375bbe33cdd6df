"""The invariants of a scale-in, against an agent that each test plays, well and badly."""

import pytest
import trio

from autoscaler.sim.nomad.server import NODES
from tests.sim.pools import event, expect, policy, pool, work
from tests.sim.unattended import ask, node, play

BATCH = work("etl", type="batch", lasts="20m")
GHOST = work("web", ghosts=1)
FULL = work("web", count=2, memory=3000)
NO_FIT, NO_WAIT = {"node_drain_check_fit": "false"}, {"node_drain_wait_for_batch": "false"}


def drain(number, nomad_deadline=0, own_deadline=60):
    def step(world):
        meta = {"autoscaler.aim": "0", "autoscaler.deadline": str(own_deadline)}
        body = {"DrainSpec": {"Deadline": nomad_deadline * 10**9}, "Meta": meta}
        assert "NodeModifyIndex" in ask(world, f"/v1/node/{node(world, number).id}/drain", body)

    return step


def force(number):
    return drain(number, -1)


def remove(number):
    return lambda world: world.pools["w"].remove(f"w-{number}", trio.current_time())


def resize(size):
    return lambda world: world.pools["w"].resize(size, trio.current_time())


def both(*steps):
    return lambda world: [step(world) for step in steps]


def broken(text, steps, duration="3m", **keys):
    """The real agent's policy is a dry run, so it allows no count and writes nothing."""
    held = policy(**{"dry-run": "true"}, interval="5m", **keys)
    outcome, _ = play(held + text, steps, duration)
    assert [each for each in outcome.verdicts if each.failures] == []
    return [f"{v.invariant}: {v.text}" for v in outcome.violations if v.invariant != "bounds"]


def zoned(*zones):
    """A node in each of these, of the zones a and b."""
    nodes = "".join(f'node "{n}" {{ zone = "{zone}" }}\n' for n, zone in enumerate(zones, 1))
    return pool(len(zones), 1)[:-1] + f'zones = ["a", "b"]\n{nodes}}}'


def test_a_removal_from_the_smaller_zone_costs_another_node():
    assert broken(zoned(*"aab"), {10: drain(1), 20: remove(1)}) == []
    assert broken(zoned(*"aab"), {10: drain(3), 20: remove(3)}) == [
        "no-other-instance: the cloud ended node w-1"
        " to even out zones that a removal had made uneven"
    ]


def test_uneven_zones_are_the_agents_fault_only_if_it_made_them_worse():
    moved = expect("170s", desired=4, running=4)
    assert broken(zoned(*"aaaab") + moved, {10: drain(2), 20: remove(2)}) == []
    assert len(broken(zoned(*"aaaab"), {10: drain(5), 20: remove(5)}, "5m")) == 1


def test_a_launch_in_time_makes_up_for_a_removal():
    assert broken(zoned(*"aab"), {10: drain(3), 20: remove(3), 30: resize(3)}) == []


def test_only_the_oldest_may_be_named_where_the_oldest_goes():
    text, drained = pool(2, 1, oldest_first="true"), both(drain(1), drain(2))
    assert broken(text, {10: drained, 20: remove(1)}) == []
    assert broken(text, {10: drained, 20: remove(2)}) == [
        "no-other-instance: the cloud ended node w-1 as its oldest, when another was named"
    ]


def test_a_lower_size_leaves_the_choice_to_the_cloud():
    assert broken(pool(2, 1), {10: drain(1), 20: resize(1)}) == [
        "no-other-instance: the cloud ended node w-1 because the size was lowered"
    ]


def test_a_protected_instance_stays():
    text = pool(2, 1)[:-1] + 'node "1" { protected = true }\n}'
    assert broken(text, {10: drain(1), 20: remove(1)}) == [
        "drained-first: w-1 was terminated though it is protected"
    ]


@pytest.mark.parametrize(("after", "allowed"), [("1m", True), ("2m", False), ("", False)])
def test_a_dead_node_goes_undrained_only_after_the_time_that_a_key_gives(after, allowed):
    text = pool(2, 1) + event("node", "10s", do="fail", node=1)
    keys = {"node_terminate_down_after": after} if after else {}
    found = broken(text, {100: remove(1)}, **keys)
    assert found == ([] if allowed else ["drained-first: node w-1 was terminated without a drain"])


def test_a_drain_is_forced_only_after_its_own_deadline_and_counts_once():
    text = pool(2, 1) + GHOST + expect(drains=1)
    assert broken(text, {10: drain(1), 70: force(1), 135: remove(1)}) == []
    assert broken(text, {10: drain(1), 60: force(1)}) == [
        "drained-first: the drain of node w-1 was forced too early"
    ]
    assert broken(text, {10: drain(1), 70: force(1), 100: remove(1)}) == [
        "drained-first: node w-1 was terminated with work still on it"
    ]


@pytest.mark.parametrize("steps", [{10: drain(1, 60)}, {10: drain(1), 70: force(1)}])
def test_a_deadline_may_kill_batch_work_only_if_a_key_says_so(steps):
    assert broken(pool(2, 1) + BATCH, steps) == [
        'batch-finishes: the drain of node w-1 killed "etl"'
    ]
    assert broken(pool(2, 1) + BATCH, steps, **NO_WAIT) == []


def test_a_termination_may_not_kill_batch_work():
    found = broken(pool(2, 1) + BATCH, {10: drain(1), 100: remove(1)})
    assert 'batch-finishes: the termination of node w-1 killed "etl"' in found


def test_what_an_operators_drain_does_is_not_the_agents_fault():
    theirs = event("node", "20s", do="drain", node=1, deadline="10s")
    assert broken(pool(2, 1) + BATCH + FULL + theirs + expect(killed=1, blocked="0..1"), {}) == []


LEFT = 'services-fit: the drain of node w-1 left "web" without a place'
ENDED = 'services-fit: node w-1 was terminated while "web" had no other place'


def test_a_service_with_nowhere_to_go_is_moved_only_if_a_key_says_so():
    steps = {10: drain(1), 20: remove(1)}
    assert broken(pool(3, 1) + FULL, steps) == []
    assert broken(pool(2, 1) + FULL, steps) == [LEFT, ENDED]
    assert broken(pool(2, 1) + FULL, steps, **NO_FIT) == []


def test_two_drains_may_not_count_on_the_same_gap():
    assert broken(pool(3, 1) + FULL, {10: both(drain(2), drain(1))}) == [LEFT]


def test_a_service_is_tied_to_its_volume():
    text = pool(2, 1)[:-1] + 'node "1" { host_volumes = ["data"] }\n}'
    assert broken(text + work("web", host_volume="data"), {10: drain(1)}) == [LEFT]


@pytest.mark.parametrize(
    "taking",
    [
        lambda at: work("other", memory=3000, at=at),
        lambda at: event("node", at, do="disable", node=3),
        lambda at: event("node", at, do="drain", node=3),
    ],
)
def test_room_that_goes_after_the_last_look_excuses_the_drain_and_not_the_termination(taking):
    steps = {10: drain(1), 20: remove(1)}
    assert broken(pool(3, 1) + FULL + taking("9s"), steps) == [LEFT, ENDED]
    assert broken(pool(3, 1) + FULL + taking("10.05s"), steps) == [ENDED]


@pytest.mark.parametrize(("shutdown", "found"), [("30s", []), ("10m", [LEFT])])
def test_a_service_may_wait_briefly_for_room_that_is_being_cleared(shutdown, found):
    text = pool(2, 1) + work("web", memory=3000)
    text += work("old", memory=3000, lasts="5s", shutdown=shutdown)
    assert broken(text, {10: drain(1)}) == found


STRANDED = ["no-strays: node w-1 is left drained"]


def test_a_node_waits_for_its_batch_work_and_no_longer():
    text, steps = pool(2, 1) + BATCH, {10: drain(1)}
    assert broken(text, steps, "25m") == []
    assert broken(text, steps, "28m") == STRANDED
    assert broken(text, steps, "10m", **NO_WAIT) == STRANDED


def test_a_drain_that_is_never_forced_is_stranded_unless_work_may_be_hidden():
    def hide(world):
        world.nomad.tokens["other"] = {"*": "read", "shop": "deny", NODES: "write"}

    assert broken(pool(2, 1) + GHOST, {10: drain(1)}, "10m") == STRANDED
    assert broken(pool(2, 1) + GHOST, {5: hide, 10: drain(1)}, "10m") == []


def test_a_drained_node_may_wait_for_one_in_a_larger_zone():
    text = zoned(*"baa") + work("etl", type="batch", csi_volume="v", csi_zone="a")
    text = text.replace("zones =", 'csi_plugins = ["ebs"]\nzones =')
    assert broken(text, {10: both(drain(1), drain(2))}, "10m") == []
    assert broken(text, {10: drain(1)}, "10m") == STRANDED


def test_a_cordoned_node_is_drained_only_if_a_key_says_so():
    text = pool(2, 1) + event("node", "1s", do="disable", node=1)
    assert broken(text, {10: drain(1)}, node_filter_ignore_ineligible="true") == []
    assert broken(text, {10: drain(1)}) == [
        "no-strays: the agent did drain on node w-1, which is not its"
    ]
