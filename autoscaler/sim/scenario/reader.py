"""Reads a scenario file whole, and reports every problem in it and in what it names."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from attrs import evolve

from autoscaler.config import files
from autoscaler.config.agent import PLUGIN_KINDS
from autoscaler.config.agent_lint import faults_in
from autoscaler.config.document import Body
from autoscaler.config.problems import Problems, UnreadableFile, suggest
from autoscaler.config.reader import Dialect, Reader
from autoscaler.config.variables import JobspecVariables
from autoscaler.sim.load import DAY, Load, Trace
from autoscaler.sim.nomad.server import JOB_MAX_COUNT
from autoscaler.sim.scenario import pools, setups, tasks, timed_blocks
from autoscaler.sim.scenario.copies import with_copies
from autoscaler.sim.scenario.jobs import group_in, plain_group
from autoscaler.sim.scenario.model import (
    Deploy,
    Reload,
    Scenario,
    Service,
    Setup,
    TaskSpec,
    WorkSpec,
    target_of,
)
from autoscaler.sim.scenario.services import read_service, with_metrics
from autoscaler.sim.scenario.setups import Written
from autoscaler.sim.scenario.work import read_work
from autoscaler.sim.service import instances_for
from autoscaler.text.duration import format_duration

FORMAT_VERSION = 1
MAX_AGENTS = 16
MAX_DURATION = 400 * DAY
A_MONDAY = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
_KEYS = (
    *("version", "start", "duration", "agents"),
    *("service", "pool", "work", "fault", "event", "expect"),
    *(*setups.CONFIG_KEYS, *setups.POLICY_KEYS, *setups.JOB_KEYS),
)


def read_scenario(
    path: str, problems: Problems, variables: JobspecVariables | None = None
) -> Scenario | None:
    variables = variables or JobspecVariables()
    try:
        scenario = scenario_in(files.read_document(path, variables), problems, variables)
    except UnreadableFile as error:
        problems.add(error.problem)
        return None
    problems.add(*(undeclared := list(variables.undeclared()) if scenario else []))
    return None if undeclared else scenario


def scenario_in(
    document: Body, problems: Problems, variables: JobspecVariables | None = None
) -> Scenario | None:
    """None if there are errors."""
    source, errors = document.place.source, len(problems.errors)
    top = Reader(document, problems, Dialect.JSON if files.is_json(source) else Dialect.HCL)
    if (version := top.integer("version", least=1) or 1) > FORMAT_VERSION:
        top.error(
            "version", f"version {version} needs a newer release; this one reads {FORMAT_VERSION}"
        )
        return None
    if not (top.has("service") or top.has("pool")):
        top.error("service", 'this is not a scenario: it has no service "<name>" block, nor a pool')
        return None
    top.allow(_KEYS)
    agents = top.integer("agents", least=1, most=MAX_AGENTS) or 1
    written = Written(with_locks=top.has("agents"), variables=variables or JobspecVariables())
    written = setups.with_policies(setups.with_config(written, top), top)
    written, _ = setups.with_jobs(written, top)
    timed = top.blocks("event", labelled=True)
    written = setups.with_later_drafts(written, timed)
    setup = setups.settle(written, problems)
    if agents > 1 and not setup.config.high_availability.enabled:
        top.error(
            "agents", "several agents need high_availability { enabled = true } in the config"
        )
    for key, cause in faults_in(setup.config.high_availability):
        top.error("agents", f"high_availability: {key} {cause}")
    if len(problems.errors) > errors:
        return None  # The rest would only echo these.

    blocks = _service_blocks(top)
    services = {name: _read_service(block, setup) for name, block in blocks.items()}
    work = [(block, read_work(block)) for block in top.blocks("work", labelled=True)]
    if len(problems.errors) > errors:
        return None
    start = _read_start(top, services)
    written_duration = top.duration("duration")
    services = {name: _aligned(each, start, written_duration) for name, each in services.items()}
    duration = _read_duration(top, services, [each for _, each in work])
    services = {
        name: _with_count(each, blocks[name], setup, start) for name, each in services.items()
    }
    written = _with_every_service(written, blocks, services)
    setup = evolve(setup, jobs=written.jobs)

    if len(problems.errors) > errors:
        return None
    events = []
    for block in sorted(timed, key=lambda each: each.duration("at") or 0):
        event, written = timed_blocks.read_event(block, written, services, duration, agents)
        events += [event] if event else []
    every = [setup, *(event.setup for event in events if isinstance(event, Reload | Deploy))]
    _check_it_can_be_simulated(top, every, services)
    plugins = {
        name for each in every for kind in PLUGIN_KINDS for name in each.config.plugins(kind)
    }
    faults = (
        timed_blocks.read_fault(block, services, sorted(plugins), duration, agents)
        for block in top.blocks("fault", labelled=True)
    )
    scenario = Scenario(
        name=Path(source).stem,
        start=start,
        duration=duration,
        setup=setup,
        services=with_metrics(blocks, services, every),
        faults=[fault for fault in faults if fault],
        events=events,
        agents=agents,
        work=_checked_work(work, written, services, duration),
        expectations=[
            timed_blocks.read_expectation(block, services, duration)
            for block in top.blocks("expect", labelled=True)
        ],
    )
    if len(problems.errors) == errors:
        scenario = with_copies(scenario, blocks)
    return None if len(problems.errors) > errors else scenario


def _service_blocks(top: Reader) -> dict[str, Reader]:
    blocks: dict[str, Reader] = {}
    for block in (*top.blocks("service", labelled=True), *top.blocks("pool", labelled=True)):
        if (first := blocks.setdefault(block.label, block)) is not block:
            block.error("", f"the service at {first.body.place} has the same name")
    if not blocks:
        top.error("service", 'a service "<name>" block is required')
    return blocks


def _read_service(block: Reader, setup: Setup) -> Service:
    if block.path.startswith("pool"):
        return pools.read_pool(block, setup)
    return tasks.with_tasks(read_service(block, setup), block, setup)


def _checked_work(
    read: Sequence[tuple[Reader, WorkSpec]],
    written: Written,
    services: Mapping[str, Service],
    end: float,
) -> list[WorkSpec]:
    found, taken = [], set(written.jobs)
    volumes: dict[tuple[str, str], object] = {}
    for block, work in read:
        found.append(evolve(work, at=timed_blocks.time_within(block, "at", end) or 0))
        if work.tasks and (first := work.tasks[0].at) > end:
            when = f"at {format_duration(first)}, after the scenario's end"
            block.error("trace", f"the trace's first task is {when} at {format_duration(end)}")
        if work.key[:2] in taken:
            block.error("", "another job has the same name")
        elif not any(service.pool for service in services.values()):
            block.error("", "work needs a pool to run on")
        for name, volume in work.csi_volumes.items():
            if volumes.setdefault((work.key[0], name), volume) != volume:
                block.error("csi_volume", "other work gives this volume another plugin or zone")
        taken.add(work.key[:2])
    return found


def _traces(services: Mapping[str, Service]) -> list[Trace]:
    every = services.values()
    uses = (use.shape for each in every for task in each.tasks for use in task.uses.values())
    return [load.trace for load in (*(each.load for each in every), *uses) if load.trace]


def _read_start(top: Reader, services: Mapping[str, Service]) -> float:
    starts = (each.start + each.skip for each in _traces(services) if each.start is not None)
    start = next(starts, A_MONDAY)
    if text := top.text("start"):
        try:
            moment = datetime.fromisoformat(text)
            start = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            start = -1
    if not 0 <= start < 2**32:
        top.error("start", 'start must be a time like "2025-03-01T08:00:00Z", in 1970 to 2105')
    return start


def _aligned(service: Service, start: float, duration: float | None) -> Service:
    """A trace plays by its dates if they overlap the run, and otherwise from its first row."""

    def dated(load: Load) -> Load:
        trace = load.trace
        if trace is None or trace.start is None:
            return load
        whole = trace.length + trace.skip
        if not -(duration or whole) < start - trace.start < whole:
            return load
        return evolve(load, trace=evolve(trace, skip=start - trace.start))

    def of_task(task: TaskSpec) -> TaskSpec:
        uses = {key: evolve(use, shape=dated(use.shape)) for key, use in task.uses.items()}
        return evolve(task, uses=uses)

    return evolve(service, load=dated(service.load), tasks=list(map(of_task, service.tasks)))


def _read_duration(top: Reader, services: Mapping[str, Service], work: Sequence[WorkSpec]) -> float:
    shortest = min((trace.length for trace in _traces(services)), default=None)
    last_end = max((task.at + task.lasts for each in work for task in each.tasks), default=0)
    duration = top.duration("duration") or shortest or last_end or None
    if duration is None or duration > MAX_DURATION:
        top.error("duration", "a duration of at most 400 days is required")
    elif shortest and duration > shortest:
        top.warn("duration", f"a trace ends at {format_duration(shortest)}; its last value holds")
    return duration or MAX_DURATION


def _with_count(service: Service, block: Reader, setup: Setup, start: float) -> Service:
    most = pools.MAX_NODES if service.pool else JOB_MAX_COUNT
    count = block.integer("count", most=most)
    if count is None and (count := (group_in(setup.jobs, service.key) or {}).get("Count")) is None:
        count = instances_for(evolve(service.load, noise=0).at(0, start, ""), service.capacity)
        count = count if service.has_load else 1
        for policy in setup.by_target.get(service.key, ()):
            count = max(policy.min, min(count, policy.max))
    return evolve(service, count=min(count, most))


def _with_every_service(
    written: Written, blocks: Mapping[str, Reader], services: Mapping[str, Service]
) -> Written:
    """Make up a job for each service that has no jobspec."""
    jobs, taken = dict(written.jobs), set()
    for name, service in services.items():
        (namespace, job, group), key = service.key, service.key[:2]
        if service.key in taken:
            blocks[name].error("", "an earlier service is the same group")
        taken.add(service.key)
        if service.pool:
            continue
        if key not in written.jobs:
            groups = [
                *(jobs[key]["TaskGroups"] if key in jobs else ()),
                plain_group(group, service.count),
            ]
            jobs[key] = {"Namespace": namespace, "ID": job, "TaskGroups": groups}
        elif group_in(jobs, service.key) is None:
            hint = suggest(group, (each["Name"] for each in jobs[key]["TaskGroups"]))
            blocks[name].error("group", f'the jobspec of "{job}" has no group "{group}"{hint}')
    return evolve(written, jobs=jobs)


def _check_it_can_be_simulated(
    top: Reader, every: Sequence[Setup], services: Mapping[str, Service]
) -> None:
    known = {service.key for service in services.values()}
    for setup in every:
        sources = setup.config.policy.source
        if not (sources.file.enabled or sources.nomad.enabled):
            top.error("config", "the agent's config enables no policy source")
        for policy in setup.policies:
            if (key := target_of(policy)) not in known and not key[0]:
                top.warn("pool", f'policy "{policy.name}" has no nodes: no pool is "{key[2]}"')
            elif key not in known:
                top.warn(
                    "service", f'policy "{policy.name}" gets no load: no service is {"/".join(key)}'
                )
            limits = (group_in(setup.jobs, key) or {}).get("Scaling")
            if limits and not limits["Min"] <= policy.min <= policy.max <= limits["Max"]:
                why = "Nomad refuses counts outside the jobspec's min and max"
                top.warn("policies", f'policy "{policy.name}" has wider limits than its job: {why}')
    for warning in dict.fromkeys(tasks.without_use(every, services)):
        top.warn("service", warning)
    for name, service in services.items():
        # A pool without a policy is somebody else's nodes.
        scaled = any(service.key in setup.by_target for setup in every)
        if not (scaled or service.pool or service.tasks):
            why = "it has no enabled policy on nomad-target"
            top.warn("service", f'nothing scales service "{name}": {why}')
