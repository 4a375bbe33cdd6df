"""The settings of the drivers for Nomad, which the agent builds itself."""

import attrs
from attrs import frozen

from autoscaler.config.connections import NOMAD_KEYS
from autoscaler.config.node_groups import NODE_STATE_KEYS, NodeStateRules
from autoscaler.decide import settings
from autoscaler.drivers.descriptors import SourceDriver, TargetDriver
from autoscaler.sdk import Config

_END_OWN_DEPLOYMENTS = "end_own_deployments"


@frozen(kw_only=True)
class NomadTargetSettings:
    """The settings of a `nomad-target` block in the agent's config."""

    end_own_deployments: bool = True
    """A policy's `target` block may say otherwise."""
    require_read_job: bool = True
    """Scale no job whose releases the token may not see."""

    @classmethod
    def parse(cls, config: Config) -> "NomadTargetSettings":
        keys = attrs.fields_dict(cls)
        return cls(**{key: settings.flag(config, key) for key in keys if config.get(key)})

    def ends_own_deployments(self, policy_config: Config) -> bool:
        if policy_config.get(_END_OWN_DEPLOYMENTS):
            return settings.flag(policy_config, _END_OWN_DEPLOYMENTS)
        return self.end_own_deployments


def _check_policy(agent: Config, policy: Config) -> None:
    if settings.parse_bool(text := policy.get(_END_OWN_DEPLOYMENTS, "true")) is None:
        raise settings.BadSetting(_END_OWN_DEPLOYMENTS, f"must be true or false, not {text[:40]!r}")


SOURCE = SourceDriver(
    name="nomad-apm",
    keys=(*NODE_STATE_KEYS, *NOMAD_KEYS),
    check_config=NodeStateRules.parse,
    warns_of_unknown_keys=False,
    reaches_nomad=True,
    has_history=False,
)
TARGET = TargetDriver(
    name="nomad-target",
    keys=(*NOMAD_KEYS, *attrs.fields_dict(NomadTargetSettings)),
    policy_keys=("Job", "Group", "Namespace", _END_OWN_DEPLOYMENTS),
    check_config=NomadTargetSettings.parse,
    check_policy=_check_policy,
)
SIZING_TARGET = TargetDriver(
    name="app-sizing-nomad",
    keys=tuple(NOMAD_KEYS),
    policy_keys=("Region", "Namespace", "Job", "Group", "Task", "Resource"),
)
