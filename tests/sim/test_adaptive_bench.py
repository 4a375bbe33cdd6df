"""What the benchmark of `adaptive` rests on."""

import shutil

import pytest

from tests.bench import adaptive, baseline, traffic

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="the search needs a C compiler")
LOADS = [round(load, 9) for load in traffic.generate("noisy", 1, days=1)[:400]]


def test_driving_the_strategy_directly_gives_the_simulator_s_figures():
    real = adaptive.simulated(LOADS, adaptive.ADAPTIVE, scored_from=50)
    assert real.actions > 20
    assert adaptive.direct(LOADS, real.phase, scored_from=50) == pytest.approx(real)


@pytest.mark.slow
@needs_cc
@pytest.mark.parametrize(
    "knobs", [(0.7, 1, 1, baseline.UNLIMITED, baseline.UNLIMITED), (0.85, 10, 3, 4, 1)]
)
def test_the_search_loop_gives_the_simulator_s_figures(knobs):
    policy = baseline.Policy(*knobs)
    real = adaptive.simulated(LOADS, adaptive.target_value(policy), scored_from=50)
    fast = baseline.player(LOADS, 50, adaptive.STARTUP_MINUTES, real.phase)(policy)
    assert real.actions > 20
    assert (fast.short, fast.idle, fast.actions) == pytest.approx(real[:3])


@needs_cc
def test_the_search_beats_every_plain_target_that_keeps_to_the_budget():
    play = baseline.player(LOADS, 50, 3, 0.5)
    best = play(baseline.cheapest(play, 4))
    plain = [play(baseline.Policy(percent / 100, 1, 5, 999, 999)) for percent in range(10, 100)]
    assert best.short <= 4
    assert best.idle < min(each.idle for each in plain if each.short <= 4)
