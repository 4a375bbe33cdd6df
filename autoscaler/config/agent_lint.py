"""Checks a merged agent config for what no single key shows."""

import ipaddress
import re
from collections.abc import Collection, Iterator

from autoscaler.config import connections, layers
from autoscaler.config.agent import (
    ANY,
    PLUGIN_KINDS,
    UNUSED,
    ApplicationSizing,
    HighAvailability,
    Nomad,
)
from autoscaler.config.layers import MergedConfig
from autoscaler.config.origins import Installed
from autoscaler.config.problems import Problem, Problems, suggest
from autoscaler.config.rules import Rules
from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.descriptors import Driver
from autoscaler.net.address import Address

LOG_LEVELS = ("trace", "debug", "info", "warn", "error", "off")
MAX_SHARDS = 64
_MOST_RESIZES = 32
# Nomad allows 128 characters, and sharding adds up to 36.
_LONGEST_PATH = {False: 128, True: 92}
_PAUSE_PATH = re.compile(r"(?=.{1,40}$)(?!nomad/|nomad$)[\w~-]+(/[\w~-]+)*", re.A)
_LABEL = re.compile(r"[a-zA-Z_]\w*", re.A)


def lint_agent(merged: MergedConfig, rules: Rules, problems: Problems) -> None:
    config, policy = merged.config, merged.config.policy

    def note(block: str, key: str, cause: str, *, is_error: bool = True) -> None:
        problems.add(Problem(merged.place(block, key), f"{block}: {key} {cause}", is_error))

    if config.log_level.strip().lower() not in LOG_LEVELS:
        hint = suggest(config.log_level, LOG_LEVELS)
        message = f"log_level {config.log_level[:40]!r} is unknown, so info is used{hint}"
        problems.warn(merged.place("log_level"), message)
    if not _is_host(config.http.bind_address):
        note("http", "bind_address", "must be an IP address or a host name, with no port")
    try:
        connections.nomad_connection(config.nomad)
    except BadSetting as error:
        problems.error(merged.place("nomad", error.key), f"nomad: {error}")
    for kind in (kind for kind, slots in config.policy_eval.slots.items() if slots == 0):
        message = f"policy_eval: workers has {kind} = 0, so {kind} policies never scale"
        problems.warn(merged.place("policy_eval", "workers", kind), message)
    if not re.fullmatch(r"[!-~]*", config.http.api_token.strip()):
        note("http", "api_token", "must be printable ASCII, without spaces")
    if config.http.advertise_address:
        try:
            address = Address.parse(config.http.advertise_address)
            if address.socket or "@" in config.http.advertise_address:
                raise ValueError("must be an http:// or https:// URL with no user or password")
        except ValueError as error:
            note("http", "advertise_address", str(error))
    if config.decision_log.retention < 3600:
        note("decision_log", "retention", "must be at least 1h")
    if config.decision_log.max_size_mb < 1:
        note("decision_log", "max_size_mb", "must be at least 1")
    if policy.pause_path and not _PAUSE_PATH.fullmatch(policy.pause_path):
        form = "at most 40 letters, digits and - _ ~ /, outside nomad/"
        note("policy", "pause_path", f"must be {form}")
    if "*" in policy.pause_namespace:
        note("policy", "pause_namespace", "must name one namespace")
    if policy.watch and not policy.dir:
        note("policy", "watch", "has no effect without dir", is_error=False)
    for key, cause in _faults_in_sizing(config.dynamic_application_sizing):
        note("dynamic_application_sizing", key, cause)
    _warn_of_unused_keys(merged, problems)
    _warn_of_idle_grants(merged, problems)
    for key in (key for key in connections.SINKS if getattr(config.telemetry, key)):
        try:
            connections.sink_address(key, getattr(config.telemetry, key))
        except BadSetting as error:
            problems.warn(merged.place("telemetry", key), f"telemetry: {error}; nothing is sent")
    for key, cause in faults_in(config.high_availability):
        note("high_availability", key, cause, is_error=config.high_availability.enabled)
    for kind in PLUGIN_KINDS:
        for name, plugin in config.plugins(kind).items():
            origin = rules.origins.get((kind, name))
            if origin is None and (driver := rules.built_in.of(kind).get(plugin.driver)):
                _lint_plugin(merged, name, driver, problems)
            elif isinstance(origin, Installed) and (known := origin.keys("KEYS")) is not None:
                _warn_of_unknown_keys(merged, (kind, name), known, problems)


def reasons_not_to_start(merged: MergedConfig) -> Iterator[Problem]:
    """What is wrong only if no other file or flag puts it right."""
    policy = merged.config.policy
    if not (policy.source.nomad.enabled or (policy.source.file.enabled and policy.dir)):
        message = "there is no policy source: enable the nomad source, or set policy.dir"
        yield Problem(merged.place("policy", "source", "nomad", "enabled"), message)


def faults_in(settings: HighAvailability) -> Iterator[tuple[str, str]]:
    """Nomad would refuse these on every attempt, and no agent would ever lead."""
    longest = _LONGEST_PATH[settings.shards > 1]
    if not re.fullmatch(rf"[a-zA-Z0-9_~/-]{{1,{longest}}}", settings.lock_path):
        yield "lock_path", f"must be at most {longest} letters, digits and - _ ~ /"
    elif "" in settings.lock_path.split("/"):
        yield "lock_path", "must not start or end with a /, or have two in a row"
    if "*" in settings.lock_namespace:
        yield "lock_namespace", "must name one namespace"
    if not 10 <= settings.lock_ttl <= 86_400:
        yield "lock_ttl", "must be between 10s and 24h"
    if settings.shards > MAX_SHARDS:
        yield "shards", f"must be at most {MAX_SHARDS}"
    elif settings.shards > 1 and not settings.enabled:
        yield "shards", "has no effect unless enabled is true"


def _faults_in_sizing(settings: ApplicationSizing) -> Iterator[tuple[str, str]]:
    if not _PAUSE_PATH.fullmatch(settings.variable_path):
        yield "variable_path", "must be at most 40 letters, digits and - _ ~ /, outside nomad/"
    if "*" in settings.variable_namespace:
        yield "variable_namespace", "must name one namespace"
    if settings.max_parallel > _MOST_RESIZES:
        yield "max_parallel", f"must be at most {_MOST_RESIZES}"
    if settings.metrics_preload_threshold > 30 * 86_400:
        yield "metrics_preload_threshold", "must be at most 720h"
    for key in ("namespace_label", "job_label", "group_label", "task_label"):
        if not _LABEL.fullmatch(getattr(settings, key)):
            yield key, "must be the name of a Prometheus label"


def _is_host(text: str) -> bool:
    try:
        ipaddress.ip_address(text.removeprefix("[").removesuffix("]"))
    except ValueError:
        return bool(re.fullmatch(r"([A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{0,63}", text))
    return True


def _warn_of_unused_keys(merged: MergedConfig, problems: Problems) -> None:
    # The keys of policy_eval that do nothing here do nothing in nomad-autoscaler either.
    for key in layers.schema_keys():
        if key.path[0] == "telemetry" and key.help == UNUSED and key.path in merged.places:
            message = f"{'.'.join(key.path)} has no effect: Circonus is not supported"
            problems.warn(merged.places[key.path], message)


def _warn_of_idle_grants(merged: MergedConfig, problems: Problems) -> None:
    source = merged.config.policy.source.nomad
    for label, grant in source.namespace.items():
        causes = [
            (key, f'{key} has "{name}", but there is no such {kind}{suggest(name, known)}')
            for key, kind in (("targets", "target"), ("sources", "apm"))
            for name in getattr(grant, key)
            if name not in (known := merged.config.plugins(kind)) and name != ANY
        ]
        for key in ("scale_namespaces", "targets"):
            if source.own_job_only and getattr(grant, key):
                causes.append((key, f"{key} has no effect, since own_job_only is set"))
        for key, cause in causes:
            place = merged.place("policy", "source", "nomad", "namespace", label, key)
            problems.warn(place, f'policy > source "nomad" > namespace "{label}": {cause}')


def _lint_plugin(merged: MergedConfig, name: str, driver: Driver, problems: Problems) -> None:
    kind, config = driver.kind, merged.config.plugins(driver.kind)[name].config
    title = f'{kind} "{name}"'
    if driver.warns_of_unknown_keys:
        _warn_of_unknown_keys(merged, (kind, name), driver.keys, problems)
    try:
        driver.check_config(config)
    except BadSetting as error:
        problems.error(merged.place(kind, name, "config", error.key), f"{title}: {error}")
    try:
        if driver.reaches_nomad:
            connections.nomad_connection(connections.nomad_for_plugin(Nomad(), config, {}))
    except BadSetting as error:
        key = error.key if error.key in config else connections.plugin_key(error.key)
        message = f"{title}: {key}{str(error).removeprefix(error.key)}"
        problems.error(merged.place(kind, name, "config", key), message)


def _warn_of_unknown_keys(
    merged: MergedConfig, plugin: tuple[str, str], known: Collection[str], problems: Problems
) -> None:
    kind, name = plugin
    prefixes = ("nomad_", *(key[:-1] for key in known if key.endswith("*")))
    for key in merged.config.plugins(kind)[name].config:
        if key not in known and not key.startswith(prefixes):
            message = f'{kind} "{name}": unknown key "{key}" has no effect{suggest(key, known)}'
            problems.warn(merged.place(kind, name, "config", key), message)
