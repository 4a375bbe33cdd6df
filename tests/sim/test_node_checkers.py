"""The invariants about nodes hold for the agent that ships, and fail once a bug is planted."""

import math

import pytest
from attrs import evolve

from autoscaler.clouds.node_group import NodeGroup
from autoscaler.nodes import drain_marks, drain_reconciler, drain_steps, orphaned_drains, resizing
from autoscaler.nodes.membership import Membership
from autoscaler.sdk import PluginError
from autoscaler.sim.fuzz import pools, services
from autoscaler.sim.run import simulate
from tests.sim.pools import edit, event, fault, policy, pool, work
from tests.sim.scenarios import read, run
from tests.sim.test_checkers import wrap

BUSY = work("job", count=3, memory=3000, type="batch", lasts="5m")
SHRINKS = 'duration = "15m"' + policy() + pool(3, 2)


def the_drain_is_not_waited_for(patch):
    patch.setattr(drain_marks, "patience_ends", lambda *_: -1e-9 + 1704067200)
    patch.setattr(drain_marks, "nomad_forces", lambda node: True)
    patch.setattr(drain_steps, "_sparing_batch", lambda *_: None)


def a_smaller_size_does_the_shrinking(patch):
    async def begin(pool, survey, action):
        await pool.group.resize(action.count)

    patch.setattr("autoscaler.nodes.scale_in.begin", begin)


def a_termination_is_repeated(patch):
    async def twice(remove, *args):
        try:
            await remove(*args)
        except PluginError:
            await remove(*args)

    wrap(patch, NodeGroup, "remove", twice)


def meta_alone_makes_a_drain_ours(patch):
    patch.setattr(drain_marks, "standing_mark", drain_marks.listed_mark)


def intent_is_kept_in_memory(patch):
    wrap(
        patch,
        drain_steps,
        "plan",
        lambda plan, *args: {k: v for k, v in plan(*args).items() if k in started},
    )
    started = set()
    wrap(
        patch,
        drain_reconciler.NodeClient,
        "drain",
        lambda drain, *args: started.add(args[1]) or drain(*args),
    )
    wrap(
        patch, orphaned_drains.OrphanedDrains, "run", lambda run, self: started.clear() or run(self)
    )


def nothing_undoes_a_removed_policy(patch):
    patch.setattr(orphaned_drains.OrphanedDrains, "_orphan", lambda *_: None)


def any_ineligible_node_may_go(patch):
    patch.setattr(drain_marks, "is_cordoned", lambda node: not node.eligible)


def every_instance_counts_as_usable(patch):
    patch.setattr(Membership, "running", property(lambda c: len(c.usable) + len(c.unusable)))


def the_count_is_not_checked_again(patch):
    def plan(original, membership, *args):
        draining_nodes = [
            evolve(each, mark=evolve(each.mark, aim=0)) for each in membership.draining
        ]
        return original(evolve(membership, draining=draining_nodes), *args)

    wrap(patch, drain_steps, "plan", plan)


def leaving_nodes_may_exceed_max(patch):
    wrap(
        patch, resizing, "grow", lambda grow, p, s, action: grow(p, s, evolve(action, max=math.inf))
    )


GHOST = work("monitor", type="system", ghosts=1)
PLANTED = [
    (the_drain_is_not_waited_for, SHRINKS + BUSY, "drained-first", "without a drain"),
    (the_drain_is_not_waited_for, SHRINKS + GHOST, "drained-first", "with work still on it"),
    (a_smaller_size_does_the_shrinking, SHRINKS, "drained-first", "without a drain"),
    (
        a_termination_is_repeated,
        SHRINKS + fault("lost-reply", on="terminate"),
        "drained-first",
        "twice",
    ),
    (
        meta_alone_makes_a_drain_ours,
        SHRINKS.replace('"1m"', '"1h"', 1).replace("15m", "20m")
        + GHOST
        + event("node", "1m", do="enable")
        + event("node", "2m", do="disable", node=3),
        "drained-first",
        "without a drain",
    ),
    (
        intent_is_kept_in_memory,
        SHRINKS + BUSY + event("crash", "1m"),
        "no-strays",
        "is left drained",
    ),
    (
        nothing_undoes_a_removed_policy,
        SHRINKS + BUSY + edit("1m", policy(enabled="false")),
        "no-strays",
        "is left drained",
    ),
    (
        any_ineligible_node_may_go,
        'duration = "15m"'
        + policy(node_filter_ignore_ineligible="true", node_selector_strategy="oldest_create_index")
        + pool(3, 2)
        + event("node", "0s", do="drain"),
        "no-strays",
        "which is not its",
    ),
    (
        every_instance_counts_as_usable,
        SHRINKS + event("node", "0s", do="drain"),
        "enough-nodes",
        "1 usable nodes, not 2",
    ),
    (
        the_count_is_not_checked_again,
        SHRINKS + BUSY + event("node", "1m", do="disable", node=1),
        "enough-nodes",
        "1 usable nodes, not 2",
    ),
    (
        leaving_nodes_may_exceed_max,
        'duration = "9m"'
        + policy(high=3, settle_timeout="1m")
        + pool(3, {"0s": 2, "2m": 3})
        + GHOST,
        "bounds",
        "no policy allows 4",
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "text", "invariant", "message"), PLANTED, ids=[row[0].__name__ for row in PLANTED]
)
def test_a_planted_bug_is_caught(monkeypatch, plant, text, invariant, message):
    assert run(text)[0].violations == []
    plant(monkeypatch)
    assert [each.invariant for each in run(text)[0].violations if message in each.text][:1] == [
        invariant
    ]


def passes(seed):
    return simulate(services.fuzzed(seed, pools.scenario_text), seed).passed


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1, 61, 20))
def test_a_fixed_batch_of_fuzz_seeds_is_clean(first):
    assert [seed for seed in range(first, first + 20) if not passes(seed)] == []


def test_a_selector_of_empty_nodes_may_leave_a_node_for_each_allocation():
    assert passes(902744)


@pytest.mark.parametrize(
    ("plant", "seed"),
    [
        (the_drain_is_not_waited_for, 2),
        (intent_is_kept_in_memory, 12),
        (every_instance_counts_as_usable, 51),
    ],
)
def test_a_seed_of_that_batch_finds_a_planted_bug(monkeypatch, plant, seed):
    plant(monkeypatch)
    assert not passes(seed)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (pool(1, name="w2", cpus=1), 'did you mean "cpu"?'),
        (pool(1), "has the same name"),
        (pool(9999, name="w2"), "must be at most 5000"),
        (work("a") + work("a"), "another job has the same name"),
        (work("a", type="sytem"), 'did you mean "system"?'),
        (event("node", "1m", do="reboot"), 'do must be "drain" or'),
        (event("cloud", "1m"), "it changes nothing"),
        (event("scale", "1m", count=1), "there is no service"),
        (fault("hang", pool="x"), 'pool must be "w"'),
    ],
)
def test_a_bad_scenario_is_refused(more, message):
    scenario, (problem,) = read(SHRINKS + more)
    assert (scenario, message in problem) == (None, True)


def test_a_jobspecs_service_runs_on_the_pools_that_it_may():
    job = """
job "web" {
  constraint {
    attribute = "${node.class}"
    value     = "w"
  }
  group "app" {
    count = 3
    constraint { distinct_hosts = true }
  }
}
service "web" {
  capacity = 1
  load { base = 3 }
}
expect "two fit" {
  service = "web"
  running = 2
}"""
    assert run('duration = "1m"' + pool(2, node_class="w") + pool(2, name="other") + job)[0].passed
