"""What is particular to IBM Cloud, through the real SDK against a fake of the API."""

import pytest
import trio
from structlog.testing import capture_logs

from autoscaler.clouds.gce import cloud as gce
from autoscaler.clouds.ibmcloud import cloud as ibmcloud
from autoscaler.clouds.node_group import NodeGroup
from autoscaler.decide.settings import BadSetting
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nodes.target import NodeGroupTarget
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sdk import Action, Busy, Direction, PluginError, Refused, Stage
from tests.support.fake_cloud import Reply
from tests.support.fake_ibm import error, result
from tests.support.fake_server import driver_kit

MANAGER = {"name": "by-cpu", "manager_type": "autoscale", "management_enabled": True}


@pytest.fixture
def kind():
    return "ibm"


@pytest.fixture
def cloud(fake):
    return ibmcloud.connect(fake.agent_config(), driver_kit())


def oldest(fake):
    return next(iter(fake.instances))


def newest(fake):
    return list(fake.instances)[-1]


async def look(group):
    return await group.describe(before_write=True)


async def while_held(hold, call, meanwhile):
    """Run `call`, and `meanwhile` when its request has been carried out. Return its failure."""

    async def interfere():
        assert await trio.to_thread.run_sync(hold.reached.wait, 60)
        meanwhile()
        hold.released.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(interfere)
        try:
            return await call
        except PluginError as failure:
            return failure


async def test_a_node_is_known_by_its_meta_or_else_by_a_member_s_host_name(fake, group):
    one, two, _ = fake.instances
    await look(group)
    named = {"unique.hostname": f"{fake.host_name(one).upper()}.internal"}
    assert group.instance_of(named) == one
    assert group.instance_of(named | fake.meta(two)) == two
    assert group.instance_of({"unique.hostname": "workers-9999"}) is None
    assert group.instance_of({}) is None


@pytest.mark.parametrize("status", ["failed", "unhealthy", "a-later-addition"])
async def test_any_other_membership_is_unhealthy(fake, group, status):
    fake.instances[newest(fake)].shown = {"status": status, "instance": None}
    instance = (await look(group)).instances[-1]
    assert (instance.stage, instance.launched) == (Stage.UNHEALTHY, False)


async def test_a_membership_whose_instance_would_live_on_is_never_deleted(fake, group):
    fake.instances[oldest(fake)].shown = {"delete_instance_on_membership_delete": False}
    assert [each.protected for each in (await look(group)).instances] == [True, False, False]
    with pytest.raises(Refused, match="outlive"):
        await group.remove(oldest(fake))
    assert fake.terminations == []


@pytest.mark.parametrize(
    ("manager", "locked"),
    [({}, True), ({"management_enabled": False}, False), ({"manager_type": "scheduled"}, False)],
)
async def test_only_an_enabled_autoscale_manager_stops_all_changes(fake, group, manager, locked):
    fake.managers = [MANAGER | manager]
    assert ("by-cpu" in (await look(group)).no_changes) is locked


@pytest.mark.parametrize("shown", [{"status": "deleting"}, {"lifecycle_state": "suspended"}])
async def test_a_group_that_is_deleted_or_suspended_is_not_changed(fake, group, shown):
    fake.shown = shown
    assert (await look(group)).no_changes


@pytest.mark.parametrize("call", ["describe", "memberships"])
async def test_an_object_without_the_fields_is_no_empty_group(fake, group, call):
    fake.answer(call, result({}))
    with pytest.raises(PluginError, match="incompletely"):
        await look(group)


async def test_instances_are_listed_by_age_and_not_by_its_spelling(fake, group):
    one, two, three = fake.instances
    fake.instances[two].shown = {"created_at": "2023-11-14T23:00:00.5+01:00"}
    described = await look(group)
    assert ([e.id for e in described.instances], described.oldest_first) == (
        [two, one, three],
        True,
    )


async def test_the_oldest_is_removed_by_a_lower_count_alone(fake, group):
    doomed, *kept = fake.instances
    await group.remove(doomed)
    writes = [each.body for call, each in fake.requests if each.method != "GET" and call != "token"]
    assert writes == ['{"membership_count": 2}']
    assert (list(fake.instances), fake.size, fake.culled) == (kept, 2, [])


async def test_no_other_than_the_oldest_is_removed(fake, group):
    with pytest.raises(Refused, match=f"the oldest, {oldest(fake)}") as caught:
        await group.remove(newest(fake))
    assert (type(caught.value), fake.size, fake.terminations) == (Refused, 3, [])


async def test_nothing_is_drained_or_removed_while_two_are_the_oldest(fake, group):
    one, two, three = fake.instances
    for key in two, three:
        fake.instances[key].shown = {"created_at": "2025-01-01T00:00:00Z"}
    assert (await look(group)).no_removals == ""
    await group.remove(one)

    assert "same age" in (await look(group)).no_removals
    for key in two, three:
        with pytest.raises(Refused, match="same age"):
            await group.remove(key)
    assert fake.terminations == [one]


async def test_a_count_is_sent_again_only_if_the_instance_is_still_the_oldest(fake, group):
    def replace_it():
        del fake.instances[oldest(fake)]
        fake.settle()

    hold = fake.hold("remove", error(409, "conflict"))
    failure = await while_held(hold, group.remove(oldest(fake)), replace_it)
    assert (type(failure), fake.size, len(fake.received("remove"))) == (Refused, 3, 1)


async def test_a_removal_waits_for_the_one_before_and_is_not_made_twice(fake, group):
    fake.slow, (one, two, _) = True, fake.instances
    await group.remove(one)
    with pytest.raises(Refused, match="no member"):
        await group.remove(one)
    # Even if IBM calls the group healthy meanwhile.
    fake.shown = {"status": "healthy"}
    with pytest.raises(Busy, match="deleting"):
        await group.remove(two)
    fake.settle()
    await group.remove(two)
    assert (fake.size, fake.terminations) == (1, [one, two])


async def test_a_load_balancer_caps_the_group(fake, group):
    assert (await look(group)).max == 1000
    fake.shown = {"load_balancer_pool": {"id": "r006-pool"}}
    assert (await look(group)).max == 50
    with pytest.raises(Refused):
        await group.resize(51)


@pytest.fixture
def given_up(fake):
    """The count is 5, and IBM has stopped at 3, although there is room again."""
    fake.size = 5
    fake.set_quota(3)
    fake.set_quota(None)


@pytest.mark.parametrize("size", [4, 5, 6])
async def test_launches_that_ibm_gave_up_on_can_be_ordered_again(fake, group, given_up, size):
    assert (await look(group)).size == 3
    with capture_logs() as logs:
        await group.resize(size)
    described = await look(group)
    assert (described.size, len(described.instances), described.launch_error) == (size, size, "")
    assert (fake.terminations, fake.culled, len(logs)) == ([], [], size == 5)


async def test_launches_that_came_after_all_are_not_withdrawn(fake, group, given_up):
    await look(group)
    fake._gave_up_on = None
    fake.settle()
    await group.resize(5)
    assert (len(fake.instances), len(fake.received("resize")), fake.terminations) == (5, 1, [])


async def test_launches_that_ibm_gave_up_on_do_not_stand_in_for_a_removal(fake, group, given_up):
    doomed, *kept = fake._in("running")
    await group.remove(doomed)
    assert (fake.size, list(fake.instances), fake.culled) == (2, kept, [])


async def test_an_unanswered_count_is_reported_so_that_other_resizes_wait(fake, group):
    fake.lose_reply("remove")
    with pytest.raises(PluginError) as caught:
        await group.remove(oldest(fake))
    assert type(caught.value) is PluginError
    assert group.capabilities.resizes_to_remove


async def test_nothing_is_removed_while_the_group_is_off_its_count_or_unreadable(fake, group):
    for count, cause in (2, "more instances"), (4, "fewer instances"):
        fake.shown = {"membership_count": count}
        with pytest.raises(Busy, match=cause):
            await group.remove(oldest(fake))
    fake.shown = {}
    fake.fail("memberships", times=100)
    with pytest.raises(Busy):
        await group.remove(oldest(fake))
    assert fake.terminations == fake.received("resize") == []


async def test_each_policy_uses_its_own_key_and_each_key_logs_in_once(fake, cloud):
    fake.api_keys.add("second")
    used = []
    for key in [{}, {"api_key": "second"}] * 2:
        await look(NodeGroup(cloud, fake.policy_config() | key))
        token = fake.received("describe")[-1].headers["authorization"].split()[1]
        used.append(fake.tokens[token])
    assert (used, len(fake.tokens)) == ([fake.api_key, "second"] * 2, 2)


async def test_a_policy_cannot_send_a_key_elsewhere(fake, cloud):
    elsewhere = dict.fromkeys(("endpoint", "iam_endpoint"), "http://127.0.0.1:1")
    assert (await look(NodeGroup(cloud, fake.policy_config() | elsewhere))).size == 3
    fake.tokens.clear()
    fake.answer("token", Reply(307, "", {"Location": f"{fake.address}/elsewhere"}), times=100)
    with pytest.raises(Busy):
        await look(NodeGroup(cloud, fake.policy_config() | {"api_key": "second"}))
    assert {each.path for each in fake.received("token")} == {"/identity/token"}


async def test_a_wrong_key_is_refused_each_time_and_not_quoted(fake, connect):
    group = connect(policy={"api_key": "hunter2"})
    for _ in range(2):
        with pytest.raises(Refused, match="BXNIM0415E") as caught:
            await group.resize(4)
        assert "hunter2" not in str(caught.value) + repr(group)
    assert len(fake.received("token")) == 2


async def test_a_token_is_renewed_before_it_expires(fake, group):
    fake.tokens["brief"] = fake.api_key
    fake.answer("token", result({"access_token": "brief", "expires_in": 0}))
    await look(group)
    assert len(fake.received("token")) == 2


def target_on(cloud, driver="ibmcloud-ig"):
    """It has no Nomad to ask."""
    return NodeGroupTarget(
        cloud=cloud,
        grows_without_a_filter=BUILT_IN.clouds[driver].grows_without_a_filter,
        nomad=None,
        groups_state=NodeGroupsState("a"),
        now=None,
        run_blocking=None,
    )


@pytest.fixture
def scale(fake, cloud):
    async def scale(count, meanwhile=lambda: None, **more):
        target, config = target_on(cloud), fake.policy_config()
        basis = await target.status(config)
        meanwhile()
        direction = Direction.UP if count > basis.desired else Direction.DOWN
        action = Action(count=count, direction=direction, reason="", basis=basis, **more)
        return await target.scale(action, config)

    return scale


async def test_without_a_node_filter_a_group_grows_and_never_shrinks(fake, scale):
    assert (await scale(5), fake.size) == (None, 5)
    assert "set node_class, datacenter or node_pool" in (await scale(2)).reason
    assert (fake.size, fake.culled, fake.terminations) == (5, [], [])


async def test_without_a_node_filter_a_group_grows_as_far_as_its_cap(fake, scale):
    fake.shown = {"load_balancer_pool": {"id": "r006-pool"}}
    assert (await scale(60), fake.size) == (None, 50)
    assert "beyond 50" in (await scale(60)).reason


async def test_without_a_node_filter_a_dry_run_a_changed_group_or_a_manager_writes_nothing(
    fake, scale
):
    assert await scale(9, dry_run=True) is None
    assert "changed" in (await scale(9, lambda: setattr(fake, "size", 4))).reason
    fake.managers = [MANAGER]
    assert "by-cpu" in (await scale(9)).reason
    with pytest.raises(Refused):
        await scale(9, lambda: fake.fail("describe", times=100))
    assert fake.received("resize") == []


async def test_without_a_node_filter_a_group_is_settled_unless_ibm_is_at_work(fake, cloud):
    async def status():
        found = await target_on(cloud).status(fake.policy_config())
        return found and (found.desired, found.running, found.settled)

    assert await status() == (3, 3, True)
    fake.slow, fake.size = True, 4
    fake.settle()
    assert await status() == (4, 3, False)
    fake.size = 5
    fake.set_quota(4)
    fake.settle()
    assert await status() == (4, 4, True)
    fake.exists = False
    assert await status() is None


@pytest.mark.parametrize("kind", ["gce-zonal"])
async def test_no_other_cloud_is_resized_without_a_node_filter(fake):
    cloud = gce.connect(fake.agent_config(), driver_kit())
    with pytest.raises(BadSetting, match="node_class"):
        await target_on(cloud, "gce-mig").status(fake.policy_config())
