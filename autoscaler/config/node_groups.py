"""The keys that filter a node group's nodes, and those that say how they are removed."""

import enum
import re
from typing import Self

from attrs import frozen

from autoscaler.config.problems import suggest
from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting, parse_bool
from autoscaler.sdk import Config

NODE_FILTER_KEYS = ("node_class", "datacenter", "node_pool")
SHAPE_KEYS = ("node_cpu", "node_memory", "node_cores", "node_devices")
NODE_STATE_KEYS = tuple(f"node_filter_ignore_{each}" for each in ("init", "drain", "ineligible"))
_HEADROOM_KEYS = ("node_headroom", "node_headroom_cpu", "node_headroom_memory")
PLAN_KEYS = (
    *("node_consolidate", "node_move_cost", "node_replace_outdated", "node_max_age"),
    *_HEADROOM_KEYS,
)
"""Those that only `nodes_needed` acts on."""
KEYS = (
    *(*NODE_FILTER_KEYS, *SHAPE_KEYS, *NODE_STATE_KEYS, "node_selector_strategy", "node_purge"),
    *("node_drain_deadline", "node_drain_grace", "node_drain_ignore_system_jobs"),
    *("node_drain_max_parallel", "node_drain_check_fit", "node_drain_wait_for_batch"),
    *("node_terminate_down_after", "launch_timeout", "node_price", "node_priority"),
    *PLAN_KEYS,
)
CLASSLESS = "autoscaler-default-pool"
_MOST_OF_A_KIND = 4096
_MOST_KINDS = 16
_MOST_HEADROOM = 1000
_LEAST_AGE = 600.0
_DEVICE = re.compile(r"([^/=]+(?:/[^/=]+(?:/[^=]+)?)?)(?:=\s*([0-9]{1,9}))?")


class Selector(enum.StrEnum):
    """A `node_selector_strategy`: which nodes a scale-in prefers to remove."""

    LEAST_BUSY = "least_busy"
    NEWEST = "newest_create_index"
    OLDEST = "oldest_create_index"
    EMPTY = "empty"
    EMPTY_IGNORE_SYSTEM = "empty_ignore_system"


@frozen(kw_only=True)
class NodeFilter:
    """A target's class, datacenter and node pool. An empty value matches every node."""

    node_class: str = ""
    datacenter: str = ""
    node_pool: str = ""

    @classmethod
    def parse(cls, config: Config) -> Self:
        given = {key: config[key] for key in NODE_FILTER_KEYS if key in config}
        if not given:
            raise settings.required("node_class, datacenter or node_pool")
        for key, value in given.items():
            if not value.strip():
                raise BadSetting(key, "must not be empty; leave it out to match every node")
        return cls(**given)

    def holds(self, node_class: str, datacenter: str, node_pool: str) -> bool:
        return (
            self.node_class in ("", node_class or CLASSLESS)
            and self.datacenter in ("", datacenter)
            and self.node_pool in ("", node_pool)
        )

    def __str__(self) -> str:
        return ",".join(
            f"{key}={value}" for key in NODE_FILTER_KEYS if (value := getattr(self, key))
        )


@frozen(kw_only=True)
class NodeStateRules:
    """The `node_filter_ignore_*` keys: how to treat nodes that are not ready for work."""

    ignore_init: bool
    ignore_drain: bool
    with_ineligible: bool
    """`node_filter_ignore_ineligible`, which despite its name lets such nodes in."""

    @classmethod
    def parse(cls, config: Config) -> Self:
        init, drain, ineligible = (settings.flag(config, key) for key in NODE_STATE_KEYS)
        return cls(ignore_init=init, ignore_drain=drain, with_ineligible=ineligible)


@frozen(kw_only=True)
class Shape:
    """What one new node offers to allocations, as far as the config says."""

    cpu: int = 0
    memory: int = 0
    cores: int = 0
    devices: tuple[tuple[str, int], ...] = ()
    """Each one's name, as a jobspec gives it, and their number."""

    @classmethod
    def parse(cls, config: Config) -> Self:
        cpu, memory, cores = (settings.integer(config, key, least=1) for key in SHAPE_KEYS[:3])
        if (cpu or memory or cores) and not (cpu and memory):
            raise BadSetting("node_memory" if cpu else "node_cpu", "is required for a node's shape")
        if cores and cores > _MOST_OF_A_KIND:
            raise BadSetting("node_cores", f"must be at most {_MOST_OF_A_KIND}, not {cores}")
        devices = _devices(config.get("node_devices", ""))
        return cls(cpu=cpu or 0, memory=memory or 0, cores=cores or 0, devices=devices)


@frozen
class Headroom:
    """Room that is kept free for so many allocations, each of so many MHz and MB."""

    count: int
    cpu: int
    memory: int

    @classmethod
    def parse(cls, config: Config) -> Self | None:
        count = settings.integer(config, "node_headroom", least=0)
        cpu, memory = (settings.integer(config, key, least=1) for key in _HEADROOM_KEYS[1:])
        if count is None and cpu is None and memory is None:
            return None
        if count is None or cpu is None or memory is None:
            key = _HEADROOM_KEYS[(count, cpu, memory).index(None)]
            raise BadSetting(key, "is required for headroom")
        if count > _MOST_HEADROOM:
            raise BadSetting("node_headroom", f"must be at most {_MOST_HEADROOM}, not {count}")
        return cls(count, cpu, memory) if count else None


@frozen(kw_only=True)
class GroupSettings:
    """The keys of a node group's `target` block that every cloud has."""

    node_filter: NodeFilter
    filters: NodeStateRules
    selectors: tuple[Selector, ...]
    deadline: float
    """As Nomad reads it: zero is no deadline, and less is at once."""
    grace: float
    ignore_system_jobs: bool
    max_parallel: int | None
    check_fit: bool
    wait_for_batch: bool
    purge: bool
    launch_timeout: float
    terminate_down_after: float | None
    price: float | None
    """Of one node for an hour, in any one currency."""
    priority: int
    consolidate: bool
    move_cost: float
    """Moving an allocation is taken to cost as much as running it for so many seconds."""
    replace_outdated: bool
    max_age: float | None
    headroom: Headroom | None

    @property
    def replaces(self) -> bool:
        return self.consolidate or self.replace_outdated or self.max_age is not None

    @classmethod
    def parse(cls, config: Config) -> Self:
        Shape.parse(config)
        if (grace := settings.duration(config, "node_drain_grace", 60.0)) < 0:
            raise BadSetting("node_drain_grace", "must not be negative")
        if (price := settings.number(config, "node_price")) is not None and price < 0:
            raise BadSetting("node_price", "must not be negative")
        if (move_cost := settings.duration(config, "node_move_cost", 1800.0)) < 0:
            raise BadSetting("node_move_cost", "must not be negative")
        if (max_age := _positive(config, "node_max_age")) and max_age < _LEAST_AGE:
            raise BadSetting("node_max_age", "must be at least 10m")
        return cls(
            consolidate=settings.flag(config, "node_consolidate"),
            move_cost=move_cost,
            replace_outdated=settings.flag(config, "node_replace_outdated"),
            max_age=max_age,
            headroom=Headroom.parse(config),
            price=price,
            priority=settings.integer(config, "node_priority") or 0,
            node_filter=NodeFilter.parse(config),
            filters=NodeStateRules.parse(config),
            selectors=_selectors(config.get("node_selector_strategy", Selector.LEAST_BUSY)),
            deadline=settings.duration(config, "node_drain_deadline", 900.0),
            grace=grace,
            ignore_system_jobs=settings.flag(config, "node_drain_ignore_system_jobs"),
            max_parallel=settings.integer(config, "node_drain_max_parallel", least=1),
            check_fit=settings.flag(config, "node_drain_check_fit", default=True),
            wait_for_batch=settings.flag(config, "node_drain_wait_for_batch", default=True),
            purge=bool(parse_bool(config.get("node_purge", ""))),
            launch_timeout=_positive(config, "launch_timeout") or 900.0,
            terminate_down_after=_positive(config, "node_terminate_down_after"),
        )


def has_a_node_filter(config: Config) -> bool:
    return any(key in config for key in NODE_FILTER_KEYS)


def _positive(config: Config, key: str) -> float | None:
    if not config.get(key):
        return None
    if (seconds := settings.duration(config, key, 0.0)) <= 0:
        raise BadSetting(key, "must be more than 0")
    return seconds


def _devices(text: str) -> tuple[tuple[str, int], ...]:
    found = []
    for part in filter(None, map(str.strip, text.split(","))):
        match = _DEVICE.fullmatch(part[:200])
        if not match or not 0 < (count := int(match[2] or 1)) <= _MOST_OF_A_KIND:
            form = f'a name and a number up to {_MOST_OF_A_KIND}, such as "nvidia/gpu=2"'
            raise BadSetting("node_devices", f"takes {form}, and not {part[:40]!r}")
        found.append((match[1].strip(), count))
    if len(found) > _MOST_KINDS:
        raise BadSetting("node_devices", f"takes at most {_MOST_KINDS} kinds")
    return tuple(found)


def _selectors(text: str) -> tuple[Selector, ...]:
    names = dict.fromkeys(name.strip() for name in text.split(","))
    for name in names:
        if name not in tuple(Selector):
            cause = f"takes {', '.join(Selector)}, and not {name[:40]!r}{suggest(name, Selector)}"
            raise BadSetting("node_selector_strategy", cause)
    return tuple(map(Selector, names))
