import itertools

import pytest
from attrs import evolve

from autoscaler.tune.knobs import settings_of
from autoscaler.tune.replay import SampledLoad, replay
from autoscaler.tune.search import frontier, shortage
from autoscaler.tune.tuning import tune
from tests.tune import cases
from tests.tune.cases import check, scaling, scenario

pytestmark = pytest.mark.slow

SMOOTH = "base = 2000\ndaily { swing = 0.5 }\nnoise { size = 0.08 }\n"
SPLIT = 3 * 3600


def tuned(tmp_path, policy=None, load=SMOOTH, trials=100, seed=1, **options):
    options = {"more": ""} | options
    subject = cases.subject(tmp_path, scenario(policy, load=load, duration="6h", **options), seed)
    return tune(subject, budget=0.02, split=SPLIT, trials=trials)


def cheapest_on_a_grid(subject):
    demand, written, costs = SampledLoad(subject), subject.policy, []
    for target, cooldown, down in itertools.product(range(60, 100, 2), (30, 270), ("", "1", "3")):
        config = {"target": str(target), "max_scale_down": down}
        checks = (evolve(written.checks[0], strategy_config=config),)
        policy = evolve(written, cooldown=cooldown, cooldown_on_scale_up=cooldown, checks=checks)
        if shortage(score := replay(subject, demand, policy, SPLIT).score(0, SPLIT)) <= 0.02:
            costs.append(score.instance_seconds)
    return min(costs)


def test_it_beats_a_grid_with_more_trials_on_average(tmp_path):
    """Not on each: in noise, a grid can land on one lucky target between two that fall short."""
    ratios = []
    for seed in (1, 2, 3):
        found = tuned(tmp_path, seed=seed)
        within = [each.cost for each in found.trials if each.shortage <= 0.02]
        assert found.best.first.instance_seconds == min(within)
        ratios.append(min(within) / cheapest_on_a_grid(found.subject))
        pairs = list(itertools.pairwise(frontier(found.trials)))
        assert pairs
        assert all(a.shortage < b.shortage and a.cost > b.cost for a, b in pairs)
    assert sum(ratios) < len(ratios)


def test_the_held_out_part_has_no_say(tmp_path):
    rush = 'burst {\nat = "4h"\nlasts = "1h"\nadd = 9000\n}'
    calm, rushed = (tuned(tmp_path, load=SMOOTH + more, trials=25) for more in ("", rush))
    assert calm.trials == rushed.trials
    assert (rushed.met, rushed.holds) == (True, False)
    assert len(calm.trials) == 25


@pytest.mark.parametrize("target", [2, 3000])
def test_a_target_that_is_far_off_is_found(tmp_path, target):
    found = tuned(tmp_path, scaling(checks=check(keys=f"target = {target}")), trials=40)
    assert found.met
    assert 60 < float(found.best.settings["target"]) < 100


@pytest.mark.parametrize(
    ("policy", "varied"),
    [
        (scaling(), {"target", "max_scale_up", "max_scale_down"}),
        (
            scaling("behavior {}", check(keys="target = 70\nmax_scale_up = 0")),
            {"target", "max_scale_down", "scale_up window", "scale_down window"},
        ),
        (scaling(checks=check("pass-through", "")), {"max_scale_up", "max_scale_down"}),
        (scaling(checks=check("fixed-value", "value = 30")), set()),
    ],
    ids=["target-value", "behavior that never grows", "pass-through", "fixed-value"],
)
def test_it_varies_what_the_policy_has(tmp_path, policy, varied):
    found = tuned(tmp_path, policy, trials=60, more="count = 40")
    tried = [settings_of(found.subject, each.policy) for each in found.trials]
    changed = {key for each in tried for key in each if each[key] != tried[0][key]}
    assert changed == varied | {"cooldown", "cooldown_on_scale_up"}


def test_several_targets_keep_their_ratio(tmp_path):
    checks = check(keys="target = 30") + check(keys="target = 60", name="b")
    settings = tuned(tmp_path, scaling(checks=checks), trials=15).best.settings
    low, high = float(settings["load: target"]), float(settings["b: target"])
    assert low > 50
    assert high == pytest.approx(2 * low, rel=0.01)


@pytest.mark.parametrize("trials", [8, 100])
@pytest.mark.parametrize("block", ["", "behavior {}"])
def test_a_change_that_gains_nothing_is_put_back(tmp_path, block, trials):
    """The count is right from the start, so only the target matters."""
    found = tuned(tmp_path, scaling(block), "base = 2000", trials, more="count = 20")
    written, best = found.written.settings, found.best.settings
    assert {key for key in best if best[key] != written[key]} == {"target"}
    assert (found.met, found.best.first.actions) == (True, 0)
    assert len(found.trials) <= trials
    assert sum(each.policy == found.best.policy for each in found.trials) == 1
