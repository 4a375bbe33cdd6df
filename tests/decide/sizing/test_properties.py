"""What holds for any history. Each seed makes one."""

import itertools
import math
import random

import pytest

from autoscaler.decide.sizing.values import STEP, SizingRule
from tests.decide.sizing.histories import CPU, DAY, HOUR, MEMORY, START, History

STRATEGIES = ("app-sizing", "app-sizing-percentile", "app-sizing-max", "app-sizing-avg")


def workload(dice, steps, *, spikes=0.0, gaps=0.0):
    base, swing, noise = 10 ** dice.uniform(0.5, 4), dice.uniform(0, 0.6), dice.uniform(0, 0.1)
    return [
        None
        if dice.random() < gaps
        else base
        * (1 + swing * math.sin(2 * math.pi * step / DAY))
        * dice.uniform(1 - noise, 1 + noise)
        * (dice.uniform(1, 3) if dice.random() < spikes else 1)
        for step in range(steps)
    ]


def any_case(seed):
    dice = random.Random(seed)
    steps = dice.choice((1, 2, 5, HOUR, DAY, 3 * DAY, 9 * DAY)) + dice.randrange(HOUR)
    uses = workload(dice, steps, spikes=0.01, gaps=dice.choice((0, 0, 0.02, 0.5)))
    rule = SizingRule(
        strategy=dice.choice((*STRATEGIES, *STRATEGIES[:1] * 3)),
        percentile=dice.uniform(1, 100),
        evaluate_after=dice.choice((0, 600, 86_400)),
    )
    task = {
        "runs_to_an_end": dice.random() < 0.2,
        "is_sidecar": dice.random() < 0.2,
        "released": dice.choice((None, START + dice.uniform(-0.2, 1.2) * steps * STEP)),
    }
    return dice, dice.choice((CPU, MEMORY)), uses, rule, task


@pytest.mark.parametrize("seed", range(150))
def test_advice_is_safe_and_stands_once_it_is_taken(seed):
    dice, resource, uses, rule, task = any_case(seed)
    has_a_limit = dice.random() < 0.5
    for reserved in (10, 100, 1000, 10_000, 100_000):
        history = History(resource, uses, reserved)
        if dice.random() < 0.2:
            history.killed(reserved)
        advice = history.advice(reserved, rule, limit=reserved if has_a_limit else None, **task)
        size = advice.size
        assert size == reserved or abs(size - reserved) >= 0.0999 * reserved
        if size < reserved:
            assert not advice.missing
            assert size >= 20
            if resource is MEMORY and rule.strategy == "app-sizing":
                assert not advice.at_risk
                assert size > advice.peak
        assert history.size(size, rule, limit=size if has_a_limit else None, **task) == size


@pytest.mark.parametrize("seed", range(30))
def test_advice_does_not_depend_on_how_samples_came_or_how_often_it_was_asked(seed):
    dice, resource, uses, rule, task = any_case(seed)
    piecemeal = History(resource)
    cuts = {0, *dice.choices(range(len(uses)), k=9), *range(len(uses) + 1)[-HOUR:]}
    for start, end in itertools.pairwise(sorted(cuts)):
        piecemeal.then(uses[start:end], 500).advice(500, rule, **task)
    assert piecemeal.advice(500, rule, **task) == History(resource, uses, 500).advice(
        500, rule, **task
    )


@pytest.mark.parametrize("resource", [CPU, MEMORY])
@pytest.mark.parametrize("seed", range(6))
def test_a_task_with_a_daily_round_settles_and_a_restart_leaves_it_so(seed, resource):
    uses = workload(random.Random(seed), 10 * DAY)
    history, sizes = History(resource), [math.ceil(10 * max(uses)) + 100]
    for start in range(0, len(uses), 2 * HOUR):
        history.then(uses[start : start + 2 * HOUR], sizes[-1])
        sizes.append(history.size(sizes[-1], limit=sizes[-1] if resource is MEMORY else None))
    assert len(set(sizes)) in (2, 3)
    assert sizes[-1] <= 1.25 * max(uses) + 32
    assert history.read_again().size(sizes[-1]) == sizes[-1]


@pytest.mark.parametrize("seed", range(40))
def test_growth_is_not_followed_by_a_cut_within_a_day(seed):
    dice, resource, uses, rule, _ = any_case(seed)
    has_a_limit, size = dice.random() < 0.5, 10
    history = History(resource, [*uses[:DAY], *[300] * 2 * HOUR], size)
    quiet = workload(dice, DAY - 2, spikes=0.05)
    for start, end in itertools.pairwise((0, 0, 1, 2, *range(HOUR, DAY, 2 * HOUR))):
        history.then([use / (1 + start) for use in quiet[start:end]], size)
        before, size = size, history.size(size, rule, limit=size if has_a_limit else None)
        assert size >= before
    assert size > 10
