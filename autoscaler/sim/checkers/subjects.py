import math
from collections.abc import Sequence

from attrs import frozen

from autoscaler.config.agent import PLUGIN_KINDS
from autoscaler.decide.policy import Policy
from autoscaler.sim.knowledge import Knowledge
from autoscaler.sim.scenario.model import Fault
from autoscaler.sim.world import World

# Stated here and not imported, so that a change to the agent's limit has to be meant.
_QUERIES_AT_ONCE = 8


@frozen(kw_only=True)
class Subject:
    """What may be expected of one service's evaluations, and which faults excuse them."""

    name: str
    policies: Sequence[Policy]
    """Every version that the agent may hold."""
    interval: float
    queries: Sequence[str]
    """Those that a metric source must be asked on every tick, whichever version it is."""
    faults: Sequence[Fault]
    """The faults that touch it."""
    outages: Sequence[Fault]
    """The same, less those that only make its source slow."""
    slowness: float
    """The most time that the faults which are not outages add to an evaluation."""

    def troubled_until(self, now: float) -> float:
        """When the last of its outages that has begun ends."""
        return max((each.until for each in self.outages if each.at <= now), default=-math.inf)

    @property
    def takes_turns(self) -> bool:
        """Whether a policy has so many queries that some wait for its others."""
        return any(len(policy.checks) > _QUERIES_AT_ONCE for policy in self.policies)

    @property
    def query_deadline(self) -> float:
        return max(policy.deadline("query") for policy in self.policies)

    @property
    def recovery(self) -> float:
        """From the end of an outage until it is answered again: two intervals, or more if a call
        that hung as the outage ended has a deadline of over one."""
        steps = ("status", "query", "strategy")
        hung = max(policy.deadline(step) for policy in self.policies for step in steps)
        return self.interval + max(self.interval, hung)


def subject_of(name: str, knowledge: Knowledge) -> Subject | None:
    """None if the agent need not evaluate it."""
    world, policies = knowledge.world, knowledge.certain(name)
    # A schedule's window could have closed and opened again between two sweeps.
    if not policies or any(policy.schedule for policy in policies):
        return None
    faults = _touching(world, name, policies)
    asked = {check.query for policy in policies for check in policy.checks if check.query}
    # nomad-apm's queries share a few connections to Nomad, so for them no latency is harmless.
    slow, slowness = (
        _tolerable(faults, policies) if world.prometheus.answers.keys() >= asked else ([], 0.0)
    )
    always = ({c.query for c in policy.checks if not c.schedule} for policy in policies)
    # A pool is not asked about while it is busy with its last change.
    queries = () if name in world.pools else sorted(asked.intersection(*always))
    return Subject(
        name=name,
        policies=policies,
        interval=max(policy.interval for policy in policies),
        queries=[query for query in queries if query in world.prometheus.answers],
        faults=faults,
        outages=[fault for fault in faults if not any(fault is each for each in slow)],
        slowness=slowness,
    )


def _touching(world: World, name: str, policies: Sequence[Policy]) -> list[Fault]:
    near, anywhere = set(world.siblings(name)), False
    if name in world.pools:
        near.update(world.pools)  # Their nodes may be in one pool.
    for query in (check.query for policy in policies for check in policy.checks if check.query):
        if answer := world.prometheus.answers.get(query):
            near.add(answer[0].spec.name)
        elif "/" in query:
            anywhere = True  # nomad-apm's long form can name any service.
    used = (each for p in policies for kind in PLUGIN_KINDS for each in p.plugin_names(kind))
    plugins = {None, *used} if any(fault.plugin for fault in world.scenario.faults) else {None}
    return [
        fault
        for fault in world.scenario.faults
        if fault.plugin in plugins and (anywhere or any(map(fault.covers, near)))
    ]


def _tolerable(faults: Sequence[Fault], policies: Sequence[Policy]) -> tuple[list[Fault], float]:
    """The latencies of the metrics that together take at most half of a query's deadline, and how
    much they take. The longest-lasting count first, since they would excuse the most."""
    rounds = max(math.ceil(len(policy.checks) / _QUERIES_AT_ONCE) for policy in policies)
    room = min(policy.deadline("query") for policy in policies) / 2
    latencies = (fault for fault in faults if (fault.kind, fault.on) == ("latency", "metrics"))
    found, total = [], 0.0
    for fault in sorted(latencies, key=lambda each: each.at - each.until):
        if total + rounds * fault.delay <= room:
            found.append(fault)
            total += rounds * fault.delay
    return found, total
