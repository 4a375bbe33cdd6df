"""Reads `service` blocks: which group each is, its load, and what its metrics measure."""

import math
from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve

from autoscaler.config.nomad_query import GroupQuery, NodeQuery, parse_query
from autoscaler.config.problems import UnreadableFile, suggest
from autoscaler.config.reader import Reader
from autoscaler.decide.policy import Check, Policy
from autoscaler.sim.load import DAY, Burst, Load, Ramp, Trace
from autoscaler.sim.nomad.jobs import GroupKey
from autoscaler.sim.scenario.model import (
    MEASURES,
    MetricSpec,
    Service,
    Setup,
    StartupCpu,
    target_of,
)
from autoscaler.sim.scenario.setups import beside
from autoscaler.sim.scenario.traces import TraceOptions, read_trace

_KEYS = (
    *("namespace", "job", "group", "capacity", "count", "copies", "load", "metric"),
    *("startup", "shutdown", "warmup", "room", "task"),
)
_PER_INSTANCE = ("load_per_instance", "utilization")
_STAT = {"cpu": "percent", "cpu-allocated": "ticks", "memory": "use", "memory-allocated": "use"}


def read_service(block: Reader, setup: Setup) -> Service:
    """Its metrics come later, once every version of every policy is known."""
    block.allow(_KEYS)
    key = _which_group(block, setup)
    if block.has("load") or key in setup.by_target or not block.has("task"):
        block.require("capacity")
        block.require("load")
    startup, load = block.duration("startup"), block.block("load")
    warmup, room = block.block("warmup"), block.integer("room")
    return Service(
        name=block.label,
        key=key,
        capacity=block.number("capacity", least=1e-9) or 1.0,
        startup=30.0 if startup is None else startup,
        shutdown=block.duration("shutdown"),
        warmup=_read_warmup(_part(warmup, "lasts", "cpu")) if warmup else None,
        room=math.inf if room is None else room,
        load=read_load(load) if load else Load(),
        has_load=load is not None,
    )


def _read_warmup(block: Reader) -> StartupCpu:
    return StartupCpu(lasts=_time(block, "lasts"), cpu=block.number("cpu") or 0.0)


def with_metrics(
    blocks: Mapping[str, Reader], services: Mapping[str, Service], setups: Sequence[Setup]
) -> dict[str, Service]:
    checks = list(_queried_checks(setups))
    metrics = {
        name: [
            _read_metric(each, services[name], checks)
            for each in block.blocks("metric", labelled=True)
        ]
        for name, block in blocks.items()
    }
    answered: dict[object, tuple[str, MetricSpec]] = {}
    for name, found in metrics.items():
        for metric in found:
            # An allocation has one figure for each resource, whatever is done with it.
            stats = ((services[name].key, _STAT[each]) for _, each in metric.stats)
            answer = (name, evolve(metric, queries=(), stats=()))
            for query in (*metric.queries, *stats):
                if (first := answered.setdefault(query, answer)) != answer:
                    message = f'a metric of service "{first[0]}" answers the same query differently'
                    blocks[name].error("metric", message)
    by_key = {service.key: name for name, service in services.items()}
    strategies = (each for setup in setups for each in setup.config.strategy.items())
    adaptive = {name for name, plugin in strategies if plugin.driver == "adaptive"}
    for policy, check, asked in checks:
        needed = answer_key(check, asked)
        _, known = answered.get(needed, ("", None))
        if known and known.measures in _PER_INSTANCE and check.strategy in adaptive:
            why = (
                f"adaptive needs the total load, and {known.measures} falls as instances are added"
            )
            blocks[answered[needed][0]].warn("metric", f'check "{check.name}": {why}')
        if known is None and (owner := by_key.get(target_of(policy))):
            form = f'metric "{check.name}" {{ measures = "<{"|".join(MEASURES)}>" }}'
            blocks[owner].error("metric", f'say what check "{check.name}" measures: {form}')
    return {name: evolve(service, metrics=metrics[name]) for name, service in services.items()}


def answer_key(check: Check, asked: GroupQuery | None) -> object:
    """Checks with the same one get their answers from the same metric."""
    return (_group_of(asked), _STAT[asked.metric]) if asked else check.query


def _which_group(block: Reader, setup: Setup) -> GroupKey:
    given = (block.text("namespace"), block.text("job") or block.label, block.text("group"))
    targets = [target_of(policy) for policy in (*setup.policies, *setup.sizing)]
    groups = [(*key, each["Name"]) for key, job in setup.jobs.items() for each in job["TaskGroups"]]
    for known in (targets, groups):
        found = {k for k in known if all(a in (None, b) for a, b in zip(given, k, strict=True))}
        if len(found) > 1:
            listed = ", ".join(sorted("/".join(key) for key in found))
            block.error("group", f"set group or namespace to choose one of {listed}")
        if found:
            return min(found)
    if given[2] is None:
        hint = suggest(given[1], (key[1] for key in targets + groups))
        block.error("job", f'no enabled policy and no jobspec is for job "{given[1]}"{hint}')
    return given[0] or "default", given[1], given[2] or ""


def read_load(block: Reader, more_keys: Sequence[str] = ()) -> Load:
    block.allow(("base", "step", "ramp", "daily", "burst", "noise", "trace", *more_keys))
    steps = [_part(each, "at", "to") for each in block.blocks("step")]
    steps += (_part(each, "at", "over", "to") for each in block.blocks("ramp"))
    ramps = (Ramp(_time(each, "at"), _time(each, "over"), each.number("to") or 0) for each in steps)
    load = Load(
        base=block.number("base") or 0.0,
        ramps=sorted(ramps, key=lambda ramp: ramp.at),
        bursts=[_read_burst(each) for each in block.blocks("burst")],
    )
    if daily := block.block("daily"):
        peak = _part(daily, "swing", optional=["peak"]).duration("peak")
        swing = daily.number("swing", most=1) or 0.0
        load = evolve(load, daily_swing=swing, daily_peak=DAY / 2 if peak is None else peak)
    if noise := block.block("noise"):
        size = _part(noise, "size", optional=["every"]).number("size", most=1) or 0.0
        load = evolve(load, noise=size, noise_every=_time(noise, "every") or 60.0)
    if trace := block.block("trace"):
        load = evolve(load, trace=_read_trace(trace), trace_scale=_scale(trace))
    return load


def _read_burst(block: Reader) -> Burst:
    _part(block, "at", "lasts", "add", optional=["every"])
    at, lasts, every = (_time(block, key) for key in ("at", "lasts", "every"))
    return Burst(at, lasts, block.number("add") or 0, every or math.inf)


def _part(block: Reader, *required: str, optional: Sequence[str] = ()) -> Reader:
    block.allow((*required, *optional))
    for key in required:
        block.require(key)
    return block


def _time(block: Reader, key: str) -> float:
    return block.duration(key) or 0.0


def _scale(block: Reader) -> float:
    scale = block.number("scale")
    return 1.0 if scale is None else scale


def _read_trace(block: Reader) -> Trace | None:
    _part(block, "file", optional=["scale", "column", "date_order", "decimal"])
    options = TraceOptions(
        column=block.text("column"),
        date_order=block.choice("date_order", ("mdy", "dmy")),
        decimal=block.choice("decimal", (".", ",")),
    )
    if (name := block.text("file")) is None:
        return None
    try:
        return read_trace(beside(block, name), options)
    except UnreadableFile as error:
        block.problems.add(error.problem)
        return None


def _queried_checks(setups: Sequence[Setup]) -> Iterator[tuple[Policy, Check, GroupQuery | None]]:
    for setup in setups:
        for policy in setup.policies:
            for check in policy.checks:
                if check.query is None:
                    continue
                by_nomad = setup.config.apm[check.source].driver == "nomad-apm"
                asked = parse_query(check.query, policy.target_config) if by_nomad else None
                # Node queries are answered by the simulated nodes themselves.
                if not isinstance(asked, NodeQuery):
                    yield policy, check, asked


def _group_of(asked: GroupQuery) -> GroupKey:
    return asked.namespace, asked.job, asked.group


def _read_metric(
    block: Reader, service: Service, checks: Sequence[tuple[Policy, Check, GroupQuery | None]]
) -> MetricSpec:
    _part(block, "measures", optional=["query", "scale", "max", "delay", "interval"])
    query, most = block.text("query"), block.number("max")
    own = [check for policy, check, _ in checks if target_of(policy) == service.key]
    found = [
        (check, asked)
        for _, check, asked in checks
        if (check.query == query if query else check in own and check.name == block.label)
        and (asked is None or _group_of(asked) == service.key)
    ]
    if not found:
        what = "has this query" if query else "of this service has this name"
        block.warn("query", f"no check {what}{suggest(block.label, (c.name for c in own))}")
    return MetricSpec(
        measures=block.choice("measures", MEASURES) or "load",
        scale=_scale(block),
        max=math.inf if most is None else most,
        delay=_time(block, "delay"),
        interval=max(_time(block, "interval") or 15.0, 1.0),
        queries=tuple(dict.fromkeys(check.query or "" for check, asked in found if not asked)),
        stats=tuple(dict.fromkeys((asked.operation, asked.metric) for _, asked in found if asked)),
    )
