import botocore.session
import pytest
import structlog.testing
from botocore.credentials import Credentials, InstanceMetadataProvider

from autoscaler.clouds import calls
from autoscaler.clouds.aws import cloud as aws
from autoscaler.clouds.aws import state as aws_state
from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import Busy, Direction, Event, PluginError, Refused, Stage
from tests.support.fake_aws import KEY_ID, ROLE, SECRET, error, form, result, signer
from tests.support.fake_cloud import Machine, Reply
from tests.support.fake_server import driver_kit

NO_KEYS = {"aws_access_key_id": "", "aws_secret_access_key": ""}
LAUNCH = "Launching a new EC2 instance: i-1"
INTO_WARM_POOL = "Launching a new EC2 instance into warm pool: i-2"
OUT_OF_WARM_POOL = "Terminating EC2 instance from warm pool: i-2"
NOT_AWS = Reply(500, "<!doctype html>\n<title>500 Internal Server Error</title>")


@pytest.fixture
def kind():
    return "aws"


def modelled(shape):
    return botocore.session.Session().get_service_model("autoscaling").shape_for(shape).enum


async def look(group):
    return await group.describe(before_write=False)


async def test_limits_and_a_suspended_terminate_are_reported(fake, group):
    fake.min, fake.max, fake.suspended = 3, 7, ["AZRebalance"]
    described = await look(group)
    fake.suspended.append("Terminate")

    assert (described.min, described.max, described.no_removals) == (3, 7, "")
    assert "Terminate" in (await look(group)).no_removals
    with pytest.raises(Refused, match=r"ValidationError.*min size"):
        await group.remove(next(iter(fake.instances)))


async def test_a_running_instance_refresh_is_reported_before_a_write(fake, group):
    blocking = set()
    for status in [*modelled("InstanceRefreshStatus"), "Novel"]:
        fake.refreshes.append(status)
        if (await group.describe(before_write=True)).no_changes:
            blocking.add(status)
    asked = len(fake.received("refreshes"))
    await look(group)

    running = {"Pending", "InProgress", "Cancelling", "RollbackInProgress", "Novel"}
    assert blocking == running
    assert len(fake.received("refreshes")) == asked


async def test_a_baking_refresh_stops_only_removals(fake, group):
    fake.refreshes.append("Baking")
    described = await group.describe(before_write=True)
    assert (described.no_changes, described.busy) == ("", "")
    assert "baking" in described.no_removals


async def test_a_group_that_cannot_launch_is_not_shrunk_and_says_why_it_does_not_grow(fake, group):
    fake.suspended = ["Launch"]
    await group.resize(4)
    described = await look(group)
    assert (described.size, len(described.instances), described.no_changes) == (4, 3, "")
    assert "Launch process is suspended" in described.no_removals
    assert "Launch process is suspended" in described.launch_error


async def test_an_answer_that_is_not_aws_s_names_the_call(fake, group):
    fake.answer("activities", NOT_AWS, times=100)
    with pytest.raises(PluginError, match="DescribeScalingActivities"):
        await look(group)


async def test_an_endpoint_without_refreshes_gets_one_warning_and_is_still_asked(fake, group):
    fake.answer("refreshes", NOT_AWS, times=calls.TRIES + 1)
    fake.refreshes.append("InProgress")
    with structlog.testing.capture_logs() as logs:
        blocked = [bool((await group.describe(before_write=True)).no_changes) for _ in range(3)]
    assert blocked == [False, False, True]
    assert ["DescribeInstanceRefreshes" in each["error"] for each in logs] == [True]


@pytest.mark.parametrize("fault", ["deny", "fail", "throttle", "lose_reply"])
async def test_a_failure_of_aws_itself_is_not_taken_for_no_refresh(fake, group, fault):
    getattr(fake, fault)("refreshes", times=100)
    with pytest.raises(PluginError, match="DescribeInstanceRefreshes"):
        await group.describe(before_write=True)


async def test_a_proxy_that_breaks_midway_is_not_taken_for_no_refresh(fake, group):
    fake.hold("describe").released.set()
    for call in "refreshes", "describe":
        fake.answer(call, NOT_AWS, times=100)
    with pytest.raises(PluginError, match="DescribeAutoScalingGroups"):
        await group.describe(before_write=True)
    assert fake.received("refreshes")


async def test_a_group_that_is_being_deleted_allows_no_changes(fake, group):
    fake.shown["Status"] = "Delete in progress"
    assert "deleted" in (await look(group)).no_changes


async def test_a_resize_sets_the_desired_capacity_and_nothing_else(fake, connect):
    fake.name = "web & db/blue?a=<b>"
    await connect().resize(4)
    assert [form(request) for _, request in fake.requests] == [
        {
            "Action": "UpdateAutoScalingGroup",
            "Version": "2011-01-01",
            "AutoScalingGroupName": fake.name,
            "DesiredCapacity": "4",
        }
    ]


async def test_a_removal_lowers_the_size_by_the_reported_weight(fake, group):
    heavy = next(iter(fake.instances))
    fake.instances[heavy].weight, fake.size = 4, 6
    assert [each.weight for each in (await look(group)).instances] == [4, 1, 1]
    await group.remove(heavy)
    assert (await look(group)).size == 2


def weigh(fake, weights, *, desired, most=100):
    zone = fake.zones[0]
    fake.instances = {f"i-{n}": Machine("running", w, zone) for n, w in enumerate(weights)}
    fake.size, fake.max = desired, most


async def test_a_launch_that_overshoots_is_part_of_the_size(fake, group):
    weigh(fake, [], desired=0)
    fake.weight = 12
    await group.resize(5)
    assert ((await look(group)).size, fake.size) == (12, 5)
    assert group.capabilities.resizes_to_remove


@pytest.mark.parametrize(("weights", "desired"), [([1, 1, 1], 2), ([4, 4], 4), ([4, 4], 9)])
async def test_what_aws_has_yet_to_end_or_launch_leaves_the_size(fake, group, weights, desired):
    weigh(fake, weights, desired=desired)
    assert (await look(group)).size == desired
    assert group.capabilities.resizes_to_remove is (weights[0] > 1)


@pytest.mark.parametrize(
    ("weights", "desired", "most"),
    [
        ([12], 5, 100),
        ([12], 5, 10),
        ([12, 2], 5, 100),
        ([12, 2], 12, 100),
        ([2, 12], 5, 100),
        ([2, 12], 5, 10),
        ([12, 12], 13, 20),
        ([12, 12], 20, 20),
    ],
)
async def test_a_removal_from_an_overshoot_ends_and_launches_no_other(
    fake, group, events, weights, desired, most
):
    weigh(fake, weights, desired=desired, most=most)
    doomed, *kept = fake.instances
    events.clear()
    assert not (await look(group)).instances[0].protected

    await group.remove(doomed)

    assert (list(fake.instances), events) == (kept, [("terminate", doomed)])
    assert (await look(group)).size == sum(weights[1:])


@pytest.mark.parametrize(("weights", "most"), [([12, 2], 10), ([12, 2], 12)])
async def test_an_instance_that_max_size_leaves_no_way_out_is_kept(fake, group, weights, most):
    weigh(fake, weights, desired=5, most=most)
    assert [each.protected for each in (await look(group)).instances] == [True, False]
    with pytest.raises(Refused, match="MaxSize"):
        await group.remove("i-0")
    assert (fake.size, fake.terminations) == (5, [])


async def test_nothing_is_terminated_unless_the_raise_is_known_to_have_landed(fake, group):
    weigh(fake, [12, 2], desired=12)
    fake.fail("resize")
    with pytest.raises(PluginError) as caught:
        await group.remove("i-0")
    assert (type(caught.value), fake.terminations) == (PluginError, [])


@pytest.mark.parametrize("shown", [{"ProtectedFromScaleIn": "true"}, {"LifecycleState": "Standby"}])
async def test_an_instance_that_was_set_apart_since_the_last_look_is_kept(fake, group, shown):
    await look(group)
    fake.instances[key := next(iter(fake.instances))].shown = shown
    with pytest.raises(Refused):
        await group.remove(key)
    assert fake.terminations == []


async def test_nothing_is_removed_from_a_group_sized_in_vcpus_without_weights(fake, group):
    fake.shown["DesiredCapacityType"] = "vcpu"
    assert "vcpu" in (await look(group)).no_removals
    for machine in fake.instances.values():
        machine.weight = 2
    assert not (await look(group)).no_removals


@pytest.mark.parametrize(("setting", "protected"), [("", True), ("true", True), ("false", False)])
async def test_protection_counts_unless_it_is_turned_off(fake, connect, setting, protected):
    next(iter(fake.instances.values())).shown["ProtectedFromScaleIn"] = "true"
    described = await look(connect(agent={"scale_in_protection": setting}))
    assert [each.protected for each in described.instances] == [protected, False, False]


async def test_only_a_healthy_instance_in_service_is_in_service(fake, group):
    machine, stages = next(iter(fake.instances.values())), {}
    for state in [*modelled("LifecycleState"), "InService:Novel", "Novel"]:
        machine.shown["LifecycleState"] = state
        stages[state] = (await look(group)).instances[0].stage
    machine.shown = {"HealthStatus": "Unhealthy"}

    assert (await look(group)).instances[0].stage == Stage.UNHEALTHY
    assert [state for state in stages if stages[state] == Stage.IN_SERVICE] == ["InService"]
    assert {stages[state] for state in stages if state.startswith("Warmed")} == {Stage.ASIDE}
    assert stages["Standby"] == stages["Terminating:Retained"] == Stage.ASIDE
    assert stages["Pending:Wait"] == Stage.ARRIVING
    assert stages["Terminating:Wait"] == stages["Detaching"] == Stage.LEAVING
    assert stages["ReplacingRootVolume"] == stages["Novel"] == Stage.UNHEALTHY


async def test_a_warm_pool_activity_neither_blocks_nor_hides_a_real_launch(fake, group):
    fake.activities.clear()
    fake.page_size = 1
    fake.add_activity(LAUNCH, at=1000)
    fake.add_activity(OUT_OF_WARM_POOL, at=2000)
    fake.add_activity("Launching a new EC2 instance into warm pool.  Status Reason: no", "Failed")
    fake.add_activity(INTO_WARM_POOL, "MidLifecycleAction")
    calm = await look(group)
    fake.add_activity("Launching a new EC2 instance from warm pool: i-3", "PreInService")
    fake.add_activity(INTO_WARM_POOL, "PreInService")

    assert (calm.busy, calm.launch_error) == ("", "")
    assert calm.last_event == Event(time=1000, direction=Direction.UP)
    assert "i-3" in (await look(group)).busy


async def test_pages_of_activities_are_read_only_as_far_as_needed_and_bounded(fake, group):
    fake.page_size = 1
    await look(group)
    assert len(fake.received("activities")) == 1

    for _ in range(30):
        fake.add_activity(INTO_WARM_POOL)
    assert (await look(group)).last_event is None
    assert len(fake.received("activities")) == 1 + 10


async def test_an_empty_page_with_more_to_come_is_not_a_missing_group(fake, group):
    empty = result("DescribeAutoScalingGroups", {"AutoScalingGroups": [], "NextToken": "more"})
    fake.answer("describe", empty)
    assert (await look(group)).size == 3
    assert form(fake.received("describe")[1])["NextToken"] == "more"

    fake.answer("describe", empty, times=100)
    with pytest.raises(PluginError, match="empty pages"):
        await look(group)


async def test_only_a_success_is_an_event_and_only_the_latest_launch_an_error(fake, group):
    fake.activities.clear()
    fake.add_activity("Terminating EC2 instance: i-0", at=1000, EndTime="1970-01-01T01:00:00Z")
    fake.add_activity(LAUNCH, at=2000)
    fake.add_activity("Launching a new EC2 instance.", "Failed", StatusMessage="no capacity")
    failed = await look(group)
    fake.add_activity(LAUNCH, at=5000)
    recovered = await look(group)

    assert (failed.busy, failed.launch_error) == ("", "no capacity")
    assert failed.last_event == Event(time=3600, direction=Direction.DOWN)
    assert (recovered.launch_error, recovered.last_event.time) == ("", 5000)


def test_every_activity_status_but_the_three_ends_is_unfinished():
    statuses = [*modelled("ScalingActivityStatusCode"), "Novel"]
    ends = [each for each in statuses if aws_state.ends_search({"StatusCode": each})]
    assert ends == ["Successful", "Failed", "Cancelled"]


async def test_ignored_events_are_not_even_read(fake, connect):
    fake.add_activity(LAUNCH, "InProgress")
    described = await look(connect(policy={"ignore_asg_events": "true"}))
    assert (described.busy, described.last_event) == ("", None)
    assert not fake.received("activities")


async def test_contention_is_busy_although_it_comes_as_a_server_error(fake, group):
    for reply in error(500, "ResourceContention"), error(400, "ScalingActivityInProgress"):
        fake.heal()
        fake.answer("resize", reply, times=100)
        with pytest.raises(Busy):
            await group.resize(4)


async def test_a_request_that_the_sdk_rejects_is_refused(fake, group):
    with pytest.raises(Refused, match="DesiredCapacity"):
        await group.resize("many")
    assert not fake.requests


async def test_a_role_is_assumed_once_and_signs_the_calls(fake, connect):
    role = {"aws_assume_role_arn": ROLE, "aws_assume_role_external_id": "tenant-7"}
    group = connect(agent=role)
    assert not fake.requests
    await look(group)
    await group.resize(4)

    (assumed,) = fake.received("assume")
    assert signer(assumed)[0] == KEY_ID
    assert form(assumed)["ExternalId"] == "tenant-7"
    assert form(assumed)["RoleSessionName"] == "nomad-autoscaler"
    assert signer(fake.received("resize")[0])[0] == "ASIAFAKE1"
    assert group.name == f"aws-asg/eu-west-1/{ROLE}/workers"


async def test_a_role_is_assumed_again_before_it_expires(fake, connect):
    group, fake.role_lifetime = connect(agent={"aws_assume_role_arn": ROLE}), 300
    await group.resize(4)
    await group.resize(5)
    assert len({signer(request) for request in fake.received("resize")}) == 2


async def test_a_write_whose_role_cannot_be_assumed_certainly_had_no_effect(fake, connect):
    group = connect(agent={"aws_assume_role_arn": ROLE})
    fake.lose_reply("assume", times=100)
    with pytest.raises(Busy, match="STS"):
        await group.resize(4)
    fake.heal()
    fake.deny("assume", times=1)
    with pytest.raises(Refused, match="AssumeRole with AccessDenied"):
        await group.resize(4)
    assert not fake.received("resize")
    await group.resize(4)


async def test_each_service_may_have_an_endpoint_of_its_own(fake, connect):
    env = {
        "AWS_ENDPOINT_URL": f"{fake.address}/any",
        "AWS_ENDPOINT_URL_STS": f"{fake.address}/sts",
        "AWS_ENDPOINT_URL_AUTO_SCALING": f"{fake.address}/scaling",
    }
    await connect(agent={"aws_assume_role_arn": ROLE}, env=env).resize(4)
    assert [request.path.strip("/") for _, request in fake.requests] == ["sts", "scaling"]


async def test_a_policy_chooses_no_region_role_or_key(fake, connect):
    policy = {"aws_region": "ap-south-1", "aws_assume_role_arn": ROLE, "aws_access_key_id": "X"}
    await connect(policy=policy).resize(4)
    assert [signer(request) for _, request in fake.requests] == [(KEY_ID, "eu-west-1")]


def test_the_region_falls_back_to_the_environment_the_profile_and_us_east_1(connect, tmp_path):
    def region(setting="", **env):
        return connect(agent={"aws_region": setting}, env=env).name.split("/")[1]

    (profile := tmp_path / "config").write_text("[default]\nregion = d\n")
    assert region("a", AWS_REGION="b") == "a"
    assert region(AWS_REGION="b", AWS_DEFAULT_REGION="c") == "b"
    assert region(AWS_DEFAULT_REGION="c", AWS_CONFIG_FILE=str(profile)) == "c"
    assert region(AWS_CONFIG_FILE=str(profile)) == "d"
    assert region() == "us-east-1"
    profile.write_text("hunter2")
    with pytest.raises(BadSetting, match="profile cannot be read") as caught:
        region(AWS_CONFIG_FILE=str(profile))
    assert "hunter2" not in str(caught.value)


async def test_ambient_credentials_are_looked_for_again_until_found(fake, connect, tmp_path):
    file = tmp_path / "credentials"
    group = connect(agent=NO_KEYS, env={"AWS_SHARED_CREDENTIALS_FILE": str(file)})
    with pytest.raises(Refused, match="found no AWS credentials"):
        await group.resize(4)
    file.write_text(f"[default]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n")
    await group.resize(4)
    assert fake.size == 4


async def test_ec2_role_passes_over_the_rest_of_the_chain(fake, connect, monkeypatch):
    lookups = []

    def load(_):
        lookups.append("instance role")
        return Credentials(KEY_ID, SECRET)

    monkeypatch.setattr(InstanceMetadataProvider, "load", load)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAOTHER")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "other")
    group = connect(agent=NO_KEYS | {"aws_credential_provider": "ec2_role"})
    assert not lookups
    await group.resize(4)
    assert (fake.size, lookups) == (4, ["instance role"])


def test_half_a_key_gets_a_warning(fake):
    with structlog.testing.capture_logs() as logs:
        aws.connect({"aws_secret_access_key": SECRET}, driver_kit(env=fake.env()))
    assert [each["keys"] for each in logs] == [["aws_secret_access_key"]]


async def test_no_error_holds_a_secret(fake, connect, tmp_path):
    async def message(**options):
        with pytest.raises(Refused) as caught:
            await connect(**options).resize(4)
        return str(caught.value)

    echo = error(403, "SignatureDoesNotMatch", f"Got {SECRET} and tok-3n.\nThe request was: ...")
    fake.answer("resize", echo)
    assert (await message(agent={"aws_session_token": "tok-3n"})).endswith(
        "SignatureDoesNotMatch: Got [redacted] and [redacted]."
    )

    fake.answer("assume", error(400, "ValidationError", "Value 'tenant-7' is wrong"))
    role = {"aws_assume_role_arn": ROLE, "aws_assume_role_external_id": "tenant-7"}
    assert (await message(agent=role)).endswith("Value '[redacted]' is wrong")

    profile = tmp_path / "config"
    profile.write_text("[default]\ncredential_process = sh -c 'echo hunter2 >&2; exit 1'\n")
    text = await message(agent=NO_KEYS, env={"AWS_CONFIG_FILE": str(profile)})
    assert text.endswith(": CredentialRetrievalError")


async def test_a_repeated_removal_lowers_the_size_once(fake, group):
    fake.slow, doomed = True, next(iter(fake.instances))
    await group.remove(doomed)
    await group.remove(doomed)
    assert (fake.size, fake.terminations, fake.culled) == (2, [doomed], [])
