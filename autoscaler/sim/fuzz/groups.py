"""Writes a scenario with node groups that share one plan: trouble, then calm, and then rest."""

import random
from collections.abc import Iterator

from attrs import define, evolve, frozen

from autoscaler.sim.fuzz.writing import block, event

STORM = 400
CALM = 600
"""Enough for the pause after a failed termination, and then for several rounds of drains."""
TO_REPLACE = 800
"""Further, for a group that was passed over or has backed off to be tried again, and for nodes to
go in turn."""
BUSY_FOR = 3600
"""After work was last placed. A cluster is packed closer once that has passed."""
REST = 400
"""Longer than a round of buying and removing."""
_ROOMY = 40
_TTL = 120
_HEADROOM = "node_headroom_cpu = 1500\nnode_headroom_memory = 1000"
_CONSOLIDATE = "node_consolidate = true"
_OUTAGES = (
    ("out_of_capacity = true", "out_of_capacity = false"),
    ("out_of_capacity = true", "out_of_capacity = false"),
    ("quota = 1", "quota = 99"),
    ("never_join = 2", "never_join = 0"),
    ("termination_suspended = true", "termination_suspended = false"),
    ("refreshing = true", "refreshing = false"),
)
_FAULTS = (
    *(("hang", "cloud"), ("error", "cloud"), ("latency", "cloud"), ("lost-reply", "terminate")),
    *(("hang", "nomad"), ("error", "nomad"), ("cut", "nomad"), ("refuse", "all")),
    *(("latency", "drain"), ("lost-reply", "drain"), ("error", "drain")),
)


@frozen(kw_only=True)
class _Group:
    name: str
    node_class: str
    size: int
    high: int
    interval: int
    settings: str
    keys: str
    max_age: str
    move_cost: str


def scenario_text(seed: int) -> str:
    return _GroupsWriter(random.Random(f"{seed}/groups")).write()


@define
class _GroupsWriter:
    chance: random.Random
    _replaces: bool = False
    _agents: int = 1
    _locking: str = ""
    _has_budgets: bool = False
    _backs_off: bool = False
    _nodes: float = 0
    """About how many there may be: those at the start, and the smallest that hold the work."""

    def write(self) -> str:
        chance = self.chance
        self._replaces = chance.random() < 0.6
        parts = []
        if chance.random() < 0.2:
            self._agents, shards = 2, chance.choice((1, 2, 3))
            lock = f'enabled = true\nlock_ttl = "{_TTL}s"\nlock_delay = "5s"\nshards = {shards}'
            self._locking = block("high_availability", lock)
            parts.append("agents = 2")
        parts.append(self._config())
        is_priced, count = chance.random() < 0.75, chance.choice((2, 2, 2, 3, 3, 4))
        groups = [self._group(number, is_priced=is_priced) for number in range(count)]
        for group in groups:
            parts += [_policy(group), self._pool(group), *self._in_the_cloud(group)]
        parts += [self._work(number, groups) for number in range(chance.randint(2, 5))]
        if chance.random() < 0.3:
            parts.append(block('work "agent"', 'type = "system"\nmemory = 200'))
        parts += [self._fault(groups) for _ in range(chance.randint(0, 3))]
        for _ in range(chance.randint(0, 4)):
            parts += self._events(chance.choice(groups))
        # Nodes and work get older for ever, so what goes by their age would rightly disturb the
        # rest. It ends here, in the middle of whatever it does.
        aging = [each for each in groups if each.max_age or each.move_cost not in ("", "0s")]
        ageless = [evolve(e, max_age="", move_cost=e.move_cost and "0s") for e in aging]
        if ageless:
            parts.append(event("reload", STORM + 300, *map(_policy, ageless)))
        rests = self._rests(groups)
        for group in groups:
            since = f'pool = "{group.name}"\nfrom = "{rests}s"'
            still = "actions = 0\ndrains = 0\nterminations = 0\nineligible = 0"
            parts.append(block(f'expect "all work for {group.name} runs"', since, "blocked = 0"))
            parts.append(block(f'expect "{group.name} comes to rest"', since, still))
        return "\n\n".join([f'version = 1\nduration = "{rests + REST}s"', *parts]) + "\n"

    def _rests(self, groups: list[_Group]) -> int:
        """Under a budget one node goes on each tick, and a replacement takes two."""
        renews = any("node_replace_outdated" in each.keys for each in groups)
        ticks = round(self._nodes) * (2 if renews else self._has_budgets)
        in_turn = STORM + ticks * max(each.interval for each in groups)
        usually = STORM + CALM + TO_REPLACE * (self._replaces or self._backs_off)
        rests = max(usually, STORM + in_turn)
        return (
            max(rests, usually + BUSY_FOR) if self._replaces and rests + REST > BUSY_FOR else rests
        )

    def _time(self) -> float:
        return round(self.chance.uniform(0, self.chance.choice((120, 300, STORM - 100))), 2)

    def _span(self) -> tuple[float, float]:
        at = self._time()
        return at, min(at + self.chance.choice((10, 45, 150, STORM)), STORM)

    def _config(self) -> str:
        """A run begins at midnight, so each window is over by the end of the storm."""
        chance, budgets = self.chance, []
        if chance.random() < 0.5:
            budgets.append(f'nodes = "{chance.choice((1, 1, 2, "10%", "30%"))}"')
        self._has_budgets |= bool(budgets)
        if chance.random() < 0.3:
            start, minutes = f'start = "{chance.randint(0, 3)} 0 * * *"', chance.randint(1, 3)
            window = block("schedule", start, f'duration = "{minutes}m"')
            budgets.append(f"nodes = {chance.choice((0, 0, 1))}\n{window}")
        return block("agent", self._locking, *(block("disruption_budget", e) for e in budgets))

    def _group(self, number: int, *, is_priced: bool) -> _Group:
        chance, name = self.chance, f"g{number}"
        size = chance.choice((4000, 4000, 8000, 16_000))
        keys = [
            f"node_price = {size / 4000 * chance.uniform(0.3, 1.5):.2f}" * is_priced,
            f"node_priority = {chance.choice((0, 0, 0, 1))}",
            f'node_drain_deadline = "{chance.choice((30, 120))}s"\nnode_drain_grace = "10s"',
            'launch_timeout = "150s"\nsettle_timeout = "90s"',
        ]
        replaces, move_cost = self._replaces, chance.choice(("0s", "1m", "3m"))
        sometimes = {
            "node_purge = true": 0.2,
            "node_drain_max_parallel = 3": 0.3,
            'node_terminate_down_after = "2m"': 0.3,
            _CONSOLIDATE: 0.7 * replaces,
            "node_replace_outdated = true": 0.4 * replaces,
            f"node_headroom = {chance.randint(1, 3)}\n{_HEADROOM}": 0.15,
        }
        keys += [key for key, share in sometimes.items() if chance.random() < share]
        interval, cooldown = chance.choice((60, 90, 120)), chance.choice((30, 60, 120))
        return _Group(
            name=name,
            node_class="g0" if chance.random() < 0.15 else name,
            size=size,
            # Whatever the others' limits, the first can hold all the work that is not tied to them.
            high=chance.choice((2, 3)) if number and chance.random() < 0.25 else _ROOMY,
            interval=interval,
            settings=f'evaluation_interval = "{interval}s"\ncooldown = "{cooldown}s"',
            keys="\n".join(filter(None, keys)),
            max_age="10m" * (chance.random() < 0.25 * replaces),
            move_cost=move_cost * (_CONSOLIDATE in keys),
        )

    def _pool(self, group: _Group) -> str:
        chance = self.chance
        self._nodes += (count := chance.choice((0, 0, 1, 2, 3)))
        return block(
            f'pool "{group.name}"',
            f"count = {count}\ncpu = {group.size}\nmemory = {group.size}",
            f'startup = "{chance.choice((20, 60, 120))}s"',
            'zones = ["a", "b"]' * (chance.random() < 0.3),
            "protects_instances = true" * (chance.random() < 0.4),
        )

    def _in_the_cloud(self, group: _Group) -> Iterator[str]:
        chance, pool = self.chance, f'pool = "{group.name}"'
        if chance.random() < 0.5:
            for at, change in zip(self._span(), chance.choice(_OUTAGES), strict=True):
                self._backs_off |= change.startswith("never_join")
                yield event("cloud", at, pool, change)
        if "node_replace_outdated" in group.keys:
            for version in range(2, chance.randint(3, 4)):
                yield event("cloud", self._time(), pool, f"template = {version}")

    def _work(self, number: int, groups: list[_Group]) -> str:
        chance, (at, until) = self.chance, self._span()
        begins, count = chance.choice((0, at, at)), chance.randint(1, 5)
        cpu, memory = chance.randint(2, 35) * 100, chance.randint(2, 35) * 100
        self._nodes += count / (min(each.size for each in groups) // max(cpu, memory))
        lines = [
            f'at = "{begins}s"\ncount = {count}\ncpu = {cpu}\nmemory = {memory}',
            f'shutdown = "{chance.choice((1, 1, 25))}s"',
            "distinct_hosts = true" * (chance.random() < 0.15),
        ]
        if chance.random() < 0.25:
            roomy = [each.node_class for each in groups if each.high == _ROOMY]
            lines.append(f'node_class = "{chance.choice(roomy)}"')
        # Batch work that has waited for a node runs for as long, so it must be short.
        if chance.random() < 0.3:
            lines.append(f'type = "batch"\nlasts = "{chance.choice((20, 90, 240))}s"')
            return block(f'work "w{number}"', *lines)
        if chance.random() < 0.35:
            lines.append(f'lasts = "{until - at:.2f}s"')
        if chance.random() < 0.6:
            pace = f'min_healthy_time = "{chance.choice((10, 10, 45))}s"'
            lines.append(block("migrate", f"max_parallel = {chance.choice((1, 1, 2))}", pace))
        return block(f'work "w{number}"', *lines)

    def _fault(self, groups: list[_Group]) -> str:
        chance, (at, until) = self.chance, self._span()
        kind, on = chance.choice(_FAULTS + (("hang", "lock"),) * 3 * (self._agents > 1))
        return block(
            f'fault "{kind}"',
            f'at = "{at}s"\nlasts = "{until - at:.2f}s"\non = "{on}"',
            f'pool = "{chance.choice(groups).name}"' * (on == "cloud"),
            f"on_agent = {chance.randint(1, 2)}" * (self._agents > 1),
            chance.choice(("", "", "rate = 0.5")),
            f'delay = "{chance.choice((1.5, 4, 25))}s"' * (kind == "latency"),
        )

    def _events(self, group: _Group) -> list[str]:
        chance, (at, later), pool = self.chance, self._span(), f'pool = "{group.name}"'
        kind = chance.choice(("crash", "crash", "restart", "reload", "config", "off", "node"))
        if kind in ("crash", "restart"):
            down = f'down = "{chance.choice((0, 5, 60))}s"'
            return [event(kind, at, down, f"on_agent = {chance.randint(1, self._agents)}")]
        if kind == "reload":
            return [event(kind, at, f'times = {chance.choice((1, 4))}\nevery = "0.4s"')]
        if kind == "config":
            return [event("reload", at, self._config())]
        if kind == "off":
            off, on = _policy(group, enabled=False), _policy(group)
            return [event("reload", at, off), event("reload", later, on)]
        doing, node = chance.choice(("drain", "disable", "fail")), f"node = {chance.randint(1, 3)}"
        found = [event(kind, at, pool, node, f'do = "{doing}"')]
        return found + [event(kind, later, pool, node, 'do = "enable"')] * (doing != "fail")


def _policy(group: _Group, *, enabled: bool = True) -> str:
    target = block(
        'target "aws-asg"',
        f'aws_asg_name = "{group.name}"\nnode_class = "{group.node_class}"',
        f"node_cpu = {group.size}\nnode_memory = {group.size}",
        group.keys,
        f'node_max_age = "{group.max_age}"' * bool(group.max_age),
        f'node_move_cost = "{group.move_cost}"' * bool(group.move_cost),
    )
    check = block('check "size"', 'query = "nodes_needed"', 'strategy "pass-through" {}')
    return block(
        f'scaling "{group.name}"',
        f"enabled = {str(enabled).lower()}\nmin = 0\nmax = {group.high}",
        block("policy", group.settings, check, target),
    )
