"""What an operator is told of a group's drains and launches."""

from types import SimpleNamespace

import pytest
import trio
from attrs import evolve

from autoscaler.nodes import drain_summary, grow_only
from autoscaler.nodes.drain_marks import Mark
from autoscaler.nodes.drain_steps import DrainProgress
from autoscaler.nodes.membership import DrainingNode, OverdueCapacity, status_of
from autoscaler.nodes.summaries import GroupSummary
from autoscaler.nomad.api import structure
from autoscaler.nomad.node_api import DrainStrategy
from autoscaler.sdk import Group, Instance, Stage
from autoscaler.sim.pool import LivePool
from tests.ha.test_failover import agents
from tests.nodes.clusters import a_job, on
from tests.nodes.test_marks import SETTINGS, VERSION_1, a_node, membership
from tests.sim.pools import Story, edit, event, fault, policy, pool, work

NEWEST = {"node_selector_strategy": "newest_create_index"}
SLOW = work("slow", count=3, memory=1000, distinct_hosts="true", shutdown="10m")
BATCH = work("train", type="batch", count=6, memory=1900, lasts="10m")
FAILED = "a step of a scale-in failed"
MARK = Mark.from_meta(VERSION_1)


def drains_of(world):
    states = world.status.board.store.states.values()
    return [drain for state in states for drain in state.of(GroupSummary).drains]


def watched(*parts, act=lambda time, world: None, **keys):
    """The story, and the drains that were shown at each sweep."""
    shown = {}

    def meddle(time, world):
        act(time, world)
        shown[time] = drains_of(world)

    return Story(*parts, meddle=meddle, **keys), shown


def conditions(story, name):
    return [each for each in story.events if getattr(each, "message", "") == name]


def test_the_deadline_is_when_the_drain_is_forced_and_leaves_out_the_grace():
    keys = {"node_drain_deadline": "30s", "node_drain_check_fit": "false"}
    story, shown = watched(policy(**keys), pool(3, 2), SLOW, duration="3m")
    (began,), (forced,) = story.steps("drain.began"), story.steps("drain.forced")
    drains = [each for found in shown.values() for each in found]
    deadlines = [e.deadline - story.world.scenario.start for e in drains if e.deadline]

    assert len(deadlines) >= 5
    assert began.time + 30 - 1 <= min(deadlines) <= max(deadlines) <= forced.time + 0.001
    assert any("the agent stops waiting at" in e.waiting_for for e in drains if not e.deadline)


def test_a_deadline_that_an_operator_sets_is_shown_though_batch_work_is_left():
    node = a_node("n", meta=VERSION_1)
    strategy = {"Deadline": 30 * 10**9, "ForceDeadline": "1970-01-01T00:00:30Z"}
    node = evolve(node, drain=True, drain_strategy=structure(strategy, DrainStrategy, "drain"))
    draining = DrainingNode(node, MARK, Instance(id="i-1"))
    assert drain_summary.of_node(draining, DrainProgress(is_spared=True)).deadline == 30


@pytest.mark.parametrize(
    ("job", "reason", "waiting_for", "has_deadline"),
    [
        (SLOW, "", 'job "slow" ', True),
        (
            BATCH,
            ", though it had batch work",
            'batch job "train" is still running (2 allocations)',
            False,
        ),
    ],
)
def test_a_drain_is_explained_from_the_moment_it_begins(job, reason, waiting_for, has_deadline):
    at_once = []

    def act(time, world):
        if time == 5:
            for moment in range(600):
                world.timers.at(
                    6 + moment / 10, lambda: at_once.append((trio.current_time(), drains_of(world)))
                )

    keys = NEWEST | {"node_drain_check_fit": "false"}
    story, _ = watched(policy(**keys), pool(3, {"0s": 3, "20s": 2}), job, act=act, duration="70s")
    (began,) = story.steps("drain.began")
    later = [drains for time, drains in at_once if time > began.time]

    assert len(later) > 100
    for (drain,) in later:
        assert (drain.node, drain.deadline is not None) == ("w-3", has_deadline)
        assert drain.reason == f"it was among the newest that could go{reason}"
        assert drain.waiting_for.startswith(waiting_for)


def test_a_restart_loses_neither_the_reason_nor_the_work():
    _, shown = watched(policy(**NEWEST), pool(3, 2), BATCH, event("crash", "1m"), duration="3m")
    assert len(shown[55]) == 1
    assert shown[180] == shown[55]


def test_a_dry_run_names_the_work_on_another_agents_drain(monkeypatch):
    as_meta = Mark.as_meta
    monkeypatch.setattr(Mark, "as_meta", lambda self: as_meta(evolve(self, agent="another")))
    dry_run = edit("40s", policy(**NEWEST, **{"dry-run": "true"}))
    parts = policy(**NEWEST), pool(3, 2), BATCH, event("crash", "1m", down="5s"), dry_run
    _, shown = watched(*parts, duration="90s")
    assert len(shown[35]) == 1
    assert shown[90] == shown[35]


def test_the_work_that_is_waited_for_is_kept_current():
    short = work("short", type="batch", count=3, memory=100, distinct_hosts="true", lasts="1m")
    _, shown = watched(policy(**NEWEST), pool(3, 2), BATCH, short, duration="12m")
    assert '"short"' in shown[30][0].waiting_for
    assert shown[120][0].waiting_for == 'batch job "train" is still running (2 allocations)'
    assert shown[720] == []


@pytest.mark.parametrize(
    ("only_if", "reason"),
    [
        ("empty", "it was empty"),
        ("", "it was chosen in a scale-in to 0, and its mark does not say why"),
    ],
)
def test_a_mark_without_a_reason_says_what_it_can(only_if, reason):
    draining = DrainingNode(a_node("n", meta=VERSION_1), evolve(MARK, only_if=only_if), None)
    assert drain_summary.of_node(draining, DrainProgress()).reason == reason


def test_the_reason_only_adds_a_key_to_format_1():
    assert evolve(MARK, reason="why").as_meta() == VERSION_1 | {"autoscaler.reason": "why"}


def test_the_list_of_work_is_bounded_and_begins_with_batch_work():
    jobs = [a_job("s" * 1000 + str(number)) for number in range(50)]
    placed = [on("n", job)[1] for job in (*jobs, a_job("b", Type="batch"))]
    told = drain_summary.work_left(placed, MARK)
    assert told.startswith('batch job "b" is still running (1 allocation); job "sss')
    assert (told.endswith("; and 48 more allocations"), len(told) < 400) == (True, True)


@pytest.mark.parametrize("kind", ["hang", "refuse", "error"])
def test_a_leader_with_an_idle_group_that_is_cut_off_reports_no_failed_step(kind):
    # The lock goes last, so that a pass finds the nodes unreadable while the lease still holds.
    cut_off = fault(kind, on="nodes", at="5m", lasts="7m") + fault(
        kind, on="lock", at="7m", lasts="5m"
    )
    story = Story(agents(1), policy(), pool(3, 2), cut_off)
    assert story.nodes("drain.terminated") == ["w-3"]
    assert story.said("lost the lease")
    assert not story.said(FAILED)


def test_a_step_that_the_end_of_the_lease_cuts_short_is_no_failure():
    story = Story(
        agents(1),
        policy(),
        pool(3, {"0s": 3, "2m": 2}),
        fault("refuse", on="lock", at="90s", lasts="2m"),
        fault("latency", on="terminate", delay="19s", lasts="3m"),
    )
    assert story.said("left to the next leader")
    assert not story.said(FAILED)
    assert story.left() == ["w-1", "w-2"]


def test_a_failed_step_is_over_once_no_drain_is_left():
    story = Story(policy(), pool(3, 2), fault("lost-reply", on="terminate"), duration="10m")
    told = [type(each).__name__ for each in conditions(story, FAILED)]
    assert told == ["DrainFailed", "ConditionCleared"]


def notes(*parts):
    story = Story(
        *parts,
        duration="3m",
        look=lambda status: [status.board.detail(e) for e in status.board.listed()],
    )
    return repr(story.seen)


def test_the_status_gives_the_error_of_a_launch_long_before_its_timeout():
    shown = notes(policy(), pool(2, 4, quota=3))
    assert "has yet to launch 1 of 4; a launch failed: the quota is used up" in shown


@pytest.mark.parametrize(
    ("instance", "waiting_for"),
    [
        (
            Instance(id="i-2", stage=Stage.ARRIVING, launched=False),
            "instance i-2 has not joined Nomad; a launch failed: sold out",
        ),
        (Instance(id="i-1"), ""),
    ],
)
def test_a_launch_error_is_told_only_while_capacity_is_missing(instance, waiting_for):
    found = membership([a_node("n")], instance, launch_error="sold out")
    assert status_of(found, OverdueCapacity(), SETTINGS).waiting_for == waiting_for


async def test_a_group_that_only_grows_gives_the_error_of_a_launch():
    async def describe(*, before_write):
        return Group(size=1, instances=(), launch_error="sold out")

    status = await grow_only.status(SimpleNamespace(describe=describe))
    assert status.waiting_for == "a launch failed: sold out"


@pytest.mark.parametrize(("wanted", "is_told"), [(4, True), (3, False)])
def test_the_error_of_a_cloud_that_gives_up_is_told_while_more_is_wanted(
    monkeypatch, wanted, is_told
):
    describe = LivePool.describe

    def giving_up(self):
        group = describe(self)
        return evolve(group, size=len(group.instances), launch_error="sold out")

    monkeypatch.setattr(LivePool, "describe", giving_up)
    assert ("sold out" in notes(policy(cooldown="1h"), pool(3, wanted, quota=3))) == is_told
