"""`tune -json` is a public format."""

import json
from pathlib import Path

from autoscaler.tune.output import as_json
from autoscaler.tune.tuning import tune
from tests.tune import cases
from tests.tune.cases import check, scaling, scenario

COOLDOWNS = 'cooldown = "2m"\ncooldown_on_scale_up = "1500ms"\n'
BEHAVIOR = (
    'behavior {\nscale_up { stabilization_window = "1m" }\n'
    'scale_down { stabilization_window = "10m" }\n}'
)
LOAD = {
    "name": "load",
    "strategy": "target-value",
    "target": 70,
    "max_scale_up": None,
    "max_scale_down": None,
}


def printed(tmp_path, policy):
    subject = cases.subject(tmp_path, scenario(policy))
    return json.loads(json.dumps(as_json(tune(subject, budget=0.05, split=1800, trials=3))))


def keys_in(value):
    if isinstance(value, dict):
        return set(value) | keys_in(list(value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_the_top_level_names_its_units(tmp_path):
    found = printed(tmp_path, scaling())
    figures = {
        "max_under_provisioning_timeshare": 0.05,
        "max_actions_per_day": None,
        "variable_changes": [],
        "split_seconds": 1800,
        "duration_seconds": 4200,
        "trials_exhausted": True,
    }
    rest = {"scenario", "policy", "seed", "met", "met_held_out", "written", "best", "hcl", "trials"}
    assert {key: found[key] for key in found.keys() - rest} == figures
    assert rest < found.keys()


def test_settings_are_numbers_and_null_under_the_keys_of_the_config(tmp_path):
    found = printed(tmp_path, scaling(COOLDOWNS))
    assert found["written"]["settings"] == {
        "cooldown_seconds": 120,
        "cooldown_on_scale_up_seconds": 1.5,
        "behavior": None,
        "checks": [LOAD],
    }
    assert found["trials"][0]["settings"] == found["written"]["settings"]
    assert found["best"]["settings"] in [each["settings"] for each in found["trials"]]


def test_more_checks_rename_nothing(tmp_path):
    checks = (
        check()
        + check(keys="target = 0.5\nmax_scale_up = 0\nmax_scale_down = 2")
        + check("pass-through", "", name="b")
        + check("fixed-value", "value = 3", name="c")
    )
    assert printed(tmp_path, scaling(checks=checks))["written"]["settings"]["checks"] == [
        LOAD,
        LOAD | {"target": 0.5, "max_scale_up": 0, "max_scale_down": 2},
        {"name": "b", "strategy": "pass-through", "max_scale_up": None, "max_scale_down": None},
        {"name": "c", "strategy": "fixed-value"},
    ]


def test_windows_are_nested_as_in_the_config(tmp_path):
    assert printed(tmp_path, scaling(BEHAVIOR))["written"]["settings"]["behavior"] == {
        "scale_up": {"stabilization_window_seconds": 60},
        "scale_down": {"stabilization_window_seconds": 600},
    }


def test_every_key_is_documented(tmp_path):
    found = printed(tmp_path, scaling(BEHAVIOR))
    page = (Path(__file__).parents[2] / "docs/tuning.md").read_text()
    section = page.partition("### JSON")[2].partition("\n#")[0]
    own = keys_in(found) - keys_in(found["best"]["first"])
    assert {key for key in own if f"`{key}`" not in section} == set()
