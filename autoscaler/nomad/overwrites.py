"""Tells, after a scale call, whether it overwrote a release.

Nomad serves a scale call by copying the job, setting the count and registering the copy. That can
overwrite a release in two ways:

- The release lands between the copy and its registration, and is undone whole. Only from 2.0.1 does
  Nomad refuse the copy then.
- The release lands between our read and the copy, and loses the count that it set. From 1.8.2 the
  job's index prevents that, if the token may read the index.

A version that differs from the one before it only in its counts is a scale call, not a release.
"""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import trio
from attrs import frozen

from autoscaler.nomad import api
from autoscaler.sdk import PluginError, Status
from autoscaler.tasks import time_slices

_INDEXES = {"CreateIndex", "ModifyIndex"}
_NOT_WRITTEN_BY_AUTHORS = _INDEXES | {
    "JobModifyIndex",
    "NomadTokenID",
    "Stable",
    "Status",
    "StatusDescription",
    "SubmitTime",
    "Version",
    "VersionTag",
}


@frozen(kw_only=True)
class ScaleCall:
    """A scale call that Nomad has applied."""

    namespace: str
    job: str
    group: str
    count: int
    basis: Status
    receipt: api.Receipt

    def command(self, name: str, *more: object) -> str:
        arguments = shlex.join([f"-namespace={self.namespace}", self.job, *map(str, more)])
        return f"`nomad job {name} {arguments}`"

    @property
    def title(self) -> str:
        return f'job "{self.job}" in namespace "{self.namespace}"'


@frozen(kw_only=True)
class JobVersion:
    number: int
    index: int
    is_first: bool
    counts: Mapping[str, int]
    spec: object
    """Without the counts and Nomad's bookkeeping."""


async def read_version(job: Mapping[str, Any]) -> JobVersion:
    await trio.lowlevel.checkpoint()  # A job may be large, and other policies have ticks to keep.
    head = api.structure(job, api.JobHead, "job")
    groups = await api.structure_list(job.get("TaskGroups"), dict[str, Any], "job")
    counts = await api.structure_list(groups, api.GroupCount, "job")
    try:
        own = filled(_without(job, _NOT_WRITTEN_BY_AUTHORS | {"TaskGroups"}))
        spec = own, await time_slices.mapped(groups, _group_spec)
    except (AttributeError, RecursionError):
        raise PluginError("Nomad's job has an unexpected form") from None
    return JobVersion(
        number=head.version,
        index=head.job_modify_index,
        is_first=head.create_index == head.job_modify_index,
        counts={group.name: group.count for group in counts},
        spec=spec,
    )


def loss_in_versions(call: ScaleCall, read: int, versions: Sequence[JobVersion]) -> str:
    """What the call overwrote, if anything. `read` is the job's index when it was decided on."""
    ordered = sorted(versions, key=lambda each: each.index)
    written = call.receipt.job_modify_index
    if (ours := next((each for each in ordered if each.index == written), None)) is None:
        raise PluginError("Nomad no longer has the version that the call made")
    # Going back to a release that a later one has replaced would do harm.
    if ordered[-1].spec != ours.spec:
        return ""
    if ours.is_first:
        stop = call.command("stop -purge")
        return f"{call.title} was purged as it was scaled, and is back; {stop} removes it again"
    earlier = [each for each in reversed(ordered) if each.index < written]
    alike = list(itertools.takewhile(lambda each: each.spec == earlier[0].spec, earlier))
    if not alike or (release := alike[-1]).index <= read:
        return ""
    lost = f"version {release.number} of {call.title} was released as it was scaled"
    if release.spec != ours.spec:
        revert = call.command("revert", release.number)
        return f"{lost}, and version {ours.number} has the older spec; {revert} brings it back"
    count = release.counts.get(call.group)
    is_release = len(alike) < len(earlier)
    set_it = is_release and earlier[len(alike)].counts.get(call.group) != count
    if set_it and count == earlier[0].counts.get(call.group) != call.count:
        return f"{lost}, {_count_replaced(call, count)}"
    return ""


def loss_in_events(call: ScaleCall, events: Sequence[api.ScalingEvent]) -> str:
    """All that a token without read-job can see: a count had changed, and no scale call did it."""
    ours = next((each for each in events if each.eval_id == call.receipt.eval_id != ""), None)
    if ours is None or (found := ours.previous_count) in (call.basis.desired, call.count):
        return ""
    since = call.basis.last_event.time if call.basis.last_event else 0
    if any(each.count == found and each.time / 1e9 > since for each in events):
        return ""
    lost = f"a version of {call.title} was released as it was scaled"
    return f"{lost} ({call.command('history')} shows which), {_count_replaced(call, found)}"


def _count_replaced(call: ScaleCall, count: int | None) -> str:
    return (
        f'and its count of {count} for group "{call.group}" was replaced by {call.count}; '
        f"{call.command('scale', call.group, count)} brings it back"
    )


def _group_spec(group: Mapping[str, Any]) -> object:
    scaling = _without(group.get("Scaling") or {}, _INDEXES | {"ID"})
    return filled({**group, "Count": None, "Scaling": scaling})


def _without(fields: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def filled(value: object) -> object:
    """When Nomad copies a job, an empty list or map may become null, or the reverse."""
    if isinstance(value, dict):
        return {k: kept for k, v in value.items() if (kept := filled(v)) is not None} or None
    if isinstance(value, list):
        return [filled(each) for each in value] or None
    return value
