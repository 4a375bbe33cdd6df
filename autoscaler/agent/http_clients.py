"""Makes HTTP clients from settings. It reads certificates and token files, so it blocks."""

import ssl
from collections.abc import Callable, Mapping

from attrs import define, evolve, field

from autoscaler.config import connections
from autoscaler.config.agent import Nomad
from autoscaler.net.address import ConnectionSettings, Route, proxy_for
from autoscaler.net.connection_pools import Pools
from autoscaler.net.http import Client
from autoscaler.net.tls import Tls
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.token_file import TokenFile, read_token
from autoscaler.tasks.threads import RunBlocking


@define
class Connector:
    """A maker of HTTP clients for one config. Its methods raise TlsError or BadSetting."""

    pools: Pools
    env: Mapping[str, str] = field(repr=False)
    run_blocking: RunBlocking
    learn_token: Callable[[str], None] = lambda token: None
    token_files: dict[str, TokenFile] = field(factory=dict)
    _contexts: dict[Tls, ssl.SSLContext] = field(factory=dict)

    def nomad(self, settings: Nomad) -> NomadClient:
        path = settings.token_file
        if path and path not in self.token_files:
            token = read_token(path)
            self.token_files[path] = TokenFile(path, token, self.run_blocking, self.learn_token)
        client = self.client(connections.nomad_connection(settings))
        return NomadClient(client, settings.region, self.token_files.get(path))

    def client(self, connection: ConnectionSettings) -> Client:
        address, tls = connection.address, connection.tls
        if (address.secure or tls.names_files()) and tls not in self._contexts:
            self._contexts[tls] = tls.load()
        route = Route(address=address, proxy=proxy_for(address, self.env))
        if address.secure:
            route = evolve(route, context=self._contexts[tls], server_name=connection.server_name)
        return Client(self.pools, route, connection.headers)
