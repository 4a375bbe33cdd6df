"""Faults that strike the same call all apply, whatever their order in the file."""

import itertools

import pytest
import trio

from autoscaler.sim.scenario.timed_blocks import FAULTS
from tests.sim import pools
from tests.sim.scenarios import actions, block, run, web
from tests.support.calls import watch_calls


def fault(kind, **keys):
    return block(f'fault "{kind}"', **keys)


@pytest.fixture
def first_call(monkeypatch):
    """Runs a scenario. Gives how long the first call of a kind lasted, its status, and whether it
    brought data; then the timeline."""
    calls = []

    def note(call):
        calls.append((call, round(trio.current_time() - call.started, 3)))

    def first(kind, faults):
        calls.clear()
        outcome, timeline = run(web("40s") + "".join(faults))
        assert outcome.violations == []
        call, lasted = next(each for each in calls if each[0].kind == kind)
        return (lasted, call.status, call.has_data and call.status == 200), timeline

    watch_calls(monkeypatch, "ended", note)
    return first


@pytest.mark.parametrize(
    ("others", "ending"),
    [
        ([], (1, 200, True)),
        ([("hang", {})], (7.5, None, False)),
        ([("stall", {})], (7.5, None, False)),
        ([("latency", {"delay": "2s"})], (3, 200, True)),
        ([("refuse", {})], (1, None, False)),
        ([("cut", {})], (1, None, False)),
        ([("error", {"status": 429})], (1, 429, False)),
        ([("nan", {})], (1, 200, False)),
        ([("empty", {})], (1, 200, False)),
        ([("error", {}), ("hang", {})], (7.5, None, False)),
        ([("error", {}), ("error", {"status": 504})], (1, 504, False)),
        ([("nan", {}), ("stall", {})], (7.5, None, False)),
        ([("refuse", {}), ("hang", {})], (1, None, False)),
    ],
    ids=lambda value: "+".join(kind for kind, _ in value) if isinstance(value, list) else "",
)
def test_a_latency_and_other_faults_all_apply_in_any_order(first_call, others, ending):
    faults = [fault(k, on="metrics", **keys) for k, keys in [("latency", {"delay": "1s"}), *others]]
    for order in itertools.permutations(faults):
        assert first_call("query", order)[0] == ending


@pytest.mark.parametrize(
    ("kind", "lasted", "lands"),
    [("lost-reply", 2, True), ("stall", 20, True), ("cut", 2, False), ("hang", 20, False)],
)
def test_a_slow_write_lands_only_if_no_fault_stops_it_on_its_way(first_call, kind, lasted, lands):
    faults = fault("latency", on="scale", delay="2s"), fault(kind, on="scale")
    for order in itertools.permutations(faults):
        ending, timeline = first_call("scale", order)
        assert (ending[:2], actions(timeline)) == ((lasted, None), [(2, 5)] * lands)


def test_a_plugin_that_hangs_does_not_get_as_far_as_raising(first_call):
    faults = fault("plugin-raises", on="strategy"), fault("plugin-hangs", on="strategy")
    for order in itertools.permutations(faults):
        assert first_call("strategy", order)[0][0] == 7.5


def test_a_hang_within_a_lasting_latency_holds_the_policy_until_it_ends():
    slow, hang = fault("latency", on="metrics", delay="1s"), fault("hang", on="metrics", lasts="1m")
    outcome, timeline = run(web("2m") + slow + hang)
    assert [60 < entry.time < 80 for entry in timeline if entry.scaling] == [True]
    assert outcome.passed


@pytest.mark.parametrize("on", [on for on in FAULTS["stall"][0] if on != "lock"])
def test_a_pool_is_scaled_in_once_a_stall_has_ended(on):
    stall = fault("stall", on=on, lasts="1m")
    pools.Story(pools.policy(), pools.pool(3, 1), stall, pools.expect("10m", desired=1))
