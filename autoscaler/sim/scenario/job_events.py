"""Reads the `event` blocks that happen to jobs."""

import math
from collections.abc import Collection, Mapping

from attrs import evolve

from autoscaler.config.reader import Reader
from autoscaler.sim.nomad.jobs import Json
from autoscaler.sim.nomad.server import JOB_MAX_COUNT
from autoscaler.sim.scenario import setups
from autoscaler.sim.scenario.jobs import CRASHES, USES, group_in
from autoscaler.sim.scenario.model import (
    RESOURCES,
    Deploy,
    DeploymentCommand,
    JobEvent,
    PauseOrder,
    RoomChange,
    ScaleByHand,
    Service,
    TaskCrash,
)
from autoscaler.sim.scenario.setups import Written

KEYS = {
    "deploy": (
        *(*setups.JOB_KEYS, "service", "count", "lasts", "release", "use"),
        *("preserve_counts", "preserve_resources"),
    ),
    "pause": ("service", "lasts"),
    "deployment": ("service", "do"),
    "scale": ("service", "count"),
    "task-crash": ("service", "count"),
    "room": ("service", "count"),
}
COMMANDS = ("fail", "pause", "resume", "promote", "revert")


def read(
    block: Reader, at: float, written: Written, services: Mapping[str, Service]
) -> tuple[Deploy | JobEvent, Written]:
    """Also return what stands written after it."""
    count = block.integer("count", most=JOB_MAX_COUNT)
    if block.label == "deploy":
        return _read_deploy(block, at, count, written, services)
    name = service_in(block, services)
    if block.label == "deployment":
        block.require("do")
        return DeploymentCommand(
            at=at, service=name, do=block.choice("do", COMMANDS) or ""
        ), written
    if block.label == "pause":
        until = math.inf if (lasts := block.duration("lasts")) is None else at + lasts
        return PauseOrder(at=at, service=name, until=until), written
    if block.label == "task-crash":
        return TaskCrash(at=at, service=name, count=1 if count is None else count), written
    if block.label == "room":
        return RoomChange(at=at, service=name, room=math.inf if count is None else count), written
    block.require("count")
    return ScaleByHand(at=at, service=name, count=count or 0), written


def service_in(block: Reader, services: Collection[str]) -> str:
    if not services:
        block.error("", "there is no service for it to happen to")
    elif len(services) > 1:
        block.require("service")
    return block.choice("service", services) or next(iter(services), "")


def _read_deploy(
    block: Reader, at: float, count: int | None, written: Written, services: Mapping[str, Service]
) -> tuple[Deploy, Written]:
    written, supplied = setups.with_jobs(written, block)
    for name, each in services.items():
        if group_in(written.jobs, each.key) is None:
            block.error("", f'this drops the group of service "{name}"')
    jobs = {(job["Namespace"], job["ID"]): job for job in supplied}
    use = block.block("use")
    release = block.choice("release", ("healthy", "crashing")) or (use and "healthy")
    names_one = not jobs or release or count is not None
    if service := services.get(service_in(block, services)) if names_one else None:
        key, job = service.key[:2], written.jobs[service.key[:2]]
        if release and (group := group_in(written.jobs, service.key)):
            own = {CRASHES: release == "crashing"} | ({USES: _factors(use, service)} if use else {})
            tasks = [
                task | own | {"Config": task.get("Config", {}) | {"released": at}}
                for task in group["Tasks"]
            ]
            job = _with(job, service, Tasks=tasks)
            written = evolve(written, jobs={**written.jobs, key: job})
        jobs[key] = job if count is None else _with(job, service, Count=count)
    event = Deploy(
        at=at,
        setup=setups.settle(written, block.problems),
        jobs=list(jobs.values()),
        lasts=block.duration("lasts") or 0.0,
        preserve_counts=bool(block.flag("preserve_counts")),
        preserve_resources=bool(block.flag("preserve_resources")),
    )
    return event, written


def _factors(block: Reader, service: Service) -> Json:
    block.allow(RESOURCES)
    if not service.tasks:
        block.error("", f'service "{service.name}" has no task block, and so no use to multiply')
    found = {resource.value: block.number(name) for name, resource in RESOURCES.items()}
    return {key: factor for key, factor in found.items() if factor is not None}


def _with(job: Json, service: Service, **fields: object) -> Json:
    groups = (g | fields if g["Name"] == service.key[2] else g for g in job["TaskGroups"])
    return job | {"TaskGroups": list(groups)}
