"""Reads `pool` and `work` blocks, and the events that happen to pools."""

import math
from collections.abc import Collection
from typing import Any

from autoscaler.cluster.packing import Size
from autoscaler.config.pools import CLASSLESS, POOL_KEYS
from autoscaler.config.reader import Reader
from autoscaler.sim.load import Load
from autoscaler.sim.nomad.jobs import Json
from autoscaler.sim.nomad.nodes import Machine
from autoscaler.sim.scenario.model import (
    CloudChange,
    CloudState,
    NodeChange,
    Pool,
    Service,
    Setup,
    Work,
    pool_key,
    target_of,
)
from autoscaler.sim.scenario.services import read_load

MAX_NODES = 5000
CLOUD_KEYS = ("min", "max", "quota", "never_join", "termination_suspended", "refreshing")
NODE_KEYS = ("do", "node", "deadline", "by")
_SIZE_KEYS = ("cpu", "memory", "cores")
_DOINGS = ("drain", "cancel-drain", "disable", "enable", "protect", "fail")


def read_pool(block: Reader, setup: Setup) -> Service:
    own = ("group", "count", "startup", "on_premises", "capacity", "load", "metric")
    block.allow((*own, *_SIZE_KEYS, *POOL_KEYS, *CLOUD_KEYS))
    if load := block.block("load"):
        block.require("capacity")
    key, startup = pool_key(block.text("group") or block.label), block.duration("startup")
    target = next((p.target_config for p in setup.policies if target_of(p) == key), {})
    where = {name: text for name in POOL_KEYS if (text := block.text(name) or target.get(name))}
    if where.get("node_class") == CLASSLESS:
        del where["node_class"]
    pool = Pool(
        machine=Machine(size=_size(block, Size(4000, 4000, 4)), **where),
        cloud=CloudState(**_cloud_values(block)),
        has_load=load is not None,
        on_premises=bool(block.flag("on_premises")),
    )
    return Service(
        name=block.label,
        key=key,
        capacity=(load and block.number("capacity", least=1e-9)) or 1.0,
        startup=120.0 if startup is None else startup,
        load=read_load(load) if load else Load(),
        pool=pool,
    )


def read_work(block: Reader, at: float) -> Work:
    own = ("type", "count", "at", "lasts", "shutdown", "ghosts", "distinct_hosts")
    block.allow((*own, *_SIZE_KEYS, *POOL_KEYS))
    size, count = _size(block, Size(100, 300, 0)), block.integer("count", most=10 * MAX_NODES)
    constraints = [{"Operand": "distinct_hosts"}] if block.flag("distinct_hosts") else []
    if node_class := block.text("node_class"):
        constraints.append({"LTarget": "${node.class}", "Operand": "=", "RTarget": node_class})
    group: Json = {
        "Name": "work",
        "Count": 1 if count is None else count,
        "Tasks": [{"Resources": {"CPU": size.cpu, "MemoryMB": size.memory, "Cores": size.cores}}],
        "Constraints": constraints,
        # With no deployment, it waits for room for as long as that takes.
        "Update": {"MaxParallel": 0},
    }
    job = {
        "Namespace": "default",
        "ID": block.label,
        "Type": block.choice("type", ("service", "batch", "system")) or "service",
        "NodePool": block.text("node_pool") or "default",
        "Datacenters": [block.text("datacenter") or "*"],
        "TaskGroups": [group],
    }
    shutdown = block.duration("shutdown")
    return Work(
        job=job,
        at=at,
        lasts=block.duration("lasts") or math.inf,
        shutdown=1.0 if shutdown is None else shutdown,
        ghosts=block.integer("ghosts") or 0,
    )


def read_change(
    block: Reader, at: float, pools: Collection[str]
) -> CloudChange | NodeChange | None:
    if not pools:
        block.error("", "there is no pool for it to happen to")
        return None
    if len(pools) > 1:
        block.require("pool")
    pool = block.choice("pool", pools) or next(iter(pools))
    if block.label == "cloud":
        if not any(map(block.has, CLOUD_KEYS)):
            block.error("", f"it changes nothing; set one of {', '.join(CLOUD_KEYS)}")
        return CloudChange(at=at, pool=pool, values=_cloud_values(block))
    block.require("do")
    deadline = block.duration("deadline")
    return NodeChange(
        at=at,
        pool=pool,
        do=block.choice("do", _DOINGS) or "",
        node=block.integer("node", least=1),
        deadline=3600.0 if deadline is None else deadline,
        by=block.text("by") or "an operator",
    )


def _size(block: Reader, default: Size) -> Size:
    given = (block.integer(key, most=1024 if key == "cores" else 10**9) for key in _SIZE_KEYS)
    return Size(
        *(usual if each is None else each for each, usual in zip(given, default, strict=False))
    )


def _cloud_values(block: Reader) -> dict[str, Any]:
    values: dict[str, Any] = {key: block.integer(key, most=MAX_NODES) for key in CLOUD_KEYS[:4]}
    values |= {key: block.flag(key) for key in CLOUD_KEYS[4:]}
    return {key: value for key, value in values.items() if value is not None}
