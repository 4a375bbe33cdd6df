"""Most of a command's time and memory goes on imports, so each loads only what it uses."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SDKS = {"azure", "boto3", "botocore", "google.auth", "google.protobuf", "grpc", "ibm_vpc"}
SIMULATOR = {"autoscaler.sim", "autoscaler.tune"}
RUNTIME = {"autoscaler.runtime", "hypercorn", "prometheus_client", "starlette", "structlog", "trio"}
PROGRAM = """
import sys
from autoscaler.cli.main import main
try:
    main()
finally:
    print("\\n", *sys.modules)
"""


def imported(*arguments, code=0):
    """The modules that the command loaded, in the order in which they finished loading."""
    command = [sys.executable, "-c", PROGRAM, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode == code, done.stderr
    return done.stdout.splitlines()[-1].split()


@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ("version", {"attrs", "autoscaler.config", "click", "httpx", "lark"}),
        ("validate conf/policies/web.hcl", {"cattrs", "hcl2", "httpx"}),
        ("validate conf/agent.hcl", {"hcl2", "promql_parser"}),
        ("agent -help", {"lark"}),
    ],
)
def test_a_short_command_loads_no_part_of_the_agent(line, unused):
    modules = set(imported(*line.split()))
    assert "autoscaler.cli.main" in modules
    assert not modules & (unused | RUNTIME | SIMULATOR | SDKS)


def imported_by_the_agent(*flags):
    """It loads all its settings, and then stops at a certificate that is missing."""
    nomad = "-nomad-address=https://127.0.0.1:1", "-nomad-ca-cert=missing.pem"
    modules = imported("agent", *nomad, *flags, code=1)
    assert "autoscaler.agent.process" in modules
    assert not set(modules) & (SIMULATOR | SDKS)
    return modules


def test_an_agent_without_files_loads_no_hcl_parser():
    assert "lark" not in imported_by_the_agent()


def test_an_agent_compiles_the_grammar_before_the_imports_that_can_reuse_its_memory(tmp_path):
    (config := tmp_path / "agent.hcl").write_text("log_json = true")
    modules = imported_by_the_agent(f"-config={config}")
    assert modules.index("autoscaler.config.hcl.grammar") < modules.index("trio")
