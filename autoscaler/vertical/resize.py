"""The record of a task's latest resize, and what has come of it. Pure.

It is stored before the job is written, so that any later agent can put the old size back.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import cattrs
from attrs import asdict, evolve, frozen

from autoscaler.decide.sizing.values import Kill
from autoscaler.nomad.api import JobHead
from autoscaler.nomad.job_api import Deployment
from autoscaler.sdk import Direction, PluginError

FORMAT = "1"
WATCHED_FOR = 86_400.0
# Longer than a write can be on its way.
LANDS_WITHIN = 120.0
KILLED = "the task was then killed for want of memory"
_NOT_TRIED_AGAIN_FOR = {Direction.DOWN: 7 * 86_400.0, Direction.UP: 6 * 3600.0}


@frozen(kw_only=True)
class Resize:
    """One resize of one resource of one task."""

    policy: str
    """Its name, for people."""
    before: int
    after: int
    time: float
    job_created: int
    """The job's CreateIndex, since a job that is purged and run again starts its versions anew."""
    version: int
    """The job's version that it makes."""
    failure: str = ""
    was_too_little: int = 0
    """1 if it was growth, and the task was killed for want of memory all the same."""
    closed: float = 0.0
    """When nothing more was to be done about it."""

    @property
    def direction(self) -> Direction:
        return Direction.between(self.before, self.after)

    @property
    def is_to_be_undone(self) -> bool:
        return bool(self.failure and not self.closed)

    def held_until(self, released: float | None) -> float:
        """Before this, the task is not resized that way again. A release may have cured it."""
        if not self.failure or self.was_too_little or (released or 0) > self.time:
            return 0
        return self.time + _NOT_TRIED_AGAIN_FOR[self.direction]

    def is_tried_again(self, size: int, now: float) -> bool:
        """Whether this would repeat growth that was too little, as after Nomad reverted that."""
        is_recent = now - self.time < _NOT_TRIED_AGAIN_FOR[Direction.UP]
        return bool(self.was_too_little) and size <= self.after and is_recent

    def as_items(self) -> dict[str, str]:
        return {"format": FORMAT} | {key: str(value) for key, value in asdict(self).items()}

    @classmethod
    def from_items(cls, items: Mapping[str, str]) -> Self:
        if items.get("format") != FORMAT:
            raise PluginError("the record of its last resize is of a later release of the agent")
        try:
            return cattrs.structure(items, cls)
        except cattrs.BaseValidationError as error:
            where = cattrs.transform_error(error)[0]
            raise PluginError(f"the record of its last resize is damaged: {where}") from None


def judged(
    resize: Resize,
    job: JobHead,
    size: int,
    deployment: Deployment | None,
    kills: Sequence[Kill],
    now: float,
) -> Resize:
    """`deployment` is that of the resize's own version, and `size` what the task reserves now."""
    if job.create_index != resize.job_created:
        return evolve(resize, closed=now)
    if job.version < resize.version:
        return evolve(resize, closed=now) if now - resize.time > LANDS_WITHIN else resize
    if job.version == resize.version and size != resize.after:
        return evolve(resize, closed=now)  # That version is someone else's.
    has_failed = deployment is not None and deployment.status == "failed"
    failure, since = resize.failure, [kill for kill in kills if kill.time >= resize.time]
    if deployment and has_failed:
        failure = failure or f"its deployment failed: {deployment.status_description}"
    if resize.direction is Direction.DOWN and since:
        failure = failure or KILLED
    # Nomad would try on until its progress deadline, by default for ten minutes.
    groups = deployment.task_groups.values() if deployment and deployment.is_active else ()
    if resize.direction is Direction.DOWN and any(each.unhealthy_allocs for each in groups):
        failure = failure or "an allocation of its deployment was unhealthy"
    # Going back would only have it killed sooner.
    grew = resize.direction is Direction.UP
    too_little = grew and bool(failure) and any(kill.limit >= resize.after for kill in since)
    is_over = (
        size != resize.after
        or too_little
        or (has_failed and job.version > resize.version and job.stable)
        or (not failure and now - resize.time > WATCHED_FOR)
    )
    closed = now if is_over else 0.0
    return evolve(resize, failure=failure, was_too_little=int(too_little), closed=closed)
