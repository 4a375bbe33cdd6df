"""Disruption budgets under the agent that ships, and their checker against planted bugs."""

import math

import pytest

from autoscaler.nodes import budget
from autoscaler.nodes.cluster_cache import ClusterCache
from tests.sim.pools import Story, event, expect, fault, policy, pool, work
from tests.sim.scenarios import block

# A simulation begins at midnight, so this is from its second minute to its sixth.
WINDOW = block("schedule", start="1 0 * * *", duration="5m")
SLOW = work("web", count=2, distinct_hosts=True, shutdown="3m")


def budgets(*limits, more=""):
    """Each is a value of `nodes`, or that and a schedule."""
    pairs = (each if isinstance(each, tuple) else (each, "") for each in limits)
    blocks = "".join(f'disruption_budget {{\nnodes = "{n}"\n{when}\n}}\n' for n, when in pairs)
    return f"\nagent {{\n{blocks}{more}\n}}\n"


def group(name, count, wanted, **keys):
    return policy(name, node_class=name, cooldown="1h", **keys) + pool(count, wanted, name=name)


def watched(*parts, **keys):
    """A run, with the most nodes that were ever out of service at once."""
    counts = []

    def count(time, world):
        nodes = world.cluster.fleet.nodes.values()
        counts.append(sum(node.status == "ready" and not node.eligible for node in nodes))

    return Story(*parts, meddle=count, **{"duration": "6m"} | keys), max(counts)


def status_of(status):
    return status.board.detail(next(iter(status.board.listed())))


def put_back(story):
    return [each.reason for each in story.steps("drain.put_back")]


@pytest.mark.parametrize(
    ("limits", "most"), [((), 6), ((1,), 1), (("25%",), 2), (("26%",), 3), ((5, "13%", 4), 2)]
)
def test_the_tightest_budget_paces_all_groups_and_a_scale_in_goes_on_with_no_cooldown(limits, most):
    story, seen = watched(budgets(*limits), group("a", 4, 1), group("b", 4, 1))
    assert (seen, len(story.left("a")), len(story.left("b"))) == (most, 1, 1)


def test_a_freeze_holds_scale_in_for_its_window_and_never_growth():
    shrinks, grows = group("a", 3, {"0s": 3, "2m": 1}), group("b", 1, {"0s": 1, "2m": 3})
    ends = expect("150s", "b", desired=3), expect("7m", "a", desired=1)
    story = Story(budgets((0, WINDOW)), shrinks, grows, *ends, duration="8m")
    assert 360 <= story.steps("drain.began")[0].time <= 370


def test_a_freeze_puts_back_what_is_draining_and_says_when_it_ends():
    parts = budgets((0, WINDOW)), group("w", 3, 2, node_selector_strategy="oldest_create_index")
    story = Story(*parts, SLOW, expect("70s", desired=3, running=3), duration="3m")
    why = 'the disruption budget of 0 (from "1 0 * * *" for 5m, UTC) freezes scale-in until'
    assert put_back(story) == [f"{why} its window closes"]


def test_a_freeze_lets_an_instance_that_never_joined_be_cleared_away():
    parts = policy(launch_timeout="2m"), pool(1, 2, never_join=1), expect("7m", running=2)
    assert Story(budgets(0), *parts, duration="8m").left() == ["w-1", "w-3"]


def test_a_reload_lifts_a_freeze():
    lifted = f'\nevent "reload" {{\nat = "2m"{budgets(1)}}}'
    story = Story(budgets(0), group("w", 2, 1), lifted, duration="3m")
    assert [120 <= each.time <= 130 for each in story.steps("drain.began")] == [True]


def test_an_endless_drain_in_another_group_keeps_its_place_and_is_named_in_a_warning():
    other = pool(1, name="other", node_class="other") + work(
        "etl", type="batch", node_class="other"
    )
    drain = event("node", "5s", pool="other", do="drain", deadline="0s")
    parts = budgets(1), group("w", 2, {"0s": 2, "1m": 1}, interval="2m"), other, drain
    story = Story(*parts, expect(desired=2), duration="65m", look=status_of)
    assert "in someone else's drain since" in story.seen.reason
    assert "when a drain ends or is cancelled, or with a higher budget" in story.seen.reason
    assert story.seen.severity == "warning"
    assert story.said("scaling is blocked")[0].time > 3600


def test_a_drained_node_keeps_its_place_for_as_long_as_its_cloud_is_down():
    keys = {"node_drain_deadline": "1m", "node_selector_strategy": "oldest_create_index"}
    stuck = group("a", 2, 1, interval="1m", **keys), work("web", shutdown="90s", node_class="a")
    waiting = group("b", 2, {"0s": 2, "2m": 1}, interval="1m")
    down = fault("error", on="cloud", pool="a", at="70s", lasts="15m")
    story, seen = watched(budgets(1), *stuck, waiting, down, duration="19m")
    assert (seen, len(story.left("a")), len(story.left("b"))) == (1, 1, 1)


def two_shards():
    """Each group's load falls at the same moment, and their policies run on different agents."""
    locking = "high_availability {\nenabled = true\nshards = 2\n}"
    groups = (group(name, 2, {"0s": 2, "30s": 1}, interval="2s") for name in "ad")
    slow = fault("latency", on="drain", at="25s", lasts="10s", delay="3s")
    return "\nagents = 2", budgets(1, more=locking), *groups, slow


def test_of_two_shards_that_take_the_last_place_one_backs_out_and_goes_later():
    story = Story(*two_shards(), duration="100s")
    assert put_back(story) == [
        "the disruption budget of 1 allows 1 node at a time, and other drains began first"
    ]
    assert (len(story.left("a")), len(story.left("d"))) == (1, 1)


def test_the_checker_catches_a_budget_that_is_ignored(monkeypatch):
    monkeypatch.setattr(budget, "allowance", lambda *_: budget.Allowance(math.inf, ""))
    with pytest.raises(AssertionError, match="makes 2 where 1 may leave"):
        Story(budgets(1), group("w", 3, 1), duration="1m")


def test_two_groups_that_shrink_at_one_moment_do_not_both_take_the_last_place(monkeypatch):
    parts = [group(name, 2, 1, interval="2s") for name in "ab"]
    parts += [budgets(1), fault("latency", on="drain", delay="3s")]
    assert len(Story(*parts, duration="15s").steps("drain.began")) == 1
    monkeypatch.setattr(ClusterCache, "claim", lambda *_: None)
    with pytest.raises(AssertionError, match="makes 2 where 1 may leave"):
        Story(*parts, duration="15s")


def test_the_checker_catches_a_drain_that_outlives_its_place(monkeypatch):
    monkeypatch.setattr(budget, "excess", lambda *_: {})
    batch = work("etl", type="batch", count=3, distinct_hosts=True)
    with pytest.raises(AssertionError, match="is left drained where 1 may leave"):
        Story(budgets((1, WINDOW)), group("w", 3, 1, node_drain_max_parallel=2), batch)
