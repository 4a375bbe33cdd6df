import pytest

from autoscaler.net.connection_pools import Pools
from tests.support.fake_server import driver_kit


@pytest.fixture
async def kit():
    """For real sockets."""
    pools = Pools()
    yield driver_kit(pools)
    await pools.close_idle()
