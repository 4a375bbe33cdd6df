"""The settings of the `prometheus` source."""

from autoscaler.config.connections import parse_address
from autoscaler.decide import settings
from autoscaler.decide.policy import Check
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.net.address import ConnectionSettings
from autoscaler.net.tls import Tls
from autoscaler.sdk import Config
from autoscaler.sources.common_keys import address_parameters, max_connections, own_headers


def prometheus_connection(config: Config) -> ConnectionSettings:
    if not config.get("address"):
        raise settings.required("address")
    headers = own_headers(config)
    tls = Tls(ca_cert=config.get("ca_cert", ""), skip_verify=settings.flag(config, "skip_verify"))
    address = parse_address(config["address"])
    address_parameters(config["address"])
    return ConnectionSettings(address=address, tls=tls, headers=headers)


def _too_few_points(check: Check, config: Config, wanted: int) -> str | None:
    if wanted > check.window + 1:
        return "query_window has fewer seconds, so it never fires"
    return None


DRIVER = SourceDriver(
    name="prometheus",
    module="autoscaler.sources.prometheus.source",
    keys=(
        *("address", "basic_auth_user", "basic_auth_password", "header_*"),
        *("ca_cert", "skip_verify", "max_connections"),
    ),
    check_config=lambda config: (prometheus_connection(config), max_connections(config)),
    honours_step=True,
    too_few_points=_too_few_points,
)
