"""`aws-asg` against moto, an emulator of AWS that others wrote."""

import contextlib
import os
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer
from structlog.testing import capture_logs

from autoscaler.clouds.aws import cloud as aws
from autoscaler.clouds.node_group import NodeGroup
from autoscaler.sdk import Refused, Stage
from tests.support.fake_server import driver_kit

REGION, ZONES = "eu-west-1", ("eu-west-1a", "eu-west-1b")
KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy-secret"}


@pytest.fixture(scope="module")
def endpoint():
    with pytest.MonkeyPatch.context() as patch:
        # Loading its list of images takes seconds, and a launch does not need it.
        patch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        server.stop()


@pytest.fixture
def console(endpoint):
    """What an operator would use."""
    session = boto3.Session(region_name=REGION, **KEYS)
    with contextlib.closing(session.client("autoscaling", endpoint_url=endpoint)) as client:
        yield client


@pytest.fixture
def name(console):
    name = f"workers-{uuid.uuid4()}"
    console.create_launch_configuration(
        LaunchConfigurationName=name, ImageId="ami-12c6146b", InstanceType="t3.micro"
    )
    console.create_auto_scaling_group(
        AutoScalingGroupName=name,
        LaunchConfigurationName=name,
        MinSize=0,
        MaxSize=9,
        DesiredCapacity=2,
        AvailabilityZones=ZONES,
    )
    return name


@pytest.fixture
def group(endpoint, name):
    files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    env = files | {"AWS_ENDPOINT_URL": endpoint}
    cloud = aws.connect(KEYS | {"aws_region": REGION}, driver_kit(env=env))
    return NodeGroup(cloud, {"aws_asg_name": name})


async def look(group):
    return await group.describe(before_write=False)


async def test_a_group_grows_and_shrinks_although_moto_has_no_refreshes(group):
    with capture_logs() as logs:
        await group.resize(4)
        grown = await group.describe(before_write=True)
        doomed, *kept = (each.id for each in grown.instances)
        await group.remove(doomed)
        shrunk = await group.describe(before_write=True)

    assert (grown.size, grown.max, grown.no_changes, grown.no_removals) == (4, 9, "", "")
    assert [each.stage for each in grown.instances] == [Stage.IN_SERVICE] * 4
    assert (shrunk.size, [each.id for each in shrunk.instances]) == (3, kept)
    assert ["DescribeInstanceRefreshes" in each["error"] for each in logs] == [True]
    with pytest.raises(Refused):
        await group.remove(doomed)


async def test_a_protected_instance_is_reported_and_kept(console, name, group):
    kept = (await look(group)).instances[0].id
    console.set_instance_protection(
        AutoScalingGroupName=name, InstanceIds=[kept], ProtectedFromScaleIn=True
    )
    with pytest.raises(Refused, match="protected"):
        await group.remove(kept)
    described = await look(group)
    assert ([e.id for e in described.instances if e.protected], described.size) == ([kept], 2)


async def test_zones_and_suspended_processes_are_reported(console, name, group):
    before = await look(group)
    console.suspend_processes(AutoScalingGroupName=name, ScalingProcesses=["AZRebalance", "Launch"])
    after = await look(group)

    (listed,) = console.describe_auto_scaling_groups(AutoScalingGroupNames=[name])[
        "AutoScalingGroups"
    ]
    zones = {each["InstanceId"]: each["AvailabilityZone"] for each in listed["Instances"]}
    assert {each.id: each.zone for each in before.instances} == zones
    assert (before.balanced_zones, after.balanced_zones) == (ZONES, ())
    assert "Launch" in after.no_removals


async def test_a_deleted_group_is_missing(console, name, group):
    console.delete_auto_scaling_group(AutoScalingGroupName=name, ForceDelete=True)
    assert await group.describe(before_write=True) is None
