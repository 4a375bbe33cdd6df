"""Starts an agent in good and bad ways, and notes how it ends."""

import contextlib
import os
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from attrs import field, frozen

from tests.e2e.processes import Process, eventually, free_port

# The peer serves before it has loaded its plugins and policies, and can still fail then.
_SURVIVAL_SECONDS = 2


@frozen
class Start:
    """After `agent` comes a config with the addresses. In `words`, {here} holds the `files`."""

    words: str = "agent"
    files: dict = field(factory=dict)
    signals: tuple = (signal.SIGTERM,)
    later_files: dict = field(factory=dict)
    """Written before the first signal."""


def _config(text, name="more.hcl", **options):
    return Start(f"agent -config {{here}}/{name}", {name: text}, **options)


def _policy(text):
    return Start("agent -policy-dir {here}/policies", {"policies/policy.hcl": text})


def _scaling(target):
    check = 'check "c" {\nstrategy "fixed-value" { value = 1 }\n}'
    limits = 'enabled = true\ntype = "horizontal"\nmax = 1'
    return f'scaling "s" {{\n{limits}\npolicy {{\n{check}\n{target}\n}}\n}}'


_RELOAD = (signal.SIGHUP, signal.SIGTERM)
_LOCKING = "agent -high-availability-enabled"
_COMMANDS = (
    *("version", "version more", "version -help", "-v", "-version", "--version", "-h", "-help"),
    *(
        "--help",
        "agent -h",
        "agent -help",
        "unknown",
        "unknown -help",
        "-unknown",
        "-unknown agent",
    ),
)
STARTS = {words: Start(words) for words in _COMMANDS} | {
    "no command": Start(""),
    "SIGTERM": Start(),
    "SIGINT": Start(signals=(signal.SIGINT,)),
    "SIGHUP": Start(signals=_RELOAD),
    "SIGUSR1": Start(signals=(signal.SIGUSR1, signal.SIGTERM)),
    "SIGHUP with a bad config": _config("", signals=_RELOAD, later_files={"more.hcl": "}"}),
    "SIGTERM with the lock": Start(f"{_LOCKING} -high-availability-lock-path exits"),
    "an unknown flag": Start("agent -unknown"),
    "a flag with no value": Start("agent -log-level"),
    "a bad number": Start("agent -http-bind-port many"),
    "a bad duration": Start("agent -policy-default-cooldown 10"),
    "a bad boolean": Start("agent -log-json=perhaps"),
    "bad workers": Start("agent -policy-eval-workers horizontal"),
    "an unknown log level": Start("agent -log-level loud"),
    "a word after the flags": Start("agent word"),
    "a port in use": Start("agent -http-bind-port {busy}"),
    "a port out of range": Start("agent -http-bind-port 99999"),
    "Nomad is down": Start("agent -nomad-address http://127.0.0.1:{deaf}"),
    "Nomad is down, with the lock": Start(f"{_LOCKING} -nomad-address http://127.0.0.1:{{deaf}}"),
    "a short lock_ttl": Start(f"{_LOCKING} -high-availability-lock-ttl 1s"),
    "no policy source": Start("agent -policy-source-disable-file -policy-source-disable-nomad"),
    "a missing config": Start("agent -config {here}/absent.hcl"),
    "a missing policy directory": Start("agent -policy-dir {here}/absent"),
    "a missing plugin directory": Start("agent -plugin-dir {here}/absent"),
    "a missing CA": Start("agent -nomad-ca-cert {here}/absent.pem"),
    "an empty config": _config(""),
    "bad HCL": _config("http {"),
    "bad JSON": _config("{", "more.json"),
    "another suffix": _config("", "more.txt"),
    "an unknown key": _config("unknown = 1"),
    "a repeated block": _config("http {}\nhttp {}"),
    "negative workers": _config("policy_eval { workers = { horizontal = -1 } }"),
    "an unknown source": _config('policy {\nsource "unknown" {}\n}'),
    "a source with no enabled": _config('policy {\nsource "file" {}\n}'),
    "high_availability with no enabled": _config("high_availability {}"),
    "a plugin with no driver": _config('apm "a" {}'),
    "an unknown driver": _config('apm "a" { driver = "unknown" }'),
    "Prometheus with no address": _config('apm "a" { driver = "prometheus" }'),
    "application sizing": _config('dynamic_application_sizing { evaluate_after = "1h" }'),
    "a broken policy file": _policy("unknown = 1"),
    "a policy with no target": _policy(_scaling("")),
    "a policy for a missing job": _policy(
        _scaling('target "nomad-target" {\nJob = "absent"\nGroup = "app"\n}')
    ),
}


def observe(rig, command):
    with (
        socket.create_server(("127.0.0.1", 0)) as busy,
        socket.socket() as deaf,
        ThreadPoolExecutor(3) as threads,
    ):
        deaf.bind(("127.0.0.1", 0))  # Held and not listening, so that it refuses.
        ports = {"busy": busy.getsockname()[1], "deaf": deaf.getsockname()[1]}
        endings = threads.map(lambda start: _run(rig, command, start, ports), STARTS.values())
        return dict(zip(STARTS, endings, strict=True))


def _run(rig, command, start, ports):
    here, port = Path(tempfile.mkdtemp(dir=rig.directory)), free_port()
    addresses = f'http {{ bind_port = {port} }}\nnomad {{ address = "{rig.nomad.address}" }}'
    _write(here, start.files | {"base.hcl": addresses})
    words = [word.format(here=here, **ports) for word in start.words.split()]
    if "agent" in words:
        words.insert(words.index("agent") + 1, f"-config={here}/base.hcl")
    env = {"PATH": os.environ["PATH"], "NOMAD_ADDR": rig.nomad.address, "HOME": str(here)}
    process = Process([*command, *words], here / "log", env=env, cwd=Path(__file__).parents[3])
    with contextlib.closing(process), httpx.Client(trust_env=False) as http:
        health = f"http://127.0.0.1:{port}/v1/health"
        eventually(lambda: _code(process, 0) is not None or http.get(health).is_success)
        if (code := _code(process, _SURVIVAL_SECONDS)) is not None:
            return f"exits {code}"
        _write(here, start.later_files)
        for number in start.signals:
            process.popen.send_signal(number)
            patience = 15 if number == start.signals[-1] else _SURVIVAL_SECONDS
            if (code := _code(process, patience)) is not None:
                return f"exits {code} on {number.name}"
        return "does not stop"


def _write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)


def _code(process, seconds):
    with contextlib.suppress(psutil.TimeoutExpired):
        return int(process.popen.wait(seconds))
    return None
