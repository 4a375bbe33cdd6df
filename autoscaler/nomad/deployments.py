"""The deployment that blocks a scale call: who began it, what it waits for, and if it may end."""

import enum
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from autoscaler.nomad import api
from autoscaler.nomad.job_api import Deployment, GroupProgress
from autoscaler.text.duration import span

END_OWN_AFTER = 30.0


class Origin(enum.StrEnum):
    RELEASE = "a release"
    OWN_CALL = "the autoscaler's own scale call"
    OTHER_CALL = "someone else's scale call"


@frozen(kw_only=True)
class Blocker:
    """An active deployment, with what was read of its job at the same time."""

    deployment: Deployment
    job: api.JobHead
    origin: Origin

    def __str__(self) -> str:
        deployment = self.deployment
        name = f"deployment {deployment.id[:8]} of version {deployment.job_version}"
        return f"{name}, which {self.origin} began, {self._progress()}"

    def why_it_stays(self, *, allowed: bool, waited: float) -> str | None:
        """None if it may be ended now. Otherwise the reason, unless its origin says it all."""
        groups = self.deployment.task_groups.values()
        if self.origin is not Origin.OWN_CALL or self.deployment.status != "running":
            return ""
        # Failing it would halt that release, or set off its auto_revert.
        if not self.job.stable or any(each.desired_canaries for each in groups):
            return "it is left to run, since it also rolls out a version that is not yet stable"
        if not allowed:
            return "it is left to run, since end_own_deployments is false"
        if waited < END_OWN_AFTER:
            return f"it is ended once it has blocked this change for {span(END_OWN_AFTER)}"
        return None

    def _progress(self) -> str:
        groups = self.deployment.task_groups.values()
        if self.deployment.status != "running":
            return f"is {self.deployment.status}"
        unplaced = sum(map(self._unplaced, groups))
        if unplaced:
            what = "1 allocation" if unplaced == 1 else f"{unplaced} allocations"
            return f"waits for the placement of {what}"
        canaries = [each for each in groups if each.awaits_promotion]
        if canaries and all(each.healthy_allocs >= each.desired_canaries for each in canaries):
            return "waits for its canaries to be promoted"
        healthy = sum(each.healthy_allocs for each in groups)
        total = sum(g.desired_canaries if g.awaits_promotion else g.desired_total for g in groups)
        return f"is in progress, with {healthy} of {total} allocations healthy"

    def _unplaced(self, group: GroupProgress) -> int:
        if group.awaits_promotion:
            return max(group.desired_canaries - group.placed_allocs, 0)
        left = max(group.desired_total - group.placed_allocs, 0)
        # A release places a few at a time, and the next as soon as those are healthy.
        takes_turns = self.origin is Origin.RELEASE and group.healthy_allocs < group.placed_allocs
        return 0 if takes_turns else left


def origin_of(deployment: Deployment, job: api.JobHead, groups: Mapping[str, Any]) -> Origin:
    """`groups` are those of a scale status that was read after the job.

    A scale call stamps the version and its event with one time. A version that `auto_revert`
    brings back may keep that time, but it is newer than the event.
    """
    if deployment.job_version == job.version:
        for group in groups.values():
            events = api.structure(group, api.GroupStatus, "scale status").events
            for each in events:
                if isinstance(each, dict) and each.get("Time") == job.submit_time:
                    event = api.structure(each, api.ScalingEvent, "scaling event")
                    if event.count is not None and event.create_index > job.job_modify_index:
                        is_own = "nomad_policy_id" in event.meta
                        return Origin.OWN_CALL if is_own else Origin.OTHER_CALL
    return Origin.RELEASE
