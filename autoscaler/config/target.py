"""Reads a policy's `target` block."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from autoscaler.config import node_groups, policy_lint
from autoscaler.config.document import as_text
from autoscaler.config.origins import Installed
from autoscaler.config.reader import Reader
from autoscaler.config.rules import Rules
from autoscaler.decide.settings import parse_bool, required
from autoscaler.drivers.descriptors import CloudDriver
from autoscaler.sdk import Config

_Check = Callable[[Config], object]

COMMON_KEYS: Mapping[str, Callable[[Reader, str], object]] = {
    "dry-run": lambda target, key: bool(target.text(key) and target.flag(key)),
    "settle_timeout": Reader.duration,
}
"""The keys of every target, and how each is read. It sets the `Policy` field of the same name."""


def read_common_keys(target: Reader) -> dict[str, Any]:
    values = {key.replace("-", "_"): read(target, key) for key, read in COMMON_KEYS.items()}
    return {name: value for name, value in values.items() if value is not None}


def read_target(target: Reader, owner: Config, rules: Rules) -> Config | None:
    """The target's config, if that is wholly known. `owner` names a jobspec's own task group."""
    rules.check_plugin("target", target.label, target)
    target, agent = _with_selectors_joined(target), rules.targets.get(target.label)
    driver = rules.built_in.targets.get(rules.driver("target", target.label))
    written = target.all_text()
    config = {**owner, **written}
    if isinstance(driver, CloudDriver):
        _check_cloud(target, driver, driver.stand_in_config if agent is None else agent, written)
    elif driver:
        config["Namespace"] = config.get("Namespace") or "default"
        _allow(target, driver.policy_keys)
        for key in (key for key in ("Job", "Group", "Task") if key in driver.policy_keys):
            if config.get(key) == "" or not (key in config or target.has(key)):
                target.error(key, f"{key} is required")
        target.attempt(driver.check_policy, agent or {}, written)
    elif isinstance(origin := rules.origins.get(("target", target.label)), Installed):
        if origin.is_cloud:
            _check_installed_cloud(target, origin, written)
        elif (own := origin.policy_keys()) is not None:
            _allow(target, own)
    policy_lint.refuse_stray_dry_run(target, in_target=True)
    return config if all(key in written for key in target.names() if target.has(key)) else None


def _with_selectors_joined(target: Reader) -> Reader:
    """A plugin's config holds only text, but a list is the natural way to write several."""
    items = []
    for item in target.body.items:
        if item.key == "node_selector_strategy" and isinstance(item.value, tuple):
            item = evolve(item, value=",".join(as_text(each) or "" for each in item.value))
        items.append(item)
    return evolve(target, body=evolve(target.body, items=tuple(items)))


def _check_cloud(target: Reader, driver: CloudDriver, agent: Config, config: Config) -> None:
    checks: list[_Check] = [partial(driver.check_policy, agent)]
    if driver.grows_without_a_filter and not any(map(target.has, node_groups.NODE_FILTER_KEYS)):
        fix = "set node_class, datacenter or node_pool to let it shrink"
        target.warn("", f"the group only grows, since no node can be drained; {fix}")
    else:
        checks.insert(0, node_groups.GroupSettings.parse)
    _check_node_group(target, config, driver.policy_keys, *checks)


def _check_installed_cloud(target: Reader, cloud: Installed, config: Config) -> None:
    def names_its_group(config: Config) -> None:
        for key in cloud.keys("GROUP_KEYS") or ():
            if not config.get(key):
                raise required(key)

    own_keys = cloud.policy_keys() or ()
    _check_node_group(target, config, own_keys, node_groups.GroupSettings.parse, names_its_group)


def _check_node_group(target: Reader, config: Config, own: Sequence[str], *checks: _Check) -> None:
    _allow(target, known := (*node_groups.KEYS, *own))
    if any(target.has(key) and key not in config for key in (*known, *COMMON_KEYS)):
        return  # Already reported as wrong or unknown.
    if config.get("node_purge") and parse_bool(config["node_purge"]) is None:
        target.warn("node_purge", "node_purge is neither true nor false, so nothing is purged")
    for check in checks:
        target.attempt(check, config)


def _allow(target: Reader, keys: Sequence[str]) -> None:
    target.allow(policy_lint.with_dry_runs((*keys, *COMMON_KEYS), target), strict=False)
