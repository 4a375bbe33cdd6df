import functools
from collections.abc import Iterator

from attrs import define

from autoscaler.config.agent import ANY
from autoscaler.decide.policy import Policy
from autoscaler.sim.calls import Call
from autoscaler.sim.checkers.base import Checker
from autoscaler.sim.nomad.jobs import GroupKey, Json
from autoscaler.sim.scenario.model import key_of


@define
class JobsStayInTheirNamespace(Checker):
    """Checks that a jobspec scales nothing outside its namespace, unless the config grants it.

    It reads the jobs as Nomad holds them, so that it shares no bug with the agent's parser.
    """

    def began(self, call: Call) -> None:
        # A drain is left out, since the agent rightly undoes those of a policy that has stopped.
        if call.kind not in ("scale", "register", "resize", "terminate") or not call.service:
            return
        key = self.world.services[call.service].spec.key
        if (outsider := self._outsiders.get(key)) is None:
            return
        known, grace = self.knowledge, self.longest("scale")
        policies = (
            known.possible_for(call.size, grace)
            if call.size
            else known.possible(call.service, grace)
        )
        if not any(self._is_entitled(policy, key) for policy in policies):
            self.report("tenants", f'"{call.service}" was scaled for {outsider}, with no grant')

    def _is_entitled(self, policy: Policy, key: GroupKey) -> bool:
        home = policy.name.partition("/")[0]
        if policy.origin == "file" or home == key[0]:
            return True
        sources = (setup.config.policy.source.nomad for setup in self.world.scenario.setups)
        return any(
            {key[0] or policy.target, ANY}.intersection(
                grant.scale_namespaces if key[0] else grant.targets
            )
            for source in sources
            for label, grant in source.namespace.items()
            if label in (home, ANY) and not source.own_job_only
        )

    @functools.cached_property
    def _outsiders(self) -> dict[GroupKey, str]:
        """By what it aims at, a job that is in another namespace. A pool is in none."""
        return {
            key: f'job "{job["ID"]}" in namespace "{job["Namespace"]}"'
            for setup in self.world.scenario.setups
            for job in setup.jobs.values()
            for key in _aims_of(job)
            if key[0] != job["Namespace"]
        }


def _aims_of(job: Json) -> Iterator[GroupKey]:
    for group in job["TaskGroups"]:
        own = {"Namespace": job["Namespace"], "Job": job["ID"], "Group": group["Name"]}
        of_tasks = (each for task in group["Tasks"] for each in task.get("ScalingPolicies") or ())
        policies = (each.get("Policy") or {} for each in (group.get("Scaling") or {}, *of_tasks))
        for by_name in (each for policy in policies for each in _objects(policy.get("target"))):
            for written in _objects(next(iter(by_name.values()), None)):
                yield key_of(own | {key: str(value) for key, value in written.items()})


def _objects(value: object) -> list[Json]:
    """A block is an object, or a list of them."""
    listed = value if isinstance(value, list) else [value]
    return [each for each in listed if isinstance(each, dict)]
