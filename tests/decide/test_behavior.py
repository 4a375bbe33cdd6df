"""behavior, panic, scale_to_zero and fallback, from the HCL to the counts."""

import itertools
import math

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.config.files import parse_document
from autoscaler.config.policy import parse_policy
from autoscaler.config.policy_files import policies_in
from autoscaler.config.rules import Rules
from autoscaler.decide import votes
from autoscaler.decide.behavior import DOWN, UP, Behavior, Panic, RateLimit
from autoscaler.decide.decision import decide
from autoscaler.decide.history import History, Write, observe, wrote
from autoscaler.decide.strategies import PassThrough
from autoscaler.decide.votes import Failure
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sdk import Point, Series, Status, StrategyInput

FAILS, NO_DATA = "fails", "no data"


def parsed(blocks="", *checks, low=0, high=1000):
    written = (
        f'check "c{n}" {{\nsource = "p"\nquery = "q{n}"\n{keys}\nstrategy "pass-through" {{}}\n}}\n'
        for n, keys in enumerate(checks or [""])
    )
    text = f"""scaling "p" {{
      enabled = true
      min = {low}
      max = {high}
      policy {{
        evaluation_interval = "15s"
        {blocks}
        {"".join(written)}
        target "nomad-target" {{\n Job = "j"\n Group = "g"\n}}
      }}
    }}"""
    (draft,) = policies_in(parse_document(text.encode(), "p.hcl")).drafts
    return parse_policy(draft, Rules(BUILT_IN))


def policy(*arguments, **limits):
    found = parsed(*arguments, **limits)
    assert found.policy, list(map(str, found.problems))
    return found.policy


def behavior(up="", down="", more=""):
    return f"behavior {{\n scale_up {{\n{up}\n}}\n scale_down {{\n{down}\n}}\n{more}\n}}"


def limit(amount, period="60s"):
    return f'limit {{\n {amount}\n period = "{period}"\n}}\n'


class Loop:
    """A job whose instances start at once, evaluated every 15 s on what its checks want."""

    def __init__(self, policy, count):
        self.policy, self.count, self.time = policy, count, 0.0
        self.history, self.stabilization, self.decisions = History(), None, []

    def tick(self, *metrics, **status):
        policy, status = (
            self.policy,
            Status(**{"desired": self.count, "running": self.count} | status),
        )
        ballots = [self._ballot(*pair, status) for pair in zip(policy.checks, metrics, strict=True)]
        self.history = observe(self.history, status, self.time)
        self.last = decide(
            policy, status, ballots, self.history, self.time, stabilization=self.stabilization
        )
        self.stabilization = self.last.stabilization
        if action := self.last.action:
            period = policy.behavior.longest_period if policy.behavior else 0
            move = {"direction": action.direction, "count": action.count, "before": self.count}
            write = Write(time=self.time, counts_for=period, **move)
            self.history, self.count = wrote(self.history, write, confirmed=True), action.count
        self.time += 15
        return self.count

    def run(self, wanted):
        return [self.tick(each) for each in wanted]

    def _ballot(self, check, metric, status):
        if metric == FAILS:
            return Failure(check=check, reason="timed out")
        if metric == NO_DATA:
            return votes.no_data(check, status)
        series = Series(points=(Point(self.time, metric),))
        counts = {"desired": status.desired, "running": status.running}
        proposal = PassThrough.parse({}).propose(
            StrategyInput(config={}, points=series.points, **counts)
        )
        return votes.cast(self.policy, check, status, proposal, series)


def steps(counts):
    return [count for count, _ in itertools.groupby(counts)]


AT_ONCE = 'stabilization_window = "0s"\n'


# The settings are the examples of Kubernetes' documentation, and the counts follow from its text.
@pytest.mark.parametrize(
    ("blocks", "start", "wanted", "expected"),
    [
        (
            behavior(down=limit("count = 4") + limit("percent = 10")),
            80,
            10,
            [80, 72, 64, 57, 51, 45, 40, 36, 32, 28, 24, 20, 16, 12, 10],
        ),
        (behavior(down=limit("percent = 10")), 20, 12, [20, 18, 16, 14, 12]),
        (
            behavior(down=limit("percent = 10") + limit("count = 5") + 'select = "min"'),
            60,
            33,
            [60, 55, 50, 45, 40, 36, 33],
        ),
        (behavior(down="disabled = true"), 9, 1, [9]),
        (behavior(up=limit("percent = 900", "15s")), 1, 5000, [10, 100, 1000]),
        ("behavior {}", 1, 50, [5, 10, 20, 40, 50]),
        ("behavior {}", 50, 1, [50, 1]),
    ],
)
def test_the_examples_of_kubernetes(blocks, start, wanted, expected):
    assert steps(Loop(policy(blocks), start).run([wanted] * 100)) == expected


def test_a_limit_counts_from_the_start_of_its_sliding_period():
    loop = Loop(policy(behavior(down=AT_ONCE + limit("count = 4"))), 20)
    assert loop.run([19, 10, 10, 10, 10, 10, 10]) == [19, 16, 16, 16, 15, 12, 12]
    assert (loop.last.hold, loop.last.reason) == (
        "rate-limited",
        "10 is wanted, but scale_down allows 4 in 60s",
    )


def test_it_shrinks_to_the_highest_and_grows_to_the_lowest_of_the_window():
    window = 'stabilization_window = "60s"\n' + limit("count = 99")
    loop = Loop(policy(behavior(window, window)), 10)
    assert loop.run([10, 7, 9, 6, 5, 5, 5, 5]) == [10, 10, 10, 10, 9, 9, 6, 5]
    assert loop.run([20, 15, 30, 30, 30, 30]) == [5, 5, 5, 15, 15, 30]
    loop.run([3])
    assert (
        loop.last.reason
        == "3 is wanted, but 30 was wanted 15s ago, within the 60s window of scale_down"
    )


def test_a_scale_in_delays_no_scale_out_unless_a_cooldown_is_written():
    for cooldown, counts in (("", [2, 6]), ('cooldown = "1m"\n', [2, 2])):
        assert Loop(policy(cooldown + behavior(down=AT_ONCE)), 5).run([2, 6]) == counts
    only_down = policy('cooldown = "1m"\ncooldown_on_scale_up = "0s"\nbehavior {}')
    assert (only_down.cooldown_on_scale_up, policy().cooldown) == (0, 300)


def test_nodes_that_are_leaving_delay_no_scale_out_and_those_that_arrive_do():
    assert Loop(policy("behavior {}"), 5).tick(6, settled=False) == 6
    assert Loop(policy("behavior {}"), 5).tick(6, settled=False, running=4) == 5
    assert Loop(policy(), 5).tick(6, settled=False) == 5


@pytest.mark.parametrize("gap", ["restart", "outage", "clock", FAILS, NO_DATA])
def test_nothing_shrinks_until_the_window_has_filled_again(gap):
    loop = Loop(policy("behavior {}"), 10)
    loop.run([2] * 19)
    if gap in (FAILS, NO_DATA):
        loop.tick(gap)
    else:
        loop.stabilization = None if gap == "restart" else loop.stabilization
        loop.time += {"restart": 0, "outage": 200, "clock": -200}[gap]
        loop.tick(2)
    assert loop.run([2] * 20) == [10] * 19 + [2]


def test_a_window_that_an_edit_lengthens_knows_what_came_before():
    loop = Loop(policy(behavior(down='stabilization_window = "30s"')), 10)
    loop.run([10] * 30 + [9, 9])
    loop.policy = policy("behavior {}")
    assert loop.run([2] * 20) == [9] * 19 + [2]


def test_min_and_max_come_before_the_behavior():
    never = behavior("disabled = true", "disabled = true")
    assert [Loop(policy(never, low=3, high=6), count).tick(count) for count in (0, 9)] == [3, 6]


PANIC = behavior(
    'stabilization_window = "2m"\n' + limit("percent = 1000", "15s"), AT_ONCE, "panic {}"
)


def test_a_burst_is_followed_at_once_and_held_for_a_stable_window():
    loop = Loop(policy(PANIC), 10)
    assert loop.run([10] * 9 + [19, 10]) == [10] * 11
    assert loop.run([20, 25, 5]) == [20, 25, 25]
    assert (loop.last.hold, loop.last.reason) == (
        "panic",
        "5 is wanted, but it panics for 30s more",
    )
    assert loop.run([5, 5, 5]) == [25, 10, 5]


def test_outside_a_panic_it_follows_the_stable_average_and_not_at_its_start():
    loop = Loop(policy(behavior(down=AT_ONCE, more="panic {}")), 10)
    assert loop.run([6] * 5) == [10, 10, 10, 10, 6]
    assert loop.run([10, 6, 6, 6, 6]) == [7, 7, 7, 7, 6]


ZERO = 'scale_to_zero {\n idle_period = "60s"\n activation_threshold = 0.5\n}\n'
BRISK = ZERO + 'cooldown = "1s"'


def test_it_keeps_one_until_it_has_been_idle_and_wakes_whatever_the_cooldown():
    loop = Loop(policy(ZERO + 'cooldown = "45s"'), 3)
    assert loop.run([3, 0, 0, 0, 0]) == [3, 1, 1, 1, 0]
    assert loop.last.reason == "scaling down because it has been idle for 60s"
    assert loop.run([0.5, 0.6]) == [0, 1]
    assert loop.last.reason == "scaling up because a check is above its activation threshold"


def test_below_its_threshold_a_check_wakes_nothing_and_keeps_nothing_awake():
    loop = Loop(policy(BRISK, "", "activation_threshold = 5"), 2)
    assert [loop.tick(0, 2) for _ in range(6)] == [2, 2, 2, 2, 0, 0]
    assert loop.last.reason == "2 is wanted, but no check is above its activation threshold"
    assert loop.tick(0, 6) == 6


@pytest.mark.parametrize("blind", [FAILS, NO_DATA])
def test_missing_data_is_not_idleness_nor_activity(blind):
    loop = Loop(policy(BRISK), 1)
    assert loop.run([0, 0, 0, blind, 0, 0, 0, 0, blind]) == [1] * 7 + [0, 0]
    ignoring = Loop(policy(BRISK, 'on_error = "ignore"'), 1)
    assert ignoring.run([blind] * 9) == [1] * 9


def test_a_count_that_was_raised_by_hand_gets_an_idle_period():
    loop = Loop(policy(BRISK), 0)
    loop.run([0] * 9)
    loop.count = 1
    assert loop.run([0] * 5) == [1, 1, 1, 1, 0]


def test_zero_waits_for_a_new_agents_window_and_waking_for_none():
    loop = Loop(policy(ZERO + behavior('stabilization_window = "5m"')), 4)
    assert loop.run([0] * 21 + [9]) == [4] * 20 + [0, 4]


@pytest.mark.parametrize(
    ("keys", "start", "counts"),
    [
        ("count = 6", 3, [3, 3, 6]),
        ("count = 6", 9, [9, 9, 6]),
        ("count = 6\nat_least_current = true", 9, [9, 9, 9]),
        ("count = 6\nat_least_current = true\nafter_failures = 1", 3, [6, 6, 6]),
        ("count = 99", 3, [3, 3, 20]),
    ],
)
def test_a_check_that_keeps_failing_votes_its_fallback(keys, start, counts):
    fails = f'on_error = "fail"\nfallback {{\n{keys}\n}}'
    assert Loop(policy('cooldown = "1s"', fails, high=20), start).run([FAILS] * 3) == counts


def test_one_success_starts_the_count_again_and_no_data_counts_only_if_asked():
    loop = Loop(policy('cooldown = "1s"', "fallback { count = 6 }"), 3)
    assert loop.run([FAILS, FAILS, 3, FAILS, FAILS, *[NO_DATA] * 4]) == [3] * 9
    loop = Loop(policy("", "fallback {\ncount = 6\non_no_data = true\n}"), 3)
    assert loop.run([NO_DATA, FAILS, NO_DATA]) == [3, 3, 6]
    assert (
        loop.last.reason
        == 'scaling up because check "c0" falls back to 6 after 3 failures in a row'
    )


def test_a_fallback_stands_in_for_its_own_check_alone_even_in_a_group():
    fallback = "fallback {\nafter_failures = 1\nat_least_current = true\n}"
    current = f'group = "g"\non_error = "ignore"\n{fallback}'
    loop = Loop(policy('cooldown = "1s"', current, 'group = "g"'), 5)
    assert [loop.tick(FAILS, other) for other in (2, 8)] == [5, 8]


def test_a_fallback_does_not_overrule_a_content_check_of_its_group():
    falls = 'group = "g"\nfallback {\nafter_failures = 1\ncount = 6\n}'
    loop = Loop(policy('cooldown = "1s"', falls, 'group = "g"'), 20)
    assert [loop.tick(FAILS, other) for other in (20, 20, 3)] == [20, 20, 6]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("behavior {}", "behavior {}\n" + ZERO),
        ("", "behavior {}"),
        ("", "behavior {}\n" + ZERO),
    ],
)
def test_a_block_that_an_edit_adds_does_not_take_one_quiet_sample_for_a_trend(before, after):
    loop = Loop(policy(before, "fallback { count = 9 }"), 20)
    loop.run([20] * 240)
    loop.policy = policy(after, "fallback { count = 9 }")
    assert loop.run([0, 0, 20]) == [20] * 3


@pytest.mark.parametrize("blind", [FAILS, NO_DATA])
def test_a_query_that_fails_now_and_then_holds_back_no_growth(blind):
    loop = Loop(policy(behavior('stabilization_window = "2m"')), 5)
    assert loop.run(([50] * 6 + [blind]) * 3)[-1] == 50


def test_evaluations_that_are_slow_within_their_deadlines_fill_a_window():
    loop = Loop(policy('behavior {}\ntimeouts { query = "60s" }'), 9)
    for _ in range(8):
        loop.tick(2)
        loop.time += 35
    assert loop.count == 2


def test_a_limit_counts_what_a_pool_did_and_not_what_was_asked_of_it():
    loop = Loop(policy(behavior(down=AT_ONCE + limit("count = 1", "10m"))), 20)
    assert loop.tick(40) == 40
    loop.count = 22
    assert loop.run([2, 2]) == [19, 19]


def test_a_panic_ends_though_its_capacity_never_arrives():
    loop = Loop(policy(PANIC), 2)
    assert loop.tick(10) == 10
    assert [loop.tick(4, running=2) for _ in range(8)][-1] == 4


def test_a_count_that_is_raised_by_hand_just_after_zero_gets_an_idle_period():
    loop = Loop(policy(BRISK), 1)
    assert loop.run([0] * 5)[-1] == 0
    loop.count = 1
    assert loop.run([0] * 5) == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("blocks", "check", "message"),
    [
        ("behavior {\n scaledown {}\n}", "", 'did you mean "scale_down"'),
        (behavior(limit("count = 1\npercent = 5")), "", "exactly one of count and percent"),
        (behavior(limit("count = 0")), "", "count must be at least 1"),
        (behavior(limit("percent = 0")), "", "set disabled = true"),
        (behavior(limit("count = 1", "0s")), "", "period must be longer than zero"),
        (behavior("limit { count = 1 }"), "", "period is required"),
        (behavior('stabilization_window = "25h"'), "", "at most 24h"),
        (behavior(more="panic { threshold = 200 }"), "", "a multiple of the running count"),
        (behavior(more='panic { window = "2m" }'), "", "not be longer than stable_window"),
        ("", "fallback { after_failures = 2 }", "count, or at_least_current = true, is required"),
        ("", "activation_threshold = 1", "no effect without a scale_to_zero block"),
        (
            "",
            'schedule {\nstart = "0 9 * * *"\nduration = "1h"\ntimezone = "Europe/Pari"\n}',
            'mean "Europe/Paris"',
        ),
        (
            "",
            'schedule {\nstart = "0 9 * * *"\nduration = "1h"\ntimezone = "../etc/passwd"\n}',
            "is no name like",
        ),
    ],
)
def test_a_mistake_gets_one_message(blocks, check, message):
    (problem,) = parsed(blocks, check).problems
    assert message in problem.message


LIMITS = st.lists(
    st.builds(RateLimit, period=st.sampled_from([15.0, 40.0, 120.0]), count=st.integers(1, 6))
    | st.builds(RateLimit, period=st.sampled_from([15.0, 60.0]), percent=st.integers(1, 150)),
    min_size=1,
    max_size=3,
).map(tuple)


def ways(default):
    windows, selects = st.sampled_from([0.0, 20.0, 60.0, 150.0]), st.sampled_from(["max", "min"])
    return st.builds(evolve, st.just(default), window=windows, limits=LIMITS, select=selects)


PLAIN = policy("behavior {}", low=2, high=40)
WANTED = st.lists(st.integers(0, 60) | st.sampled_from([FAILS, NO_DATA]), min_size=10, max_size=40)


@given(
    st.builds(Behavior, up=ways(UP), down=ways(DOWN), panic=st.none() | st.just(Panic())),
    st.integers(2, 40),
    WANTED,
)
def test_bounds_windows_and_rate_limits_always_hold(behavior, start, wanted):
    loop = Loop(evolve(PLAIN, behavior=behavior), start)
    counts, asked = [start], []
    for tick, metric in enumerate(wanted):
        before, after = counts[-1], loop.tick(metric)
        asked.append(before if isinstance(metric, str) else max(2, min(metric, 40)))
        counts.append(after)
        assert 2 <= min(before, asked[-1]) <= after <= max(before, asked[-1]) <= 40
        if after == before:
            continue
        way, sign = (behavior.up, 1) if after > before else (behavior.down, -1)
        if sign < 0:
            assert tick * 15 >= way.window
        if behavior.panic is None:
            # Missing data counts against shrinking, and not against growth.
            ticks = range(max(tick + 1 - max(math.ceil(way.window / 15), 1), 0), tick + 1)
            within = [asked[n] for n in ticks if sign < 0 or not isinstance(wanted[n], str)]
            assert all(sign * (each - after) >= 0 for each in within)
        kept = []
        for each in way.limits:
            began = counts[max(tick + 1 - math.ceil(each.period / 15), 0)]
            kept.append(sign * (after - began) <= (each.count or -(-began * each.percent // 100)))
        assert (any if way.select == "max" else all)(kept)


@given(
    st.builds(Behavior, up=ways(UP), down=ways(DOWN), panic=st.none() | st.just(Panic())),
    WANTED,
    st.integers(2, 12),
)
def test_a_steady_wish_is_always_reached(behavior, earlier, wanted):
    loop = Loop(evolve(PLAIN, behavior=behavior, max=12), 7)
    assert loop.run([*earlier[:10], *[wanted] * 110])[-1] == wanted
