import json

import pytest

from autoscaler.config import layers
from autoscaler.config.agent import AgentConfig, Plugin
from autoscaler.config.problems import Problems

SIZES = ("vertical_cpu", "vertical_mem")


@pytest.fixture
def load(tmp_path):
    def load(*texts, env=None):
        for number, text in enumerate(texts):
            name = f"{number}.json" if isinstance(text, dict) else f"{number}.hcl"
            (tmp_path / name).write_text(json.dumps(text) if isinstance(text, dict) else text)
        problems = Problems()
        found = layers.from_paths([str(tmp_path)], problems)
        merged = layers.build(layers.merge(layers.from_env(env or {}, problems), found))
        assert list(problems) == []
        return merged.config

    return load


def test_defaults(load):
    config = load()
    assert (config.nomad.address, config.http.bind_port) == ("http://127.0.0.1:4646", 8080)
    assert (config.policy.default_cooldown, config.policy.default_evaluation_interval) == (300, 10)
    assert config.policy_eval.slots == dict.fromkeys(("cluster", "horizontal", *SIZES), 10)
    assert [*config.apm, *config.target] == ["nomad-apm", "nomad-target", "app-sizing-nomad"]
    assert sorted(config.strategy) == [
        "adaptive",
        *("app-sizing", "app-sizing-avg", "app-sizing-max", "app-sizing-percentile"),
        "fixed-value",
        "pass-through",
        "target-value",
        "threshold",
    ]


def test_files_beat_the_environment_and_later_files_beat_earlier(load):
    env = {
        "NOMAD_TOKEN": "env",
        "NOMAD_REGION": "env",
        "NOMAD_SKIP_VERIFY": "1",
        "NOMAD_NAMESPACE": "env",
    }
    nomad = load('nomad { token = "first" }', {"nomad": {"token": "second"}}, env=env).nomad
    assert (nomad.token, nomad.region, nomad.skip_verify, nomad.namespaces) == (
        "second",
        "env",
        True,
        ("env",),
    )


def test_empty_zero_and_false_do_not_override(load):
    config = load(
        'log_json = true\nlog_level = "warn"\nhttp { bind_port = 1 }',
        'log_json = false\nlog_level = ""\nhttp { bind_port = 0 }',
    )
    assert (config.log_json, config.log_level, config.http.bind_port) == (True, "warn", 1)


def test_the_keys_where_they_do(load):
    config = load(
        "high_availability { enabled = true }\n"
        "policy_eval { workers = { cluster = 3, horizontal = 4 } }",
        "high_availability { enabled = false }\npolicy_eval { workers = { cluster = 0 } }\n"
        'policy {\n source "nomad" { enabled = false }\n}',
    )
    assert not config.high_availability.enabled
    assert not config.policy.source.nomad.enabled
    assert config.policy_eval.slots == {"cluster": 0, "horizontal": 4} | dict.fromkeys(SIZES, 10)


def test_plugins_merge_by_name_and_config_is_replaced_whole(load):
    config = load(
        'apm "p" {\n driver = "old"\n args = ["x"]\n config = { a = 1, b = 2 }\n}\napm "q" {\n'
        ' driver = "q"\n config = { a = 1 }\n}',
        'apm "p" {\n driver = "new"\n config = { b = 1000000, c = true }\n}\napm "q" {\n'
        ' driver = "q"\n config = {}\n}',
    )
    assert config.apm["p"] == Plugin(
        driver="new", args=("x",), config={"b": "1000000", "c": "true"}
    )
    assert config.apm["q"].config == {"a": "1"}


def test_hcl_json_and_quoted_values_agree(load, tmp_path):
    expected = load('log_json = true\nhttp { bind_port = 80 }\napm "p" { driver = "d" }')
    assert expected != AgentConfig()
    (tmp_path / "0.hcl").unlink()
    assert (
        load({"log_json": "true", "http": [{"bind_port": "80"}], "apm": [{"p": [{"driver": "d"}]}]})
        == expected
    )
    assert (
        load({"log_json": True, "http": {"bind_port": 80.0}, "apm": {"p": {"driver": "d"}}})
        == expected
    )


def test_json_strings_are_literal(load):
    assert load({"nomad": {"token": "${x}"}}).nomad.token == "${x}"


def test_a_directory_gives_only_its_own_config_files(load, tmp_path):
    (tmp_path / "sub.hcl").mkdir()
    for name in (".#lock.hcl", "notes.txt", "sub.hcl/inner.hcl"):
        (tmp_path / name).write_text("{{{")
    assert load("log_json = true").log_json
