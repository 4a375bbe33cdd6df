"""Reads `fault`, `event` and `expect` blocks."""

import math
import re
from collections.abc import Collection, Iterator, Mapping

from attrs import evolve

from autoscaler.config.agent_lint import MAX_SHARDS
from autoscaler.config.problems import suggest
from autoscaler.config.reader import Reader
from autoscaler.sim.scenario import job_events, model, pools, setups
from autoscaler.sim.scenario.setups import Written
from autoscaler.text.duration import format_duration, parse_duration

POOL_CALLS = ("nodes", "drain", "cloud", "terminate")
_CALLS = ("all", "nomad", "policies", "status", "scale", "metrics", *POOL_CALLS, "lock")
_STEPS = ("all", "status", "query", "strategy", "scale", "configure")
# For each kind of fault, what it can be on (the first is the default) and its own keys.
FAULTS: Mapping[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "hang": (_CALLS, ()),
    "stall": (_CALLS, ()),
    "latency": (_CALLS, ("delay",)),
    "refuse": (_CALLS, ()),
    "cut": (_CALLS, ()),
    "error": (_CALLS, ("status",)),
    "lost-reply": (("scale", "drain", "terminate", "lock"), ()),
    "nan": (("metrics",), ()),
    "empty": (("metrics",), ()),
    "partial": (("metrics",), ()),
    "stale": (("metrics",), ()),
    "plugin-raises": (_STEPS, ("plugin",)),
    "plugin-hangs": (_STEPS, ("plugin",)),
}
_EVENTS = {
    "reload": (*setups.CONFIG_KEYS, *setups.POLICY_KEYS, "broken", "times", "every"),
    **job_events.KEYS,
    "crash": ("down", "on_agent", "shards"),
    "restart": ("down", "on_agent", "shards"),
    "index-reset": (),
    "cloud": ("pool", *pools.CLOUD_KEYS),
    "node": ("pool", *pools.NODE_KEYS),
}
_OF_POOLS = ("ineligible", "blocked", "drains", "terminations", "killed")
COUNTS = ("desired", "running", *_OF_POOLS[:2])
_TOTALS = ("actions", "status_reads", "time_short", "instance_hours", *_OF_POOLS[2:])
_SIZES = ("reserved", "advice")
_SIZE_TOTALS = ("resizes", "undone", "kills", "slack", "time_above")
DURATIONS = ("time_short", "time_above")
_MOMENT = 1e-6


def read_fault(
    block: Reader, services: Collection[str], plugins: Collection[str], end: float, agents: int
) -> model.Fault | None:
    if not _is_one_of(block, FAULTS):
        return None
    places, own_keys = FAULTS[block.label]
    on_agent = () if "plugin" in own_keys else ("on_agent",)
    block.allow(("at", "lasts", "on", "service", "pool", "rate", *own_keys, *on_agent))
    if block.label == "latency":
        block.require("delay")
    at = time_within(block, "at", end) or 0.0
    rate = block.number("rate", most=1)
    lasts = block.duration("lasts")
    return model.Fault(
        kind=block.label,
        on=block.choice("on", places) or places[0],
        at=at,
        until=math.inf if lasts is None else at + lasts,
        service=block.choice("pool", services) or block.choice("service", services),
        plugin=block.choice("plugin", plugins),
        rate=1.0 if rate is None else rate,
        delay=block.duration("delay") or 0.0,
        status=block.integer("status", least=400, most=599) or 500,
        agent=block.integer("on_agent", least=1, most=agents),
    )


def read_event(
    block: Reader, written: Written, services: Mapping[str, model.Service], end: float, agents: int
) -> tuple[model.Event | None, Written]:
    """Also return what stands written after it."""
    if not _is_one_of(block, _EVENTS):
        return None, written
    block.allow(("at", *_EVENTS[block.label]))
    block.require("at")
    at = time_within(block, "at", end) or 0.0
    if block.label in ("cloud", "node"):
        names = [name for name, each in services.items() if each.pool]
        return pools.read_change(block, at, names), written
    services = {name: each for name, each in services.items() if not each.pool}
    if block.label == "reload":
        edited = setups.with_policies(setups.with_config(written, block), block)
        event = model.Reload(
            at=at,
            setup=setups.settle(edited, block.problems),
            broken=block.choice("broken", ("config", "policies")),
            times=block.integer("times", least=1, most=100_000) or 1,
            every=block.duration("every") or 1.0,
        )
        if event.broken == "policies" and edited != written:
            block.error("broken", 'broken = "policies" cannot be combined with an edit')
        return event, written if event.broken else edited
    if block.label in job_events.KEYS:
        return job_events.read(block, at, written, services)
    if block.label == "index-reset":
        return model.IndexReset(at=at), written
    restart = model.Restart(
        at=at,
        down=block.duration("down") or 0.0,
        crash=block.label == "crash",
        agent=block.integer("on_agent", least=1, most=agents) or 1,
        shards=block.integer("shards", least=1, most=MAX_SHARDS),
    )
    return restart, written


def read_expectation(
    block: Reader, services: Mapping[str, model.Service], end: float
) -> model.Expectation:
    measures = (*COUNTS, *_TOTALS, *model.RESOURCES)
    block.allow(("service", "pool", "task", "at", "from", "until", "logged", *measures))
    start, until = time_within(block, "from", end) or 0.0, time_within(block, "until", end)
    if (at := time_within(block, "at", end)) is not None:
        for key in filter(block.has, ("from", "until", "logged", *_TOTALS)):
            block.error(key, f"{key} is about a span of time: use from and until, not at")
        start = min(at, end - _MOMENT)
        until = start + _MOMENT
    until = end if until is None else until
    if until <= start:
        block.error("until", "until must be later than from")
    wanted = [each for key in (*COUNTS, *_TOTALS) if (each := _wanted(block, key))]
    wanted += _wanted_of_sizes(block)
    if not any(map(block.has, ("logged", *measures))):
        block.error("", f"it expects nothing; set one of {', '.join(measures)} or logged")
    name = block.choice("pool", [name for name, each in services.items() if each.pool]) or ""
    if not block.has("pool"):
        name = job_events.service_in(block, services) if wanted else ""
        name = name or block.choice("service", services) or ""
    if name and not services[name].pool:
        for key in filter(block.has, _OF_POOLS):
            block.error(key, f'{key} is about a pool, and "{name}" is a service')
    return model.Expectation(
        name=block.label,
        service=name,
        start=start,
        end=until,
        wanted=wanted,
        logged=block.text("logged"),
        task=_which_task(block, services.get(name)),
    )


def _wanted_of_sizes(block: Reader) -> Iterator[model.ExpectedRange]:
    for name in model.RESOURCES:
        if (inner := block.block(name)) is None:
            continue
        keys = [key for key in (*_SIZES, *_SIZE_TOTALS) if key != "kills" or name == "memory"]
        inner.allow(keys)
        if not inner.names():
            inner.error("", f"it expects nothing; set one of {', '.join(keys)}")
        for key in filter(inner.has, _SIZE_TOTALS if block.has("at") else ()):
            inner.error(key, f"{key} is about a span of time: use from and until, not at")
        found = filter(None, (_wanted(inner, key) for key in keys))
        yield from (evolve(each, measure=f"{name} {each.measure}") for each in found)


def _which_task(block: Reader, service: model.Service | None) -> str:
    if not (service and (asked := list(filter(block.has, model.RESOURCES)))):
        if service and block.has("task"):
            block.error("task", "task says what a cpu or memory block is about, and there is none")
        return ""
    tasks = {each.name: each for each in service.tasks}
    if not tasks:
        block.error(asked[0], f'"{service.name}" has no task block')
        return ""
    if len(tasks) > 1:
        block.require("task")
    name = block.choice("task", tasks) or next(iter(tasks))
    for key in (each for each in asked if model.RESOURCES[each] not in tasks[name].uses):
        block.error(key, f'task "{name}" has no {key} block')
    return name


def time_within(block: Reader, key: str, end: float) -> float | None:
    time = block.duration(key)
    if time is not None and time > end:
        block.error(key, f"{key} is after the scenario's end, at {format_duration(end)}")
    return time


def _is_one_of(block: Reader, kinds: Collection[str]) -> bool:
    if block.label not in kinds:
        block.error("", f"the kinds are {', '.join(kinds)}{suggest(block.label, kinds)}")
    return block.label in kinds


def _wanted(block: Reader, key: str) -> model.ExpectedRange | None:
    if (text := block.text(key)) is None:
        return None
    parse = parse_duration if key in DURATIONS else float
    low, dots, high = text.replace(" ", "").partition("..")
    try:
        if match := re.fullmatch(r"([<>])=(.*)", low + dots + high):
            limit = parse(match[2])
            least, most = (-math.inf, limit) if match[1] == "<" else (limit, math.inf)
        else:
            least, most = parse(low), parse(high if dots else low)
    except ValueError:
        least = most = math.nan
    if not least <= most:
        one, two = ("1m", "5m") if key in DURATIONS else ("2", "5")
        block.error(key, f'{key} must be like "{one}", "<= {two}", ">= {one}" or "{one}..{two}"')
        return None
    return model.ExpectedRange(key, least, most, text)
