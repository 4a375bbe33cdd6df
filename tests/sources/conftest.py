import pytest

from autoscaler.net.connection_pools import Pools
from tests.support.fake_server import source_kit


@pytest.fixture
async def kit():
    """For real sockets."""
    pools = Pools()
    yield source_kit(pools)
    await pools.close_idle()
