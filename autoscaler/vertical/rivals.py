"""The count policies that a resize would fight.

One that holds use at a share of the reservation adds allocations when a task is made smaller. Each
then uses less, so the task is made smaller again.
"""

import math
from collections.abc import Iterable, Iterator

import trio
from attrs import define, field

from autoscaler.config.nomad_query import GroupQuery, query_if_valid
from autoscaler.config.policy import group_key
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.runtime.state import PolicyStore

_FRESH_FOR = 30.0
_Key = tuple[tuple[str, str, str], str, Resource]
"""A group, its task or nothing for all of them, and a resource."""


@define
class Rivals:
    """An index of the running policies, since each sizing policy asks on every tick."""

    _found: dict[_Key, str] = field(factory=dict)
    _made: float = -math.inf

    def of(self, store: PolicyStore, task: TaskKey, resource: Resource, *, afresh: bool) -> str:
        """The name of one, if there is any."""
        if afresh or trio.current_time() - self._made >= _FRESH_FOR:
            policies = (each.policy for each in store.states.values())
            self._found, self._made = dict(_shares_read(policies)), trio.current_time()
        keys = ((task[:3], name, resource) for name in ("", task.task))
        return next(filter(None, map(self._found.get, keys)), "")


def _shares_read(policies: Iterable[Policy]) -> Iterator[tuple[_Key, str]]:
    for policy in (each for each in policies if not (each.resource or each.dry_run)):
        for check in policy.checks:
            yield from ((key, policy.name) for key in _of_a_check(policy, check))


def _of_a_check(policy: Policy, check: Check) -> Iterator[_Key]:
    """Other sources' queries are only searched for the names of Nomad's metrics."""
    if not check.query or "allocated" not in check.query:
        return
    asked = query_if_valid(check.query, policy.target_config)
    if isinstance(asked, GroupQuery):
        if asked.metric.endswith("-allocated"):
            resource = Resource.CPU if asked.is_about_cpu else Resource.MEMORY
            yield (asked.namespace, asked.job, asked.group), asked.task, resource
    elif "Group" in policy.target_config:
        text = check.query.replace(".", "_")
        for resource, name in ((Resource.CPU, "cpu"), (Resource.MEMORY, "memory")):
            if f"{name}_allocated" in text:
                yield group_key(policy.target_config), "", resource
