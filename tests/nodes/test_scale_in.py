"""The one scale-in, run by the agent that ships against the simulated Nomad and cloud."""

import itertools

import pytest

from autoscaler.agent import agent
from autoscaler.sim.scenario.model import NodeChange
from autoscaler.sim.world import World
from tests.sim.pools import Story, edit, event, expect, fault, policy, pool, work
from tests.support.calls import watch_calls

LONG = {"memory": 3000, "type": "batch", "lasts": "10m"}
NEWEST = {"node_selector_strategy": "newest_create_index"}


@pytest.fixture
def calls(monkeypatch):
    """Every call that the agent makes, as the world sees it."""
    seen = []
    watch_calls(monkeypatch, "began", seen.append)
    return seen


@pytest.mark.parametrize(
    ("selector", "chosen"),
    [
        ("least_busy", ["w-3", "w-4"]),
        ("newest_create_index", ["w-3", "w-4"]),
        ("oldest_create_index", ["w-1", "w-2"]),
        ("empty", []),
        ("empty_ignore_system", ["w-4"]),
        ("empty, empty_ignore_system, oldest_create_index", ["w-1", "w-4"]),
    ],
)
def test_selectors(selector, chosen):
    story = Story(
        policy(node_selector_strategy=selector, cooldown="1h", node_drain_check_fit="false"),
        pool(4, 2),
        work("monitor", type="system"),
        work("big", count=2, memory=3000),
        work("small", memory=1000),
        duration="7m",
    )
    assert story.nodes("drain.began") == chosen
    assert not story.said("scaling is blocked")


def test_least_busy_counts_pending_work_and_both_resources():
    story = Story(
        policy(cooldown="1h", node_drain_check_fit="false"),
        pool(3, {"0s": 3, "1m": 2}),
        work("a", memory=2100, cpu=100),
        work("b", memory=2000, cpu=3900),
        work("c", memory=2050, cpu=1000),
    )
    assert story.nodes("drain.began") == ["w-1"]


def test_a_protected_node_stays_even_if_it_is_protected_during_its_drain():
    story = Story(
        policy(**NEWEST),
        pool(3, 2),
        work("job", count=3, **LONG),
        event("node", "0s", do="protect", node=3),
        event("node", "2m", do="protect", node=2),
    )
    assert (story.nodes("drain.put_back"), story.left()) == (["w-2"], ["w-2", "w-3"])


def test_no_more_than_the_cap_drain_at_once():
    Story(
        policy(node_drain_max_parallel=2),
        pool(6, 1),
        work("job", count=6, **LONG),
        expect(ineligible="<= 2"),
        expect("14m", desired=1),
    )


@pytest.mark.parametrize(
    ("job", "desired"),
    [
        ({"count": 4, "memory": 1900}, 2),
        ({"count": 3, "memory": 2100}, 3),
        ({"count": 3, "memory": 100, "distinct_hosts": "true"}, 3),
    ],
)
def test_the_fit_check_keeps_nodes_whose_work_has_no_other_place(job, desired):
    parts = pool(4, 1), work("job", **job)
    Story(policy(), *parts, expect("2m", desired=desired, blocked=0), duration="5m")
    lifted = policy(node_drain_check_fit="false")
    Story(lifted, *parts, expect("2m", desired=1, blocked=">= 1"), duration="5m")


def test_a_cancelled_drain_spares_the_node():
    story = Story(
        policy(**NEWEST),
        pool(3, 2),
        work("job", count=3, **LONG),
        event("node", "2m", do="cancel-drain"),
        expect("2m", until="3m", drains=0),
        expect(killed=0),
    )
    assert story.left() == ["w-1", "w-3"]


def test_a_node_that_was_enabled_and_later_disabled_is_not_taken_for_ours():
    story = Story(
        policy(cooldown="1h", node_drain_deadline="10m"),
        pool(3, 2),
        work("monitor", type="system", ghosts=1),
        event("node", "1m", do="enable"),
        event("node", "2m", do="disable", node=3),
        event("crash", "3m"),
        expect("2m", ineligible=1, terminations=0),
        duration="30m",
    )
    assert story.nodes("drain.began") == ["w-3"]


def test_drains_of_nomad_autoscaler_are_reported_and_left_alone():
    story = Story(
        policy(),
        pool(3, {"0s": 3, "1m": 1}),
        event("node", "5s", do="drain", by="nomad-autoscaler"),
        expect(logged="that nomad-autoscaler drained are left alone"),
        expect("3m", running=1, ineligible=1),
    )
    assert "w-1" in story.left()


@pytest.mark.parametrize(
    "after",
    [policy(enabled="false"), policy(**{"dry-run": "true"}), policy(aws_asg_name="other")],
    ids=["removed", "dry-run", "another-group"],
)
@pytest.mark.parametrize(
    "held_by", [work("job", count=3, **LONG), work("m", type="system", ghosts=1)]
)
def test_a_policy_that_no_longer_scales_the_group_undoes_its_drains(after, held_by):
    Story(
        policy(),
        pool(3, 2),
        held_by,
        edit("2m", after),
        expect("1m", until="2m", ineligible=1),
        expect("2m10s", running=3, terminations=0, killed=0),
    )


def test_a_policy_that_is_removed_as_the_agent_dies_is_undone_by_the_next():
    Story(
        policy(),
        pool(3, 2),
        work("job", count=3, **LONG),
        fault("refuse", on="nomad", at="110s", lasts="30s"),
        edit("2m", policy(enabled="false")),
        event("crash", "125s"),
        expect("3m", running=3, terminations=0),
    )


def test_removing_the_last_cloud_target_with_its_policy_undoes_its_drains():
    job = policy(enabled="false", check='strategy "fixed-value" { value = 1 }', Job="a", Group="b")
    job = job.replace('"aws-asg"', '"nomad-target"')
    Story(
        policy(),
        pool(3, 2),
        work("job", count=3, **LONG),
        edit("2m", f'\nagent {{\ntarget "t" {{ driver = "nomad-target" }}\n}}{job}'),
        expect("2m10s", running=3),
    )


def test_another_agents_drain_is_left_to_it(monkeypatch):
    names = iter(["one", "another"])
    monkeypatch.setattr(agent, "_identity", lambda *_: next(names))
    Story(
        policy(),
        pool(3, 2),
        work("job", count=3, **LONG),
        fault("refuse", on="nomad", at="110s", lasts="30s"),
        edit("2m", policy(enabled="false")),
        event("crash", "125s"),
        expect("1m", ineligible=1),
        duration="9m",
    )


def test_a_node_is_put_back_if_another_dies_during_its_drain():
    story = Story(
        policy(cooldown="1h", node_drain_max_parallel=2, **NEWEST),
        pool(4, 2),
        work("job", count=4, **LONG),
        event("node", "2m", do="fail", node=1),
        expect("3m", running=2),
        expect(terminations=1),
    )
    assert "only 1 usable would be left, not 2" in story.steps("drain.put_back")[0].reason


@pytest.mark.parametrize(
    "change",
    [
        event("cloud", "2m", min=3),
        event("cloud", "2m", termination_suspended="true"),
        event("cloud", "2m", refreshing="true"),
        edit("2m", policy(low=3)),
    ],
)
def test_constraints_are_checked_again_before_terminating(change):
    Story(
        policy(),
        pool(3, 2),
        work("job", count=3, **LONG),
        change,
        expect("2m10s", running=3, desired=3, terminations=0),
    )


def test_at_max_a_draining_node_is_taken_back_to_meet_load():
    Story(
        policy(high=3, settle_timeout="1m", node_drain_deadline="1h"),
        pool(3, {"0s": 2, "3m": 3}),
        work("job", count=3, **LONG),
        expect(desired=3, logged="it is needed again"),
        expect("3m15s", running=3),
    )


def test_an_ineligible_node_that_is_put_back_stays_ineligible():
    story = Story(
        policy(**NEWEST, cooldown="1h", node_filter_ignore_ineligible="true"),
        pool(3, 2),
        event("node", "0s", do="disable", node=3),
        fault("error", on="terminate", status=403),
        expect("1s", ineligible=1, running=2),
    )
    assert story.nodes("drain.put_back") == ["w-3"]


def test_a_termination_whose_reply_is_lost_is_not_repeated(calls):
    Story(policy(), pool(3, 2), fault("lost-reply", on="terminate"), expect("1m", desired=2))
    assert [call.kind for call in calls].count("terminate") == 1


def test_throttling_is_waited_out():
    story = Story(
        policy(),
        pool(3, 2),
        fault("error", on="terminate", status=429, lasts="1m"),
        expect("80s", desired=2),
    )
    assert not story.steps("drain.put_back")


def test_a_node_is_purged_only_once_it_cannot_come_back():
    story = Story(policy(node_purge="true"), pool(3, 2), expect("1m", running=2))
    assert len(story.world.cluster.fleet.nodes) == 2
    story = Story(policy(), pool(3, 2))
    assert len(story.world.cluster.fleet.nodes) == 3


@pytest.mark.parametrize(("ignore", "gone_by"), [("true", "30s"), ("false", "150s")])
def test_system_jobs_are_waited_for_unless_they_are_ignored(ignore, gone_by):
    Story(
        policy(node_drain_ignore_system_jobs=ignore),
        pool(2, 1),
        work("monitor", type="system", shutdown="2m"),
        expect(until="2m", terminations=int(ignore == "true")),
        expect(gone_by, desired=1),
    )


def test_work_that_lands_is_spared_though_the_cloud_cannot_be_read():
    Story(
        policy(node_selector_strategy="empty"),
        pool(2, 1),
        work("first", **LONG),
        work("second", at="12s", **LONG),
        fault("latency", on="drain", delay="25s", lasts="15s"),
        fault("refuse", on="cloud", at="12s"),
        expect(drains=1, killed=0, logged="has landed on it"),
        duration="20m",
    )


def test_a_dry_run_writes_nothing(calls):
    story = Story(policy(**{"dry-run": "true"}), pool(3, {"0s": 1, "5m": 5}))
    assert {(e.scaling.count, e.scaling.dry_run) for e in story.timeline if e.scaling} == {
        (1, True),
        (5, True),
    }
    assert {call.kind for call in calls} == {
        "list",
        "search",
        "describe",
        "nodes",
        "query",
        "pauses",
    }
    assert {call.request.method for call in calls if call.kind == "pauses"} == {"GET"}


def test_a_mistyped_pool_terminates_nothing():
    Story(
        policy(node_class="typo"),
        pool(3, 1, node_class="w"),
        expect(desired=3, logged="do not match node_class=typo"),
        duration="30m",
    )


def test_an_instance_is_not_withdrawn_while_it_could_be_a_node_without_an_id():
    Story(
        policy(),
        pool(2, 1, on_premises="true"),
        expect(desired=2, logged="have no instance ID"),
        duration="30m",
    )


def test_a_scale_in_ends_with_no_workers_left():
    no_workers = "\nagent {\npolicy_eval { workers = { cluster = 0 } }\n}"
    Story(
        policy(),
        pool(3, 2),
        work("job", count=3, **LONG),
        edit("1m", no_workers),
        expect("11m", desired=2),
    )


# Every call takes time, so that there is a moment within each and one after each.
SLOW = fault("latency", delay="0.2s")
STEPWISE = (
    policy(node_purge="true", node_selector_strategy="empty_ignore_system,least_busy"),
    pool(3, 1, startup="10s"),
    work("monitor", type="system"),
    work("job", count=2, memory=3000, type="batch", lasts="20s"),
    SLOW,
)


@pytest.mark.slow
@pytest.mark.parametrize("what", ["crash", "reload", "restart"])
def test_an_interruption_at_every_step_strands_nothing_and_terminates_nothing_twice(what, calls):
    Story(*STEPWISE, duration="100s")
    writes = [call for call in calls if call.kind in ("drain", "terminate")]
    assert [call.request.path.rpartition("/")[2] for call in writes] == [
        *("drain", "drain", "terminate", "terminate", "purge", "purge")
    ]
    # While the agent only waits, one pass is like the next.
    near = [c.started for c in calls if any(-2.5 < c.started - w.started < 0.7 for w in writes)]
    moments = sorted({round(start + offset, 2) for start in near for offset in (0.1, 0.21)})
    assert len(moments) > 80
    for moment in moments:
        calls.clear()
        story = Story(
            *STEPWISE,
            event(what, f"{moment}s"),
            expect(terminations=2, killed=0),
            expect("190s", desired=1, running=1, ineligible=0),
            duration="200s",
        )
        sent = [call.request.json()["instance"] for call in calls if call.kind == "terminate"]
        assert len(sent) == len(set(sent)) == 2, moment
        assert len(story.world.cluster.fleet.nodes) == 1, moment


def meddle(monkeypatch, when, do):
    """Someone acts on the newest node, once, as the agent reads the allocations."""
    serve, done = World._serve, []

    def served(world, call, request, spoilers):
        node = world.pools["w"].nodes[-1]
        if not done and request.path == "/v1/allocations" and when(node):
            done.append(
                world.cluster.apply(
                    NodeChange(at=0, pool="w", do=do, node=3, deadline=3600, by="x")
                )
            )
        return serve(world, call, request, spoilers)

    monkeypatch.setattr(World, "_serve", served)
    return done


def test_a_node_that_someone_drains_after_it_was_chosen_is_left_to_them(monkeypatch):
    done = meddle(monkeypatch, lambda node: True, "drain")
    story = Story(policy(**NEWEST), pool(3, 2), expect(drains=0))
    assert (len(done), story.world.pools["w"].nodes[-1].last_drain.meta) == (1, {"drained_by": "x"})


def test_a_node_that_someone_enables_just_before_its_termination_is_spared(monkeypatch):
    looks = itertools.count()
    done = meddle(monkeypatch, lambda node: node.last_drain and next(looks) == 1, "enable")
    Story(policy(**NEWEST, cooldown="1h"), pool(3, 2), expect(drains=1, terminations=0))
    assert done


def test_an_ineligible_node_that_was_put_back_can_be_chosen_again():
    Story(
        policy(**NEWEST, node_filter_ignore_ineligible="true"),
        pool(3, 2),
        event("node", "0s", do="disable", node=3),
        fault("error", on="terminate", status=403, lasts="1m"),
        expect("10m", desired=2, ineligible=0),
    )
