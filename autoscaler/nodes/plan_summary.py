"""A plan as an operator is shown it. Pure."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from autoscaler.config.limits import LONGEST_NAME
from autoscaler.nodes.membership import Membership
from autoscaler.nodes.node_selectors import Candidate
from autoscaler.nodes.scale_in_plan import ScaleInPlan
from autoscaler.nodes.summaries import JobDemand, NodeFate, PlanSummary
from autoscaler.nomad.jobspec_api import GroupKey, JobKey

_MOST_JOBS = 20
_LONGEST_REASON = 500


class JobLoad(NamedTuple):
    """One task group's running and blocked work, as a share of a node."""

    group: GroupKey
    running: int
    blocked: int
    share: float
    """Of a node, for each."""
    left_out: str = ""


def of_plan(
    membership: Membership,
    plan: ScaleInPlan,
    needed: int | None = None,
    loads: Iterable[JobLoad] = (),
) -> PlanSummary:
    members = (*membership.usable, *membership.unusable, *membership.joining)
    names = {each.node.id: each.node.name for each in members}
    reasons = {each.node.id: _why_it_can_go(each) for each in plan.going}
    nodes = (
        NodeFate(node=names[key], node_id=key, goes=goes, reason=why[:_LONGEST_REASON])
        for goes, by_id in ((True, reasons), (False, plan.staying))
        for key, why in by_id.items()
    )
    return PlanSummary(needed=needed, jobs=_largest(loads), nodes=tuple(nodes))


def summary(plan: ScaleInPlan) -> str:
    """The commonest things that keep the nodes."""
    common = Counter(plan.staying.values()).most_common(3)
    return "; ".join(f"{why[:_LONGEST_REASON]} ({n} node{'s' * (n > 1)})" for why, n in common)


def _largest(loads: Iterable[JobLoad]) -> tuple[JobDemand, ...]:
    by_job: dict[JobKey, list[JobLoad]] = defaultdict(list)
    nodes, waiting = defaultdict[JobKey, float](int), set[JobKey]()
    for each in loads:
        by_job[job := each.group[:2]].append(each)
        nodes[job] += 0 if each.left_out else each.share * (each.running + each.blocked)
        if each.blocked:
            waiting.add(job)
    # Those that wait come first, since they are why a group grows.
    ranked = heapq.nsmallest(_MOST_JOBS, nodes, key=lambda job: (job not in waiting, -nodes[job]))
    return tuple(
        JobDemand(
            job="/".join(job)[:LONGEST_NAME],
            running=sum(each.running for each in by_job[job]),
            blocked=sum(each.blocked for each in by_job[job]),
            nodes=round(nodes[job], 2),
            left_out=max(each.left_out for each in by_job[job])[:_LONGEST_REASON],
        )
        for job in ranked
    )


def _why_it_can_go(node: Candidate) -> str:
    if node.why:
        return node.why
    if node.batch:
        return f'once batch job "{node.batch.job_id}" has finished'
    return "its work can move" if node.working else "it has no work"
