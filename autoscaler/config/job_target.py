"""The settings of `nomad-target`."""

import attrs
from attrs import frozen

from autoscaler.decide import settings
from autoscaler.sdk import Config

END_OWN_DEPLOYMENTS = "end_own_deployments"


@frozen(kw_only=True)
class Settings:
    """Those of its block in the agent's config."""

    end_own_deployments: bool = True
    """A policy's `target` block may say otherwise."""
    require_read_job: bool = True
    """Scale no job whose releases the token may not see."""

    @classmethod
    def parse(cls, config: Config) -> "Settings":
        return cls(**{key: settings.flag(config, key) for key in AGENT_KEYS if config.get(key)})

    def ends_own_deployments(self, policy_config: Config) -> bool:
        if policy_config.get(END_OWN_DEPLOYMENTS):
            return settings.flag(policy_config, END_OWN_DEPLOYMENTS)
        return self.end_own_deployments


AGENT_KEYS = tuple(attrs.fields_dict(Settings))
POLICY_KEYS = ("Job", "Group", "Namespace", END_OWN_DEPLOYMENTS)
