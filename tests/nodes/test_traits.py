"""The shared scale-in on clouds that ration their reads, resize to remove, or need no pool."""

import pytest
import trio
from attrs import evolve

from autoscaler.clouds.node_group import Capabilities, NodeGroup
from autoscaler.config.node_groups import NodeFilter
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sdk import PluginError
from autoscaler.sim.scenario import model
from tests.sim.pools import Story, edit, expect, policy, pool, work
from tests.sim.test_checkers import wrap

LONG_DRAIN = (pool(2, 1), work("job", count=2, memory=3000, type="batch", lasts="10m"))


@pytest.fixture
def reads(monkeypatch):
    """Rations the simulated cloud, and has the times at which it was read."""
    reads = []

    async def describe(original, group, **options):
        reads.append(trio.current_time())
        return await original(group, **options)

    monkeypatch.setattr(NodeGroup, "capabilities", Capabilities(look_every=15.0))
    wrap(monkeypatch, NodeGroup, "describe", describe)
    return reads


def throttled(reads):
    """By a bucket of 36 that gains 12 as each minute ends."""
    left, minute, refused = 36, 0, []
    for time in reads:
        left, minute = min(left + 12 * (time // 60 - minute), 36), time // 60
        if left:
            left -= 1
        else:
            refused.append(time)
    return refused


def test_a_long_drain_stays_within_a_ration_of_12_reads_a_minute(reads):
    story = Story(policy(), *LONG_DRAIN)

    (drained,), (ended,) = story.steps("drain.began"), story.steps("drain.terminated")
    assert ended.time - drained.time > 480
    assert 30 < sum(180 <= time < 480 for time in reads) <= 5 * 12


@pytest.mark.parametrize("staggered", [False, True])
def test_a_large_scale_in_stays_within_the_ration_and_ends(reads, staggered):
    jobs = [
        work(f"j{n}", count=1, memory=3000, type="batch", lasts=f"{60 + n * 15}s")
        for n in range(31 * staggered)
    ]
    large = policy(high=50, node_drain_max_parallel=50, node_purge="true")
    story = Story(large, pool(31, 1), *jobs, duration="20m")
    assert (throttled(reads), len(story.left())) == ([], 1)
    assert len(story.steps("drain.purged")) == 30


def test_withdrawing_many_instances_stays_within_the_ration(reads):
    large = policy(high=50, launch_timeout="5m")
    story = Story(large, pool(1, {"0s": 46, "2m": 1}, never_join=45), duration="20m")
    assert (throttled(reads), len(story.steps("drain.written_off"))) == ([], 45)


def test_a_scale_in_ends_even_if_the_status_takes_the_whole_ration(reads):
    eager = policy(interval="2s")
    assert len(Story(eager, pool(4, {"0s": 4, "3m": 1}), duration="10m").left()) == 1


@pytest.mark.parametrize(
    ("resizes_to_remove", "ending", "held"),
    [(True, "lost", True), (True, "hung", True), (True, "well", False), (False, "lost", False)],
)
@pytest.mark.parametrize("then", ["resize", "remove"])
def test_a_size_that_a_removal_may_have_sent_holds_the_next(
    monkeypatch, resizes_to_remove, ending, held, then
):
    ended, sent = [], []

    async def remove(original, group, key):
        if ended:
            sent.append(("remove", trio.current_time()))
            return await original(group, key)
        try:
            await original(group, key)
            if ending == "lost":
                raise PluginError("the connection was cut")
            await trio.sleep(3600 if ending == "hung" else 0)
        finally:
            ended.append(trio.current_time())

    async def resize(original, group, size):
        sent.append(("resize", trio.current_time()))
        await original(group, size)

    monkeypatch.setattr(
        NodeGroup, "capabilities", Capabilities(resizes_to_remove=resizes_to_remove)
    )
    wrap(monkeypatch, NodeGroup, "remove", remove)
    wrap(monkeypatch, NodeGroup, "resize", resize)
    wanted = {"0s": 2, "30s": 5} if then == "resize" else 1
    Story(policy(cooldown="1s"), pool(3, wanted), duration="5m")

    ((call, time),) = sent
    assert (call, time - ended[0] >= 60) == (then, held)


def test_a_policy_that_drops_its_pool_leaves_no_drain_behind(monkeypatch):
    aws = evolve(BUILT_IN.clouds["aws-asg"], grows_without_a_filter=True)
    monkeypatch.setitem(BUILT_IN.targets, "aws-asg", aws)
    # The simulator's checkers read a pool from every policy.
    monkeypatch.setattr(NodeFilter, "parse", lambda config: NodeFilter(node_class="w"))
    monkeypatch.setattr(model, "has_a_node_filter", lambda config: True)
    grow_only = policy(low=2).replace('node_class = "w"', "")
    story = Story(policy(), *LONG_DRAIN, edit("2m", grow_only), expect("5m", desired=2, running=2))
    assert story.nodes("drain.put_back") == story.nodes("drain.began") != []
    assert all("no longer scales its group" in e.reason for e in story.steps("drain.put_back"))
