"""Every driver that a config could name here. It blocks."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
from attrs import evolve, frozen

from autoscaler.config import (
    clouds,
    connections,
    drivers,
    job_target,
    node_groups,
    origins,
    scripts,
    sources,
)
from autoscaler.config.agent import PLUGIN_KINDS, AgentConfig, Nomad
from autoscaler.decide.strategies import RULES
from autoscaler.sdk import PluginError

_NOMAD_KEYS = (
    "nomad_config_inherit",
    *(connections.plugin_key(key.name) for key in attrs.fields(Nomad) if key.type in (str, bool)),
)
_OF_EVERY_TARGET = ("dry-run", "settle_timeout")


@frozen(kw_only=True)
class Offer:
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
        for offer in (
            *(_built_in(kind, name) for name in drivers.AVAILABLE[kind]),
            *_installed(kind),
        ):
            path = run_instead.get(offer.driver)
            found.append(evolve(offer, problem=f"{path} runs in its place") if path else offer)
    return found + binaries


def _built_in(kind: str, driver: str) -> Offer:
    config: Sequence[str] = ()
    policy: Sequence[str] = ()
    if kind == "strategy":
        policy = tuple(RULES[driver].KEYS)
    elif driver == scripts.DRIVER:
        config, policy = scripts.AGENT_KEYS[kind], (scripts.GROUP_KEY,) if kind == "target" else ()
    elif kind == "apm":
        config = sources.AGENT_KEYS.get(driver) or (*node_groups.FILTER_KEYS, *_NOMAD_KEYS)
    elif driver in clouds.AGENT_KEYS:
        config, policy = clouds.AGENT_KEYS[driver], clouds.POLICY_KEYS[driver]
    else:
        config = (*_NOMAD_KEYS, *job_target.AGENT_KEYS)
        policy = (*job_target.POLICY_KEYS, *_OF_EVERY_TARGET)
    offer = Offer(
        kind=kind,
        driver=driver,
        origin="built in",
        config_keys=config,
        policy_keys=policy,
        problem=None if drivers.has_its_sdk(driver) else drivers.how_to_install(driver),
    )
    return _as_a_pool(offer) if kind == "target" and driver in drivers.CLOUDS else offer


def _installed(kind: str) -> Iterator[Offer]:
    for entry in sorted(origins.entry_points(kind), key=lambda each: each.name):
        offer = Offer(kind=kind, driver=entry.name, origin=origins.package_of(entry))
        if entry.name in drivers.AVAILABLE[kind]:
            yield evolve(offer, problem="a built-in driver has that name")
            continue
        try:
            found = origins.load(entry)
        except PluginError as error:
            yield evolve(offer, problem=str(error))
            continue
        offer = evolve(offer, config_keys=found.keys("KEYS"), policy_keys=found.policy_keys())
        yield _as_a_pool(offer) if found.is_cloud else offer


def _as_a_pool(offer: Offer) -> Offer:
    return evolve(
        offer,
        config_keys=(*(offer.config_keys or ()), "nomad_*"),
        policy_keys=(*(offer.policy_keys or ()), *node_groups.KEYS, *_OF_EVERY_TARGET),
    )


def _binaries(config: AgentConfig) -> Iterator[Offer]:
    kinds = {each.driver: kind for kind in PLUGIN_KINDS for each in config.plugins(kind).values()}
    with contextlib.suppress(OSError, ValueError):
        for path in sorted(Path(config.plugin_dir).iterdir()):
            if binary := origins.binary_at(path):
                yield Offer(kind=kinds.get(path.name), driver=path.name, origin=binary.path)
