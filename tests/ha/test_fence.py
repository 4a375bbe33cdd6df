"""No write is sent after the lease, even by a task or thread that has not heard of its end."""

import functools
import random

import pytest
import trio

from autoscaler.clouds.calls import Calls
from autoscaler.net.address import Address, Route
from autoscaler.net.connection_pools import Budget, Pools
from autoscaler.net.http import Client
from autoscaler.runtime.leases import Leases
from autoscaler.sdk import Refused
from autoscaler.tasks import fence
from autoscaler.tasks.sdk_threads import Threads


async def test_a_lease_that_ends_while_connecting_sends_nothing(nursery):
    received, answers, closed = bytearray(), iter([True, False]), trio.Event()

    async def serve(stream):
        async for chunk in stream:
            received.extend(chunk)
        closed.set()

    (listener,) = await nursery.start(functools.partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
    address = Address.parse(f"http://127.0.0.1:{listener.socket.getsockname()[1]}")
    with fence.fenced(lambda: next(answers)), pytest.raises(Refused, match="lease"):
        await Client(Pools(), Route(address=address)).request("PUT", "/", Budget("b", 1))
    await closed.wait()
    assert received == b""


async def test_an_sdks_thread_writes_nothing_after_the_lease_and_still_reads():
    calls, made = Calls("aws", Threads(), random.Random(0)), []
    with fence.fenced(lambda: False):
        await calls.read(lambda: made.append("read"))
        with pytest.raises(Refused):
            await calls.write(lambda: made.append("write"))
    assert made == ["read"]


async def test_a_lease_ends_by_the_wall_clock_too_as_after_a_suspend(autojump_clock):
    wall = [0.0]
    leases = Leases(1, lambda: wall[0])
    leases.grant(0, 60)
    before = leases.of("t")
    wall[0] = 3600
    assert (before.holds(), leases.of("t")) == (False, None)
    leases.grant(0, 60)
    assert (before.holds(), leases.of("t").holds()) == (False, True)
