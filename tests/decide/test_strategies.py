import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.decide.settings import BadSetting
from autoscaler.decide.strategies import RULES
from autoscaler.decide.votes import cast
from autoscaler.sdk import Point, Status, StrategyInput
from tests.support.builders import a_check, a_policy


def propose(name, settings, count, values, running=None):
    config = dict(pair.split("=") for pair in settings.split())
    given = StrategyInput(
        config=config,
        points=tuple(Point(*each) for each in enumerate(values)),
        desired=count,
        running=count if running is None else running,
    )
    return RULES[name].parse(config).propose(given)


W = "within_bounds_trigger"


@pytest.mark.parametrize(
    ("name", "settings", "count", "values", "expected"),
    [
        ("target-value", "target=60", 4, [20, 93], "up 7"),
        ("target-value", "target=60", 9, [22], "down 4"),
        ("target-value", "target=60", 3, [47], "none 3"),
        ("target-value", "target=60", 200, [60.5], "none 200"),
        ("target-value", "target=60 threshold=0.25", 8, [75], "none 8"),
        ("target-value", "target=40", 0, [130], "up 4"),
        ("target-value", "target=40", 0, [0], "none 0"),
        ("target-value", "target=40", 6, [0], "down 0"),
        ("target-value", "target=0", 3, [7], "up 21"),
        ("target-value", "target=30 max_scale_up=3", 5, [120], "up 8"),
        ("target-value", "target=30 max_scale_down=2", 12, [3], "down 10"),
        ("target-value", "target=50", 25, [14], "down 7"),  # Floats alone give 8.
        ("threshold", "lower_bound=75 delta=3", 4, [75, 80, 91, 10, 77, 76], "up 7"),
        ("threshold", "lower_bound=75 delta=3", 4, [80] * 4, "none 4"),
        ("threshold", f"upper_bound=20 delta=-1 {W}=2", 4, [19, 20], "none 4"),
        ("threshold", f"upper_bound=20 delta=-7 {W}=1", 4, [5], "down 0"),
        ("threshold", f"lower_bound=1 percentage=10 {W}=1", 50, [2], "up 55"),  # And here 56.
        ("threshold", f"lower_bound=1 percentage=-15 {W}=1", 6, [2], "none 6"),
        ("threshold", f"lower_bound=1 percentage=80 {W}=1", 0, [2], "none 0"),
        ("threshold", f"lower_bound=1 upper_bound=9 value=11 {W}=0", 3, [99], "up 11"),
        ("pass-through", "", 3, [8.9], "up 8"),
        ("pass-through", "", 3, [3.6], "up 3"),
        ("pass-through", "", 3, [2.99], "down 2"),
        ("pass-through", "max_scale_down=4", 15, [2], "down 11"),
        ("fixed-value", "value=7", 10, [], "down 7"),
    ],
)
def test_worked_examples(name, settings, count, values, expected):
    proposal = propose(name, settings, count, values)
    assert f"{proposal.direction} {proposal.count}" == expected


@pytest.mark.parametrize(
    ("name", "settings", "values", "reason"),
    [
        ("target-value", "target=60", [93], "scaling up because factor is 1.550000"),
        (
            "threshold",
            f"upper_bound=5 delta=-1 {W}=1",
            [1],
            "scaling down because metric is within bounds",
        ),
        ("pass-through", "max_scale_down=1", [2.5], "scaling down because metric is 2"),
        ("fixed-value", "value=7", [], "scaling up because fixed value is 7"),
    ],
)
def test_reasons(name, settings, values, reason):
    assert propose(name, settings, 4, values).reason == reason


STEP = f"lower_bound=0 {W}=1"


@pytest.mark.parametrize(
    ("name", "settings", "desired", "running", "expected"),
    [
        ("target-value", "target=60 max_scale_down=1", 10, 2, "down 9"),
        ("target-value", "target=60 max_scale_down=0", 10, 2, "none 10"),
        ("target-value", "target=60", 10, 2, "down 1"),
        ("target-value", "target=3", 10, 4, "up 8"),
        ("target-value", "target=0.5 max_scale_up=1", 10, 2, "up 11"),
        ("target-value", "target=3 max_scale_up=1", 4, 6, "up 5"),
        ("target-value", "target=60 max_scale_down=1", 4, 6, "down 3"),
        ("threshold", f"{STEP} delta=-1", 10, 2, "down 9"),
        ("threshold", f"{STEP} delta=-1", 10, 0, "down 9"),
        ("threshold", f"{STEP} delta=-1", 4, 6, "down 3"),
        ("threshold", f"{STEP} percentage=-50", 10, 2, "down 5"),
        ("threshold", f"{STEP} percentage=-20", 10, 2, "down 8"),
        ("threshold", f"{STEP} percentage=-20", 4, 6, "none 4"),
        ("threshold", f"{STEP} delta=0", 10, 2, "none 10"),
        ("threshold", f"{STEP} delta=1", 10, 4, "up 5"),
        ("threshold", f"{STEP} percentage=50", 10, 4, "up 6"),
        ("threshold", f"{STEP} delta=1", 4, 6, "up 5"),
        ("pass-through", "max_scale_down=1", 10, 4, "down 9"),
    ],
)
def test_when_the_running_count_is_not_the_desired(name, settings, desired, running, expected):
    proposal = propose(name, settings, desired, [6], running=running)
    assert f"{proposal.direction} {proposal.count}" == expected


@given(st.integers(0, 30), st.integers(0, 30), st.integers(0, 5), st.integers(0, 500))
def test_no_step_goes_further_than_its_limit(desired, running, limit, metric):
    limits = f"max_scale_up={limit} max_scale_down={limit}"
    for name, settings in [
        ("target-value", f"target=50 {limits}"),
        ("pass-through", limits),
        ("threshold", f"{STEP} delta={limit}"),
        ("threshold", f"{STEP} delta={-limit}"),
    ]:
        proposal = propose(name, settings, desired, [metric], running=running)
        vote = cast(
            a_policy(min=0, max=99),
            a_check(),
            Status(desired=desired, running=running),
            proposal,
            None,
        )
        assert abs(vote.count - desired) <= limit


def test_a_metrics_own_float_error_moves_nothing():
    assert propose("pass-through", "", 3, [0.1 * 3 * 10 - 1e-15]).count == 3
    assert propose("target-value", "target=60", 100, [60.6]).count == 100


@given(st.integers(1, 5000), st.integers(0, 10**6), st.integers(1, 10**5))
def test_target_value_agrees_with_exact_arithmetic(count, metric, target):
    factor = Fraction(metric, target)
    exact = count if abs(factor - 1) <= Fraction(1, 100) else math.ceil(count * factor)
    assert propose("target-value", f"target={target / 100}", count, [metric / 100]).count == exact


@given(st.integers(0, 5000), st.integers(-2000, 5000))
def test_percentage_agrees_with_exact_arithmetic(count, tenths):
    exact = max(0, math.ceil(count * (1 + Fraction(tenths, 1000))))
    settings = f"lower_bound=0 percentage={tenths / 10} {W}=1"
    assert propose("threshold", settings, count, [1]).count == exact


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 100))
def test_no_metric_gives_a_negative_count_or_an_exception(metric, count):
    for name, settings in [("target-value", "target=1e-300"), ("pass-through", "")]:
        assert propose(name, settings, count, [metric]).count >= 0


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("target-value", "", "target is required"),
        ("target-value", "target=nan", "target must be a number"),
        ("target-value", "target=1 max_scale_up=-1", "at least 0"),
        ("threshold", "delta=1", "lower_bound or upper_bound is required"),
        ("threshold", "lower_bound=1 delta=1 value=2", "only one"),
        ("fixed-value", "value=1.5", "whole number"),
    ],
)
def test_bad_settings(name, settings, cause):
    with pytest.raises(BadSetting, match=cause):
        propose(name, settings, 1, [1])
