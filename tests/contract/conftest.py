"""One Nomad for each test to talk to: the simulated one, and then the real one."""

import contextlib
import itertools
import random
import uuid

import httpx
import pytest
import trio
import trio.testing

from autoscaler.net import pools
from autoscaler.net.address import Address, Route
from autoscaler.sim.clock import Timers
from autoscaler.sim.nomad.server import Server
from autoscaler.sim.nomad.state import State
from autoscaler.sim.wire import Wire
from tests.e2e.servers import Nomad

_numbers = itertools.count()


class Backend:
    """Each test has a namespace of its own."""

    def __init__(self, address, connect, issue, stack):
        self.namespace = f"test-{next(_numbers)}"
        self._route, self._connect, self._stack = (
            Route(address=Address.parse(address)),
            connect,
            stack,
        )
        self.token = lambda policy: issue(self.namespace, policy)
        self.http = self.client(self.token("write"))

    def client(self, token):
        """A client with one connection of its own."""
        client = httpx.AsyncClient(
            transport=self._connect(self._route),
            base_url=self._route.address.base,
            headers={"X-Nomad-Token": token},
            params={"namespace": self.namespace},
            timeout=None,
            trust_env=False,
        )
        self._stack.push_async_callback(client.aclose)
        return client


@pytest.fixture(params=["simulated", "real"])
def kind(request):
    return request.param


@pytest.fixture
def clock(kind):
    """Tests take this so that pytest-trio sees it."""
    return trio.testing.MockClock(autojump_threshold=0) if kind == "simulated" else None


@pytest.fixture(scope="module")
def real_nomad(tmp_path_factory):
    with contextlib.closing(Nomad(tmp_path_factory.mktemp("nomad"), acls=True)) as nomad:
        nomad.start_server()
        nomad.start_client()
        yield nomad


@pytest.fixture
def real(kind, request):
    return request.getfixturevalue("real_nomad") if kind == "real" else None


@pytest.fixture
async def nomad(real, nursery):
    async with contextlib.AsyncExitStack() as stack:
        if real:

            def issue(namespace, policy):
                real.call("PUT", f"/v1/namespace/{namespace}", {"Name": namespace})
                return real.token(f'namespace "{namespace}" {{ policy = "{policy}" }}')

            yield Backend(real.address, pools.connect, issue, stack)
            return
        timers = Timers()
        nursery.start_soon(timers.run)
        server = Server(State(timers, lambda: 1.7e9 + trio.current_time(), random.Random(0)))
        wire = Wire(server.handle, lambda _, connections: server.admits(connections))

        def grant(namespace, policy):
            server.tokens[secret := str(uuid.uuid4())] = {namespace: policy}
            return secret

        yield Backend("http://127.0.0.1:4646", wire.connect, grant, stack)
