"""The tasks of one loaded config."""

from collections.abc import Sequence

import trio
from attrs import define, field

from autoscaler.agent.loading import Loaded
from autoscaler.config.catalog import FileCatalog
from autoscaler.config.problems import Problem
from autoscaler.config.rules import Rules
from autoscaler.nomad.policies import Known, NomadPolicies
from autoscaler.runtime.configuring import start_configuring
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.supervisor import Supervisor


@define
class Catalogs:
    """The policies as last read, which one generation hands to the next."""

    files: FileCatalog = field(factory=FileCatalog)
    nomad: Known = field(factory=Known)


def start_generation(
    nursery: trio.Nursery, loaded: Loaded, runtime: Runtime, catalogs: Catalogs
) -> tuple[Supervisor, Sequence[Problem]]:
    """Return the supervisor, and the errors in the policy files. Nothing here waits."""
    config, rules = loaded.config, Rules.of(loaded.config)
    runtime.writes.set_slots(config.policy_eval.slots)
    supervisor = Supervisor(nursery, start_configuring(nursery, loaded.plugins, runtime), runtime)

    errors = catalogs.files.deliver(loaded.policy_files, rules, supervisor.feed("file"))
    if errors:
        runtime.meter.count("policy.source.error_count", policy_source="file")

    feed = supervisor.feed("nomad")
    if config.policy.source.nomad.enabled:
        watch = NomadPolicies(
            loaded.nomad, config.nomad, rules, catalogs.nomad, feed, runtime.chance
        )
        nursery.start_soon(watch.run, name="nomad policies")
    else:
        catalogs.nomad = Known()
        feed.retain(())

    return supervisor, errors


def set_gauges(supervisor: Supervisor) -> None:
    meter = supervisor.runtime.meter
    meter.gauge("policy.total_num", len(supervisor))
    for kind, in_use in supervisor.runtime.writes.slots_in_use().items():
        meter.gauge(f"policy.queue.{kind}", in_use)
