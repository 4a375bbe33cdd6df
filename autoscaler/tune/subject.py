"""Which policy of a scenario is tuned, and whether it can be replayed without the agent."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import frozen

from autoscaler.config.nomad_query import GroupQuery, parse_query
from autoscaler.config.policy import PolicyDraft, job_policy_name
from autoscaler.config.policy_files import policies_in, policy_id
from autoscaler.config.problems import suggest
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.sizing.values import Resource
from autoscaler.decide.strategies import RULES, Adaptive
from autoscaler.runtime.ticks import Ticks
from autoscaler.sim.clock import run_seeded
from autoscaler.sim.nomad.jobs import Json
from autoscaler.sim.scenario.jobs import group_in
from autoscaler.sim.scenario.model import MetricSpec, Scenario, Service, target_of
from autoscaler.sim.world import World

DRIVEN = {name: rule.KEYS for name, rule in RULES.items() if rule is not Adaptive}
"""The strategies that a replay can drive, with their keys."""


class Untunable(Exception):
    """Its message says what to change."""


@frozen
class QueryAnswer:
    """What answers a check's query."""

    metric: MetricSpec
    stats: GroupQuery | None = None
    """Set if the answer comes by way of the allocations' stats."""


@frozen(kw_only=True)
class TunedPolicy:
    """The policy that is tuned, with the scenario and the service that it runs in."""

    scenario: Scenario
    seed: int
    policy: Policy
    draft: PolicyDraft
    service: Service
    drivers: Mapping[str, str]
    """By the name that a check calls its strategy."""
    feeds: Sequence[QueryAnswer | None]
    """One for each check. None where it has no query."""
    first_tick: float

    @property
    def job(self) -> Json:
        return self.scenario.setup.jobs[self.service.key[:2]]

    @property
    def group(self) -> Json:
        return group_in(self.scenario.setup.jobs, self.service.key) or {}


def subject_of(scenario: Scenario, name: str | None, seed: int) -> TunedPolicy:
    if found := list(_disturbances(scenario)):
        raise Untunable(
            f"the scenario has {' and '.join(found)}; tune replays only the load on a task group. "
            "Tune on a copy without that, then rehearse the result here with simulate"
        )
    policy = _choose(scenario.every_policy, name)
    service = next((s for s in scenario.services.values() if s.key == target_of(policy)), None)
    if service is None or not service.has_load:
        raise Untunable(f'policy "{policy.name}" gets no load: no service with one is its group')
    drivers = {name: each.driver for name, each in scenario.setup.config.strategy.items()}
    for cause in _obstacles(scenario, policy, service, drivers):
        raise Untunable(f'policy "{policy.name}" cannot be tuned: {cause}')
    return TunedPolicy(
        scenario=scenario,
        seed=seed,
        policy=policy,
        draft=scenario.setup.drafts[policy.id],
        service=service,
        drivers=drivers,
        feeds=[_feed(scenario, policy, service, check) for check in policy.checks],
        first_tick=_first_tick(scenario, policy, seed),
    )


def _disturbances(scenario: Scenario) -> Iterator[str]:
    if scenario.faults:
        yield "faults"
    if scenario.events:
        yield "events"
    if scenario.has_pools:
        yield "pools"
    if scenario.setup.config.high_availability.enabled:
        yield "high availability"


def _choose(policies: Sequence[Policy], name: str | None) -> Policy:
    if name and any(each.resource and each.name == name for each in policies):
        raise Untunable(f'policy "{name}" sizes a task, and tune searches only for counts')
    if policies and all(each.resource for each in policies):
        raise Untunable("the scenario's policies all size tasks, and tune searches only for counts")
    policies = [each for each in policies if not each.resource]
    found = [each for each in policies if name in (None, each.name)]
    names = sorted({each.name for each in policies})
    listed = ", ".join(f'"{each}"' for each in names)
    if not policies:
        raise Untunable("the scenario has no enabled policy that the simulator can run")
    if not found:
        raise Untunable(f'there is no policy "{name}"{suggest(name or "", names) or f": {listed}"}')
    if len({each.name for each in found}) > 1:
        raise Untunable(f"the scenario has several policies; give -policy one of {listed}")
    if len(found) > 1:
        raise Untunable(f'several policies are named "{found[0].name}"; rename one')
    return found[0]


def _obstacles(
    scenario: Scenario, policy: Policy, service: Service, drivers: Mapping[str, str]
) -> Iterator[str]:
    setup = scenario.setup
    for check in policy.checks:
        if drivers[check.strategy] not in DRIVEN:
            known = ", ".join(sorted(DRIVEN))
            yield f'check "{check.name}" uses strategy "{check.strategy}", and tune drives {known}'
    if policy.dry_run:
        yield "a dry run changes no count; take dry-run out of its target"
    for other in scenario.every_policy:
        if other is policy or target_of(other)[:2] != service.key[:2]:
            continue
        if not other.resource:
            yield f'policy "{other.name}" scales the same job, and the two hold each other up'
        elif other.applies and setup.config.dynamic_application_sizing.apply:
            yield f'policy "{other.name}" restarts the job; tune on a copy without its apply = true'
    if killable := [each.name for each in service.tasks if Resource.MEMORY in each.uses]:
        yield f'task "{killable[0]}" can be killed for its memory; tune on a copy without that use'
    if setup.jobs[service.key[:2]].get("Type") in ("system", "sysbatch"):
        yield "a system job has no count to choose"
    limits = (group_in(setup.jobs, service.key) or {}).get("Scaling")
    if limits and not limits["Min"] <= policy.min <= policy.max <= limits["Max"]:
        yield "Nomad would refuse counts outside the jobspec's min and max, which are narrower"
    if not setup.config.policy_eval.slots.get(policy.type):
        yield f"policy_eval.workers has {policy.type} = 0, so it never scales"


def _feed(scenario: Scenario, policy: Policy, service: Service, check: Check) -> QueryAnswer | None:
    if check.query is None:
        return None
    by_nomad = scenario.setup.config.apm[check.source].driver == "nomad-apm"
    asked = parse_query(check.query, policy.target_config) if by_nomad else None
    for metric in service.metrics:
        if asked is None and check.query in metric.queries:
            return QueryAnswer(metric)
        if (
            isinstance(asked, GroupQuery)
            and (asked.namespace, asked.job, asked.group) == service.key
            and (asked.operation, asked.metric) in metric.stats
        ):
            return QueryAnswer(metric, asked)
    raise Untunable(
        f'policy "{policy.name}" cannot be tuned: check "{check.name}" reads something other '
        f'than a metric of service "{service.name}"'
    )


def _first_tick(scenario: Scenario, policy: Policy, seed: int) -> float:
    """The phase follows from the ID, which is the simulated Nomad's or the simulated file's."""

    async def ask() -> float:
        world = World(scenario, seed)
        world.populate()
        in_jobs = {
            job_policy_name(group.policy["Target"]): group.policy["ID"]
            for job in world.state.jobs.values()
            for group in job.groups.values()
            if group.policy
        }
        in_files = {
            draft.name: policy_id(file, draft.name)
            for file, document in scenario.setup.policy_files.items()
            for draft in policies_in(document).drafts
            if draft.id == policy.id
        }
        ids = in_jobs if policy.origin == "nomad" else in_files
        return Ticks.first(ids[policy.name], policy.interval).due

    return run_seeded(ask, seed)
