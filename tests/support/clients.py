from autoscaler.net.address import Address, Route
from autoscaler.net.http import Client
from autoscaler.net.pools import Pools
from autoscaler.nomad.client import NomadClient
from tests.support.world import NOMAD


def http_client(world, address, headers=None):
    return Client(Pools(world.wire.connect), Route(address=Address.parse(address)), headers or {})


def nomad_client(world):
    return NomadClient(http_client(world, NOMAD))
