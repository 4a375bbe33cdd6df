"""Checks that a scale call changes a count and nothing else."""

from attrs import define

from autoscaler.sim.checkers.base import Checker
from autoscaler.sim.nomad.jobs import SimJob


@define
class ReleasesAreLeftAlone(Checker):
    """Checks that the agent neither resumes nor halts a release, and reruns no finished work."""

    def scaling(self, job: SimJob) -> None:
        allocations = (each for group in job.groups.values() for each in group.allocations)
        if job.runs_an_earlier_release:
            self.report("releases", f'a scale call resumed the halted release of "{job.id}"')
        elif job.is_parent or job.spec.get("ParentID"):
            self.report("releases", f'"{job.id}" is periodic or parameterized, and was scaled')
        elif job.type == "batch" and any(
            a.status == "complete" and not a.stopping for a in allocations
        ):
            self.report("releases", f'a scale call ran the finished work of "{job.id}" again')

    def failing(self, job: SimJob) -> None:
        version = job.newest
        is_own = version.cause == "scale" and "nomad_policy_id" in (version.scale_meta or {})
        if not (is_own and version.stable) or job.runs_an_earlier_release:
            self.report("releases", f'a deployment of "{job.id}" that was not its own was ended')
