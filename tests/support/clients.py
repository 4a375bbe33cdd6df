from autoscaler.config.node_groups import NodeStateRules
from autoscaler.net.address import Address, Route
from autoscaler.net.connection_pools import Budget, Pools
from autoscaler.net.http import Client
from autoscaler.nodes.queries import NomadSource
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.metrics import NomadMetrics
from autoscaler.nomad.nodes import NodeClient
from autoscaler.sdk import Query
from autoscaler.sources.prometheus import source as prometheus
from autoscaler.tasks.threads import inline
from tests.support.fake_server import driver_kit
from tests.support.world import NOMAD, PROMETHEUS

QUERIES = Budget("queries", 1024)


def http_client(world, address, headers=None):
    return Client(Pools(world.wire.connect), Route(address=Address.parse(address)), headers or {})


def prometheus_source(world, **config):
    kit = driver_kit(Pools(world.wire.connect), now=world.now)
    return prometheus.connect({"address": PROMETHEUS} | config, kit)


def nomad_client(world):
    return NomadClient(http_client(world, NOMAD))


def nomad_source(client, **config):
    return NomadSource(
        groups=NomadMetrics(client),
        nomad=NodeClient(client),
        filters=NodeStateRules.parse(config),
        groups_state=NodeGroupsState("tests"),
        run_blocking=inline,
    )


async def node_query(source, text, target):
    """The one value, or None."""
    found = await source.query(Query(text=text, start=0, end=60, target=target))
    assert not any(series.missing for series in found)
    return found[0].points[0].value if found else None
