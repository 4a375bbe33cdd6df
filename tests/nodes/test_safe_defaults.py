"""With default keys a scale-in loses no work. The simulator's checkers watch each of these too."""

import pytest

from autoscaler.api.status import terminal_text
from autoscaler.clouds.node_group import Capabilities, NodeGroup
from autoscaler.nodes.cluster_cache import ClusterCache
from autoscaler.nomad import visibility
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.visibility import Visibility
from autoscaler.sim.nomad.fleet import Fleet
from tests.nodes.test_marks import VERSION_1
from tests.sim.pools import NODES_NEEDED, Story, edit, event, expect, fault, policy, pool, work
from tests.sim.test_checkers import wrap

ZONE = "attr.platform.aws.placement.availability-zone"
SHAPE = {"node_cpu": 4000, "node_memory": 4000}
BY_DEMAND = policy(check=NODES_NEEDED, high=30, **SHAPE)
SELECTORS = ("least_busy", "newest_create_index", "oldest_create_index")


def within(block, *lines):
    return "\n".join([block.removesuffix("}"), *lines, "}"])


def rule(attribute, value, operator="="):
    return (
        f'constraint {{\nattribute = "{attribute}"\noperator = "{operator}"\nvalue = "{value}"\n}}'
    )


def pinned(name, node, **keys):
    """It starts on that node, and is free to move."""
    return work(name, **keys) + "".join(
        event("node", at, do=doing, node=other)
        for other in {1, 2} - {node}
        for at, doing in ((f"{_before(keys)}s", "disable"), (f"{_before(keys) + 2}s", "enable"))
    )


def _before(keys):
    return int(keys["at"].removesuffix("s")) - 1


def batch(name="etl", **keys):
    return work(name, **{"type": "batch", "memory": 3000} | keys)


def detail(status):
    return next(map(status.board.detail, status.board.listed()), None)


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize("demand", [False, True])
def test_the_node_without_batch_work_goes(selector, demand):
    check = NODES_NEEDED if demand else None
    story = Story(
        policy(check=check, node_selector_strategy=selector, **SHAPE),
        pool(2, None if demand else 1),
        pinned("etl", 1, at="2s", type="batch", memory=500),
        pinned("web", 2, at="6s", memory=1000),
        fault("refuse", on="cloud", lasts="10s"),
        expect(killed=0),
        duration="2m",
    )
    assert story.left() == ["w-1"]


@pytest.mark.parametrize("selector", SELECTORS)
def test_the_only_node_with_a_databases_volume_stays(selector):
    story = Story(
        policy(node_selector_strategy=selector),
        within(pool(2, {"0s": 2, "30s": 1}), 'node "2" { host_volumes = ["db"] }'),
        work("db", memory=500, host_volume="db"),
        work("web", memory=1000),
        duration="2m",
    )
    assert story.left() == ["w-2"]


@pytest.mark.parametrize(
    ("nodes", "jobs", "needed"),
    [
        (
            within(pool(3), *(f'node "{n}" {{ meta = {{ rack = "{n}" }} }}' for n in (1, 2, 3))),
            within(work("quorum", count=3), rule("meta.rack", "1", "distinct_property")),
            3,
        ),
        (
            within(pool(3, rebalances="false"), 'zones = ["a", "b"]'),
            within(work("a"), rule(ZONE, "a")) + within(work("b"), rule(ZONE, "b")),
            2,
        ),
        (
            within(pool(3, rebalances="false"), 'zones = ["a", "b"]'),
            work("web", count=2, spread=ZONE),
            2,
        ),
        (
            pool(4, max_allocs=5),
            work("filler", count=4, memory=1600, port=1, lasts="1s")
            + work("large", memory=2300)
            + work("small", count=9, memory=800),
            3,
        ),
    ],
    ids=["distinct-racks", "two-zones", "a-spread", "past-a-node-that-cannot-be-emptied"],
)
def test_nodes_needed_is_what_is_left(nodes, jobs, needed):
    Story(BY_DEMAND, nodes, jobs, expect("1m", desired=needed, blocked=0), duration="3m")


def test_a_tenth_of_the_working_nodes_drain_at_once_and_the_empty_ones_all():
    Story(
        policy(check=NODES_NEEDED, high=30, cooldown="1h", **SHAPE),
        pool(30),
        work("filler", count=20, memory=3500, lasts="1s"),
        work("web", count=20, memory=450, shutdown="20s"),
        expect(until="15s", drains=12),
        expect("20s", ineligible="<= 2"),
        expect("7m", desired=3, blocked=0),
        duration="8m",
    )


def test_the_rest_of_a_scale_in_is_dropped_once_it_is_not_wanted():
    Story(
        policy(cooldown="1h"),
        pool(5, {"0s": 1, "20s": 4}),
        work("filler", count=5, memory=3500, lasts="1s"),
        work("web", count=5, memory=450, shutdown="1m"),
        expect(drains=1),
        duration="3m",
    )


@pytest.mark.parametrize("deadline", ["-1s", "30s", "0"])
@pytest.mark.parametrize("crash", ["", event("crash", "20s", down="5m")])
def test_batch_work_finishes_whatever_the_deadline(deadline, crash):
    Story(
        policy(node_drain_deadline=deadline),
        pool(2, 1),
        batch(count=2, lasts="4m"),
        crash,
        expect(killed=0),
        expect("7m", desired=1),
        duration="450s",
    )


def test_one_key_lifts_the_batch_rule():
    Story(
        policy(node_drain_deadline="30s", node_drain_wait_for_batch="false"),
        pool(2, 1),
        batch(count=2),
        expect(until="30s", killed=0),
        expect("30s", until="1m", killed=1, terminations=1),
        duration="2m",
    )


def test_a_ghost_gets_its_deadline_once_the_batch_work_beside_it_has_ended():
    Story(
        policy(node_drain_deadline="30s", node_drain_grace="10s"),
        pool(2, 1),
        batch(count=2, lasts="2m"),
        work("web", count=2, memory=500, ghosts=1),
        expect(until="2m", terminations=0),
        expect("150s", desired=1, killed=0),
        duration="3m",
    )


def test_a_group_whose_nodes_always_have_batch_work_shrinks():
    stream = batch(count=3, memory=400, lasts="70s", every="30s", distinct_hosts="true")
    Story(policy(), pool(3, 1), stream, expect(killed=0), expect("4m", desired=1), duration="5m")


@pytest.mark.parametrize(("since", "drains"), [("10s", 1), ("16m", 0)])
def test_young_batch_work_that_would_fit_elsewhere_does_not_make_a_node_needed(since, drains):
    Story(
        policy(check=NODES_NEEDED, interval="1m", **SHAPE),
        pool(2),
        pinned("first", 1, at="2s", type="batch", memory=500),
        pinned("second", 2, at="6s", type="batch", memory=500),
        fault("refuse", on="cloud", lasts=since),
        expect(drains=drains, killed=0),
        duration="18m",
    )


def test_a_batch_job_that_never_ends_keeps_its_node_and_holds_up_nothing():
    story = Story(
        policy(node_drain_deadline="1m"),
        pool(4, {"0s": 3, "30s": 1}),
        batch("endless"),
        batch("others", count=3, lasts="10s"),
        expect("3m", desired=1, killed=0),
        duration="4m",
    )
    assert story.left() == ["w-1"]


def test_another_node_goes_in_place_of_one_that_batch_work_keeps():
    story = Story(
        policy(node_drain_deadline="1m", node_selector_strategy="oldest_create_index"),
        pool(2, 1),
        batch("endless"),
        batch("ends", lasts="4m"),
        expect("2m", until="4m", logged="kept past their drain's deadline", ineligible=1),
        expect("7m", desired=1, ineligible=0, killed=0),
        duration="8m",
    )
    assert story.left() == ["w-1"]


def test_a_job_protects_its_node():
    job = within(work("precious"), 'meta = { "autoscaler.protected" = "true" }')
    story = Story(policy(), pool(2, 0), job, look=detail, duration="2m")
    assert story.left() == ["w-1"]
    assert 'job "precious" has autoscaler.protected' in story.seen.reason


def test_a_cordoned_node_and_a_protected_instance_are_left_alone():
    story = Story(
        policy(),
        within(pool(3, 0), 'node "2" { protected = true }'),
        event("node", "0s", do="disable", node=1),
        duration="2m",
    )
    assert (story.left(), story.nodes("drain.began")) == (["w-1", "w-2"], ["w-3"])


def test_two_groups_do_not_each_count_on_the_others_room():
    Story(
        policy("a", node_class="a"),
        policy("b", node_class="b"),
        pool(1, {"0s": 1, "1m": 0}, name="a"),
        pool(1, {"0s": 1, "1m": 0}, name="b"),
        work("web", count=2, memory=1000),
        fault("latency", on="drain", delay="12s"),
        expect(pool="a", blocked=0),
        duration="4m",
    )


def test_a_node_comes_back_if_new_work_takes_the_room_that_its_service_was_to_have():
    Story(
        policy(node_selector_strategy="newest_create_index", cooldown="1h"),
        pool(2, 1),
        work("first", memory=2100),
        work("moves", memory=1900, at="1s", port=1),
        work("blocker", port=1, lasts="3s"),
        work("late", memory=1000, at="12s"),
        fault("latency", on="drain", delay="10s", lasts="15s"),
        expect("1m", blocked=0, running=2),
        expect(drains=1, terminations=0),
        duration="2m",
    )


def test_nomads_own_plan_is_a_veto(monkeypatch):
    async def unplaced(client, job, node_ids):
        return ["work"] if job[1] == "odd" else []

    monkeypatch.setattr(NodeClient, "unplaced_without", unplaced)
    story = Story(
        policy(),
        pool(2, 1),
        work("odd", memory=500, port=1),
        work("filler", memory=3500, lasts="1s"),
        work("web", memory=1000),
        duration="1m",
    )
    assert story.left() == ["w-1"]


@pytest.mark.parametrize(
    ("zones", "wanted", "left"),
    [("aab", 2, ["w-1", "w-3"]), ("abb", 2, ["w-1", "w-2"]), ("aabb", 2, ["w-1", "w-3"])],
)
def test_zones_stay_balanced(zones, wanted, left):
    placed = (f'node "{n}" {{ zone = "{zone}" }}' for n, zone in enumerate(zones, 1))
    story = Story(
        policy(node_selector_strategy="newest_create_index"),
        within(pool(len(zones), wanted), 'zones = ["a", "b"]', *placed),
        duration="4m",
    )
    assert story.left() == left


def test_it_holds_if_no_safe_node_keeps_the_zones_balanced():
    nodes = within(pool(3, 2), 'zones = ["a", "b"]')
    busy = within(work("web", count=2, memory=3000), rule(ZONE, "a"))
    story = Story(policy(), nodes, busy, expect(drains=0), look=detail, duration="1m")
    assert "the cloud would rebalance" in story.seen.reason


@pytest.mark.parametrize("trouble", ["", fault("hang", on="terminate", lasts="20s")])
def test_a_cloud_that_ends_its_oldest_loses_only_drained_nodes(trouble):
    story = Story(policy(), pool(3, 1, oldest_first="true"), trouble, duration="10m")
    assert story.left() == ["w-3"]


@pytest.mark.parametrize("interruption", ["crash", "reload"])
@pytest.mark.parametrize("then", [policy(low=2), policy(enabled="false")])
def test_a_node_whose_deletion_may_be_queued_is_not_put_back(monkeypatch, interruption, then):
    monkeypatch.setattr(NodeGroup, "capabilities", Capabilities(removal_may_wait=1200.0))
    story = Story(
        policy(),
        pool(2, 1),
        fault("hang", on="terminate", lasts="15s"),
        edit("20s", then),
        event(interruption, "40s"),
        duration="7m",
    )
    assert story.nodes("drain.began") == ["w-2"]
    assert not story.steps("drain.put_back")


def seeing(monkeypatch, found):
    async def visibility_of(client):
        return found

    monkeypatch.setattr("autoscaler.nodes.cluster_cache.visibility_of", visibility_of)


def test_a_token_that_misses_a_namespace_drains_nothing(monkeypatch):
    seeing(monkeypatch, Visibility(lacks=visibility.capability("read-job", "default")))
    Story(policy(), pool(2, 1), expect(drains=0, logged="in namespace"), duration="1m")


def test_a_token_that_may_miss_work_forces_no_drain(monkeypatch):
    forced = []
    wrap(monkeypatch, Fleet, "drain", lambda drain, *a: (forced.append(a[2]), drain(*a)))
    seeing(monkeypatch, Visibility(rules_unread=True))
    Story(
        policy(node_drain_deadline="10s", node_drain_grace="0s"),
        pool(2, 1),
        work("filler", count=2, memory=3000, lasts="1s"),
        work("web", count=2, memory=1000, ghosts=1),
        expect(terminations=0, logged="may not read its own ACL policies"),
        duration="3m",
    )
    assert forced == [0]


@pytest.mark.parametrize(
    ("job", "left"),
    [(batch(count=2, lasts="4m"), 1), (work("web", count=2, memory=3000), 2), ("", 1)],
    ids=["batch-work", "a-service-with-no-place", "nothing"],
)
def test_a_drain_that_the_first_release_began_is_finished_or_undone(monkeypatch, job, left):
    """That release checked no fit, and gave Nomad the deadline."""
    begun = []

    async def as_it_did(drain, client, node_id, deadline, ignore_system, meta):
        if not begun:
            own = {f"autoscaler.{key}" for key in ("policy", "group", "instance", "aim")}
            meta = VERSION_1 | {key: meta[key] for key in own}
            meta |= {"autoscaler.deadline": "120.0", "autoscaler.only_if": ""}
            begun.append(deadline := 120)
        await drain(client, node_id, deadline, ignore_system, meta)

    wrap(monkeypatch, NodeClient, "drain", as_it_did)
    story = Story(
        policy(cooldown="1h", node_drain_check_fit="false"),
        pool(2, 1),
        job,
        edit("7s", policy(cooldown="1h")),
        event("restart", "7s"),
        expect(drains=1, killed=0),
        expect("6m", desired=left, ineligible=0, blocked=0),
        duration="7m",
    )
    assert story.steps("drain.put_back" if left == 2 else "drain.terminated")


@pytest.mark.parametrize("dry_run", ["true", "false"])
def test_the_status_says_what_drives_the_count_and_what_keeps_each_node(dry_run):
    story = Story(
        policy(check=NODES_NEEDED, low=3, **SHAPE, **{"dry-run": dry_run}),
        within(pool(3), 'node "1" { host_volumes = ["db"] }'),
        work("db", memory=1000, host_volume="db"),
        batch("train", memory=3500),
        work("huge", memory=9000),
        look=detail,
        duration="30s",
    )
    lines = [" ".join(each.split()) for each in terminal_text.reasoning(story.seen, None)]
    assert lines[lines.index("Jobs behind nodes_needed = 2, in nodes") :][1:] == [
        "0.00 default/huge: 0 running, 1 blocked and left out, as it needs 100 MHz, 9000 MB, "
        "and a new node has 4000 MHz, 4000 MB, 4 cores, 100000 MB of disk free",
        "0.88 default/train: 1 running",
        "0.25 default/db: 1 running",
        "",
        "Nodes",
        "would go w-3: it has no work",
        'stays w-1: job "db" needs the host volume "db", which no node that stays has',
        'stays w-2: job "train" would find no room on the nodes that stay',
    ]


def test_a_dry_run_of_any_policy_shows_which_nodes_would_go():
    story = Story(
        policy(**{"dry-run": "true"}), pool(2, 1), work("web"), look=detail, duration="30s"
    )
    assert [(each.node, each.goes) for each in story.seen.node_plan.nodes] == [
        ("w-2", True),
        ("w-1", False),
    ]


def test_a_service_that_grows_during_a_drain_is_not_taken_for_unmovable(monkeypatch):
    barred = []
    wrap(monkeypatch, ClusterCache, "do_not_move", lambda _, own, keys, *rest: barred.extend(keys))

    def grow(time, world):
        job = world.state.jobs["default", "web"]
        if time > 60 and job.groups["work"].count == 2:
            (group,) = job.spec["TaskGroups"]
            world.state.register(job.spec | {"TaskGroups": [group | {"Count": 9}]})

    story = Story(
        policy(cooldown="1h"),
        pool(2, 1),
        batch(count=2, memory=2100),
        work("filler", memory=1000, lasts="1s"),
        work("web", count=2, memory=900),
        meddle=grow,
        duration="2m",
    )
    assert (len(story.said("has found no other place")), barred) == (1, [])
