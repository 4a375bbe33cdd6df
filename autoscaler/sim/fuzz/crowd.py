"""Writes a scenario with 50 to 500 policies from a seed: slow sources, outages and reloads.

A run costs in proportion to its policies' ticks. So times are counted in intervals, a run has
only seven or so, and most crowds are small. Even the smallest follows Nomad's event stream.
"""

import json
import random

from attrs import define, frozen

from autoscaler.sim.fuzz.writing import block

_FEWEST, _MOST = 50, 500
_MOVERS = "movers"
"""The few services whose load changes, and which must end at the count that it needs."""
# Each has its own, so that an answer which reaches the wrong policy changes a count.
_COUNTS = {"many": 1, "some": 3, _MOVERS: 2}
_KINDS = ("hang", "hang", "hang", "stall", "stall", "latency", "error", "refuse", "cut")
_SPOILERS = ("partial", "empty", "nan")
# The first gets a line of a batch for each copy. The others are merged, even across services.
_QUERIES = ("NAME_load", 'load{job="NAME"}', 'sum(rate(hits{job="NAME",code=~"2.."}[1m]))')


@frozen
class _Outage:
    kind: str
    on: str
    service: str | None
    at: float
    lasts: float | None
    """None for good."""
    rate: float


def scenario_text(seed: int) -> str:
    chance = random.Random(f"{seed}/crowd")
    interval, batching = chance.choice((10, 10, 20, 30, 60)), random.Random(f"{seed}/batching")
    is_dense = batching.random() > 0.5
    return _CrowdWriter(chance, batching, 10 if is_dense else interval, is_dense).write()


@define
class _CrowdWriter:
    chance: random.Random
    batching: random.Random
    """For what bears on batches, which thereby changes little else in a seed's scenario."""
    interval: int
    is_dense: bool
    """Whether ticks meet, and the source is quick enough for their queries to go together."""

    @property
    def _deadline(self) -> float:
        return min(0.75 * self.interval, 30)

    def write(self) -> str:
        chance, sizes = self.chance, self._sizes()
        crowds = [name for name in sizes if name != _MOVERS]
        outages = [self._outage(crowds) for _ in range(chance.choice((1, 1, 2, 3)))]
        if chance.random() < 0.4:
            # The commonest way to overload: every query hangs, and then all are slow at once.
            at, lasts = chance.uniform(1, 1.5), chance.choice((1.2, 1.7))
            outages[0] = _Outage("hang", "metrics", None, at, lasts, 1)
        if self.is_dense and self.batching.random() < 0.7:
            outages.append(self._trouble_in_batches(crowds))
        storm = max(each.at + (each.lasts or 1) for each in outages)
        # Two intervals to recover, what a slow source adds, and one to see a tick that is missed.
        end = storm + 3.8
        on_nomad = [each for each in outages if each.on != "metrics"]
        # Nothing shrinks while the agent cannot learn about pauses, which can outlast this run.
        goal = chance.choice((4, 6) if any(not each.service for each in on_nomad) else (1, 4, 6))
        step = block("step", self._time("at", chance.uniform(1, storm)), f"to = {goal * 100}")
        parts = [
            f"version = 1\n{self._time('duration', end)}",
            block("agent", 'nomad { block_query_wait_time = "30s" }'),
        ]
        for name, size in sizes.items():
            parts += [self._policy(name), self._service(name, size, step * (name == _MOVERS))]
        parts += self._slowness(crowds)
        parts += map(self._fault, outages)
        parts += [self._reload(storm) for _ in range(chance.choice((0, 0, 0, 1, 1, 2)))]
        # Reads that begin to hang in their dozens may hold up others for longer than a run lasts.
        if not any(
            each.lasts is None and each.kind in ("hang", "stall", "latency") for each in on_nomad
        ):
            lines = (f'service = "{_MOVERS}"', self._time("at", end), f"desired = {goal}")
            parts.append(block('expect "the movers converge"', *lines))
        parts += [block(f'expect "{n} stay"', f'service = "{n}"\nactions = 0') for n in crowds]
        return "\n\n".join(parts) + "\n"

    def _sizes(self) -> dict[str, int]:
        chance = self.chance
        total = round(_FEWEST * (_MOST / _FEWEST) ** min(1.01 * chance.random() ** 6, 1))
        movers = chance.randint(1, 4)
        some = round((total - movers) * chance.choice((0.1, 0.3, 0.5)))
        return {"many": total - movers - some, "some": some, _MOVERS: movers}

    def _time(self, key: str, intervals: float) -> str:
        return f'{key} = "{intervals * self.interval:.2f}s"'

    def _policy(self, name: str) -> str:
        chance = self.chance
        window = chance.choice(("instant", "instant", "5s", "15s"))
        if self.is_dense and self.batching.random() < 0.5:
            window = "1m"  # Long enough to be asked for sparsely.
        query = self.batching.choice(_QUERIES).replace("NAME", name)
        check = block(
            'check "load"',
            f'source = "prometheus"\nquery = {json.dumps(query)}\nquery_window = "{window}"',
            'strategy "pass-through" {}',
        )
        settings = f'evaluation_interval = "{self.interval}s"\ncooldown = "1s"'
        if chance.random() < 0.5:
            scaling = block("scaling", "min = 1\nmax = 6", block("policy", settings, check))
            return block(f'job "{name}"', block('group "app"', scaling))
        target = block('target "nomad-target"', f'Job = "{name}"\nGroup = "app"')
        keys = 'enabled = true\ntype = "horizontal"\nmin = 1\nmax = 6'
        return block(f'scaling "{name}"', keys, block("policy", settings, check, target))

    def _service(self, name: str, size: int, step: str) -> str:
        count = _COUNTS[name]
        return block(
            f'service "{name}"',
            f'copies = {size}\ncapacity = 100\nstartup = "2s"\ncount = {count}',
            block("load", f"base = {count * 100}", step),
            block('metric "load"', 'measures = "needed"\ninterval = "5s"'),
        )

    def _slowness(self, crowds: list[str]) -> list[str]:
        """For the whole run, and within half of the deadline, so that it excuses nothing."""
        chance = self.chance
        if chance.random() < 0.1:
            return []
        delay = self._deadline * chance.choice((0.02, 0.13, 0.3, 0.4, 0.45, 0.49))
        if self.is_dense:
            delay = self.batching.choice((0.01, 0.01, 0.2, 0.4, 0.9, 1.9))
        whose = f'service = "{chance.choice(crowds)}"' * (chance.random() < 0.2)
        return [block('fault "latency"', f'on = "metrics"\ndelay = "{delay:.2f}s"', whose)]

    def _outage(self, crowds: list[str]) -> _Outage:
        chance = self.chance
        on = chance.choice(("metrics", "metrics", "nomad", "status", "all"))
        service = chance.choice((None, chance.choice(crowds)))
        for_good = service and chance.random() < 0.4
        return _Outage(
            kind=chance.choice(_KINDS),
            on=on,
            service=service,
            # Mostly once every policy has had its first tick.
            at=chance.uniform(0.2, 1.8) if chance.random() < 0.3 else chance.uniform(1, 1.8),
            lasts=None if for_good else chance.choice((0.3, 1, 1.5, 2.2)),
            rate=chance.choice((1, 1, 1, 1, 0.3, 0.7)),
        )

    def _trouble_in_batches(self, crowds: list[str]) -> _Outage:
        """It strikes one crowd's queries, once they have begun to travel with the others'."""
        chance = self.batching
        return _Outage(
            kind=chance.choice((*_KINDS, *_SPOILERS)),
            on="metrics",
            service=chance.choice(crowds),
            at=chance.uniform(1.1, 2.2),
            lasts=chance.choice((None, None, 0.5, 1.2)),
            rate=chance.choice((1, 1, 0.3, 0.7)),
        )

    def _fault(self, outage: _Outage) -> str:
        chance = self.chance
        lines = [
            self._time("at", outage.at),
            f'on = "{outage.on}"' * (outage.kind not in _SPOILERS),
        ]
        if outage.lasts:
            lines.append(self._time("lasts", outage.lasts))
        if outage.service:
            lines.append(f'service = "{outage.service}"')
        if outage.rate < 1:
            lines.append(f"rate = {outage.rate}")
        if outage.kind == "latency":
            lines.append(f'delay = "{self._deadline * chance.choice((0.6, 0.9, 1.5)):.2f}s"')
        if outage.kind == "error":
            lines.append(f"status = {chance.choice((429, 500, 504))}")
        return block(f'fault "{outage.kind}"', *lines)

    def _reload(self, storm: float) -> str:
        chance = self.chance
        again = f'times = 2\nevery = "{chance.choice((0.4, 2))}s"' * (chance.random() < 0.15)
        return block('event "reload"', self._time("at", chance.uniform(1, storm + 1)), again)
