"""An answer that sets new instances aside may grow a target, holds a shrink, and is no failure."""

import pytest

from autoscaler.decide import votes
from autoscaler.decide.behavior import Fallback, ToZero
from autoscaler.decide.decision import Hold, decide
from autoscaler.decide.history import History
from autoscaler.decide.policy import OnError
from autoscaler.decide.strategies import TargetValue
from autoscaler.sdk import Direction, PluginError, Point, Proposal, Series, Status, StrategyInput
from tests.support.builders import a_check, a_policy

FOUR = Status(desired=4, running=4)
WARMING = Series(points=(Point(0, 0),), missing="two are new", warming=True)


def ballot(count, series=None, **check):
    proposal = Proposal(direction=Direction.between(4, count), count=count, reason="because")
    return votes.cast(a_policy(), a_check(**check), FOUR, proposal, series)


def decided(*ballots, now=0.0, stabilization=None, **policy):
    policy = a_policy(checks=tuple(each.check for each in ballots), **policy)
    return decide(policy, FOUR, ballots, History(), now, None, stabilization)


@pytest.mark.parametrize("on_error", OnError)
def test_it_may_grow_and_not_shrink_whatever_is_done_about_errors(on_error):
    assert decided(ballot(6, WARMING, on_error=on_error)).action.count == 6
    held = decided(ballot(2, WARMING, on_error=on_error))
    assert held.hold is Hold.WARMING_UP
    assert held.reason == 'check "load" allows no shrink: two are new'


@pytest.mark.parametrize("on_error", OnError)
def test_it_holds_another_checks_shrink_even_in_its_group_and_not_its_growth(on_error):
    warming = ballot(4, WARMING, group="a", on_error=on_error)
    assert decided(ballot(2, name="other", group="a"), warming).hold is Hold.WARMING_UP
    assert decided(ballot(6, name="other", group="a"), warming).action.count == 6


def test_it_sets_off_no_fallback():
    fallback = Fallback(after_failures=1, count=9, on_no_data=True)
    assert decided(ballot(2, WARMING, fallback=fallback)).hold is Hold.WARMING_UP


def test_it_is_not_idleness():
    quiet = ballot(4, Series(points=(Point(0, 0),)), name="other")
    warming, stabilization = ballot(1, WARMING, on_error=OnError.IGNORE), None
    for now in range(0, 100, 10):
        decision = decided(
            quiet,
            warming,
            now=now,
            stabilization=stabilization,
            min=0,
            to_zero=ToZero(idle_period=30),
        )
        assert decision.hold is Hold.WARMING_UP
        stabilization = decision.stabilization


@pytest.mark.parametrize(("metric", "wanted"), [(100, 4), (140, 4), (210, 6)])
def test_a_target_value_multiplies_only_the_warm(metric, wanted):
    counts = {"desired": 4, "running": 4, "warm_share": 0.5}
    given = StrategyInput(config={}, points=(Point(0, metric),), **counts)
    assert TargetValue.parse({"target": "70"}).propose(given).count == wanted


@pytest.mark.parametrize("share", [-0.1, 2, float("nan"), "half"])
def test_a_share_is_from_zero_to_one(share):
    with pytest.raises(PluginError, match="warm_share"):
        Series(points=(), warm_share=share)
