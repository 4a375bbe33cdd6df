"""The `adaptive` strategy without the runtime. Loads are in instances unless a test says not."""

import math
import pickle
import random
import statistics

import pytest
from hypothesis import given as given_any
from hypothesis import strategies as st

from autoscaler.decide.adaptive.estimators import Regression, Tail
from autoscaler.decide.adaptive.startup import Startup
from autoscaler.decide.settings import BadSetting
from autoscaler.decide.strategies import Adaptive
from autoscaler.sdk import Point, StrategyInput
from tests.bench.traffic import DAY, generate

KEYS = {"capacity": "1", "startup": "3m"}


def a_model(interval=60, **keys):
    return Adaptive.parse(KEYS | keys).new_model(interval)


def counts(loads, model=None, first=0):
    model, found = model or a_model(), []
    for minute, load in enumerate(loads, first):
        model.observe(60 * minute, load)
        found.append(model.count)
    return found


def around(mean, minutes, noise=0.05):
    chance = random.Random(f"{mean}/{minutes}")
    return [chance.gauss(mean, noise * mean) for _ in range(minutes)]


def propose(model, load, desired, *, time=0, unusable=0, **keys):
    points, running = (Point(time, load),), desired - unusable
    given = StrategyInput(
        config={}, points=points, desired=desired, running=running, unusable=unusable
    )
    return Adaptive.parse(KEYS | keys).learn_and_propose(given, model)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"capacity": ""}, "capacity is required"),
        ({"capacity": "0"}, "capacity must be above 0"),
        ({"shortage": "0%"}, 'shortage must be from "0.01%" to "20%"'),
        ({"shortage": "99%"}, 'shortage must be from "0.01%" to "20%"'),
        ({"shortage": "0.05"}, 'shortage must be from "0.01%" to "20%"'),
        ({"startup": "90"}, 'did you mean "90s"'),
        ({"startup": "-1s"}, "startup must be from 0s to 1h"),
    ],
)
def test_bad_keys(keys, message):
    with pytest.raises(BadSetting, match=message):
        Adaptive.parse(KEYS | keys)


@pytest.mark.parametrize(
    ("load", "desired", "wanted"), [(14, 5, 20), (14, 40, 20), (14, 19, 19), (-3, 2, 0), (1, 0, 2)]
)
def test_it_starts_as_a_plain_target(load, desired, wanted):
    proposal = propose(a_model(), load, desired)
    assert proposal.count == wanted
    assert "70% of capacity" in proposal.reason


def test_the_reason_gives_the_forecast_and_the_headroom():
    model = a_model(capacity="100")
    counts([1950] * 200, model)
    assert propose(model, 1950, 5, time=60 * 200, capacity="100").reason == (
        "scaling up because load is 1950 and forecast at 1950 in 4m; "
        "20 keeps a headroom of 0.5 instances, to be short 1% of the time"
    )


def test_what_is_unusable_is_no_capacity():
    model = a_model()
    counts([20] * 200, model)
    assert propose(model, 20, 20, time=60 * 200, unusable=3).count == 23


@pytest.mark.parametrize("shortage", [1, 5])
@pytest.mark.parametrize("kind", ["noisy", "wandering"])
def test_shortage_follows_the_budget(kind, shortage):
    loads = generate(kind, 7, days=6)
    wanted = counts(loads, a_model(shortage=f"{shortage}%"))
    short = [min(wanted[now - 4 : now]) < loads[now] for now in range(DAY, len(loads))]
    assert 0.6 * shortage < 100 * sum(short) / len(short) < 1.5 * shortage


def test_headroom_follows_the_noise_and_actions_do_not():
    calm, rough = (counts(around(100, 1500, noise))[500:] for noise in (0.02, 0.2))
    # The 99th percentiles are 104.7 and 146.5.
    assert statistics.median(calm) == pytest.approx(105, abs=2)
    assert statistics.median(rough) == pytest.approx(147, abs=15)
    assert sum(map(int.__ne__, rough, rough[1:])) < 40


def test_it_leads_a_trend():
    loads = [20 + minute / 2 for minute in range(600)]
    wanted = counts(loads)
    assert all(0 <= wanted[now - 4] - loads[now] < 8 for now in range(400, 600))


def test_it_is_ready_for_a_rise_that_comes_every_day():
    def level(minute):
        return 20 + 40 * max(0, min(minute % DAY - 540, 1020 - minute % DAY, 30)) / 30

    loads = [level(minute) * noise for minute, noise in enumerate(around(1, 5 * DAY, 0.02))]
    wanted = counts(loads)

    def shortfall(day):
        rise = range(day * DAY + 540, day * DAY + 580)
        return sum(max(loads[now] - wanted[now - 4], 0) for now in rise)

    assert shortfall(4) < shortfall(0) / 5


@pytest.mark.parametrize("before", [[0] * 500, [20] * 500, around(20, 500), around(5000, 500)])
def test_a_jump_is_met_within_two_startups(before):
    high = 10 * max(before[-1], 2)
    assert min(counts(before + [high] * 60)[508:]) >= high


@pytest.mark.parametrize("before", [[0] * 500, [20] * 500, around(20, 500, 0.02)])
@pytest.mark.parametrize("high", [30, 60, 100])
def test_a_surge_is_ordered_in_full_on_its_second_sample(before, high):
    assert counts([*before, high, high])[-1] >= high


@given_any(st.floats(0, 500), st.integers(0, 500), st.sampled_from([10, 60, 600, 6000]))
def test_it_never_shrinks_below_what_the_load_needs_now(load, desired, later):
    model = a_model()
    counts([20] * 130, model)
    count = propose(model, load, desired, time=60 * 129 + later).count
    assert count >= min(desired, math.ceil(round(load, 9)))


def test_one_slow_start_is_not_believed():
    startup, seen = Startup(None), []
    for first, desired in ((0, 2), (2000, 3)):
        startup.observe(first, desired - 1, desired - 1)
        for waited in range(10, 1400, 10):
            startup.observe(first + waited, desired, desired - (waited < 1390))
        seen.append(startup.seconds)
    assert seen == [120, 1385]


def test_a_large_calm_service_never_gives_up():
    assert set(counts([5000.5] * 3000)[200:]) == {5001}


def test_no_load_needs_no_instance_and_any_load_needs_one():
    assert counts([0] * 300 + [0.001])[-2:] == [0, 1]


@pytest.mark.parametrize("wild", [1e300, -1e300, 0, math.nan, math.inf])
def test_one_wild_sample_is_soon_forgotten(wild):
    wanted = counts([*around(20, 1000), wild, *around(20, 100)])[1000:]
    assert max(wanted) < 50
    assert 21 <= min(wanted[30:]) <= max(wanted[30:]) <= 26


def in_minutes(times, loads):
    model, found = a_model(), []
    for minute, load in zip(times, loads, strict=True):
        model.observe(60 * minute, load)
        found.append(model.count)
    return found


@pytest.mark.parametrize("times", [0, 4, 1e4])
@pytest.mark.parametrize(
    ("at", "run", "gap"),
    [
        pytest.param(0, 1, 0, id="first"),
        pytest.param(1, 1, 0, id="second"),
        pytest.param(0, 15, 0, id="first fifteen"),
        pytest.param(28, 5, 0, id="as the first are judged"),
        pytest.param(130, 5, 0, id="a counter reset"),
        pytest.param(150, 1, 9, id="one that fills a gap"),
        pytest.param(150, 1, 500, id="before a long gap"),
        pytest.param(151, 3, 500, id="after a long gap"),
    ],
)
def test_wild_samples_leave_no_trace_once_the_load_is_back(at, run, gap, times):
    minutes, loads = [each + gap * (each > 150) for each in range(220)], around(100, 220)
    clean = in_minutes(minutes, loads)
    loads[at : at + run] = [100 * times] * run
    # Any other value in their place moves an action by a few steps, so single steps differ.
    back, wild = max(at + run, 125), in_minutes(minutes, loads)
    assert statistics.mean(wild[back:]) == pytest.approx(statistics.mean(clean[back:]), rel=0.03)
    assert 100 < min(wild[back:]) <= max(wild[back:]) < 1.1 * max(clean[back:])


def test_a_wild_sample_after_a_gap_is_judged_by_the_load_that_follows():
    minutes, before, after = [*range(200), *range(900, 1000)], around(20, 200), around(200, 100)
    clean = in_minutes(minutes, before + after)
    wild = in_minutes(minutes, before + [1e6] * 5 + after[5:])
    assert wild[231:] == pytest.approx(clean[231:], rel=0.1)


def test_a_noisy_load_does_not_use_up_what_may_be_dismissed():
    loads = generate("coarse", 7, days=2)
    clean = counts(loads)
    loads[-120:-110] = [1e5] * 10
    assert statistics.mean(counts(loads)[-110:]) < 1.2 * statistics.mean(clean[-110:])


def test_bursts_that_recur_are_believed():
    loads = [load * (5 if n % 30 >= 27 else 1) for n, load in enumerate(around(20, 900))]
    assert statistics.median(counts(loads)[-300:]) > 60


def test_asking_again_changes_nothing():
    once, often = a_model(), a_model()
    for minute, load in enumerate(around(20, 400)):
        once.observe(60 * minute, load)
        for second in (0, 0, 10, 50, -5):
            often.observe(60 * minute + second, load if second == 0 else 99)
    assert pickle.dumps(once) == pickle.dumps(often)


@pytest.mark.parametrize("jump", [5, 500, 10**7, -5, -(10**7)])
def test_it_goes_on_after_a_gap_or_a_step_of_the_clock(jump):
    model = a_model()
    counts(around(20, 500), model)
    wanted = counts(around(20, 20) + around(40, 100), model, first=500 + jump)
    assert 21 <= wanted[0] <= 25
    assert 41 <= wanted[-1] < 40 / 0.7


@pytest.mark.parametrize("interval", [1, 300, 7 * 86_400])
def test_any_times_and_loads_give_a_count_in_bounded_memory(interval):
    chance, model, time = random.Random(interval), a_model(interval), 0.0
    for _ in range(2000):
        time += model.step * chance.choice([1, 1, 1, 1, 1, 1, 0, 3, -2, 1440])
        model.observe(time, chance.choice([0, -1, 1e-300, 20, 20, 1e9, 1e300]))
        assert 0 <= (model.count or 0) < 1e9
    assert model.count is not None
    assert len(pickle.dumps(model)) < 25_000


def test_a_week_of_history_gives_nearly_the_counts_of_an_unbroken_run():
    loads = generate("smooth", 7, days=10)
    unbroken, restarted = counts(loads), counts(loads[2 * DAY :], first=2 * DAY)
    gaps = [abs(a - b) for a, b in zip(unbroken[-DAY:], restarted[-DAY:], strict=True)]
    assert sum(gaps) / DAY < 0.5


def test_startup_is_learned_unless_stated():
    learned, stated, time = Startup(None), Startup(45), 0
    # One start is stuck for long, and one is withdrawn.
    for desired, takes in [(2, 0), (3, 200), (4, 5000), (9, 50), (4, 0), (5, 200)]:
        for waited in range(10, takes + 20, 10):
            time += 10
            running = desired if waited >= takes and desired != 9 else 1
            for startup in (learned, learned, stated):
                startup.observe(time, desired, running)
    assert (learned.seconds, stated.seconds) == (195, 45)


def test_the_regression_finds_weights_despite_a_repeated_feature():
    chance, regression = random.Random(1), Regression((0, 0, 0))
    for _ in range(900):
        a, b = chance.gauss(), chance.gauss()
        regression.learn((a, b, b), 2 * a - b, 1)
    assert regression.predict((1, 3, 3)) == pytest.approx(-1, abs=0.02)


def test_the_tail_matches_the_normal_distribution():
    chance, tail = random.Random(1), Tail()
    for _ in range(9000):
        tail.learn(chance.gauss())
    assert [tail.chance_above(z) for z in (0, 1, 2.33)] == pytest.approx([0.5, 0.16, 0.01], rel=0.3)
