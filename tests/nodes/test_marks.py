import math

import pytest
from attrs import evolve

from autoscaler.config.node_groups import GroupSettings
from autoscaler.nodes import drain_marks
from autoscaler.nodes.drain_marks import Mark
from autoscaler.nodes.drain_steps import DrainAction, DrainFindings, DrainProgress, Moment, plan
from autoscaler.nodes.membership import OverdueCapacity, membership_of, status_of
from autoscaler.nodes.placement.cluster import ClusterSnapshot
from autoscaler.nodes.scale_in_plan import Planner, Situation
from autoscaler.nomad.api import structure
from autoscaler.nomad.node_api import LastDrain, Node
from autoscaler.sdk import Group, Instance, Stage
from tests.nodes.clusters import a_job, on

# Every later release must read this as it stands.
VERSION_1 = {
    "drained_by": "autoscaler-for-nomad",
    "autoscaler.format": "1",
    "autoscaler.agent": "job default/autoscaler/agent",
    "autoscaler.policy": "p",
    "autoscaler.group": "g",
    "autoscaler.instance": "i-1",
    "autoscaler.aim": "0",
    "autoscaler.deadline": "900.0",
    "autoscaler.grace": "60.0",
    "autoscaler.ignore_system": "0",
    "autoscaler.purge": "1",
    "autoscaler.only_if": "empty",
    "autoscaler.was_eligible": "1",
}
SETTINGS = GroupSettings.parse({"datacenter": "dc1"})
DRAINED = ["Node drain strategy set", "Node drain complete"]


def a_node(name, instance="i-1", *, meta=None, events=DRAINED, status="ready", index=1):
    times = dict.fromkeys(("StartedAt", "UpdatedAt"), "1970-01-01T00:00:00Z")
    fields = {
        "ID": name,
        "Datacenter": "dc1",
        "Status": status,
        "CreateIndex": index,
        "SchedulingEligibility": "ineligible" if meta else "eligible",
        "LastDrain": meta and {"Status": "complete", "Meta": meta} | times,
        "Events": [{"Message": each} for each in events],
        "Meta": {"instance": instance},
    }
    return structure(fields, Node, "node")


def membership(nodes, *instances, **group):
    group = Group(size=sum(each.weight for each in instances), instances=instances, **group)
    return membership_of(
        "g", group, nodes, SETTINGS.node_filter, lambda node: node.meta["instance"], {}
    )


def steps(found, wall=10, **progress):
    known = {each.node.id: DrainProgress(**progress) for each in found.draining}
    return {
        key: step.do
        for key, step in plan(
            found, "p", 0, DrainFindings(allocations={}), known, Moment(wall=wall, clock=0)
        ).items()
    }


def going(found, aim, allocations=None, own_allocation=""):
    situation = Situation(membership=found, settings=SETTINGS, now=0, own_allocation=own_allocation)
    nodes = [member.node for member in (*found.usable, *found.unusable)]
    planner = Planner(situation, ClusterSnapshot(nodes=nodes, allocations=allocations or {}))
    return [each.node.id for each in planner.shrink_to(aim, by_demand=False).going]


def test_format_1_is_what_is_written_and_read():
    mark = Mark.from_meta(VERSION_1)
    assert (mark.deadline, mark.purge, mark.ignore_system, mark.only_if) == (
        900,
        True,
        False,
        "empty",
    )
    assert mark.as_meta() == VERSION_1


@pytest.mark.parametrize(
    "change",
    [
        {"drained_by": "nomad-autoscaler"},
        {"autoscaler.format": "2"},
        {"autoscaler.aim": "many"},
        {"autoscaler.grace": "nan"},
    ],
)
def test_any_other_meta_is_not_ours(change):
    assert Mark.from_meta(VERSION_1 | change) is None


@pytest.mark.parametrize(
    ("events", "ours"),
    [
        ([*DRAINED, "Node heartbeat missed"], True),
        (["Node marked as ineligible for scheduling", *DRAINED], True),
        ([*DRAINED, "Node marked as ineligible for scheduling"], False),
        (["Healthy"] * 10, False),
    ],
)
def test_a_mark_stands_only_while_its_drain_is_why_the_node_is_ineligible(events, ours):
    assert bool(drain_marks.standing_mark(a_node("n", meta=VERSION_1, events=events))) == ours


@pytest.mark.parametrize(
    ("started", "updated", "ends"),
    [
        ("1970-01-01T01:00:00Z", "1970-01-01T01:01:00Z", 3600 + 900 + 61),
        (None, "1970-01-01T01:01:00Z", 3660 + 900 + 61),
        ("1970-01-01T01:00:00Z", None, math.inf),
        ("0001-01-01T00:00:00Z", "0001-01-01T00:00:00Z", math.inf),
    ],
)
def test_a_time_that_nomad_does_not_know_cuts_no_wait_short(started, updated, ends):
    fields = {"Status": "complete", "StartedAt": started, "UpdatedAt": updated}
    node = evolve(a_node("n", meta=VERSION_1), last_drain=structure(fields, LastDrain, "drain"))
    assert drain_marks.patience_ends(node, Mark.from_meta(VERSION_1)) == ends


def test_a_machine_that_was_rebuilt_under_its_name_is_not_terminated_for_the_old_nodes_drain():
    old, instance = a_node("old", meta=VERSION_1, status="down"), Instance(id="i-1")
    assert steps(membership([old], instance)) == {"old": DrainAction.TERMINATE}
    assert steps(membership([old], instance), wall=86_400) == {"old": DrainAction.PUT_BACK}
    found = membership([old, a_node("new", index=2)], instance)
    assert (steps(found), found.desired, found.running) == ({"old": DrainAction.PURGE}, 1, 1)


def test_a_machine_with_two_clients_is_never_chosen():
    found = membership([a_node("a"), a_node("b")], Instance(id="i-1"))
    assert going(found, 0) == []


def test_a_drained_node_whose_instance_was_taken_out_alive_is_put_back():
    found = membership([a_node("n", meta=VERSION_1)])
    assert steps(found, gone_since=-299) == {"n": DrainAction.WAIT}
    assert steps(found, gone_since=-300) == {"n": DrainAction.PUT_BACK}


def test_an_instance_that_is_slow_to_terminate_is_never_put_back():
    found = membership([a_node("n", meta=VERSION_1)], Instance(id="i-1", stage=Stage.LEAVING))
    assert steps(found, wall=86_400, sent=True) == {"n": DrainAction.WAIT}


def test_the_agents_own_node_is_not_chosen_and_the_order_stands():
    nodes = [a_node(name, name, index=index) for index, name in enumerate("abc")]
    found = membership(nodes, *(Instance(id=name) for name in "abc"))
    _, own = on("b", a_job(), DesiredStatus="stop")
    assert going(found, 0, {"b": [own]}, own.id) == ["c", "a"]


@pytest.mark.parametrize(
    ("aim", "chosen"), [(6, ["c"]), (5, ["c"]), (4, ["c", "a"]), (2, ["c", "b"])]
)
def test_weights_are_honoured(aim, chosen):
    nodes = [a_node(name, name, index=index) for index, name in enumerate("abc")]
    found = membership(
        nodes, *(Instance(id=n, weight=w) for n, w in zip("abc", (2, 4, 1), strict=True))
    )
    assert status_of(found, OverdueCapacity(), SETTINGS).running == 7
    assert going(found, aim) == chosen


@pytest.mark.parametrize(
    ("key", "settled"), [("node_purge", False), ("node_filter_ignore_init", True)]
)
def test_a_node_that_is_starting_unsettles_the_pool_unless_ignored(key, settled):
    found = membership([a_node("n", status="initializing")], Instance(id="i-1"))
    status = status_of(
        found, OverdueCapacity(), GroupSettings.parse({"datacenter": "dc1", key: "true"})
    )
    assert (status.settled, status.running) == (settled, 0)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("deadline", "1e300"),
        ("deadline", "-1e300"),
        ("grace", "-1"),
        ("grace", "nan"),
        ("aim", "-1"),
    ],
)
def test_a_mark_with_a_number_that_we_never_write_is_not_followed(key, value):
    assert Mark.from_meta(VERSION_1 | {f"autoscaler.{key}": value}) is None
