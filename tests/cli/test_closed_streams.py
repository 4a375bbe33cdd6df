"""A supervisor or a shell may start a command with a standard stream closed."""

import contextlib
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.e2e.processes import Process, eventually, free_port

ROOT = Path(__file__).parents[2]


def command(closing, *arguments):
    return [
        "sh",
        "-c",
        f'exec "$@" {closing}',
        "sh",
        sys.executable,
        "-m",
        "autoscaler",
        *arguments,
    ]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_agent_runs_and_nothing_takes_a_streams_place(tmp_path):
    port = free_port()
    flags = [f"-http-bind-port={port}", f"-nomad-address=unix://{tmp_path}/none.sock"]
    with contextlib.closing(
        Process(command("<&- >&- 2>&-", "agent", *flags), tmp_path / "log", cwd=ROOT)
    ) as agent:
        health = f"http://127.0.0.1:{port}/v1/health"
        eventually(lambda: agent.popen.poll() is not None or httpx.get(health).is_success)
        assert agent.popen.poll() is None
        held = [Path(f"/proc/{agent.popen.pid}/fd/{number}").readlink() for number in range(3)]
        assert held == [Path("/dev/null")] * 3
        agent.popen.terminate()
        assert agent.popen.wait(timeout=30) == 0


@pytest.mark.parametrize(
    ("closing", "arguments"), [(">&-", ["validate", "conf/policies"]), ("2>&-", ["-version"])]
)
def test_a_command_succeeds_and_writes_to_no_other_stream(closing, arguments):
    done = subprocess.run(command(closing, *arguments), cwd=ROOT, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
