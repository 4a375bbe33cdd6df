import pytest

from autoscaler.agent import process
from autoscaler.agent.signals import Signals
from autoscaler.cli import agent, completion, main
from autoscaler.config import layers
from autoscaler.config.agent import KeyType


def run(line):
    return main.run("autoscaler", line.split(), Signals())


@pytest.fixture
def started(monkeypatch):
    """The config that `agent` would start with, from its flags alone."""

    def started(line):
        seen = []
        monkeypatch.setattr(process, "run_process", lambda inputs, _: seen.append(inputs) or 0)
        assert run(f"agent {line}") == 0
        return layers.build(seen[0].flags).config, list(seen[0].paths)

    return started


@pytest.mark.parametrize(
    ("line", "code", "stream", "text"),
    [
        ("version", 0, "out", "Nomad Autoscaler v"),
        ("-v", 0, "err", "Nomad Autoscaler v"),
        ("--version", 0, "err", "Nomad Autoscaler v"),
        ("", 127, "err", "Usage:"),
        ("bogus", 127, "err", "Usage:"),
        ("-bogus agent", 1, "err", "Usage:"),
        ("--help", 0, "err", "Usage:"),
        ("agent -log-json -h", 0, "err", "-nomad-ca-cert"),
        ("validate -help", 0, "err", "PATH..."),
        (
            "agent -nomad-adress=s3cret",
            1,
            "err",
            'unknown flag -nomad-adress; did you mean "-nomad-address"?',
        ),
        ("agent -config", 1, "err", "-config needs a value"),
        ("agent -log-json=maybe", 1, "err", "-log-json must be true or false"),
        ("agent -policy-default-cooldown 5", 1, "err", 'did you mean "5s"?'),
        ("agent -policy-eval-workers=cluster", 1, "err", "cluster must be a whole number"),
        ("plan spot", 1, "err", "it covers all node groups"),
        ("plan -no-agent -address=127.0.0.1:1", 1, "err", "-address asks an agent"),
        ("demo -nodes -speed=1000000", 0, "out", "ok      the rest falls back to on-demand"),
        ("validate", 1, "err", "at least one"),
        ("validate nowhere.hcl", 1, "out", "nowhere.hcl: error: cannot read it"),
    ],
)
def test_exit_codes_and_streams(capsys, line, code, stream, text):
    assert run(line) == code
    output = capsys.readouterr()
    assert text in getattr(output, stream)
    assert "s3cret" not in output.err


def test_flags_take_one_dash_or_two_and_the_last_use_wins(started):
    config, paths = started(
        "-config a --config=b -log-level warn --log-level=error -log-json -nomad-token -dashed= "
        "-nomad-skip-verify -nomad-skip-verify=false -nomad-namespace a,b -nomad-namespace=c "
        "-policy-eval-workers=cluster:3,horizontal:0 -policy-source-disable-file "
        "-telemetry-dogstatsd-tag x:y -high-availability-lock-namepsace n"
    )
    assert (paths, config.log_level, config.log_json) == (["a", "b"], "error", True)
    assert (config.nomad.token, config.nomad.skip_verify) == ("-dashed=", False)
    assert config.nomad.namespaces == ("a,b", "c")
    assert config.policy_eval.slots == {
        "cluster": 3,
        "horizontal": 0,
        "vertical_cpu": 10,
        "vertical_mem": 10,
    }
    assert (config.policy.source.file.enabled, config.policy.source.nomad.enabled) == (False, True)
    assert (config.telemetry.dogstatsd_tags, config.high_availability.lock_namespace) == (
        ("x:y",),
        "n",
    )


def test_a_word_that_is_no_flag_ends_the_flags_with_a_warning(started, capsys):
    assert started("-log-json false -config a")[1] == []
    assert "the last 3 words are ignored" in capsys.readouterr().err


@pytest.mark.parametrize("key", list(layers.schema_keys()), ids=lambda key: ".".join(key.path))
def test_every_key_has_a_flag_that_sets_it(started, key):
    written, value = {
        KeyType.TEXT: ("7", "7"),
        KeyType.FLAG: ("true", True),
        KeyType.DURATION: ("7s", 7),
        KeyType.LIST: ("7", ("7",)),
        KeyType.COUNTS: ("a:7", {"a": 7}),
    }.get(key.kind, ("7", 7))
    flag = "-".join(key.path).replace("dynamic_application_sizing", "das").replace("_", "-")
    found, _ = started(f"-{flag}={written}")
    for name in key.path:
        found = getattr(found, name)
    assert found == value


def test_validate_exits_0_on_warnings_and_keeps_names_inert(tmp_path, capsys):
    (tmp_path / "a.hcl").write_text('apm "\\u001b[2J" { driver = "x" }')
    assert run(f"validate {tmp_path}") == 0
    warning, summary = capsys.readouterr().out.splitlines()
    assert warning.startswith(f'{tmp_path}/a.hcl:1: warning: apm "\\u001b[2J"')
    assert summary == "Checked 1 agent config: 0 errors, 1 warning."


def test_completion():
    assert completion.complete("autoscaler ve", main.COMMANDS) == ["version"]
    assert completion.complete("autoscaler agent -nomad-ca-", main.COMMANDS) == [
        "-nomad-ca-cert",
        "-nomad-ca-path",
    ]
    assert agent.command.name in completion.complete("autoscaler ", main.COMMANDS)


def test_completion_is_installed_once_and_removed_cleanly(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    profile = tmp_path / ".bashrc"
    profile.write_text("alias x=y")
    assert [run("-autocomplete-install"), run("-autocomplete-install")] == [0, 1]
    assert profile.read_text().splitlines()[1].startswith("complete ")
    assert [run("-autocomplete-uninstall"), run("-autocomplete-uninstall")] == [0, 1]
    assert profile.read_text() == "alias x=y\n"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("pause", "name one policy"),
        ("pause web -for 2", 'did you mean "2s"'),
        ("pause web -for 0s", "longer than zero"),
        ("pause web -only scalein", 'did you mean "scale-in"'),
        ("resume a b", "name one policy"),
        ("explain", "name one policy, or one file"),
        ("explain web -config /nonexistent.hcl", "cannot read it"),
        ("status web -state paused", "name one policy, or filter"),
        ("status -address ftp://x", "must start with http"),
        ("pause web -nomad-ca-cert /nonexistent", "ca_cert: "),
    ],
)
def test_a_mistake_is_one_clear_error(capsys, line, error):
    assert run(line) == 1
    assert error in capsys.readouterr().err
