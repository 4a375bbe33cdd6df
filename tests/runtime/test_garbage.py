"""The collector runs rarely, so the agent's everyday work must leave nothing for it."""

import contextlib
import functools
import gc

import pytest
import trio

from autoscaler.net.address import Address, Route
from autoscaler.net.connection_pools import Budget, Pools
from autoscaler.net.http import Client
from autoscaler.tasks.deadline import Failed, bounded
from tests.support.wire import answer, hang, refuse
from tests.support.world import policy, to_prometheus


@contextlib.contextmanager
def no_collector():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, refuse, hang, answer(500)])
async def test_ticks_and_reloads_leave_no_cycles_behind(world, fault):
    for number in range(20):
        world.metrics[f"load-{number}"] = 1
        world.nomad.register(f"job-{number}", policy(f"load-{number}"))
    if fault:
        world.wire.inject(fault, to_prometheus)
    await world.start()
    await trio.sleep(30)
    with no_collector():
        for _ in range(3):
            await trio.sleep(100)
            await world.agent.reload()
        # A cycle in each of the 600 evaluations would come to thousands of objects.
        assert gc.collect() < 600


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["refuses", "closes", "hangs"])
async def test_nor_does_a_request_that_fails_on_a_real_socket(nursery, fault):
    async def serve(stream):
        async for _ in stream:
            if fault == "closes":
                return

    (listener,) = await nursery.start(functools.partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
    with trio.socket.socket() as unused:
        await unused.bind(("127.0.0.1", 0))
        port = (unused if fault == "refuses" else listener.socket).getsockname()[1]
        client = Client(Pools(), Route(address=Address.parse(f"http://127.0.0.1:{port}")))
        request = functools.partial(client.request, "GET", "/", Budget("test", 1))
        with no_collector():
            for _ in range(100):
                assert isinstance(await bounded(0.01, request), Failed)
            assert gc.collect() < 300
