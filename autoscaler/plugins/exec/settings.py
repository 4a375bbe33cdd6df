"""The settings of the `exec` source and node group."""

import re
from collections.abc import Mapping
from functools import partial

from attrs import field, frozen

from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.descriptors import CloudDriver, SourceDriver
from autoscaler.sdk import Config

_REQUIRED = {"apm": ("command",), "target": ("command", "instance_attribute")}
_MAX_PROCESSES = 128
GROUP_KEY = "group"


@frozen(kw_only=True)
class Settings:
    """Which program a block runs, and how."""

    command: str
    env: Mapping[str, str] = field(repr=False)
    instance_attribute: str
    max_processes: int


def parse(kind: str, config: Config) -> Settings:
    for key in _REQUIRED[kind]:
        settings.text(config, key)
    env = {}
    for key, value in config.items():
        if (name := key.removeprefix("env_")) != key:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
                raise BadSetting(key, "is not a variable that an environment can hold")
            env[name] = value
    return Settings(
        command=config["command"],
        env=env,
        instance_attribute=config.get("instance_attribute", ""),
        max_processes=settings.integer(config, "max_processes", least=1) or _MAX_PROCESSES,
    )


def group_in(policy: Config) -> str:
    """A job's author may write it, so it can be neither an option nor a path."""
    name = settings.text(policy, GROUP_KEY)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:@-]{0,254}", name):
        raise BadSetting(GROUP_KEY, "must be a letter or digit, and then those or any of _.:@-")
    return name


SOURCE = SourceDriver(
    name="exec",
    module="autoscaler.plugins.exec.source",
    keys=(*_REQUIRED["apm"], "env_*", "max_processes"),
    check_config=partial(parse, "apm"),
    needs_query=False,
)
CLOUD = CloudDriver(
    name="exec",
    module="autoscaler.plugins.exec.cloud",
    keys=(*_REQUIRED["target"], "env_*", "max_processes"),
    policy_keys=(GROUP_KEY,),
    group_keys=(GROUP_KEY,),
    needed_keys=_REQUIRED["target"],
    check_config=partial(parse, "target"),
    check_policy=lambda agent, policy: group_in(policy),
)
