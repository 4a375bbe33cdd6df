"""The sinks, on real loopback sockets."""

import random
import socket
import time

import pytest
import trio
import trio.testing

from autoscaler.config.agent import Telemetry
from autoscaler.events.metrics import sinks
from autoscaler.events.metrics.exposition import Exposition
from autoscaler.events.metrics.store import Metrics
from tests.support.events import capture_events


class Agent:
    def __init__(self, nursery, **settings):
        self.metrics, self.settings = Metrics(time.time), Telemetry(**settings)
        self.reloads = trio.lowlevel.ParkingLot()
        nursery.start_soon(sinks.run_sinks, self.expose, self.reloads.park, random.Random(0))

    def expose(self, *, policies=True):
        self.metrics.gauge("policy.total_num", 2)
        return Exposition(self.metrics, self.settings, "web-1")

    def work(self):
        self.metrics.count("scale.invoke.success_count", policy_id="p", target_name="a b:c|d\n@#,")
        self.metrics.time("scale.evaluate_ms", 0.0015, {"policy_id": "p", "target_name": "t"})


async def bound(kind, address=("127.0.0.1", 0)):
    server = trio.socket.socket(
        socket.AF_UNIX if isinstance(address, str) else socket.AF_INET, kind
    )
    await server.bind(address)
    return server, f"unix://{address}" if isinstance(
        address, str
    ) else f"127.0.0.1:{server.getsockname()[1]}"


async def lines_from(connection, count):
    data = b""
    with trio.fail_after(60):
        while len(set(data.splitlines())) < count or not data.endswith(b"\n"):
            data += await connection.recv(65536)
    return set(data.decode().splitlines())


STATSD = {
    "nomad-autoscaler.web-1.policy.total_num:2.000000|g",
    "nomad-autoscaler.scale.invoke.success_count.p.a_b_c_d___,:1.000000|c",
    "nomad-autoscaler.scale.evaluate_ms.p.t:1.500000|ms",
}


async def test_statsd(nursery):
    server, address = await bound(socket.SOCK_DGRAM)
    with server:
        agent = Agent(nursery, statsd_address=address)
        await lines_from(server, 1)
        agent.work()
        assert await lines_from(server, 3) == STATSD


@pytest.mark.parametrize("unix", [False, True])
async def test_dogstatsd(nursery, unix, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    server, address = await (bound(socket.SOCK_DGRAM, "dsd") if unix else bound(socket.SOCK_DGRAM))
    with server:
        agent = Agent(nursery, dogstatsd_address=address, dogstatsd_tags=("env:prod",))
        await lines_from(server, 1)
        agent.work()
        assert await lines_from(server, 3) == {
            "nomad-autoscaler.policy.total_num:2|g|#env:prod",
            "nomad-autoscaler.scale.invoke.success_count:1|c|#env:prod,policy_id:p,target_name:a_b_c_d_@__",
            "nomad-autoscaler.scale.evaluate_ms:1.500000|ms|#env:prod,policy_id:p,target_name:t",
        }


async def test_statsite_is_connected_to_again(nursery):
    server, address = await bound(socket.SOCK_STREAM)
    with server, capture_events() as events:
        agent = Agent(nursery, statsite_address=address, collection_interval=0.1)
        with trio.fail_after(60):
            while not events:  # noqa: ASYNC110
                await trio.sleep(0.01)
        server.listen()
        for _ in range(2):
            with (await server.accept())[0] as connection:
                agent.work()
                assert await lines_from(connection, 3) == STATSD
    assert (events[0].message, "refused" in events[0].cause) == ("cannot send metrics", True)


async def test_a_sink_that_reads_nothing_costs_bounded_memory_and_holds_up_no_other(
    nursery, monkeypatch
):
    monkeypatch.setattr(sinks, "QUEUE", 1000)
    (deaf, dead), (server, address) = (
        await bound(socket.SOCK_STREAM),
        await bound(socket.SOCK_DGRAM),
    )
    with deaf, server:
        deaf.listen()
        agent = Agent(nursery, statsite_address=dead, statsd_address=address)
        await lines_from(server, 1)
        stuck = agent.metrics.queues[1]
        with trio.fail_after(60):
            while len(stuck) < 1000:
                for _ in range(999):
                    agent.metrics.count("x" * 1300)
                await trio.sleep(0.15)
        agent.metrics.queues[0].clear()
        with trio.fail_after(60):
            while b"success_count" not in await server.recv(65536):
                agent.work()
        assert len(stuck) == 1000


async def test_a_reload_moves_the_sink(nursery):
    (first, old), (second, new) = await bound(socket.SOCK_DGRAM), await bound(socket.SOCK_DGRAM)
    with first, second:
        agent = Agent(nursery, statsd_address=old)
        await lines_from(first, 1)
        agent.settings = Telemetry(statsd_address=new, disable_hostname=True)
        assert await lines_from(second, 1) == {"nomad-autoscaler.policy.total_num:2.000000|g"}


async def test_a_reload_adds_the_first_sink(nursery):
    server, address = await bound(socket.SOCK_DGRAM)
    with server:
        agent = Agent(nursery)
        await trio.testing.wait_all_tasks_blocked()
        agent.settings = Telemetry(statsd_address=address, disable_hostname=True)
        agent.reloads.unpark_all()
        assert await lines_from(server, 1) == {"nomad-autoscaler.policy.total_num:2.000000|g"}
