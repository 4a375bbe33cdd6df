import math
import pickle
import random

import pytest

from autoscaler.decide.sizing.usage import Usage
from autoscaler.decide.sizing.values import STEP, Kill, Sample
from tests.decide.sizing.histories import CPU, DAY, HOUR, MEMORY, START, History


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, -1.0, 1e300])
def test_a_sample_that_is_no_amount_is_a_gap(bad):
    usage = History(MEMORY, [100, bad, 100, bad]).usage
    assert (usage.samples, usage.newest) == (2, START + 3 * STEP)
    assert usage.coverage() == pytest.approx(2 / 3)
    assert usage.profile(None).highest == (100, 100)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_time_or_a_reservation_that_is_no_number_is_left_out(bad):
    usage = Usage(MEMORY)
    usage.observe([Sample(bad, 900), Sample(START, 5, 50), Sample(START + STEP, 5, bad)])
    usage.killed(Kill(bad, 100))
    assert (usage.profile(None).peak, usage.reserved, usage.rises, usage.kills) == (5, 50, (), ())


def test_samples_that_are_not_newer_are_left_out():
    usage = History(MEMORY, [100, 100]).usage
    usage.observe([Sample(START + STEP, 900), Sample(usage.newest, 900)])
    assert (usage.samples, usage.profile(None).peak) == (2, 100)


def test_samples_within_one_step_count_once_at_their_highest():
    usage = Usage(MEMORY)
    for offset, use, peak in ((10, 5, 5), (20, 9, 9), (30, 7, 9)):
        usage.observe([Sample(START + offset, use)])
        assert (usage.samples, usage.profile(None).peak) == (1, peak)


def test_history_begins_again_after_a_gap_of_more_than_a_week():
    usage = History(MEMORY, [900] * DAY + [None] * 8 * DAY + [100]).usage
    assert (usage.history, usage.coverage(), usage.profile(None).peak) == (STEP, 1, 100)


def test_gaps_are_forgotten_with_their_time():
    history = History(MEMORY, [100, None, None] * DAY).then([100] * 8 * DAY)
    assert history.usage.coverage() == 1


def test_a_kill_that_is_told_again_or_out_of_order_changes_nothing():
    usage, kills = Usage(MEMORY), [Kill(30, 200), Kill(10, 100), Kill(20, 100)]
    for kill in kills * 2:
        usage.killed(kill)
    assert usage.kills == [Kill(20, 100), Kill(30, 200)]


def test_the_state_is_bounded_whatever_the_task_does():
    history = History(MEMORY)
    for n in range(1, 2000):
        history.then([n, n, None, n], reserved=n).killed(n)
    history.advice(100)
    assert len(pickle.dumps(history.usage)) < 12_000


@pytest.mark.parametrize("seed", range(5))
def test_the_busiest_hour_is_that_of_a_plain_search(seed):
    dice = random.Random(seed)
    uses = [dice.randrange(100) for _ in range(DAY + dice.randrange(HOUR))]
    uses += [dice.randrange(200) for _ in range(2 * HOUR)]
    plain = max(sorted(uses[n : n + 2 * HOUR])[-HOUR] for n in range(len(uses) - HOUR + 1))
    assert History(CPU, uses).usage.profile(None).busiest_hour == plain
