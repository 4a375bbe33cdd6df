import os
from functools import partial
from pathlib import Path

import pytest
import trio
import trio.testing
from attrs import evolve

from autoscaler.clouds.aws import cloud as aws
from autoscaler.clouds.azure import cloud as azure
from autoscaler.clouds.gce import cloud as gce
from autoscaler.clouds.ibmcloud import cloud as ibmcloud
from autoscaler.clouds.node_group import NodeGroup
from tests.support.fake_aws import FakeAws
from tests.support.fake_azure import FakeAzure
from tests.support.fake_gce import FakeGce
from tests.support.fake_ibm import FakeIbm
from tests.support.fake_server import driver_kit

_KINDS = {
    "aws": (aws, FakeAws),
    "aws-zones": (aws, partial(FakeAws, zones="abc")),
    "gce-zonal": (gce, FakeGce),
    "gce-regional": (gce, partial(FakeGce, regional=True)),
    "azure-uniform": (azure, FakeAzure),
    "azure-flexible": (azure, partial(FakeAzure, flexible=True)),
    "ibm": (ibmcloud, FakeIbm),
}
_AZURE = ("ARM_", "AZURE_", "IDENTITY_", "IMDS_", "MSAL_", "MSI_")


def _run_without_pauses(test, clock, **options):
    # The clock also jumps while a thread works, so these tests cancel by hand, not by deadline.
    return trio.run(test, clock=trio.testing.MockClock(autojump_threshold=0.002), **options)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent and item.get_closest_marker("trio"):
            item.add_marker(pytest.mark.trio(run=_run_without_pauses), append=False)


@pytest.fixture(autouse=True)
def _no_real_account(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "BOTO_", "CLOUDSDK_", "GCE_", "GOOGLE_", *_AZURE)):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BOTO_CONFIG", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("google.auth.compute_engine._metadata.is_on_gce", lambda request: False)


@pytest.fixture
def events():
    return []


@pytest.fixture
def fake(kind, events, monkeypatch):
    callbacks = {
        "on_launch": lambda key, meta: events.append(("launch", key, meta)),
        "on_terminate": lambda key: events.append(("terminate", key)),
    }
    fake = _KINDS[kind][1](3, **callbacks)
    for name, value in fake.env().items() if isinstance(fake, FakeAzure) else ():
        monkeypatch.setenv(name, value)
    yield fake
    fake.close()


@pytest.fixture
def connect(kind, fake):
    """Returns the fake's group. Its arguments are laid over the fake's own settings.

    A second call is as after a reload.
    """
    state = driver_kit().state

    def connect(agent=None, policy=None, env=None):
        kit = evolve(driver_kit(env=fake.env() | (env or {})), state=state)
        cloud = _KINDS[kind][0].connect(fake.agent_config() | (agent or {}), kit)
        return NodeGroup(cloud, fake.policy_config() | (policy or {}))

    return connect


@pytest.fixture
def group(connect):
    return connect()
