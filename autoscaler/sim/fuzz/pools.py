"""Writes a scenario with node pools from a seed: a spell of trouble, then calm and convergence."""

import random

from attrs import define, evolve, field, frozen

from autoscaler.sim.fuzz.services import KINDS
from autoscaler.sim.fuzz.writing import block, event
from autoscaler.sim.scenario.timed_blocks import FAULTS

STORM = 400
CALM = 1400
"""Enough for the pause after a failed termination, and then for several rounds of drains."""
_ONLY_EMPTY = "empty_ignore_system"
_SELECTORS = (
    *("least_busy", "newest_create_index", "oldest_create_index", _ONLY_EMPTY),
    *("empty,least_busy", "empty_ignore_system,oldest_create_index"),
)
_CLOUD_CHANGES = (
    ("quota = 2", "quota = 99"),
    ("termination_suspended = true", "termination_suspended = false"),
    ("refreshing = true", "refreshing = false"),
    ("min = 3", "min = 0"),
    ("never_join = 1", "never_join = 0"),
    ('dies_after = "15s"', 'dies_after = "0s"'),
)
_ZONE = "attr.platform.aws.placement.availability-zone"
_DEVICE = "nvidia/gpu/T4"
_EQUIPMENT = (
    f'devices = {{ "{_DEVICE}" = 2 }}\ndrivers = ["docker", "exec"]\ncsi_plugins = ["ebs"]',
    'disk = 1000\nmax_allocs = 6\nmeta = { rack = "r1", release = "1.10.0" }',
    block('node "2"', 'meta = { rack = "r2" }\nhost_volumes = ["data"]'),
)
_DEMANDS = (
    *("devices = { gpu = 1 }", "port = 8080", "disk = 600", 'driver = "exec"'),
    *(f'spread = "{_ZONE}"', 'namespace = "shop"', "distinct_hosts = true"),
    block("constraint", 'attribute = "meta.release"\noperator = "version"\nvalue = ">= 1.9"'),
    block("constraint", 'attribute = "meta.rack"\noperator = "regexp"\nvalue = "^r[0-9]$"'),
)
_ENDLESS_BATCH = 'type = "batch"'
_ONE_IN_EACH_RACK = "count = 2\n" + block(
    "constraint", 'attribute = "meta.rack"\noperator = "distinct_property"'
)
_ANCHORS = (
    'host_volume = "data"',
    'csi_volume = "data"\ncsi_zone = "b"',
    'meta = { "autoscaler.protected" = "true" }',
    _ENDLESS_BATCH,
    _ONE_IN_EACH_RACK,
)
"""Work that never ends, and may keep one node more than the pool would otherwise have."""


@frozen
class _PoolPlan:
    name: str
    by_demand: bool
    goal: int
    low: int
    high: int
    settings: str
    target: str
    order: str
    """What limits the order in which instances can go: "zones", "oldest" or nothing."""
    equipped: bool
    selector: str
    stuck: int = 0
    """How many of its instances may end as no capacity, or as not to be removed."""
    parked: int = 0
    """How many may stay in a drain: the next in its order may have batch work that never ends."""

    @property
    def most(self) -> int:
        """The size that it may rest at. An instance that stays keeps every younger one where the
        oldest goes first, and one in the other zone where zones are kept even."""
        if self.order == "oldest" and self.stuck:
            return self.high + self.stuck
        return self.goal + self.stuck * (2 if self.order == "zones" else 1)


def scenario_text(seed: int) -> str:
    return _PoolWriter(random.Random(f"{seed}/pools")).write()


@define
class _PoolWriter:
    chance: random.Random
    _plans: dict[str, _PoolPlan] = field(factory=dict)
    _has_a_stranger: bool = False

    def write(self) -> str:
        chance, plans = self.chance, self._plans
        for name in ("blue", "green")[: chance.choice((1, 1, 1, 2))]:
            plans[name] = self._plan(name)
        parts = [f'version = 1\nduration = "{STORM + CALM}s"']
        for plan in list(plans.values()):
            parts += [self._policy(plan), self._pool(plan), *self._work(plan)]
        if chance.random() < 0.15:
            self._has_a_stranger = chance.choice((True, False))
            on_premises = f"on_premises = {str(self._has_a_stranger).lower()}"
            others = ('node_class = "blue"', "count = 1", "memory = 1500", on_premises)
            parts.append(block('pool "others"', *others))
        parts += [self._fault() for _ in range(chance.randint(0, 4))]
        for _ in range(chance.randint(1, 6)):
            parts += self._events(plans[chance.choice(list(plans))])
        for plan in plans.values():
            lines = [
                f'pool = "{plan.name}"\nfrom = "{STORM + CALM - 30}s"',
                f'desired = "{plan.goal}..{plan.most}"',
                f'ineligible = "0..{plan.parked}"\ndrains = 0\nterminations = 0',
            ]
            parts.append(block(f'expect "{plan.name} converges"', *lines))
        return "\n\n".join(parts) + "\n"

    def _time(self) -> float:
        # Mostly while the first scale-in is under way, because bugs live where things overlap.
        return round(self.chance.uniform(0, self.chance.choice((45, 120, STORM - 120))), 2)

    def _plan(self, name: str) -> _PoolPlan:
        chance = self.chance
        driver, key = chance.choice((("aws-asg", "aws_asg_name"), ("gce-mig", "mig_name")))
        by_demand = chance.random() < 0.4
        order = chance.choice(("", "", "", "zones", "zones", "oldest"))
        equipped = chance.random() < 0.4
        # Where the cloud sets the order, the next to go may never be empty.
        selector = chance.choice(
            [each for each in _SELECTORS if not (order and each == _ONLY_EMPTY)]
        )
        target = block(
            f'target "{driver}"',
            f'{key} = "{name}"\nnode_class = "{name}"\nnode_cpu = 4000\nnode_memory = 4000',
            f'node_selector_strategy = "{selector}"',
            f'node_drain_deadline = "{chance.choice(("20s", "60s", "90s", "-1s"))}"',
            f'node_drain_grace = "{chance.choice((0, 10, 30))}s"',
            f'settle_timeout = "{chance.choice((30, 90))}s"',
            f'launch_timeout = "{chance.choice((30, 90))}s"',
            f'node_devices = "{_DEVICE}=2"' if equipped else "",
            *(
                f"node_drain_{rule} = false"
                for rule in ("check_fit", "wait_for_batch")
                if chance.random() < 0.25
            ),
            *chance.sample(
                (
                    *("node_purge = true", "node_drain_ignore_system_jobs = true"),
                    *(
                        f"node_drain_max_parallel = {chance.choice((2, 7))}",
                        'node_terminate_down_after = "1m"',
                    ),
                    *("node_filter_ignore_drain = true", "node_filter_ignore_ineligible = true"),
                ),
                chance.randint(0, 3),
            ),
        )
        return _PoolPlan(
            name=name,
            by_demand=by_demand,
            goal=chance.randint(1, 4),
            low=chance.randint(0, 1),
            high=chance.randint(6, 7),
            settings=f'evaluation_interval = "20s"\ncooldown = "{chance.choice((5, 30, 45))}s"',
            target=target,
            order=order,
            equipped=equipped,
            selector=selector,
        )

    def _policy(self, plan: _PoolPlan, *, enabled: bool = True) -> str:
        query = f'source = "prometheus"\nquery = "{plan.name}"\nquery_window = "instant"'
        if plan.by_demand:
            query = 'query = "nodes_needed"'
        check = block('check "size"', query, 'strategy "pass-through" {}')
        return block(
            f'scaling "{plan.name}"',
            f"enabled = {str(enabled).lower()}\nmin = {plan.low}\nmax = {plan.high}",
            block("policy", plan.settings, check, plan.target),
        )

    def _pool(self, plan: _PoolPlan) -> str:
        chance, lines = self.chance, []
        if not plan.by_demand:
            levels = [(self._time(), chance.randint(0, 8)) for _ in range(chance.randint(0, 3))]
            steps = [
                block("step", f'at = "{at}s"', f"to = {to}")
                for at, to in (*levels, (STORM, plan.goal))
            ]
            load = block("load", f"base = {chance.randint(0, 3)}", *steps)
            lines = ["capacity = 1", load, 'metric "size" { measures = "needed" }']
        lines += _EQUIPMENT if plan.equipped else ()
        if plan.order:
            lines.append('zones = ["a", "b"]' if plan.order == "zones" else "oldest_first = true")
        if chance.random() < 0.1:
            lines.append(block('node "1"', "protected = true"))
            self._allow_more(plan)
        startup = f'startup = "{chance.choice((5, 25, 60))}s"'
        return block(f'pool "{plan.name}"', f"count = {chance.randint(2, 6)}", startup, *lines)

    def _work(self, plan: _PoolPlan) -> list[str]:
        chance = self.chance

        def work(name: str, *lines: str) -> str:
            return block(f'work "{plan.name}-{name}"', f'node_class = "{plan.name}"', *lines)

        # One of these fills a node, so they alone decide what the pool needs in the end.
        found = [work("steady", f"count = {plan.goal}", "memory = 2100")] if plan.by_demand else []
        if chance.random() < 0.5:
            found.append(work("agent", 'type = "system"', f"ghosts = {chance.randint(0, 2)}"))
        for number in range(chance.randint(0, 3)):
            lines = (
                f'type = "{chance.choice(("batch", "batch", "service"))}"',
                f'at = "{chance.choice((0, self._time()))}s"\nlasts = "{chance.randint(10, 120)}s"',
                f"count = {chance.randint(1, 3)}\nmemory = {chance.choice((500, 1900, 3000))}",
                f'shutdown = "{chance.choice((1, 1, 25))}s"',
                *chance.sample(_DEMANDS, chance.randint(0, 2) * plan.equipped),
            )
            found.append(work(str(number), *lines))
        if chance.random() < 0.15:
            stream = f'type = "batch"\nlasts = "50s"\nevery = "40s"\nuntil = "{STORM}s"'
            found.append(work("stream", stream, "memory = 500"))
        if plan.equipped and chance.random() < 0.5:
            found.append(work("anchor", anchor := chance.choice(_ANCHORS)))
            # A selector that moves nothing leaves each allocation the node that it landed on.
            both_stay = anchor == _ONE_IN_EACH_RACK and plan.selector == _ONLY_EMPTY
            self._allow_more(plan, 2 if both_stay else 1)
            if anchor == _ENDLESS_BATCH and plan.order:
                self._plans[plan.name] = evolve(self._plans[plan.name], parked=1)
        return found

    def _allow_more(self, plan: _PoolPlan, count: int = 1) -> None:
        latest = self._plans[plan.name]
        self._plans[plan.name] = evolve(latest, stuck=latest.stuck + count)

    def _fault(self) -> str:
        chance = self.chance
        kind = chance.choice([*KINDS, "hang", "latency", "latency", "lost-reply", "error"])
        at, places = self._time(), [on for on in FAULTS[kind][0] if on not in ("policies", "lock")]
        return block(
            f'fault "{kind}"',
            f'at = "{at}s"\nlasts = "{min(chance.choice((5, 40, 90, STORM)), STORM - at):.2f}s"',
            f'on = "{chance.choice(places)}"',
            chance.choice(("", "", "rate = 0.3", "rate = 0.7")),
            f'delay = "{chance.choice((0.2, 1.5, 4, 19, 25, 45))}s"' if kind == "latency" else "",
            f"status = {chance.choice((403, 429, 500, 504))}" if kind == "error" else "",
        )

    def _events(self, plan: _PoolPlan) -> list[str]:
        chance, at = self.chance, self._time()
        later, pool = at + chance.randint(5, 100), f'pool = "{plan.name}"'

        kind = chance.choice(
            ("crash", "crash", "restart", "reload", "off", "node", "node", "cloud")
        )
        if kind in ("crash", "restart"):
            return [event(kind, at, f'down = "{chance.choice((0, 1, 20))}s"')]
        if kind == "reload":
            every = f'every = "{chance.choice((0.05, 0.4, 2))}s"'
            return [event(kind, at, f"times = {chance.choice((1, 15))}", every)]
        if kind == "off":
            off, on = (self._policy(plan, enabled=enabled) for enabled in (False, True))
            return [event("reload", at, off), event("reload", later, on)]
        if kind == "cloud":
            change, back = chance.choice(_CLOUD_CHANGES)
            # After a restart, a node without an ID could be that machine, which therefore stays.
            # So does one whose turn to go has not come.
            if change.startswith("never_join") and (self._has_a_stranger or plan.order):
                self._allow_more(plan)
            if change.startswith("dies_after"):
                self._allow_more(plan, plan.high)
            return [event(kind, at, pool, change), event(kind, later, pool, back)]
        doing = chance.choice(("drain", "disable", "cancel-drain", "enable", "protect", "fail"))
        node = f"node = {chance.randint(1, 6)}" if doing not in ("cancel-drain", "enable") else ""
        self._allow_more(plan)
        found = [event(kind, at, pool, node, f'do = "{doing}"')]
        if doing in ("drain", "disable"):
            found.append(event(kind, later, pool, node, 'do = "enable"'))
        return found
