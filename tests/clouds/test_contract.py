"""What every cloud's adapter promises, checked through the real SDK against a fake of the API."""

import socket
import ssl
import threading

import pytest
import trio
import trustme

from autoscaler.clouds import calls
from autoscaler.clouds.aws.api import Unparsable
from autoscaler.sdk import Busy, PluginError, Refused, Stage
from autoscaler.sdk.testing import check_cloud
from autoscaler.tasks import fence
from tests.support.fake_cloud import Reply

WITH_TOKENS = ["gce-zonal", "gce-regional", "azure-uniform", "azure-flexible", "ibm"]


@pytest.fixture(params=["aws", *WITH_TOKENS])
def kind(request):
    return request.param


@pytest.fixture
def connect_to(connect):
    return lambda url: connect(agent={"endpoint": url}, env={"AWS_ENDPOINT_URL": url})


def stages(described):
    return [each.stage for each in described.instances]


def first(fake):
    return next(iter(fake.instances))


async def failure_of(call):
    with pytest.raises(PluginError) as caught:
        await call
    return caught.value


async def test_a_settled_group_is_described_and_its_nodes_are_recognised(fake, connect, events):
    group = connect()
    assert not fake.requests

    described = await group.describe(before_write=True)

    assert (described.size, stages(described)) == (3, [Stage.IN_SERVICE] * 3)
    assert described.busy == described.launch_error == ""
    assert described.no_changes == described.no_removals == ""
    assert [group.instance_of(meta) for *_, meta in events] == [i.id for i in described.instances]
    assert group.instance_of({"unique.hostname": "on-premises"}) is None


@pytest.mark.slow
def test_the_contract_that_plugins_are_held_to_is_kept(kind, fake, group):
    if kind == "ibm":
        # It removes the oldest, so the check asks for an empty group.
        fake.size, fake.instances = 0, {}
    before = list(fake.instances)
    check_cloud(group.cloud, group.config, patience=0)
    assert (list(fake.instances), fake.culled) == (before, [])


@pytest.mark.parametrize("kind", ["aws-zones"])
def test_the_check_of_that_contract_keeps_the_zones_even(fake, group):
    # The two new ones go to the last zone and the first, which is then the fullest.
    fake.size = 2
    fake.instances.popitem()
    check_cloud(group.cloud, group.config, patience=0)
    assert fake.culled == []


async def test_a_missing_group_is_none(fake, group):
    fake.exists = False
    assert await group.describe(before_write=True) is None


async def test_new_instances_arrive_and_then_serve(fake, group):
    fake.slow = True
    await group.resize(5)
    growing = await group.describe(before_write=False)
    fake.settle()
    grown = await group.describe(before_write=False)

    assert (growing.size, stages(growing)[3:]) == (5, [Stage.ARRIVING] * 2)
    assert growing.busy
    assert (stages(grown), grown.busy) == ([Stage.IN_SERVICE] * 5, "")


async def test_removal_takes_the_named_instance_and_lowers_the_size(kind, fake, group, events):
    place = 0 if kind == "ibm" else 1
    fake.slow, doomed = True, list(fake.instances)[place]
    await group.remove(doomed)
    described = await group.describe(before_write=False)

    assert described.size == 2
    assert stages(described) == [
        Stage.LEAVING if n == place else Stage.IN_SERVICE for n in range(3)
    ]
    assert (fake.terminations, events[3:]) == ([doomed], [("terminate", doomed)])


async def test_a_group_goes_to_zero_and_comes_back(fake, group):
    for key in list(fake.instances):
        await group.remove(key)
    empty = await group.describe(before_write=True)
    await group.resize(1)

    assert (empty.size, empty.instances) == (0, ())
    assert len(fake.instances) == 1


@pytest.mark.slow
async def test_a_quota_is_reported_and_what_never_arrived_can_be_withdrawn(kind, fake, group):
    causes = {"azure": "sufficient capacity", "ibm": "cannot reach"}
    fake.set_quota(4)
    await group.resize(6)
    stuck = await group.describe(before_write=False)
    await group.resize(4)

    # Only IBM stops trying.
    assert (stuck.size, stages(stuck).count(Stage.IN_SERVICE)) == (4 if kind == "ibm" else 6, 4)
    assert causes.get(kind.partition("-")[0], "CPU") in stuck.launch_error
    assert (fake.size, len(fake.instances), fake.culled) == (4, 4, [])


async def test_removing_a_stranger_is_refused(kind, fake, group):
    stranger = first(fake)[:-1] + "9"
    assert type(await failure_of(group.remove(stranger))) is Refused
    # The others read the instance first.
    sent = kind in ("gce-zonal", "gce-regional", "azure-uniform")
    assert (fake.size, fake.terminations) == (3, [stranger] * sent)


async def test_every_page_is_read(fake, group):
    await group.resize(5)
    fake.page_size = 2
    described = await group.describe(before_write=True)
    assert [each.id for each in described.instances] == list(fake.instances)
    assert stages(described) == [Stage.IN_SERVICE] * 5


async def test_a_read_survives_throttling_a_server_error_and_a_cut_connection(fake, group):
    fake.throttle("describe")
    fake.fail("describe")
    fake.lose_reply("describe")
    assert (await group.describe(before_write=False)).size == 3
    assert len(fake.received("describe")) == 4


async def test_a_read_is_tried_only_a_few_times(fake, group):
    fake.fail("describe", times=100)
    assert type(await failure_of(group.describe(before_write=False))) is PluginError
    assert len(fake.received("describe")) == calls.TRIES


async def test_a_throttled_write_is_sent_again_after_a_pause(fake, group):
    fake.throttle("remove", times=2)
    start = trio.current_time()
    await group.remove(first(fake))
    assert (fake.size, len(fake.terminations)) == (2, 3)
    assert trio.current_time() - start >= 0.5


async def test_lasting_throttling_is_busy(fake, group):
    fake.throttle("resize", times=100)
    assert isinstance(await failure_of(group.resize(4)), Busy)
    assert (fake.size, len(fake.received("resize"))) == (3, calls.TRIES)


async def test_a_denied_call_is_refused_at_once(fake, group):
    denied = {"describe": group.describe(before_write=False), "remove": group.remove(first(fake))}
    for name, call in denied.items():
        fake.heal()
        fake.deny(name)
        failure = await failure_of(call)
        assert isinstance(failure, Refused)
        assert "not authorized" in str(failure)
        assert len(fake.received(name)) == 1


async def test_a_termination_whose_reply_is_lost_is_sent_exactly_once(fake, connect, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "10")
    monkeypatch.setenv("AWS_RETRY_MODE", "adaptive")
    fake.slow, doomed = True, first(fake)
    fake.lose_reply("remove")

    failure = await failure_of(connect().remove(doomed))

    assert type(failure) is PluginError
    assert "was cut" in str(failure)
    assert (fake.size, fake.terminations) == (2, [doomed])


async def test_an_answer_that_proves_nothing_is_unknown_and_not_repeated(fake, group):
    fake.fail("remove")
    replies = [
        Reply(504, "<html>Gateway Timeout</html>"),
        Reply(408, "<Error/>"),
        Reply(307, "", {"Location": f"{fake.address}/elsewhere/deleteInstances"}),
        Reply(200, "Welcome to the guest network"),
        Reply(200, "{}"),
    ]
    for reply in replies:
        fake.answer("remove", reply)
    for sent in range(1, len(replies) + 2):
        assert type(await failure_of(group.remove(first(fake)))) in (PluginError, Unparsable)
        assert len(fake.terminations) == sent


async def test_an_empty_reply_is_not_an_empty_or_missing_group(fake, group):
    for reply in Reply(200, "{}"), Reply(200, "<a/>"), Reply(404, "no route"):
        fake.heal()
        fake.answer("describe", reply, times=100)
        await failure_of(group.describe(before_write=False))


async def test_a_write_that_is_never_answered_times_out_as_unknown(connect_to, monkeypatch):
    monkeypatch.setattr(calls, "READ_TIMEOUT", 0.05)
    # A request for a token would have to beat that timeout.
    monkeypatch.setattr("google.oauth2._client.jwt_grant", lambda *_: ("dummy", None, {}))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        failure = await failure_of(connect_to(url).resize(4))
    assert type(failure) is PluginError
    assert "did not answer in time" in str(failure)


async def test_a_write_that_cannot_connect_is_busy(connect_to):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        group = connect_to(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        failure = await failure_of(group.resize(4))
    assert type(failure) is Busy
    assert "cannot connect" in str(failure)


async def test_an_untrusted_certificate_is_refused(connect_to):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    def shake_hands():
        with server.accept()[0] as peer, pytest.raises((ssl.SSLError, ConnectionError)):
            context.wrap_socket(peer, server_side=True)

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=shake_hands, daemon=True)).start()
        group = connect_to(f"https://127.0.0.1:{server.getsockname()[1]}")
        failure = await failure_of(group.resize(4))
        thread.join(60)
    assert type(failure) is Refused
    assert "not trusted" in str(failure)


async def test_a_hung_call_can_be_cancelled_and_holds_up_no_other(fake, group):
    hold = fake.hold("describe")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: group.describe(before_write=False))
        assert await trio.to_thread.run_sync(hold.reached.wait, 60)
        await group.resize(4)
        nursery.cancel_scope.cancel()
    assert nursery.cancel_scope.cancelled_caught
    assert (await group.describe(before_write=False)).size == 4


@pytest.mark.parametrize("write", ["remove", "resize"])
async def test_a_write_cancelled_while_it_waits_for_credentials_is_never_sent(
    kind, fake, connect, monkeypatch, write
):
    monkeypatch.setattr("autoscaler.tasks.sdk_threads.WRITERS", 1)
    group = connect(agent={"aws_assume_role_arn": "arn:aws:iam::123456789012:role/scaler"})
    hold = fake.hold("assume" if kind == "aws" else "token")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(getattr(group, write), first(fake) if write == "remove" else 9)
        assert await trio.to_thread.run_sync(hold.reached.wait, 60)
        nursery.cancel_scope.cancel()
    hold.released.set()

    # There is one place for writes, so this one starts after the abandoned thread has ended.
    await group.resize(4)

    assert (fake.size, fake.terminations, len(fake.received("resize"))) == (4, [], 1)


async def test_no_write_is_sent_without_the_lease(fake, group):
    with fence.fenced(lambda: False):
        for call in group.resize(4), group.remove(first(fake)):
            assert type(await failure_of(call)) is Refused
    assert fake.received("resize") == fake.terminations == []


async def test_a_write_whose_lease_ends_while_it_waits_for_a_token_is_never_sent(
    kind, fake, connect
):
    group = connect(agent={"aws_assume_role_arn": "arn:aws:iam::123456789012:role/scaler"})
    token = "assume" if kind == "aws" else "token"
    with fence.fenced(lambda: not fake.received(token)):
        failure = await failure_of(group.resize(4))
    assert (type(failure), "lease has ended" in str(failure)) == (Refused, True)
    assert (len(fake.received(token)), fake.received("resize")) == (1, [])


@pytest.mark.parametrize("kind", WITH_TOKENS)
async def test_a_revoked_token_fails_one_write_and_is_then_replaced(fake, group):
    await group.resize(4)
    fake.tokens.clear()
    assert type(await failure_of(group.resize(5))) is Refused
    await group.resize(6)
    assert (fake.size, len(fake.received("resize"))) == (6, 3)


@pytest.mark.parametrize("kind", WITH_TOKENS)
async def test_a_lost_token_does_not_make_a_write_unknown(fake, group):
    fake.lose_reply("token")
    await group.resize(4)
    assert (fake.size, len(fake.received("resize"))) == (4, 1)


def test_settings_shape_the_name_and_the_attempts_and_no_repr_holds_a_secret(fake, connect):
    group, patient = connect(), connect(agent={"retry_attempts": "40"})
    names = "aws_asg_name", "mig_name", "vm_scale_set", "instance_group_id"
    other = connect(policy=dict.fromkeys(names, "other"))

    assert group.name == patient.name != other.name
    assert (group.capabilities.attempts, patient.capabilities.attempts) == (15, 40)
    assert "dummy-secret" not in repr(group)
    assert "PRIVATE KEY" not in repr(group)
