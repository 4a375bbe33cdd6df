"""The built-in drivers. Every command may import this, so it imports no SDK and no trio."""

import importlib

from autoscaler.decide.sizing import strategies as sizing
from autoscaler.decide.strategies import RULES
from autoscaler.drivers.descriptors import Driver, Drivers, SourceDriver, TargetDriver

# Each defines a descriptor or two. `autoscaler plugins` lists them in this order.
_MODULES = (
    "autoscaler.nomad.driver_settings",
    "autoscaler.sources.prometheus.settings",
    "autoscaler.sources.cloudwatch.settings",
    "autoscaler.sources.datadog.settings",
    "autoscaler.sources.http.settings",
    "autoscaler.sources.influxdb.settings",
    "autoscaler.sources.instana.settings",
    "autoscaler.clouds.aws.settings",
    "autoscaler.clouds.gce.settings",
    "autoscaler.clouds.azure.settings",
    "autoscaler.clouds.ibmcloud.settings",
    "autoscaler.plugins.exec.settings",
)
_DECLARED = [
    each
    for module in _MODULES
    for each in vars(importlib.import_module(module)).values()
    if isinstance(each, Driver)
]

_STRATEGIES = {name: rule.KEYS for name, rule in RULES.items()} | sizing.KEYS

BUILT_IN = Drivers(
    sources={each.name: each for each in _DECLARED if isinstance(each, SourceDriver)},
    strategies={
        name: Driver(kind="strategy", name=name, policy_keys=keys, warns_of_unknown_keys=False)
        for name, keys in _STRATEGIES.items()
    },
    targets={each.name: each for each in _DECLARED if isinstance(each, TargetDriver)},
)
