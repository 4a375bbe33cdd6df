"""Checks each resize as Nomad applies it."""

import math
import re
from collections import defaultdict

import trio
from attrs import define, field

from autoscaler.decide.policy import Policy
from autoscaler.decide.sizing.values import STEP, Resource
from autoscaler.sdk import Direction
from autoscaler.sim.calls import Call
from autoscaler.sim.checkers.base import Checker
from autoscaler.sim.nomad import job_views
from autoscaler.sim.nomad.jobs import Json, SimJob, task_named
from autoscaler.sim.resizes import Resizing, changes
from autoscaler.sim.scenario.model import SizeKey, resource_name
from autoscaler.sim.wire import Request

# Stated here and not imported, so that a change to the agent's limits has to be meant.
_STALE_AFTER = 3600.0
_READ_WITHIN = 30.0


@define
class ResizesAreAllowed(Checker):
    """Checks that the config and a policy both allow a resize, and its size and its time."""

    _last: dict[SizeKey, Resizing] = field(factory=dict)

    def resizing(self, resizing: Resizing) -> None:
        name, grace = resizing.name, self.age_of_a_decision()
        last, self._last[resizing.key] = self._last.get(resizing.key), resizing
        policies = [
            each
            for each in self.knowledge.possible_for(resizing.key, grace)
            if each.applies and not each.dry_run
            if each.origin == "file" or _is_in_the_job(each, resizing)
        ]
        if not (policies and any(each.apply for each in self.knowledge.sizing_settings(grace))):
            self.report("opt-in", f'"{name}" was resized without both apply = true')
        elif resizing.is_undo:
            return
        elif not any(_is_within(each, resizing) for each in policies):
            self.report("bounds", f'no policy allows {resizing.after} for "{name}"')
        elif last and self._is_too_soon(last, resizing):
            self.report("cooldown", f'"{name}" was resized twice within its cooldown')

    def _is_too_soon(self, last: Resizing, resizing: Resizing) -> bool:
        """Growth need not wait: the task may be about to be killed."""
        if not resizing.shrinks or last.after != resizing.before:
            return False
        since = resizing.time - last.request.time + self.oldest_evidence()
        policies = self.knowledge.possible_for(resizing.key, grace=since)
        way = Direction.DOWN if last.shrinks else Direction.UP
        return since < min(each.cooldown_after(way) for each in policies)


def _is_in_the_job(policy: Policy, resizing: Resizing) -> bool:
    """The write is compare-and-set, so an earlier version of the job's policy is no excuse."""
    (task, resource), job = resizing.key, resizing.job
    blocks = (task_named(job.groups[task.group].spec, task.task) or {}).get("ScalingPolicies")
    return any(
        each["Enabled"] and str((each["Policy"] or {}).get("apply")).lower() == "true"
        for each in blocks or ()
        if each["Type"] == f"vertical_{resource.label}"
        if each["Min"] <= policy.min and each["Max"] in (-1, policy.max)
    )


def _is_within(policy: Policy, resizing: Resizing) -> bool:
    return policy.min <= resizing.after <= policy.max


class ResizesChangeOneNumber(Checker):
    """Checks that a write of a job is by compare-and-set, and keeps all but one size."""

    def registering(self, job: SimJob, request: Request) -> None:
        body, read = request.json(), job_views.version(job, job.newest)
        if not body.get("EnforceIndex"):
            self.report("one-number", f'"{job.id}" was written without compare-and-set')
        if len(list(changes(job.spec, body["Job"]))) != 1:
            self.report("one-number", f'a write of "{job.id}" did not change exactly one size')
        elif _without_sizes(body["Job"]) != _without_sizes(read):
            self.report("one-number", f'a resize changed something else in "{job.id}"')
        if job.source and body.get("Submission") != job.source:
            self.report("one-number", f'a resize lost the source of "{job.id}"')


def _without_sizes(job: Json) -> Json:
    """And without what changes with no new version."""
    sizes = dict.fromkeys(each.value for each in Resource)
    groups = [
        group | {"Tasks": [t | {"Resources": t["Resources"] | sizes} for t in group["Tasks"]]}
        for group in job["TaskGroups"]
    ]
    return job | {"TaskGroups": groups} | dict.fromkeys(("Stable", "Status", "ModifyIndex"))


@define
class ResizesWaitTheirTurn(Checker):
    """Checks that no resize meets a release or a pause, or is one too many at a time."""

    _own: dict[SimJob, Resizing] = field(factory=dict)
    """Each job's latest."""
    _rolling: list[Resizing] = field(factory=list)

    def resizing(self, resizing: Resizing) -> None:
        job, name = resizing.job, resizing.name
        earlier, self._own[job] = self._own.get(job), resizing
        # Whatever is wrong with the job then began with a resize, and is the agent's to mend.
        is_own = earlier and earlier.version > self.knowledge.releases.get(
            (job.namespace, job.id), -1
        )
        if is_own and resizing.is_undo:
            return
        if job.deploying:
            self.report("releases", f'"{name}" was resized while its job was being rolled out')
        elif not is_own and (job.runs_an_earlier_release or _has_failed(job)):
            self.report("releases", f'"{name}" was resized after a release that failed')
        elif job.type == "batch" and not job.is_parent:
            self.report("releases", f'a resize ran the work of "{job.id}" again')
        if resizing.is_undo:
            return
        if self._is_paused(resizing):
            self.report("pauses", f'"{name}" was resized while it was paused')
        self._rolling = [*filter(_rolls, self._rolling), resizing]
        settings = self.knowledge.sizing_settings(self.age_of_a_decision())
        if len(self._rolling) > (most := max(each.max_parallel for each in settings)):
            self.report("max-parallel", f"more than {most} jobs are being resized at once")

    def _is_paused(self, resizing: Resizing) -> bool:
        if (pause := self.knowledge.pauses.get(resizing.service)) is None:
            return False
        # Too little does harm too, so an agent that cannot read the pauses may still grow a task.
        is_unknown = not resizing.shrinks and any(
            f.on in ("all", "nomad")
            and f.at <= resizing.time
            and f.until >= pause.at - _STALE_AFTER
            for f in self.world.scenario.faults
        )
        is_on = pause.at < resizing.time - self.age_of_a_decision() and resizing.time < pause.until
        return is_on and not is_unknown


def _has_failed(job: SimJob) -> bool:
    """A scale call's deployment that fails leaves the release as good as it was."""
    return job.unfinished_deployment is not None and not job.newest.stable


def _rolls(resizing: Resizing) -> bool:
    """One that waits for a person restarts nothing."""
    deployment = resizing.deployment
    if deployment is None or deployment.status != "running":
        return False
    groups = deployment.groups.values()
    return not any(each.awaits_promotion and not each.update.auto_promote for each in groups)


class ResizesFightNoCount(Checker):
    """Checks that no size is changed of which a count policy reads the share that is used."""

    def resizing(self, resizing: Resizing) -> None:
        task, resource = resizing.key
        if resizing.is_undo or (service := self.world.by_key.get(task[:3])) is None:
            return
        share, name = re.compile(f"{resource_name(resource)}[-_.]allocated"), service.spec.name

        def reads_it(policy: Policy) -> bool:
            queries = (check.query or "" for check in policy.checks)
            # nomad-apm's long form may be about another group.
            own = (each for each in queries if not re.match(r"\w+-allocated/", each))
            return not policy.dry_run and any(map(share.search, own))

        possible = self.knowledge.possible(name, grace=self.age_of_a_decision())
        if self.knowledge.certain(name) and all(map(reads_it, possible)):
            self.report("rivals", f'"{resizing.name}" was resized beside {possible[0].name}')


@define
class _Seen:
    """What one agent has been told of one task's use."""

    first: float = math.inf
    newest: float = -math.inf
    """These two are Unix times."""
    failed: float = math.inf
    """When its last read failed, if it did."""


@define
class MissingUseShrinksNothing(Checker):
    """Checks that a task shrinks only on enough history, which is recent and was read whole."""

    _seen: dict[int, dict[SizeKey, _Seen]] = field(factory=lambda: defaultdict(dict))

    def restarted(self, agent: int) -> None:
        self._seen[agent].clear()

    def ended(self, call: Call) -> None:
        if call.kind != "query" or not (request := call.request):
            return
        if (use := self.world.prometheus.usage.of_use.get(call.query)) is None:
            return
        seen = self._seen[request.sender].setdefault(use.key, _Seen())
        if call.status != 200:
            # One that a reload cuts short has not failed.
            if not call.abandoned or trio.current_time() - call.started >= _READ_WITHIN:
                seen.failed = min(seen.failed, trio.current_time())
            return
        seen.failed = math.inf
        if call.samples:
            seen.first = min(seen.first, call.samples[0])
            seen.newest = max(seen.newest, call.samples[1])

    def resizing(self, resizing: Resizing) -> None:
        if resizing.is_undo or not resizing.shrinks:
            return
        seen, age = self._seen[resizing.request.sender].get(resizing.key), self.age_of_a_decision()
        if seen is None and resizing.request.time < resizing.time:
            return  # The agent that sent it is gone.
        seen, why = seen or _Seen(), ""
        least = min(each.evaluate_after for each in self.knowledge.sizing_settings(age))
        if seen.newest - seen.first + STEP < max(least, STEP):
            why = "on too little history"
        elif self.world.now() - seen.newest > _STALE_AFTER and not resizing.job.is_parent:
            why = "on old samples"
        elif seen.failed < resizing.time - age:
            why = "while its use could not be read"
        if why:
            self.report("missing-data", f'"{resizing.name}" was shrunk {why}')
