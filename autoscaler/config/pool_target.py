"""Checks the `target` block of a policy that scales a cloud's group of nodes."""

from collections.abc import Callable, Sequence
from functools import partial

from attrs import evolve

from autoscaler.config import clouds, node_groups, policy_lint, scripts
from autoscaler.config.document import as_text
from autoscaler.config.origins import Installed
from autoscaler.config.reader import Reader
from autoscaler.decide.settings import BadSetting, parse_bool, required
from autoscaler.sdk import Config

_Check = Callable[[Config], object]


def with_selectors_joined(target: Reader) -> Reader:
    """A plugin's config holds only text, but a list is the natural way to write several."""
    items = []
    for item in target.body.items:
        if item.key == "node_selector_strategy" and isinstance(item.value, tuple):
            item = evolve(item, value=",".join(as_text(each) or "" for each in item.value))
        items.append(item)
    return evolve(target, body=evolve(target.body, items=tuple(items)))


def check_pool_target(target: Reader, driver: str, agent: Config | None, config: Config) -> None:
    if driver == scripts.DRIVER:
        _check(
            target, config, (scripts.GROUP_KEY,), node_groups.GroupSettings.parse, scripts.group_in
        )
        return
    checks: list[_Check] = [partial(clouds.check_policy, driver, agent)]
    if driver in clouds.POOL_OPTIONAL and not any(map(target.has, node_groups.POOL_KEYS)):
        fix = "set node_class, datacenter or node_pool to let it shrink"
        target.warn("", f"the group only grows, since no node can be drained; {fix}")
    else:
        checks.insert(0, node_groups.GroupSettings.parse)
    _check(target, config, clouds.POLICY_KEYS[driver], *checks)


def check_installed_cloud(target: Reader, cloud: Installed, config: Config) -> None:
    def names_its_group(config: Config) -> None:
        for key in cloud.keys("GROUP_KEYS") or ():
            if not config.get(key):
                raise required(key)

    _check(
        target, config, cloud.policy_keys() or (), node_groups.GroupSettings.parse, names_its_group
    )


def _check(target: Reader, config: Config, own_keys: Sequence[str], *checks: _Check) -> None:
    known = (*node_groups.KEYS, *own_keys, "dry-run", "settle_timeout")
    target.allow(policy_lint.with_dry_runs(known, target), strict=False)
    if any(target.has(key) and key not in config for key in known):
        return  # Already reported as wrong or unknown.
    if config.get("node_purge") and parse_bool(config["node_purge"]) is None:
        target.warn("node_purge", "node_purge is neither true nor false, so nothing is purged")
    for check in checks:
        try:
            check(config)
        except BadSetting as error:
            if error.key != "settle_timeout":  # It is read, and reported, for every target.
                target.error(error.key, str(error))
