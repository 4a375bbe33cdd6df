"""Every driver that a config could name here. It blocks."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve, frozen

from autoscaler.config import node_groups, origins
from autoscaler.config.agent import PLUGIN_KINDS, AgentConfig
from autoscaler.config.target import COMMON_KEYS
from autoscaler.drivers.descriptors import CloudDriver, Driver
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sdk import PluginError


@frozen(kw_only=True)
class Offer:
    """A driver as `autoscaler plugins` lists it."""

    kind: str | None
    """None for a binary that no block uses."""
    driver: str
    origin: str
    config_keys: Sequence[str] | None = None
    """None where they are not known."""
    policy_keys: Sequence[str] | None = None
    problem: str | None = None


def offers(config: AgentConfig) -> list[Offer]:
    binaries = list(_binaries(config))
    run_instead = {each.driver: each.origin for each in binaries if each.driver != "nomad-apm"}
    found = []
    for kind in PLUGIN_KINDS:
        for offer in (*map(_built_in, BUILT_IN.of(kind).values()), *_installed(kind)):
            path = run_instead.get(offer.driver)
            found.append(evolve(offer, problem=f"{path} runs in its place") if path else offer)
    return found + binaries


def _built_in(driver: Driver) -> Offer:
    offer = Offer(
        kind=driver.kind,
        driver=driver.name,
        origin="built in",
        config_keys=driver.keys,
        policy_keys=driver.policy_keys,
        problem=None if driver.has_its_sdk() else driver.how_to_install(),
    )
    if isinstance(driver, CloudDriver):
        return _as_a_cloud(offer)
    common = COMMON_KEYS if driver.kind == "target" else ()
    return evolve(offer, policy_keys=(*driver.policy_keys, *common))


def _installed(kind: str) -> Iterator[Offer]:
    for entry in sorted(origins.entry_points(kind), key=lambda each: each.name):
        offer = Offer(kind=kind, driver=entry.name, origin=origins.package_of(entry))
        if entry.name in BUILT_IN.of(kind):
            yield evolve(offer, problem="a built-in driver has that name")
            continue
        try:
            found = origins.load(entry)
        except PluginError as error:
            yield evolve(offer, problem=str(error))
            continue
        offer = evolve(offer, config_keys=found.keys("KEYS"), policy_keys=found.policy_keys())
        yield _as_a_cloud(offer) if found.is_cloud else offer


def _as_a_cloud(offer: Offer) -> Offer:
    return evolve(
        offer,
        config_keys=(*(offer.config_keys or ()), "nomad_*"),
        policy_keys=(*(offer.policy_keys or ()), *node_groups.KEYS, *COMMON_KEYS),
    )


def _binaries(config: AgentConfig) -> Iterator[Offer]:
    kinds = {each.driver: kind for kind in PLUGIN_KINDS for each in config.plugins(kind).values()}
    with contextlib.suppress(OSError, ValueError):
        for path in sorted(Path(config.plugin_dir).iterdir()):
            if binary := origins.binary_at(path):
                yield Offer(kind=kinds.get(path.name), driver=path.name, origin=binary.path)
