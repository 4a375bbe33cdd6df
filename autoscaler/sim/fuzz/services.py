"""Writes a scenario from a seed: a few services, a spell of faults, then calm and convergence."""

import math
import random
import re
from collections.abc import Callable

from attrs import define, evolve, frozen

from autoscaler.config.files import parse_document
from autoscaler.config.problems import Problems
from autoscaler.config.variables import JobspecVariables
from autoscaler.sim.fuzz.releases import Releases
from autoscaler.sim.fuzz.writing import block
from autoscaler.sim.scenario.model import Scenario
from autoscaler.sim.scenario.reader import scenario_in
from autoscaler.sim.scenario.timed_blocks import FAULTS, POOL_CALLS

STORM = 240
"""Seconds within which every fault ends, and every event and change of load happens."""
CALM = 480
"""Enough for a lost watch to be made again, and for the slowest policy to take its steps."""
KINDS = tuple(kind for kind in FAULTS if kind not in ("stall", "partial", "stale"))
"""Stalls matter where calls compete for connections, so they are left to the crowds. The other two
come with releases."""
_CAPACITY = 100
_EVENTS = ("edit", "edit", "reload", "storm", "deploy", "scale", "crash", "restart", "index-reset")


@frozen
class _ServicePlan:
    """One service. Each style has a count that it must end at, whatever came before."""

    name: str
    style: str
    in_file: bool
    has_rival: bool
    low: int
    high: int
    goal: int
    settings: str
    in_checks: str

    @property
    def final_load(self) -> float:
        # Half an instance short of the goal, at the target of 60%.
        return (self.goal - 0.5) * _CAPACITY * (1 if self.style == "needed" else 0.6)

    @property
    def final_counts(self) -> tuple[int, int]:
        least = most = self.goal
        if self.style == "thresholds":
            use = self.final_load / _CAPACITY * 100
            least, most = math.floor(use / 80) + 1, max(math.floor(use / 30), 1)
        least, most = (max(self.low, min(count, self.high)) for count in (least, most))
        return least, most


def scenario_text(seed: int, share_with_releases: float = 0.5) -> str:
    has_releases = random.Random(f"{seed}/releases").random() < share_with_releases
    releases = Releases(seed, STORM) if has_releases else None
    chances = random.Random(f"{seed}/fuzz"), random.Random(f"{seed}/behavior")
    return _ServiceWriter(*chances, releases).write()


def fuzzed(seed: int, write: Callable[[int], str] = scenario_text) -> Scenario:
    problems = Problems()
    document = parse_document(write(seed).encode(), f"fuzz-{seed}.hcl", JobspecVariables())
    scenario = scenario_in(document, problems)
    assert scenario, problems.errors
    return scenario


@define
class _ServiceWriter:
    chance: random.Random
    extras: random.Random
    """For the opt-in blocks, which thereby change nothing else in a seed's scenario."""
    releases: Releases | None

    @property
    def _end(self) -> int:
        # The last release has to roll out, and its tasks to warm up.
        return STORM + CALM + (240 if self.releases else 0)

    def write(self) -> str:
        chance = self.chance
        plans = {
            name: self._plan(name) for name in ("web", "api", "jobs")[: chance.choice((1, 2, 2, 3))]
        }
        workers = chance.choice((1, 10, 10))
        parts = [
            f'version = 1\nduration = "{self._end}s"',
            block(
                "agent",
                'nomad { block_query_wait_time = "30s" }',
                f"policy_eval {{ workers = {{ cluster = {workers}, horizontal = {workers} }} }}",
            ),
        ]
        for plan in plans.values():
            parts += [self._policy(plan), self._service(plan)]
            if plan.in_file and self.releases:
                parts.append(self._job(plan))
            if plan.has_rival:
                parts.append(self._policy(evolve(plan, in_file=True), label=f"{plan.name}-rival"))
        parts += [self._fault(plans) for _ in range(chance.randint(1, 6))]
        parts += [self._event(at, plans) for at in sorted(self._times(chance.randint(0, 5)))]
        parts += self.releases.happenings(list(plans)) if self.releases else ()
        for plan in plans.values():
            wanted = '"{}..{}"'.format(*plan.final_counts)
            lines = (f'service = "{plan.name}"', f'from = "{self._end - 30}s"')
            parts.append(
                block(
                    f'expect "{plan.name} converges"', *lines, f"desired = {wanted}", "actions = 0"
                )
            )
        return "\n\n".join(parts) + "\n"

    def _times(self, count: int) -> list[float]:
        # Bunched, because bugs live where things overlap.
        centre = self.chance.uniform(0, STORM - 60)
        spread = self.chance.choice((3, 20, STORM))
        return [
            round((centre + self.chance.uniform(0, spread)) % (STORM - 40), 2) for _ in range(count)
        ]

    def _plan(self, name: str) -> _ServicePlan:
        chance = self.chance
        style = chance.choice(("needed", "target", "two-checks", "thresholds", "nomad-apm"))
        # A relative strategy needs a cooldown that outlasts the start-up and the metric's delay.
        cooldown = chance.choice((1, 10, 30)) if style == "needed" else chance.choice((25, 30))
        settings = [
            f'evaluation_interval = "{chance.choice((10, 10, 15, 20))}s"',
            f'cooldown = "{cooldown + chance.choice((0, 0, 10))}s"',
            f'cooldown_on_scale_up = "{cooldown}s"',
            chance.choice(("", "", 'on_check_error = "ignore"', 'on_check_error = "fail"')),
            chance.choice(("", "", "", 'timeouts { scale = "3s" }', 'timeouts { query = "25s" }')),
        ]
        return self._with_behavior(
            _ServicePlan(
                name=name,
                style=style,
                in_file=chance.random() < 0.5,
                has_rival=chance.random() < 0.2,
                low=chance.randint(0 if style == "needed" else 1, 2),
                high=chance.randint(3, 6),
                goal=chance.randint(1, 7),
                settings="\n".join(filter(None, settings)),
                in_checks="",
            )
        )

    def _with_behavior(self, plan: _ServicePlan) -> _ServicePlan:
        """Short enough that every style still reaches its count within the calm."""
        chance, settings = self.extras, plan.settings

        def way(name: str, windows: tuple[int, ...]) -> str:
            amounts = chance.sample(
                ("count = 1", "count = 2", "percent = 30"), chance.randint(0, 2)
            )
            limits = (block("limit", a, f'period = "{chance.choice((15, 30))}s"') for a in amounts)
            window = f'stabilization_window = "{chance.choice(windows)}s"'
            return block(name, window, f'select = "{chance.choice(("max", "min"))}"', *limits)

        # A threshold's votes depend on the count, so each of its steps would wait out the window.
        if chance.random() < 0.4 and plan.style != "thresholds":
            panic = chance.choice(("", "", 'panic { stable_window = "40s" }'))
            ways = way("scale_up", (0, 0, 20)), way("scale_down", (0, 30, 60))
            if plan.style == "needed":
                settings = re.sub(r"cooldown\w* = .*\n?", "", settings)
            settings += "\n" + block("behavior", *ways, panic)
        if chance.random() < 0.5 and plan.low == 0:
            settings += f'\nscale_to_zero {{ idle_period = "{chance.choice((0, 30))}s" }}'
        how = chance.choice((f"count = {chance.randint(1, 7)}", "at_least_current = true"))
        fallback = block("fallback", f"after_failures = {chance.randint(1, 3)}", how)
        return evolve(plan, settings=settings, in_checks=fallback * (chance.random() < 0.25))

    def _policy(self, plan: _ServicePlan, label: str | None = None) -> str:
        def check(name: str, strategy: str, *keys: str, more: str = "", query: str = "load") -> str:
            source = 'query = "avg_cpu-allocated"'
            if plan.style != "nomad-apm":
                source = f'source = "prometheus"\nquery = "{plan.name}_{query}"'
            return block(
                f'check "{name}"',
                source,
                more,
                plan.in_checks,
                block(f'strategy "{strategy}"', *keys),
            )

        checks = [check("load", "target-value", "target = 60")]
        if plan.style == "needed":
            checks = [check("load", "pass-through")]
        elif plan.style == "two-checks":
            checks.append(check("light", "target-value", "target = 60", query="light"))
        elif plan.style == "thresholds":
            more, once = 'group = "load"\nquery_window = "instant"', "within_bounds_trigger = 1"
            checks = [
                check("load", "threshold", "lower_bound = 80", "delta = 1", once, more=more),
                check("low", "threshold", "upper_bound = 30", "delta = -1", once, more=more),
            ]
        limits = (f"min = {plan.low}", f"max = {plan.high}")
        if not plan.in_file:
            scaling = block("scaling", *limits, block("policy", plan.settings, *checks))
            return self._job(plan, scaling)
        dry_run = "dry-run = true" if label and self.chance.random() < 0.3 else ""
        target = block('target "nomad-target"', f'Job = "{plan.name}"', 'Group = "app"', dry_run)
        policy = block("policy", plan.settings, *checks, target)
        return block(
            f'scaling "{label or plan.name}"',
            "enabled = true",
            'type = "horizontal"',
            *limits,
            policy,
        )

    def _job(self, plan: _ServicePlan, scaling: str = "") -> str:
        update = self.releases.group_keys(plan.name) if self.releases else ""
        return block(f'job "{plan.name}"', block('group "app"', update, scaling))

    def _service(self, plan: _ServicePlan) -> str:
        chance = self.chance
        levels = [(at, chance.randint(0, 700)) for at in self._times(chance.randint(0, 4))]
        steps = [
            block("step", f'at = "{at}s"', f"to = {to}")
            for at, to in (*levels, (STORM, plan.final_load))
        ]
        measures = f'measures = "{"needed" if plan.style == "needed" else "utilization"}"'
        timing = f'interval = "5s"\ndelay = "{chance.randint(0, 5)}s"'
        metrics = [block('metric "load"', measures, timing)]
        if plan.style == "two-checks":
            metrics.append(block('metric "light"', measures, timing, "scale = 0.5"))
        return block(
            f'service "{plan.name}"',
            f"capacity = {_CAPACITY}",
            f'startup = "{chance.randint(0, 12)}s"',
            f"count = {chance.randint(0 if plan.in_file else plan.low, plan.high)}",
            block("load", f"base = {chance.randint(0, 700)}", *steps),
            *metrics,
            self.releases.service_keys(plan.name) if self.releases else "",
        )

    def _fault(self, plans: dict[str, _ServicePlan]) -> str:
        chance = self.chance
        kind = chance.choice([*KINDS, "hang", "latency", "latency"])
        (at,) = self._times(1)
        lasts = min(chance.choice((2, 15, 40, 90, STORM)), STORM - at)
        places = [each for each in FAULTS[kind][0] if each not in (*POOL_CALLS, "lock")]
        return block(
            f'fault "{kind}"',
            f'at = "{at}s"\nlasts = "{lasts:.2f}s"\non = "{chance.choice(places)}"',
            chance.choice(("", f'service = "{chance.choice(list(plans))}"')),
            chance.choice(("", "", "rate = 0.3", "rate = 0.7")),
            f'delay = "{chance.choice((0.2, 1.5, 4, 7, 19, 25, 45))}s"'
            if kind == "latency"
            else "",
            f"status = {chance.choice((403, 429, 500, 504))}" if kind == "error" else "",
        )

    def _event(self, at: float, plans: dict[str, _ServicePlan]) -> str:
        chance = self.chance
        plan = plans[chance.choice(list(plans))]
        kind = chance.choice(_EVENTS)
        service = f'service = "{plan.name}"'
        count = f"count = {chance.randint(plan.low, plan.high)}"
        lines: list[str] = []
        if kind == "edit" and not plan.has_rival:
            plans[plan.name] = plan = evolve(
                plan, low=chance.randint(1, 3), high=chance.randint(3, 6)
            )
            kind, lines = "reload" if plan.in_file else "deploy", [self._policy(plan)]
        elif kind in ("edit", "reload"):
            kind = "reload"
            lines = [chance.choice(("", 'broken = "config"', 'broken = "policies"'))]
        elif kind == "storm":
            every = chance.choice((0.05, 0.4, 2))
            kind, lines = "reload", [f"times = {chance.randint(3, 18)}", f'every = "{every}s"']
        elif kind == "deploy":
            lines = [service, count, f'lasts = "{chance.choice((0, 35))}s"']
        elif kind == "scale":
            lines = [service, count]
        elif kind in ("crash", "restart"):
            lines = [f'down = "{chance.choice((0, 1, 20))}s"']
        return block(f'event "{kind}"', f'at = "{at}s"', *lines)
