import gc
import itertools
import os
from collections import defaultdict
from uuid import uuid4

import pytest
import structlog
import trio.testing
from hypothesis import HealthCheck, settings

from tests.support.guard.sitecustomize import LOG_VARIABLE
from tests.support.world import World

NEED_OTHER_PROGRAMS = (
    "tests/e2e/",
    "tests/contract/",
    "tests/plugins/go/",
    "tests/clouds/test_moto",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A developer's own cluster and proxy are none of the tests' business.
for name in list(os.environ):
    if name.startswith("NOMAD_") or name.lower().endswith("_proxy"):
        del os.environ[name]


@pytest.fixture(scope="session")
def violations(tmp_path_factory):
    path = tmp_path_factory.mktemp("guard") / "violations"
    path.touch()
    os.environ[LOG_VARIABLE] = str(path)
    return path


@pytest.fixture(autouse=True)
def _loopback_only(violations):
    yield
    seen = violations.read_text()
    violations.write_text("")
    assert not seen, f"traffic left loopback:\n{seen}"


@pytest.fixture(autouse=True)
def _own_state_directory(tmp_path_factory, monkeypatch):
    """Or an agent that a test starts would keep its decision log in the developer's home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / f"state-{uuid4()}"))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)


@pytest.fixture(autouse=True)
def _default_logging():
    yield
    structlog.reset_defaults()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"with CI=true a skip is a failure: {report.longrepr[2]}"
    return report


def _run_on_mock_clock(test, clock, **options):
    return trio.run(test, clock=trio.testing.MockClock(autojump_threshold=0), **options)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(NEED_OTHER_PROGRAMS):
            item.add_marker(pytest.mark.slow)
        # pytest-trio finds a clock only among a test's own arguments.
        if "world" in item.fixturenames:
            item.add_marker(pytest.mark.trio(run=_run_on_mock_clock), append=False)
    items[:] = _in_turns(items)


def _in_turns(items):
    """Files that wait for servers take turns with those that compute, so that no core idles."""
    files = defaultdict(list)
    for item in items:
        files[item.path].append(item)
    largest_first = sorted(files.values(), key=len, reverse=True)
    waiting = [each for each in largest_first if each[0].nodeid.startswith(NEED_OTHER_PROGRAMS)]
    computing = [each for each in largest_first if each not in waiting]
    pairs = itertools.zip_longest(waiting, computing, fillvalue=())
    return [item for pair in pairs for file in pair for item in file]


def pytest_collection_finish():
    # Or every full collection would go through the clouds' SDKs and thousands of tests.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
async def world(nursery, tmp_path):
    """The simulated Nomad and a fake Prometheus on the mock clock, and an agent ready to start."""
    world = World(nursery, tmp_path)
    yield world
    if world.agent and world.agent.state.keeper:
        world.agent.state.keeper.writer.close()
    assert not world.logged("internal error")
